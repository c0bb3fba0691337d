"""Refusing a column whose values can be read in two ways that would give different figures.

Each refusal names both readings. Writing the column as `column:NAME` takes its values as they are.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple
from unicodedata import normalize

from lightning_amnesic.data.numbers import is_missing, is_number
from lightning_amnesic.data.record import RAW, Column, column_key, listed, shown, value_counts
from lightning_amnesic.data.tags import is_tag, several_in
from lightning_amnesic.errors import AmnesicError

MOST_NUMBERED_CLASSES = 20
"""More different numbers than this are seldom meant as classes."""

_WITH_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
# What surveys write for no answer: -1, 9, 98, 99, 999, -99.9 and so on.
_CODE = re.compile(r"-1|-?9+[78]?(\.9+)?")
_MOST_OUTLIERS = 3


class Named(NamedTuple):
    """A column by the `name` that `--data.<flag>` gave it, in the data `where`."""

    name: str
    flag: str
    where: str

    @property
    def as_it_is(self) -> bool:
        return column_key(self.name).startswith(RAW)

    def refusal(self, problem: str, if_meant: str) -> AmnesicError:
        remedy = f"{if_meant}, write --data.{self.flag} {RAW}{self.name}."
        return AmnesicError(f"{self.where}: {shown(self.name)} {problem} {remedy}")


def check_spellings(columns: Sequence[Column], named: Named) -> None:
    spellings = defaultdict(list)
    for value in [] if named.as_it_is else sorted(value_counts(columns)):
        spellings[Decimal(value) if is_number(value) else normalize("NFKC", value).casefold()].append(value)
    if alike := next((each for each in spellings.values() if len(each) > 1), None):
        problem = f"holds {listed(alike)}. If they are one value, spell them one way."
        raise named.refusal(problem, "If they are different values")


def check_classes(columns: Sequence[Column], named: Named) -> None:
    """For a property that is read as classes."""
    if named.as_it_is:
        return
    counts = value_counts(columns)
    if all(map(is_number, counts)):
        if len(counts) > MOST_NUMBERED_CLASSES:
            problem = (
                f"holds {len(counts):,} different numbers. To erase them as one quantity, add --data.numeric true."
            )
            raise named.refusal(problem, "To take each as a class")
        _refuse_far_values(counts, _codes(sorted(set(map(float, counts)))), named)
    check_spellings(columns, named)
    for value in sorted(counts):
        if (parts := several_in(value)) and all(part in counts or is_tag(part) for part in parts):
            problem = f"holds several labels in a cell, as in {shown(value)}. To ask of one, give it its own column."
            raise named.refusal(problem, "To take each combination as a class")


def check_quantity(columns: Sequence[Column], named: Named) -> None:
    """For a column that is read as a number, as the file spells it."""
    counts = Counter({value: n for value, n in value_counts(columns).items() if not is_missing(value)})
    if named.as_it_is or not all(map(is_number, counts)):
        return
    pointed = [value for value in counts if "." in value]
    # If all of them have a point, the two readings differ only in their unit.
    whole = [value for value in counts if "." not in value and float(value)]
    if pointed and whole and all(map(_WITH_THOUSANDS.fullmatch, pointed)):
        readings = f"{pointed[0]}, which could be {float(pointed[0]):g} or {pointed[0].replace('.', '')}"
        problem = f"holds {whole[0]} and {readings}. If the points separate thousands, take them out."
        raise named.refusal(problem, "If they are decimal points")
    _refuse_far_values(counts, _codes(sorted(set(map(float, counts)))) or next(_outliers(counts), []), named)


def _codes(values: Sequence[float]) -> list[float]:
    """Values that are spelt as codes, and lie three times as far from the rest as any two neighbours there do."""
    rest = [value for value in values if not _CODE.fullmatch(f"{value:.12g}")]
    if len(rest) < 2:
        return []
    gap = 3 * max(high - low for low, high in pairwise(rest))
    return [value for value in values if not rest[0] - gap < value < rest[-1] + gap]


def _outliers(counts: Counter[str]) -> Iterator[list[float]]:
    """A few values that hold most of the variance, and lie over twice the others' whole range away from them."""
    mean = fmean(map(float, counts), list(counts.values()))
    squares: dict[float, float] = defaultdict(float)
    for value, count in counts.items():
        squares[float(value)] += count * (float(value) - mean) ** 2
    for ordered in (sorted(squares), sorted(squares, reverse=True)):
        for count in range(1, min(_MOST_OUTLIERS, len(ordered) - 3) + 1):
            rest, far = ordered[:-count], ordered[-count:]
            apart = abs(far[0] - rest[-1]) > 2 * abs(rest[-1] - rest[0])
            if apart and 2 * sum(map(squares.__getitem__, far)) > sum(squares.values()):
                yield far


def _refuse_far_values(counts: Counter[str], far: Sequence[float], named: Named) -> None:
    if not far:
        return
    rest = [float(value) for value in counts if float(value) not in far]
    times, values = sum(n for x, n in counts.items() if float(x) in far), ", ".join(f"{x:.12g}" for x in far)
    cells = ", ".join(f"{'' if named.flag == 'property' else named.name + '='}{x:.12g}" for x in far)
    problem = (
        f"holds {values} in {times:,} of {counts.total():,} places, far from its other values ({min(rest):g} to "
        f'{max(rest):g}). If that is a code for no value, or a total, add --data.missing "[auto, {cells}]".'
    )
    raise named.refusal(problem, "If it is a real value")
