"""Cells that mean no value, such as the NA that R writes."""

from collections import Counter
from collections.abc import Collection, Sequence

from lightning_amnesic.data.numbers import is_missing, is_number
from lightning_amnesic.data.record import Column, bare_key, mapped, shown, value_counts
from lightning_amnesic.errors import require

AUTO = "auto"
# As R, pandas, Excel and SQL spell it. Among classes, other spellings such as `none` or `Na` are likelier to be meant.
_USUAL = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")


def _plain(cell: str) -> str | float:
    return float(cell) if is_number(cell) else cell


def of_columns(given: Sequence[str] | None, property: str) -> list[str] | None:
    """`--data.missing`, with each cell as `COLUMN=CELL`. One that names no column is the property's alone, since a 0
    for no height would otherwise take the gold label 0 with it.
    """
    if given is None:
        return None
    return [each if each == AUTO or each.find("=") > 0 else f"{property}={each}" for each in given]


def without_missing(
    columns: Sequence[Column], name: str, where: str, given: Sequence[str] | None, classes: Collection[str] = ()
) -> tuple[list[Column], Counter[str]]:
    """The columns with None for those cells, and how often each stood there.

    `given` comes from `of_columns`. Unless that names them, the model's own `classes` are values, as NA can be.
    """
    counts, pairs = value_counts(columns), (each.partition("=") for each in given or () if each != AUTO)
    named = {_plain(cell.strip()) for column, _, cell in pairs if bare_key(column) == bare_key(name)}
    gone = {value for value in counts if _plain(value) in named}
    if given is None or AUTO in given:
        others = [value for value in counts if value.casefold() not in map(str.casefold, classes)]
        among_numbers = any(map(is_number, counts)) and all(is_number(x) or is_missing(x) for x in counts)
        gone |= {value for value in others if value in _USUAL or (among_numbers and is_missing(value))}
        require(
            given is not None or "None" in gone or "None" not in others,
            f"{where}: {shown(name)} holds 'None', which could be a class or no value. If it is a class, add "
            f'--data.missing auto. If it is no value, add --data.missing "[auto, {name}=None]".',
        )
    return mapped(columns, dict.fromkeys(gone)), Counter({value: counts[value] for value in sorted(gone)})
