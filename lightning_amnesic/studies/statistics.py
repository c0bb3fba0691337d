"""Paired bootstrap intervals over sentences, which also cover a random control's seeds."""

from collections.abc import Mapping

import numpy as np

from lightning_amnesic.results import Condition, Effect, Interval

_WEIGHTS_AT_ONCE = 2**22


def _interval(draws: np.ndarray) -> Interval:
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)


class Bootstrap:
    """`sums` holds each condition's [seeds, sentences, 3] sums of correctness, KL and log-likelihood.

    Tokens of one sentence are not independent, so sentences are resampled, and the same ones for every condition.
    """

    def __init__(self, sums: Mapping[str, np.ndarray], sizes: np.ndarray, resamples: int, seed: int) -> None:
        self.by_seed = {name: values.sum(1) / sizes.sum() for name, values in sums.items()}
        random, count = np.random.RandomState(seed), len(sizes)
        columns = np.concatenate(list(sums.values())).transpose(1, 0, 2).reshape(count, -1)
        means = []
        for block in np.array_split(np.arange(resamples), min(resamples, -(-resamples * count // _WEIGHTS_AT_ONCE))):
            weights = np.stack([np.bincount(random.randint(count, size=count), minlength=count) for _ in block])
            means.append(weights.astype(float) @ columns / (weights @ sizes)[:, None])
        ends = np.cumsum([len(values) for values in sums.values()])
        self.draws = {}
        for name, draws in zip(
            sums, np.split(np.concatenate(means).reshape(resamples, -1, 3), ends[:-1], 1), strict=True
        ):
            seeds = draws.shape[1]
            self.draws[name] = draws.mean(1)
            if seeds > 1:
                # Resampling three seeds would make intervals far too narrow, so their share comes from Student's t.
                t = np.random.RandomState([seed, *name.encode()]).standard_t(seeds - 1, (resamples, 1))
                self.draws[name] += t * self.by_seed[name].std(0, ddof=1) / np.sqrt(seeds)

    def condition(self, name: str) -> Condition:
        by_seed, draws = self.by_seed[name], self.draws[name]
        accuracy, kl, likelihood = by_seed.mean(0).tolist()
        return Condition(
            accuracy=accuracy,
            accuracy_interval=_interval(draws[:, 0].clip(0, 1)),
            kl=None if name == "vanilla" else max(kl, 0.0),
            kl_interval=None if name == "vanilla" else _interval(draws[:, 1].clip(0)),
            log_likelihood=likelihood,
            log_likelihood_interval=_interval(draws[:, 2]),
            seed_accuracies=by_seed[:, 0].tolist() if len(by_seed) > 1 else None,
        )

    def effect(self, first: str, second: str) -> Effect:
        accuracy, _, likelihood = (self.by_seed[first].mean(0) - self.by_seed[second].mean(0)).tolist()
        draws = self.draws[first] - self.draws[second]
        return Effect(
            first=first,
            second=second,
            accuracy=accuracy,
            accuracy_interval=_interval(draws[:, 0]),
            log_likelihood=likelihood,
            log_likelihood_interval=_interval(draws[:, 2]),
        )
