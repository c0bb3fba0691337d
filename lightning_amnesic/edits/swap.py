"""The swap: an edit that gives a vector another value of the property, and leaves the rest of it unchanged."""

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.moments import Moments

_ROUNDING = 1e-5
MOST_SWAPS = 12
LEAST_SHARE = 0.02
"""No vector is moved to a rarer class, whose mean is mostly noise, unless that is one of the two commonest."""


def swaps(priors: Tensor | None, offsets: Tensor, seed: int) -> tuple[list[Tensor], bool]:
    """Tables [columns, width] of what to add to a vector of each class, and whether they cover every swap.

    `offsets` [columns, width] are the regression's coefficients; with no covariates, they differ as the class means do.
    Table k sends the i-th common class to the (i + k)-th, cyclically, so over all the tables a vector visits every
    other common class once. If that takes more than `MOST_SWAPS` tables, they are a random sample.

    A rare class goes where the commonest does, and one that is absent from training is not moved. A number has no
    `priors` [columns], and is reflected about its mean.
    """
    if priors is None:
        return [-2 * offsets], True
    seen = priors > 0
    common = (priors >= priors.topk(2).values[1].clamp(max=LEAST_SHARE)).nonzero()[:, 0]
    index_in_common = torch.full_like(seen, int(priors[common].argmax()), dtype=torch.long)
    index_in_common[common] = torch.arange(len(common))
    steps = np.sort(np.random.RandomState(seed).permutation(np.arange(1, len(common)))[:MOST_SWAPS]).tolist()
    tables = [(offsets[common[(index_in_common + step) % len(common)]] - offsets) * seen[:, None] for step in steps]
    return tables, len(steps) == len(common) - 1


def separation(moments: Moments, vectors: Tensor, labels: Tensor, independent_draws: int) -> float:
    """The squared correlation between `labels` [n] and the scores of `vectors` [n, width] along a swap's directions.

    It is 0 if the correlation is negative, or within two standard errors of chance.
    """
    scores, design = vectors.double() @ moments.cross.cpu(), moments.concept.design(labels)
    noise = _ROUNDING * scores.norm()
    scores, design = scores - scores.mean(0), design - design.mean(0)
    if scores.norm() <= noise or not design.any():
        return 0.0
    correlation = float((scores * design).sum() / (scores.norm() * design.norm()))
    return correlation**2 if correlation > 2 / independent_draws**0.5 else 0.0


def presence(concept: Concept, offsets: Tensor, vectors: Tensor, labels: Tensor) -> float:
    """How far apart `vectors` [n, width] with different `labels` [n] lie along a swap, as a share of its length."""
    design = concept.design(labels)
    fitted = (design - design.mean(0)) @ offsets.cpu().double()
    return float((vectors.double() * fitted).sum() / fitted.square().sum()) if fitted.any() else 0.0
