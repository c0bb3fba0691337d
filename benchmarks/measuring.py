"""Timing, peak memory, and the rows that the benchmarks print."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import psutil
import pytorch_lightning as pl

from lightning_amnesic import load_result


@dataclass(frozen=True)
class Measure:
    """The median seconds of some repeats, the peak memory of this process or of its children, and the last value."""

    seconds: float
    gigabytes: float
    value: Any


def measure(work: Callable[[], Any], repeats: int) -> Measure:
    process, peak, done = psutil.Process(), 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        for tick in count():
            # Finding children reads every process's status, which takes time from the work if it is done often.
            if tick % 20 == 0:
                watched = process.children(True) or [process]
            with suppress(psutil.Error):  # a child has ended
                peak = max(peak, sum(each.memory_info().rss for each in watched))
            if done.wait(0.1):
                return

    watcher, times, value = threading.Thread(target=watch, daemon=True), [], None
    watcher.start()
    for _ in range(repeats):
        start = time.perf_counter()
        value = work()
        times.append(time.perf_counter() - start)
    done.set()
    watcher.join()
    return Measure(statistics.median(times), peak / 1e9, value)


def in_turns(works: Sequence[Callable[[], Any]], repeats: int) -> list[Measure]:
    """Measure each piece of work once a turn, so that a machine whose speed drifts treats them all alike.

    Each gets its median turn, with that turn's own value.
    """
    turns = [[measure(work, 1) for work in works] for _ in range(repeats)]
    ordered = (sorted(own, key=lambda each: each.seconds) for own in zip(*turns, strict=True))
    return [replace(own[len(own) // 2], gigabytes=max(each.gigabytes for each in own)) for own in ordered]


def row(work: str, ours: str, baseline: str, ratio: str, gigabytes: float | None = None) -> None:
    print(
        f"| {work} | {ours} | {baseline} | {ratio} | {'' if gigabytes is None else f'{gigabytes:.2f} GB'} |", flush=True
    )


def scores(module: pl.LightningModule, batches: Any) -> Any:
    return pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False).test(module, batches, verbose=False)


def python(
    arguments: Sequence[object], program: str = sys.executable, cwd: Path | None = None, **environment: str
) -> str:
    """Run Python in a new process, and return what it printed."""
    line, variables = [program, *map(str, arguments)], {**os.environ, "WANDB_MODE": "offline", **environment}
    done = subprocess.run(line, capture_output=True, text=True, cwd=cwd, env=variables)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout


def amnesic(command: str, folder: Path, *flags: object, **how: Any) -> Any:
    """The result of a whole process on the CPU, whose cache and output are in `folder`."""
    places = ["--out", folder / "out", "--data.cache_dir", folder / "cache", "--trainer.accelerator", "cpu"]
    python(["-m", "lightning_amnesic", command, *flags, *places], **how)
    return load_result(folder / "out")
