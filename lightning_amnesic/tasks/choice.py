"""A language model's choice between the text's word and a foil, or between a whole text and its pair."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.positions import ALL, LABELLED, LAST, SCORED, words_at
from lightning_amnesic.data.record import shown
from lightning_amnesic.data.rewording import reindexed, with_words
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, KL, LOG_LIKELIHOOD, LOG_ODDS, MARGIN, PIECES
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import Competence, Terms
from lightning_amnesic.tasks.language import Language, MaskedWord, NextToken
from lightning_amnesic.tasks.prompts import one_row_each
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import PREDICTION, Baseline, Tagging, by_name


class Choice(Language):
    """Each sentence is one item. A row's targets [2] are a piece of the text and a piece of the foil.

    A row has both where the two are predicted from the same input, and else `NOT_SCORED` for one of them. So an item's
    margin is the sum of its rows', in whatever batches they come.
    """

    name, scored_on, deciding = "choice", "foils", MARGIN
    terms = Terms(aim="to choose between two answers", measure="choice accuracy", unit="items")

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.prediction = PREDICTION.computed(_margin, lambda margins, _: margins <= 0)
        self.measures |= by_name(
            ACCURACY.computed(_margin, lambda margins, _: margins > 0),
            CHANGED.computed(_margin, lambda margins, unedited: (margins > 0) != (unedited > 0)),
            KL.computed(lambda outputs, unedited, targets: outputs.divergence_from(unedited) * _of_text(targets)),
            LOG_LIKELIHOOD.computed(lambda outputs, _, targets: log_probabilities(outputs, targets[:, :1])),
            MARGIN.computed(_margin),
            PIECES.computed(lambda _outputs, _unedited, targets: _of_text(targets)),
        )

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return request.foil and super().suits(backbone, request)

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        if sentence.foil is None:
            return []
        scored, whole = words_at(sentence, self.request.score_at), self.request.score_at == ALL
        start, stop = scored[0], scored[-1] + 1
        rival = self._rival(sentence, start, stop)
        ours, theirs = (align(number, each, as_written=whole) for each in (sentence, rival))
        right, wrong = ours.of_words(scored), theirs.of_words(range(start, start + len(sentence.foil)))
        if right.any() and wrong.any():
            right, wrong = _all_that_differs(ours, right, theirs, wrong)
        has_context = bool(ours.frame.prefix or not right[:1].any())
        if cause := self._unscorable(ours.ids[right], theirs.ids[wrong], has_context):
            align.left_out.append((sentence.place, cause))
            return []
        return self._joined([self._predicting(ours, right), self._predicting(theirs, wrong)])

    def _unscorable(self, right: np.ndarray, wrong: np.ndarray, has_context: bool) -> str | None:
        """Why two alternatives' pieces have no margin, if they have none."""
        unknown = self.backbone.tokenizer.unk_token_id
        if not len(right) or not len(wrong):
            return "an alternative yields no piece"
        if np.array_equal(right, wrong):
            return "the foil has the same pieces as the text"
        if (right == unknown).sum() != (wrong == unknown).sum():
            return "an alternative holds a piece that the model does not know"
        if self.backbone.causal and not has_context and right[0] != wrong[0]:
            return "the first words differ, and the model has no begin token to predict them from"
        return None

    def _rival(self, sentence: Sentence, start: int, stop: int) -> Sentence:
        """The sentence with its foil in place. Each new word has the label and the positions of the one it replaces."""
        words, foil, edit_at = list(sentence.words), list(sentence.foil or ()), self.request.edit_at
        edited = set() if edit_at in (ALL, LAST, SCORED) else set(words_at(sentence, edit_at))
        if edit_at == LABELLED and isinstance(sentence.labels, str):
            edited = set()
        blocks = [("", 0, stop - start, 0, len(foil))]
        if self.request.score_at == ALL:
            blocks = list(SequenceMatcher(None, words, foil, autojunk=False).get_opcodes())
        sources: list[int | None] = list(range(start))
        for _, low, high, foil_low, foil_high in blocks:
            replaced, count = range(start + low, start + high), foil_high - foil_low
            touched = edited.intersection(replaced)
            require(
                count == len(replaced) or not touched or (count and len(touched) == len(replaced)),
                f"{sentence.place}: {shown(' '.join(words[i] for i in sorted(touched)))} is edited, and has no one "
                "counterpart in the foil. Edit words that both texts have, or use --data.edit_at all.",
            )
            sources += replaced if count == len(replaced) else [next(iter(replaced), None)] * count
        sources += range(stop, len(words))
        rival = reindexed(sentence, sources)
        for kind, low, high, foil_low, foil_high in reversed(blocks):
            if kind != "equal":
                rival = _with_foil(rival, start + low, start + high, foil[foil_low:foil_high])
        return rival

    def _joined(self, alternatives: Sequence[Sequence[Window]]) -> list[Window]:
        """All their windows, each with a column of targets for every alternative. No output is read twice."""
        joined: list[list[Window]] = []
        for column, windows in enumerate(alternatives):
            joined.append([])
            for i, window in enumerate(windows):
                own, score = np.full((len(window.ids), len(alternatives)), NOT_SCORED), window.score.copy()
                own[window.read, column] = window.targets[window.read]
                for first in (each[i] for each in joined[:-1] if each[i:]):
                    both = np.intersect1d(first.read, np.flatnonzero(score))
                    shared = [place for place in both if self._same_input(first, window, place)]
                    first.targets[shared, column], score[shared] = own[shared, column], False
                joined[-1].append(replace(window, targets=own, score=score, read=np.flatnonzero(score)))
        return [replace(x, tied=(x.targets == x.targets[:, :1]).all(1)) for x in chain(*joined) if len(x.read)]

    def _same_input(self, first: Window, second: Window, place: int) -> bool:
        """Whether the output at `place` is the same in both, under any edit."""

        def seen(window: Window) -> list[np.ndarray]:
            if self.backbone.causal:
                return [each[: place + 1] for each in (window.ids, window.edit, window.labels)]
            return [np.delete(window.ids, place), window.edit, window.labels]

        return all(np.array_equal(*pair, equal_nan=True) for pair in zip(seen(first), seen(second), strict=True))

    def units(self, scored: Split) -> Split:
        """A row for each item, whose right answer is 0."""
        items, score_at = one_row_each(scored, 0), self.request.score_at
        if score_at == ALL:
            return items

        def at_first_word(tokens: Tokens) -> Tokens:
            return replace(
                tokens, words=np.array([words_at(scored.sentences[i], score_at)[0] for i in tokens.sentences])
            )

        return replace(items, parts=[replace(part, tokens=at_first_word(part.tokens)) for part in items.parts])

    def _pairs(self, units: Split) -> np.ndarray:
        """Each item's right and wrong answer [units, 2]."""
        items = (units.sentences[number] for number in units.tokens.sentences)
        return np.array([[self.name_of(index, item).casefold() for index in (0, 1)] for item in items], dtype=object)

    def answers(self, units: Split) -> Answers:
        pairs, log_odds = self._pairs(units), LOG_ODDS.computed(lambda *row: _margin(*row)[:, None])
        if len(both := sorted(set(pairs.ravel()))) != 2 or not labelled(units.tokens.labels).all():
            return Answers(["the text over its foil"], log_odds, by_label=False)
        # With one pair throughout, a pull toward either counts, whichever is right.
        return Answers([f"{shown(both[0])} over {shown(both[1])}"], log_odds, np.where(pairs[:, :1] == both[0], 1, -1))

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        return Baseline("the right answer", self._pairs(units)[:, 0], competence=Competence(chance=0.5))

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return -log_probabilities(outputs, targets[:, :1]).sum()

    def name_of(self, answer: int, sentence: Sentence | None = None) -> str:
        assert sentence is not None, "each item has its own two answers"
        scored = [sentence.words[i] for i in words_at(sentence, self.request.score_at)]
        return " ".join((sentence.foil or ()) if answer else scored)

    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging | None:
        return Tagging({0: "text", 1: "foil"}, "by which of the two was chosen")


