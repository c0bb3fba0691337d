"""Erasers that remove all covariance with the concept in one step, after which no linear probe beats a constant."""

import torch
from torch import Tensor

from lightning_amnesic.edits.eraser import Eraser, orthonormal
from lightning_amnesic.edits.moments import Moments

# A direction with less variance than this share of a coordinate's mean square holds only float32's rounding error,
# as the one that a layer norm flattens does. Whitening would blow that up, and fit the eraser to it.
_ROUNDING = 1e-10


def mean_projection(moments: Moments, keep_mean: bool = False) -> Eraser:
    """Project out the differences between class means, or a number's direction (Haghighatkhah et al. 2022)."""
    return Eraser.orthogonal(orthonormal(moments.encoding), moments.mean if keep_mean else None)


def whitening(moments: Moments) -> tuple[Tensor, Tensor]:
    """Two matrices [width, k]: `x @ first` whitens a vector, and `z @ second.T` undoes that."""
    variances, axes = torch.linalg.eigh(moments.covariance)
    above_rounding = variances > _ROUNDING * (moments.covariance.diagonal() + moments.mean.square()).mean()
    scales, axes = variances[above_rounding].sqrt(), axes[:, above_rounding]
    return axes / scales, axes * scales


def leace(moments: Moments) -> Eraser:
    """Mean projection in whitened space: the linear erasure that moves vectors least (Belrose et al. 2023)."""
    whiten, unwhiten = whitening(moments)
    basis = orthonormal(whiten.T @ moments.encoding)
    return Eraser((whiten @ basis).cpu(), (unwhiten @ basis).T.cpu(), moments.mean.cpu())
