"""A finished study's figures, and how far each may lie from the CPU's."""

import csv
import json
import math
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

# Verdicts, intervals and the choice of a contrast are left out: they follow from these, by thresholds.
_OF_REPLIES = ("fluency", "random_fluency", "score", "random_score")
_SMOOTH = ("kl", "log_likelihood", "margin", "loss", "heldout_loss", "variance_removed", "estimate", *_OF_REPLIES)
_COUNTED = ("accuracy", "changed", "before", "after", "unerased", "erased", "f1", "ndcg", "mrr")
_WHOLE = ("directions", "epochs", "train", "heldout", "eval")
_NOT_FOUND = ("settings", "seconds", "effects", "by_label", "examples", "pairs", "generations", "curves")

_SMOOTH_LIMITS = {"float32": 1e-3, "bfloat16": 0.05}
# A near tie may fall either way, so a share may differ by this much or by two of its units.
_COUNTED_LIMITS, _TIES = {"float32": 0.01, "bfloat16": 0.05}, 2


class Difference(NamedTuple):
    figure: str
    size: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.size <= self.limit

    @property
    def share(self) -> float:
        """Of its limit. What is not a number is as far out as can be."""
        return self.size / self.limit if self.limit and math.isfinite(self.size) else 0 if self.passed else math.inf

    def __str__(self) -> str:
        return f"{self.size:.1e} (limit {self.limit:.1e}) in {self.figure}"


def _numbers(content: Any, path: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            if path or key not in _NOT_FOUND:
                yield from _numbers(value, f"{path}/{key}".lstrip("/"))
    elif isinstance(content, int | float):
        yield path, content


def _figures(folder: Path) -> dict[str, float]:
    (file,) = (*folder.glob("results.json"), *folder.glob("metrics.json"))
    return dict(_numbers(json.loads(file.read_bytes())))


def _predictions(folder: Path) -> list[list[str]]:
    with open(folder / "predictions.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def differences(actual: Path, expected: Path, precision: str) -> Iterator[Difference]:
    ours, theirs = _figures(actual), _figures(expected)
    counted = max(_COUNTED_LIMITS[precision], (_TIES + 0.5) / theirs["tokens/eval"])
    limits = dict.fromkeys(_SMOOTH, _SMOOTH_LIMITS[precision]) | dict.fromkeys(_COUNTED, counted)
    limits |= dict.fromkeys(_WHOLE, 0.0)
    for figure in theirs | ours:
        if (kind := figure.rstrip("/0123456789").rpartition("/")[2]) in limits:
            yield Difference(figure, abs(ours.get(figure, math.nan) - theirs.get(figure, math.nan)), limits[kind])
    if (expected / "predictions.csv").exists():
        unequal = [a != b for a, b in zip_longest(_predictions(actual), _predictions(expected))]
        yield Difference("predictions.csv", sum(unequal) / len(unequal), counted)


def largest(actual: Path, expected: Path, precision: str) -> Difference:
    """The one that is largest beside its limit. Among equals, it is no count."""
    return max(differences(actual, expected, precision), key=lambda each: (each.share, bool(each.limit)))
