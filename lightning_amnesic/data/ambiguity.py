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
from lightning_amnesic.data.record import RAW, Column, flag_name, is_raw, listed, most, shown, value_counts
from lightning_amnesic.data.tags import is_tag, several_in
from lightning_amnesic.errors import AmnesicError

MAX_NUMBERED_CLASSES = 20
"""More different numbers than this are seldom meant as classes."""

_WITH_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
# What surveys write for no answer: -1, 9, 98, 99, 999, -99.9 and so on.
_MISSING_CODE = re.compile(r"-1|-?9+[78]?(\.9+)?")
_MAX_OUTLIERS = 3
_WITH_COMMA = re.compile(r"[+-]?(\d+(\.\d{3})*,\d+|\d{1,3}(,\d{3})+(\.\d+)?)", re.ASCII)
# What a person or a language model leaves around a label. Signs such as those of A+ and C# tell classes apart.
_STRAY_MARKS = " .,;:!?\"'‘’“”。"


class ColumnFlag(NamedTuple):
    """For messages: `--data.<flag> <name>` named a column of the file or data set `where`."""

    name: str
    flag: str
    where: str

    def refusal(self, problem: str, if_meant: str) -> AmnesicError:
        remedy = f"{if_meant}, write {flag_name(self.flag)} {RAW}{self.name}."
        return AmnesicError(f"{self.where}: {shown(self.name)} {problem} {remedy}")


def check_spellings(labels: Sequence[Column], column: ColumnFlag) -> None:
    """Refuse values that differ only in case, Unicode form, spacing, stray punctuation or how a number is written."""
    spellings = defaultdict(list)
    for value in [] if is_raw(column.name) else sorted(value_counts(labels)):
        spellings[_essence(value, column.flag != "group")].append(value)
    if alike := next((each for each in spellings.values() if len(each) > 1), None):
        problem = f"holds {listed(alike)}. If they are one value, spell them one way."
        raise column.refusal(problem, "If they are different values")


def _essence(value: str, is_label: bool) -> Decimal | str:
    """A group's id may be a whole text, whose punctuation is meant."""
    if is_number(value):
        return Decimal(value)
    folded = normalize("NFKC", value).casefold()
    return " ".join(folded.strip(_STRAY_MARKS).split()) if is_label and any(map(str.isalnum, folded)) else folded


def check_commas(labels: Sequence[Column], column: ColumnFlag) -> None:
    """Refuse numbers such as 3,5, which would each be a class."""
    values = [] if is_raw(column.name) else sorted(value_counts(labels))
    with_comma = list(filter(_WITH_COMMA.fullmatch, values))
    if with_comma and most(_WITH_COMMA.fullmatch(value) or is_number(value) for value in values):
        numeric = ", and for one quantity add --data.numeric true" * (column.flag == "property")
        problem = f"holds {shown(with_comma[0])}. If that is a number, write the numbers as 1234.5{numeric}."
        raise column.refusal(problem, "To take each value as a class")


def check_classes(labels: Sequence[Column], column: ColumnFlag) -> None:
    """Refuse classes that look like a quantity, a code for no value, a misspelling or several labels in one."""
    if is_raw(column.name):
        return
    counts = value_counts(labels)
    if all(map(is_number, counts)):
        if len(counts) > MAX_NUMBERED_CLASSES:
            problem = (
                f"holds {len(counts):,} different numbers. To erase them as one quantity, add --data.numeric true."
            )
            raise column.refusal(problem, "To take each as a class")
        _refuse_far_values(counts, _missing_codes(sorted(set(map(float, counts)))), column)
    check_spellings(labels, column)
    for value in sorted(counts):
        if (parts := several_in(value)) and all(part in counts or is_tag(part) for part in parts):
            problem = f"holds several labels in a cell, as in {shown(value)}. To ask of one, give it its own column."
            raise column.refusal(problem, "To take each combination as a class")
    check_commas(labels, column)


def check_quantity(labels: Sequence[Column], column: ColumnFlag) -> None:
    """Refuse numbers that may be written as 1.000 for a thousand, or that lie far from all the others."""
    counts = Counter({value: n for value, n in value_counts(labels).items() if not is_missing(value)})
    if is_raw(column.name) or not all(map(is_number, counts)):
        return
    with_point = [value for value in counts if "." in value]
    # If all of them have a point, the two readings differ only in their unit.
    whole = [value for value in counts if "." not in value and float(value)]
    if with_point and whole and all(map(_WITH_THOUSANDS.fullmatch, with_point)):
        readings = f"{with_point[0]}, which could be {float(with_point[0]):g} or {with_point[0].replace('.', '')}"
        problem = f"holds {whole[0]} and {readings}. If the points separate thousands, take them out."
        raise column.refusal(problem, "If they are decimal points")
    _refuse_far_values(counts, _missing_codes(sorted(set(map(float, counts)))) or next(_outliers(counts), []), column)


def _missing_codes(values: Sequence[float]) -> list[float]:
    """Values such as 999 whose distance from the rest is at least three times the largest gap within the rest."""
    rest = [value for value in values if not _MISSING_CODE.fullmatch(f"{value:.12g}")]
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
        for count in range(1, min(_MAX_OUTLIERS, len(ordered) - 3) + 1):
            rest, far = ordered[:-count], ordered[-count:]
            apart = abs(far[0] - rest[-1]) > 2 * abs(rest[-1] - rest[0])
            if apart and 2 * sum(map(squares.__getitem__, far)) > sum(squares.values()):
                yield far


def _refuse_far_values(counts: Counter[str], far: Sequence[float], column: ColumnFlag) -> None:
    if not far:
        return
    rest = [float(value) for value in counts if float(value) not in far]
    times, values = sum(n for x, n in counts.items() if float(x) in far), ", ".join(f"{x:.12g}" for x in far)
    cells = ", ".join(f"{'' if column.flag == 'property' else column.name + '='}{x:.12g}" for x in far)
    problem = (
        f"holds {values} in {times:,} of {counts.total():,} places, far from its other values ({min(rest):g} to "
        f'{max(rest):g}). If that is a code for no value, or a total, add --data.missing "[auto, {cells}]".'
    )
    raise column.refusal(problem, "If it is a real value")
