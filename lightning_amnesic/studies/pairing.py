"""The difference between two models on the same evaluation sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_amnesic.results import Finding, PairedRow, Result, findings_of
from lightning_amnesic.studies.readings import Size
from lightning_amnesic.studies.resampling import Figures, Resampling, interval, over_seeds, student
from lightning_amnesic.studies.sums import Run, Sums

_EDITS = ("amnesic", "held", "swap")


def differences(results: tuple[Result, Result], runs: tuple[Sequence[Run], Sequence[Run]]) -> Iterator[PairedRow]:
    """The first's accuracies and effects less the second's. `runs` has each one's sums, for one seed or several."""
    (first, second), resamples = map(findings_of, results), results[0].settings.get("resamples", 2000)
    for key in (key for key in first if key in second):
        sides = [[run[key] for run in side] for side in runs]
        resampling = Resampling([*sides[0], *sides[1]], resamples, 0)
        ours, theirs = (
            _mean(resampling, first[key], sides[0], "first"),
            _mean(resampling, second[key], sides[1], "second"),
        )
        for (kind, name, measure), figure in ours.items():
            against = first[key].effects[name].second if kind == "effects" else None
            alike = (kind, name, measure) in theirs and (not against or second[key].effects[name].second == against)
            changes = measure == "changed" and first[key].few_answers and not against and name in _EDITS
            if alike and (measure == "accuracy" or changes):
                other = theirs[kind, name, measure]
                yield PairedRow(
                    finding=key,
                    condition=name,
                    against=against,
                    measure=measure,
                    first=figure[0],
                    second=other[0],
                    difference=figure[0] - other[0],
                    difference_interval=interval(figure - other),
                )
        yield from _shifts(key, first[key], second[key])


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
