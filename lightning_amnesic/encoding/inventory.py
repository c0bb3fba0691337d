"""Listing and clearing the cache, without importing torch."""

import shutil
from pathlib import Path

import safetensors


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


def clear(folder: Path) -> None:
    """Delete the cached vectors, and nothing else that the folder holds."""
    for entry in folder.glob("vectors/v*-*"):
        if entry.name.endswith(("float32", "float16")):
            shutil.rmtree(entry)
    for entry in folder.glob("scrubbing-*"):  # left by a run that was killed
        shutil.rmtree(entry)
