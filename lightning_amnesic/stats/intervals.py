"""Widening a bootstrap interval where it is known to be too narrow, and keeping it to what is possible.

The bootstrap sees only what happened, so 12 hits of 12 would get the interval (1, 1). Shares therefore also get
Wilson's interval, and their differences Newcombe's or Bonett and Price's. An interval covers both.

`figures` are the `conditions`, `effects` and `by` of a finding, as dictionaries.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import hypot, inf
from typing import Any, NamedTuple

import numpy as np

from lightning_amnesic.stats.measures import MEASURES, Measure
from lightning_amnesic.stats.scores import Scores
from lightning_amnesic.stored.results import Interval

_Z = 1.959964
_FEW = 10
RATES = ("positive_rate", "true_positive_rate")
RATE, GAP, GAP_CHANGE = Measure("rate", "", 0, 1), Measure("gap", "", -1, 1), Measure("gap_change", "", -2, 2)
RATE_MEASURES = {measure.name: measure for measure in (RATE, GAP, GAP_CHANGE)}


class Count(NamedTuple):
    """How many `answers` a share is of, and how many independent sentences or `groups` they come in."""

    answers: float
    groups: int

    @classmethod
    def of(cls, runs: Sequence[Scores], value: str | None = None, gold_class: int | None = None) -> "Count":
        """Over all sentences or one subgroup's, with copies and what several runs share counted once."""
        answers: dict[int, float] = {}
        for scores in (each.without_copies() for each in runs):
            sizes = scores.sizes if gold_class is None else np.asarray(scores.gold)[:, gold_class]
            rows = (sizes > 0) & (value is None or scores.codes == scores.values.index(value))
            groups, places = np.unique(scores.units[rows], return_inverse=True)
            answers |= zip(groups.tolist(), np.bincount(places, sizes[rows]).tolist(), strict=True)
        return cls(sum(answers.values()), len(answers))


