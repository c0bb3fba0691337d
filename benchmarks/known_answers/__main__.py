"""How often the verdict is right, on models whose truth is measured by changing the input."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

from benchmarks.known_answers import published
from benchmarks.known_answers.jobs import FAMILIES, stored_cases
from benchmarks.known_answers.report import figure, tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(202, 204)))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--root", help="A local copy of UD English EWT.")
    parser.add_argument("--out", type=Path, default=Path("runs/known-answers"), help="Finished models are skipped.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    # A published model is the same under every seed, so it is asked once.
    jobs = product(arguments.seeds, arguments.families)
    chosen = [(seed, name) for seed, name in jobs if name not in published.QUESTIONS or seed == arguments.seeds[0]]
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        found = [case for each in pool.map(partial(stored_cases, arguments), chosen) for case in each]
    print(tables(found))
    figure(found, arguments.out / "known-answers.png")


if __name__ == "__main__":
    main()
