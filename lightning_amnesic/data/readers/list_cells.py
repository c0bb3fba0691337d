"""Cells that hold a list, such as a label for each word: `['DET', 'NOUN']`, `['DET' 'NOUN']` or `DET NOUN`."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lightning_amnesic.data.record import AmbiguousCell, Column, Row, Unusable, clean_label, most
from lightning_amnesic.data.source import TEXT, WORD
from lightning_amnesic.data.tags import is_tag

_VALUE = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d++(?:\.\d*+)?+(?:e[+-]?\d++)?+|True|False"""
_NO_VALUE = "None|nan|NaN|<NA>"
# NumPy 2 writes each item of a list with its type, as np.float64(1.0).
_ITEM = rf"(?:np\.(?:\w++\()?+)?+({_VALUE}|{_NO_VALUE})_?+\)?+"
_ITEMS = re.compile(_ITEM)
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})(?:[\s,]++|(?=\])))*+\]")
_NOT_A_LIST = Unusable("holds lists in other rows, but not here. Write it as ['a', 'b'].")
_BAD_LIST = "which looks like a list but is none that Python or JSON would write. Write it whole, as ['a', 'b']."
_TEXT_OR_WORDS = (
    "which could be one label for the text or a label for each word. Say which with --data.level text or "
    "--data.level word."
)
# Another tokenizer may find this share more or fewer words in a text than whitespace does.
_LENGTH_TOLERANCE = 0.25


def parse_lists(rows: Sequence[Row]) -> list[Row]:
    """Parse the columns in which most cells are lists in brackets, as pandas and `datasets` export them."""
    parsed = [dict(row) for _, row in rows]
    for name in parsed[0] if parsed else ():
        filled = [(row, cell) for row in parsed if isinstance(cell := row[name], str) and cell]
        lists = [_parse(cell) for _, cell in filled]
        if most(items is not None for items in lists):
            for (row, cell), items in zip(filled, lists, strict=True):
                row[name] = replace(_NOT_A_LIST, text=cell) if items is None else items
    return [(place, row) for (place, _), row in zip(rows, parsed, strict=True)]


def _parse(cell: str) -> list[object] | None:
    if not cell.startswith("["):
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        if not _LIST.fullmatch(cell):
            return _messages(cell)
    try:
        # An item at a time, since Python would join strings that have no comma between them.
        with warnings.catch_warnings(action="ignore"):
            return [None if re.fullmatch(_NO_VALUE, item) else ast.literal_eval(item) for item in _ITEMS.findall(cell)]
    except (ValueError, SyntaxError):
        return None


def _messages(cell: str) -> list[object] | None:
    """A chat, as pandas writes a list of dictionaries."""
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return list(ast.literal_eval(cell)) if cell.startswith("[{") else None
    return None


def split_word_labels(
    cells: list[Column | Unusable], texts: Sequence[Sequence[str]], level: str | None, is_property: bool
) -> list[Column | Unusable]:
    """Split a column's cells at spaces if they label words, as `DET NOUN` does, and not texts, as `very good` does.

    The whole column decides, so that a row with too few labels is an error and not a class of its own. `level` is
    `--data.level`. It always decides for the property's column, and for another only if the cells leave a doubt.
    """
    pairs = zip(cells, texts, strict=True)
    filled = [(cell.strip(), len(words)) for cell, words in pairs if isinstance(cell, str) and clean_label(cell)]
    if not (is_property and level == TEXT) and most(cell[0] + cell[-1] == "[]" and " " in cell for cell, _ in filled):
        return _ambiguous(cells, _BAD_LIST)
    if not (is_property and level):
        level = _evident_level([(cell.split(), length) for cell, length in filled if length > 1]) or level
    if level == WORD:
        return [(cell.split() if clean_label(cell) else None) if isinstance(cell, str) else cell for cell in cells]
    return cells if level else _ambiguous(cells, _TEXT_OR_WORDS)


def _evident_level(cells: Sequence[tuple[list[str], int]]) -> str | None:
    """From each cell's parts and its text's length in words. None if they leave a doubt."""
    if most(len(parts) > 1 and all(map(is_tag, parts)) for parts, _ in cells):
        return WORD
    if most(len(parts) == length and "_" in parts for parts, length in cells):
        return WORD
    matching = [length for parts, length in cells if len(parts) == length]
    if 2 * len(matching) > len(cells):
        # Texts that all have two words match `very good` by chance.
        return WORD if len(set(matching)) > 1 else None
    # Labels that were made for other tokens, with punctuation split off, come close to the length but miss it.
    close = [
        len(parts)
        for parts, length in cells
        if len(parts) > 1 and abs(len(parts) - length) <= 1 + _LENGTH_TOLERANCE * length
    ]
    return None if 2 * len(close) > len(cells) and max(close) > 3 else TEXT


def _ambiguous(cells: list[Column | Unusable], reason: str) -> list[Column | Unusable]:
    return [AmbiguousCell.of(cell, reason) if isinstance(cell, str) and " " in cell.strip() else cell for cell in cells]
