"""Batches for the Trainer: cached vectors at the output head, and model inputs for any other site."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.cache import VectorCache
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.hooks import Context
from lightning_amnesic.models.patching import PairedPasses
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.models.splits import Part, Shard, Split, in_groups, shuffled
from lightning_amnesic.runtime.devices import to_device
from lightning_amnesic.runtime.ranks import Ranks

# Gradients keep every layer's states, which limits a step's positions. The limit decides how many steps there are, and
# so the result: it must not follow `batch_size`, which a resumed study may change.
_TRAINING_POSITIONS = 2048
_NUMBERS_ON_A_GPU, _TEXTS_ON_A_CPU = 2**25, 2048

Slot = tuple[int, bool]
"""The number of a counterfactual among its text's, and whether it is only patched in."""


@dataclass
class Batch:
    """Scored tokens, with their `context` at the output head, their `targets`, and their `places` in a split.

    They come as the output head's `vectors` [n, width], or as `passes` of whose outputs they are the `rows` [n].
    In training, `weight` turns this rank's summed loss into the mean over all ranks' tokens. Conditions that share a
    pass may fill `size` positions.

    To be scored on their counterfactuals, they come `paired` with those, or with each slot's `changed` vectors.
    """

    context: Context
    targets: Tensor
    places: Tensor
    vectors: Tensor | None = None
    passes: Passes | None = None
    rows: Tensor | None = None
    weight: float = 1.0
    size: int = 0
    paired: PairedPasses | None = None
    changed: Mapping[Slot, Tensor] = field(default_factory=dict)

    @classmethod
    def at(cls, split: Split, places: np.ndarray, vectors: Tensor | None = None) -> "Batch":
        tokens = split.tokens
        context = Context.of(*(each[places] for each in (tokens.edit, tokens.labels, tokens.sentences, tokens.words)))
        return cls(context, torch.from_numpy(tokens.targets[places]), torch.from_numpy(places), vectors)

    @property
    def empty(self) -> bool:
        return not len(self.places)

    def to(self, device: torch.device) -> "Batch":
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        moved: dict[str, Any] = {name: to_device(x, device) for name, x in values.items() if isinstance(x, Tensor)}
        moved |= {name: values[name].to(device) for name in ("context", "passes", "paired") if values[name] is not None}
        return replace(self, **moved)


def rows_at_once(split: Split, width: int, device: torch.device) -> int:
    """How many cached vectors to work on together. A CPU is quickest on about one shard's tokens, which stay in its
    cache. A shard has far fewer texts.
    """
    if device.type == "cpu":
        return _TEXTS_ON_A_CPU if split.pooled else 1
    return _NUMBERS_ON_A_GPU // width


def _chosen(vectors: Tensor, rows: np.ndarray) -> Tensor:
    """`rows` rise, so as many as there are vectors are all of them."""
    return vectors if len(rows) == len(vectors) else vectors.index_select(0, to_device(rows, vectors.device))


def blocks(
    split: Split, ranks: Ranks, vectors_of: Callable[[Shard], Tensor], least: int
) -> Iterator[tuple[Tensor, np.ndarray]]:
    """This rank's vectors [n, width] and their places [n], from enough shards at a time to make `least` rows."""
    for group in in_groups(split.owned_by(ranks), lambda own: len(own[0].rows), least):
        vectors = [_chosen(vectors_of(part.shard), part.rows) for part, _ in group]
        yield torch.cat(vectors) if least > 1 else vectors[0], np.r_[*(places for _, places in group)]


class _ScoredPass(NamedTuple):
    """A pass, how many outputs it has, which of them are scored, and their places."""

    one: Pass
    outputs: int
    rows: np.ndarray
    places: np.ndarray


def _scored_passes(split: Split, part: Part, start: int) -> list[_ScoredPass]:
    passes, first = [], 0
    for one in part.shard.passes:
        outputs = len(one.outputs if split.pooled else one.read)
        low, high = np.searchsorted(part.rows, [first, first + outputs])
        if high > low:
            passes.append(_ScoredPass(one, outputs, part.rows[low:high] - first, start + np.arange(low, high)))
        first += outputs
    return passes


def _live(split: Split, passes: Sequence[_ScoredPass], size: int = _TRAINING_POSITIONS) -> Batch:
    if not passes:
        return Batch.at(split, np.empty(0, np.int64))
    starts = np.cumsum([0, *(scored.outputs for scored in passes[:-1])])
    rows = np.concatenate([start + scored.rows for start, scored in zip(starts, passes, strict=True)])
    batch = Batch.at(split, np.concatenate([scored.places for scored in passes]))
    return replace(batch, passes=Passes.of([scored.one for scored in passes]), rows=torch.from_numpy(rows), size=size)


def _paired(split: Split, passes: Sequence[_ScoredPass], size: int) -> Batch:
    batch = Batch.at(split, np.concatenate([scored.places for scored in passes]))
    return replace(batch, paired=PairedPasses.of([x.one for x in passes], [x.rows for x in passes]), size=size)


