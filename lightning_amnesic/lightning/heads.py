"""The property-embedding concat head, which selectivity fine-tunes behind the eraser."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.hooks import Context
from lightning_amnesic.models.sites import Site

EMBEDDING_SIZE = 32
HeadKind = Literal["mix", "wide"]

# The pretrained decoder's columns learn this much slower than new ones, or it forgets words absent from the sample.
_PRETRAINED_RATE = 0.03


class ConcatHead(nn.Module):
    """Concatenates a learned embedding of the property's label to a vector. A number scales its one embedding.

    `mix` maps the result back to the model's width, beginning near the identity. `wide` is a copy of the decoder with
    new columns for the embedding, and so gives logits. With `withheld`, every token gets the same embedding.
    """

    def __init__(
        self, kind: HeadKind, backbone: Backbone, site: Site, concept: Concept, withheld: bool, seed: int
    ) -> None:
        super().__init__()
        self.kind, self.concept, self.withheld = kind, concept, withheld
        generator = torch.Generator().manual_seed(seed)
        # The last row stands for no label, or for one that training never saw.
        self.embedding = nn.Parameter(torch.randn(concept.columns + 1, EMBEDDING_SIZE, generator=generator))
        decoder = backbone.load().readout.decoder
        old = torch.eye(backbone.width_at(site)) if kind == "mix" else decoder.weight.detach().cpu().float().clone()
        bias = decoder.bias if kind == "wide" and decoder.bias is not None else torch.zeros(len(old))
        self.old, self.bias = nn.Parameter(old), nn.Parameter(bias.detach().cpu().float().clone())
        self.new = nn.Parameter(0.002 * torch.randn(len(old), EMBEDDING_SIZE, generator=generator))

    def forward(self, vectors: Tensor, context: Context) -> Tensor:
        vectors = vectors.to(self.old.device)
        rows, values = self.concept.slots(context.labels.to(self.old.device))
        if self.withheld:
            rows, values = torch.full_like(rows, self.concept.columns), torch.ones_like(values)
        embedded = values[:, None] * functional.embedding(rows, self.embedding)
        # Two products, for one over the concatenation, so that each block of columns can have its own rate.
        return functional.linear(vectors, self.old, self.bias) + functional.linear(embedded, self.new)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        old_rate = rate * (_PRETRAINED_RATE if self.kind == "wide" else 1)
        return [{"params": [self.embedding, self.new], "lr": rate}, {"params": [self.old, self.bias], "lr": old_rate}]
