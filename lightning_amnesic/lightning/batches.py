"""Batches for the Trainer: cached vectors at the site `head`, and model inputs anywhere else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.cache import VectorCache
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.splits import Part, Shard, Split, in_groups, shuffled
from lightning_amnesic.runtime.devices import sent
from lightning_amnesic.runtime.ranks import Ranks

# Gradients keep every layer's states, which limits a step's positions. The limit decides how many steps there are, and
# so the result: it must not follow `batch_size`, which a resumed study may change.
_TRAINING_POSITIONS = 2048
_NUMBERS_ON_A_GPU = 2**25


@dataclass
class Batch:
    """Scored tokens: `labels`, `targets`, whether each is `edited`, and `places` in their split are [n].

    They come as `head` `vectors` [n, width], or as `passes` of whose outputs they are the `rows` [n]. In training,
    `weight` turns this rank's summed loss into the mean over all ranks' tokens. Conditions that share a pass may
    fill `size` positions.
    """

    labels: Tensor
    targets: Tensor
    edited: Tensor
    places: Tensor
    vectors: Tensor | None = None
    passes: Passes | None = None
    rows: Tensor | None = None
    weight: float = 1.0
    size: int = 0

    @classmethod
    def at(cls, split: Split, places: np.ndarray, vectors: Tensor | None = None) -> "Batch":
        tokens = split.tokens
        labels, targets, edited = (torch.from_numpy(x[places]) for x in (tokens.labels, tokens.targets, tokens.edit))
        return cls(labels, targets, edited, torch.from_numpy(places), vectors)

    @property
    def empty(self) -> bool:
        return not len(self.places)

    def to(self, device: torch.device) -> "Batch":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: sent(x, device) for name, x in values.items() if isinstance(x, Tensor)}
        return replace(self, **moved, passes=self.passes and self.passes.to(device))


def rows_at_once(width: int, device: torch.device) -> int:
    """How many cached vectors to work on together. A CPU is quickest on one shard's, which stay in its cache."""
    return 1 if device.type == "cpu" else _NUMBERS_ON_A_GPU // width


def _chosen(vectors: Tensor, rows: np.ndarray) -> Tensor:
    """`rows` rise, so as many as there are vectors are all of them."""
    return vectors if len(rows) == len(vectors) else vectors.index_select(0, sent(rows, vectors.device))


def blocks(
    split: Split, ranks: Ranks, vectors_of: Callable[[Shard], Tensor], least: int
) -> Iterator[tuple[Tensor, np.ndarray]]:
    """This rank's vectors [n, width] and their places [n], from enough shards at a time to make `least` rows."""
    for group in in_groups(split.owned_by(ranks), lambda own: len(own[0].rows), least):
        found = [_chosen(vectors_of(part.shard), part.rows) for part, _ in group]
        yield torch.cat(found) if least > 1 else found[0], np.r_[*(places for _, places in group)]


class _Unit(NamedTuple):
    """A pass, how many outputs it has, which of them are scored, and their places."""

    one: Pass
    outputs: int
    rows: np.ndarray
    places: np.ndarray


def _units(split: Split, part: Part, start: int) -> list[_Unit]:
    units, first = [], 0
    for one in part.shard.passes:
        outputs = len(one.outputs if split.pooled else one.read)
        low, high = np.searchsorted(part.rows, [first, first + outputs])
        if high > low:
            units.append(_Unit(one, outputs, part.rows[low:high] - first, start + np.arange(low, high)))
        first += outputs
    return units


def _live(split: Split, units: Sequence[_Unit], size: int = _TRAINING_POSITIONS) -> Batch:
    if not units:
        return Batch.at(split, np.empty(0, np.int64))
    starts = np.cumsum([0, *(unit.outputs for unit in units[:-1])])
    rows = np.concatenate([start + unit.rows for start, unit in zip(starts, units, strict=True)])
    batch = Batch.at(split, np.concatenate([unit.places for unit in units]))
    return replace(batch, passes=Passes.of([unit.one for unit in units]), rows=torch.from_numpy(rows), size=size)


