"""How an array of labels marks a missing one: with -1 among int64 classes, and with NaN among float64 numbers."""

import numpy as np

NO_LABEL = -1


def labelled(labels: np.ndarray) -> np.ndarray:
    """A boolean mask of the entries that have a label."""
    return ~np.isnan(labels) if labels.dtype.kind == "f" else labels != NO_LABEL


def blank(count: int, like: np.ndarray) -> np.ndarray:
    """An array of `count` missing labels, with the dtype of `like`."""
    return np.full(count, np.nan if like.dtype.kind == "f" else NO_LABEL, like.dtype)
