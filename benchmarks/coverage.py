"""How often pooled and paired intervals hold the truth, on simulated studies whose true effect is known exactly."""

import argparse
from collections.abc import Iterator
from itertools import product

import numpy as np

from lightning_amnesic.stats import measures
from lightning_amnesic.stats.estimates import estimate
from lightning_amnesic.stats.pairing import differences
from lightning_amnesic.stats.pooling import pool
from lightning_amnesic.stats.scores import Run, Scores
from lightning_amnesic.stored.results import Erasure, ProbeAccuracy, RunResult, Sizes, Terms, TokenCounts, Verdict

SENTENCES, RESAMPLES, ACCURACY, HARM = 200, 500, 0.7, 0.2
SPREADS = {"none": 0.0, "like the sentences'": 0.1, "far more": 0.3}
"""The standard deviation of a training sample's harm, as a share of the mean harm."""


def study(
    random: np.random.Generator, seeds: int, spread: float, resplit: bool, harms: tuple[float, ...] = (HARM,)
) -> Iterator[tuple[list[RunResult], list[Run]]]:
    """Each model's runs on one fresh corpus. Erasure costs ACCURACY times a model's harm.

    Sentences differ in how hard they are and how much they suffer. With `resplit`, each seed evaluates its own fifth.
    """
    count = SENTENCES * (5 if resplit else 1)
    sizes, frailty = random.integers(5, 30, count), random.uniform(0, 2, count)
    right = random.binomial(sizes, random.beta(10 * ACCURACY, 10 * (1 - ACCURACY), count))
    splits = [np.sort(random.permutation(count)[:SENTENCES]) for _ in range(seeds)]
    for harm in harms:
        results, runs = [], list[Run]()
        for seed, rows in enumerate(splits):
            share = harm * (1 + spread * random.standard_normal()) * frailty[rows]
            hits = {"vanilla": right[rows], "amnesic": right[rows] - random.binomial(right[rows], share.clip(0, 1))}
            sums = {name: each[None, :, None].astype(float) for name, each in hits.items()}
            scores = Scores(rows, sizes[rows], [measures.ACCURACY], sums)
            results.append(_result(scores, seed))
            runs.append({"": scores})
        yield results, runs


def _result(scores: Scores, seed: int) -> RunResult:
    words = dict.fromkeys(("property", "backbone", "task", "scored_on", "corpus", "precision"), "simulated")
    return RunResult.model_validate(
        words
        | {"masked": False, "seed": seed, "layer": "head", "classes": 2, "directions": 1}
        | {
            "settings": {"resamples": RESAMPLES},
            "tokens": TokenCounts(train=0, heldout=0, eval=0, eval_sentences=SENTENCES),
            "probe": ProbeAccuracy(majority=0.5, before=1, after=0.5),
            "erasure": Erasure(method="leace", stopped="closed form", variance_removed=0),
            "terms": Terms(aim="", measure="accuracy"),
            "sizes": Sizes(sentences=SENTENCES, audited=1, fitted=0, width=0),
            **estimate([scores], {"vanilla": "amnesic"}, 100 if seed else RESAMPLES, seed, agreement=False),
            "verdict": Verdict(outcome="used", explanation=""),
        }
    )


def coverage(studies: int, seeds: int, spread: float, resplit: bool, first_seed: int) -> dict[str, float]:
    """The share of each kind of interval that holds the true drop in accuracy, or the true difference of two."""
    held = []
    for number in range(studies):
        random = np.random.default_rng([first_seed, number])
        (results, runs), (others, their_runs) = study(random, seeds, spread, resplit, (HARM, HARM / 2))
        pooled = pool(results, runs)
        (paired,) = (x for x in differences((pooled, others[0]), (runs, their_runs)) if x.against)
        intervals = {
            "one seed": (results[0].effects["vanilla"].accuracy_interval, 1.0),
            "pooled": (pooled.effects["vanilla"].accuracy_interval, 1.0),
            "paired": (paired.difference_interval, 0.5),
        }
        held.append([low <= share * ACCURACY * HARM <= high for (low, high), share in intervals.values()])
    return dict(zip(intervals, np.mean(held, 0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 5, 10])
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    for row, (resplit, name, seeds) in enumerate(product((False, True), SPREADS, arguments.seeds)):
        found = coverage(arguments.studies, seeds, SPREADS[name], resplit, arguments.first_seed + row)
        if not row:
            print(f"| Evaluation data | Samples' scatter | Seeds | {' | '.join(found)} |\n{'|---' * (3 + len(found))}|")
        shares = " | ".join(f"{100 * share:.1f}" for share in found.values())
        print(f"| {'split by the seed' if resplit else 'shared'} | {name} | {seeds} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
