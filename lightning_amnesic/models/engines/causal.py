"""The fast path for GPT-like models: their own code on passes laid end to end, with attention that keeps them apart.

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
from lightning_amnesic.models.engines.passes import Edit, Edits, Passes, States
from lightning_amnesic.runtime.devices import sent
from lightning_amnesic.runtime.private.transformers import attending_with
from lightning_amnesic.stored.results import Site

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
    plain: HookedEngine

    def __post_init__(self) -> None:
        from transformers import AttentionInterface

        AttentionInterface.register(_NAME, _handed_on)

    def __call__(
        self, passes: Passes, sites: Collection[Site], edits: Edits, record: States | None, resume: States | None
    ) -> dict[Site, Tensor]:
        attend = attention(passes.lengths, True, passes.ids.device)
        return self._run(passes, lambda _, *given: attend(*given), sites, edits, record, resume)

    def _run(self, passes: Passes, attending: _Attending, *how: Any) -> dict[Site, Tensor]:
        inputs = {"input_ids": passes.ids, "position_ids": passes.positions, "token_type_ids": passes.types}
        laid = Layout({**{name: x[None] for name, x in inputs.items() if x is not None}, "attending": attending}, None)
        with attending_with(self.plain.model.config, _NAME):
            return self.plain.run(laid, passes, *how)

    def heads(self, passes: Passes, conditions: Sequence[Edits], batch_size: int) -> Iterator[Tensor]:
        """The `head` vectors, unedited and then under each condition. Those that edit the same layers share a batch."""
        device, size, changed = passes.ids.device, len(passes.ids), passes.after_edits()
        states, attend = States(), attention(passes.lengths, True, device)
        kept: dict[int, tuple[Tensor, Tensor]] = {}

        def keeping(block: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            if block >= lowest:
                kept[block] = key.contiguous(), value.contiguous()
            return attend(query, key, value, scale)

        lowest = min(map(min, conditions), default=np.inf)
        whole = replace(passes, outputs=torch.arange(size, device=device))
        unedited = self._run(whole, keeping, ["head"], {}, states if conditions else None, None)["head"]
        yield unedited[passes.outputs]
        if not len(changed):
            yield from [unedited[passes.outputs]] * len(conditions)
            return
        most = max(1, min(batch_size // len(changed), _KEYS_FOR_A_POSITION * batch_size // size))
        again = sent(changed, device)
        for layers, same in groupby(conditions, sorted):
            alike = list(same)
            for batch in np.array_split(np.arange(len(alike)), -(-len(alike) // most)):
                count, asking = len(batch), (changed + size * np.arange(len(batch))[:, None]).ravel()
                among = attention(passes.lengths * count, True, device, asking)
                attending = partial(_among_kept, kept, count, sent(asking, device), among)
                edits = {layer: partial(_each_its_own, [alike[i][layer] for i in batch]) for layer in layers}
                resume = {layers[0]: states[layers[0]][:, again.repeat(count)]}
                found = self._run(passes.only(again.repeat(count)), attending, ["head"], edits, None, resume)["head"]
                for own in found.chunk(count):
                    yield unedited.index_copy(0, again, own)[passes.outputs]


def _among_kept(
    kept: dict[int, tuple[Tensor, Tensor]], count: int, at: Tensor, attend: Attend, block: int, *given: Any
) -> Tensor:
    """Attention over `count` copies of the unedited keys and values, with new ones `at` the changed positions."""
    query, *new, scale = given
    key, value = (old.repeat(count, 1, 1).index_copy_(0, at, own) for old, own in zip(kept[block], new, strict=True))
    return attend(query, key, value, scale)


def _each_its_own(edits: Sequence[Edit], states: Tensor, labels: Tensor) -> Tensor:
    parts = zip(edits, states.chunk(len(edits)), labels.chunk(len(edits)), strict=True)
    return torch.cat([edit(*own) for edit, *own in parts])
