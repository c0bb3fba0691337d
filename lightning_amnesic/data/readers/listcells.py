"""Lists written into a table's cells, as pandas and `datasets` export them: `['a', 'b']` or `['a' 'b']`."""

import ast
import json
import re
import warnings
from collections.abc import Sequence

from lightning_amnesic.data.readers.keys import Row
from lightning_amnesic.data.record import Unusable

_VALUE = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d++(?:\.\d*+)?+(?:e[+-]?\d++)?+|True|False"""
_NO_VALUE = "None|nan|NaN|<NA>"
# NumPy 2 writes each item of a list with its type, as np.float64(1.0).
_ITEM = rf"(?:np\.(?:\w++\()?+)?+({_VALUE}|{_NO_VALUE})_?+\)?+"
_ITEMS = re.compile(_ITEM)
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})(?:[\s,]++|(?=\])))*+\]")
_NOT_A_LIST = Unusable("holds lists in other rows, but not here. Write it as ['a', 'b'].")


def with_lists(table: Sequence[Row]) -> list[Row]:
    """Parse the columns in which most cells are lists."""
    parsed = [dict(row) for _, row in table]
    for name in parsed[0] if parsed else ():
        filled = [(row, cell) for row in parsed if isinstance(cell := row[name], str) and cell]
        lists = [_parse(cell) for _, cell in filled]
        if 2 * sum(items is not None for items in lists) > len(lists):
            for (row, _), items in zip(filled, lists, strict=True):
                row[name] = _NOT_A_LIST if items is None else items
    return [(place, row) for (place, _), row in zip(table, parsed, strict=True)]


def _parse(cell: str) -> list[object] | None:
    if not cell.startswith("["):
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        if not _LIST.fullmatch(cell):
            return None
    try:
        # An item at a time, since Python would join strings that have no comma between them.
        with warnings.catch_warnings(action="ignore"):
            return [None if re.fullmatch(_NO_VALUE, item) else ast.literal_eval(item) for item in _ITEMS.findall(cell)]
    except (ValueError, SyntaxError):
        return None
