"""Forward passes, and batches of them that lie end to end with no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.hooks import Context
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.runtime.devices import to_device

# Padded positions that cost about as much as one more trip through the model's weights, or as launching its kernels.
_PADDING_WORTH_A_BATCH = {"cpu": 96, "cuda": 4096}

Vectors = dict[Site, Tensor]
"""A batch's float32 vectors [rows, width] at each site that was asked for."""
States = dict[Site, Tensor]
"""Whole hidden states of the residual stream, kept from one pass so that another can resume from them."""


@dataclass(frozen=True)
class Pass:
    """One trip through the model: a whole window, or the window with its `read` positions masked."""

    window: Window
    read: np.ndarray
    mask_id: int | None = None

    @classmethod
    def whole(cls, ids: np.ndarray, pooled_at: int | None = None) -> "Pass":
        """Any pieces, each of them read and open to edits."""
        every, read = np.ones(len(ids), bool), np.arange(len(ids))
        return cls(Window(0, ids, read, read, read, every, every, every, read, pooled_at), read)

    @classmethod
    def of_two_stacks(cls, encoded: np.ndarray, decoded: np.ndarray, pools: bool = False) -> "Pass":
        """As `whole`, for an encoder-decoder. Only the decoder's pieces are read."""
        ids, types = np.append(encoded, decoded), np.repeat([0, 1], [len(encoded), len(decoded)])
        window = cls.whole(ids, len(ids) - 1 if pools else None).window
        return cls(replace(window, types=types), np.flatnonzero(types))

    @property
    def is_read(self) -> np.ndarray:
        flags = np.zeros(len(self.window.ids), bool)
        flags[self.read] = True
        return flags

    @property
    def edit(self) -> np.ndarray:
        """True where an edit applies in this pass."""
        if self.mask_id is None or self.window.edits_masks is None:
            return self.window.edit
        return self.window.edit & (self.is_read == self.window.edits_masks)

    @property
    def outputs(self) -> np.ndarray:
        """The positions that give a vector at the output head."""
        return self.read if self.window.pooled_at is None else np.array([self.window.pooled_at])

    def rows_at(self, site: Site) -> int:
        return len(self.outputs if site.is_head else self.read)


