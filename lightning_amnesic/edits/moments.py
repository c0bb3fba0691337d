"""Means and covariances from streamed sums, which ranks can add up."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.errors import require
from lightning_amnesic.models.engines.kernels import product
from lightning_amnesic.runtime.ranks import Ranks

_PANEL = 192
# The ridge on a probe's weights, as a share of a coordinate's mean variance. A layer norm leaves a direction with
# almost no variance, which an unregularised probe would fill with rounding noise.
_RIDGE = 1e-4
_ROUNDING = 1e-11


@dataclass(frozen=True)
class Moments:
    """Float64 moments of `total` vectors and of their concept's design matrix.

    `mean` [width] and `covariance` [width, width] describe the vectors. `counts` [columns] is the design's column sums,
    which for classes are their sizes, and `design_variance` [columns] its variance. `cross` [width, columns] is the
    covariance of the vectors with the design. Where the vectors come in pairs, `within` [width, k] spans the directions
    in which the two of a pair differ with the concept.
    """

    concept: Concept
    total: int
    counts: Tensor
    design_variance: Tensor
    mean: Tensor
    covariance: Tensor
    cross: Tensor
    within: Tensor | None = None

    @property
    def priors(self) -> Tensor:
        return self.counts / self.total

    @property
    def encoding(self) -> Tensor:
        """Columns [width, k] that span every direction which covaries with the concept."""
        return self.cross[:, self.concept.spanning(self.counts)] if self.within is None else self.within

    @cached_property
    def ridge(self) -> float:
        """The penalty on a probe's weights. Where nothing varies, a small one would let the probe fit rounding."""
        variance = float(self.covariance.diagonal().mean())
        return max(_RIDGE * variance, 1e-12) if variance else 1.0

    def regularised(self, ridge: float | None = None) -> Tensor:
        return self.covariance + (ridge or self.ridge) * torch.ones_like(self.mean).diag()

    def inverse(self, ridge: float | None = None) -> Tensor:
        """The inverse of the regularised covariance."""
        return torch.cholesky_inverse(torch.linalg.cholesky(self.regularised(ridge)))


class MomentSums:
    """Float64 running sums. With `rough`, a chunk's scatter matrix is computed in float32, which suits a probe."""

    def __init__(self, width: int, concept: Concept, device: torch.device, rough: bool = False) -> None:
        self.concept, self.rough = concept, rough
        # The design gets a last column of ones, which counts the rows and sums the vectors.
        self.design_sums = torch.zeros(2, concept.columns + 1, dtype=torch.float64, device=device)  # of z and z²
        self.cross_sums = self.design_sums.new_zeros(concept.columns + 1, width)
        self.scatter = self.design_sums.new_zeros(width, width)

    def add(self, vectors: Tensor, labels: Tensor) -> None:
        if not len(labels):
            return
        x, design = vectors.double(), functional.pad(self.concept.design(labels), (0, 1), value=1)
        self.design_sums += torch.stack([design.sum(0), design.square().sum(0)])
        self.cross_sums.addmm_(design.T, x)
        if self.rough:
            mean = x.mean(0)
            centred = (vectors.float() - mean.float()).T.contiguous()
            self.scatter.add_(product(centred, centred)).addr_(mean, mean, alpha=len(x))
            return
        # The scatter is symmetric, so only the panels on and above the diagonal are computed.
        for start, stop in pairwise([*range(0, x.shape[1], _PANEL), x.shape[1]]):
            self.scatter[start:stop, start:].addmm_(x[:, start:stop].T, x[:, start:])

    def over(self, ranks: Ranks) -> Moments:
        """The moments of everything that was added, on all ranks."""
        design_sums, cross_sums, scatter = (
            ranks.total(self.design_sums),
            ranks.total(self.cross_sums),
            ranks.total(self.scatter),
        )
        require(
            scatter.isfinite().all(), "The model gave vectors that are not finite. Run with --model.precision float32."
        )
        total, (counts, squares) = int(design_sums[0, -1]), design_sums[:, :-1]
        mean, variance = cross_sums[-1] / total, squares / total - (counts / total).square()
        covariance = (scatter.triu() + scatter.triu(1).T) / total - mean.outer(mean)
        cross = (cross_sums[:-1] - counts.outer(mean)).T / total
        # Where every vector is the same, as at a causal model's first word, what is left is rounding.
        varies = covariance.trace() > _ROUNDING * mean.square().sum()
        return Moments(self.concept, total, counts, variance, mean, covariance * varies, cross * varies)
