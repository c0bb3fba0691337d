"""Erasers that make all class means equal in one step, after which no linear probe beats a constant."""

import torch

from lightning_amnesic.erasure.eraser import Eraser, orthonormal
from lightning_amnesic.erasure.moments import Moments

# A direction with less variance than this share of a coordinate's mean square holds only float32's rounding error,
# as the one that a layer norm flattens does. Whitening would blow that up, and fit the eraser to it.
_ROUNDING = 1e-10


def _class_offsets(moments: Moments) -> torch.Tensor:
    """Columns that span the class means' differences. They sum to zero, so the commonest class is spared."""
    needed = moments.counts > 0
    needed[moments.counts.argmax()] = False
    return moments.cross[:, needed]


def mean_projection(moments: Moments, keep_mean: bool = False) -> Eraser:
    """Project out the differences between class means (Haghighatkhah et al. 2022)."""
    return Eraser.orthogonal(orthonormal(_class_offsets(moments)), moments.mean if keep_mean else None)


def leace(moments: Moments) -> Eraser:
    """The same projection in whitened space, which moves vectors least (Belrose et al. 2023)."""
    variances, axes = torch.linalg.eigh(moments.covariance)
    real = variances > _ROUNDING * (moments.covariance.diagonal() + moments.mean.square()).mean()
    scales, axes = variances[real].sqrt(), axes[:, real]
    basis = orthonormal((axes / scales).T @ _class_offsets(moments))
    return Eraser(((axes / scales) @ basis).cpu(), ((axes * scales) @ basis).T.cpu(), moments.mean.cpu())
