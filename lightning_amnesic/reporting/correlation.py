"""Does a property that is easier to probe matter more to the task?"""

from collections.abc import Iterable, Sequence
from itertools import permutations
from statistics import fmean

from lightning_amnesic.reporting.headings import facets
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import count, number
from lightning_amnesic.stored.results import RunResult

MOST_EXACT = 8
_GROUPING_FACETS = ("Model", "Masking", "Eraser", "Site", "Measure")


def spearman(first: Sequence[float], second: Sequence[float]) -> tuple[float, float] | None:
    """The rank correlation and its two-sided p-value; none if either side is constant."""
    import numpy as np
    from scipy import stats

    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    rho, p = stats.spearmanr(first, second)
    if len(first) <= MOST_EXACT:
        # The usual t approximation calls any perfect order of three properties significant, with p = 0.
        x, y = (stats.rankdata(values) - (len(values) + 1) / 2 for values in (first, second))
        p = np.mean(np.abs(np.array(list(permutations(x))) @ y) >= abs(x @ y))
    return float(rho), float(p)


def correlation_table(runs: Iterable[RunResult]) -> Table:
    """A row for each group of runs that agree in `_GROUPING_FACETS` and cover three properties or more."""
    groups: dict[tuple[str, ...], dict[str, list[RunResult]]] = {}
    for run in runs:
        # Explained variance cannot be ranked among accuracies.
        if {"vanilla", "amnesic"} <= set(run.conditions) and not run.probe.measure:
            run_facets = facets(run)
            groups.setdefault(tuple(run_facets[name] for name in _GROUPING_FACETS), {}).setdefault(
                run.property, []
            ).append(run)
    differing = [i for i in range(len(_GROUPING_FACETS)) if len({group[i] for group in groups}) > 1]
    records = []
    for group, properties in groups.items():
        if len(properties) < 3:
            continue
        correlation = spearman(
            [fmean(run.probe.before for run in repeats) for repeats in properties.values()],
            [round(fmean(map(_drop, repeats)), 12) for repeats in properties.values()],  # Rounding keeps ties tied.
        )
        rho, p_value = "undefined", ""
        if correlation:
            rho, p_value = number(correlation[0]), "<0.001" if correlation[1] < 0.001 else number(correlation[1])
        records.append(
            {
                "Runs": ", ".join(group[i] for i in differing if group[i]) or "all",
                "Properties": count(len(properties)),
                "Spearman's rho": rho,
                "p": p_value,
            }
        )
    caption = (
        "Probe accuracy before erasure against Vanilla minus Amnesic, over properties; repeated runs of one property "
        f"are averaged. The p-value is two-sided, and exact for up to {MOST_EXACT} properties."
    )
    return Table.of("Rank correlation of probe accuracy and effect", records, caption)


def _drop(run: RunResult) -> float:
    return run.conditions["vanilla"].accuracy - run.conditions["amnesic"].accuracy
