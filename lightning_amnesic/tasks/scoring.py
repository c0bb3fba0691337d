"""Where scoring has windows of its own: those windows, and a sample to fit on at their edited positions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, starmap
from pathlib import Path

import numpy as np

from lightning_amnesic.data import Corpus, Sentence
from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.positions import KEYWORDS, SCORED
from lightning_amnesic.errors import require
from lightning_amnesic.models import replies
from lightning_amnesic.models.cache import VectorCache
from lightning_amnesic.models.engines.decoding import Reply
from lightning_amnesic.models.engines.passes import Pass, passes_of
from lightning_amnesic.models.splits import Split, drawing_order, in_groups, of_sentences
from lightning_amnesic.models.tokenising.alignment import Aligner, LabelledPieces
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.runtime.progress import Step
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.stored.results import Note
from lightning_amnesic.tasks.counterparts import (
    OTHER_LENGTH,
    OTHER_OUTPUTS,
    OTHER_POSITIONS,
    SAME_TOKENS,
    with_counterparts,
)
from lightning_amnesic.tasks.sampling import DEV_SEED, Sample
from lightning_amnesic.tasks.task import Task

_TO_CHECK = {
    OTHER_OUTPUTS: "that --data.score_at names words which stay the same, or give a choice with --data.foil",
    OTHER_POSITIONS: "that --data.edit_at names the same stretches in both texts, or edit at all",
    OTHER_LENGTH: "that the changes keep the length. Or use --data.edit_at scored, or --data.counterfactual none",
    SAME_TOKENS: "that the changes come before the answer, lie within the model's limit, and are more than case",
}


@dataclass(frozen=True)
class Scoring:
    """Makes the task's scoring windows for the sentences that were `drawn`, and deals them to the `ranks`.

    Every rank must ask for the same things, since they share the generating of any replies, which the `cache` keeps.
    """

    task: Task
    corpus: Corpus
    drawn: Sample
    pieces: LabelledPieces
    ranks: Ranks
    cache: VectorCache
    progress: bool = False
    _replies: dict[bytes, Reply] = field(default_factory=dict)

    def _replied(
        self, sentences: Sequence[Sentence], numbers: Sequence[int], fits: bool
    ) -> Iterator[tuple[int, Sentence]]:
        """The sentences with the unedited model's replies, where those are scored token by token or fitted on."""
        task, aligner, at_once = self.task, self._aligner(), replies.PROMPTS_AT_ONCE * self.ranks.size
        if task.reply_tokens < 2 or (task.request.edit_at != SCORED if fits else task.judge):
            yield from ((number, sentences[number]) for number in numbers)
            return
        with Step("Replying", len(numbers), self.progress) as progress:
            for group in in_groups(numbers, lambda _: 1, at_once):
                prompts = {i: x for i in group for x in task.scoring_windows(i, sentences[i], aligner)}
                new = {key: x for x in prompts.values() if (key := x.ids.tobytes()) not in self._replies}
                written = replies.unedited(self.cache, self.ranks, list(new.values()), task.reply_tokens)
                self._replies.update(zip(new, written, strict=True))
                progress.update(len(group))
                yield from ((i, _with_reply(sentences[i], self._replies[x.ids.tobytes()])) for i, x in prompts.items())

    def _aligner(self) -> Aligner:
        return Aligner(self.task.backbone, self.task.splitter, self.drawn.concept.encode, self.pieces)

    @property
    def _train_has_columns(self) -> bool:
        """Training data without the evaluation's positions is only fitted on, at its labelled words."""
        asked = {self.task.request.edit_at, self.task.request.score_at} - set(KEYWORDS)
        return asked <= self.corpus.train[0].positions.keys()

    def sample(self, eval_tokens: int | None) -> tuple[Sample, list[Note]]:
        """The windows to score: those for fine-tuning, and about `eval_tokens` units' for evaluation."""
        dev, notes = self._dev(eval_tokens or np.inf)
        return Sample(
            self._training(self.drawn.train), self._training(self.drawn.heldout), dev, self.drawn.concept
        ), notes

    def _training(self, split: Split) -> Split:
        """A generated text has another text's answer, which nothing should learn. A map fine-tunes nothing."""
        task, aligner, sentences = self.task, self._aligner(), split.sentences
        split = split.where(np.array([not each.generated for each in sentences])[split.tokens.sentences])
        if not task.request.is_narrow() and not task.request.mapped:
            return split
        numbers = np.unique(split.tokens.sentences).tolist() * (self._train_has_columns and not task.request.mapped)
        windows = (task.scoring_windows(*each, aligner) for each in self._replied(sentences, numbers, fits=True))
        return of_sentences(windows, sentences, task.scoring_mask).dealt_to(self.ranks.size)

    def _dev(self, budget: float, keeps_copies: bool = False) -> tuple[Split, list[Note]]:
        task, sentences, aligner, for_changed = self.task, self.corpus.dev, self._aligner(), self._aligner()
        groups, unaligned, units = [], list[tuple[str, str]](), 0
        by_sentence = task.request.foil or task.reply_tokens or task.request.references
        order = drawing_order(sentences, DEV_SEED).tolist()
        if task.request.ranks:
            order, budget = _whole_groups(sentences, order, budget), np.inf
        for number, sentence in self._replied(sentences, order, fits=False):
            windows = task.scoring_windows(number, sentence, aligner)
            if task.request.counterfactuals:
                windows = with_counterparts(task, number, sentence, windows, for_changed, unaligned, keeps_copies)
            units += bool(windows) if by_sentence else sum(len(x.read) for x in windows if not x.changed)
            groups.append(windows)
            if units >= budget:
                break
        aligned = sum(sum(not x.version.control for x in windows[0].counterparts) for windows in groups if windows)
        if not aligned and {cause for _, cause in unaligned} == {SAME_TOKENS}:  # the verdict will say so
            return self._dev(budget, keeps_copies=True)
        notes = [
            *_left_out(unaligned, aligned, "counterfactuals", "compared"),
            *_left_out(aligner.left_out, sum(map(bool, groups)), "items", "scored"),
        ]
        return of_sentences(groups, sentences, task.scoring_mask).dealt_to(self.ranks.size), notes

    def at_edited_positions(self) -> Sample | None:
        """The drawn sentences' vectors where the edits will be. None if the training data has no such positions."""
        task, aligner = self.task, self._aligner()

        def fitted(split: Split) -> Split:
            def windows(number: int, sentence: Sentence) -> list[Window]:
                scoring = task.scoring_windows(number, sentence, aligner)
                return [x for one in passes_of(scoring, task.scoring_mask) if len((x := _to_fit_on(one)).read)]

            numbers = dict.fromkeys(np.unique(split.tokens.sentences).tolist())
            order = [number for number in drawing_order(split.sentences, DEV_SEED).tolist() if number in numbers]
            return of_sentences(
                starmap(windows, self._replied(split.sentences, order, fits=True)), split.sentences, None
            ).dealt_to(self.ranks.size)

        sample = self.drawn.map(fitted) if self._train_has_columns else None
        return sample if sample and len(sample.train) else None


