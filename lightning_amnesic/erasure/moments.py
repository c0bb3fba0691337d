"""Means and covariances from streamed sums, which ranks can add up."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from lightning_amnesic.errors import require
from lightning_amnesic.kernels import product
from lightning_amnesic.ranks import Ranks

_PANEL = 192
# The ridge on a probe's weights, as a share of a coordinate's mean variance. A layer norm leaves a direction with
# almost no variance, which an unregularised probe would fill with rounding noise.
_RIDGE = 1e-4


@dataclass(frozen=True)
class Moments:
    """Float64 `counts` [classes], `mean` [width], `covariance` [width, width] and `cross` [width, classes].

    `cross` is the covariance of the vectors with the one-hot labels.
    """

    counts: Tensor
    mean: Tensor
    covariance: Tensor
    cross: Tensor

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def priors(self) -> Tensor:
        return self.counts / self.counts.sum()

    @property
    def ridge(self) -> float:
        return max(_RIDGE * float(self.covariance.diagonal().mean()), 1e-12)

    def regularised(self, ridge: float | None = None) -> Tensor:
        return self.covariance + (ridge or self.ridge) * torch.eye(len(self.mean)).to(self.covariance)

    def inverse(self, ridge: float | None = None) -> Tensor:
        """The inverse of the regularised covariance."""
        return torch.cholesky_inverse(torch.linalg.cholesky(self.regularised(ridge)))


class MomentSums:
    """Float64 running sums. With `rough`, each chunk's own scatter is taken in float32, which is enough for a probe."""

    def __init__(self, width: int, classes: int, device: torch.device, rough: bool = False) -> None:
        self.rough = rough
        self.counts = torch.zeros(classes, dtype=torch.float64, device=device)
        self.sums = self.counts.new_zeros(classes, width)
        self.upper = self.counts.new_zeros(width, width)

    def add(self, vectors: Tensor, labels: Tensor) -> None:
        if not len(labels):
            return
        x = vectors.double()
        self.counts += torch.bincount(labels, minlength=len(self.counts))
        self.sums.index_add_(0, labels, x)
        if self.rough:
            mean = x.mean(0)
            centred = (vectors.float() - mean.float()).T.contiguous()
            self.upper.add_(product(centred, centred)).addr_(mean, mean, alpha=len(x))
            return
        # The scatter is symmetric, so only the panels on and above the diagonal are computed.
        for start, stop in pairwise([*range(0, x.shape[1], _PANEL), x.shape[1]]):
            self.upper[start:stop, start:].addmm_(x[:, start:stop].T, x[:, start:])

    def over(self, ranks: Ranks) -> Moments:
        counts, sums, upper = ranks.total(self.counts), ranks.total(self.sums), ranks.total(self.upper)
        require(
            upper.isfinite().all(), "The model gave vectors that are not finite. Run with --model.precision float32."
        )
        total = counts.sum()
        mean = sums.sum(0) / total
        covariance = (upper.triu() + upper.triu(1).T) / total - mean.outer(mean)
        return Moments(counts, mean, covariance, (sums - counts.outer(mean)).T / total)
