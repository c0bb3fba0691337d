"""Each evaluation sentence's sums, as stored in `sums.safetensors`: what pools seeds and pairs models afterwards."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from lightning_amnesic.errors import AmnesicError, check_version

FORMAT_VERSION = 1
FILE = "sums.safetensors"
RATES = ("positive_rate", "true_positive_rate")

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sums:
    """One finding's, in one run. They hold no text.

    Attributes:
        units: A hash [n] for what is resampled: the sentence, or its group. It is the same for any model and seed.
        sizes: How many scored tokens [n] each sentence has.
        measures: The names of the m measures.
        scores: For each condition, their sums [n, m], as a mean over its draws.
        draws: For a random control, each draw's means [draws, m].
        refits: For the swap, its means [refits, m] as if fitted on fresh samples.
        values: Those of `--data.by`.
        codes: Each sentence's place [n] among them.
        classes: A classifier's c classes whose rates are counted.
        gold: How many tokens [n, c] have each as their gold label.
        positives: For an erasure, how many [n, c] are given each class.
        hits: And how many [n, c] rightly so.
        shifts: For each condition, the shift in log-odds and its interval's reach [2, labels, answers].
        contrasts: Those `labels` and `outputs`, the outputs' `spreads`, and whether they are a `score`.
        repeats: Whether each sentence [n] repeats an earlier one, if any does.
    """

    units: np.ndarray
    sizes: np.ndarray
    measures: Sequence[str]
    scores: Arrays
    draws: Arrays = field(default_factory=dict)
    refits: Arrays = field(default_factory=dict)
    values: Sequence[str] = ()
    codes: np.ndarray | None = None
    classes: Sequence[str] = ()
    gold: np.ndarray | None = None
    positives: Arrays = field(default_factory=dict)
    hits: Arrays = field(default_factory=dict)
    shifts: Arrays = field(default_factory=dict)
    contrasts: dict[str, Any] = field(default_factory=dict)
    repeats: np.ndarray | None = None

    def without_copies(self) -> "Sums":
        if self.repeats is None:
            return self
        kept, own = ~self.repeats, vars(self)
        arrays = {name: own[name][kept] for name in ("units", "sizes", "codes", "gold") if own[name] is not None}
        tables = {name: {key: x[kept] for key, x in own[name].items()} for name in ("scores", "positives", "hits")}
        changes: dict[str, Any] = {**arrays, **tables, "repeats": None}
        return replace(self, **changes)


Run = Mapping[str, Sums]
"""By the keys of `findings_of`."""


def to_bytes(runs: Sequence[Run]) -> bytes:
    """The arrays are numbered, and the JSON in `index` holds everything else, with `{"array": number}` for each."""
    arrays: Arrays = {}

    def numbered(array: np.ndarray) -> dict[str, str]:
        arrays[number := str(len(arrays))] = np.ascontiguousarray(array)
        return {"array": number}

    plain = [{key: {x.name: getattr(sums, x.name) for x in fields(sums)} for key, sums in run.items()} for run in runs]
    index = json.dumps({"format_version": FORMAT_VERSION, "runs": plain}, default=numbered).encode()
    return safetensors.numpy.save({**arrays, "index": np.frombuffer(index, np.uint8)})


def load(results: Path) -> list[Run]:
    """Those beside a `results.json`: one run's, or each seed's. None where that file was moved, or is from 0.1."""
    file = results.with_name(FILE)
    if results.name != "results.json" or not file.exists():
        return []

    def with_arrays(found: dict[str, Any]) -> Any:
        return arrays[found["array"]] if isinstance(found.get("array"), str) else found

    try:
        arrays = safetensors.numpy.load(file.read_bytes())
        index = json.loads(arrays["index"].tobytes(), object_hook=with_arrays)
        check_version(index.get("format_version"), FORMAT_VERSION, file)
        return [{key: Sums(**sums) for key, sums in run.items()} for run in index["runs"]]
    except (safetensors.SafetensorError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        remedy = "Delete it and results.json, and repeat the study's command."
        raise AmnesicError(f"{file} is damaged. {remedy}") from error
