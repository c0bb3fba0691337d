"""Batches of model inputs, laid end to end with no padding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.runtime.devices import sent
from lightning_amnesic.stored.results import Site

# Padded positions that cost about as much as one more trip through the model's weights, or as launching its kernels.
_PADDING_WORTH_A_BATCH = {"cpu": 96, "cuda": 4096}

Edit = Callable[[Tensor, Tensor], Tensor]
"""Maps the float32 states [n, width] at edited positions, and their labels [n], to new states."""
Edits = Mapping[int, Edit]
States = dict[int, Tensor]
"""Whole hidden states by layer, kept from one pass so that another can resume from them."""


@dataclass(frozen=True)
class Pass:
    """One trip through the model: a whole window, or the window with its one read position masked."""

    window: Window
    read: np.ndarray
    mask_id: int | None = None

    @classmethod
    def whole(cls, ids: np.ndarray, pooled_at: int | None = None) -> "Pass":
        """Any pieces, each of them read and open to edits."""
        every, read = np.ones(len(ids), bool), np.arange(len(ids))
        return cls(Window(0, ids, read, read, read, every, every, every, read, pooled_at), read)

    @property
    def edit(self) -> np.ndarray:
        """True where an intervention applies in this pass."""
        if self.mask_id is None or self.window.edits_masks is None:
            return self.window.edit
        return self.window.edit & ((np.arange(len(self.window.ids)) == self.read[0]) == self.window.edits_masks)

    @property
    def outputs(self) -> np.ndarray:
        """The positions that give a vector at the site `head`."""
        return self.read if self.window.pooled_at is None else np.array([self.window.pooled_at])

    def rows_at(self, site: Site) -> int:
        return len(self.outputs if site == "head" else self.read)


@dataclass(frozen=True)
class Passes:
    """Several passes end to end. `read` and `outputs` index into the other tensors, which are [positions].

    `first_edits` says for each pass how many positions come before any edit. `one_read_each` repeats `read`
    where every pass has just one. Like `lengths`, those two stay off the device.
    """

    ids: Tensor
    positions: Tensor
    edited: Tensor
    labels: Tensor
    read: Tensor
    outputs: Tensor
    lengths: tuple[int, ...]
    first_edits: np.ndarray
    one_read_each: np.ndarray | None
    types: Tensor | None = None

    @classmethod
    def of(cls, passes: Sequence[Pass]) -> "Passes":
        lengths = [len(one.window.ids) for one in passes]
        starts = np.cumsum([0, *lengths[:-1]])
        ids = np.concatenate([one.window.ids for one in passes])
        read = np.concatenate([start + one.read for start, one in zip(starts, passes, strict=True)])
        outputs = np.concatenate([start + one.outputs for start, one in zip(starts, passes, strict=True)])
        if passes[0].mask_id is not None:
            ids[read] = passes[0].mask_id
        edited, types = [one.edit for one in passes], None
        if any(one.window.types is not None for one in passes):
            each = (one.window.ids * 0 if one.window.types is None else one.window.types for one in passes)
            types = torch.from_numpy(np.concatenate(list(each)))
        return cls(
            ids=torch.from_numpy(ids),
            positions=torch.from_numpy(np.arange(len(ids)) - np.repeat(starts, lengths)),
            edited=torch.from_numpy(np.concatenate(edited)),
            labels=torch.from_numpy(np.concatenate([one.window.labels for one in passes])),
            read=torch.from_numpy(read),
            outputs=torch.from_numpy(outputs),
            lengths=tuple(lengths),
            first_edits=np.array([np.append(each, True).argmax() for each in edited]),
            one_read_each=read if all(len(one.read) == 1 for one in passes) else None,
            types=types,
        )

    def to(self, device: torch.device) -> "Passes":
        moved: dict[str, Any] = {name: sent(x, device) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **moved)

    def after_edits(self) -> np.ndarray:
        """The positions that are edited, or follow one that is."""
        return np.flatnonzero(
            np.arange(len(self.ids)) >= np.repeat(np.cumsum([0, *self.lengths[:-1]]) + self.first_edits, self.lengths)
        )

    def only(self, chosen: Tensor) -> "Passes":
        """The `chosen` positions, all of them read, for an engine that knows what else they attend to."""
        every = torch.arange(len(chosen), device=chosen.device)
        names = ("ids", "positions", "edited", "labels", "types")
        parts: dict[str, Any] = {name: x[chosen] for name in names if (x := getattr(self, name)) is not None}
        return replace(self, **parts, read=every, outputs=every)


def apply_edit(edit: Edit, states: Tensor, edited: Tensor, labels: Tensor) -> Tensor:
    """Edit states [n, width] in float32 where `edited` [n] is true."""
    with torch.autocast(states.device.type, enabled=False):
        return torch.where(edited[:, None], edit(states.float(), labels).to(states.dtype), states)


def passes_of(windows: Sequence[Window], mask_id: int | None) -> list[Pass]:
    """The passes that yield the windows' vectors, in order."""
    if mask_id is None:
        return [Pass(window, window.read) for window in windows]
    return [Pass(window, window.read[i : i + 1], mask_id) for window in windows for i in range(len(window.read))]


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
