"""The difference between two models on the same evaluation sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_amnesic.stats.bootstrap import bootstrap, interval
from lightning_amnesic.stats.effects import Size
from lightning_amnesic.stats.intervals import Count, hull, of_change, possible
from lightning_amnesic.stats.log_odds import MAIN_EDITS
from lightning_amnesic.stats.measures import MEASURES
from lightning_amnesic.stats.scores import Run, Scores
from lightning_amnesic.stored.results import Finding, PairedRow, Result, findings_of


def differences(results: tuple[Result, Result], runs: tuple[Sequence[Run], Sequence[Run]]) -> Iterator[PairedRow]:
    """The first's accuracies and effects less the second's. `runs` has each one's scores, for one seed or several."""
    (first, second), resamples = map(findings_of, results), results[0].settings.get("resamples", 2000)
    agreement = results[0].scored_on == "agreement"
    for key in (key for key in first if key in second):
        models, findings = [[run[key] for run in seeds] for seeds in runs], (first[key], second[key])
        rows = list(_resampled(key, findings, models, resamples, agreement))
        if any(scores.repeats is not None for seeds in models for scores in seeds):
            once = [[scores.without_copies() for scores in seeds] for seeds in models]
            for row, other in zip(rows, _resampled(key, findings, once, resamples, agreement), strict=True):
                row.difference_interval = hull(row.difference_interval, other.difference_interval)
        yield from (*rows, *_shifts(key, *findings))


def _resampled(
    key: str, findings: tuple[Finding, Finding], models: Sequence[Sequence[Scores]], resamples: int, agreement: bool
) -> Iterator[PairedRow]:
    effects = [{name: effect.second for name, effect in finding.effects.items()} for finding in findings]
    (ours, theirs), count = bootstrap(models, effects, resamples, 0), Count.of([*models[0], *models[1]])
    for (kind, name, measure), figure in sorted(ours.items(), key=lambda item: item[0][0]):
        against = effects[0][name] if kind == "effects" else None
        alike = (kind, name, measure) in theirs and (not against or effects[1][name] == against)
        changes = measure == "changed" and findings[0].few_answers and not against and name in MAIN_EDITS
        decides = (
            measure == "log_likelihood" == findings[0].verdict.measure and "vanilla" in (name, against) and against
        )
        if alike and (measure == "accuracy" or changes or decides):
            gap = figure - (other := theirs[kind, name, measure])
            exact = agreement and name == "vanilla" and not against
            bounds = interval(gap) if exact or decides else of_change(gap[0], interval(gap), count)
            yield PairedRow(
                finding=key,
                condition=name,
                against=against,
                measure=measure,
                first=figure[0],
                second=other[0],
                difference=gap[0],
                difference_interval=possible(bounds, MEASURES[measure], differences=2 if against else 1),
            )


def _shifts(key: str, first: Finding, second: Finding) -> Iterator[PairedRow]:
    """From the two intervals, as if they were independent. Shared sentences can only make that too wide."""
    ours, theirs = first.contrast, second.contrast
    if not ours or not theirs or (ours.label, ours.output.casefold()) != (theirs.label, theirs.output.casefold()):
        return
    for name in (name for name in reversed(MAIN_EDITS) if name in first.conditions and name in second.conditions):
        one, other = (Size.of(each.conditions[name], "log_odds") for each in (first, second))
        gap, reach = one.value - other.value, float(np.hypot(one.high - one.value, other.high - other.value))
        sizes = {"first": one.value, "second": other.value, "difference": gap}
        bounds = gap - reach, gap + reach
        yield PairedRow(
            finding=key, condition=name, against=None, measure="log_odds", difference_interval=bounds, **sizes
        )


def shared_share(runs: tuple[Sequence[Run], Sequence[Run]]) -> float:
    """How many of the sentences that either model was evaluated on both were."""
    first, second = (np.concatenate([scores.units for run in seeds for scores in run.values()]) for seeds in runs)
    return len(np.intersect1d(first, second)) / len(np.union1d(first, second))
