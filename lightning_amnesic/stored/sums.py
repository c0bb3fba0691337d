"""`sums.safetensors`: each evaluation sentence's scores, from which seeds are pooled and models paired afterwards."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from lightning_amnesic.errors import AmnesicError, check_version

FORMAT_VERSION = 1
FILE = "sums.safetensors"
T = TypeVar("T")


def to_bytes(runs: Sequence[Mapping[str, Mapping[str, Any]]]) -> bytes:
    """`runs` has each seed's fields for each finding.

    The arrays are numbered, and the JSON in `index` holds everything else, with `{"array": number}` for each array.
    """
    arrays: dict[str, np.ndarray] = {}

    def numbered(array: np.ndarray) -> dict[str, str]:
        arrays[number := str(len(arrays))] = np.ascontiguousarray(array)
        return {"array": number}

    index = json.dumps({"format_version": FORMAT_VERSION, "runs": runs}, default=numbered).encode()
    return safetensors.numpy.save({**arrays, "index": np.frombuffer(index, np.uint8)})


def load(results: Path, parse: Callable[[Mapping[str, Any]], T]) -> list[dict[str, T]]:
    """The runs beside a `results.json`, with each finding's fields parsed. There are none if the file is not there."""
    file = results.with_name(FILE)
    if results.name != "results.json" or not file.exists():
        return []

    def with_arrays(entry: dict[str, Any]) -> Any:
        return arrays[entry["array"]] if isinstance(entry.get("array"), str) else entry

    try:
        arrays = safetensors.numpy.load(file.read_bytes())
        index = json.loads(arrays["index"].tobytes(), object_hook=with_arrays)
        check_version(index.get("format_version"), FORMAT_VERSION, file)
        return [{key: parse(fields) for key, fields in run.items()} for run in index["runs"]]
    except (safetensors.SafetensorError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        remedy = "Delete it and results.json, and repeat the study's command."
        raise AmnesicError(f"{file} is damaged. {remedy}") from error
