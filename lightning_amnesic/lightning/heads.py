"""The layers that are added to a backbone: the frozen projection, the swap, and the property-embedding concat head."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.kernels import product
from lightning_amnesic.stored.results import Site

EMBEDDING_SIZE = 32
HeadKind = Literal["mix", "wide"]

# The pretrained decoder's columns learn this much slower than new ones, or it forgets words absent from the sample.
_PRETRAINED_RATE = 0.03


class FrozenProjection(nn.Module):
    """An eraser as a layer. It has no parameters and no buffers, so a Trainer has nothing to move or broadcast."""

    def __init__(self, eraser: Eraser) -> None:
        super().__init__()
        self.eraser = eraser
        self._on_device: dict[torch.device, list[Tensor]] = {}

    def _parts(self, device: torch.device) -> list[Tensor]:
        if device not in self._on_device:
            with torch.inference_mode(False):  # a later `fit` may need them
                parts = self.eraser.read.T, self.eraser.write.T, self.eraser.centre
                self._on_device[device] = [part.to(device, torch.float32).contiguous().clone() for part in parts]
        return self._on_device[device]

    def directions(self, device: torch.device) -> Tensor:
        """The directions [width, rank] along which vectors are moved."""
        return self._parts(device)[1]

    def coordinates(self, vectors: Tensor) -> Tensor:
        """How much [n, rank] of each removed direction the vectors [n, width] hold."""
        read, _, centre = self._parts(vectors.device)
        return product(vectors - centre, read)

    def forward(self, vectors: Tensor, _labels: Tensor | None = None) -> Tensor:
        return vectors - product(self.coordinates(vectors), self.directions(vectors.device))


class Swap:
    """Adds to each vector its label's row of `moves` [columns, width]. One with no label stays where it is."""

    def __init__(self, moves: Tensor, concept: Concept) -> None:
        self.moves, self.concept = functional.pad(moves.float(), (0, 0, 0, 1)), concept

    def __call__(self, vectors: Tensor, labels: Tensor) -> Tensor:
        self.moves = self.moves.to(vectors.device)
        rows, values = self.concept.slots(labels)
        return vectors + values[:, None] * self.moves[rows]


class ConcatHead(nn.Module):
    """Concatenates a learned embedding of the gold label to a vector. A number scales its one embedding.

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

    def forward(self, vectors: Tensor, labels: Tensor) -> Tensor:
        rows, values = self.concept.slots(labels)
        if self.withheld:
            rows, values = torch.full_like(rows, self.concept.columns), torch.ones_like(values)
        embedded = values[:, None] * functional.embedding(rows, self.embedding)
        # Two products, for one over the concatenation, so that each block of columns can have its own rate.
        return functional.linear(vectors, self.old, self.bias) + functional.linear(embedded, self.new)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        old_rate = rate * (_PRETRAINED_RATE if self.kind == "wide" else 1)
        return [{"params": [self.embedding, self.new], "lr": rate}, {"params": [self.old, self.bias], "lr": old_rate}]