@dataclass(frozen=True)
class Passes:
    """Several passes end to end. `ids`, `positions`, `types` and `context` have a row for each position.

    Attributes:
        read: The positions whose vectors are wanted at an inner site.
        outputs: The positions whose vectors are wanted at the output head.
        lengths: Each pass's length. Like `first_edits`, it stays off the device.
        first_edits: For each pass, how many positions come before any edit that can change a causal model's vectors.
        pieces: `ids`, off the device.
        contexts: What `of` put into the `context`, as whole numbers [positions, 4] off the device.
    """

    ids: Tensor
    positions: Tensor
    context: Context
    read: Tensor
    outputs: Tensor
    lengths: tuple[int, ...]
    first_edits: np.ndarray
    pieces: np.ndarray
    contexts: np.ndarray
    types: Tensor | None = None

    @classmethod
    def of(cls, passes: Sequence[Pass]) -> "Passes":
        windows = [one.window for one in passes]
        lengths = [len(window.ids) for window in windows]
        starts = np.cumsum([0, *lengths[:-1]])
        ids = np.concatenate([window.ids for window in windows])
        read = np.concatenate([start + one.read for start, one in zip(starts, passes, strict=True)])
        outputs = np.concatenate([start + one.outputs for start, one in zip(starts, passes, strict=True)])
        if passes[0].mask_id is not None:
            ids[read] = passes[0].mask_id
        edited, types = [one.edit for one in passes], None
        if any(window.types is not None for window in windows):
            types = torch.from_numpy(np.concatenate([w.ids * 0 if w.types is None else w.types for w in windows]))
        sentences = np.repeat([window.sentence for window in windows], lengths)
        labels, words = (np.concatenate([getattr(each, name) for each in windows]) for name in ("labels", "words"))
        return cls(
            ids=torch.from_numpy(ids),
            positions=torch.from_numpy(np.arange(len(ids)) - np.repeat(starts, lengths)),
            context=Context.of(np.concatenate(edited), labels, sentences, words),
            read=torch.from_numpy(read),
            outputs=torch.from_numpy(outputs),
            lengths=tuple(lengths),
            first_edits=np.array([np.append(flags, True).argmax() for flags in edited]),
            pieces=ids,
            contexts=np.column_stack([np.concatenate(edited), labels.view(np.int64), sentences, words]),
            types=types,
        )

    def to(self, device: torch.device) -> "Passes":
        moved: dict[str, Any] = {name: to_device(x, device) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **moved, context=self.context.to(device))

    @property
    def in_decoder(self) -> np.ndarray:
        """For an encoder-decoder, true at the decoder's positions."""
        assert self.types is not None
        return self.types.cpu().numpy() == 1

    def after_edits(self) -> np.ndarray:
        """The positions that are edited, or follow one that is."""
        firsts = np.cumsum([0, *self.lengths[:-1]]) + self.first_edits
        return np.flatnonzero(np.arange(len(self.ids)) >= np.repeat(firsts, self.lengths))

    def first_alike(self, under_edits: bool = False) -> np.ndarray:
        """For each position, one that has the same pieces up to and including it: itself, or one of another pass.

        To be alike `under_edits`, the two must have had the same context too.
        """
        alike = np.arange(len(self.pieces))
        keys = np.column_stack([self.pieces, *[self.contexts] * under_edits])
        spans = [slice(*pair) for pair in pairwise(np.cumsum([0, *self.lengths]).tolist())]
        # In this order, a pass shares its longest beginning with the one before it.
        for before, span in pairwise(sorted(spans, key=lambda span: keys[span].tobytes())):
            size = min(before.stop - before.start, span.stop - span.start)
            shared = np.append((keys[before][:size] != keys[span][:size]).any(1), True).argmax()
            alike[span][:shared] = alike[before][:shared]
        return alike

    def only(self, chosen: Tensor) -> "Passes":
        """The `chosen` positions, all of them read, for an engine that knows what else they attend to."""
        every = torch.arange(len(chosen), device=chosen.device)
        names = ("ids", "positions", "context", "types")
        parts: dict[str, Any] = {name: x[chosen] for name in names if (x := getattr(self, name)) is not None}
        return replace(self, **parts, read=every, outputs=every)


def passes_of(windows: Sequence[Window], mask_id: int | None) -> list[Pass]:
    """The passes that yield the windows' vectors, in order."""
    if mask_id is None:
        return [Pass(window, window.read) for window in windows]
    return [
        Pass(x, read, mask_id) for x in windows for read in x.read.reshape((1, -1) if x.masks_together else (-1, 1))
    ]


def in_batches(passes: Sequence[Pass], positions: int) -> Iterator[slice]:
    """Cut passes into the fewest even runs of about `positions` or less."""
    if not passes:
        return
    ends = np.cumsum([len(one.window.ids) for one in passes])
    count = -(-int(ends[-1]) // positions)
    cuts = np.searchsorted(ends, np.arange(1, count) * ends[-1] / count, side="right")
    for start, stop in pairwise(sorted({0, *cuts.tolist(), len(passes)})):
        yield slice(start, stop)


def in_padded_batches(passes: Sequence[Pass], positions: int, device: str = "cpu") -> Iterator[slice]:
    """Cut passes, which come shortest first, into runs that need little padding and stay within `positions` with it."""
    start = longest = real = 0
    for i, one in enumerate(passes):
        length = len(one.window.ids)
        longest, real = max(longest, length), real + length
        padded = (i + 1 - start) * longest
        if i > start and (padded > positions or padded - real > _PADDING_WORTH_A_BATCH[device]):
            yield slice(start, i)
            start, longest, real = i, length, length
    if passes:
        yield slice(start, len(passes))
