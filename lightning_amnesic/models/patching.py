"""Activation patching: a text's pass, with the vectors at its edited positions taken from its counterfactual's.

Each run of edited positions takes the counterfactual's run, whatever its length. Where the lengths differ, the patched
pass is spliced from the two texts' vectors, and goes on from the site as a longer or a shorter sequence.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.hooks import Context, Edit
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.models.tokenising.windows import NO_COUNTERPART, Counterpart
from lightning_amnesic.runtime.devices import to_device


class Patched(NamedTuple):
    """A pass whose edited positions take the vectors at `sources` [n], which count through both texts' positions.

    Up to `alike`, those are from the same places in a beginning that both texts share.
    """

    one: Pass
    sources: np.ndarray
    spliced: bool
    alike: int


def counterpart_of(one: Pass, counterpart: Counterpart) -> tuple[Pass, np.ndarray]:
    """The changed text's pass, and its output for each of those of `one`."""
    window, rows = counterpart.window, counterpart.outputs
    if one.mask_id is None:
        return Pass(window, window.read), rows
    (row,) = rows[one.window.read == one.read[0]]
    return Pass(window, window.read[row, None], one.mask_id), np.minimum([row], 0)


def _runs(one: Pass, positions: np.ndarray) -> list[range]:
    """Those of the window's `positions` that hold in this pass, which may spare its mask or edit nothing else."""
    edited = replace(one, window=replace(one.window, edit=positions)).edit
    edges = np.flatnonzero(np.diff(edited, prepend=False, append=False))
    return [range(*pair) for pair in edges.reshape(-1, 2).tolist()]


def patched(one: Pass, counterpart: Counterpart) -> Patched | None:
    """None if the two texts' edited positions do not correspond."""
    (other, rows), size = counterpart_of(one, counterpart), len(one.window.ids)
    ours, theirs = map(_runs, (one, other), counterpart.patched)
    if len(ours) != len(theirs):
        return None
    pairs, sources, done = list(zip(ours, theirs, strict=True)), list[int](), 0
    for own, new in pairs:
        sources, done = [*sources, *range(done, own.start), *(size + i for i in new)], own.stop
    taken = np.array([*sources, *range(done, size)])
    shortest = min(size, len(other.window.ids), len(taken))
    in_place = np.where(taken < size, taken, taken - size)[:shortest] == np.arange(shortest)
    same = in_place & (one.window.ids[:shortest] == other.window.ids[:shortest]) & (one.window.types is None)
    alike = int(np.append(same, False).argmin())
    if all(len(own) == len(new) for own, new in pairs):
        return Patched(replace(one, window=replace(one.window, edit=taken >= size)), taken, False, alike)

    moved_to = np.full(size + len(other.window.ids), NO_COUNTERPART)
    moved_to[taken] = np.arange(len(taken))
    outputs = np.where(moved_to[one.outputs] < 0, moved_to[size + other.outputs[rows]], moved_to[one.outputs])
    if (outputs[rows != NO_COUNTERPART] < 0).any():
        return None
    arrays: dict[str, Any] = {
        name: np.concatenate([values, getattr(other.window, name)])[taken]
        for name in ("ids", "labels", "words", "types")
        if (values := getattr(one.window, name)) is not None
    }
    outputs = outputs.clip(0)
    pooled_at = None if one.window.pooled_at is None else int(outputs[0])
    window = replace(one.window, **arrays, edit=np.ones(len(taken), bool), edits_masks=None, pooled_at=pooled_at)
    return Patched(Pass(window, outputs, one.mask_id), taken, True, alike)


def patch(states: Tensor, vectors: Tensor, context: Context) -> Tensor:
    assert context.sources is not None
    return states[context.sources.to(states.device)].to(vectors.device)


