"""The fast path for BERT-like masked language models: the same arithmetic, with no padding and no spare work."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lightning_amnesic.models.anatomy import Anatomy
from lightning_amnesic.models.architectures import architecture_of
from lightning_amnesic.models.engines.attention import Attend, attention
from lightning_amnesic.models.engines.kernels import FrozenLinear, layer_norm
from lightning_amnesic.models.engines.passes import Edits, Passes, States, apply_edit
from lightning_amnesic.models.loading.adapted_layers import adapted_layers
from lightning_amnesic.stored.results import Site

# Query, key, value, attention output, its norm, the feed-forward's two layers, and its norm.
_BERT_BLOCK = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense attention.output.LayerNorm "
    "intermediate.dense output.dense output.LayerNorm"
)
_DISTILBERT_BLOCK = (
    "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm "
    "ffn.lin1 ffn.lin2 output_layer_norm"
)
# For each model class: its block's parts, and the dense layer and norm of its head.
_LAYOUTS = {
    "BertForMaskedLM": (_BERT_BLOCK, "cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"),
    "RobertaForMaskedLM": (_BERT_BLOCK, "lm_head.dense", "lm_head.layer_norm"),
    "XLMRobertaForMaskedLM": (_BERT_BLOCK, "lm_head.dense", "lm_head.layer_norm"),
    "DistilBertForMaskedLM": (_DISTILBERT_BLOCK, "vocab_transform", "vocab_layer_norm"),
}


def can_pack(model: Any) -> bool:
    """Whether the model computes exactly what `PackedEngine` does."""
    config = model.config
    return (
        type(model).__name__ in _LAYOUTS
        and getattr(config, "hidden_act", getattr(config, "activation", None)) == "gelu"
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(config, "is_decoder", False)
        and model.dtype == torch.float32
        and not any(adapted_layers(model))
    )


@dataclass
class _Block:
    query: FrozenLinear
    keys_values: FrozenLinear
    mix: FrozenLinear
    mix_norm: Callable[[Tensor], Tensor]
    up: FrozenLinear
    down: FrozenLinear
    norm: Callable[[Tensor], Tensor]

    @classmethod
    def of(cls, block: nn.Module, layout: str, dtype: torch.dtype) -> "_Block":
        parts: list[Any] = [block.get_submodule(path) for path in layout.split()]
        query, key, value, mix, mix_norm, up, down, norm = parts

        def frozen(*layers: nn.Linear) -> FrozenLinear:
            return FrozenLinear(torch.cat([x.weight for x in layers]), torch.cat([x.bias for x in layers]), dtype)

        return cls(
            frozen(query),
            frozen(key, value),
            frozen(mix),
            partial(layer_norm, mix_norm),
            frozen(up),
            frozen(down),
            partial(layer_norm, norm),
        )


class PackedEngine:
    """Runs linear layers over all positions at once, with no padding."""

    def __init__(self, model: Any, anatomy: Anatomy, dtype: torch.dtype) -> None:
        layout, dense, norm = _LAYOUTS[type(model).__name__]
        config = model.config
        self.dtype, self.heads = dtype, config.num_attention_heads
        self.embeddings = model.base_model.embeddings
        self.padding_id = config.pad_token_id if architecture_of(config).counts_from_padding else None
        self.blocks = [_Block.of(model.get_submodule(path), layout, dtype) for path in anatomy.blocks]
        self.dense = FrozenLinear(model.get_submodule(dense).weight, model.get_submodule(dense).bias, dtype)
        self.norm = partial(layer_norm, model.get_submodule(norm))

    def __call__(
        self, passes: Passes, sites: Collection[Site], edits: Edits, record: States | None, resume: States | None
    ) -> dict[Site, Tensor]:
        attend = attention(passes.lengths, False, passes.ids.device)
        first = min(edits) if resume else 0
        last = len(self.blocks) if "head" in sites else max(map(int, sites))
        states = resume[first] if resume else self._embed(passes)
        vectors: dict[Site, Tensor] = {}
        for layer in range(first, last + 1):
            # Nothing attends to the last layer, so it exists only at the positions that are read.
            trimmed = layer == last and layer > 0
            if layer > first:
                states = self._block(self.blocks[layer - 1], states, attend, passes if trimmed else None)
            elif trimmed and len(states) > len(passes.read):  # recorded by a pass that went further
                states = states[passes.read]
            if record is not None:
                record[layer] = states
            if layer in edits:
                held = passes.read if trimmed else slice(None)
                states = apply_edit(edits[layer], states, passes.edited[held], passes.labels[held])
            if layer in sites:
                vectors[layer] = states if trimmed else states[passes.read]
        if "head" in sites:
            vectors["head"] = self.norm(self.dense(states, gelu="none"))
        return vectors

    def _embed(self, passes: Passes) -> Tensor:
        positions = passes.positions + (0 if self.padding_id is None else self.padding_id + 1)
        states = self.embeddings.word_embeddings(passes.ids)
        if hasattr(self.embeddings, "token_type_embeddings"):
            states += self.embeddings.token_type_embeddings.weight[0 if passes.types is None else passes.types]
        states += self.embeddings.position_embeddings(positions)
        return self.embeddings.LayerNorm(states).to(self.dtype)

    def _block(self, block: _Block, states: Tensor, attend: Attend, keep: Passes | None) -> Tensor:
        keys, values = block.keys_values(states).view(len(states), 2, self.heads, -1).unbind(1)
        if keep is not None and keep.one_read_each is not None:
            attend, states, keep = (
                attention(keep.lengths, False, states.device, keep.one_read_each),
                states[keep.read],
                None,
            )
        context = attend(block.query(states).view(len(states), self.heads, -1), keys, values, None).flatten(1)
        if keep is not None:
            context, states = context[keep.read], states[keep.read]
        states = block.mix_norm(block.mix.plus(context, states))
        return block.norm(block.down.plus(block.up(states, gelu="none"), states))
