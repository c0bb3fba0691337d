"""A word on each line with its tags, and no header: Universal NER, CoNLL-2003 and the like.

Nothing in such a file says what its columns are, so they are named for what they hold.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from lightning_amnesic.corpora.limits import MAX_COLUMNS
from lightning_amnesic.corpora.readers.blocks import Block, blocks, cells, check_word, full_row
from lightning_amnesic.corpora.record import Record, clean_label, shown
from lightning_amnesic.corpora.source import Source
from lightning_amnesic.corpora.tags import COARSE_OF_UNIVERSAL, coarse_tag, entity_type, is_entity_tag
from lightning_amnesic.corpora.textfile import TextFile

DOCUMENT_START = "-DOCSTART-"

_Rows = list[tuple[int, list[str]]]


def read(file: TextFile, source: Source) -> Iterator[Record]:
    sentences = list(_sentences(file))
    if not sentences:
        return
    numbered = _is_numbered([rows for _, rows in sentences])
    word = int(numbered)
    names = _column_names([row for _, rows in sentences for _, row in rows], numbered)
    for document, rows in sentences:
        for position, (number, row) in enumerate(rows, 1):
            check_word(file, number, row[word])
            if numbered and row[0] != str(position):
                raise file.error(
                    number,
                    f"expected word {position}, found the id {shown(row[0])}. "
                    "Number each sentence's words from 1, and end it with a blank line.",
                )
        values = list(zip(*(row for _, row in rows), strict=True))
        columns = {name: values[index] for name, index in names.items()}
        yield Record(list(values[word]), columns, file.place(rows[0][0]), document)


def _sentences(file: TextFile) -> Iterator[tuple[str, _Rows]]:
    """Each sentence's document and its numbered rows."""
    content = list(blocks(file))
    plain = [line for block in content for _, line in block if not line.startswith(("#", DOCUMENT_START))]
    if not plain:
        return
    tabs = 2 * sum("\t" in line.rstrip() for line in plain) > len(plain)
    # Rows whose last cell is empty look narrower than they are.
    widths = Counter(len(row) for line in plain if len(row := cells(line)) > 1)
    width = widths.most_common(1)[0][0] if widths else 1
    if width > MAX_COLUMNS:
        raise file.error(content[0][0][0], f"past the limit of {MAX_COLUMNS:,} columns. Check --data.format.")
    document = file.place(1)
    for block in content:
        for is_marker, lines in groupby(block, key=lambda item: _starts_document(item[1])):
            part: Block = list(lines)
            if is_marker:
                document = file.place(part[0][0])
            elif rows := [(n, full_row(file, n, line, width)) for n, line in _less_comments(part, width, tabs)]:
                yield document, rows


def _starts_document(line: str) -> bool:
    return line.startswith((DOCUMENT_START, "# newdoc"))


def _less_comments(block: Block, width: int, tabs: bool) -> Block:
    """Comments come before a sentence's first word, which may itself be `#` or a hashtag."""
    for index, (_, line) in enumerate(block):
        if not line.startswith("#"):
            return block[index:]
        row = cells(line, width)
        if len(row) == width and (("\t" in line) if tabs else "=" not in row[1:3]):
            return block[index:]
    return []


def _is_numbered(sentences: Sequence[_Rows]) -> bool:
    counted = [row[0] == str(position) for rows in sentences for position, (_, row) in enumerate(rows, 1)]
    numbers = sum(row[0].isdecimal() for rows in sentences for _, row in rows)
    return len(sentences[0][0][1]) > 1 and (2 * sum(counted) > len(counted) or numbers == len(counted) > 1)


def _column_names(rows: Sequence[list[str]], numbered: bool) -> dict[str, int]:
    indices = range(1 + numbered, len(rows[0]))
    names: dict[str, int] = {}
    # After an id, later columns hold nested or older tags. Without one, the entity tag is by custom the last.
    for index in indices if numbered else reversed(indices):
        if kind := _kind([label for row in rows if (label := clean_label(row[index]))]):
            names.setdefault(kind, index)
    if len(indices) == 1:
        names["label"] = indices[0]
    return names | {f"column{index + 1}": index for index in indices}


def _kind(labels: Sequence[str]) -> str | None:
    counts = Counter(labels)
    entities = sum(count for label, count in counts.items() if is_entity_tag(label))
    if 2 * entities > len(labels) or (counts and counts.most_common(1)[0][0] == "O"):
        return "chunk" if "NP" in map(entity_type, counts) else "ner"
    if 2 * sum(count for label, count in counts.items() if label in COARSE_OF_UNIVERSAL) > len(labels):
        return "upos"
    if 2 * sum(count for label, count in counts.items() if coarse_tag(label)) > len(labels):
        return "xpos"
    return None
