"""Random erasers that cost the model as much as a real one, by some measure, and remove nothing in particular.

Each has the eraser's rank and treats the mean as the eraser does.
"""

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from lightning_amnesic.edits.eraser import Eraser

_STEEPEST_TILT = 16.0


def _uniform(eraser: Eraser, seed: int) -> Tensor:
    # Drawn a direction at a time, so that a smaller rank gets a prefix of a larger one's.
    return torch.from_numpy(np.random.RandomState(seed).uniform(-0.5, 0.5, (eraser.rank, eraser.width))).T


def rand(eraser: Eraser, seed: int) -> Eraser:
    """Directions drawn uniformly from -0.5 to 0.5, and orthonormalised."""
    return Eraser.orthogonal(torch.linalg.qr(_uniform(eraser, seed)).Q, eraser.centre)


def dropout(eraser: Eraser, seed: int) -> Eraser:
    """Random coordinates."""
    chosen = np.random.RandomState(seed).permutation(eraser.width)[: eraser.rank]
    return Eraser.orthogonal(torch.eye(eraser.width, dtype=torch.float64)[:, chosen], eraser.centre)


def turned(moves: Tensor, seed: int, spared: Tensor | None = None) -> Tensor:
    """Rows [k, width] with the same lengths and the same angles between them, in a random orientation.

    If there is room, they have no part along the orthonormal columns `spared`.
    """
    coordinates = torch.linalg.qr(moves.T).R.T
    noise = torch.from_numpy(np.random.RandomState(seed).standard_normal((moves.shape[1], coordinates.shape[1])))
    if spared is not None and spared.shape[1] + noise.shape[1] <= len(noise):
        noise -= spared @ (spared.T @ noise)
    axes, triangle = torch.linalg.qr(noise)
    return coordinates @ (axes * triangle.diagonal().sign()).T


def sparing(eraser: Eraser, spared: Tensor) -> Eraser:
    """The same control, blind to the orthonormal columns `spared`, so that it leaves them as they are."""
    return Eraser(eraser.read - spared @ (spared.T @ eraser.read), eraser.write, eraser.centre)


def matched_move(eraser: Eraser, seed: int) -> Eraser:
    """Moves any vector exactly as far as the eraser does, in a random direction. No subspace could, off its data."""
    return Eraser(eraser.read, turned(eraser.write, seed), eraser.centre)


def matched(eraser: Eraser, covariance: Tensor, seed: int) -> Eraser:
    """Random directions that remove the same variance, by tilting them with a power of the covariance."""
    if not covariance.any():
        return rand(eraser, seed)
    variances, axes = torch.linalg.eigh(covariance.cpu())
    variances = variances.clamp(min=variances[-1] * 1e-9)
    noise = torch.from_numpy(np.random.RandomState(seed).standard_normal((eraser.width, eraser.rank)))
    wanted = eraser.variance_removed(covariance)

    def basis(power: float) -> Tensor:
        scales = torch.softmax(power * variances.log(), 0)
        # Householder QR stays accurate on rows of very different sizes only if the large ones come first.
        order = scales.argsort(descending=True)
        return torch.linalg.qr((scales[:, None] * noise)[order]).Q[order.argsort()]

    def excess(power: float) -> float:
        return float(variances @ basis(power).square().sum(1) / variances.sum()) - wanted

    limit = _STEEPEST_TILT if excess(0) < 0 else -_STEEPEST_TILT
    power = limit if excess(0) * excess(limit) >= 0 else brentq(excess, 0, limit, xtol=1e-5)
    return Eraser.orthogonal(axes @ basis(power), eraser.centre)
