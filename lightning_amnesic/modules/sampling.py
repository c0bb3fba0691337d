"""A corpus to the three sets of tokens that a study uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lightning_amnesic.corpora import Corpus, Sentence
from lightning_amnesic.encoding.splits import Split, draw, shuffled
from lightning_amnesic.encoding.windows import Windower
from lightning_amnesic.errors import require
from lightning_amnesic.results import Note

_HELDOUT_SHARE = 0.2
_MOST_HELDOUT = 10_000
_UNKNOWN_SHARE = 0.05
# Every run evaluates on the same tokens, whatever its seed.
_DEV_SEED = 0


@dataclass(frozen=True)
class Sample:
    """`train` fits erasers and heads, `heldout` audits erasers and stops fine-tuning, and `dev` is reported on."""

    train: Split
    heldout: Split
    dev: Split
    classes: Sequence[str]

    @property
    def splits(self) -> tuple[Split, Split, Split]:
        return self.train, self.heldout, self.dev

    def map(self, change: Callable[[Split], Split]) -> "Sample":
        return Sample(change(self.train), change(self.heldout), change(self.dev), self.classes)

    def relabelled(self, labels: Callable[[Split], np.ndarray], classes: Sequence[str]) -> "Sample":
        return replace(self.map(lambda split: split.relabelled(labels(split))), classes=classes)

    @property
    def classes_seen(self) -> int:
        return len(np.unique(np.concatenate([split.tokens.labels for split in self.splits])))


def labels_in(sentences: Sequence[Sentence]) -> list[str]:
    return sorted({label for sentence in sentences for label in sentence.word_labels() if label is not None})


def _heldout_sentences(drawn: Split, seed: int) -> np.ndarray:
    """The sentences drawn last, up to the held-out size; at least one, and never all."""
    sizes = np.bincount(drawn.tokens.sentences, minlength=len(drawn.sentences))
    last_first = shuffled(len(drawn.sentences), seed)[::-1]
    last_first = last_first[sizes[last_first] > 0]
    require(
        len(last_first) > 1,
        "The training sample has fewer than two sentences with a labelled piece. "
        "Give more data, or raise --data.max_train_tokens.",
    )
    wanted = min(_HELDOUT_SHARE * len(drawn), _MOST_HELDOUT)
    return last_first[: max(1, int(np.searchsorted(np.cumsum(sizes[last_first]), wanted, side="right")))]


def take_sample(
    corpus: Corpus,
    windower: Windower,
    mask_id: int | None,
    train_tokens: int | None,
    eval_tokens: int | None,
    seed: int,
    ranks: int,
) -> tuple[Sample, list[Note]]:
    """The sample, with its shards dealt to `ranks` ranks, and what a user should know about it."""
    drawn = draw(corpus.train, windower, mask_id, train_tokens, seed).dealt_to(ranks)
    dev = draw(corpus.dev, windower, mask_id, eval_tokens, _DEV_SEED).dealt_to(ranks)
    require(len(dev), "No evaluation word has both a label and a piece. Check --data.dev and --data.property.")
    held = np.isin(drawn.tokens.sentences, _heldout_sentences(drawn, seed))

    counts, backbone = windower.counts, windower.backbone
    unknown = counts["unknown"] / counts["pieces"]
    cure = "were cut to it" if backbone.whole_texts else "were read in overlapping windows"
    candidates = [
        ("words-without-pieces", counts["pieceless"], "words yield no piece, and were left out."),
        ("long-sentences", counts["long"], f"sentences are past the limit of {backbone.limit} pieces, and {cure}."),
        (
            "unknown-pieces",
            counts["unknown"] * (unknown > _UNKNOWN_SHARE),
            f"pieces ({unknown:.0%}) are unknown to the model. Check that it knows this language.",
        ),
        (
            "fewer-train-tokens",
            len(drawn) * (len(drawn) < (train_tokens or 0)),
            f"labelled training tokens are all there are, fewer than the {train_tokens or 0:,} asked for.",
        ),
        (
            "fewer-eval-tokens",
            len(dev) * (len(dev) < (eval_tokens or 0)),
            f"labelled evaluation tokens are all there are, fewer than the {eval_tokens or 0:,} asked for.",
        ),
    ]
    notes = [Note(code=code, message=f"{n:,} {text}", count=n) for code, n, text in candidates if n]
    return Sample(drawn.where(~held), drawn.where(held), dev, windower.classes), notes
