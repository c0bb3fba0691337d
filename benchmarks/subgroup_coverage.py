"""How often a subgroup's intervals hold the truth, in simulated studies of two subgroups of a classifier's texts."""

import argparse
from itertools import product

import numpy as np

from lightning_amnesic.stats.estimates import estimate
from lightning_amnesic.stats.measures import ACCURACY
from lightning_amnesic.stats.scores import Scores
from lightning_amnesic.stored.results import Interval

COUNTS, RATES, RESAMPLES = (10, 30, 100), (0.5, 0.7, 0.8, 0.9, 0.95, 0.98), 400
OTHER_RATE, HARM, OTHER_HARM = 0.9, 0.1, 0.03
"""The first subgroup's rate; the share of right answers that erasure spoils in the second, and in the first."""
CONDITIONS = ("vanilla", "amnesic")


def intervals_of(right: np.ndarray, resamples: int) -> dict[str, Interval]:
    """The second subgroup's, given which answers [conditions, subgroups, texts, words] are right."""
    hits, codes = dict(zip(CONDITIONS, right.sum(3).reshape(2, -1), strict=True)), np.repeat([0, 1], right.shape[2])
    sizes, counts = np.full(len(codes), right.shape[3]), {name: each[:, None] for name, each in hits.items()}
    sums = {name: each[None].astype(float) for name, each in counts.items()}
    units = np.arange(len(codes))
    scores = Scores(units, sizes, [ACCURACY], sums, values="ab", codes=codes, classes=["yes"], positives=counts)
    by = estimate([scores], {"vanilla": "amnesic"}, resamples, 0, agreement=False)["by"]
    rates = by["b"]["positive_rate"]["yes"]
    return {
        "accuracy": by["b"]["conditions"]["vanilla"]["accuracy_interval"],
        "rate": rates["vanilla"]["rate_interval"],
        "gap": rates["vanilla"]["gap_interval"],
        "effect": by["b"]["effects"]["vanilla"]["accuracy_interval"],
        "gap's change": rates["amnesic"]["gap_change_interval"],
    }


def coverage(studies: int, count: int, rate: float, words: int, random: np.random.Generator) -> dict[str, float]:
    """Where a text has several `words`, texts differ in how hard they are: two answers in one correlate at 0.2."""
    rates, harms = np.array([OTHER_RATE, rate])[:, None, None], np.array([OTHER_HARM, HARM])[:, None, None]
    truths = rate, rate, rate - OTHER_RATE, rate * HARM, OTHER_RATE * OTHER_HARM - rate * HARM
    held = []
    for _ in range(studies):
        before = random.random((2, count, words)) < random.beta(4 * rates, 4 * (1 - rates), (2, count, 1))
        found = intervals_of(np.array([before, before & (random.random(before.shape) > harms)]), RESAMPLES)
        held.append([low <= truth <= high for (low, high), truth in zip(found.values(), truths, strict=True)])
    return dict(zip(found, np.mean(held, 0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    for row, (words, count) in enumerate(product((1, 10), COUNTS)):
        found = [coverage(arguments.studies, count, rate, words, random) for rate in RATES]
        if not row:
            print(f"| Answers in a text | Texts | {' | '.join(found[0])} |\n{'|---' * (2 + len(found[0]))}|")
        lowest = " | ".join(f"{100 * min(each[name] for each in found):.1f}" for name in found[0])
        print(f"| {words} | {count} | {lowest} |", flush=True)


if __name__ == "__main__":
    main()
