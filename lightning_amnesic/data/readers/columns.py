"""A word on each line with its tags, and no header: Universal NER, CoNLL-2003 and the like.

Nothing in such a file says what its columns are, so they are named for what they hold.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby

from lightning_amnesic.data.limits import MAX_COLUMNS
from lightning_amnesic.data.readers.blocks import blocks, cells, check_word, full_row, misnumbered
from lightning_amnesic.data.readers.conllu import is_range_or_empty_node
from lightning_amnesic.data.record import Record, Unusable, clean_label, most
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.tags import is_entity_tag, is_tag, kind_of
from lightning_amnesic.data.textfile import TextFile

DOCUMENT_START = "-DOCSTART-"

_KEY_AND_VALUE = re.compile(r"# ?[\w.:-]+ =")
_HEADER = re.compile(r"\s*(id\s+)?(word|token|form)s?(\s+(lemma|[ux]?pos|chunk))*\s+(ner?|(ner_)?tag|label)s?\s*", re.I)

_Rows = list[tuple[int, list[str]]]


def read(file: TextFile, source: Source) -> Iterator[Record]:
    sentences = list(_sentences(file))
    if not sentences:
        return
    first_id = _first_id([rows for _, rows in sentences])
    word = 0 if first_id is None else 1
    all_rows = [row for _, rows in sentences for _, row in rows]
    names = _column_names(all_rows, numbered=first_id is not None)
    if not source.format and most(is_tag(row[word]) and row[word][0].isalpha() for row in all_rows[:1000]):
        raise file.error(
            sentences[0][1][0][0],
            f"column {word + 1} holds tags where the words belong. Name the words' column with --data.header false "
            "and --data.text_column, or add --data.format columns if these are the words.",
        )
    for document, lines in sentences:
        rows = [(number, row) for number, row in lines if first_id is None or not is_range_or_empty_node(row[0])]
        if not rows:
            continue
        for position, (number, row) in enumerate(rows):
            check_word(file, number, row[word])
            if first_id is not None and row[0] != str(first_id + position):
                raise misnumbered(file, number, row[0], first_id + position, first_id)
        values = list(zip(*(row for _, row in rows), strict=True))
        columns = {name: values[at] if isinstance(at, int) else at for name, at in names.items()}
        yield Record(list(values[word]), columns, file.place(rows[0][0]), document)


@dataclass(frozen=True)
class _Layout:
    """What a file's ordinary rows look like. `last_cells` are the values seen in their last column."""

    tabs: bool
    width: int
    last_cells: set[str]

    @classmethod
    def of(cls, lines: Sequence[str]) -> "_Layout":
        tabs = most("\t" in line for line in lines)
        rows = [cells(line) for line in lines if ("\t" in line) == tabs]
        counts = Counter(line.count("\t") + 1 for line in lines if "\t" in line) if tabs else Counter(map(len, rows))
        # A column that is empty throughout is only a trailing tab.
        width = min(max(counts, key=lambda width: (counts[width], width)), max(map(len, rows)))
        return cls(tabs, width, {row[-1] for row in rows if len(row) == width})

    def ends_in_label(self, row: Sequence[str]) -> bool:
        return row[-1] in self.last_cells or is_entity_tag(row[-1])

    def is_comment(self, line: str) -> bool:
        """For a line above a sentence's first word, which may itself be `#` or a hashtag."""
        if not line.startswith("#") or _KEY_AND_VALUE.match(line):
            return line.startswith("#")
        if self.tabs:
            return "\t" not in line
        row = cells(line, self.width)
        return len(row) != self.width or (row[0] == "#" and not self.ends_in_label(row))

    def row(self, file: TextFile, number: int, line: str) -> list[str]:
        row = full_row(file, number, line, self.width)
        # Otherwise a word with a space in it and no label, such as `26 000`, would pass for a word and its label.
        if self.tabs and "\t" not in line and self.width > 1 and not self.ends_in_label(row):
            raise file.error(number, f"expected {self.width} columns, found no tab. Separate columns by tabs.")
        return row


def _sentences(file: TextFile) -> Iterator[tuple[str, _Rows]]:
    """Each sentence's document and its numbered rows."""
    content = list(blocks(file))
    if content and _HEADER.fullmatch(content[0][0][1]):
        del content[0][0]
    word_lines = [line for block in content for _, line in block if not line.startswith(("#", DOCUMENT_START))]
    if not word_lines:
        return
    layout = _Layout.of(word_lines)
    if layout.width > MAX_COLUMNS:
        raise file.error(1, f"past the limit of {MAX_COLUMNS:,} columns. Check --data.format.")
    document = file.place(1)
    for block in content:
        for is_marker, lines in groupby(block, key=lambda item: item[1].startswith((DOCUMENT_START, "# newdoc"))):
            if is_marker:
                document = file.place(next(lines)[0])
            elif words := list(dropwhile(lambda item: layout.is_comment(item[1]), lines)):
                yield document, [(number, layout.row(file, number, line)) for number, line in words]


def _first_id(sentences: Sequence[_Rows]) -> int | None:
    """0 or 1 if the first column numbers the words, else None."""
    first_row = sentences[0][0][1]
    ids = [row[0] for rows in sentences for _, row in rows]
    if len(first_row) < 3 or not most(text.isdecimal() or is_range_or_empty_node(text) for text in ids):
        return None
    return 0 if first_row[0] == "0" else 1


def _column_names(rows: Sequence[list[str]], numbered: bool) -> dict[str, int | Unusable]:
    """The index of each label column, by its number and by the kind of tags that it holds."""
    indices = range(1 + numbered, len(rows[0]))
    names: dict[str, int | Unusable] = {}
    for index in indices:
        if not (kind := kind_of([label for row in rows if (label := clean_label(row[index]))])):
            continue
        first = names.setdefault(kind, index)
        # After an id, later columns hold nested or older tags. Without one, either may be a tagger's output.
        if not numbered and isinstance(first, int) and any(row[first] != row[index] for row in rows):
            one, other = (f"--data.property {'ner:' * (kind == 'ner')}column{i + 1}" for i in (first, index))
            names[kind] = Unusable(f"could be column {first + 1} or {index + 1}. Choose with {one} or {other}.")
    if len(indices) == 1:
        names["label"] = indices[0]
    return names | {f"column{index + 1}": index for index in indices}
