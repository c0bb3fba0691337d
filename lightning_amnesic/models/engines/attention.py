"""Attention within each of several passes that lie end to end."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.runtime.devices import sent

Attend = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]
"""Maps queries [asking, heads, size], keys and values [positions, heads, size] and a scale to [asking, heads, size]."""

# A row's mask grows with the square of its length, and longer passes fill a GPU by themselves.
_SHORTEST_ROW, _LONGEST_ROW = 128, 2048


def attention(lengths: Sequence[int], causal: bool, device: torch.device, asking: np.ndarray | None = None) -> Attend:
    """For passes of these lengths. Only the positions `asking`, in rising order, have queries; by default all."""
    in_rows = device.type != "cpu" and max(lengths) <= _LONGEST_ROW
    return (_InRows if in_rows else _ByLength)(lengths, causal, device, asking)


def _attended(parts: Sequence[Tensor], mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    """Queries, keys and values [rows, slots, heads, size] to [rows * slots, heads, size]."""
    query, key, value = (part.transpose(1, 2) for part in parts)
    if (shared := query.shape[1] // key.shape[1]) > 1:
        key, value = (each.repeat_interleave(shared, 1) for each in (key, value))
    found = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=scale)
    return found.transpose(1, 2).flatten(0, 1)


class _ByLength:
    """A call for each run of equally long passes, so that a CPU computes nothing in vain."""

    def __init__(self, lengths: Sequence[int], causal: bool, device: torch.device, asking: np.ndarray | None) -> None:
        self.causal, self.runs = causal, [(len(list(same)), length) for length, same in groupby(lengths)]
        self.chosen: list[tuple[Tensor, Tensor | None]] = []
        if asking is None:
            return
        starts = np.cumsum([0, *lengths])
        firsts, real, done = np.searchsorted(asking, starts), [], 0
        for count, length in self.runs:
            own = slice(done, done := done + count)
            asked = np.diff(firsts)[own, None]
            slots = np.arange(max(1, asked.max()))
            queries = np.minimum(firsts[own, None] + slots, len(asking) - 1)
            seen = np.arange(length) <= np.maximum(asking[queries] - starts[own, None], 0)[:, None, :, None]
            self.chosen.append((sent(queries, device), sent(seen, device) if causal else None))
            real.append((slots < asked).ravel())
        self.real = sent(np.flatnonzero(np.concatenate(real)), device)

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        def cut(x: Tensor) -> list[Tensor]:
            parts = x.split([count * length for count, length in self.runs])
            return [part.unflatten(0, run) for part, run in zip(parts, self.runs, strict=True)]

        if not self.chosen:
            runs = zip(cut(queries), cut(keys), cut(values), strict=True)
            return torch.cat([_attended(parts, None, self.causal, scale) for parts in runs])
        found = [
            _attended((queries[chosen], key, value), mask, False, scale)
            for (chosen, mask), key, value in zip(self.chosen, cut(keys), cut(values), strict=True)
        ]
        return torch.cat(found)[self.real]


class _InRows:
    """One call: passes share rows, and a mask keeps them apart. Both sizes are powers of two, so shapes are few."""

    def __init__(self, lengths: Sequence[int], causal: bool, device: torch.device, asking: np.ndarray | None) -> None:
        width, starts, end = max(_SHORTEST_ROW, _power_of_two(max(lengths))), [], 0
        for length in lengths:
            starts.append(end if end % width + length <= width else end + -end % width)
            end = starts[-1] + length
        owners = np.repeat(np.arange(len(lengths)), lengths)
        slots = np.arange(len(owners)) + (starts - np.cumsum([0, *lengths[:-1]]))[owners]
        asked = slots if asking is None else slots[asking]
        # Spare slots repeat the first position, as a pass of their own.
        owner, keys, queries = np.zeros((3, _power_of_two(-(-end // width)) * width), np.int64)
        owner[slots], keys[slots], queries[asked] = owners + 1, np.arange(len(slots)), np.arange(len(asked))
        rows, self.keys, self.queries = (sent(each.reshape(-1, width), device) for each in (owner, keys, queries))
        mask = rows[:, None, :, None] == rows[:, None, None, :]
        self.mask, self.real = mask.tril() if causal else mask, sent(asked, device)

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        return _attended((queries[self.queries], keys[self.keys], values[self.keys]), self.mask, False, scale)[
            self.real
        ]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
