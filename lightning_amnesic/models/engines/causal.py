"""The fast engine for GPT-like models: their own code on passes laid end to end, with attention that keeps them apart.

An edit changes nothing before its position or below its layer, so only the rest is computed again.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.engines.attention import Attend, attention
from lightning_amnesic.models.engines.hooked import HookedEngine, Layout
from lightning_amnesic.models.engines.passes import Passes, States, Vectors
from lightning_amnesic.models.hooks import Context, Edit, Edits
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.runtime.devices import sent
from lightning_amnesic.runtime.private.transformers import attending_with

# In these, positions meet only in plain causal attention. A short input could not show that of another model.
_KINDS = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
_NAME = "amnesic_end_to_end"
# Each condition in a batch has its own copy of a layer's keys and values. They may be this many times the batch's size.
_KEYS_FOR_A_POSITION = 8

_Attending = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]
"""`Attend`, for a block's number."""


def has_plain_attention(model: Any) -> bool:
    config = model.config
    rotation = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        config.model_type in _KINDS
        and not getattr(config, "sliding_window", None)
        and rotation in ("default", "linear", "llama3", "yarn")  # the others depend on a batch's length
    )


def _handed_on(module: Any, *given: Any, attending: _Attending, scaling: float | None = None, **_: Any) -> Any:
    """What transformers calls, with queries, keys and values [1, heads, n, size]."""
    query, key, value = (each[0].transpose(0, 1) for each in given[:3])
    return attending(module.layer_idx, query, key, value, scaling)[None], None


@dataclass(frozen=True)
class CausalEngine:
    """It serves the residual stream and the output head, without gradients."""

    hooked: HookedEngine

    def __post_init__(self) -> None:
        from transformers import AttentionInterface

        AttentionInterface.register(_NAME, _handed_on)

    def run(self, passes: Passes, sites: Collection[Site], edits: Edits) -> Vectors:
        attend = attention(passes.lengths, passes.ids.device)
        return self._forward(passes, lambda _, *given: attend(*given), sites, edits)

    def _forward(
        self, passes: Passes, attending: _Attending, sites: Collection[Site], edits: Edits, **states: States | None
    ) -> Vectors:
        inputs = {"input_ids": passes.ids, "position_ids": passes.positions, "token_type_ids": passes.types}
        in_one_row = {name: values[None] for name, values in inputs.items() if values is not None}
        layout = Layout({**in_one_row, "attending": attending}, passes.context)
        with attending_with(self.hooked.model.config, _NAME):
            return self.hooked.forward(layout, passes, sites, edits, **states)

    def compare(
        self, passes: Passes, sites: Collection[Site], conditions: Sequence[Edits], batch_size: int
    ) -> Iterator[Vectors]:
        """See `Backbone.compare`. Neighbouring conditions that edit the same sites share a batch."""
        device, size, changed = passes.ids.device, len(passes.ids), passes.after_edits()
        states, attend = States(), attention(passes.lengths, device)
        kept: dict[int, tuple[Tensor, Tensor]] = {}
        lowest = min(map(min, conditions), default=HEAD)

        def keeping(block: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            if Site(block) >= lowest:
                kept[block] = key.contiguous(), value.contiguous()
            return attend(query, key, value, scale)

        def picked(vectors: Vectors) -> Vectors:
            return {site: rows[passes.outputs if site.is_head else passes.read] for site, rows in vectors.items()}

        every = torch.arange(size, device=device)
        whole = replace(passes, read=every, outputs=every)
        unedited = self._forward(whole, keeping, sites, {}, record=states if conditions else None)
        yield picked(unedited)
        if not len(changed):
            yield from [picked(unedited)] * len(conditions)
            return
        most = max(1, min(batch_size // len(changed), _KEYS_FOR_A_POSITION * batch_size // size))
        again = sent(changed, device)
        for edited, group in groupby(conditions, sorted):
            alike, first = list(group), edited[0]
            later = [site for site in sites if site >= first]
            for batch in np.array_split(np.arange(len(alike)), -(-len(alike) // most)):
                count, asking = len(batch), (changed + size * np.arange(len(batch))[:, None]).ravel()
                among = attention(passes.lengths * count, device, asking)
                attending = partial(_among_kept, kept, count, sent(asking, device), among)
                edits = {site: partial(_each_on_its_copy, [alike[i][site] for i in batch]) for site in edited}
                resume = {first: states[first][:, again.repeat(count)]}
                new = self._forward(passes.only(again.repeat(count)), attending, later, edits, resume=resume)
                for i in range(count):
                    yield picked(
                        {site: unedited[site].index_copy(0, again, new[site].chunk(count)[i]) for site in later}
                    )


def _among_kept(
    kept: dict[int, tuple[Tensor, Tensor]], count: int, at: Tensor, attend: Attend, block: int, *given: Any
) -> Tensor:
    """Attention over `count` copies of the unedited keys and values, with new ones `at` the changed positions."""
    query, *new, scale = given
    key, value = (old.repeat(count, 1, 1).index_copy_(0, at, own) for old, own in zip(kept[block], new, strict=True))
    return attend(query, key, value, scale)


def _each_on_its_copy(edits: Sequence[Edit], states: Tensor, context: Context) -> Tensor:
    """The states are copies of the same positions, one after another, and each edit gets one copy."""
    copies = states.chunk(len(edits))
    return torch.cat([edit(copy, context[: len(copy)]) for edit, copy in zip(edits, copies, strict=True)])
