"""A grid of cells, from a CSV file or a sheet: finding its header, and giving each cell its column's name."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from lightning_amnesic.data.limits import LONG_SENTENCE_WORDS, MAX_COLUMNS
from lightning_amnesic.data.readers import table
from lightning_amnesic.data.readers.list_cells import parse_lists
from lightning_amnesic.data.record import Row, by_name, column_key
from lightning_amnesic.data.source import TEXT, Source
from lightning_amnesic.data.tags import is_tag
from lightning_amnesic.data.textfile import END_OF_FILE
from lightning_amnesic.errors import AmnesicError, require

SEARCHED_ROWS = 30
NO_HEADER = "If it has no header, add --data.header false: its columns are then column1, column2 and so on."

Grid = list[tuple[int, list[str]]]
"""Each row's number in the file, and its cells."""


def candidates(rows: Sequence[Sequence[str]], source: Source) -> Iterator[tuple[tuple[int, ...], int]]:
    """A rank and an index for each row that names the text column.

    The row of highest rank is the header. A title above it, such as "Text, by mood", can name the column too.
    """
    text_names = table.text_holders(source)
    wanted = {column_key(name) for name in (source.property, source.target, *source.sentence_columns) if name}
    for index, row in enumerate(rows):
        names, below = {column_key(cell) for cell in row} - {""}, rows[index + 1 :]
        if not names & text_names or _holds_a_tag(row, below):
            continue
        # Below a full row, this is more likely the word "text" than a header.
        if len(names) > 1 and not names & wanted and any(sum(map(bool, above)) >= len(names) for above in rows[:index]):
            continue
        has_usual_width = not below or Counter(map(len, below)).most_common(1)[0][0] == len(row)
        yield (len(names) > 1, bool(names & wanted), has_usual_width, -index), index


def _holds_a_tag(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a cell is a tag, as most below it are. Then the row is data. POS is a tag too, but more often a name."""
    for index, cell in enumerate(row):
        are_tags = [is_tag(other[index]) for other in below if index < len(other)]
        if is_tag(cell) and cell != "POS" and 2 * sum(are_tags) >= len(are_tags):
            return True
    return False


def no_header(place: str, first_row: Sequence[str], source: Source, hint: str) -> AmnesicError:
    return AmnesicError(f"{table.no_text_column(place, first_row, source)} {NO_HEADER}{hint}")


def numbered_names(width: int) -> list[str]:
    return [f"column{number}" for number in range(1, width + 1)]


def trimmed(cells: list[str], width: int = 0) -> list[str]:
    """The cells without the empty ones at the end, but at least `width` of them."""
    last = max((index for index, cell in enumerate(cells) if cell), default=-1)
    return cells[: max(width, last + 1)]


def named_rows(
    names: list[str], body: Grid, source: Source, where: str, place: Callable[[int], str], long_row_remedy: str
) -> list[Row]:
    """The rows below a header with these `names`. Cells stay text, so that 007 does not become 7."""
    width = len(names)
    require(width <= MAX_COLUMNS, f"{where} is past the limit of {MAX_COLUMNS:,} columns. Keep only those you need.")
    rows: list[Row] = []
    block, blocks = 1, []
    for number, padded in body:
        cells = trimmed([cell.strip(" " + END_OF_FILE) for cell in padded], width)
        # Joined files repeat their header.
        if not any(cells) or cells == names:
            block += 1
            continue
        if len(cells) != width:
            remedy = "Give every column a cell, even an empty one." if len(cells) < width else long_row_remedy
            raise AmnesicError(f"{place(number)}: expected {width} columns, found {len(cells)}. {remedy}")
        rows.append((place(number), by_name(zip(names, cells, strict=True))))
        blocks.append(block)
    require(rows, f"{where} has a header and no rows. Add the sentences below it.")
    if len(set(blocks)) > 1 and _blank_rows_end_sentences(rows, source):
        require(
            source.level or median(Counter(blocks).values()) <= LONG_SENTENCE_WORDS,
            f"{where} has a word in each row, and few empty rows. If each row is a text, add --data.level text. If the "
            "empty rows end sentences, add --data.level word.",
        )
        return [(at, {**row, "sentence_id": block}) for (at, row), block in zip(rows, blocks, strict=True)]
    return parse_lists(rows)


def _blank_rows_end_sentences(rows: Sequence[Row], source: Source) -> bool:
    """They do in a table of words with no sentence ids. Elsewhere they mean nothing."""
    names = rows[0][1]
    text = table.find_text_column(rows, names, source)
    return (
        text is not None
        and source.level != TEXT
        and (text in table.WORD_COLUMNS or len(source.text_columns) == 1)
        and not source.sentence_column
        and not table.find_sentence_column(rows, names, text)
        and not any(name in names for name in table.TEXT_COLUMNS)
        and table.has_a_word_in_each_row(rows, text)
    )
