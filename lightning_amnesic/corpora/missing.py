"""Cells that mean no value, such as the NA that R writes."""

from collections import Counter
from collections.abc import Collection, Sequence

from lightning_amnesic.corpora.numbers import is_missing, is_number
from lightning_amnesic.corpora.record import Column, mapped, shown, value_counts
from lightning_amnesic.errors import require

AUTO = "auto"
# As R, pandas, Excel and SQL spell it. Among classes, other spellings such as `none` or `Na` are likelier to be meant.
_USUAL = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")


def _plain(cell: str) -> str | float:
    return float(cell) if is_number(cell) else cell


def without_missing(
    columns: Sequence[Column], name: str, where: str, given: Sequence[str] | None, classes: Collection[str] = ()
) -> tuple[list[Column], Counter[str]]:
    """The columns with None for those cells, and how often each stood there.

    `given` is `--data.missing`. Unless that names them, the model's own `classes` are values, as NA can be.
    """
    counts, named = value_counts(columns), {_plain(each) for each in given or () if each != AUTO}
    gone = {value for value in counts if _plain(value) in named}
    if given is None or AUTO in given:
        others = [value for value in counts if value.casefold() not in map(str.casefold, classes)]
        among_numbers = any(map(is_number, counts)) and all(is_number(x) or is_missing(x) for x in counts)
        gone |= {value for value in others if value in _USUAL or (among_numbers and is_missing(value))}
        require(
            given is not None or "None" in gone or "None" not in others,
            f"{where}: {shown(name)} holds 'None', which could be a class or no value. If it is a class, add "
            '--data.missing auto. If it is no value, add --data.missing "[auto, None]".',
        )
    return mapped(columns, dict.fromkeys(gone)), Counter({value: counts[value] for value in sorted(gone)})