def _with_reply(sentence: Sentence, reply: Reply) -> Sentence:
    """Its counterfactuals are scored on the same reply."""
    versions = [each._replace(sentence=replace(each.sentence, reply=reply)) for each in sentence.versions]
    return replace(sentence, reply=reply, versions=versions)


def _to_fit_on(one: Pass) -> Window:
    """The pass's own input, with any mask written in, read where it is edited."""
    window, ids, fit = one.window, one.window.ids.copy(), one.edit & labelled(one.window.labels)
    if one.mask_id is not None:
        ids[one.read] = one.mask_id
    targets = window.targets if window.targets.ndim == 1 else np.full(len(ids), NOT_SCORED)
    return replace(window, ids=ids, targets=targets, fit=fit, score=np.zeros_like(fit), read=np.flatnonzero(fit))


def _left_out(causes: Sequence[tuple[str, str]], kept: int, things: str, verb: str) -> Iterator[Note]:
    count = len(causes)
    for cause, times in Counter(cause for _, cause in causes).most_common():
        place = next(place for place, own in causes if own == cause)
        require(
            count <= kept,
            f"{place}: {cause}. Most {things} cannot be {verb} ({count:,} of {count + kept:,}), so check "
            f"{_TO_CHECK.get(cause, '--data.foil, and --data.score_at or --data.answer')}.",
        )
        message = f"{times:,} of {count + kept:,} {things} were left out, since {cause}."
        yield Note(code=f"{things}-left-out", message=f"{message} One is at {Path(place).name}.", count=times)


def _whole_groups(sentences: Sequence[Sentence], order: Sequence[int], budget: float) -> list[int]:
    """As many groups as fill the budget, since a query is ranked among all of its documents."""
    members: dict[object, list[int]] = {}
    for number in order:
        members.setdefault(sentences[number].group or number, []).append(number)
    before = accumulate(map(len, members.values()), initial=0)
    return [number for own, count in zip(members.values(), before, strict=False) if count < budget for number in own]
