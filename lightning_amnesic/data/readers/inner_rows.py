"""Rows that lie inside an object or inside another row, at the path of `--data.rows`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lightning_amnesic.data.paths import as_json, inner_values, keys_in, value_at
from lightning_amnesic.data.readers.nested import with_decoded
from lightning_amnesic.data.record import Row, listed, shown
from lightning_amnesic.errors import AmnesicError


def lists_of_objects(value: Mapping[str, object]) -> dict[str, list[Any]]:
    """The lists in an object that could be a table's rows, by their paths."""
    lists = {path: items for path, items in inner_values(value) if isinstance(items, list)}
    return {path: items for path, items in lists.items() if any(isinstance(item, Mapping) for item in items)}


def rows_at(outer_rows: Sequence[Row], path: str) -> list[Row]:
    """The objects that the path reaches in each of `outer_rows`.

    Each also gets the plain values of the objects around it, as a question gets its paragraph's context. Names that
    any of the rows has itself are not filled in, so that a gap stays a gap.
    """
    names = {name for _, row in outer_rows for name in row} & {*keys_in(path)}
    found: list[tuple[str, dict[str, object], Mapping[str, object]]] = []
    outer_rows = with_decoded(outer_rows, names)
    for place, outer in outer_rows:
        value = value_at(path, outer := as_json(outer), place)
        around = dict(_surroundings(outer, {}))
        for number, row in enumerate(value if isinstance(value, list) else [] if value is None else [value], 1):
            if not isinstance(row, dict):
                hint = "To go through a list of lists, end the path with []." if isinstance(row, list) else ""
                raise AmnesicError(
                    f"{place}: item {number} of {shown(path, 80)} is {shown(row)}. Each row must be an object, such as "
                    f'{{"text": "...", "label": "..."}}. {hint}'.strip()
                )
            at = place if row is outer else f"{place}, item {number} of {path}"
            found += [(at, row, around.get(id(row), {}))] if row else []
    if not found:
        place, first = outer_rows[0]
        others = listed(list(lists_of_objects(as_json(first))))
        raise AmnesicError(
            f"{place}: there are no rows at {shown(path, 80)}. Set --data.rows, or --data.dev_rows for the evaluation "
            f"data, to {f'one of {others}, or to ' * bool(others)}@ if each object is a row as it stands."
        )
    own = {name for _, row, _ in found for name in row}
    return [(at, {**{k: x for k, x in around.items() if k not in own}, **row}) for at, row, around in found]


def _surroundings(value: object, around: Mapping[str, object]) -> Iterator[tuple[int, Mapping[str, object]]]:
    """For each object in `value`, by its identity, the plain values of those that hold it. The nearest one wins."""
    if isinstance(value, dict):
        yield id(value), around
        around = {**around, **{key: item for key, item in value.items() if not isinstance(item, dict | list)}}
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(item, dict | list):
            yield from _surroundings(item, around)
