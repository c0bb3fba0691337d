"""What stands where there is no label: -1 among int64 classes, and NaN among float64 numbers."""

import numpy as np

NO_LABEL = -1


def labelled(labels: np.ndarray) -> np.ndarray:
    return ~np.isnan(labels) if labels.dtype.kind == "f" else labels != NO_LABEL


def blank(count: int, like: np.ndarray) -> np.ndarray:
    """`count` places with no label, of the kind that `like` holds."""
    return np.full(count, np.nan if like.dtype.kind == "f" else NO_LABEL, like.dtype)
