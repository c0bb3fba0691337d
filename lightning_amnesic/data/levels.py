"""Whether a cell with spaces in it, such as `very good`, is one label for its text or a label for each word."""

from collections.abc import Sequence

from lightning_amnesic.data.record import Column, Doubtful, Unusable, clean_label
from lightning_amnesic.data.source import TEXT, WORD
from lightning_amnesic.data.tags import is_tag

_TWO_READINGS = (
    "which could be one label for the text or a label for each word. Say which with --data.level text or "
    "--data.level word."
)
_NO_LIST = "which looks like a list but is none that Python or JSON would write. Write it whole, as ['a', 'b']."
_SLACK = 0.25


def at_their_level(
    cells: list[Column | Unusable], texts: Sequence[Sequence[str]], level: str | None, asked: bool = False
) -> list[Column | Unusable]:
    """A column with strings such as "DET NOUN VERB" split, if they label words, and `Doubtful` if they may.

    The whole column decides, so that a row with too few labels is an error and not a class of its own. `level` settles
    a doubt, and everything in the column that is `asked` for.
    """
    pairs = zip(cells, texts, strict=True)
    filled = [(cell.strip(), len(words)) for cell, words in pairs if isinstance(cell, str) and clean_label(cell)]
    if not (asked and level == TEXT) and _most([cell[0] + cell[-1] == "[]" and " " in cell for cell, _ in filled]):
        return _doubtful(cells, _NO_LIST)
    split = [(cell.split(), words) for cell, words in filled if words > 1]
    found = level if asked and level else _evident(split) or level
    if found == WORD:
        return [(cell.split() if clean_label(cell) else None) if isinstance(cell, str) else cell for cell in cells]
    return cells if found else _doubtful(cells, _TWO_READINGS)


def _evident(split: Sequence[tuple[list[str], int]]) -> str | None:
    """The level that cells' parts and their texts' lengths leave no doubt of."""
    if _most([len(parts) > 1 and all(map(is_tag, parts)) for parts, _ in split]):
        return WORD
    if _most([len(parts) == words and "_" in parts for parts, words in split]):
        return WORD
    lengths = [words for parts, words in split if len(parts) == words]
    if 2 * len(lengths) > len(split):
        return WORD if len(set(lengths)) > 1 else None
    # Labels for a text's tokens, where punctuation is not split off here, come close to its length but miss it.
    close = [len(parts) for parts, words in split if len(parts) > 1 and abs(len(parts) - words) <= 1 + _SLACK * words]
    return None if 2 * len(close) > len(split) and max(close) > 3 else TEXT


def _most(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _doubtful(cells: list[Column | Unusable], reason: str) -> list[Column | Unusable]:
    return [Doubtful.of(cell, reason) if isinstance(cell, str) and " " in cell.strip() else cell for cell in cells]
