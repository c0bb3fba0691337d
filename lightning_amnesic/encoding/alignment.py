"""Labelled sentences to labelled pieces, and pieces to windows that fit the model."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from lightning_amnesic.corpora.sentence import Labels, Sentence
from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.encoding.pieces import spans
from lightning_amnesic.encoding.windows import NOT_SCORED, Window
from lightning_amnesic.no_label import blank, labelled

LabelledPieces = Literal["all", "first", "last"]


@dataclass(frozen=True)
class Pieces:
    """The corpus's sentence `number`, as the `ids` [n] of its pieces, each one's word [n], and its label [n].

    `labels` may leave out some pieces of a word, and `word_labels` [n] does not.
    """

    number: int
    sentence: Sentence
    ids: np.ndarray
    words: np.ndarray
    labels: np.ndarray
    word_labels: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def begins_word(self) -> np.ndarray:
        return np.diff(self.words, prepend=-1) != 0

    def first(self, count: int) -> "Pieces":
        arrays: dict[str, Any] = {name: x[:count] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, **arrays)


class Positions(NamedTuple):
    """Which of a sentence's pieces [n] play each part; see `Window`. A piece that is not read can only be edited."""

    fit: np.ndarray
    edit: np.ndarray
    score: np.ndarray
    read: np.ndarray


@dataclass
class Aligner:
    """Gives each piece its word's label, as `encode` writes it, and counts what the model cannot take in."""

    backbone: Backbone
    encode: Callable[[Labels], np.ndarray]
    pieces: LabelledPieces = "all"
    counts: Counter[str] = field(default_factory=Counter)

    def __call__(self, number: int, sentence: Sentence, as_written: bool = False) -> Pieces:
        ids, words = self.backbone.splitter(sentence.words, as_written)
        labels = self.encode(sentence.word_labels())[words]
        found = Pieces(number, sentence, ids, words, labels, labels)
        self.counts.update(
            pieces=len(ids),
            pieceless=len(sentence.words) - int(found.begins_word.sum()),
            unknown=int((ids == self.backbone.tokenizer.unk_token_id).sum()),
            long=int(len(ids) > self.backbone.room),
        )
        if self.pieces == "all":
            return found
        kept = found.begins_word if self.pieces == "first" else np.roll(found.begins_word, -1)
        return replace(found, labels=np.where(kept, labels, blank(len(ids), labels)))


def in_windows(backbone: Backbone, pieces: Pieces, targets: np.ndarray, positions: Positions) -> list[Window]:
    """Frame a sentence with special tokens. A long one gets overlapping windows, of which one reads each piece."""
    prefix, suffix = backbone.splitter.prefix, backbone.splitter.suffix

    def window(start: int, read_from: int, read_to: int, end: int) -> Window:
        def framed(values: np.ndarray, filling: object) -> np.ndarray:
            out = np.full(len(prefix) + end - start + len(suffix), filling, values.dtype)
            out[len(prefix) : len(out) - len(suffix)] = values[start:end]
            return out

        read = np.zeros(len(pieces), bool)
        read[read_from:read_to] = positions.read[read_from:read_to]
        return Window(
            sentence=pieces.number,
            ids=np.array([*prefix, *pieces.ids[start:end].tolist(), *suffix], np.int64),
            words=framed(pieces.words, -1),
            labels=framed(pieces.labels, blank(1, pieces.labels)[0]),
            targets=framed(targets, NOT_SCORED),
            fit=framed(positions.fit & read, False),
            edit=framed(positions.edit, False),
            score=framed(positions.score & read, False),
            read=np.flatnonzero(framed(read, False)),
            own_label=framed(labelled(pieces.word_labels), False),
        )

    windows = (window(*span) for span in spans(len(pieces), backbone.room, backbone.causal))
    return [each for each in windows if len(each.read)]
