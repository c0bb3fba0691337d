"""Paired bootstrap intervals over sentences, which also cover a random control's seeds."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lightning_amnesic.stored.results import Condition, Effect, Interval
from lightning_amnesic.stored.sums import Sums
from lightning_amnesic.tasks.task import Derived, Measure

_WEIGHTS_AT_ONCE = 2**22
_READ = ("accuracy", "changed")


def _interval(draws: np.ndarray) -> Interval:
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)


class Bootstrap:
    """`sums` holds, for each draw of each condition, each measure's sums [sentences] over `sizes` [sentences] tokens.

    Tokens of one sentence are not independent, so sentences are resampled, and the same ones for every condition.
    The draws of an `exhaustive` condition are no sample, and add nothing to its intervals. `refits` names, for a
    condition, another whose draws repeat it as if fitted on fresh samples: their scatter widens its intervals.
    `groups` [sentences] are resampled whole.
    """

    def __init__(
        self,
        sums: Mapping[str, Sequence[Mapping[str, np.ndarray]]],
        measures: Sequence[Measure],
        sizes: np.ndarray,
        resamples: int,
        seed: int,
        derived: Derived | None = None,
        exhaustive: Collection[str] = (),
        refits: Mapping[str, str] | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        self.measures, self.derived, self.exhaustive = measures, derived or {}, exhaustive
        stacked = {
            name: np.array([[draw[measure.name] for measure in measures] for draw in draws]).transpose(0, 2, 1)
            for name, draws in sums.items()
        }
        self.refits, self.sizes = refits or {}, sizes
        self.by_sentence = {name: values.mean(0) for name, values in stacked.items()}
        self.by_seed = {name: values.sum(1) / sizes.sum() for name, values in stacked.items()}
        random, count = np.random.RandomState(seed), len(sizes)
        columns = np.concatenate(list(stacked.values())).transpose(1, 0, 2).reshape(count, -1)
        if groups is not None:
            members = np.unique(groups, return_inverse=True)[1]
            together = csr_array((np.ones(count), (members, np.arange(count))))
            columns, sizes, count = together @ columns, together @ sizes, together.shape[0]
        means = []
        for block in np.array_split(np.arange(resamples), min(resamples, -(-resamples * count // _WEIGHTS_AT_ONCE))):
            weights = np.stack([np.bincount(random.randint(count, size=count), minlength=count) for _ in block])
            means.append(weights.astype(float) @ columns / (weights @ sizes)[:, None])
        ends = np.cumsum([len(values) for values in sums.values()])
        self.resampled = {}
        for name, draws in zip(
            sums, np.split(np.concatenate(means).reshape(resamples, -1, len(measures)), ends[:-1], 1), strict=True
        ):
            seeds = draws.shape[1]
            self.resampled[name] = draws.mean(1)
            if seeds > 1 and name not in exhaustive:
                # Resampling three seeds would make intervals far too narrow, so their share comes from Student's t.
                self.resampled[name] += self._scattered(name, resamples, seed) / np.sqrt(seeds)
        for name, other in self.refits.items():
            self.resampled[name] += self._scattered(other, resamples, seed)

    def _scattered(self, name: str, resamples: int, seed: int) -> np.ndarray:
        draws = self.by_seed[name]
        t = np.random.RandomState([seed, *name.encode()]).standard_t(len(draws) - 1, (resamples, 1))
        return t * draws.std(0, ddof=1)

    def sums(self, units: np.ndarray) -> Sums:
        scores = {name: each for name, each in self.by_sentence.items() if name not in self.refits.values()}
        draws = {name: x for name in scores if len(x := self.by_seed[name]) > 1 and name not in self.exhaustive}
        refits = {name: self.by_seed[other] for name, other in self.refits.items()}
        return Sums(units, self.sizes, [measure.name for measure in self.measures], scores, draws, refits)

    def condition(self, name: str, **fields: Any) -> Condition:
        by_seed = self.by_seed[name]
        resampled = self.resampled[name].clip(*np.array([(each.low, each.high) for each in self.measures]).T)
        for i, measure in enumerate(self.measures):
            if measure.shown and not (measure.relative and name == "vanilla"):
                fields[measure.name] = float(by_seed[:, i].mean().clip(measure.low, measure.high))
                fields[f"{measure.name}_interval"] = _interval(resampled[:, i])
        names = [measure.name for measure in self.measures]
        if len(by_seed) > 1 and name not in self.exhaustive:
            fields["seed_accuracies"] = by_seed[:, names.index("accuracy")].tolist()
            fields["scatter"] = {
                each: float(by_seed[:, names.index(each)].std(ddof=1)) for each in _READ if each in names
            }
        for figure, derive in self.derived.items():
            fields[figure] = float(derive(dict(zip(names, by_seed.mean(0), strict=True))))
            fields[f"{figure}_interval"] = _interval(derive(dict(zip(names, resampled.T, strict=True))))
        return Condition(**fields)

    def effect(self, first: str, second: str) -> Effect:
        means = self.by_seed[first].mean(0) - self.by_seed[second].mean(0)
        resampled, fields = self.resampled[first] - self.resampled[second], dict[str, Any]()
        for i, measure in enumerate(self.measures):
            if measure.shown and not measure.relative:
                span = measure.high - measure.low
                fields[measure.name] = float(means[i])
                fields[f"{measure.name}_interval"] = _interval(resampled[:, i].clip(-span, span))
        return Effect(first=first, second=second, **fields)
