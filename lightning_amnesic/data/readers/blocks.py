"""What the formats with a word on each line share: cells, comments and blank lines between sentences."""

import re
from collections.abc import Iterator

from lightning_amnesic.data.limits import MAX_SENTENCE_WORDS
from lightning_amnesic.data.record import shown
from lightning_amnesic.data.textfile import END_OF_FILE, TextFile
from lightning_amnesic.errors import AmnesicError

Block = list[tuple[int, str]]

_SPACES = re.compile(" +")
_WIDE_SPACES = re.compile(" {2,}")


def blocks(file: TextFile) -> Iterator[Block]:
    """The runs of numbered lines between blank ones."""
    block: Block = []
    for number, line in file.lines():
        if line.strip(" \t" + END_OF_FILE):
            block.append((number, line))
            if len(block) > MAX_SENTENCE_WORDS:
                raise file.error(
                    block[0][0],
                    f"this sentence is past the limit of {MAX_SENTENCE_WORDS:,} words. End each with a blank line.",
                )
        elif block:
            yield block
            block = []
    if block:
        yield block


def cells(line: str, width: int | None = None) -> list[str]:
    """Split at tabs if there are any, so that a word can hold spaces; else at runs of spaces."""
    if "\t" in line:
        row = line.split("\t")
        if " " in line:
            row = [cell.strip(" ") for cell in row]
        while len(row) > (width or 1) and not row[-1]:
            row.pop()
        return row
    line = line.strip(" ")
    row = _SPACES.split(line)
    if width and len(row) > width and len(aligned := _WIDE_SPACES.split(line)) == width:
        return aligned
    return row


def full_row(file: TextFile, number: int, line: str, width: int) -> list[str]:
    row = cells(line, width)
    if len(row) != width:
        raise file.error(
            number, f"expected {width} columns, found {len(row)}. Separate columns by tabs; write _ for no label."
        )
    return row


def misnumbered(file: TextFile, number: int, word_id: str, expected: int, first: int = 1) -> AmnesicError:
    return file.error(
        number,
        f"expected word {expected}, found the id {shown(word_id)}. "
        f"Number each sentence's words from {first}, and end it with a blank line.",
    )


def check_word(file: TextFile, number: int, word: str) -> None:
    if not word:
        raise file.error(number, "the word is empty. Fill it in or remove the row.")
