"""How often the verdict is right on fine-tuned models, whose truth is measured by changing the input."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

from benchmarks.known_answers.cases import FAMILIES, stored_cases
from benchmarks.known_answers.report import figure, tables
from benchmarks.known_answers.texts import sentences_by_tense


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 104)))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--root", help="A local copy of UD English EWT.")
    parser.add_argument("--out", type=Path, default=Path("runs/known-answers"), help="Finished models are skipped.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    work = partial(stored_cases, arguments, sentences_by_tense("ud-english-ewt", arguments.root))
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        found = [case for each in pool.map(work, product(arguments.seeds, arguments.families)) for case in each]
    print(tables(found))
    figure(found, arguments.out / "known-answers.png")


if __name__ == "__main__":
    main()
