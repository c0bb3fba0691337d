"""The one bootstrap, behind a run's intervals, a subgroup's, those pooled over seeds and those between two models.

Tokens of one sentence are not independent, so sentences or their groups are resampled. Each has the same weight in
every condition, run and model that scored it, so differences are paired and no evaluation data counts twice.
A figure is an array [1 + resamples], whose first entry is the estimate.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from lightning_amnesic.stats.scores import Scores
from lightning_amnesic.stored.results import Interval

_WEIGHTS_AT_ONCE = 2**22

K = TypeVar("K")
Figures = dict[tuple[str, str, str], np.ndarray]
"""By `conditions` or `effects`, the condition's name, and the measure's."""


def interval(figure: np.ndarray) -> Interval:
    low, high = np.quantile(figure[1:][np.isfinite(figure[1:])], [0.025, 0.975])
    return float(low), float(high)


def widened(figure: np.ndarray, tests: int, groups: int) -> np.ndarray:
    """Bonferroni's correction. Resamples are too few for its quantiles, so they are spread as Student's t says."""
    from scipy.special import stdtrit

    wide, usual = stdtrit(max(groups - 1, 1), [1 - 0.025 / tests, 0.975])
    return figure[0] + (figure - figure[0]) * wide / usual


def _weights(count: int, resamples: int, seed: int) -> Iterable[np.ndarray]:
    """How often each of `count` units is in each resample, in blocks [some resamples, count]."""
    random = np.random.RandomState(seed)
    for block in np.array_split(np.arange(resamples), min(resamples, -(-resamples * count // _WEIGHTS_AT_ONCE))):
        yield np.array([np.bincount(random.randint(count, size=count), minlength=count) for _ in block], float)


@lru_cache(1)
def _few_weights(count: int, resamples: int, seed: int) -> Iterable[np.ndarray]:
    """A map's cells, and a scan's properties, ask for the same ones in turn."""
    return list(_weights(count, resamples, seed))


def resampled_totals(tables: Sequence[tuple[np.ndarray, np.ndarray]], resamples: int, seed: int) -> list[np.ndarray]:
    """For each table of units [n] and their columns [n, k], the columns' totals [1 + resamples, k]."""
    from scipy.sparse import csr_array  # slow to import, and `amnesic report` seldom needs it

    _, first, places = np.unique(np.concatenate([units for units, _ in tables]), return_index=True, return_inverse=True)
    places, count = np.argsort(np.argsort(first))[places], len(first)
    summed = []  # for each table, its distinct units' places, and its columns summed within those
    for rows, (_, columns) in zip(np.split(places, np.cumsum([len(x) for x, _ in tables])), tables, strict=False):
        distinct, within = np.unique(rows, return_inverse=True)
        summed.append((distinct, csr_array((np.ones(len(rows)), (within, np.arange(len(rows))))) @ columns))
    totals = [[columns.sum(0, keepdims=True)] for _, columns in summed]
    for weights in (_few_weights if resamples * count <= _WEIGHTS_AT_ONCE else _weights)(count, resamples, seed):
        for total, (distinct, columns) in zip(totals, summed, strict=True):
            total.append((weights if len(distinct) == count else weights[:, distinct]) @ columns)
    return list(map(np.concatenate, totals))


def bootstrap(
    models: Sequence[Sequence[Scores]], effects: Sequence[Mapping[str, str]], resamples: int, seed: int
) -> list[Figures]:
    """Each model's figures, given its scores under one seed or several, and its `effects` from first to second."""
    runs = [scores for seeds in models for scores in seeds]
    tables = [(run.units, np.column_stack([run.sizes, *(x.mean(0) for x in run.sums.values())])) for run in runs]
    totals, figures = iter(resampled_totals(tables, resamples, seed)), []
    for number, (seeds, pairs) in enumerate(zip(models, effects, strict=True)):
        stream = [seed] + [number] * bool(number)  # two models' controls are drawn independently
        by_seed = [_figures(scores, next(totals), pairs, stream, alone=len(seeds) == 1) for scores in seeds]
        figures.append(over_seeds(by_seed, stream))
    return figures


def _figures(scores: Scores, totals: np.ndarray, effects: Mapping[str, str], stream: list[int], alone: bool) -> Figures:
    """`totals` [1 + resamples, columns] has the number of units scored, and then each condition's sums."""

    def error(sums: np.ndarray, name: str) -> np.ndarray:
        """Resampling three draws would make intervals far too narrow, so their share comes from Student's t."""
        t = np.random.RandomState([*stream, *name.encode()]).standard_t(len(sums) - 1, len(totals) - 1)
        return np.append(0, t)[:, None] * scores.means(sums).std(0, ddof=1)

    with np.errstate(invalid="ignore"):  # a resample of several runs' sentences may miss all of one run's
        means = dict(zip(scores.sums, np.split(totals[:, 1:] / totals[:, :1], len(scores.sums), 1), strict=True))
    for name, sums in scores.sums.items():
        # Among several seeds, a control's scatter already shows in the scatter between them.
        if alone and len(sums) > 1:
            means[name] = means[name] + error(sums, name) / np.sqrt(len(sums))
        if name in scores.refits:
            means[name] = means[name] + error(scores.refits[name], f"{name}_refits")
    figures: Figures = {}
    for name, columns in means.items():
        by_measure = dict(zip(scores.columns, columns.T, strict=True))
        for measure in scores.measures:
            derived = measure.of_means
            figures["conditions", name, measure.name] = derived(by_measure) if derived else by_measure[measure.name]
        if effects.get(name) in means:
            differences = zip(scores.columns, (columns - means[effects[name]]).T, strict=True)
            figures |= {("effects", name, measure): difference for measure, difference in differences}
    return figures


@cache
def _t_quantiles(freedom: int, count: int) -> np.ndarray:
    from scipy.special import stdtrit

    return stdtrit(freedom, (np.arange(count) + 0.5) / count)


def over_seeds(runs: Sequence[dict[K, np.ndarray]], stream: Sequence[int]) -> dict[K, np.ndarray]:
    """The mean of each figure that every run has, widened by the runs' scatter as Student's t says.

    Part of that scatter comes from which sentences were evaluated. Resampling has counted it, so it is taken off: but
    only half, and for two runs none, since a few runs often scatter less than that part alone would make them.
    """
    if len(runs) == 1 or not runs[0]:
        return runs[0]
    resamples, pooled = len(next(iter(runs[0].values()))) - 1, {}
    t = np.append(0, np.random.RandomState(list(stream)).permutation(_t_quantiles(len(runs) - 1, resamples)))
    for key in (key for key in runs[0] if all(key in run for run in runs)):
        stacked = np.array([run[key] for run in runs])
        pooled[key] = stacked.mean(0)
        if (known := np.isfinite(stacked).all(0)).sum() > 1:
            counted = (stacked[:, known][:, 1:] - stacked[:, :1]).var(0, ddof=1).mean() * (len(runs) > 2) / 2
            pooled[key] += t * np.sqrt(max(stacked[:, 0].var(ddof=1) - counted, 0) / len(runs))
    return pooled
