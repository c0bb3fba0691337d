"""A scan of CEBaB's original reviews beside the truth, and its time: `python -m benchmarks.scans FOLDER`.

The folder has observed.csv and dev.csv. The truth is the mean difference within dev.csv's pairs, by plain transformers.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.counterfactuals.cebab import ASPECTS, MODEL, truth
from benchmarks.measuring import amnesic, in_turns, row


def with_meaningless_columns(rows: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Each has two or three values, drawn at random for every row."""
    random = np.random.RandomState(seed)
    return rows.assign(**{f"random{i}": random.choice(list("abc")[: 2 + i % 2], len(rows)) for i in range(count)})


def _cold(command: str, rows: pd.DataFrame, *flags: object) -> Any:
    with TemporaryDirectory() as scratch:
        rows.to_csv(file := Path(scratch, "reviews.csv"), index=False)
        return amnesic(command, Path(scratch), "--model.backbone", MODEL, "--data.train", file, *flags)


def _amount(value: float, bounds: tuple[float, float]) -> str:
    return f"{value:.2f} ({bounds[0]:.2f} to {bounds[1]:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="*", default=[100, 101, 102], help="Of the meaningless columns.")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    rows, exact = pd.read_csv(arguments.folder / "observed.csv"), "--model.precision=float32"
    print("| Aspect | Truth | In all | Beyond gold | Verdict |\n" + "|---" * 5 + "|")
    for entry in _cold("scan", rows, exact).ranking if arguments.seeds else ():
        cells = [entry.property, f"{truth(arguments.folder, entry.property, MODEL):.2f}"]
        cells += [_amount(entry.effect, entry.effect_interval), _amount(entry.beyond_gold, entry.beyond_gold_interval)]
        print("|", " | ".join([*cells, entry.verdict.outcome]), "|", flush=True)
    for seed in arguments.seeds:
        ranking = _cold("scan", with_meaningless_columns(rows, 20, seed), exact, f"--seed_everything={seed}").ranking
        print(f"With 20 meaningless columns, seed {seed}:", end=" ")
        print([(x.property, round(x.effect, 2), x.verdict.outcome) for x in ranking if x.property in ASPECTS], end=" ")
        print("used:", [x.property for x in ranking if x.property not in ASPECTS and x.verdict.outcome == "used"])
    twenty = with_meaningless_columns(rows, 20 - len(ASPECTS), 0)
    if arguments.repeats:
        works = [partial(_cold, "scan", twenty), partial(_cold, "run", twenty, "--data.property=food")]
        scan, one = in_turns(works, arguments.repeats)
        times = f"{scan.seconds:.1f} s", f"{one.seconds:.1f} s for one study", f"{scan.seconds / one.seconds:.2f}x"
        row(f"A scan of {len(scan.value.ranking)} properties", *times, scan.gigabytes)


if __name__ == "__main__":
    main()
