"""Attention for several sequences that are concatenated without padding. Each attends only to itself."""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.runtime.devices import to_device

Attend = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]
"""Maps queries [q, heads, size], keys and values [positions, heads, size] and a scale to outputs [q, heads, size]."""

# A row's mask grows with the square of its length, and longer sequences fill a GPU by themselves.
_SHORTEST_ROW, _LONGEST_ROW = 128, 2048


def attention(lengths: Sequence[int], causal: bool, device: torch.device, asking: np.ndarray | None = None) -> Attend:
    """The attention function for sequences of these `lengths`.

    `asking` lists the positions that have a query, in rising order. By default all do.
    """
    in_rows = device.type != "cpu" and max(lengths) <= _LONGEST_ROW
    return (_InRows if in_rows else _ByLength)(lengths, causal, device, asking)


def _attend(parts: Sequence[Tensor], mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    """Queries, keys and values [rows, slots, heads, size] to [rows * slots, heads, size]."""
    query, key, value = (part.transpose(1, 2) for part in parts)
    if (heads_per_key := query.shape[1] // key.shape[1]) > 1:
        key, value = (part.repeat_interleave(heads_per_key, 1) for part in (key, value))
    outputs = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=scale)
    return outputs.transpose(1, 2).flatten(0, 1)


class _ByLength:
    """For a CPU: one call for each run of equally long sequences, so that no work is spent on padding."""

    def __init__(
        self, lengths: Sequence[int], causal: bool, device: torch.device, query_positions: np.ndarray | None
    ) -> None:
        self.causal, self.runs = causal, [(len(list(same)), length) for length, same in groupby(lengths)]
        self.queries_and_masks: list[tuple[Tensor, Tensor | None]] = []
        if query_positions is None:
            return
        starts = np.cumsum([0, *lengths])
        first_query, real_slots, done = np.searchsorted(query_positions, starts), [], 0
        for count, length in self.runs:
            in_run = slice(done, done + count)
            done += count
            query_counts = np.diff(first_query)[in_run, None]
            slots = np.arange(max(1, query_counts.max()))
            queries = np.minimum(first_query[in_run, None] + slots, len(query_positions) - 1)
            visible = (
                np.arange(length) <= np.maximum(query_positions[queries] - starts[in_run, None], 0)[:, None, :, None]
            )
            self.queries_and_masks.append((to_device(queries, device), to_device(visible, device) if causal else None))
            real_slots.append((slots < query_counts).ravel())
        self.real_slots = to_device(np.flatnonzero(np.concatenate(real_slots)), device)

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        def by_run(x: Tensor) -> list[Tensor]:
            parts = x.split([count * length for count, length in self.runs])
            return [part.unflatten(0, run) for part, run in zip(parts, self.runs, strict=True)]

        if not self.queries_and_masks:
            runs = zip(by_run(queries), by_run(keys), by_run(values), strict=True)
            return torch.cat([_attend(parts, None, self.causal, scale) for parts in runs])
        chosen = zip(self.queries_and_masks, by_run(keys), by_run(values), strict=True)
        outputs = [_attend((queries[rows], key, value), mask, False, scale) for (rows, mask), key, value in chosen]
        return torch.cat(outputs)[self.real_slots]


class _InRows:
    """For a GPU: one call, with the sequences packed into rows and kept apart by a mask.

    The number of rows and their length are powers of two, so that the kernels see few distinct shapes.
    """

    def __init__(
        self, lengths: Sequence[int], causal: bool, device: torch.device, query_positions: np.ndarray | None
    ) -> None:
        width, starts, end = max(_SHORTEST_ROW, _power_of_two(max(lengths))), [], 0
        for length in lengths:
            fits_in_row = end % width + length <= width
            starts.append(end if fits_in_row else ceil(end / width) * width)
            end = starts[-1] + length
        owners = np.repeat(np.arange(len(lengths)), lengths)
        slots = np.arange(len(owners)) + (starts - np.cumsum([0, *lengths[:-1]]))[owners]
        query_slots = slots if query_positions is None else slots[query_positions]
        # Unused slots repeat the first position, and have the owner 0, so they attend only to each other.
        slot_owner, keys, queries = np.zeros((3, _power_of_two(ceil(end / width)) * width), np.int64)
        slot_owner[slots], keys[slots], queries[query_slots] = (
            owners + 1,
            np.arange(len(slots)),
            np.arange(len(query_slots)),
        )
        rows, self.keys, self.queries = (
            to_device(table.reshape(-1, width), device) for table in (slot_owner, keys, queries)
        )
        mask = rows[:, None, :, None] == rows[:, None, None, :]
        self.mask, self.real_slots = mask.tril() if causal else mask, to_device(query_slots, device)

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        in_rows = queries[self.queries], keys[self.keys], values[self.keys]
        return _attend(in_rows, self.mask, False, scale)[self.real_slots]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
