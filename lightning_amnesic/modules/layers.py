"""The two layers that are added to a backbone: the frozen projection, and the property-embedding concat head."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.kernels import FrozenCrossEntropy, product

EMBEDDING_SIZE = 32
HeadKind = Literal["mix", "wide"]

# The pretrained decoder's columns learn this much slower than new ones, or it forgets words absent from the sample.
_PRETRAINED_RATE = 0.03


class FrozenProjection(nn.Module):
    """An eraser as a layer with no parameters."""

    read: Tensor
    write: Tensor
    centre: Tensor

    def __init__(self, eraser: Eraser) -> None:
        super().__init__()
        self.eraser = eraser
        parts = {"read": eraser.read.T, "write": eraser.write.T, "centre": eraser.centre}
        for name, value in parts.items():
            self.register_buffer(name, value.float().contiguous().clone(), persistent=False)

    def coordinates(self, vectors: Tensor) -> Tensor:
        """How much [n, rank] of each removed direction the vectors [n, width] hold."""
        return product(vectors - self.centre, self.read)

    def forward(self, vectors: Tensor, _labels: Tensor | None = None) -> Tensor:
        return vectors - product(self.coordinates(vectors), self.write)


class ConcatHead(nn.Module):
    """Concatenates a learned embedding of the gold label to a vector.

    `mix` maps the result back to the model's width, beginning near the identity. `wide` is a copy of the decoder with
    new columns for the embedding, and so gives logits. With `withheld`, every token gets the same embedding.
    """

    def __init__(self, kind: HeadKind, backbone: Backbone, classes: int, withheld: bool, seed: int) -> None:
        super().__init__()
        self.kind, self.classes, self.withheld = kind, classes, withheld
        generator = torch.Generator().manual_seed(seed)
        # The last row stands for no label, or for one that training never saw.
        self.embedding = nn.Parameter(torch.randn(classes + 1, EMBEDDING_SIZE, generator=generator))
        decoder = backbone.decoder
        old = torch.eye(backbone.width) if kind == "mix" else decoder.weight.detach().cpu().clone()
        bias = decoder.bias if kind == "wide" and decoder.bias is not None else torch.zeros(len(old))
        self.old, self.bias = nn.Parameter(old), nn.Parameter(bias.detach().cpu().clone())
        self.new = nn.Parameter(0.002 * torch.randn(len(old), EMBEDDING_SIZE, generator=generator))

    def forward(self, vectors: Tensor, labels: Tensor) -> Tensor:
        known = (labels >= 0) & (labels < self.classes) & (not self.withheld)
        embedded = functional.embedding(torch.where(known, labels, self.classes), self.embedding)
        # Two products, for one over the concatenation, so that each block of columns can have its own rate.
        return functional.linear(vectors, self.old, self.bias) + functional.linear(embedded, self.new)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        old_rate = rate * (_PRETRAINED_RATE if self.kind == "wide" else 1)
        return [{"params": [self.embedding, self.new], "lr": rate}, {"params": [self.old, self.bias], "lr": old_rate}]


def frozen_decoder_loss(backbone: Backbone, vectors: Tensor, targets: Tensor) -> Tensor:
    decoder, dtype = backbone.decoder, torch.float32 if backbone.dtype == torch.float16 else backbone.dtype
    return backbone.derived("loss", lambda: FrozenCrossEntropy(decoder.weight, decoder.bias, dtype))(vectors, targets)
