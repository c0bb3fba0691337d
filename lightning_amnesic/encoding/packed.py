"""The fast path for BERT-like masked language models: the same arithmetic, with no padding and no spare work."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_amnesic.encoding.anatomy import Anatomy
from lightning_amnesic.encoding.architectures import architecture_of
from lightning_amnesic.encoding.passes import Edits, Passes, States, apply_edit
from lightning_amnesic.kernels import FrozenLinear, layer_norm
from lightning_amnesic.results import Site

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
    """Runs linear layers over all positions at once, and attention over each run of equally long passes."""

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
        runs = [(length, len(list(same))) for length, same in groupby(passes.lengths)]
        first = min(edits) if resume else 0
        last = len(self.blocks) if "head" in sites else max(map(int, sites))
        states = resume[first] if resume else self._embed(passes)
        vectors: dict[Site, Tensor] = {}
        for layer in range(first, last + 1):
            # Nothing attends to the last layer, so it exists only at the positions that are read.
            trimmed = layer == last and layer > 0
            if layer > first:
                states = self._block(self.blocks[layer - 1], states, runs, passes if trimmed else None)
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
            vectors["head"] = self.norm(self.dense(states, gelu=True))
        return vectors

    def _embed(self, passes: Passes) -> Tensor:
        start = 0 if self.padding_id is None else self.padding_id + 1
        positions = torch.cat([torch.arange(start, start + length) for length in passes.lengths]).to(passes.ids.device)
        states = self.embeddings.word_embeddings(passes.ids)
        if hasattr(self.embeddings, "token_type_embeddings"):
            states += self.embeddings.token_type_embeddings.weight[0 if passes.types is None else passes.types]
        states += self.embeddings.position_embeddings(positions)
        return self.embeddings.LayerNorm(states).to(self.dtype)

    def _block(self, block: _Block, states: Tensor, runs: list[tuple[int, int]], keep: Passes | None) -> Tensor:
        keys_values = block.keys_values(states)
        if keep is not None and keep.one_read_each:
            states = states[keep.read]
            context = self._attend(block.query(states), keys_values, runs, one_query=True)
        else:
            context = self._attend(block.query(states), keys_values, runs, one_query=False)
            if keep is not None:
                context, states = context[keep.read], states[keep.read]
        states = block.mix_norm(block.mix.plus(context, states))
        return block.norm(block.down.plus(block.up(states, gelu=True), states))

    def _attend(self, queries: Tensor, keys_values: Tensor, runs: list[tuple[int, int]], one_query: bool) -> Tensor:
        size = queries.shape[1] // self.heads
        asking = queries.split([count * (1 if one_query else length) for length, count in runs])
        offering = keys_values.split([count * length for length, count in runs])
        contexts = []
        for (length, count), query, key_value in zip(runs, asking, offering, strict=True):
            key, value = key_value.view(count, length, 2, self.heads, size).permute(2, 0, 3, 1, 4)
            heads = query.view(count, -1, self.heads, size).transpose(1, 2)
            context = functional.scaled_dot_product_attention(heads, key, value)
            contexts.append(context.transpose(1, 2).reshape(query.shape))
        return torch.cat(contexts)
