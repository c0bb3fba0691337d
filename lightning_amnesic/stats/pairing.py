"""The difference between two models on the same evaluation sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_amnesic.stats.effects import Size
from lightning_amnesic.stats.intervals import Count, hull, of_change, possible
from lightning_amnesic.stats.resampling import Figures, Resampling, interval, over_seeds, student
from lightning_amnesic.stored.results import Finding, PairedRow, Result, findings_of
from lightning_amnesic.stored.sums import Run, Sums

_EDITS = ("amnesic", "held", "swap")


def differences(results: tuple[Result, Result], runs: tuple[Sequence[Run], Sequence[Run]]) -> Iterator[PairedRow]:
    """The first's accuracies and effects less the second's. `runs` has each one's sums, for one seed or several."""
    (first, second), resamples = map(findings_of, results), results[0].settings.get("resamples", 2000)
    for key in (key for key in first if key in second):
        sides, findings = [[run[key] for run in side] for side in runs], (first[key], second[key])
        rows = list(_scores(key, findings, sides, resamples, results[0].scored_on == "agreement"))
        if any(sums.repeats is not None for side in sides for sums in side):
            once = [[sums.without_copies() for sums in side] for side in sides]
            others = _scores(key, findings, once, resamples, results[0].scored_on == "agreement")
            for row, other in zip(rows, others, strict=True):
                row.difference_interval = hull(row.difference_interval, other.difference_interval)
        yield from (*rows, *_shifts(key, *findings))


def _scores(
    key: str, findings: tuple[Finding, Finding], sides: Sequence[Sequence[Sums]], resamples: int, agreement: bool
) -> Iterator[PairedRow]:
    (first, second), both = findings, [*sides[0], *sides[1]]
    resampling, count = Resampling(both, resamples, 0), Count.of(both)
    ours, theirs = _mean(resampling, first, sides[0], "first"), _mean(resampling, second, sides[1], "second")
    for (kind, name, measure), figure in ours.items():
        against = first.effects[name].second if kind == "effects" else None
        alike = (kind, name, measure) in theirs and (not against or second.effects[name].second == against)
        changes = measure == "changed" and first.few_answers and not against and name in _EDITS
        if alike and (measure == "accuracy" or changes):
            gap = figure - (other := theirs[kind, name, measure])
            exact = agreement and name == "vanilla" and not against
            bounds = interval(gap) if exact else of_change(gap[0], interval(gap), count)
            yield PairedRow(
                finding=key,
                condition=name,
                against=against,
                measure=measure,
                first=figure[0],
                second=other[0],
                difference=gap[0],
                difference_interval=possible(bounds, measure, differences=2 if against else 1),
            )


def _shifts(key: str, first: Finding, second: Finding) -> Iterator[PairedRow]:
    """From the two intervals, as if they were independent. Shared sentences can only make that too wide."""
    ours, theirs = first.contrast, second.contrast
    if not ours or not theirs or (ours.label, ours.output.casefold()) != (theirs.label, theirs.output.casefold()):
        return
    for name in (name for name in _EDITS if name in first.conditions and name in second.conditions):
        one, other = (Size.of(each.conditions[name], "log_odds") for each in (first, second))
        gap, reach = one.value - other.value, float(np.hypot(one.high - one.value, other.high - other.value))
        sizes = {"first": one.value, "second": other.value, "difference": gap}
        bounds = gap - reach, gap + reach
        yield PairedRow(
            finding=key, condition=name, against=None, measure="log_odds", difference_interval=bounds, **sizes
        )


def shared_share(runs: tuple[Sequence[Run], Sequence[Run]]) -> float:
    """How many of the sentences that either model was evaluated on both were."""
    first, second = (np.concatenate([sums.units for run in side for sums in run.values()]) for side in runs)
    return len(np.intersect1d(first, second)) / len(np.union1d(first, second))


def _mean(resampling: Resampling, finding: Finding, seeds: Sequence[Sums], name: str) -> Figures:
    effects = {key: effect.second for key, effect in finding.effects.items()}
    own = [resampling.scores(sums, effects, len(seeds) == 1, name) for sums in seeds]
    t = student(max(len(seeds) - 1, 1), resampling.resamples, name)
    return {key: over_seeds([each[key] for each in own], t) for key in own[0] if key[1] in finding.conditions}
