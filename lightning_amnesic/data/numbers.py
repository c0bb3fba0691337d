"""Labels that are numbers: recognising them, and giving each one spelling."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from unicodedata import normalize

from lightning_amnesic.data.record import Column, Record, replace_values, shown, values_in
from lightning_amnesic.errors import AmnesicError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WHOLE = re.compile(r"(-?\d+)\.0+", re.ASCII)
# What R, pandas, Excel and SQL write where there is no value.
_MISSING = ("na", "nan", "n/a", "#n/a", "<na>", "null", "none")
# Past this, a square would overflow.
_LARGEST = 1e150


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label)) and abs(float(label)) < _LARGEST


def is_missing(label: str) -> bool:
    return label.casefold() in _MISSING


def without_point(label: str) -> str:
    """Turn `1.0` back into `1`. pandas writes integers that way once their column has a missing value."""
    return whole[1] if (whole := _WHOLE.fullmatch(label)) else label


def in_one_spelling(columns: Sequence[Column]) -> list[Column]:
    """Merge two Unicode forms of a label, and `1` with `1.0` among numbers. `007` may be a code, and stays."""
    values = values_in(columns)
    plain = without_point if all(is_number(x) or is_missing(x) for x in values) else partial(normalize, "NFC")
    spellings = Counter(map(plain, values))
    return replace_values(columns, {value: plain(value) for value in values if spellings[plain(value)] > 1})


def as_numbers(column: Column, record: Record, name: str) -> Column:
    """The column with each number in one spelling, and None for each missing one."""

    def read(label: str | None) -> str | None:
        if label is None or is_missing(label):
            return None
        if not is_number(label):
            raise AmnesicError(
                f"{record.place}: {shown(name)} holds {shown(label)}, which is not a finite number. Write numbers "
                "as 1234.5, with a decimal point and no separator or unit, or leave out --data.numeric for classes."
            )
        return repr(float(label) + 0.0).removesuffix(".0")

    return read(column) if column is None or isinstance(column, str) else [read(label) for label in column]
