"""CSV and TSV: which mark separates the cells, and whether `"` quotes them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from lightning_amnesic.data.readers import grid, rows
from lightning_amnesic.data.readers.grid import Grid, trimmed
from lightning_amnesic.data.record import Record, column_key, listed
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile

_DELIMITERS = "\t,;|"
_FASTTEXT = "__label__"
_QUOTING = 'Put a field that holds the delimiter or " inside quotation marks, and double each " in it.'

_Lines = Sequence[tuple[int, str]]


@dataclass(frozen=True)
class Header:
    """`line` is 0 if the table has none."""

    line: int
    delimiter: str
    names: list[str]


def read(file: TextFile, source: Source) -> Iterator[Record]:
    head = list(islice(((number, line) for number, line in file.lines() if _has_content(line)), grid.SEARCHED_ROWS))
    if not head:
        return iter(())
    header = _unnamed(file, head, source) if source.header is False else find_header(head, source)
    if header is None:
        number, line = head[0]
        names = _split(line, source.mark or ("\t" if "\t" in line else max(_DELIMITERS, key=line.count)))
        words = " If it has a word on each line, add --data.format columns." * (not source.format and "\t" in line)
        raise grid.no_header(file.place(number), names, source, words)
    body = [(number, line.rstrip(" ")) for number, line in file.lines() if number > header.line]
    table = _spaced_cells(file, header, body) if _ends_in_text(header, head, source) else _cells(file, header, body)
    remedy = _QUOTING + " Check --data.delimiter too." * (source.header is False)
    named = grid.named_rows(header.names, table, source, str(file.path), file.place, remedy)
    return rows.records(named, source, str(file.path))


def find_header(head: _Lines, source: Source) -> Header | None:
    """The first line that names the text column, below any title."""
    found: list[tuple[grid.Rank, Header]] = []
    for delimiter in source.mark or _DELIMITERS:
        table = [_split(line, delimiter) for _, line in head]
        found += [(rank, Header(head[i][0], delimiter, trimmed(table[i]))) for rank, i in grid.headers(table, source)]
    return max(found, key=lambda item: item[0])[1] if found else None


def _unnamed(file: TextFile, head: _Lines, source: Source) -> Header:
    """The columns of a table with no header. With spaces between them, the text is the rest of the line."""
    numbers = [int(match[1]) for name in source.named_texts if (match := re.fullmatch(r"(?i)column(\d{1,3})", name))]
    if not numbers:
        raise file.error(head[0][0], "a table with no header needs --data.text_column, such as column2 for its second.")
    if (source.mark == " " and not _has_quoted_cells(head)) or (
        not source.mark and all(re.match(rf"{_FASTTEXT}\S+ ", line) for _, line in head)
    ):
        return Header(0, " ", grid.numbered_names(max(numbers)))
    widths = {}
    for mark in source.mark or _DELIMITERS:
        counts = (line.count(mark) + 1 if mark == "\t" else len(_split(line, mark)) for _, line in head)
        width, times = Counter(counts).most_common(1)[0]
        if source.mark or (width > 1 and 2 * times > len(head)):
            widths[mark] = width, times
    # Running text holds no tabs, and any of the other marks.
    marks = ["\t"] if "\t" in widths else [x for x in widths if widths[x][1] == max(n for _, n in widths.values())]
    if len(marks) != 1:
        problem = f"{listed(marks)} could each separate the cells" if marks else "no mark separates most rows' cells"
        raise file.error(head[0][0], f"{problem}. Name the one that does in --data.delimiter, such as , or space.")
    return Header(0, marks[0], grid.numbered_names(widths[marks[0]][0]))


def _has_quoted_cells(head: _Lines) -> bool:
    return 2 * sum(bool(re.search(r'(^"[^" ][^"]*" )|( "[^" ][^"]*"$)', line)) for _, line in head) > len(head)


def _ends_in_text(header: Header, head: _Lines, source: Source) -> bool:
    """Whether spaces separate the cells, and the last is the rest of the line."""
    last = column_key(header.names[-1])
    return header.delimiter == " " and last in rows.text_columns(source) and not _has_quoted_cells(head)


def _spaced_cells(file: TextFile, header: Header, body: _Lines) -> Grid:
    table = [(number, line.split(maxsplit=len(header.names) - 1)) for number, line in body]
    for number, cells in table:
        if cells and cells[-1].startswith(_FASTTEXT):
            raise file.error(number, "the text is missing, or has several labels. Give each text one.")
    return table


def _has_content(line: str) -> bool:
    return bool(line.strip(f' "\x1a{_DELIMITERS}'))


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _cells(file: TextFile, header: Header, body: _Lines) -> Grid:
    """Split the lines, deciding for the whole file whether `"` quotes a field or is ordinary text.

    Tab-separated files seldom use quoting. Read as if they did, one `"` swallows every row up to the next.
    """
    width = len(header.names)
    literal = [(number, line.split(header.delimiter)) for number, line in body]
    if any(any(cells) and len(trimmed(cells, width)) != width for _, cells in literal):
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


def _quoted_cells(file: TextFile, delimiter: str, body: _Lines) -> Grid:
    reader = csv.reader((line + "\n" for _, line in body), delimiter=delimiter, skipinitialspace=True, strict=True)
    table: Grid = []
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
