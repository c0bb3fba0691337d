"""A multi-label classifier's gold labels: a list of classes for each text, held as one string."""

import re
from dataclasses import replace

from lightning_amnesic.data.numbers import without_point
from lightning_amnesic.data.reading import Data, Section
from lightning_amnesic.data.record import Doubtful, Record, column_key

_NONE = "[]"


def items_of(label: str) -> list[str]:
    return [without_point(item.strip()) for item in re.split("[,;|]", label.strip("[]")) if item.strip()]


def with_label_sets(data: Data, target: str) -> Data:
    """The data with the lists in the column `target` as one label for each text."""
    key = column_key(target)

    def joined(record: Record) -> Record:
        if isinstance(cell := record.columns.get(key), Doubtful):
            cell = items_of(cell)
        if not isinstance(cell, list | tuple):
            return record
        items = [item for item in cell if item]
        label = ", ".join(items if set(items) <= {"0", "1"} else sorted(items)) or _NONE
        return replace(record, columns={**record.columns, key: label})

    def changed(part: Section) -> Section:
        return replace(part, records=list(map(joined, part.records)))

    return replace(data, train=changed(data.train), dev=data.dev and changed(data.dev))