@dataclass(frozen=True)
class PairedPasses:
    """A batch of texts with all their counterfactuals. n of the texts' outputs are scored.

    Attributes:
        both: The texts' passes and then the counterfactuals', with every position read.
        patched: A patched pass for each counterfactual.
        own: The scored outputs [n], among those of `both`.
        changed: For each of the texts' versions, their counterparts [n]. An output with none stands for itself.
        after_patch: The same, among the outputs of `both` and then of `patched`.
    """

    both: Passes
    patched: Passes | None
    own: Tensor
    changed: Mapping[int, Tensor]
    after_patch: Mapping[int, Tensor]

    @classmethod
    def of(cls, passes: Sequence[Pass], rows: Sequence[np.ndarray]) -> "PairedPasses":
        """`rows` has each pass's scored outputs."""
        starts = np.cumsum([0, *(len(one.window.ids) for one in passes)])
        firsts = np.cumsum([0, *(len(one.outputs) for one in passes)])
        places = np.cumsum([0, *map(len, rows)])
        own = np.concatenate([first + each for first, each in zip(firsts, rows, strict=False)])
        slots = {each.slot for one in passes for each in one.window.counterparts}
        changed, after_patch = ({slot: own.copy() for slot in slots} for _ in range(2))
        pairs = [(i, each) for i, one in enumerate(passes) for each in one.window.counterparts]
        others, patches, sources, alike = list[Pass](), list[Pass](), [], []
        start, first = starts[-1], firsts[-1]
        next_patched = first + sum(len(counterpart_of(passes[i], each)[0].outputs) for i, each in pairs)
        for i, counterpart in pairs:
            other, theirs = counterpart_of(passes[i], counterpart)
            has_one, here = theirs[rows[i]] != NO_COUNTERPART, slice(places[i], places[i + 1])
            changed[counterpart.slot][here] = np.where(has_one, first + theirs[rows[i]], own[here])
            if made := patched(passes[i], counterpart):
                size = len(passes[i].window.ids)
                after_patch[counterpart.slot][here] = np.where(has_one, next_patched + rows[i], own[here])
                sources.append(made.sources + np.where(made.sources < size, starts[i], start - size))
                patches.append(made.one)
                alike.append(made.alike)
                next_patched += len(made.one.outputs)
            others.append(other)
            start, first = start + len(other.window.ids), first + len(other.outputs)
        both, after = Passes.of([*passes, *others]), Passes.of(patches) if patches else None
        if after:  # in a causal model, patching what both texts begin with changes nothing
            context = replace(after.context, sources=torch.from_numpy(np.concatenate(sources)))
            after = replace(after, context=context, first_edits=np.maximum(after.first_edits, alike))
        return cls(
            replace(both, read=torch.arange(start)),
            after,
            torch.from_numpy(own),
            *({slot: torch.from_numpy(x) for slot, x in each.items()} for each in (changed, after_patch)),
        )

    def to(self, device: torch.device) -> "PairedPasses":
        return PairedPasses(
            self.both.to(device),
            self.patched and self.patched.to(device),
            to_device(self.own, device),
            *({slot: to_device(x, device) for slot, x in each.items()} for each in (self.changed, self.after_patch)),
        )

    def head_vectors(
        self, backbone: Backbone, asked: Sequence[tuple[int, Site | None]], batch_size: int
    ) -> Iterator[Tensor]:
        """Those [n, width] of the texts, and then for each version: its own, or the texts' with a patch at a site."""
        sites = sorted({site for _, site in asked if site and self.patched})
        states = backbone.run(self.both, [*sites, HEAD])
        yield (head := states[HEAD])[self.own]
        after = dict.fromkeys((site for _, site in asked), head)
        if self.patched and sites:
            conditions: list[dict[Site, Edit]] = [{site: partial(patch, states[site])} for site in sites]
            _, *results = backbone.compare(self.patched, [HEAD], conditions, batch_size)
            after |= {site: torch.cat([head, each[HEAD]]) for site, each in zip(sites, results, strict=True)}
        for slot, site in asked:
            yield after[site][(self.after_patch if site else self.changed).get(slot, self.own)]
