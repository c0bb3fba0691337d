"""Cells that hold objects or lists. A path into them becomes a column, so that no later code knows of nesting."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lightning_amnesic.data.paths import as_json, inner_values, keys_in, names_a_function, value_at
from lightning_amnesic.data.readers.spans import POSITION_FLAGS, holds_spans, is_span
from lightning_amnesic.data.record import ENTITIES, RAW, Row, Unusable, flag_name, is_raw, most, plain_key, shown
from lightning_amnesic.data.source import EVERY_FIELD, NamedColumn, Source
from lightning_amnesic.data.values import to_python
from lightning_amnesic.errors import AmnesicError, require

_LOOKS_NESTED = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[({\]])""")
_MAY_NAME_A_FUNCTION = ("property", "dev_property", "hold", "by", "properties", "counterfactual")
_MAY_NAME_SPANS = ("property", "dev_property", "hold", "by", "properties", "target", *POSITION_FLAGS)


def with_paths(rows: Sequence[Row], wanted: Sequence[NamedColumn]) -> list[Row]:
    """The rows with a column for each path that a flag names and that reaches something. A real column wins."""
    names = {name for _, row in rows for name in row}
    paths = [x for x in wanted if not names & {x.key, plain_key(x.name)} and names & {*keys_in(x.path)}]
    used = names & {key for each in paths for key in keys_in(each.path)}
    if not paths:
        return list(rows)
    nested = {name: decoded(rows, name) for name in used}
    cells = [{name: column[index] for name, column in nested.items()} for index in range(len(rows))]
    added = {}
    for each in paths:
        _check_is_one_path(each)
        values = [value_at(each.path, own, place) for own, (place, _) in zip(cells, rows, strict=True)]
        if any(value is not None for value in values):
            _check_one_reading(each, values, rows[0][0])
            added[each.key] = values
    # A column that held JSON as text is now like any other nested one, and so gives no labels of its own.
    added |= {name: column for name, column in nested.items() if added and any(isinstance(x, dict) for x in column)}
    return [(place, {**row, **{key: x[i] for key, x in added.items()}}) for i, (place, row) in enumerate(rows)]


def named_columns(source: Source, rows: Sequence[Row]) -> list[NamedColumn]:
    """Those that the flags name. A scan of all columns takes every nested field too, but not spans, which cut words."""
    named = source.named_columns
    fields = nested_fields(rows) if any(each.name == EVERY_FIELD for each in named) else []
    return named + [NamedColumn(RAW + path, "properties") for path in fields if not path.startswith(ENTITIES)]


def _check_is_one_path(column: NamedColumn) -> None:
    """YAML takes `[a[0], b]` for one name. As a path, it would make two texts into the two words of one."""
    require(
        not column.path.startswith("["),
        f"{flag_name(column.flag)} {column.name} is no list of names. Put each path in quotation marks, as in "
        "\"['turns[0].text', 'turns[1].text']\".",
    )


def _check_one_reading(column: NamedColumn, values: Sequence[object], place: str) -> None:
    name, flag = column.name, flag_name(column.flag)
    if column.flag in _MAY_NAME_A_FUNCTION and not is_raw(name) and names_a_function(name):
        raise AmnesicError(
            f"{place}: {shown(name)} is both a nested field and a function. For the field, write {flag} {RAW}{name}. "
            f"For the function, write {flag} {':'.join(name.rsplit('.', 1))}."
        )
    items = [item for value in values if isinstance(value, list) for item in value]
    require(
        column.flag != "text_column" or not most(isinstance(item, str) and " " in item.strip() for item in items),
        f"{place}: {shown(name, 80)} gives a list of texts, which would be read as a list of words. To take the first, "
        "end the path with | [0]. To make each a row, name the list in --data.rows.",
    )


def decoded(rows: Sequence[Row], name: str) -> list[Any]:
    """A column's cells for a path. In a CSV file or a sheet, objects are text, as JSON or as Python prints them."""
    cells = [cell.text or cell if isinstance(cell := row.get(name), Unusable) else cell for _, row in rows]
    filled = [cell for cell in cells if cell is not None and not (isinstance(cell, str) and not cell)]
    is_nested = most(not isinstance(cell, str | int | float) or _LOOKS_NESTED.match(str(cell)) for cell in filled)
    values = []
    for (place, _), cell in zip(rows, cells, strict=True):
        try:
            values.append(as_json(_parsed(cell) if is_nested and isinstance(cell, str) else cell))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
            raise AmnesicError(
                f"{place}: the column {shown(name)} holds objects or lists, but this cell cannot be read as one. Write "
                "it as JSON, or save the table as JSON Lines or Parquet."
            ) from error
    return values


def _parsed(cell: str) -> object:
    with suppress(ValueError):
        return json.loads(cell or "null")
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(cell.strip())


def nested_fields(rows: Sequence[Row]) -> list[str]:
    """The paths of the fields in the rows' objects, and `ner:NAME` for each list of spans."""
    paths: dict[str, None] = {}
    for name in dict.fromkeys(name for _, row in rows for name in row):
        for cell in _readable_cells(rows, name):
            for path, value in inner_values({name: cell}):
                items = value if isinstance(value, list) else [value]
                if items and all(is_span(item, labelled=True) for item in items):
                    paths[ENTITIES + path] = None
                elif isinstance(cell, dict) and not any(isinstance(item, dict | list) for item in items):
                    paths[path] = None
    return list(paths)


def span_cells(rows: Sequence[Row], named: Sequence[NamedColumn]) -> dict[NamedColumn, list[Any]]:
    """The cells of each column that a flag names for its labels or positions, and that holds spans."""
    columns = {}
    for each in named:
        if each.flag in _MAY_NAME_SPANS and holds_spans(list(_readable_cells(rows, each.key)), each):
            columns[each] = decoded(rows, each.key)
    return columns


def _readable_cells(rows: Sequence[Row], name: str) -> Iterator[Any]:
    """The nested cells that can be read. Nobody has asked for them yet, so a fault must not stop the study."""
    for row in rows:
        if _may_be_nested(row[1].get(name)):
            with suppress(AmnesicError):
                yield from decoded([row], name)


def _may_be_nested(cell: object) -> bool:
    if isinstance(cell, list | tuple):
        return not cell or isinstance(to_python(cell[0]), Mapping | list | tuple)
    return isinstance(cell, Mapping | Unusable) or (isinstance(cell, str) and _LOOKS_NESTED.match(cell) is not None)


def with_decoded(rows: Sequence[Row], names: Collection[str]) -> list[Row]:
    """The rows with those columns `decoded`."""
    columns = {name: decoded(rows, name) for name in names}
    return [(place, {**row, **{key: x[i] for key, x in columns.items()}}) for i, (place, row) in enumerate(rows)]
