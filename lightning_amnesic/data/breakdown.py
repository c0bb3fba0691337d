"""The value of `--data.by` for each evaluation text."""

from collections.abc import Mapping

from lightning_amnesic.data.ambiguity import Named, check_spellings
from lightning_amnesic.data.groups import DOCUMENT
from lightning_amnesic.data.limits import MAX_BREAKDOWN_VALUES
from lightning_amnesic.data.missing import without_missing
from lightning_amnesic.data.numbers import in_one_spelling
from lightning_amnesic.data.positions import Asked
from lightning_amnesic.data.properties import Property, find_property
from lightning_amnesic.data.reading import Section
from lightning_amnesic.data.record import RAW, Column, column_key, listed, shown, values_in
from lightning_amnesic.errors import require, unknown

NO_VALUE = "(none)"


def breakdown(part: Section, asked: Asked, named: Mapping[str, Property] | None) -> list[str]:
    if (name := asked.by) is None:
        return []
    columns: list[Column]
    if named is not None:
        if name.removeprefix(RAW) not in named:
            raise unknown("key of Sentence.others", name, named)
        columns = list(map(named[name.removeprefix(RAW)], part.records))
    elif column_key(name) == DOCUMENT and not any(DOCUMENT in record.columns for record in part.records):
        numbers = {key: n for n, key in enumerate(dict.fromkeys(record.document for record in part.records), 1)}
        columns = [str(numbers[record.document]) for record in part.records]
    else:
        columns = list(map(find_property(name, part.records, part.where, "by"), part.records))
    columns, found = in_one_spelling(without_missing(columns, name, part.where, asked.missing)[0]), []
    check_spellings(columns, Named(name, "by", part.where))
    for record, column in zip(part.records, columns, strict=True):
        values = sorted(values_in([column]))
        require(
            len(values) < 2,
            f"{record.place}: {shown(name)} has several values in this text ({listed(values, 3)}). --data.by needs "
            "one for each text, or on one of its words.",
        )
        found.append(values[0] if values else NO_VALUE)
    require(
        len(set(found)) <= MAX_BREAKDOWN_VALUES,
        f"{part.where}: {shown(name)} has {len(set(found)):,} values, and --data.by takes {MAX_BREAKDOWN_VALUES} at "
        "most. Merge or bin them in a column of their own.",
    )
    return found