def hull(*intervals: Sequence[float]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def bounds(measure: Measure, differences: int = 0) -> Interval:
    """The range of a measure, of a difference in it (1), or of a difference of two such differences (2)."""
    span = measure.high - measure.low
    return (-differences * span, differences * span) if differences else (measure.low, measure.high)


def possible(interval: Sequence[float], measure: Measure, differences: int = 0) -> Interval:
    low, high = np.clip(interval, *bounds(measure, differences)).tolist()
    return low, high


def wilson(share: float, count: float) -> Interval:
    """With the continuity correction. Without it, a rate of 0.95 is missed one time in twelve at a count of ten."""

    def bound(sign: int) -> float:
        moved = min(1, max(0, share + sign / (2 * count)))
        reach = _Z * (moved * (1 - moved) / count + (_Z / (2 * count)) ** 2) ** 0.5
        return (moved + _Z**2 / (2 * count) + sign * reach) / (1 + _Z**2 / count)

    return possible((min(share, bound(-1)), max(share, bound(1))), RATE)


def _for_few_groups(count: Count) -> float:
    """How much wider an interval must be, since its variance is itself estimated: Student's t over the normal's z."""
    from scipy.special import stdtrit

    return float(stdtrit(max(count.groups - 1, 1), 0.975)) / _Z


def _of_share(share: float, interval: Interval, count: Count) -> Interval:
    """Answers in one group are not independent. They count as many as would give the bootstrap's variance."""
    variance = (_for_few_groups(count) * (interval[1] - interval[0]) / (2 * _Z)) ** 2
    independent = share * (1 - share) / variance if variance else 0
    return hull(interval, wilson(share, float(np.clip(independent, count.groups, count.answers))))


def of_change(change: float, interval: Interval, *counts: Count) -> Interval:
    """For a difference between two shares of the same answers: as if one more had gone each way in each subgroup."""
    answers, spread = min(count.answers for count in counts), max(map(_for_few_groups, counts))
    kept, unseen = answers / (answers + 2), (_Z * 2**0.5 / (count.answers + 2) for count in counts)
    reach = hypot(kept * spread * (interval[1] - interval[0]) / 2, *unseen)
    return hull(interval, (kept * change - reach, kept * change + reach))


def _of_gap(first: float, ours: Interval, second: float, theirs: Interval) -> Interval:
    """Newcombe's, for the difference between two independent figures with these intervals."""
    gap = first - second
    return gap - hypot(first - ours[0], theirs[1] - second), gap + hypot(ours[1] - first, second - theirs[0])


def cover(figures: dict[str, Any], others: Mapping[str, Any]) -> None:
    """Widen each interval to cover its counterpart in `others` too."""
    for key, own in figures.items():
        if isinstance(own, dict):
            cover(own, others.get(key) or {})
        elif key.endswith("_interval") and own and others.get(key):
            figures[key] = hull(own, others[key])


def widen_shares(figures: dict[str, Any], runs: Sequence[Scores], agreement: bool) -> None:
    """Every subgroup's, and of the whole data's those with few texts on one side, where the bootstrap fails.

    Vanilla changes nothing by definition, and under `agreement` its accuracy is 1. So for each measure, `exact` names
    the condition that has no uncertainty.
    """
    exact = {"accuracy": "vanilla" if agreement else None, "changed": "vanilla"}
    if all(scores.sizes.max() == 1 for scores in runs):
        _widen_conditions(figures["conditions"], count := Count.of(runs), exact, fewer_than=_FEW)
        _widen_effects(figures, count, {"accuracy": exact["accuracy"]}, fewer_than=_FEW)
    for value, subgroup in (figures.get("by") or {}).items():
        _widen_conditions(subgroup["conditions"], count := Count.of(runs, value), exact)
        _widen_effects(subgroup, count, exact)
    _widen_rates(figures.get("by") or {}, runs)


def _widen_conditions(
    conditions: Mapping[str, Any], count: Count, exact: Mapping[str, str | None], fewer_than: float = inf
) -> None:
    for (name, condition), measure in product(conditions.items(), exact):
        share, key = condition.get(measure), f"{measure}_interval"
        if condition.get(key) and name != exact[measure] and min(share, 1 - share) * count.groups < fewer_than:
            condition[key] = _of_share(share, condition[key], count)


def _widen_effects(
    figures: Mapping[str, Any], count: Count, exact: Mapping[str, str | None], fewer_than: float = inf
) -> None:
    for effect, measure in product(figures["effects"].values(), exact):
        names, key = (effect["first"], effect["second"]), f"{measure}_interval"
        if not effect.get(key):
            continue
        # About how many answers differ between the two conditions.
        differing = (count.groups * (effect[key][1] - effect[key][0]) / (2 * _Z)) ** 2
        if exact[measure] in names:
            (a, b), (c, d) = (figures["conditions"][name][key] for name in names)
            effect[key] = hull(effect[key], (a - d, b - c))
        elif differing < fewer_than:
            effect[key] = possible(of_change(effect[measure], effect[key], count), MEASURES[measure], differences=1)


def _rates(by: Mapping[str, Any], runs: Sequence[Scores]) -> Iterator[dict[str, tuple[dict[str, Any], Count]]]:
    """For each kind of rate and each class: every subgroup's rates by condition, and what they are shares of."""
    for kind in RATES:
        for index, name in enumerate(runs[0].classes):
            yield {
                value: (rates, Count.of(runs, value, index if kind == RATES[1] else None))
                for value, subgroup in by.items()
                if (rates := subgroup.get(kind, {}).get(name)) and rates["vanilla"].get("rate_interval")
            }


def _widen_rates(by: Mapping[str, Any], runs: Sequence[Scores]) -> None:
    for subgroups in _rates(by, runs):
        for rates, count in subgroups.values():
            for rate in rates.values():
                rate["rate_interval"] = _of_share(rate["rate"], rate["rate_interval"], count)
        for value, (rates, count) in subgroups.items():
            if by[value].get("against") not in subgroups:
                continue
            others, other_count = subgroups[by[value]["against"]]
            for name, rate in ((name, rate) for name, rate in rates.items() if rate.get("gap_interval")):
                gap = _of_gap(rate["rate"], rate["rate_interval"], others[name]["rate"], others[name]["rate_interval"])
                rate["gap_interval"] = possible(hull(rate["gap_interval"], gap), GAP)
                # A gap's change is one subgroup's change less the other's.
                if rate.get("gap_change_interval"):
                    change = of_change(rate["gap_change"], rate["gap_change_interval"], count, other_count)
                    rate["gap_change_interval"] = possible(change, GAP_CHANGE)
