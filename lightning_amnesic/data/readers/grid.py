"""A grid of cells, from a CSV file or a sheet: finding its header, and naming its rows. Cells stay text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from lightning_amnesic.data.limits import LONG_SENTENCE_WORDS, MAX_COLUMNS
from lightning_amnesic.data.readers import rows
from lightning_amnesic.data.readers.keys import Row
from lightning_amnesic.data.readers.listcells import with_lists
from lightning_amnesic.data.record import column_key
from lightning_amnesic.data.source import TEXT, Source
from lightning_amnesic.data.tags import is_tag
from lightning_amnesic.errors import AmnesicError, require

SEARCHED_ROWS = 30
NO_HEADER = "If it has no header, add --data.header false: its columns are then column1, column2 and so on."

Grid = list[tuple[int, list[str]]]
Rank = tuple[bool, bool, bool, int]


def headers(table: Sequence[Sequence[str]], source: Source) -> Iterator[tuple[Rank, int]]:
    """The index of each row that names the text column. The highest rank is the header, and rows above it a title."""
    texts = set(rows.text_columns(source))
    asked = {column_key(name) for name in (source.property, source.target, *source.sentence_keys) if name}
    for index, names in enumerate(table):
        keys = {column_key(name) for name in names} - {""}
        if not keys & texts or _is_tagged(names, table[index + 1 :]):
            continue
        # After a full row, this is more likely the word "text" than a header.
        if len(keys) > 1 and not keys & asked and any(sum(map(bool, row)) >= len(keys) for row in table[:index]):
            continue
        widths = Counter(len(row) for row in table[index + 1 :]).most_common(1)
        yield (len(keys) > 1, bool(keys & asked), not widths or widths[0][0] == len(names), -index), index


def _is_tagged(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a cell is a tag, as most below it are. Then the row is data. POS is a tag too, but more often a name."""
    for index, cell in enumerate(row):
        tags = [is_tag(other[index]) for other in below if index < len(other)]
        if is_tag(cell) and cell != "POS" and 2 * sum(tags) >= len(tags):
            return True
    return False


def no_header(place: str, first_row: Sequence[str], source: Source, more: str = "") -> AmnesicError:
    return AmnesicError(f"{rows.no_text_column(place, first_row, source)} {NO_HEADER}{more}")


def numbered_names(width: int) -> list[str]:
    return [f"column{number}" for number in range(1, width + 1)]


def trimmed(cells: list[str], width: int = 0) -> list[str]:
    last = max((index for index, cell in enumerate(cells) if cell), default=-1)
    return cells[: max(width, last + 1)]


def named_rows(
    names: list[str], body: Grid, source: Source, where: str, place: Callable[[int], str], too_many: str
) -> list[Row]:
    """`too_many` is the remedy for a row with more cells than there are `names`."""
    width = len(names)
    require(width <= MAX_COLUMNS, f"{where} is past the limit of {MAX_COLUMNS:,} columns. Keep only those you need.")
    result: list[Row] = []
    paragraphs = []
    paragraph = 1
    for number, raw in body:
        cells = trimmed([cell.strip(" \x1a") for cell in raw], width)
        # Joined files repeat their header.
        if not any(cells) or cells == names:
            paragraph += 1
            continue
        if len(cells) != width:
            remedy = "Give every column a cell, even an empty one." if len(cells) < width else too_many
            raise AmnesicError(f"{place(number)}: expected {width} columns, found {len(cells)}. {remedy}")
        result.append((place(number), rows.keyed(zip(names, cells, strict=True))))
        paragraphs.append(paragraph)
    require(result, f"{where} has a header and no rows. Add the sentences below it.")
    if len(set(paragraphs)) > 1 and _blank_rows_end_sentences(result, source):
        require(
            source.level or median(Counter(paragraphs).values()) <= LONG_SENTENCE_WORDS,
            f"{where} has a word in each row, and few empty rows. If each row is a text, add --data.level text. If the "
            "empty rows end sentences, add --data.level word.",
        )
        return [(at, {**row, "sentence_id": n}) for (at, row), n in zip(result, paragraphs, strict=True)]
    return with_lists(result)


def _blank_rows_end_sentences(table: Sequence[Row], source: Source) -> bool:
    """They do in a table of words with no sentence ids. Elsewhere they mean nothing."""
    names = table[0][1]
    text = rows.find_text_column(table, names, source)
    return (
        text is not None
        and source.level != TEXT
        and (text in rows.WORD_COLUMNS or len(source.named_texts) == 1)
        and not source.sentence_column
        and not rows.find_sentence_column(table, names, text)
        and not any(name in names for name in ("text", "sentence"))
        and rows.has_a_word_in_each_row(table, text)
    )
