"""The range in which one more placebo would fall."""

import numpy as np

NAME = "placebo"


def reach(draws: np.ndarray, tests: int = 1) -> np.ndarray:
    """Half of the 95% prediction interval for one more of `draws` [draws, ...]. It holds all that were made.

    The real property is one draw if it means nothing, so the interval of their mean would be far too narrow.
    """
    from scipy.special import stdtrit

    count = len(draws)
    by_t = stdtrit(count - 1, 1 - 0.025 / tests) * draws.std(0, ddof=1) * (1 + 1 / count) ** 0.5
    return np.maximum(by_t, np.abs(draws - draws.mean(0)).max(0))


def harm_range(draws: np.ndarray, tests: int = 1) -> tuple[float, float]:
    """An erasure's harm is a sum of squares, and so skewed. Its cube root is nearly normal (Wilson and Hilferty)."""
    power = 3 if (draws > 0).all() else 1
    roots = np.cbrt(draws) if power == 3 else draws
    middle, half = roots.mean(), reach(roots, tests)
    return float((middle - half) ** power), float((middle + half) ** power)
