"""What is measured of a model's outputs. A task says how it computes each of these, and may add measures of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

OfRows = Callable[[Any, Any, Any], Any]
"""Maps the `Outputs` at n scored positions, the unedited model's, and the targets, to a tensor [n]."""
OfSums = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps each unit's sum of `of_rows`, and the unedited model's sum, to the unit's value."""


@dataclass(frozen=True)
class Measure:
    """A value for each unit, which is a token, a text or a choice's item. Results hold its mean.

    Attributes:
        name: Its key in results.
        words: What the verdict's explanation calls it.
        low: The least value that it can have.
        high: The greatest.
        smallest_effect: The least change in it that counts as use, where it decides.
        relative: It is a distance from the unedited model, so that model has none, and effects leave it out.
        shown: If not, it only serves another measure's `of_means`.
        of_rows: Its value at each scored position.
        of_sums: Needed where a unit is a whole sentence, and its value is not simply the sum over its positions.
        columns: How many numbers `of_rows` gives at a position. Several are an axis, which `of_sums` must take away.
        of_means: In place of those two, a function of the other measures' means, by name.
    """

    name: str
    words: str = ""
    low: float = -inf
    high: float = inf
    smallest_effect: float = inf
    relative: bool = False
    shown: bool = True
    of_rows: OfRows | None = None
    of_sums: OfSums | None = None
    columns: int = 1
    of_means: Callable[[Mapping[str, np.ndarray]], np.ndarray] | None = None

    @property
    def is_distance(self) -> bool:
        """Whether the unedited model has 0 of it, so that an edit's effect is a rise."""
        return self.relative or self.name == CHANGED.name

    def computed(self, of_rows: OfRows, of_sums: OfSums | None = None, columns: int = 1) -> "Measure":
        return replace(self, of_rows=of_rows, of_sums=of_sums, columns=columns)

    def at_rows(self, outputs: Any, unedited: Any, targets: Any) -> Any:
        """[n, columns]"""
        assert self.of_rows is not None, f"{self.name} has no value at a position"
        return self.of_rows(outputs, unedited, targets).reshape(len(targets), -1)

    def at_units(self, sums: np.ndarray) -> np.ndarray:
        """The values, from sums [conditions, units, columns] of `at_rows`. The unedited model's come first."""
        sums = sums[..., 0] if self.columns == 1 else sums
        return sums if self.of_sums is None else self.of_sums(sums, sums[0]).astype(sums.dtype)


def _perplexity(means: Mapping[str, np.ndarray]) -> np.ndarray:
    pieces = np.maximum(means.get("pieces", 1), 1e-9)  # a choice's item may have several
    return np.exp(np.minimum(-means["log_likelihood"] / pieces, 700))  # JSON has no infinity


def _by_query(share: str, means: Mapping[str, np.ndarray]) -> np.ndarray:
    return means[share] / np.maximum(means["queries"], 1e-12)


ACCURACY = Measure("accuracy", "accuracy", 0, 1)
CHANGED = Measure("changed", "the share of answers that differ", 0, 1, smallest_effect=0.02)
LOG_ODDS = Measure("log_odds", "the log-odds", smallest_effect=0.1)
# A shift of 0.1 in log-odds is a divergence of at most about 0.001.
KL = Measure("kl", "the divergence from the unedited model", low=0, smallest_effect=0.001, relative=True)
MARGIN = Measure("margin", "the margin of the text over its foil", smallest_effect=0.1)
LOG_LIKELIHOOD = Measure("log_likelihood", "the log-likelihood", high=0, smallest_effect=0.01)  # 1% of the perplexity
NORMALISED_ACCURACY = Measure("normalised_accuracy", low=0, high=1)
FLUENCY, REPETITION = Measure("fluency", high=0), Measure("repetition", low=0, high=1)
F1, SCORE = Measure("f1", low=0, high=1), Measure("score")
# Each query is shared out among its relevant rows, and so are its figures.
QUERIES, NDCG_SHARE, MRR_SHARE = (Measure(name, shown=False) for name in ("queries", "ndcg_share", "mrr_share"))
NDCG, MRR = (Measure(x, low=0, high=1, of_means=partial(_by_query, f"{x}_share")) for x in ("ndcg", "mrr"))
PIECES = Measure("pieces", shown=False)
PERPLEXITY = Measure("perplexity", low=1, of_means=_perplexity)

MEASURES = {each.name: each for each in (ACCURACY, CHANGED, LOG_ODDS, KL, LOG_LIKELIHOOD, MARGIN, PIECES, PERPLEXITY)}
MEASURES |= {each.name: each for each in (NORMALISED_ACCURACY, FLUENCY, REPETITION, F1, SCORE)}
MEASURES |= {each.name: each for each in (QUERIES, NDCG_SHARE, MRR_SHARE, NDCG, MRR)}
"""The package's own, by name."""
