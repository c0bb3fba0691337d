"""A multi-label classifier's gold answers: a list of classes for each text, stored as one string."""

import re
from dataclasses import replace

from lightning_amnesic.data.numbers import without_point
from lightning_amnesic.data.raw_corpus import RawCorpus, RawSplit
from lightning_amnesic.data.record import AmbiguousCell, Record, column_key

NO_CLASSES = "[]"


def items_of(label: str) -> list[str]:
    """The classes in a label such as `[joy, fear]`."""
    return [without_point(item.strip()) for item in re.split("[,;|]", label.strip("[]")) if item.strip()]


def with_label_sets(raw: RawCorpus, target: str) -> RawCorpus:
    """Join each list in the column `target` into one label for its text."""
    key = column_key(target)

    def joined(record: Record) -> Record:
        if isinstance(cell := record.columns.get(key), AmbiguousCell):
            cell = items_of(cell)
        if not isinstance(cell, list | tuple):
            return record
        items = [item for item in cell if item]
        # A list of 0s and 1s has an entry for each class, so its order matters.
        label = ", ".join(items if set(items) <= {"0", "1"} else sorted(items)) or NO_CLASSES
        return replace(record, columns={**record.columns, key: label})

    def changed(split: RawSplit) -> RawSplit:
        return replace(split, records=list(map(joined, split.records)))

    return replace(raw, train=changed(raw.train), dev=raw.dev and changed(raw.dev))
