"""OntoNotes in the form of the CoNLL-2012 shared task."""

import re
from collections.abc import Iterator, Sequence

from lightning_amnesic.data.readers.blocks import blocks, cells, check_word, full_row, misnumbered
from lightning_amnesic.data.readers.trees import is_unparsed, phrase_columns, plain_word
from lightning_amnesic.data.record import Record, shown
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile

_DOCUMENT, _PART, _NUMBER, _WORD, _TAG, _PARSE, _SPEAKER, _ENTITY = 0, 1, 2, 3, 4, 5, 9, 10
# A column for each predicate follows the entities, so sentences differ in width. The last is coreference.
_MIN_COLUMNS = 12

_PARSE_BIT = re.compile(r"(?:\([^()*]++)*+\*\)*|-")
_ENTITY_BIT = re.compile(r"(?:\(([^()*]+)\*?|\*)(\))?|-")

_Rows = list[tuple[int, list[str]]]


def read(file: TextFile, source: Source) -> Iterator[Record]:
    for block in blocks(file):
        lines = [(number, line) for number, line in block if not line.startswith("#")]
        if lines:
            widths = sorted(len(cells(line)) for _, line in lines)
            width = max(_MIN_COLUMNS, widths[len(widths) // 2])
            yield _record(file, [(number, full_row(file, number, line, width)) for number, line in lines])


def is_row(row: Sequence[str]) -> bool:
    """Whether these cells have the part's number, the word's number and a piece of a parse where OntoNotes does."""
    is_wide = len(row) >= _MIN_COLUMNS - 1
    return is_wide and (row[_PART] + row[_NUMBER]).isdecimal() and ("*" in row[_PARSE] or row[_PARSE] == "-")


def _record(file: TextFile, rows: _Rows) -> Record:
    for position, (number, row) in enumerate(rows):
        check_word(file, number, row[_WORD])
        if row[_NUMBER] != str(position):
            raise misnumbered(file, number, row[_NUMBER], position, first=0)
    tags = [row[_TAG] for _, row in rows]
    starts, ends = _phrases(file, rows)
    columns = phrase_columns(tags, starts, ends)
    if not starts:
        columns |= dict.fromkeys(("phrase-start", "phrase-end"))
    columns |= {"ner": _entities(file, rows), "speaker": [_dash_as_none(row[_SPEAKER]) for _, row in rows]}
    number, first = rows[0]
    return Record(
        [plain_word(row[_WORD]) for _, row in rows],
        columns,
        file.place(number),
        f"{file.path} {first[_DOCUMENT]}",
        unparsed=is_unparsed(tags) or not starts,
    )


def _dash_as_none(cell: str) -> str | None:
    return None if cell == "-" else cell


def _phrases(file: TextFile, rows: _Rows) -> tuple[set[int], set[int]]:
    """The words at which phrases start, and those at which they end."""
    depth = 0
    for number, row in rows:
        bit = row[_PARSE]
        depth += bit.count("(") - bit.count(")")
        if not _PARSE_BIT.fullmatch(bit):
            raise file.error(number, f"{shown(bit)} is not part of a parse. Column 6 must look like (NP* or *).")
        if depth < 0:
            raise file.error(number, "unbalanced brackets: the parse has one ) too many. Mend column 6.")
    if depth:
        raise file.error(rows[0][0], "unbalanced brackets: this sentence's parse is never closed. Mend column 6.")
    bits = [row[_PARSE] for _, row in rows]
    return {i for i, bit in enumerate(bits) if "(" in bit}, {i for i, bit in enumerate(bits) if ")" in bit}


def _entities(file: TextFile, rows: _Rows) -> list[str | None]:
    """The bracketed entities as IOB2 tags."""
    tags: list[str | None] = []
    current = None
    for number, row in rows:
        bit = row[_ENTITY]
        match = _ENTITY_BIT.fullmatch(bit)
        if not match:
            raise file.error(number, f"{shown(bit)} is not part of an entity. Column 11 must look like (GPE* or *).")
        opened, closed = match.groups()
        if (opened and current) or (closed and not opened and not current):
            raise file.error(number, "unbalanced brackets around an entity. Mend column 11.")
        tags.append(f"B-{opened}" if opened else f"I-{current}" if current else None if bit == "-" else "O")
        current = None if closed else opened or current
    if current:
        raise file.error(rows[-1][0], "unbalanced brackets: an entity is never closed. Mend column 11.")
    return tags
