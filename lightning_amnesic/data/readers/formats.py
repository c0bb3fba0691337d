"""Which reader a file goes to. The extension decides or, where many formats share it (.txt), the first lines do."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from lightning_amnesic.data.limits import LONG_SENTENCE_WORDS
from lightning_amnesic.data.readers import (
    columns,
    conllu,
    delimited,
    huggingface,
    jsonl,
    ontonotes,
    plain,
    trees,
    workbook,
)
from lightning_amnesic.data.readers.blocks import cells
from lightning_amnesic.data.readers.header import NO_HEADER
from lightning_amnesic.data.record import Record, column_key, most
from lightning_amnesic.data.source import FORMATS, Source
from lightning_amnesic.data.tags import is_tag
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError, require

READERS: dict[str, Callable[[TextFile, Source], Iterator[Record]]] = {
    "conllu": conllu.read,
    "ontonotes": ontonotes.read,
    "trees": trees.read,
    "columns": columns.read,
    "jsonl": jsonl.read,
    "csv": delimited.read,
    "excel": workbook.read,
    "text": plain.read,
    "tagged": plain.read_tagged,
    "parquet": huggingface.read_parquet,
}
# These settle the format, so that a damaged file gets its own reader's error and is not read as another format.
_EXTENSIONS = {
    "conllu": ("conllu", "conllup", "conllx"),
    "ontonotes": ("gold_conll", "auto_conll"),
    "trees": ("ptb", "mrg", "tree", "trees", "parse"),
    "columns": ("iob", "iob1", "iob2", "bio", "bioes"),
    "jsonl": ("jsonl", "ndjson"),
    "csv": ("csv",),
    "excel": ("xlsx", "xlsm", "xlsb", "xls", "ods"),
    "parquet": ("parquet",),
}
_LABEL_COLUMNS = {"label", "labels", "tag", "tags", "upos", "xpos", "ner", "pos"}


def read_files(paths: Sequence[Path], source: Source) -> tuple[str, list[Record]]:
    """The format of these files, which must be the same for all, and their records in order."""
    files = [TextFile(path, source.encoding) for path in paths]
    format = source.format or format_of(files[0], source)
    return format, conllu.with_entities([record for file in files for record in READERS[format](file, source)])


def extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix.removeprefix(".")


def format_by_extension(path: Path) -> str | None:
    suffix = re.sub(r"^v\d+_", "", extension(path))  # OntoNotes has .v4_gold_conll
    return next((name for name, suffixes in _EXTENSIONS.items() if suffix in suffixes), None)


def format_of(file: TextFile, source: Source) -> str:
    if format := "text" if source.labels else format_by_extension(file.path) or _format_by_content(file, source):
        return format
    if source.substitute is not None:  # word lists need no labels, so a text on each line will do
        return "text"
    raise AmnesicError(
        f"Cannot tell the format of {file.path}. Set --data.format to one of: {', '.join(FORMATS)}. For words with "
        "tags after a slash, that is --data.format tagged. If the labels are in another file, name it in "
        f"--data.labels or --data.dev_labels. If they are beside the text, it is a table. {NO_HEADER}"
    )


def _format_by_content(file: TextFile, source: Source) -> str | None:
    head = list(islice(((number, line) for number, line in file.lines() if line.strip()), LONG_SENTENCE_WORDS))
    require(head, f"{file.path} is empty. Give a file with sentences in it.")
    if any(trees.is_comment(line) and "global.columns" in line for _, line in head):
        return "conllu"
    lines = [line for _, line in head if not trees.is_comment(line) and not line.startswith(columns.DOCUMENT_START)]
    if not lines:
        return None
    rows = [cells(line) for line in lines]
    if jsonl.begins_json(lines[0]):
        return "jsonl"
    if trees.begins_tree(lines):
        return "trees"
    if most(map(ontonotes.is_row, rows)):
        return "ontonotes"
    if delimited.has_header(head, source) or (source.header is False and source.text_column):
        return "csv"

    # What is left has a word on each line, or is a table whose reader will ask for the name of the text column.
    has_tabs = most("\t" in line.strip() for line in lines)
    has_blank_lines = head[-1][0] - head[0][0] >= len(head)
    has_texts = has_tabs and _has_texts(rows, has_blank_lines)
    if most(map(conllu.is_row, rows)) and (has_blank_lines or not has_texts):
        return "conllu"
    if has_texts or (has_tabs and _has_quotes_or_header(rows, source)):
        return "csv"
    if not (has_tabs or extension(file.path) == "conll" or _has_a_word_on_each_line(rows, has_blank_lines)):
        return "csv" if extension(file.path) == "tsv" or source.header is not None else None
    require(
        has_blank_lines or len(head) < LONG_SENTENCE_WORDS,
        f"{file.path} has no empty line in its first {len(head)}. If they are the words of one sentence, add "
        "--data.format columns. If each is a text, add --data.header false and --data.text_column.",
    )
    return "columns"


def _has_a_word_on_each_line(rows: Sequence[Sequence[str]], has_blank_lines: bool) -> bool:
    """Prose also has words and spaces, so ask for more: known tags, or blocks of rows of one width."""
    has_tags = most(any(is_tag(cell) and cell[0].isalpha() for cell in row[1:]) for row in rows)
    return has_tags or (has_blank_lines and len(rows) > 2 and len(set(map(len, rows))) == 1 and len(rows[0]) > 1)


def _has_texts(rows: Sequence[Sequence[str]], has_blank_lines: bool) -> bool:
    """Whether a column holds running text. Between blank lines, a late cell such as `nom pl` is a word's label."""
    return any(
        most(cell.count(" ") > (has_blank_lines and index > 1) for cell in column)
        for index, column in enumerate(zip_longest(*rows, fillvalue=""))
    )


def _has_quotes_or_header(rows: Sequence[Sequence[str]], source: Source) -> bool:
    """The `columns` reader would take either for part of the text."""
    if most(len(row[0]) > 2 and row[0][0] == row[0][-1] == '"' for row in rows):
        return True
    # In a numbered row, such a name may be the word. POS is a Penn tag.
    names, first = {*_LABEL_COLUMNS, column_key(source.property)}, rows[0]
    return not first[0].isdecimal() and any(column_key(cell) in names and not is_tag(cell) for cell in first[1:])
