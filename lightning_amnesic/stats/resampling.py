"""Figures under one resampling of the sentences that several runs share, and their intervals over those runs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from lightning_amnesic.stats.intervals import possible
from lightning_amnesic.stored.results import Interval
from lightning_amnesic.stored.sums import RATES, Sums

LEAST_UNITS = 10
"""With fewer sentences or groups than this, a bootstrap interval is far too narrow, and none is given."""

_WEIGHTS_AT_ONCE = 2**22

Key = tuple[str, ...]
Figures = dict[Key, np.ndarray]
"""By their place in a finding. Entry 0 of each [1 + resamples] is the estimate."""


def interval(figure: np.ndarray) -> Interval:
    low, high = np.quantile(figure[1:][np.isfinite(figure[1:])], [0.025, 0.975])
    return float(low), float(high)


@cache
def _quantiles(freedom: int, count: int) -> np.ndarray:
    from scipy.special import stdtrit

    return stdtrit(freedom, (np.arange(count) + 0.5) / count)


def student(freedom: int, resamples: int, *seed: int | str) -> np.ndarray:
    """Student's t [1 + resamples], after a 0 for the estimate. Its tails are so long that it is drawn by quantile."""
    numbers = [x for part in seed for x in (part.encode() if isinstance(part, str) else [part])]
    return np.append(0, np.random.RandomState(numbers).permutation(_quantiles(freedom, resamples)))


def over_seeds(runs: Sequence[np.ndarray], t: np.ndarray) -> np.ndarray:
    """A figure's mean over runs, whose scatter widens it by `t`, with one degree of freedom fewer than they are.

    Part of that scatter comes from which sentences were evaluated. Resampling has counted it, so it is taken off: but
    only half, and for two runs none, since a few runs often scatter less than that part alone would make them.
    """
    stacked = np.array(runs)
    if len(runs) == 1:
        return stacked[0]
    if (known := np.isfinite(stacked).all(0)).sum() < 2:
        return stacked.mean(0)
    counted = (stacked[:, known][:, 1:] - stacked[:, :1]).var(0, ddof=1).mean() * (len(runs) > 2) / 2
    return stacked.mean(0) + t * np.sqrt(max(stacked[:, 0].var(ddof=1) - counted, 0) / len(runs))


def put_rates(by: Mapping[str, dict[str, Any]], rates: Figures, against: str | None) -> None:
    """Add the figures of `Resampling.rates` to the fields of each subgroup."""
    for (_, value, kind, name, condition, part), figure in rates.items():
        if np.isfinite(figure[0]):
            rate = by[value].setdefault(kind, {}).setdefault(name, {}).setdefault(condition, {})
            bounds = possible(interval(figure), part) if np.isfinite(figure[1:]).any() else None
            rate |= {part: figure[0], f"{part}_interval": bounds}
            by[value]["against"] = against if value != against else None


class Resampling:
    """A sentence has the same weight in every run that evaluates it."""

    def __init__(self, runs: Iterable[Sums], resamples: int, seed: int) -> None:
        self.units, self.resamples = np.unique(np.concatenate([run.units for run in runs])), resamples
        random, count = np.random.RandomState(seed), len(self.units)
        self.weights = np.ones((1 + resamples, count), np.uint8)
        for row in self.weights[1:]:
            row[:] = np.bincount(random.randint(count, size=count), minlength=count)

    def _ratios(self, units: np.ndarray, sums: Mapping[str, np.ndarray], sizes: np.ndarray) -> dict[str, np.ndarray]:
        """Each of `sums` [n, columns] over `sizes` [n, 1 or columns], as [columns, 1 + resamples]."""
        places, columns = np.searchsorted(self.units, units), np.concatenate([sizes, *sums.values()], 1, dtype=float)
        blocks = np.array_split(self.weights, 1 + len(self.weights) * len(units) // _WEIGHTS_AT_ONCE)
        below, above = np.split(np.concatenate([x[:, places] @ columns for x in blocks]).T, [sizes.shape[1]])
        with np.errstate(invalid="ignore"):
            return {name: each / below for name, each in zip(sums, np.split(above, len(sums)), strict=True)}

    def scores(
        self, sums: Sums, effects: Mapping[str, str], alone: bool, name: str, value: str | None = None
    ) -> Figures:
        """Conditions and `effects`, each from its first to its second, on all sentences or those of one `value`.

        For a run `alone`, no other seeds show its controls' scatter. Runs of one `name` share what is drawn for it.
        """
        rows = slice(None) if value is None else sums.codes == sums.values.index(value)
        found = self._ratios(sums.units[rows], {k: x[rows] for k, x in sums.scores.items()}, sums.sizes[rows, None])
        for spreads, of_mean in ((sums.refits, False), (sums.draws if alone else {}, True)):
            for key, draws in spreads.items():
                spread = draws.std(0, ddof=1) / np.sqrt(len(draws) if of_mean else 1)
                found[key] += spread[:, None] * student(len(draws) - 1, self.resamples, name, key)
        differences = {first: found[first] - found[second] for first, second in effects.items()}
        return {
            (*(() if value is None else ("by", value)), kind, key, measure): figure
            for kind, each in (("conditions", found), ("effects", differences))
            for key, figures in each.items()
            for measure, figure in zip(sums.measures, figures, strict=True)
        }

    def rates(self, sums: Sums, against: str | None) -> Figures:
        """A classifier's rates for each value, their gaps to the value `against`, and how erasure changes those."""
        figures: Figures = {}
        for kind, counts, among in ((RATES[0], sums.positives, sums.sizes[:, None]), (RATES[1], sums.hits, sums.gold)):
            if not counts or among is None:
                continue
            rates = {}
            for code, value in enumerate(sums.values):
                units, sizes = sums.units[rows := sums.codes == code], among[rows]
                found = self._ratios(units, {key: each[rows] for key, each in counts.items()}, sizes)
                few = [len(np.unique(units[column > 0])) < LEAST_UNITS for column in sizes.T]
                for each in found.values():
                    each[np.broadcast_to(few, len(each)), 1:] = np.nan
                rates[value] = found
            for value, found in rates.items():
                for key, rate in found.items():
                    parts = {"rate": rate}
                    if against is not None and value != against:
                        parts["gap"] = rate - rates[against][key]
                        if key != "vanilla":
                            parts["gap_change"] = parts["gap"] - (found["vanilla"] - rates[against]["vanilla"])
                    for i, name in enumerate(sums.classes):
                        figures |= {("by", value, kind, name, key, part): each[i] for part, each in parts.items()}
        return figures
