"""A corpus to the three sets of tokens that a study uses."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from lightning_amnesic.data import Corpus, Sentence
from lightning_amnesic.data.checks import is_whole_text
from lightning_amnesic.data.counterfactuals.pairing import both_sides
from lightning_amnesic.data.counterfactuals.versions import value_of
from lightning_amnesic.data.positions import SCORED
from lightning_amnesic.edits.concepts import Classes, Concept, Number
from lightning_amnesic.errors import require
from lightning_amnesic.models.splits import Split, draw, shuffled, with_text_labels
from lightning_amnesic.models.tokenising.alignment import Aligner, LabelledPieces, Pieces
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.stats.thresholds import LEAST_AUDITED
from lightning_amnesic.stored.results import Note
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import Task
from lightning_amnesic.tasks.units import group_numbers, outside_commonest

TokenBudget = int | Literal["auto"] | None

# Where the label is a text's, each text is one example however long it is, so the sample and its held-out part must
# also have enough texts.
_AUTO_TOKENS, _AUTO_TEXTS = 100_000, 5000
# Masked, a training token costs about 8 positions through the model, and an evaluation token about 30.
_MASKED_TOKENS, _MASKED_EVALUATED = 12_000, 2000
_EVALUATED_TEXTS = 50
# A reply is generated once if it is scored token by token, and some thirty times for a judge.
_REPLIES, _JUDGED_REPLIES = 1000, 200
# Ranking keeps each text's embedding under every condition.
_MATCHED = 5000
_HELDOUT_SHARE = 0.2
_HELDOUT_TOKENS, _HELDOUT_TEXTS = 10_000, 500
_UNKNOWN_SHARE = 0.05
# Every run evaluates on the same tokens, whatever its seed.
DEV_SEED = 0


@dataclass(frozen=True)
class Sample:
    """`train` fits erasers and heads, `heldout` audits erasers and stops fine-tuning, and `dev` is reported on.

    If it is `capped`, the training data has more sentences than were drawn.
    """

    train: Split
    heldout: Split
    dev: Split
    concept: Concept
    capped: bool = False

    @property
    def splits(self) -> tuple[Split, Split, Split]:
        return self.train, self.heldout, self.dev

    def map(self, change: Callable[[Split], Split]) -> "Sample":
        return replace(self, train=change(self.train), heldout=change(self.heldout), dev=change(self.dev))

    def relabelled(self, labels: Callable[[Split], np.ndarray], concept: Concept) -> "Sample":
        return replace(self.map(lambda split: split.relabelled(labels(split))), concept=concept)

    @property
    def classes_seen(self) -> int:
        labels = np.concatenate([split.tokens.labels for split in self.splits])
        return len(np.unique(labels)) if self.concept.names else 0


def labels_in(sentences: Sequence[Sentence]) -> list[str]:
    return sorted({label for sentence in sentences for label in sentence.word_labels() if label is not None})


def training_concept(corpus: Corpus) -> Concept:
    if corpus.numeric:
        return Number.of([float(label) for each in corpus.train for label in each.word_labels() if label is not None])
    return Classes(tuple(labels_in(corpus.train)))


def _whole_concept(corpus: Corpus) -> Concept:
    """Classes met only in dev come last, so that another dev file leaves a trained head's as they are."""
    known = training_concept(corpus)
    return (
        known
        if corpus.numeric
        else Classes((*known.names, *sorted(set(labels_in(both_sides(corpus.dev))) - set(known.names))))
    )


def _last_first(split: Split, seed: int) -> np.ndarray:
    """For each token [n], its group's turn to be set aside, from 0. Those that were drawn last go first."""
    groups = np.unique(group_numbers(split), return_inverse=True)[1]
    drawn_at = np.full(groups.max(initial=0) + 1, len(split.sentences))
    np.minimum.at(drawn_at, groups, np.argsort(shuffled(len(split.sentences), seed))[split.tokens.sentences])
    return np.argsort(np.argsort(-drawn_at))[groups]


