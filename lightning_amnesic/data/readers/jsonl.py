"""JSON Lines, or one JSON array of the same objects."""

import json
import re
from collections.abc import Iterator
from itertools import chain

from lightning_amnesic.data.readers import table
from lightning_amnesic.data.record import Record, Row
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{|[\[{]\s*$)')
_REMEDY = 'Write one object on each line, such as {"text": "...", "label": "..."}.'


def read(file: TextFile, source: Source) -> Iterator[Record]:
    return table.records(_objects(file), source, str(file.path))


def begins_json(line: str) -> bool:
    return _JSON_START.match(line) is not None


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
        if is_first and line.lstrip().startswith("["):
            array = _parse(file, number, "\n".join(chain([line], (text for _, text in lines))))
            assert isinstance(array, list)
            yield from ((f"{file.path}, item {index}", item) for index, item in enumerate(array, 1))
        else:
            yield file.place(number), _parse(file, number, line)
        is_first = False


def _parse(file: TextFile, number: int, text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=table.by_name)
    except json.JSONDecodeError as error:
        problem = f"not JSON ({error.msg.removesuffix(' at')} at character {error.colno})"
        raise file.error(number + error.lineno - 1, f"{problem}. {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise file.error(number, f"this JSON is nested too deeply, or has too long a number. {_REMEDY}") from error
