"""The fast engine: a model's own code on passes laid end to end, with attention that keeps them apart.

With no padding, a batch need not mix shards, so a CPU's vectors do not depend on what else a study encodes.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.architectures import architecture_of, is_causal, padding_id
from lightning_amnesic.models.engines.attention import Attend, attention
from lightning_amnesic.models.engines.hooked import Finished, HookedEngine, Layout, Start
from lightning_amnesic.models.engines.passes import Passes, States, Vectors
from lightning_amnesic.models.hooks import Context, Edit, Edits
from lightning_amnesic.models.sites import HEAD, Site, residual_sites
from lightning_amnesic.runtime.devices import to_device
from lightning_amnesic.runtime.private.transformers import attending_with

# In these, positions meet only in plain attention. A short input could not show that of another model.
_CAUSAL = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
_BIDIRECTIONAL = ("bert", "distilbert", "roberta", "xlm-roberta")
_NAME = "amnesic_end_to_end"
# Each condition in a batch has its own copy of a layer's keys and values. They may be this many times the batch's size.
_KEYS_FOR_A_POSITION = 8
# Attention for only some positions is slower, so the passes must share this much for it to pay.
_LEAST_SHARED = 0.15

_Attending = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]
"""`Attend`, for a block's number."""


def end_to_end_engine(config: Any) -> "type[EndToEndEngine] | None":
    """The engine for a model that is known to bear being laid end to end."""
    causal = is_causal(config)
    if config.model_type not in (_CAUSAL if causal else _BIDIRECTIONAL):
        return None
    rotation = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    # The other rotations depend on a batch's length.
    if getattr(config, "sliding_window", None) or rotation not in ("default", "linear", "llama3", "yarn"):
        return None
    return CausalEngine if causal else BidirectionalEngine


def _handed_on(module: Any, *given: Any, attending: _Attending, scaling: float | None = None, **_: Any) -> Any:
    """What transformers calls, with queries, keys and values [1, heads, n, size]."""
    query, key, value = (each[0].transpose(0, 1) for each in given[:3])
    return attending(getattr(module, "layer_idx", 0), query, key, value, scaling)[None], None


class EndToEndEngine(HookedEngine):
    """A backward pass must not have to run its blocks again."""

    causal = False

    def layout(self, passes: Passes, attending: _Attending | None = None) -> Layout:
        if attending is None:
            attend = attention(passes.lengths, self.causal, passes.ids.device)
            return self.layout(passes, lambda _, *given: attend(*given))
        config = self.model.config
        first = (padding_id(config) or 0) + 1 if architecture_of(config).counts_from_padding else 0
        inputs = {"input_ids": passes.ids, "position_ids": passes.positions + first, "token_type_ids": passes.types}
        in_one_row = {name: values[None] for name, values in inputs.items() if values is not None}
        return Layout({**in_one_row, "attending": attending}, passes.context)

    def forward(self, *args: Any, **keywords: Any) -> Vectors:
        from transformers import AttentionInterface

        AttentionInterface.register(_NAME, _handed_on)
        with attending_with(self.model.config, _NAME):
            return super().forward(*args, **keywords)


class BidirectionalEngine(EndToEndEngine):
    """Nothing attends to the last block's output. So where few positions are read, as masks are, a pass stops at that
    block's attention, and a second one finishes the block at those positions alone.
    """

    def forward(
        self,
        layout: Layout,
        passes: Passes,
        sites: Collection[Site],
        edits: Edits,
        record: States | None = None,
        resume: Start | None = None,
    ) -> Vectors:
        depth = len(self.anatomy.blocks)
        final, last = [site for site in sites if site.is_final(depth)], Site(depth - 1)
        if not final or 2 * len(passes.read) > len(passes.ids) or not self.skips or self.model.dtype != torch.float32:
            return super().forward(layout, passes, sites, edits, record, resume)
        attended: list[Tensor] = []
        earlier, block_inputs = (
            Vectors(),
            iter([site for site in residual_sites(depth) if not resume or site >= resume.site]),
        )

        def until_the_last(*given: Any) -> Tensor:
            output = layout.inputs["attending"](*given)
            if next(block_inputs) < last:
                return output
            attended.append(output[passes.read])
            raise Finished

        if resume is None or resume.site <= last:
            stopping = self.layout(passes, until_the_last)
            earlier = super().forward(stopping, passes, {*sites, last}, edits, record, resume)
            resume = Start(last, earlier[last][None])
        few, late = passes.only(passes.read), {site: edit for site, edit in edits.items() if site > last}
        vectors = earlier | super().forward(self.layout(few, lambda *_: attended[0]), few, final, late, record, resume)
        return {site: vectors[site] for site in sites}


