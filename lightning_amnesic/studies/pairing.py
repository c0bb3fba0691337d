"""The difference between two models on the same evaluation sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_amnesic.results import Finding, PairedRow, Result, findings_of
from lightning_amnesic.studies.resampling import Figures, Resampling, interval, over_seeds, student
from lightning_amnesic.studies.sums import Run, Sums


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
            if alike and measure == "accuracy":
                other = theirs[kind, name, measure]
                yield PairedRow(
                    finding=key,
                    condition=name,
                    against=against,
                    first=figure[0],
                    second=other[0],
                    difference=figure[0] - other[0],
                    difference_interval=interval(figure - other),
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