def _with_foil(sentence: Sentence, start: int, stop: int, new: Sequence[str]) -> Sentence:
    if (rival := with_words(sentence, start, stop, new)) is None:
        raise AmnesicError(
            f"{sentence.place}: the foil would cut a contraction, or join two texts, at "
            f"{shown(' '.join(sentence.words[start:stop]))}. Let it replace whole written words of one text."
        )
    return rival


def _all_that_differs(ours: Pieces, right: np.ndarray, theirs: Pieces, wrong: np.ndarray) -> list[np.ndarray]:
    """The two alternatives' pieces [n], widened until the pieces around them are the same in both.

    In running text, a word can change how its neighbours are cut.
    """

    def shared(step: int) -> int:
        first, second = ours.ids[::step], theirs.ids[::step]
        most = min(right[::step].argmax(), wrong[::step].argmax())
        return int(np.append(first[:most] != second[:most], True).argmax())

    before, after = shared(1), shared(-1)
    return [each.of_text & np.isin(np.arange(len(each)), range(before, len(each) - after)) for each in (ours, theirs)]


def log_probabilities(outputs: Outputs, targets: Tensor) -> Tensor:
    """Those of each alternative's piece [n, alternatives], or 0 where a row has none."""
    return torch.where(targets != NOT_SCORED, outputs.log_probabilities.gather(1, targets.clamp(min=0)), 0)


def _margin(outputs: Outputs, _unedited: Outputs, targets: Tensor) -> Tensor:
    right, wrong = log_probabilities(outputs, targets).unbind(1)
    return right - wrong


def _of_text(targets: Tensor) -> Tensor:
    return targets[:, 0] != NOT_SCORED


class MaskedChoice(Choice, MaskedWord):
    """By pseudo-log-likelihood (Salazar et al. 2020): each scored piece is masked in turn, with the others in sight."""


class CausalChoice(Choice, NextToken):
    """By the log-likelihood of the scored pieces."""