class EvaluationBatches:
    """Every token of a split exactly once over all ranks, with the counterfactuals in any `slots`.

    This is no DataLoader, since Lightning would give one a sampler that repeats tokens to even out the ranks. Ranks
    with less to do get empty batches, so that all take the same number of steps.
    """

    def __init__(
        self, split: Split, cache: VectorCache, ranks: Ranks, live: bool, slots: Collection[Slot] = (), size: int = 0
    ) -> None:
        self.split, self.cache, self.ranks, self.live, self.slots = split, cache, ranks, live, slots
        self.size = size or cache.batch_size
        self.least = rows_at_once(split, cache.backbone.width_at(HEAD), ranks.device)
        self.steps = max(1, *(sum(1 for _ in self._plan(replace(ranks, rank=rank))) for rank in range(ranks.size)))

    def _plan(self, ranks: Ranks) -> Iterator[Sequence[Any]]:
        """Each batch's passes or, from the cache, its parts."""
        backbone, size, own = self.cache.backbone, self.size, self.split.owned_by(ranks)
        if not self.live:
            yield from in_groups(own, lambda each: len(each[0].rows), self.least)
            return
        for group in in_groups(own, lambda each: each[0].shard.cost, backbone.at_once(size)):
            passes = [scored for part, places in group for scored in _scored_passes(self.split, part, places.start)]
            passes.sort(key=lambda scored: len(scored.one.window.ids))
            texts = 1 + bool(self.slots) * sum(len(x.one.window.counterparts) for x in passes) / len(passes)
            yield from (passes[run] for run in backbone.batches([x.one for x in passes], max(1, int(size / texts))))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        if self.live:
            batch_of = _paired if self.slots else _live
            batches = (batch_of(self.split, passes, self.size) for passes in self._plan(self.ranks))
        else:
            batches = (
                replace(
                    Batch.at(self.split, places, vectors),
                    changed=dict(zip(self.slots, (x for x, _ in changed), strict=True)),
                )
                for (vectors, places), *changed in zip(self._cached(), *map(self._cached, self.slots), strict=True)
            )
        return islice(chain(batches, repeat(_live(self.split, ()))), self.steps)

    def _cached(self, slot: Slot | None = None) -> Iterator[tuple[Tensor, np.ndarray]]:
        """The head's vectors for the texts, or for their counterfactuals in a `slot`, which lie in the same shards."""
        split = self.split
        if slot is not None:
            split = replace(split, parts=[replace(x, rows=x.shard.counterparts(*slot)[x.rows]) for x in split.parts])
        return blocks(split, self.ranks, partial(self.cache.get, site=HEAD), self.least)


class TrainingBatches:
    """Seeded batches of about `size` tokens that are the same for any number of ranks; each rank takes its share."""

    def __init__(
        self, split: Split, cache: VectorCache, ranks: Ranks, live: bool, size: int, seed: Callable[[], int]
    ) -> None:
        self.split, self.cache, self.ranks, self.live, self.seed = split, cache, ranks, live, seed
        self.passes: list[_ScoredPass] = []
        self.steps = -(-len(split) // size)
        if live:
            starts = np.cumsum([0, *(len(part.rows) for part in split.parts)])
            self.passes = [
                u for part, at in zip(split.parts, starts, strict=False) for u in _scored_passes(split, part, at)
            ]
            positions = sum(len(scored.one.window.ids) for scored in self.passes)
            self.steps = min(len(self.passes), max(self.steps, -(-positions // _TRAINING_POSITIONS)))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        if self.live:
            for chosen in np.array_split(shuffled(len(self.passes), self.seed()), self.steps):
                batch = _live(self.split, [self.passes[i] for i in chosen[self.ranks.rank :: self.ranks.size]])
                yield replace(batch, weight=self.ranks.size / sum(len(self.passes[i].rows) for i in chosen))
            return
        vectors, row_of = self._own_vectors()
        for chosen in np.array_split(shuffled(len(self.split), self.seed()), self.steps):
            places = chosen[row_of[chosen] >= 0]
            batch = Batch.at(self.split, places, vectors[to_device(row_of[places], vectors.device)])
            yield replace(batch, weight=self.ranks.size / len(chosen))

    def _own_vectors(self) -> tuple[Tensor, np.ndarray]:
        """This rank's vectors, and the row among them of each place, or -1."""
        row_of, filled = np.full(len(self.split), -1), 0
        vectors = torch.empty(0, self.cache.backbone.width_at(HEAD), device=self.ranks.device)
        for block, places in blocks(self.split, self.ranks, partial(self.cache.get, site=HEAD), 1):
            if not filled:
                vectors = block.new_empty(
                    sum(len(part.rows) for part, _ in self.split.owned_by(self.ranks)), block.shape[1]
                )
            vectors[filled : filled + len(block)] = block
            row_of[places] = np.arange(filled, filled + len(block))
            filled += len(block)
        return vectors, row_of