class CausalEngine(EndToEndEngine):
    """An edit changes nothing before its position or below its layer, so only the rest is computed again."""

    causal = True

    def run(self, passes: Passes, sites: Collection[Site], edits: Edits) -> Vectors:
        """Passes that begin alike, as a text and its counterfactual do, compute that beginning once."""
        if edits or passes.types is not None:
            return super().run(passes, sites, edits)
        distinct, places = _shared(passes.first_alike())
        if len(distinct) == len(places):
            return super().run(passes, sites, edits)
        device = passes.ids.device
        few, spread = passes.only(to_device(distinct, device)), to_device(places, device)
        attend = attention(passes.lengths, True, device, distinct)
        layout = self.layout(few, lambda _, query, key, value, scale: attend(query, key[spread], value[spread], scale))
        vectors = self.forward(layout, few, sites, {})
        return {site: x[spread[passes.outputs if site.is_head else passes.read]] for site, x in vectors.items()}

    def compare(
        self, passes: Passes, sites: Collection[Site], conditions: Sequence[Edits], batch_size: int
    ) -> Iterator[Vectors]:
        """See `Backbone.compare`. Neighbouring conditions that begin in the same block share a batch.

        A beginning that passes have in common, as a prompt's options do, is computed once under every condition.
        """
        device, size = passes.ids.device, len(passes.ids)
        # A patch, and an estimate by gradient, tell each pass from the others.
        apart = any(each is not None for each in (passes.types, passes.context.sources, passes.context.passes))
        distinct, places = _shared(np.arange(size) if apart else passes.first_alike(under_edits=True))
        shares, changed = len(distinct) < size, np.intersect1d(passes.after_edits(), distinct)
        few, spread = passes.only(to_device(distinct, device)), to_device(places, device)
        states, attend = States(), attention(passes.lengths, True, device, distinct if shares else None)
        kept: dict[int, tuple[Tensor, Tensor]] = {}
        lowest = min(map(min, conditions), default=HEAD).residual

        def keeping(block: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            key, value = (key[spread], value[spread]) if shares else (key, value)
            if Site(block) >= lowest:
                kept[block] = key.contiguous(), value.contiguous()
            return attend(query, key, value, scale)

        def picked(vectors: Vectors) -> Vectors:
            return {site: x[spread[passes.outputs if site.is_head else passes.read]] for site, x in vectors.items()}

        with torch.no_grad():
            unedited = self.forward(self.layout(few, keeping), few, sites, {}, record=states if conditions else None)
        yield picked(unedited)
        if not len(changed):
            yield from [picked(unedited)] * len(conditions)
            return
        most = max(1, min(batch_size // len(changed), _KEYS_FOR_A_POSITION * batch_size // size))
        again, renewed = to_device(places[changed], device), np.flatnonzero(np.isin(distinct[places], changed))
        sources = np.searchsorted(changed, distinct[places[renewed]])
        for first, group in groupby(conditions, lambda edits: min(edits).residual):
            alike = list(group)
            later = [site for site in sites if site >= first]
            for batch in np.array_split(np.arange(len(alike)), -(-len(alike) // most)):
                count, copies = len(batch), np.arange(len(batch))[:, None]
                among = attention(passes.lengths * count, True, device, (changed + size * copies).ravel())
                at, taken = (
                    to_device(x.ravel(), device) for x in (renewed + size * copies, sources + len(changed) * copies)
                )
                attending = partial(_among_kept, kept, count, at, taken if shares else slice(None), among)
                edited = {site for i in batch for site in alike[i]}
                edits = {site: partial(_each_on_its_copy, [alike[i].get(site) for i in batch]) for site in edited}
                resume = Start(first, states[first][:, again.repeat(count)])
                repeated = few.only(again.repeat(count))
                new = self.forward(self.layout(repeated, attending), repeated, later, edits, resume=resume)
                for i in range(count):
                    yield picked(
                        {site: unedited[site].index_copy(0, again, new[site].chunk(count)[i]) for site in later}
                    )


def _shared(alike: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions to compute, and each position's place among those. They are all of them, if few are `alike`."""
    distinct, places = np.unique(alike, return_inverse=True)
    every = np.arange(len(alike))
    return (every, every) if len(distinct) > (1 - _LEAST_SHARED) * len(alike) else (distinct, places)


def _among_kept(
    kept: dict[int, tuple[Tensor, Tensor]],
    count: int,
    at: Tensor,
    taken: Tensor | slice,
    attend: Attend,
    block: int,
    *given: Any,
) -> Tensor:
    """Attention over `count` copies of the unedited keys and values, with the new ones `taken` for the places `at`."""
    query, *new, scale = given
    key, value = (old.repeat(count, 1, 1).index_copy_(0, at, x[taken]) for old, x in zip(kept[block], new, strict=True))
    return attend(query, key, value, scale)


def _each_on_its_copy(edits: Sequence[Edit | None], states: Tensor, context: Context) -> Tensor:
    """The states are copies of the same positions, one after another, and each edit gets one copy."""
    copies = states.chunk(len(edits))
    return torch.cat([edit(x, context[: len(x)]) if edit else x for edit, x in zip(edits, copies, strict=True)])
