"""Random controls: erasers that match a real one in size, by some measure, but remove no particular property.

Each has the real eraser's rank and centre.
"""

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from lightning_amnesic.edits.eraser import Eraser

_MAX_POWER = 16.0


def _uniform(eraser: Eraser, seed: int) -> Tensor:
    # Drawn a direction at a time, so that a smaller rank gets a prefix of a larger one's.
    return torch.from_numpy(np.random.RandomState(seed).uniform(-0.5, 0.5, (eraser.rank, eraser.width))).T


def rand(eraser: Eraser, seed: int) -> Eraser:
    """Directions drawn uniformly from -0.5 to 0.5, and orthonormalised."""
    return Eraser.orthogonal(torch.linalg.qr(_uniform(eraser, seed)).Q, eraser.centre)


def dropout(eraser: Eraser, seed: int) -> Eraser:
    """Removes random coordinates."""
    chosen = np.random.RandomState(seed).permutation(eraser.width)[: eraser.rank]
    return Eraser.orthogonal(torch.eye(eraser.width, dtype=torch.float64)[:, chosen], eraser.centre)


def rotated(moves: Tensor, seed: int, spared: Tensor | None = None) -> Tensor:
    """The rows of `moves` [k, width] after a random rotation, which keeps their lengths and the angles between them.

    If the width leaves room, they are made orthogonal to the orthonormal columns `spared` [width, m].
    """
    coordinates = torch.linalg.qr(moves.T).R.T
    noise = torch.from_numpy(np.random.RandomState(seed).standard_normal((moves.shape[1], coordinates.shape[1])))
    if spared is not None and spared.shape[1] + noise.shape[1] <= len(noise):
        noise -= spared @ (spared.T @ noise)
    axes, triangle = torch.linalg.qr(noise)
    return coordinates @ (axes * triangle.diagonal().sign()).T


def sparing(eraser: Eraser, spared: Tensor) -> Eraser:
    """The same control, changed to ignore a vector's part along the orthonormal columns `spared` [width, m]."""
    return Eraser(eraser.read - spared @ (spared.T @ eraser.read), eraser.write, eraser.centre)


def matched_move(eraser: Eraser, seed: int) -> Eraser:
    """Moves every vector exactly as far as the eraser does, in a random direction.

    Removing a random subspace could match that only on average, and only on vectors like the training ones.
    """
    return Eraser(eraser.read, rotated(eraser.write, seed), eraser.centre)


def matched(eraser: Eraser, covariance: Tensor, seed: int) -> Eraser:
    """Removes random directions that hold as much variance as the eraser's.

    Gaussian directions are multiplied by a power of the covariance, and a root search finds the power.
    """
    if not covariance.any():
        return rand(eraser, seed)
    variances, axes = torch.linalg.eigh(covariance.cpu())
    variances = variances.clamp(min=variances[-1] * 1e-9)
    noise = torch.from_numpy(np.random.RandomState(seed).standard_normal((eraser.width, eraser.rank)))
    target_variance = eraser.variance_removed(covariance)

    def basis(power: float) -> Tensor:
        scales = torch.softmax(power * variances.log(), 0)
        # Householder QR stays accurate on rows of very different sizes only if the large ones come first.
        order = scales.argsort(descending=True)
        return torch.linalg.qr((scales[:, None] * noise)[order]).Q[order.argsort()]

    def excess(power: float) -> float:
        return float(variances @ basis(power).square().sum(1) / variances.sum()) - target_variance

    limit = _MAX_POWER if excess(0) < 0 else -_MAX_POWER
    power = limit if excess(0) * excess(limit) >= 0 else brentq(excess, 0, limit, xtol=1e-5)
    return Eraser.orthogonal(axes @ basis(power), eraser.centre)
