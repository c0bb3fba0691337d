"""Kill a run at a random moment, repeat its command, and check that it ends in the undisturbed result.

The kills are shared among three kinds of study. Arguments that this script does not know go to `amnesic run`.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

COMMON = (
    "--model.backbone google/bert_uncased_L-2_H-128_A-2 --data.max_train_tokens 3000 --data.max_eval_tokens 500 "
    "--data.masked false "
    "--trainer.max_epochs 3 --control_seeds 2 --figures []"
)
STUDIES = {
    "default": "--eraser.rounds 4",
    "choice": "--model.backbone distilbert/distilgpt2 --model.layer 4 --data.property feats:Number@NOUN "
    "--data.max_train_tokens 150 --data.max_eval_tokens 40 --data.dev sample-agreement --data.dev_property number "
    "--data.score_at verb --data.foil wrong --data.edit_at subject --eraser.method leace --controls [rand]",
    "held": "--data.property feats:Number --data.hold [c-pos] --eraser.method leace --interventions [swap]",
}


def _launch(arguments: Sequence[str], folder: Path) -> subprocess.Popen[bytes]:
    places = ["--out", str(folder / "out"), "--data.cache_dir", str(folder / "cache")]
    folder.mkdir(exist_ok=True)
    with (folder / "log").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "lightning_amnesic", "run", *arguments, *places],
            env={**os.environ, "WANDB_MODE": "offline"},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _wait_for_work(process: subprocess.Popen[bytes], folder: Path) -> None:
    """A kill during the imports would test nothing."""
    while process.poll() is None and not (folder / "out").exists():
        time.sleep(0.01)


def _outcome(process: subprocess.Popen[bytes], folder: Path) -> tuple[dict[str, Any], list[bytes]]:
    if process.wait():
        raise RuntimeError((folder / "log").read_text()[-3000:])
    result = json.loads((folder / "out" / "results.json").read_text())
    del result["seconds"]
    erasers = (*folder.glob("out/*.safetensors"), *folder.glob("out/erasers/*.safetensors"))
    return result, [path.read_bytes() for path in sorted(erasers)]


def trials(arguments: Sequence[str], kills: int, scratch: Path, seed: int = 0) -> list[tuple[list[str], bool]]:
    """For each kill, the files that it left, and whether the repeated command gave the undisturbed result."""
    process = _launch(arguments, scratch / "undisturbed")
    _wait_for_work(process, scratch / "undisturbed")
    began = time.time()
    expected = _outcome(process, scratch / "undisturbed")
    working = (scratch / "undisturbed" / "out" / "steps" / "done").stat().st_mtime - began
    moments, found = random.Random(seed), []
    for attempt in range(10 * kills):
        folder = scratch / str(attempt)
        process = _launch(arguments, folder)
        _wait_for_work(process, folder)
        time.sleep(moments.uniform(0, working))
        if process.poll() is not None:
            continue  # it finished first, so this was no kill
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        kept = ("eraser.*", "steps/*", "checkpoints/*", "results.json")
        left = sorted(path.name for pattern in kept for path in (folder / "out").glob(pattern))
        found.append((left, _outcome(_launch(arguments, folder), folder) == expected))
        if len(found) == kills:
            break
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=20)
    own, others = parser.parse_known_args()
    matches = 0
    for i, (name, flags) in enumerate(STUDIES.items()):
        with TemporaryDirectory() as scratch:
            share = len(range(i, own.kills, len(STUDIES)))
            for left, same in trials([*COMMON.split(), *flags.split(), *others], share, Path(scratch)):
                print(
                    "same     " if same else "DIFFERENT",
                    name,
                    "after a kill that left:",
                    " ".join(left) or "nothing",
                    flush=True,
                )
                matches += same
    print(f"{matches} of {own.kills} kills ended in the undisturbed result.")
    sys.exit(matches != own.kills)


if __name__ == "__main__":
    main()
