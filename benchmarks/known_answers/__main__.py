"""How often the verdict is right, on models whose truth is measured by changing the input."""

import argparse
import logging
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import torch
from pydantic import TypeAdapter

from benchmarks.known_answers import cases, grammar, published
from benchmarks.known_answers.record import Case
from benchmarks.known_answers.report import figure, tables
from benchmarks.known_answers.texts import sentences_by_tense
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.stored.folder import safe_name

GRAMMARS = {"grammar, causal": True, "grammar, masked": False}
FAMILIES = [*cases.FAMILIES, *GRAMMARS, *published.QUESTIONS]


def stored_cases(arguments: argparse.Namespace, job: tuple[int, str]) -> list[Case]:
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    (seed, name), kind = job, TypeAdapter(list[Case])
    if not (path := arguments.out / f"{seed}-{safe_name(name)}.json").exists():
        if name in GRAMMARS:
            found = grammar.cases(GRAMMARS[name], seed)
        elif name in published.QUESTIONS:
            found = published.cases(name, seed, arguments.root, arguments.device)
        else:
            found = cases.cases(name, seed, sentences_by_tense("ud-english-ewt", arguments.root), arguments.device)
        write_atomically(path, kind.dump_json(list(found)))
    return kind.validate_json(path.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(200, 204)))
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
