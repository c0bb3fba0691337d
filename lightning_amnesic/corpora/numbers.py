"""Properties that are numbers: reading them, and the ones that any text has."""

import re
from collections.abc import Callable

from lightning_amnesic.corpora.record import Column, Record, shown
from lightning_amnesic.errors import AmnesicError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# What R, pandas, Excel and SQL write where there is no value.
_MISSING = ("na", "nan", "n/a", "#n/a", "<na>", "null", "none")
# Past this, a square would overflow.
_LARGEST = 1e150

OF_ANY_TEXT: dict[str, Callable[[Record], Column]] = {
    "position": lambda record: [str(i) for i in range(len(record.words))],
    "word-length": lambda record: [str(len(word)) for word in record.words],
    "sentence-length": lambda record: str(len(record.words)),
}


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label)) and abs(float(label)) < _LARGEST


def is_missing(label: str) -> bool:
    return label.casefold() in _MISSING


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
