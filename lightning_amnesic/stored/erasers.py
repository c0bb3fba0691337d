"""An eraser's file: its arrays as safetensors, with a JSON header that says what it was fitted on."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from lightning_amnesic.errors import AmnesicError, check_version

FORMAT_VERSION = 1


def to_bytes(arrays: Mapping[str, np.ndarray], origin: Mapping[str, Any] | None) -> bytes:
    header = json.dumps({"format_version": FORMAT_VERSION, "origin": origin})
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()}, {"eraser": header})


@contextmanager
def opened(content: bytes, name: object) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any] | None]]:
    """Gives the arrays and the origin. If the block misses a part of either, the file is called damaged."""
    try:
        arrays = safetensors.numpy.load(content)
        # safetensors reads metadata only from a file on disk.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        about = json.loads(header["__metadata__"]["eraser"])
        check_version(about.get("format_version"), FORMAT_VERSION, name)
        yield arrays, about["origin"]
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise AmnesicError(f"{name} is damaged or is not an eraser. Give a run's eraser.safetensors.") from error


def read(path: str | Path) -> tuple[bytes, Path]:
    """An eraser's content and its file, given that file or the folder of the run that fitted it."""
    file = Path(path) / "eraser.safetensors" if Path(path).is_dir() else Path(path)
    try:
        return file.read_bytes(), file
    except OSError as error:
        raise AmnesicError(f"{file}: {error.strerror}. Give a finished run's eraser.safetensors.") from error
