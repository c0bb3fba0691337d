"""Labelled sentences to labelled pieces, and pieces to windows that fit the model."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from lightning_amnesic.data.no_label import blank, labelled
from lightning_amnesic.data.sentence import Labels, Sentence
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.tokenising.pieces import NO_WORD, Cut, Frame, Splitter
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window, spans

LabelledPieces = Literal["all", "first", "last"]


@dataclass(frozen=True)
class Pieces:
    """The corpus's sentence `number` as a `Cut`, with its `frame` and each piece's label [n].

    `labels` may leave out some pieces of a word, and `word_labels` does not. `in_labelled` is true where a piece holds
    only labelled words, even if it has no label because theirs differ.
    """

    number: int
    sentence: Sentence
    frame: Frame
    ids: np.ndarray
    words: np.ndarray
    until: np.ndarray
    bare: np.ndarray
    labels: np.ndarray
    word_labels: np.ndarray
    in_labelled: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def of_text(self) -> np.ndarray:
        """False at a separator, and at a chat template's own pieces."""
        return self.words != NO_WORD

    def _at_gaps(self, before: bool) -> np.ndarray:
        worded, at_gap = np.flatnonzero(self.of_text & ~self.bare), np.zeros(len(self), bool)
        gaps = self.words[worded[1:]] > self.until[worded[:-1]]
        at_gap[worded] = np.concatenate([[True], gaps] if before else [gaps, [True]])[: len(worded)]
        return at_gap

    @property
    def begins_word(self) -> np.ndarray:
        return self._at_gaps(before=True)

    @property
    def ends_word(self) -> np.ndarray:
        return self._at_gaps(before=False)

    def of_words(self, words: Sequence[int]) -> np.ndarray:
        """The pieces [n] that it takes to write these words, bare markers included."""
        before = np.cumsum(np.isin(np.arange(-1, len(self.sentence.words)), words))
        return self.of_text & (before[self.until + 1] > before[self.words])

    def only(self, kept: slice | np.ndarray) -> "Pieces":
        arrays: dict[str, Any] = {name: x[kept] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, **arrays)

    def first(self, count: int) -> "Pieces":
        return self.only(slice(count))

    @property
    def sides(self) -> np.ndarray:
        """Each piece's part of its frame [n]: 1 in a pair's first text, 2 between the two, and 3 in the second."""
        return np.where(self.of_text, np.where(self.words < self.sentence.written()[0].words, 1, 3), 2)

    def cut_to(self, limit: int) -> "Pieces":
        """As transformers truncates: a text loses its end, and a pair the end of its longer text first."""
        passages, room = self.sentence.written(), limit - self.frame.size
        if len(self) <= room or len(passages) == 1 or passages[0].role:
            return self.first(room)
        room -= len(self.frame.middle)
        shorter, longer = sorted((np.flatnonzero(self.sides == side) for side in (1, 3)), key=len)
        kept = min(len(shorter), room // 2)
        return self.only(np.delete(np.arange(len(self)), [*shorter[kept:], *longer[room - kept :]]))


class Positions(NamedTuple):
    """Which of a sentence's pieces [n] play each part; see `Window`. A piece that is not read can only be edited."""

    fit: np.ndarray
    edit: np.ndarray
    score: np.ndarray
    read: np.ndarray


@dataclass
class Aligner:
    """Gives each piece its word's label, as `encode` writes it, and counts what the model cannot take in.

    In `left_out`, a task gives the place of each item that it cannot score, and the cause.
    """

    backbone: Backbone
    splitter: Splitter
    encode: Callable[[Labels], np.ndarray]
    pieces: LabelledPieces = "all"
    counts: Counter[str] = field(default_factory=Counter)
    left_out: list[tuple[str, str]] = field(default_factory=list)

    def __call__(self, number: int, sentence: Sentence, as_written: bool = False) -> Pieces:
        cut, frame = self.splitter(sentence, as_written), self.splitter.frame_of(sentence)
        self._check([*frame.prefix, *frame.suffix, cut.ids.max(initial=0)], sentence)
        worded, of_words = (cut.words != NO_WORD) & ~cut.bare, self.encode(sentence.word_labels())
        labels = np.where(worded, of_words[cut.words], blank(1, of_words))
        in_labelled, mixed = labelled(labels), 0
        for place in np.flatnonzero(cut.until > cut.words):
            held = of_words[cut.words[place] : cut.until[place] + 1]
            in_labelled[place] = labelled(held).all()
            if len(np.unique(held)) > 1:
                labels[place], mixed = blank(1, held)[0], mixed + 1
        self.counts.update(
            pieces=len(cut.ids),
            pieceless=len(sentence.words) - _words_held(cut, worded),
            mixed=mixed,
            unknown=int((cut.ids[worded] == self.backbone.tokenizer.unk_token_id).sum()),
            long=int(len(cut.ids) + frame.size > self.backbone.limit),
        )
        pieces = Pieces(number, sentence, frame, *cut, labels, labels, in_labelled)
        if self.pieces == "all":
            return pieces
        kept = pieces.begins_word if self.pieces == "first" else pieces.ends_word
        return replace(pieces, labels=np.where(kept, labels, blank(1, labels)))

    def _check(self, ids: Sequence[int], sentence: Sentence) -> None:
        backbone = self.backbone
        if (highest := int(max(ids))) >= backbone.vocabulary:
            raise AmnesicError(
                f"{sentence.place}: the tokenizer gives {backbone.tokenizer.convert_ids_to_tokens(highest)!r} the id "
                f"{highest:,}, and {backbone.name} has only {backbone.vocabulary:,} embeddings. Give --model.tokenizer "
                "the one that it was trained with."
            )


def _words_held(cut: Cut, worded: np.ndarray) -> int:
    words, until = cut.words[worded], cut.until[worded]
    return int((until - np.maximum(words - 1, np.append(-1, until[:-1]))).sum())


def in_windows(backbone: Backbone, pieces: Pieces, targets: np.ndarray, positions: Positions) -> list[Window]:
    """Frame a sentence with special tokens. A long one gets overlapping windows, of which one reads each piece."""
    frame, of_text = pieces.frame, pieces.of_text

    def window(start: int, read_from: int, read_to: int, end: int) -> Window:
        def framed(values: np.ndarray, filling: object) -> np.ndarray:
            out = np.full(frame.size + end - start, filling, values.dtype)
            out[len(frame.prefix) : len(out) - len(frame.suffix)] = values[start:end]
            return out

        read = np.zeros(len(pieces), bool)
        read[read_from:read_to] = (positions.read & of_text)[read_from:read_to]
        types = None
        if frame.types:
            types = np.array(frame.types)[
                [*[0] * len(frame.prefix), *pieces.sides[start:end], *[4] * len(frame.suffix)]
            ]
        return Window(
            sentence=pieces.number,
            ids=np.array([*frame.prefix, *pieces.ids[start:end].tolist(), *frame.suffix], np.int64),
            words=framed(pieces.words, NO_WORD),
            labels=framed(pieces.labels, blank(1, pieces.labels)[0]),
            targets=framed(targets, NOT_SCORED),
            fit=framed(positions.fit & read, False),
            edit=framed(positions.edit & of_text, False),
            score=framed(positions.score & read, False),
            read=np.flatnonzero(framed(read, False)),
            own_label=framed(pieces.in_labelled, False),
            bare=framed(pieces.bare, False),
            types=types,
        )

    windows = (window(*span) for span in spans(len(pieces), backbone.limit - frame.size, backbone.causal))
    return [each for each in windows if len(each.read)]
