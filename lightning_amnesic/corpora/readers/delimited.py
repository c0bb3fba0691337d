"""CSV and TSV with a header. Cells stay text, so `007` and `NA` are never converted."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from lightning_amnesic.corpora.limits import MAX_COLUMNS
from lightning_amnesic.corpora.readers import rows
from lightning_amnesic.corpora.readers.listcells import with_lists
from lightning_amnesic.corpora.record import Record, column_key
from lightning_amnesic.corpora.source import Source
from lightning_amnesic.corpora.tags import is_tag
from lightning_amnesic.corpora.textfile import TextFile
from lightning_amnesic.errors import AmnesicError

_DELIMITERS = "\t,;|"
_SEARCHED_LINES = 30
_QUOTING = 'Put a field that holds the delimiter or " inside quotation marks, and double each " in it.'

_Lines = Sequence[tuple[int, str]]
_Table = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]


def read(file: TextFile, source: Source) -> Iterator[Record]:
    head = list(islice(((number, line) for number, line in file.lines() if _has_content(line)), _SEARCHED_LINES))
    if not head:
        return iter(())
    header = find_header(head, source)
    if header is None:
        number, line = head[0]
        names = max((_split(line, delimiter) for delimiter in _DELIMITERS), key=len)
        raise rows.no_text_column(file.place(number), names, source)
    if len(header.names) > MAX_COLUMNS:
        raise file.error(header.line, f"past the limit of {MAX_COLUMNS:,} columns. Keep only those you need.")
    body = [(number, line.rstrip(" ")) for number, line in file.lines() if number > header.line]
    return rows.records(_rows(file, header, _cells(file, header, body), source), source, str(file.path))


def find_header(head: _Lines, source: Source) -> Header | None:
    """The first line that names the text column, below any title."""
    texts = set(rows.text_columns(source))
    asked = {column_key(name) for name in (source.property, source.target, source.sentence_column) if name}
    found: list[tuple[tuple[bool, bool, bool, int], Header]] = []
    for delimiter in _DELIMITERS:
        table = [_split(line, delimiter) for _, line in head]
        for index, names in enumerate(table):
            keys = {column_key(name) for name in names} - {""}
            if not keys & texts or _is_tagged(names, table[index + 1 :]):
                continue
            # After a full row, this is more likely the word "text" than a header.
            if len(keys) > 1 and not keys & asked and any(sum(map(bool, row)) >= len(keys) for row in table[:index]):
                continue
            widths = Counter(len(row) for row in table[index + 1 :]).most_common(1)
            fits = not widths or widths[0][0] == len(names)
            found.append(
                ((len(keys) > 1, bool(keys & asked), fits, -index), Header(head[index][0], delimiter, _trimmed(names)))
            )
    return max(found, key=lambda item: item[0])[1] if found else None


def _is_tagged(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a cell is a tag, as most below it are. Then the row is data. POS is a tag too, but more often a name."""
    for index, cell in enumerate(row):
        tags = [is_tag(other[index]) for other in below if index < len(other)]
        if is_tag(cell) and cell != "POS" and 2 * sum(tags) >= len(tags):
            return True
    return False


def _has_content(line: str) -> bool:
    return bool(line.strip(f' "\x1a{_DELIMITERS}'))


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _trimmed(cells: list[str], width: int = 0) -> list[str]:
    last = max((index for index, cell in enumerate(cells) if cell), default=-1)
    return cells[: max(width, last + 1)]


def _cells(file: TextFile, header: Header, body: _Lines) -> _Table:
    """Split the lines, deciding for the whole file whether `"` quotes a field or is ordinary text.

    Tab-separated files seldom use quoting. Read as if they did, one `"` swallows every row up to the next.
    """
    width = len(header.names)
    literal = [(number, line.split(header.delimiter)) for number, line in body]
    if any(any(cells) and len(_trimmed(cells, width)) != width for _, cells in literal):
        return _quoted_cells(file, header.delimiter, body)
    quotes = [cell for _, cells in literal for cell in cells if '"' in cell]
    if header.delimiter == "\t":
        is_literal = not all(map(_is_quoted, quotes))
    else:
        # A lone mark is a word only if its line is no standard row: `a,",",` is a quoted comma and an empty cell.
        lone = (line for _, line in body if '"' in (cell.strip(" ") for cell in line.split(header.delimiter)))
        is_literal = any(line.count('"') % 2 or len(_split(line, header.delimiter)) < width for line in lone)
    return literal if is_literal else _quoted_cells(file, header.delimiter, body)


def _is_quoted(cell: str) -> bool:
    cell = cell.strip(" ")
    return len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")


def _quoted_cells(file: TextFile, delimiter: str, body: _Lines) -> _Table:
    reader = csv.reader((line + "\n" for _, line in body), delimiter=delimiter, skipinitialspace=True, strict=True)
    table: _Table = []
    start = 0
    try:
        for cells in reader:
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("a quotation mark runs on into the next row")
            table.append((body[start][0], cells))
            start = reader.line_num
    except csv.Error as error:
        reason = str(error).replace("\t", "tab")
        raise file.error(body[start][0], f"this row cannot be split ({reason}). {_QUOTING}") from error
    return table


def _rows(file: TextFile, header: Header, table: _Table, source: Source) -> list[rows.Row]:
    width = len(header.names)
    result: list[rows.Row] = []
    paragraphs = []
    paragraph = 1
    for number, raw in table:
        cells = _trimmed([cell.strip(" \x1a") for cell in raw], width)
        # Joined files repeat their header.
        if not any(cells) or cells == header.names:
            paragraph += 1
            continue
        if len(cells) != width:
            remedy = "Give every column a cell, even an empty one." if len(cells) < width else _QUOTING
            raise file.error(number, f"expected {width} columns, found {len(cells)}. {remedy}")
        result.append((file.place(number), rows.keyed(zip(header.names, cells, strict=True))))
        paragraphs.append(paragraph)
    if not result:
        raise AmnesicError(f"{file.path} has a header and no rows. Add the sentences below it.")
    if len(set(paragraphs)) > 1 and _blank_rows_end_sentences(result, source):
        return [(place, {**row, "sentence_id": n}) for (place, row), n in zip(result, paragraphs, strict=True)]
    return with_lists(result)


def _blank_rows_end_sentences(table: Sequence[rows.Row], source: Source) -> bool:
    """They do in a table of words with no sentence ids. Elsewhere they mean nothing."""
    names = table[0][1]
    text = rows.find_text_column(table, names, source)
    return (
        text is not None
        and (text in rows.WORD_COLUMNS or source.text_column is not None)
        and not source.sentence_column
        and not rows.find_sentence_column(table, names, text)
        and not any(name in names for name in ("text", "sentence"))
        and rows.has_a_word_in_each_row(table, text)
    )
