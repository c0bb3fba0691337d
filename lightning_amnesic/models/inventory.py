"""Listing and clearing the cache, and marking what a live run needs of it, without importing torch."""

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


def _gate(folder: Path) -> AbstractContextManager[None]:
    """Held to mark and to clear, so that a run which starts during a clearing waits for it."""
    (folder / _MARKS).mkdir(parents=True, exist_ok=True)
    return taking_turns(folder / _MARKS / "gate.lock")


@contextmanager
def in_use(folder: Path, entry: Path) -> Iterator[None]:
    """Have `clear` spare an entry of the cache. The mark is a lock, so it ends with its process."""
    mark = folder / _MARKS / f"{uuid4().hex}@{entry.name}"
    with ExitStack() as stack:
        with suppress(OSError), _gate(folder):  # a cache that cannot be written may still be read
            mark.touch()
            stack.callback(mark.unlink, missing_ok=True)  # after the lock is closed, as Windows requires
            stack.enter_context(locked(mark, 0))
        yield


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Room in the cache for vectors that no other study can use."""
    scratch = folder / f"scrubbing-{uuid4().hex}"
    with in_use(folder, scratch):
        scratch.mkdir(parents=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _use_of(mark: Path) -> str | None:
    """Why a marked entry must be spared. The mark of a run that has ended is removed."""
    try:
        with locked(mark, 0) as has_locks:
            if not has_locks:
                return f"a run may be using it (if none is, remove {mark})"
    except OSError:  # held, or another user's
        return "a run is using it"
    mark.unlink(missing_ok=True)
    return None


def clear(folder: Path) -> dict[str, str]:
    """Delete the cached vectors and killed runs' scratch folders. Describe those that are spared, with the reason."""
    vectors = [entry for entry in folder.glob("vectors/v*-*") if entry.name.endswith(("float32", "float16"))]
    if not (entries := sorted([*vectors, *folder.glob("scrubbing-*")])):
        return {}
    with _gate(folder):
        used = {mark.name.partition("@")[2]: use for mark in folder.glob(f"{_MARKS}/*@*") if (use := _use_of(mark))}
        for entry in entries:
            if entry.name not in used and entry.exists():
                shutil.rmtree(entry)
    return {_describe(each) if each in vectors else each.name: used[each.name] for each in entries if each.name in used}
