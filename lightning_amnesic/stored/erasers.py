"""The file of an eraser, or of the swap's directions: safetensors, with a header that says what it was fitted on."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from lightning_amnesic.errors import AmnesicError, check_version

FORMAT_VERSION = 1
ERASER, DIRECTIONS = "eraser", "directions"
_WHEN_SAVED = {ERASER: "", DIRECTIONS: " A run saves that if it scores replies, or has swap in --interventions."}


def to_bytes(arrays: Mapping[str, np.ndarray], origin: Mapping[str, Any] | None, kind: str = ERASER) -> bytes:
    header = json.dumps({"format_version": FORMAT_VERSION, "origin": origin})
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()}, {kind: header})


@contextmanager
def opened(
    content: bytes, name: object, kind: str = ERASER
) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any] | None]]:
    """Gives the arrays and the origin. If the block misses a part of either, the file is called damaged."""
    try:
        arrays = safetensors.numpy.load(content)
        # safetensors reads metadata only from a file on disk.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        about = json.loads(header["__metadata__"][kind])
        check_version(about.get("format_version"), FORMAT_VERSION, name)
        yield arrays, about["origin"]
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise AmnesicError(
            f"{name} is damaged or is not {'an eraser' if kind == ERASER else 'a file of directions'}. "
            f"Give a run's {kind}.safetensors."
        ) from error


def read(path: str | Path, kind: str = ERASER) -> tuple[bytes, Path]:
    """A file's content and its path, given that or the folder of the run that fitted it."""
    file = Path(path) / f"{kind}.safetensors" if Path(path).is_dir() else Path(path)
    try:
        return file.read_bytes(), file
    except OSError as error:
        raise AmnesicError(
            f"{file}: {error.strerror}. Give a finished run's {kind}.safetensors.{_WHEN_SAVED[kind]}"
        ) from error


def check_unambiguous(path: str | Path) -> None:
    """Refuse a folder that has several erasers for one site, before one of them is put into a model."""
    folder = Path(path)
    if seeds := sorted(folder.glob("seed-*/eraser.safetensors")):
        raise AmnesicError(f"{folder} pools seeds, each with its own eraser. Give one, such as {seeds[0].parent}.")
    if (held := folder / "erasers" / "held.safetensors").exists():
        raise AmnesicError(
            f"{folder} has two erasers. Give {held} to remove only what the property adds to the columns that the "
            f"study held fixed, as for a shortcut. Give {folder / 'eraser.safetensors'} to remove all of it, which "
            "also removes what goes with it, and so can reverse a bias."
        )
