"""The last step of a model: from the input of its last linear layer (the site `head`) to its logits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_amnesic.models.engines.kernels import FrozenCrossEntropy, FrozenLinear, argmax, product, widened_product

After = Callable[[Tensor], Tensor]
"""What a model does to its last linear layer's scores [n, outputs] to make its logits."""


@dataclass(frozen=True)
class Finish:
    """The usual `After`: a `scale`, then a soft `cap` if there is one, then a `bias` [outputs]."""

    scale: float
    cap: float | None
    bias: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        scaled = scores * self.scale if self.cap is None else (scores * (self.scale / self.cap)).tanh() * self.cap
        return scaled + self.bias.to(scores.device)


class Outputs:
    """The model's outputs at n positions. Each property is computed when it is first used."""

    def __init__(self, linear: Callable[[], Tensor], after: After | None) -> None:
        self._linear, self._after = linear, after

    def __getitem__(self, rows: slice) -> "Outputs":
        return Outputs(lambda: self.linear[rows], self._after)

    @cached_property
    def linear(self) -> Tensor:
        """The last linear layer's scores [n, outputs]."""
        return self._linear()

    @cached_property
    def logits(self) -> Tensor:
        return self.linear if self._after is None else self._after(self.linear)

    @cached_property
    def log_probabilities(self) -> Tensor:
        return self.logits.log_softmax(1)

    @cached_property
    def probabilities(self) -> Tensor:
        return self.log_probabilities.exp()

    @cached_property
    def predictions(self) -> Tensor:
        return argmax(self.logits)

    def divergence_from(self, unerased: "Outputs") -> Tensor:
        """KL(unerased || these) at each position [n]."""
        return (unerased.log_probabilities - self.log_probabilities).mul_(unerased.probabilities).sum(1)

    def cross_entropy(self, targets: Tensor) -> Tensor:
        """Summed over the positions."""
        return functional.cross_entropy(self.logits, targets, reduction="sum")


class Readout:
    """The frozen last linear layer, and whatever the model does `after` it. Fine-tuning may run it in `dtype`."""

    def __init__(self, decoder: nn.Linear, after: After | None, dtype: torch.dtype) -> None:
        self.decoder, self.after, self.size = decoder, after, decoder.out_features
        self._dtype = torch.float32 if dtype == torch.float16 else dtype
        self._linear = FrozenLinear(decoder.weight, decoder.bias)

    def __call__(self, vectors: Tensor) -> Outputs:
        """The float32 outputs for `head` vectors [n, width]."""
        return self.of_scores(lambda: self._linear(vectors.float()))

    def of_scores(self, linear: Callable[[], Tensor]) -> Outputs:
        """The outputs for scores [n, outputs] that were computed in place of the linear layer's."""
        return Outputs(linear, self.after)

    def shift(self, write: Tensor) -> FrozenLinear:
        """A map from coordinates [n, rank] along `write` [width, rank] to the change in scores if they are removed."""
        return FrozenLinear(self.removal(write).T)

    def removal(self, write: Tensor) -> Tensor:
        """The matrix [rank, outputs] of `shift`."""
        return -self._times(write.T.contiguous()).T

    def _times(self, directions: Tensor) -> Tensor:
        """The decoder's weight times each of `directions` [rank, width], as [outputs, rank]."""
        weight = self.decoder.weight
        return product(weight, directions) if weight.dtype == torch.float32 else widened_product(directions, weight).T

    def for_training(self, vectors: Tensor) -> Outputs:
        """The same outputs, with a quicker cross-entropy where the logits are linear in the vectors."""
        return self(vectors) if self.after else _TrainingOutputs(self._linear, self._cross_entropy, vectors)

    @cached_property
    def _cross_entropy(self) -> FrozenCrossEntropy:
        return FrozenCrossEntropy(self.decoder.weight, self.decoder.bias, self._dtype)


class _TrainingOutputs(Outputs):
    def __init__(self, linear: FrozenLinear, loss: FrozenCrossEntropy, vectors: Tensor) -> None:
        super().__init__(lambda: linear(vectors), None)
        self._loss, self._vectors = loss, vectors

    def cross_entropy(self, targets: Tensor) -> Tensor:
        return self._loss(self._vectors, targets)