class Budget(NamedTuple):
    """How many tokens to `train` on, in at least how many `texts`, and how many to `evaluate` on. None is all.

    If those are `spread`, long texts give only some of their tokens, so that there are enough texts for a verdict.
    So many units are `scored` where they have windows of their own.
    """

    train: int | None
    texts: int
    evaluate: int | None
    spread: bool
    scored: int | None

    @classmethod
    def of(cls, train: TokenBudget, evaluate: TokenBudget, request: Request) -> "Budget":
        masks_words = request.masked and not request.scores_elsewhere()
        tokens, texts = (_MASKED_TOKENS, 0) if masks_words else (_AUTO_TOKENS, _AUTO_TEXTS)
        if request.continues and request.edit_at == SCORED and request.new_tokens > 1:  # a reply gives many vectors
            tokens = texts = max(_AUTO_TOKENS // request.new_tokens, _REPLIES)
        evaluated = (_MASKED_EVALUATED if masks_words else None) if evaluate == "auto" else evaluate
        generates = evaluate == "auto" and request.continues and (request.new_tokens > 1 or request.judge)
        scored = _MATCHED if evaluate == "auto" and request.references else evaluated
        return cls(
            tokens if train == "auto" else train,
            texts * (train == "auto" and request.labels_texts),
            evaluated,
            masks_words and evaluate == "auto",
            (_JUDGED_REPLIES if request.judge else _REPLIES) if generates else scored,
        )


def _most_heldout(drawn: Split) -> float:
    """In tokens."""
    tokens_in_a_text = len(drawn) / len(np.unique(drawn.tokens.sentences))
    return max(_HELDOUT_TOKENS, _HELDOUT_TEXTS * tokens_in_a_text * is_whole_text(drawn.sentences))


def parted(drawn: Split, seed: int) -> tuple[Split, Split]:
    """Hold out the sentences or groups drawn last, up to the held-out size; at least one, and never all."""
    turns = _last_first(drawn, seed)
    require(
        turns.any(),
        "The training sample has fewer than two sentences or groups that differ and have a labelled piece. "
        "Give more data, or raise --data.max_train_tokens.",
    )
    wanted = min(_HELDOUT_SHARE * len(drawn), _most_heldout(drawn))
    held = turns < max(1, int(np.searchsorted(np.cumsum(np.bincount(turns)), wanted, side="right")))
    return drawn.where(~held), drawn.where(held)


def with_enough_heldout(sample: Sample, drawn: Sample, seed: int) -> Sample:
    """Where the cap on held-out tokens leaves too few of a rare class, hold out more, up to half of the sample."""
    train, heldout = sample.train, sample.heldout
    capped = _HELDOUT_SHARE * (len(drawn.train) + len(drawn.heldout)) > _most_heldout(drawn.train)
    if not capped or outside_commonest(heldout) >= LEAST_AUDITED:
        return sample
    turns = _last_first(train, seed)
    most = int(np.searchsorted(np.cumsum(np.bincount(turns)), (len(train) - len(heldout)) / 2))

    def moved(count: int) -> Split:
        return replace(heldout, parts=[*heldout.parts, *train.where(turns < count).parts])

    count = bisect_left(range(most), 2 * LEAST_AUDITED, key=lambda count: outside_commonest(moved(count)))
    if outside_commonest(moved(count)) < LEAST_AUDITED:
        return sample
    return replace(sample, train=train.where(turns >= count), heldout=moved(count))


def _thinned(task: Task, most: int, pieces: Pieces) -> list[Window]:
    """A text's windows, which read only a random `most` of its labelled pieces."""
    windows = task.windows(pieces)
    places = [(i, place) for i, window in enumerate(windows) for place in np.flatnonzero(window.fit).tolist()]
    kept = sorted(places[i] for i in shuffled(len(places), DEV_SEED)[:most])
    reads = [np.isin(np.arange(len(x.ids)), [place for j, place in kept if j == i]) for i, x in enumerate(windows)]
    pairs = zip(windows, reads, strict=True)
    return [replace(x, read=np.flatnonzero(read), fit=read, score=x.score & read) for x, read in pairs]


def take_sample(
    corpus: Corpus,
    task: Task,
    pieces: LabelledPieces,
    budget: Budget,
    mask_every: int | None,
    seed: int,
    ranks: int,
    frame: Sample | None = None,
) -> tuple[Sample, list[Note]]:
    """The sample, with its shards dealt to `ranks` ranks, and what a user should know about it.

    A scan's property is fitted on the tokens of its `frame`, and so gets only the evaluation's here.
    """
    backbone, concept = task.backbone, _whole_concept(corpus)
    aligner, mask_id = (
        Aligner(backbone, task.splitter, concept.encode, pieces),
        backbone.mask_id if task.request.masked else None,
    )
    train_tokens, texts, eval_tokens, spread, _ = budget
    if frame:
        if corpus.of_texts and eval_tokens is None:  # the frame has every text, and only the labels differ
            dev = with_text_labels(frame.dev, corpus.dev, concept.encode(list(map(value_of, corpus.dev))))
        else:
            dev = draw(corpus.dev, aligner, task.windows, mask_id, eval_tokens, DEV_SEED).dealt_to(ranks)
        return Sample(Split([], corpus.train), Split([], corpus.train), dev, concept), []
    drawn = draw(corpus.train, aligner, task.windows, mask_id, train_tokens, seed, texts, mask_every).dealt_to(ranks)
    dev = draw(both_sides(corpus.dev), aligner, task.windows, mask_id, eval_tokens, DEV_SEED)
    if spread and len(dev) == eval_tokens and len(np.unique(dev.tokens.sentences)) < _EVALUATED_TEXTS:
        thinned = partial(_thinned, task, len(dev) // _EVALUATED_TEXTS)
        dev = draw(dev.sentences, aligner, thinned, mask_id, eval_tokens, DEV_SEED)
    dev = dev.dealt_to(ranks, after=drawn)
    require(
        len(dev) or not labels_in(corpus.dev),
        "No evaluation word has both a label and a piece. Check --data.dev and --data.property.",
    )
    train, heldout = parted(drawn, seed)
    set_aside = not len(dev)
    if set_aside:
        train, dev = parted(train, seed)

    counts = aligner.counts
    unknown = counts["unknown"] / counts["pieces"]
    candidates = [
        ("words-without-pieces", counts["pieceless"], "words yield no piece, and were left out."),
        ("pieces-across-words", counts["mixed"], "pieces span words with different labels, and were left unlabelled."),
        (
            "long-sentences",
            counts["long"],
            f"sentences are past the limit of {backbone.limit} pieces, and {task.long_sentences}.",
        ),
        (
            "unknown-pieces",
            counts["unknown"] * (unknown > _UNKNOWN_SHARE),
            f"pieces ({unknown:.0%}) are unknown to the model. Check that it knows this language.",
        ),
        (
            "fewer-train-tokens",
            len(drawn) * (len(drawn) < (train_tokens or 0)),
            f"labelled training tokens were found, and all are used. The limit is {train_tokens or 0:,}.",
        ),
        (
            "dev-unlabelled",
            len(dev) * set_aside,
            "training tokens were set aside to score the probes on, since the evaluation data has no labels.",
        ),
        (
            "fewer-eval-tokens",
            len(dev) * (len(dev) < (eval_tokens or 0) and not (spread or task.request.scores_elsewhere())),
            f"labelled evaluation tokens were found, and all are used. The limit is {eval_tokens or 0:,}.",
        ),
    ]
    notes = [Note(code=code, message=f"{n:,} {text}", count=n) for code, n, text in candidates if n]
    with_labels = sum(any(each.word_labels()) for each in corpus.train)
    capped = len(drawn) >= (train_tokens or np.inf) and len(np.unique(drawn.tokens.sentences)) < with_labels
    sample = Sample(train, heldout, dev, concept, capped)
    return with_enough_heldout(sample, sample, seed), notes
