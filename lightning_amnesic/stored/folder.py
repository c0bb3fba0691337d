"""A study's folder: who may write to it, and the finished steps that a repeated command goes on from."""

import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from filelock import Timeout
from xxhash import xxh32_hexdigest

from lightning_amnesic.errors import AmnesicError, check_version, require
from lightning_amnesic.runtime import requeueing, resuming
from lightning_amnesic.runtime.files import TEMPORARY_SUFFIX, write_atomically
from lightning_amnesic.runtime.locks import locked
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.stored import migrations
from lightning_amnesic.stored.settings import by_flag

FORMAT_VERSION = 1
MANIFEST = "study.json"
SEED_PREFIX = "seed-"
METRICS_FORMAT_VERSION = 1
"""Of the `metrics.json` that `fit`, `validate`, `test` and `predict` write."""
GENERATIONS_FORMAT_VERSION = 1
"""Of each line of `generations.jsonl`."""
REPLIES = "steps/replies-*.jsonl"
T = TypeVar("T")


def safe_name(text: str) -> str:
    """Text as one file name. Other characters become their code, so different texts stay different."""
    return re.sub(r"[^A-Za-z0-9-]", lambda match: f"_{ord(match[0]):x}_", text)[:100]


def new_folder(command: str, settings: object = None) -> Path:
    """A folder of its own for each run, and for each trial of a sweep."""
    sweep, trial = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
    if sweep and trial:
        return Path("runs", f"sweep-{safe_name(sweep)}", safe_name(trial))
    if job := requeueing.job_id():
        digest = xxh32_hexdigest(json.dumps(settings, default=str, sort_keys=True).encode())
        return _folder_in_job(f"slurm-{job}-{command}-{digest}")
    return Path("runs", f"{datetime.now():%Y%m%d-%H%M%S}-{command}-{secrets.token_hex(2)}")


def _folder_in_job(name: str) -> Path:
    """Each start of a SLURM job takes a folder once, so a repeated command gets the next, a requeued one its own."""
    mark = f".start-{os.environ.get('SLURM_RESTART_COUNT', 0)}"
    for repeat in count(1):
        path = Path("runs", name if repeat == 1 else f"{name}-{repeat}")
        path.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (path / mark).touch(exist_ok=False)
            break
    return path


def out_folder(out: str | Path | None, command: str, settings: object, ranks: Ranks) -> Path:
    """The given folder or else a new one, the same on every rank."""
    path = Path(out or ranks.from_first(lambda: bytes(new_folder(command, settings))).decode())
    resuming.writes_to(path)
    return path


def holds_study(path: Path) -> bool:
    return (path / MANIFEST).exists() or (path / "results.json").exists()


def packed(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({key: np.ascontiguousarray(value) for key, value in arrays.items()})


def _check_same(folder: Path, manifest: Path, identity: Mapping[str, Any]) -> None:
    try:
        stored = json.loads(manifest.read_bytes())
        check_version(stored["format_version"], FORMAT_VERSION, manifest)
        theirs = by_flag(migrations.identity(stored["identity"]))
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise AmnesicError(f"{manifest} is damaged. Give --out a new folder.") from error
    ours = by_flag(json.loads(json.dumps(identity, default=str)))
    changed = [f"{key} is {theirs[key]} there, not {x}" for key, x in ours.items() if theirs.get(key, x) != x]
    require(
        not changed, f"{folder} holds a study with other settings ({'; '.join(changed[:3])}). Give --out a new folder."
    )


class Folder:
    """Only the first rank touches the disk, and it tells the others what it finds."""

    def __init__(self, path: Path, ranks: Ranks) -> None:
        self.path, self.ranks = path, ranks
        self._lock = ExitStack()
        self.seconds: dict[str, float] = {}

    def claim(self, identity: Mapping[str, Any]) -> None:
        """Take the folder for the study that `identity` describes, or refuse if it holds anything else."""
        self.ranks.from_first(lambda: self._claim(identity))
        with suppress(ValueError):  # a resumed study adds to the time of its finished steps
            self.seconds = json.loads(self.read("steps/seconds.json"))

    def _claim(self, identity: Mapping[str, Any]) -> bytes:
        require(not self.path.is_file(), f"{self.path} is a file. Give --out a folder.")
        manifest = self.path / MANIFEST
        self.path.mkdir(parents=True, exist_ok=True)
        visible = [entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")]
        require(manifest.exists() or not visible, f"{self.path} already holds other files. Give --out a new folder.")
        try:
            self._lock.enter_context(locked(self.path / ".lock", seconds=2))
        except Timeout as error:
            raise AmnesicError(f"Another process is writing to {self.path}. Wait for it, or change --out.") from error
        if manifest.exists():
            _check_same(self.path, manifest, identity)
        else:
            content = {"format_version": FORMAT_VERSION, "identity": identity}
            write_atomically(manifest, json.dumps(content, indent=1, default=str))
        for leftover in self.path.rglob(f".*{TEMPORARY_SUFFIX}"):
            leftover.unlink()
        return b""

    def check_other_seeds(self, identity: Mapping[str, Any]) -> None:
        """Refuse to be one of several seeds, if those beside this folder are of another study than `identity`."""

        def check() -> bytes:
            for manifest in sorted(self.path.parent.glob(f"{SEED_PREFIX}*/{MANIFEST}")):
                _check_same(self.path.parent, manifest, identity)
            return b""

        self.ranks.from_first(check)

    def release(self) -> None:
        self._lock.close()

    def read(self, name: str) -> bytes:
        """A file's content on every rank; empty if there is none."""
        path = self.path / name
        return self.ranks.from_first(lambda: path.read_bytes() if path.exists() else b"")

    def read_all(self, pattern: str) -> bytes:
        """The lines of all files that match, on every rank."""
        return self.ranks.from_first(lambda: b"\n".join(map(Path.read_bytes, sorted(self.path.glob(pattern)))))

    def has(self, name: str) -> bool:
        return self.ranks.first_says((self.path / name).exists)

    def write(self, name: str, content: bytes | str) -> None:
        if self.ranks.first:
            write_atomically(self.path / name, content)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 2)
        self.write("steps/seconds.json", json.dumps(self.seconds))

    def forget_scores(self) -> None:
        """Delete every step that was computed from an eraser."""
        if self.ranks.first:
            for pattern in ("steps/*.safetensors", "steps/*-audit.json", REPLIES, "checkpoints/*.ckpt"):
                for path in self.path.glob(pattern):
                    path.unlink()

    def step(self, name: str, work: Callable[[], bytes], decode: Callable[[bytes], T]) -> T:
        """The stored outcome of a step, after doing it if it is missing or damaged. Every rank must call this."""
        if stored := self.read(f"steps/{name}"):
            try:
                return decode(stored)
            except (ValueError, safetensors.SafetensorError):
                pass
        content = work()
        self.write(f"steps/{name}", content)
        return decode(self.ranks.from_first(lambda: content))

    def arrays(self, name: str, work: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return self.step(f"{name}.safetensors", lambda: packed(work()), safetensors.numpy.load)
