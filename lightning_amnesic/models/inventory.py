"""Lists and clears the cache, and marks the entries that a running study needs. It does not import torch."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import safetensors

from lightning_amnesic.runtime.locks import locked, taking_turns

_MARKS = "in-use"


def contents(folder: Path) -> list[tuple[str, int, int]]:
    """What the cache holds, as (description, files, bytes)."""
    entries = []
    for entry in sorted([*folder.glob("vectors/v*-*"), *folder.glob("corpora/*"), *folder.glob("datasets/*")]):
        files = [file for file in entry.rglob("*") if file.is_file() and file.suffix != ".lock"]
        if files:
            name = _describe(entry) if entry.parent.name == "vectors" else f"corpus {entry.name}"
            entries.append((name, len(files), sum(file.stat().st_size for file in files)))
    return entries


def _describe(entry: Path) -> str:
    for path in entry.glob("*.safetensors"):
        try:
            with safetensors.safe_open(path, "np") as file:
                return f"vectors of {file.metadata()['backbone']} in {entry.name.rpartition('-')[2]}"
        except (safetensors.SafetensorError, KeyError, TypeError):
            continue
    return f"vectors {entry.name}"


def _marking_lock(folder: Path) -> AbstractContextManager[None]:
    """Held while marking and while clearing, so that a run which starts during a clearing waits for it."""
    (folder / _MARKS).mkdir(parents=True, exist_ok=True)
    return taking_turns(folder / _MARKS / "gate.lock")


@contextmanager
def in_use(folder: Path, entry: Path) -> Iterator[None]:
    """Protect a cache entry from `clear` within the block. The mark is a lock, so it ends with its process."""
    mark = folder / _MARKS / f"{uuid4().hex}@{entry.name}"
    with ExitStack() as stack:
        with suppress(OSError), _marking_lock(folder):  # a cache that cannot be written may still be read
            mark.touch()
            stack.callback(mark.unlink, missing_ok=True)  # after the lock is closed, as Windows requires
            stack.enter_context(locked(mark, 0))
        yield


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """A temporary folder in the cache, for vectors that no other study can use."""
    scratch = folder / f"scrubbing-{uuid4().hex}"
    with in_use(folder, scratch):
        scratch.mkdir(parents=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _reason_to_keep(mark: Path) -> str | None:
    """Why a marked entry must be kept, or None if its run has ended, in which case the mark is removed."""
    try:
        with locked(mark, 0) as has_locks:
            if not has_locks:
                return f"a run may be using it (if none is, remove {mark})"
    except OSError:  # held, or another user's
        return "a run is using it"
    mark.unlink(missing_ok=True)
    return None


def clear(folder: Path) -> dict[str, str]:
    """Delete the cached vectors and killed runs' scratch folders. Returns what was kept, each with the reason."""
    vectors = [entry for entry in folder.glob("vectors/v*-*") if entry.name.endswith(("float32", "float16"))]
    if not (entries := sorted([*vectors, *folder.glob("scrubbing-*")])):
        return {}
    with _marking_lock(folder):
        marks = folder.glob(f"{_MARKS}/*@*")
        reasons = {mark.name.partition("@")[2]: reason for mark in marks if (reason := _reason_to_keep(mark))}
        for entry in entries:
            if entry.name not in reasons and entry.exists():
                shutil.rmtree(entry)
    kept = [entry for entry in entries if entry.name in reasons]
    return {_describe(entry) if entry in vectors else entry.name: reasons[entry.name] for entry in kept}
