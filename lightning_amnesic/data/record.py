"""What every reader gives: a sentence's words and all its columns. Also the helpers that work on columns."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from lightning_amnesic.data.sentence import Labels
from lightning_amnesic.data.written import Passage
from lightning_amnesic.errors import AmnesicError

Column = Labels | str | None
"""One sentence's values in a column: one for each word, one for the whole text, or none."""

Row = tuple[str, Mapping[str, object]]
"""A table's row: its file and line, for messages, and its cells by column name."""

RAW = "column:"
"""Before a name, this asks for the column of that name, with its values as they are."""

ENTITIES = "ner:"
"""Before a name, this reads the column as entity tags, or as the spans of entities."""

_RAW_PREFIX = re.compile(rf"^\s*{RAW}", re.IGNORECASE)


@dataclass(frozen=True)
class Unusable:
    """A cell that cannot give labels. That is an error only if someone asks for its column.

    Its repr goes into the corpus's digest, so a new class name or reason stops stored studies from resuming.
    `text` is the cell as a file had it, where a path may still be able to read it.
    """

    reason: str
    text: str = field(default="", compare=False, repr=False)


DUPLICATE = Unusable("is there twice. Give each column its own name.")


class AmbiguousCell(str):
    """A cell that can serve as text or as positions, but not as labels, since they could be read in two ways."""

    reason: str

    @classmethod
    def of(cls, text: str, reason: str) -> "AmbiguousCell":
        cell = cls(text)
        cell.reason = reason
        return cell


@dataclass(frozen=True)
class Record:
    """One sentence as its file has it.

    Attributes:
        words: The text, already split.
        columns: By lower-case name: a value for each word, or one string for the whole text.
        place: The file and line, for messages.
        document: Equal for the sentences of one document.
        unparsed: Whether the treebank marks this sentence as having no parse.
        passages: The text as it was written, unless that is the words with one space between each two.
        fields: The paths into its table's nested cells, to suggest. Only those that a flag names are columns.
        cuts: How often a word was split, because a labelled span ended at punctuation.
    """

    words: Sequence[str]
    columns: Mapping[str, Column | Unusable]
    place: str
    document: str = ""
    unparsed: bool = False
    passages: Sequence[Passage] | None = field(default=None, compare=False, repr=False)
    fields: Sequence[str] = field(default=(), compare=False, repr=False)
    cuts: int = field(default=0, compare=False, repr=False)

    @property
    def text(self) -> str:
        """The words as they were written. A new line parts the texts of a pair, or a chat's messages."""
        return "\n".join(each.text for each in self.passages) if self.passages else " ".join(self.words)

    def column(self, name: str) -> Column:
        """The column's values, stripped, with None for `_` and for empty cells. None if there is no such column."""
        values = cells_of(self, name)
        return clean_label(values) if values is None or isinstance(values, str) else list(map(clean_label, values))


def cells_of(record: Record, name: str) -> Column:
    """A column as the file has it, once it is known to fit the words."""
    values = record.columns.get(column_key(name))
    if isinstance(values, Unusable):
        raise unusable(record, name, values)
    if isinstance(values, AmbiguousCell):
        raise AmnesicError(f"{record.place}: the column {shown(name)} holds {shown(values)}, {values.reason}")
    if not (values is None or isinstance(values, str) or len(values) == len(record.words)):
        raise AmnesicError(
            f"{record.place}: {len(record.words)} words but {len(values)} labels in {shown(name)}. "
            "Give one label for each word; text is split at whitespace only. If a cell is one label for its text, add "
            "--data.level text." + f" To take the first of each list, write {name}[0]." * (len(values) == 1)
        )
    return values


def unusable(record: Record, name: str, cell: Unusable) -> AmnesicError:
    """The error for a flag that names such a cell. It suggests the paths into it, if there are any."""
    inside = [x for x in record.fields if re.match(rf"({ENTITIES})?{re.escape(plain_key(name))}(\.|$)", x)]
    hint = f" Or name what is inside it: {listed(inside)}." if inside else ""
    return AmnesicError(f"{record.place}: the column {shown(name)} {cell.reason}{hint}")


def by_name(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """A row by lower-case column name."""
    row: dict[str, object] = {}
    for name, value in pairs:
        if key := column_key(name):
            row[key] = DUPLICATE if key in row else value
    return row


def fields_of(records: Iterable[Record]) -> list[str]:
    """The paths into the nested cells of the records' tables."""
    of_tables = {id(record.fields): record.fields for record in records}
    return list(dict.fromkeys(path for fields in of_tables.values() for path in fields))


@lru_cache(4096)
def clean_label(label: str | None) -> str | None:
    """The label without spaces around it, or None for `_` and for an empty cell."""
    stripped = label.strip() if label else ""
    return None if stripped in ("", "_") else stripped


def values_in(columns: Iterable[Column]) -> set[str]:
    return {value for column in columns for value in ([column] if isinstance(column, str) else column or ()) if value}


def value_counts(columns: Iterable[Column]) -> Counter[str]:
    return Counter(x for column in columns for x in ([column] if isinstance(column, str) else column or ()) if x)


def replace_values(columns: Iterable[Column], changes: Mapping[str, str | None]) -> list[Column]:
    """The columns with some values replaced."""

    def changed(value: str | None) -> str | None:
        return value and changes.get(value, value)

    if not changes:
        return list(columns)
    return [changed(x) if x is None or isinstance(x, str) else list(map(changed, x)) for x in columns]


def most(tests: Iterable[object]) -> bool:
    """Whether more than half are true. Readers decide by majority, so that a few faulty rows get an error."""
    results = list(map(bool, tests))
    return 2 * sum(results) > len(results)


def plain_name(name: str) -> str:
    """A property's name without `column:` before it."""
    return _RAW_PREFIX.sub("", name)


def is_raw(name: str) -> bool:
    """Whether the name begins with `column:`."""
    return plain_name(name) != name


def column_key(name: str) -> str:
    """The name as `Record.columns` spells it."""
    return name.strip().lower()


def plain_key(name: str) -> str:
    """The key of the column that a flag names, with or without `column:`."""
    return column_key(plain_name(name))


def flag_name(name: str) -> str:
    """The flag that names a column, for a message. Only a scan's and a map's lie outside `--data`."""
    return f"--{name}" if name in ("properties", "positions") else f"--data.{name}"


def shown(text: object, limit: int = 40) -> str:
    """Corpus text for a one-line message: quoted, short, and with control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, quoted, for a one-line message."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(shown, names[:limit])) + more
