"""Moves that give a vector another value of the property, and keep the rest of it."""

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.moments import Moments

_ROUNDING = 1e-5
MOST_SWAPS = 12
LEAST_SHARE = 0.02
"""A rarer class is no destination, unless it is one of the two commonest: its mean is mostly noise."""


def swaps(moments: Moments, offsets: Tensor, seed: int) -> tuple[list[Tensor], bool]:
    """Tables [columns, width] of what to add for each class, and whether they are all that there are.

    `offsets` [columns, width] are the regression's coefficients; with nothing held, they differ as class means do.
    Table k sends each common class to the one k places on, so that over all the tables a vector visits every other
    common class once.

    Past `MOST_SWAPS`, the tables are a random sample. A rare class goes where the commonest does, and one that
    training lacks stays put. A number is mirrored about its mean.
    """
    priors = moments.priors.cpu()
    if not moments.concept.names:
        return [-2 * offsets], True
    seen = priors > 0
    common = (priors >= priors.topk(2).values[1].clamp(max=LEAST_SHARE)).nonzero()[:, 0]
    place = torch.full_like(seen, int(priors[common].argmax()), dtype=torch.long)
    place[common] = torch.arange(len(common))
    steps = np.sort(np.random.RandomState(seed).permutation(np.arange(1, len(common)))[:MOST_SWAPS]).tolist()
    tables = [(offsets[common[(place + step) % len(common)]] - offsets) * seen[:, None] for step in steps]
    return tables, len(steps) == len(common) - 1


def separation(moments: Moments, vectors: Tensor, labels: Tensor, independent: int) -> float:
    """How well a swap's directions tell the `labels` [n] of other `vectors` [n, width] apart: a squared correlation.

    It is 0 if they do so the wrong way round, or within two standard errors of chance for `independent` draws.
    """
    scores, design = vectors.double() @ moments.cross.cpu(), moments.concept.design(labels)
    noise = _ROUNDING * scores.norm()
    scores, design = scores - scores.mean(0), design - design.mean(0)
    if scores.norm() <= noise or not design.any():
        return 0.0
    correlation = float((scores * design).sum() / (scores.norm() * design.norm()))
    return correlation**2 if correlation > 2 / independent**0.5 else 0.0


def presence(concept: Concept, offsets: Tensor, vectors: Tensor, labels: Tensor) -> float:
    """How far apart the `labels` [n] of other `vectors` [n, width] lie along a swap, as a share of its length."""
    design = concept.design(labels)
    fitted = (design - design.mean(0)) @ offsets.cpu().double()
    return float((vectors.double() * fitted).sum() / fitted.square().sum()) if fitted.any() else 0.0
