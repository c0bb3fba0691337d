"""Batches for the Trainer: cached vectors at the site `head`, and model inputs anywhere else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.encoding.cache import VectorCache
from lightning_amnesic.encoding.passes import Pass, Passes
from lightning_amnesic.encoding.splits import Part, Split, shuffled
from lightning_amnesic.ranks import Ranks

# Gradients keep every layer's states, which limits a step's positions. The limit decides how many steps there are, and
# so the result: it must not follow `batch_size`, which a resumed study may change.
_TRAINING_POSITIONS = 2048


@dataclass
class Batch:
    """Scored tokens: `labels`, `targets`, whether each is `edited`, and `places` in their split are [n].

    They come as `head` `vectors` [n, width], or as `passes` of whose outputs they are the `rows` [n]. In training,
    `weight` turns this rank's summed loss into the mean over all ranks' tokens.
    """

    labels: Tensor
    targets: Tensor
    edited: Tensor
    places: Tensor
    vectors: Tensor | None = None
    passes: Passes | None = None
    rows: Tensor | None = None
    weight: float = 1.0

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
        return replace(self, **{name: value.to(device) for name, value in values.items() if hasattr(value, "to")})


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


def _live(split: Split, units: Sequence[_Unit]) -> Batch:
    if not units:
        return Batch.at(split, np.empty(0, np.int64))
    starts = np.cumsum([0, *(unit.outputs for unit in units[:-1])])
    rows = np.concatenate([start + unit.rows for start, unit in zip(starts, units, strict=True)])
    batch = Batch.at(split, np.concatenate([unit.places for unit in units]))
    return replace(batch, passes=Passes.of([unit.one for unit in units]), rows=torch.from_numpy(rows))


class EvaluationBatches:
    """Every token of a split exactly once over all ranks.

    This is no DataLoader, since Lightning would give one a sampler that repeats tokens to even out the ranks. Ranks
    with less to do get empty batches, so that all take the same number of steps.
    """

    def __init__(self, split: Split, cache: VectorCache, ranks: Ranks, live: bool) -> None:
        self.split, self.cache, self.ranks, self.live = split, cache, ranks, live
        self.steps = max(1, *(sum(1 for _ in self._plan(replace(ranks, rank=rank))) for rank in range(ranks.size)))

    def _plan(self, ranks: Ranks) -> Iterator[tuple[Part, slice, Sequence[_Unit]]]:
        for part, places in self.split.owned_by(ranks):
            if not self.live:
                yield part, places, ()
                continue
            units = _units(self.split, part, places.start)
            for run in self.cache.backbone.batches([unit.one for unit in units], self.cache.batch_size):
                yield part, places, units[run]

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        done = 0
        for part, places, units in self._plan(self.ranks):
            done += 1
            if self.live:
                yield _live(self.split, units)
            else:
                vectors = self.cache.get(part.shard, "head")[part.rows]
                yield Batch.at(self.split, np.arange(places.start, places.stop), vectors)
        for _ in range(done, self.steps):
            yield _live(self.split, ())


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
            batch = Batch.at(self.split, places, vectors[row_of[places]])
            yield replace(batch, weight=self.ranks.size / len(chosen))

    def _own_vectors(self) -> tuple[Tensor, np.ndarray]:
        """This rank's vectors, and the row among them of each place, or -1."""
        own = list(self.split.owned_by(self.ranks))
        row_of = np.full(len(self.split), -1)
        vectors, filled = torch.empty(0, self.cache.backbone.width_at("head")), 0
        for part, places in own:
            block = self.cache.get(part.shard, "head")[part.rows]
            if not filled:
                vectors = block.new_empty(sum(len(other.rows) for other, _ in own), block.shape[1])
            vectors[filled : filled + len(block)] = block
            row_of[places] = np.arange(filled, filled + len(block))
            filled += len(block)
        return vectors, row_of
