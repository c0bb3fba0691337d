"""Models that end in no logits, made to look like sequence classifiers, so that one engine and one check serve all."""

from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_amnesic.models.loading.placement import device_of

# Beside the logits, token ids must be small, or they would hide a difference from the self-check. They stay exact.
_SMALL = 2.0**-24


class Wrapper(nn.Module, ABC):
    """It gives one vector of `width` for each text. Its `head` changes nothing, and only marks that vector as a site.

    `inner` is the model as its user would call it, and `transformer` is the transformers model within that.
    """

    def __init__(self, inner: nn.Module, transformer: Any, width: int) -> None:
        super().__init__()
        self.inner, self.config, self._transformer = inner, transformer.config, (transformer,)
        self.head = nn.Linear(width, width, bias=False, device="meta")
        self.head.weight = nn.Parameter(torch.eye(width, device=device_of(inner)), requires_grad=False)

    @property
    def base_model(self) -> Any:
        return self._transformer[0].base_model

    @property
    def dtype(self) -> torch.dtype:
        return self._transformer[0].dtype

    @abstractmethod
    def vectors(self, ids: Tensor, mask: Tensor, types: Tensor | None) -> Tensor: ...

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None, **_: Any
    ) -> SimpleNamespace:
        vectors = self.vectors(input_ids, attention_mask, token_type_ids)
        return SimpleNamespace(logits=self.head(vectors.to(self.head.weight)))


class Embedder(Wrapper):
    """A SentenceTransformer. Its vector is the embedding before any final normalisation, which `finished` applies.

    `before_norm` counts the modules that make it. `prompt_length` is the number of tokens before the text, which some
    models leave out of their pooling.
    """

    inner: Any

    def __init__(self, inner: Any) -> None:
        modules = list(inner)
        self.before_norm = len(modules) - (type(modules[-1]).__name__ == "Normalize")
        with inner.truncate_embeddings(None):
            super().__init__(inner, inner.transformers_model, inner.get_embedding_dimension())
        self.prompt_length = 0

    def vectors(self, ids: Tensor, mask: Tensor, types: Tensor | None) -> Tensor:
        features = {"input_ids": ids, "attention_mask": mask, "prompt_length": self.prompt_length}
        return _embedding(features, list(self.inner)[: self.before_norm])

    def finished(self, vectors: Tensor) -> Tensor:
        """What `encode` would return."""
        whole = _embedding({"sentence_embedding": vectors}, list(self.inner)[self.before_norm :])
        return whole[:, : self.inner.truncate_dim]


def _embedding(features: dict[str, Any], modules: list[nn.Module]) -> Tensor:
    for module in modules:
        features = module(features)
    return features["sentence_embedding"]


class SpanReader(Wrapper):
    """An extractive question answerer, with all `length` positions' start and end logits in one vector.

    A changed text, or a patch from one, moves the answer. So the vector also carries the input: its ids, and the
    token type ids, whose higher bits are the task's own marks.
    """

    def __init__(self, inner: nn.Module, transformer: Any, length: int) -> None:
        super().__init__(inner, transformer, 4 * length)
        self.length = length

    def vectors(self, ids: Tensor, mask: Tensor, types: Tensor | None) -> Tensor:
        types = torch.zeros_like(ids) if types is None else types
        more = {"token_type_ids": types % 2} if getattr(self.config, "type_vocab_size", 0) > 1 else {}
        outputs = self.inner(input_ids=ids, attention_mask=mask, return_dict=True, **more)
        logits = (each.to(ids.device).float() for each in (outputs.start_logits, outputs.end_logits))
        rows = torch.stack([*logits, (ids + 1) * _SMALL, types * _SMALL], 1).where(mask.bool()[:, None], 0)
        return functional.pad(rows, (0, self.length - ids.shape[1])).flatten(1)

    @staticmethod
    def unpacked(vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The start and end logits [n, 2, length], and the ids and the types [n, length]. Padding has the id -1."""
        rows = vectors.unflatten(1, (4, -1))
        ids, types = (rows[:, 2:].detach() / _SMALL).round().long().unbind(1)
        return rows[:, :2].masked_fill((ids == 0)[:, None], -torch.inf), ids - 1, types
