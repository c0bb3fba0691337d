"""JSON Lines, one JSON array of the same objects, or one object that holds such an array."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain

from lightning_amnesic.data.readers import table
from lightning_amnesic.data.readers.inner_rows import lists_of_objects, rows_at
from lightning_amnesic.data.readers.spans import is_span
from lightning_amnesic.data.record import Record, Row, by_name, listed
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{|[\[{]\s*$)')
_REMEDY = 'Write one object on each line, such as {"text": "...", "label": "..."}.'


def read(file: TextFile, source: Source) -> Iterator[Record]:
    rows = list(_objects(file))
    if len(rows) == 1 and not source.rows and (path := _path_of_rows(file, rows[0][1], source)):
        rows = rows_at([(str(file.path), rows[0][1])], path)
    return table.records(rows, source, str(file.path))


def begins_json(line: str) -> bool:
    return _JSON_START.match(line) is not None


def _path_of_rows(file: TextFile, only: Mapping[str, object], source: Source) -> str | None:
    """Where a file's only object keeps the rows. None if it is a row itself, as in a folder with a file for each."""
    texts = table.text_holders(source)
    lists = {
        path: items
        for path, items in lists_of_objects(only).items()
        if path not in texts and not any(map(is_span, items))
    }
    if list(lists) == [table.SENTENCES]:  # it is one document
        return None
    if is_a_row := bool(texts & {*only}):
        lists = {path: x for path, x in lists.items() if any(isinstance(row, dict) and texts & {*row} for row in x)}
    if len(lists) + is_a_row > 1:
        itself = ", or give @ if the object is one row" * is_a_row
        raise AmnesicError(
            f"{file.path}: the rows could be under {listed(list(lists))}. Name the right key in --data.rows, as in "
            f"--data.rows {next(iter(lists))}{itself}. For the evaluation data, the flag is --data.dev_rows."
        )
    return next(iter(lists), None)


def _objects(file: TextFile) -> Iterator[Row]:
    for place, value in _values(file):
        if not isinstance(value, dict):
            raise AmnesicError(f"{place}: this is not a JSON object. {_REMEDY}")
        if value:
            yield place, value


def _values(file: TextFile) -> Iterator[tuple[str, object]]:
    lines = file.lines()
    is_first = True
    for number, line in lines:
        if not line.strip():
            continue
        # A line of JSON Lines is a whole object, so one that is left open begins a value that fills the file.
        if is_first and (line.lstrip().startswith("[") or line.rstrip().endswith(("{", "[", ",", ":"))):
            value = _parse(file, number, "\n".join(chain([line], (text for _, text in lines))))
            if isinstance(value, list):
                yield from ((f"{file.path}, item {index}", item) for index, item in enumerate(value, 1))
            else:
                yield str(file.path), value
        else:
            yield file.place(number), _parse(file, number, line)
        is_first = False


def _parse(file: TextFile, number: int, text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=by_name)
    except json.JSONDecodeError as error:
        problem = f"not JSON ({error.msg.removesuffix(' at')} at character {error.colno})"
        raise file.error(number + error.lineno - 1, f"{problem}. {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise file.error(number, f"this JSON is nested too deeply, or has too long a number. {_REMEDY}") from error
