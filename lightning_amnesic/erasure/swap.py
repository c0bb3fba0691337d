"""Moves that give a vector another value of the property, and keep the rest of it."""

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.erasure.moments import Moments

MOST_SWAPS = 12


def swaps(moments: Moments, seed: int) -> tuple[list[Tensor], bool]:
    """Tables [columns, width] of what to add for each class, and whether they are all that there are.

    Table k sends each class to the one k places on, by the difference of their means, so that over all the tables a
    vector visits every other class once. Past `MOST_SWAPS`, the tables are a random sample. A class that training
    lacks stays put. A number is mirrored about its mean, along its regression line.
    """
    cross = moments.cross.T.cpu()
    if not moments.concept.names:
        return [-2 * cross / moments.design_variance.cpu()[:, None]], True
    seen = moments.counts.cpu().nonzero()[:, 0]
    means = cross[seen] / moments.priors.cpu()[seen, None]
    steps = np.sort(np.random.RandomState(seed).permutation(np.arange(1, len(seen)))[:MOST_SWAPS]).tolist()
    tables = [torch.zeros_like(cross).index_copy(0, seen, means.roll(-step, 0) - means) for step in steps]
    return tables, len(steps) == len(seen) - 1
