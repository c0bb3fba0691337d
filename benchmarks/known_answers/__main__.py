"""How often the verdict is right on fine-tuned models, whose truth is measured by changing the input."""

import argparse
import logging
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.known_answers.cases import FAMILIES, Case, cases
from benchmarks.known_answers.report import figure, tables
from benchmarks.known_answers.texts import sentences_by_tense
from lightning_amnesic.files import write_atomically
from lightning_amnesic.studies.folder import safe_name

_CASES = TypeAdapter(list[Case])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 106)))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--root", help="A local copy of UD English EWT.")
    parser.add_argument("--out", type=Path, default=Path("runs/known-answers"), help="Finished models are skipped.")
    parser.add_argument("--no-baselines", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    pools, found = sentences_by_tense("ud-english-ewt", arguments.root), []
    for seed in arguments.seeds:
        for name in arguments.families:
            if not (path := arguments.out / f"{seed}-{safe_name(name)}.json").exists():
                write_atomically(path, _CASES.dump_json(list(cases(name, seed, pools, not arguments.no_baselines))))
            found += _CASES.validate_json(path.read_bytes())
    print(tables(found))
    figure(found, arguments.out / "known-answers.png")


if __name__ == "__main__":
    main()
