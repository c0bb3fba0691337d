"""A classifier's positive and true-positive rates in each subgroup, the gaps between those, and how edits move them."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from lightning_amnesic.stats.bootstrap import interval, over_seeds, resampled_totals
from lightning_amnesic.stats.intervals import RATE_MEASURES, RATES, possible
from lightning_amnesic.stats.scores import Arrays, Scores

LEAST_UNITS = 10
"""With fewer sentences or groups than this, a bootstrap interval is far too narrow, and none is given."""


def add_rates(
    by: Mapping[str, dict[str, Any]], runs: Sequence[Scores], against: str | None, resamples: int, seed: int
) -> None:
    """Add the rates to the fields of each subgroup in `by`, with their gaps to the subgroup `against`."""
    if not by or not runs[0].positives:
        return
    kinds = RATES[: 1 + (runs[0].gold is not None)]
    keys = list(product(range(len(runs)), by, kinds))
    members = {(number, value): runs[number].subgroup(value) for number, value, _ in keys}
    tables = [(members[n, value].units, np.column_stack(_counts(members[n, value], kind))) for n, value, kind in keys]
    totals = zip(keys, resampled_totals(tables, resamples, seed), strict=True)
    rates = {
        (number, value, kind): _rates(members[number, value], kind, total) for (number, value, kind), total in totals
    }

    figures: list[dict[tuple[str, ...], np.ndarray]] = [{} for _ in runs]
    for (number, value, kind), own in rates.items():
        for condition, rate in own.items():
            parts = {"rate": rate}
            if against not in (None, value):
                reference = rates[number, str(against), kind]
                parts["gap"] = rate - reference[condition]
                if condition != "vanilla":
                    parts["gap_change"] = parts["gap"] - (own["vanilla"] - reference["vanilla"])
            for (i, name), part in product(enumerate(runs[0].classes), parts):
                figures[number][value, kind, name, condition, part] = parts[part][:, i]

    for (value, kind, name, condition, part), figure in over_seeds(figures, [seed]).items():
        if np.isfinite(figure[0]):
            bounds = possible(interval(figure), RATE_MEASURES[part]) if np.isfinite(figure[1:]).any() else None
            fields = by[value].setdefault(kind, {}).setdefault(name, {}).setdefault(condition, {})
            fields |= {part: figure[0], f"{part}_interval": bounds}
            by[value]["against"] = against if value != against else None


def _counts(scores: Scores, kind: str) -> list[np.ndarray]:
    """What a rate is a share of [n, classes], and then the share's count [n, classes] under each condition."""
    if kind == RATES[0]:
        return [np.repeat(scores.sizes[:, None], len(scores.classes), 1), *scores.positives.values()]
    return [np.asarray(scores.gold), *scores.hits.values()]


def _rates(scores: Scores, kind: str, totals: np.ndarray) -> Arrays:
    """Each condition's rates [1 + resamples, classes]. Where a rate rests on too few units, its resamples are NaN."""
    among, *counts = np.split(totals, 1 + len(scores.positives), 1)
    few = [len(np.unique(scores.units[column > 0])) < LEAST_UNITS for column in _counts(scores, kind)[0].T]
    among[1:, few] = np.nan
    with np.errstate(invalid="ignore"):
        return {name: count / among for name, count in zip(scores.positives, counts, strict=True)}
