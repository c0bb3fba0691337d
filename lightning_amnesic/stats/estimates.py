"""From scores, under one seed or several, to a finding's conditions, effects and subgroups with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_amnesic.stats.bootstrap import bootstrap, interval, widened
from lightning_amnesic.stats.intervals import bounds, cover, widen_shares
from lightning_amnesic.stats.log_odds import clearest, in_contrast, pooled_shifts
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, LOG_ODDS, MEASURES
from lightning_amnesic.stats.placebo import NAME as PLACEBO
from lightning_amnesic.stats.placebo import harm_range
from lightning_amnesic.stats.rates import LEAST_UNITS, add_rates
from lightning_amnesic.stats.scores import Scores
from lightning_amnesic.stats.shares import shares


def estimate(
    runs: Sequence[Scores], effects: Mapping[str, str], resamples: int, seed: int, agreement: bool
) -> dict[str, Any]:
    """The fields `conditions`, `effects`, `contrast`, `shares` and `by` of a finding, as dictionaries.

    `effects` names the second condition of each first one. Under `agreement`, vanilla is right by definition.
    Copies of a row may be meant or be an accident, so each interval also covers the one without them.
    """
    fields = _with_subgroups(runs, effects, resamples, seed, agreement)
    if any(run.repeats is not None for run in runs):
        cover(fields, _with_subgroups([run.without_copies() for run in runs], effects, resamples, seed, agreement))
    fields["contrast"], shifts = clearest(*pooled_shifts(runs))
    fields["shares"] = (shares(shifts, fields["contrast"].spread) or None) if shifts else None
    _add_shifts(fields["conditions"], shifts)
    for name, condition in fields["conditions"].items():
        condition |= _scatter(runs[0], name) if len(runs) == 1 else {}
    for value, subgroup in (fields["by"] or {}).items() if shifts else ():
        own, contrasts = pooled_shifts([run.subgroup(value) for run in runs])
        _add_shifts(subgroup["conditions"], in_contrast(own, contrasts, fields["contrast"]))
    return fields


def _add_shifts(conditions: Mapping[str, dict[str, Any]], shifts: Mapping[str, tuple[float, float]]) -> None:
    for name in conditions.keys() & shifts.keys():
        shift, reach = shifts[name]
        conditions[name].update(log_odds=shift, log_odds_interval=(shift - reach, shift + reach))


def placebo_effect(runs: Sequence[Scores], measure: str) -> dict[str, Any]:
    """The `effect` and `interval` of a `Placebo`. Empty if there is none."""
    if measure == LOG_ODDS.name:
        if (found := clearest(*pooled_shifts(runs))[1].get(PLACEBO)) is None:
            return {}
        shift, reach = found
        return {"effect": shift, "interval": (shift - reach, shift + reach)}
    changes = [(x.means(x.sums[PLACEBO]) - x.means(x.sums["vanilla"]))[:, x.columns.index(measure)] for x in runs]
    draws = np.concatenate(changes) * (1 if MEASURES[measure].is_distance else -1)
    return {"effect": float(draws.mean()), "interval": harm_range(draws, runs[0].tests)}


def _with_subgroups(
    runs: Sequence[Scores], effects: Mapping[str, str], resamples: int, seed: int, agreement: bool
) -> dict[str, Any]:
    fields, by, comparable = _fields(runs, effects, resamples, seed), {}, []
    for value in (value for value in runs[0].values if all(value in run.values for run in runs)):
        members = [run.subgroup(value) for run in runs]
        enough = all(len(np.unique(member.units)) >= LEAST_UNITS for member in members)
        by[value] = _fields(members, effects if enough else {}, resamples, seed, intervals=enough) | {
            "sentences": round(np.mean([len(member.sizes) for member in members])),
            "tokens": round(np.mean([member.sizes.sum() for member in members])),
        }
        comparable += [value] * enough
    add_rates(by, runs, next(iter(comparable), None), resamples, seed)
    fields["by"] = by or None
    widen_shares(fields, runs, agreement)
    return fields


def _fields(
    runs: Sequence[Scores], effects: Mapping[str, str], resamples: int, seed: int, intervals: bool = True
) -> dict[str, Any]:
    measures, groups = {measure.name: measure for measure in runs[0].measures}, len(np.unique(runs[0].units))
    fields: dict[str, Any] = {"conditions": {}, "effects": {}}
    for (kind, name, key), figure in bootstrap([runs], [effects], resamples, seed)[0].items():
        measure, is_effect = measures[key], kind == "effects"
        entry = fields[kind].setdefault(name, {"first": name, "second": effects[name]} if is_effect else {})
        if measure.shown and not (measure.relative and (is_effect or name == "vanilla")):
            if runs[0].tests > 1 and (is_effect or measure.is_distance):
                figure = widened(figure, runs[0].tests, groups)
            possible = figure.clip(*bounds(measure, is_effect))
            entry |= {key: float(possible[0]), f"{key}_interval": interval(possible) if intervals else None}
    return fields


def _scatter(scores: Scores, name: str) -> dict[str, Any]:
    """For a random control, how its draws differ."""
    if len(scores.sums[name]) == 1:
        return {}
    means = dict(zip(scores.columns, scores.means(scores.sums[name]).T, strict=True))
    scatter = {each.name: float(means[each.name].std(ddof=1)) for each in (ACCURACY, CHANGED) if each.name in means}
    return {"seed_accuracies": means[ACCURACY.name].tolist(), "scatter": scatter}
