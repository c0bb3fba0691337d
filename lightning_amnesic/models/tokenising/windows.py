"""One model input, and the positions in it that are fitted on, edited and scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lightning_amnesic.data.sentence import Version

NOT_SCORED = -1
"""The target where no output is right."""
NO_COUNTERPART = -1
CONTROL = -1
"""The slot of a text's version whose words were drawn again from their own class."""


class Counterpart(NamedTuple):
    """The same window of a changed text.

    Attributes:
        slot: The number of that text among the sentence's counterfactuals, or `CONTROL`.
        version: The text.
        window: Its window.
        outputs: For each output of the unchanged window, this one's that stands for it, or `NO_COUNTERPART`.
        patched: True at the positions that a patch replaces, in the unchanged window and in this one.
    """

    slot: int
    version: Version
    window: "Window"
    outputs: np.ndarray
    patched: Sequence[np.ndarray]


@dataclass(frozen=True)
class Window:
    """A sentence, or part of a long one, with its special tokens. Arrays run over its positions, but for `read`.

    Attributes:
        sentence: Its sentence's place in the corpus.
        ids: The pieces.
        words: Each piece's word, or -1 at a special token or a chat template's own.
        labels: The property's value.
        targets: The output that is right. A task may have several columns of them.
        fit: True where a vector is fitted on and audited.
        edit: True where an edit applies.
        score: True where an output is measured.
        read: The positions whose vectors are cached. They hold `fit` and `score`, and unless labels are sparse, the
            rest of the text too.
        pooled_at: Where the model gives one output for the whole window, the position that it comes from.
        own_label: True in a word that has a label itself. Others may hold their sentence's in `labels`.
        bare: True at a piece that is only the space before a word.
        types: In a pair of texts, the token type ids, if the model takes any. In an encoder-decoder, 1 at the
            decoder's positions, which follow the encoder's.
        at_site: In an encoder-decoder, true in the stack that is edited.
        edits_masks: In a pass with a piece masked, whether `edit` holds at the mask alone, or at the other pieces
            alone. None for both.
        masks_together: Whether one pass masks all of `read`, in place of a pass for each.
        averaged: Whether the one output of a pooled window is made of every position.
        text_label: The label [1] of that one output.
        tied: In a choice, true where all the alternatives have the same piece to predict.
        counterparts: The same window in each of the sentence's counterfactuals.
        changed: Whether it is such a counterpart. It is then encoded with its text, and has no score of its own.
    """

    sentence: int
    ids: np.ndarray
    words: np.ndarray
    labels: np.ndarray
    targets: np.ndarray
    fit: np.ndarray
    edit: np.ndarray
    score: np.ndarray
    read: np.ndarray
    pooled_at: int | None = None
    own_label: np.ndarray | None = None
    bare: np.ndarray | None = None
    types: np.ndarray | None = None
    at_site: np.ndarray | None = None
    edits_masks: bool | None = None
    masks_together: bool = False
    averaged: bool = False
    text_label: np.ndarray | None = None
    tied: np.ndarray | None = None
    counterparts: Sequence[Counterpart] = ()
    changed: bool = False

    @property
    def deciding(self) -> np.ndarray:
        """The scored positions that bear on accuracy."""
        return self.score if self.tied is None else self.score & ~self.tied

    @property
    def pooled_from(self) -> np.ndarray:
        """True at the positions that a pooled window's one output is made of."""
        return (np.arange(len(self.ids)) == self.pooled_at) | self.averaged

    def first(self, count: int) -> "Window":
        arrays: dict[str, Any] = {name: x[:count] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        arrays["read"] = self.read[self.read < count]
        return replace(self, **arrays)

    def masked_apart(self, distance: int) -> list["Window"]:
        """Windows that share out the read positions, so that those of each lie `distance` or more apart."""
        shares: list[list[int]] = []
        for place in self.read.tolist():
            if (share := next((each for each in shares if place - each[-1] >= distance), None)) is None:
                shares.append(share := [])
            share.append(place)
        return [replace(self, read=np.array(share), masks_together=True) for share in shares]


def spans(length: int, room: int, causal: bool) -> list[tuple[int, int, int, int]]:
    """Cover `length` pieces with windows of at most `room`, as (start, first read, end of read, end).

    The read stretches tile the sentence. Each has half a window of context: all on its left in a causal model,
    and split between both sides otherwise.
    """
    after = 0 if causal else room // 4
    before = room // 2 - after
    windows, done = [], 0
    while done < length:
        start = max(0, min(done - before, length - room))
        end = min(start + room, length)
        read_to = length if end == length else end - after
        windows.append((start, done, read_to, end))
        done = read_to
    return windows
