"""Telling a file's format from its extension and its first lines."""

import re
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path

from lightning_amnesic.data.limits import LONG_SENTENCE_WORDS
from lightning_amnesic.data.readers.blocks import cells
from lightning_amnesic.data.readers.columns import DOCUMENT_START
from lightning_amnesic.data.readers.delimited import find_header
from lightning_amnesic.data.readers.grid import NO_HEADER, SEARCHED_ROWS
from lightning_amnesic.data.readers.ontonotes import MIN_COLUMNS
from lightning_amnesic.data.readers.trees import is_comment
from lightning_amnesic.data.record import column_key
from lightning_amnesic.data.source import FORMATS, Source
from lightning_amnesic.data.tags import is_tag
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError

# Such an extension settles the format, so that a damaged file gets its own reader's error and is not read as another.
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
_BINARY = {b"PAR1": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}
_TAGGED_WORD = re.compile(r"\S+/[^/\s]+")
_COLUMN_NAMES = {"label", "labels", "tag", "tags", "upos", "xpos", "ner", "pos"}
_JSON = re.compile(r'\s*(\{\s*"|\[\s*\{|[\[{]\s*$)')
_TREE_START = re.compile(r"\s*\((\(|\s*$|[A-Z]+\s*(\(|$))")
_LEAF = re.compile(r"\( *+[^\s()]++ ++[^\s()]++ *+\)")


def extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix.removeprefix(".")


def format_by_extension(path: Path) -> str | None:
    suffix = re.sub(r"^v\d+_", "", extension(path))
    return next((name for name, suffixes in _EXTENSIONS.items() if suffix in suffixes), None)


def detect(file: TextFile, source: Source) -> str:
    try:
        with file.path.open("rb") as stream:
            magic = stream.read(4)
    except OSError as error:
        raise AmnesicError(f"{file.path}: {error.strerror}. Check the path and its permissions.") from error
    if magic in _BINARY:
        return _BINARY[magic]
    if source.labels:
        return "text"
    # A sheet that was exported as text is often still named .xls.
    found = format_by_extension(file.path)
    found = _by_content(file, source) if found is None or extension(file.path) == "xls" else found
    if found is None:
        raise AmnesicError(
            f"Cannot tell the format of {file.path}. Set --data.format to one of: {', '.join(FORMATS)} "
            "(text is a sentence on each line). If its labels are in another file, name that in --data.labels or "
            f"--data.dev_labels. If they are beside the text, it is a table. {NO_HEADER}"
        )
    return found


def _by_content(file: TextFile, source: Source) -> str | None:
    head = list(islice(((number, line) for number, line in file.lines() if line.strip()), LONG_SENTENCE_WORDS))
    if not head:
        raise AmnesicError(f"{file.path} is empty. Give a file with sentences in it.")
    comments = [line for _, line in head if is_comment(line)]
    lines = [line for _, line in head if not is_comment(line) and not line.startswith(DOCUMENT_START)]
    if any("global.columns" in line for line in comments):
        return "conllu"
    if not lines:
        return None
    if _JSON.match(lines[0]):
        return "jsonl"
    if lines[0].lstrip().startswith("(") and (_TREE_START.match(lines[0]) or any(map(_LEAF.search, lines))):
        return "trees"
    table, tabs = [cells(line) for line in lines], _most(["\t" in line.strip() for line in lines])
    if _most([len(row) >= MIN_COLUMNS - 1 and (row[1] + row[2]).isdecimal() and _is_parse(row[5]) for row in table]):
        return "ontonotes"
    header = find_header(head[:SEARCHED_ROWS], source)
    if (header is not None and len(header.names) > 1) or (source.header is False and source.text_column):
        return "csv"
    if _most([bool(_TAGGED_WORD.fullmatch(word)) for line in lines for word in line.split()]):
        raise AmnesicError(f"{file.path} looks like words with tags after a slash. If it is, add --data.format tagged.")
    spaced = head[-1][0] - head[0][0] >= len(head)
    numbered = _most([len(row) >= 8 and row[0][:1].isdecimal() and _is_head(row[6]) for row in table])
    # A table whose text column we cannot name goes to the reader that says so.
    if tabs and not (numbered and spaced) and _has_texts(table, spaced):
        return "csv"
    if numbered:
        return "conllu"
    quoted = _most([len(row[0]) > 2 and row[0][0] == row[0][-1] == '"' for row in table])
    if tabs and (quoted or _looks_like_header(table[0], source)):
        return "csv"
    if not _is_columns(table, regular=tabs or extension(file.path) == "conll", spaced=spaced):
        is_table = extension(file.path) == "tsv" or source.header is not None or (header and header.line == head[0][0])
        return "csv" if is_table else None
    if len(head) == LONG_SENTENCE_WORDS and not spaced:
        raise AmnesicError(
            f"{file.path} has no empty line in its first {len(head)}. If they are the words of one sentence, add "
            "--data.format columns. If each is a text, add --data.header false and --data.text_column."
        )
    return "columns"


def _has_texts(table: Sequence[Sequence[str]], spaced: bool) -> bool:
    """Between empty lines, rows are more likely words, and a later cell such as `nom pl` their label."""
    columns = enumerate(zip_longest(*table, fillvalue=""))
    return any(_most([cell.count(" ") > (spaced and at > 1) for cell in column]) for at, column in columns)


def _is_parse(cell: str) -> bool:
    return "*" in cell or cell == "-"


def _most(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _is_head(cell: str) -> bool:
    return cell == "_" or cell.isdecimal()


def _looks_like_header(row: Sequence[str], source: Source) -> bool:
    """A label column's name after the first cell. In a numbered row that may be a word, and POS is a Penn tag."""
    names = {*_COLUMN_NAMES, column_key(source.property)}
    return not row[0].isdecimal() and any(column_key(cell) in names and not is_tag(cell) for cell in row[1:])


def _is_columns(table: Sequence[Sequence[str]], *, regular: bool, spaced: bool) -> bool:
    """Prose also has words and spaces, so ask for more: tabs, known tags, or blocks of rows of one width."""
    tagged = _most([any(is_tag(cell) and cell[0].isalpha() for cell in row[1:]) for row in table])
    widths = {len(row) for row in table}
    return regular or tagged or (spaced and len(table) > 2 and len(widths) == 1 and widths != {1})
