"""Kill a run at a random moment, repeat its command, and check that it ends in the undisturbed result.

Arguments that this script does not know go to `amnesic run`.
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

DEFAULT = (
    "--model.backbone google/bert_uncased_L-2_H-128_A-2 --data.max_train_tokens 3000 --data.max_eval_tokens 500 "
    "--eraser.rounds 4 --trainer.max_epochs 3 --control_seeds 2 --figures []"
)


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


def _outcome(process: subprocess.Popen[bytes], folder: Path) -> tuple[dict[str, Any], bytes]:
    if process.wait():
        raise RuntimeError((folder / "log").read_text()[-3000:])
    result = json.loads((folder / "out" / "results.json").read_text())
    del result["seconds"]
    return result, (folder / "out" / "eraser.safetensors").read_bytes()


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
    with TemporaryDirectory() as scratch:
        found = trials([*DEFAULT.split(), *others], own.kills, Path(scratch))
    for left, same in found:
        print("same     " if same else "DIFFERENT", "after a kill that left:", " ".join(left) or "nothing")
    matches = sum(same for _, same in found)
    print(f"{matches} of {own.kills} kills ended in the undisturbed result.")
    sys.exit(matches != own.kills)


if __name__ == "__main__":
    main()
