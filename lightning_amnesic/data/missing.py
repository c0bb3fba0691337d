"""Cells that mean no value, such as the NA that R writes."""

from collections import Counter
from collections.abc import Collection, Sequence

from lightning_amnesic.data.numbers import is_missing, is_number
from lightning_amnesic.data.record import Column, plain_key, replace_values, shown, value_counts
from lightning_amnesic.errors import require

AUTO = "auto"
# As R, pandas, Excel and SQL spell it. Among classes, other spellings such as `none` or `Na` are likelier to be meant.
_USUAL_MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")


def _comparable(cell: str) -> str | float:
    """So that 999 matches 999.0."""
    return float(cell) if is_number(cell) else cell


def with_column_names(missing: Sequence[str] | None, property: str) -> list[str] | None:
    """`--data.missing`, with each entry as `COLUMN=CELL`.

    An entry that names no column is for the property alone. Otherwise 0 for an unknown height would also remove the
    gold answer 0.
    """
    if missing is None:
        return None
    return [each if each == AUTO or each.find("=") > 0 else f"{property}={each}" for each in missing]


def _readings(entry: str) -> list[tuple[str, str]]:
    """Each way to read `COLUMN=CELL`, since a path and a cell may both hold that sign too."""
    return [(plain_key(entry[:at]), entry[at + 1 :].strip()) for at, sign in enumerate(entry) if sign == "="]


def check_columns(missing: Sequence[str] | None, names: Collection[str]) -> None:
    """Refuse an entry from `with_column_names` that is for none of these columns, and so would do nothing."""
    keys = set(map(plain_key, names))
    for entry in missing or ():
        require(
            entry == AUTO or any(key in keys for key, _ in _readings(entry)),
            f"--data.missing has {shown(entry)}, but there is no column {shown(entry.partition('=')[0])}. Write "
            "COLUMN=CELL, with the column's name as the other flags have it.",
        )


def without_missing(
    columns: Sequence[Column], name: str, where: str, missing: Sequence[str] | None, classes: Collection[str] = ()
) -> tuple[list[Column], Counter[str]]:
    """The columns with None for each cell that means no value, and a count of those cells.

    `missing` comes from `with_column_names`. A model's own `classes`, such as NA, are kept unless it lists them.
    """
    counts = value_counts(columns)
    listed_cells = {
        _comparable(cell) for each in missing or () for key, cell in _readings(each) if key == plain_key(name)
    }
    no_value = {value for value in counts if _comparable(value) in listed_cells}
    if missing is None or AUTO in missing:
        others = [value for value in counts if value.casefold() not in map(str.casefold, classes)]
        among_numbers = any(map(is_number, counts)) and all(is_number(x) or is_missing(x) for x in counts)
        no_value |= {value for value in others if value in _USUAL_MARKERS or (among_numbers and is_missing(value))}
        require(
            missing is not None or "None" in no_value or "None" not in others,
            f"{where}: {shown(name)} holds 'None', which could be a class or no value. If it is a class, add "
            f'--data.missing auto. If it is no value, add --data.missing "[auto, {name}=None]".',
        )
    removed = Counter({value: counts[value] for value in sorted(no_value)})
    return replace_values(columns, dict.fromkeys(no_value)), removed
