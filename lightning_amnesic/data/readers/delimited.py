"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from lightning_amnesic.data.readers import header, table
from lightning_amnesic.data.readers.header import Grid, trimmed
from lightning_amnesic.data.record import Record, column_key, listed, most
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import END_OF_FILE, TextFile

_DELIMITERS = "\t,;|"
_FASTTEXT_LABEL = "__label__"
_QUOTED_CELL = re.compile(r' *"(?:[^"]|"")*+" *')
_QUOTED_FIRST_OR_LAST_CELL = re.compile(r'(^"[^" ][^"]*" )|( "[^" ][^"]*"$)')
_HOW_TO_QUOTE = 'Put a field that holds the delimiter or " inside quotation marks, and double each " in it.'

_Lines = Sequence[tuple[int, str]]


@dataclass(frozen=True)
class _Header:
    """The names of the columns, and the number of the line that has them. It is 0 if the file has no header."""

    line: int
    delimiter: str
    names: list[str]


def read(file: TextFile, source: Source) -> Iterator[Record]:
    filled = ((number, line) for number, line in file.lines() if line.strip(f' "{END_OF_FILE}{_DELIMITERS}'))
    if not (head := list(islice(filled, header.SEARCHED_ROWS))):
        return iter(())
    top = _numbered_header(file, head, source) if source.header is False else _find_header(head, source)
    if top is None:
        number, line = head[0]
        delimiter = source.delimiter_character or ("\t" if "\t" in line else max(_DELIMITERS, key=line.count))
        hint = " If it has a word on each line, add --data.format columns." * (not source.format and "\t" in line)
        raise header.no_header(file.place(number), _split(line, delimiter), source, hint)
    body = [(number, line.rstrip(" ")) for number, line in file.lines() if number > top.line]
    ends_in_text = column_key(top.names[-1]) in table.text_column_names(source)
    if top.delimiter == " " and ends_in_text and not _has_quoted_cells(head):
        grid = _cells_then_text(file, body, len(top.names))
    else:
        grid = _cells(file, body, top.delimiter, len(top.names))
    remedy = _HOW_TO_QUOTE + " Check --data.delimiter too." * (source.header is False)
    rows = header.named_rows(top.names, grid, source, str(file.path), file.place, remedy)
    return table.records(rows, source, str(file.path))


def has_header(head: _Lines, source: Source) -> bool:
    """Whether one of a file's first lines names the text column and another."""
    top = _find_header(head[: header.SEARCHED_ROWS], source)
    return top is not None and len(top.names) > 1


def _find_header(head: _Lines, source: Source) -> _Header | None:
    """The delimiter needs no guess: it is the one that makes the text column's name a cell of its own."""
    candidates = []
    for delimiter in source.delimiter_character or _DELIMITERS:
        rows = [_split(line, delimiter) for _, line in head]
        for rank, index in header.candidates(rows, source):
            candidates.append((rank, _Header(head[index][0], delimiter, trimmed(rows[index]))))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _numbered_header(file: TextFile, head: _Lines, source: Source) -> _Header:
    """column1, column2 and so on, for a file with no header."""
    first_number, first_line = head[0]
    numbers = [int(match[1]) for name in source.text_columns if (match := re.match(r"(?i)column(\d{1,3})\b", name))]
    if not numbers:
        raise file.error(
            first_number, "a table with no header needs --data.text_column, such as column2 for its second."
        )
    delimiter = source.delimiter_character or _only_delimiter(file, head)
    if delimiter == " " and not _has_quoted_cells(head):
        width = max(numbers)
    elif delimiter == "\t":
        width = first_line.count("\t") + 1
    else:
        width = len(_rows(head, delimiter)[0])
    return _Header(0, delimiter, header.numbered_names(width))


def _only_delimiter(file: TextFile, head: _Lines) -> str:
    """The delimiter of a file with no header, if only one is possible."""
    if all(re.match(rf"{_FASTTEXT_LABEL}\S+ ", line) for _, line in head):
        return " "
    # Running text holds no tabs, but can hold any other delimiter.
    if "\t" in head[0][1]:
        return "\t"
    delimiters = [each for each in _DELIMITERS if all(len(row) > 1 for row in _rows(head, each))]
    if len(delimiters) == 1:
        return delimiters[0]
    problem = f"{listed(delimiters)} could each separate the cells" if delimiters else "no delimiter is in every row"
    raise file.error(head[0][0], f"{problem}. Name the right one in --data.delimiter, such as , or space.")


def _rows(lines: _Lines, delimiter: str) -> list[list[str]]:
    """A first look at some lines. Bad quoting is reported later, when the whole file is read."""
    try:
        return list(csv.reader((line for _, line in lines), delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [[]]


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in _rows([(1, line)], delimiter)[0]]


def _has_quoted_cells(head: _Lines) -> bool:
    """As R's `write.table` writes them, with spaces between."""
    return most(_QUOTED_FIRST_OR_LAST_CELL.search(line) for _, line in head)


def _cells_then_text(file: TextFile, body: _Lines, width: int) -> Grid:
    """Lines such as `1 a fine film`, where spaces separate the cells and the text is the rest of the line."""
    grid = [(number, line.split(maxsplit=width - 1)) for number, line in body]
    for number, cells in grid:
        if cells and cells[-1].startswith(_FASTTEXT_LABEL):
            raise file.error(number, "the text is missing, or has several labels. Give each text one.")
    return grid


def _cells(file: TextFile, body: _Lines, delimiter: str, width: int) -> Grid:
    unquoted = [(number, line.split(delimiter)) for number, line in body]
    if _quotes_are_text(unquoted, delimiter, width):
        return unquoted
    reader = csv.reader((line + "\n" for _, line in body), delimiter=delimiter, skipinitialspace=True, strict=True)
    grid: Grid = []
    start = 0
    try:
        for cells in reader:
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("a quotation mark runs on into the next row")
            grid.append((body[start][0], cells))
            start = reader.line_num
    except csv.Error as error:
        reason = str(error).replace("\t", "tab")
        raise file.error(body[start][0], f"this row cannot be split ({reason}). {_HOW_TO_QUOTE}") from error
    return grid


def _quotes_are_text(unquoted: Grid, delimiter: str, width: int) -> bool:
    """Whether the file was written with no quoting, as most TSV is. `csv` would let one `"` swallow many rows."""
    if any(any(cells) and len(trimmed(cells, width)) != width for _, cells in unquoted):
        return False
    if delimiter == "\t":
        return any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for _, cells in unquoted for cell in cells)
    # The word `"` leaves its line with an odd number of them. `a,",",` has a quoted comma and an empty cell.
    return any('"' in map(str.strip, cells) and "".join(cells).count('"') % 2 for _, cells in unquoted)