class EvaluationBatches:
    """Every token of a split exactly once over all ranks.

    This is no DataLoader, since Lightning would give one a sampler that repeats tokens to even out the ranks. Ranks
    with less to do get empty batches, so that all take the same number of steps.
    """

    def __init__(self, split: Split, cache: VectorCache, ranks: Ranks, live: bool) -> None:
        self.split, self.cache, self.ranks, self.live = split, cache, ranks, live
        self.least = rows_at_once(cache.backbone.width_at("head"), ranks.device)
        self.steps = max(1, *(sum(1 for _ in self._plan(replace(ranks, rank=rank))) for rank in range(ranks.size)))

    def _plan(self, ranks: Ranks) -> Iterator[Sequence[Any]]:
        """Each batch's units or, from the cache, its parts."""
        backbone, size, own = self.cache.backbone, self.cache.batch_size, self.split.owned_by(ranks)
        if not self.live:
            yield from in_groups(own, lambda each: len(each[0].rows), self.least)
            return
        for group in in_groups(own, lambda each: each[0].shard.cost, backbone.at_once(size)):
            units = [unit for part, places in group for unit in _units(self.split, part, places.start)]
            units.sort(key=lambda unit: len(unit.one.window.ids))
            yield from (units[run] for run in backbone.batches([unit.one for unit in units], size))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        if self.live:
            batches = (_live(self.split, units, self.cache.batch_size) for units in self._plan(self.ranks))
        else:
            cached = blocks(self.split, self.ranks, partial(self.cache.get, site="head"), self.least)
            batches = (Batch.at(self.split, places, vectors) for vectors, places in cached)
        return islice(chain(batches, repeat(_live(self.split, ()))), self.steps)


class TrainingBatches:
    """Seeded batches of about `size` tokens that are the same for any number of ranks; each rank takes its share."""

    def __init__(
        self, split: Split, cache: VectorCache, ranks: Ranks, live: bool, size: int, seed: Callable[[], int]
    ) -> None:
        self.split, self.cache, self.ranks, self.live, self.seed = split, cache, ranks, live, seed
        self.units: list[_Unit] = []
        self.steps = -(-len(split) // size)
        if live:
            starts = np.cumsum([0, *(len(part.rows) for part in split.parts)])
            self.units = [u for part, at in zip(split.parts, starts, strict=False) for u in _units(split, part, at)]
            positions = sum(len(unit.one.window.ids) for unit in self.units)
            self.steps = min(len(self.units), max(self.steps, -(-positions // _TRAINING_POSITIONS)))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        if self.live:
            for chosen in np.array_split(shuffled(len(self.units), self.seed()), self.steps):
                batch = _live(self.split, [self.units[i] for i in chosen[self.ranks.rank :: self.ranks.size]])
                yield replace(batch, weight=self.ranks.size / sum(len(self.units[i].rows) for i in chosen))
            return
        vectors, row_of = self._own_vectors()
        for chosen in np.array_split(shuffled(len(self.split), self.seed()), self.steps):
            places = chosen[row_of[chosen] >= 0]
            batch = Batch.at(self.split, places, vectors[sent(row_of[places], vectors.device)])
            yield replace(batch, weight=self.ranks.size / len(chosen))

    def _own_vectors(self) -> tuple[Tensor, np.ndarray]:
        """This rank's vectors, and the row among them of each place, or -1."""
        row_of, filled = np.full(len(self.split), -1), 0
        vectors = torch.empty(0, self.cache.backbone.width_at("head"), device=self.ranks.device)
        for block, places in blocks(self.split, self.ranks, partial(self.cache.get, site="head"), 1):
            if not filled:
                vectors = block.new_empty(
                    sum(len(part.rows) for part, _ in self.split.owned_by(self.ranks)), block.shape[1]
                )
            vectors[filled : filled + len(block)] = block
            row_of[places] = np.arange(filled, filled + len(block))
            filled += len(block)
        return vectors, row_of
