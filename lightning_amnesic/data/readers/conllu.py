"""CoNLL-U, CoNLL-X and CoNLL-U Plus.

`conllu` parses ids, features and comments. Lines are split here, since it also splits at two spaces, which would
shift every column after a word that holds them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from statistics import median_high
from typing import cast

from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS, parse_dict_value, parse_id_value, parse_pair_value

from lightning_amnesic.data.limits import MAX_COLUMNS
from lightning_amnesic.data.readers.blocks import Block, blocks, cells, check_word, full_row, misnumbered
from lightning_amnesic.data.record import Record, most
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.tags import is_tag
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.data.written import Passage, Span, as_passages, word_spans

_HEAD_LINES = 200

_Contractions = Mapping[int, tuple[int, str, str | None]]
"""By the index of a multiword token's first word: how many words it has, its form and its MISC."""


def read(file: TextFile, source: Source) -> Iterator[Record]:
    fields: Sequence[str] = _standard_fields(file)
    is_named = False
    document = file.place(1)
    for block in blocks(file):
        lines, text = [], None
        for number, line in block:
            # Where the form is the first column, a row can begin with the word `#`.
            if line[0] != "#" or (fields[0] != "id" and line.count("\t") == len(fields) - 1):
                lines.append((number, line))
                continue
            key, value = parse_pair_value(line[1:])
            if key.startswith("newdoc"):
                document = file.place(number)
            elif key == "text":
                text = value
            elif key == "global.columns":
                fields, is_named = (value or "").lower().split(), True
                if "form" not in fields or len(set(fields)) < len(fields):
                    raise file.error(number, "global.columns must name FORM, and each column only once. Mend it.")
        sentence_fields = fields
        if lines and not is_named and len(fields) > len(DEFAULT_FIELDS):
            # Each of a sentence's predicates may have a column.
            sentence_fields = _fields(max(len(DEFAULT_FIELDS), median_high(len(cells(line)) for _, line in lines)))
        rows, contractions = _word_rows(file, lines, sentence_fields)
        if rows:
            columns = dict(zip(sentence_fields, zip(*rows, strict=True), strict=True))
            columns.pop("id", None)
            words = list(columns.pop("form"))
            passages = running_text(words, columns.get("misc"), text, contractions)
            yield Record(words, columns, file.place(lines[0][0]), document, passages=passages)


def is_row(row: Sequence[str]) -> bool:
    """Whether these cells have an id and a head where CoNLL-U has them."""
    return len(row) >= 8 and row[0][:1].isdecimal() and (row[6] == "_" or row[6].isdecimal())


def _fields(width: int) -> list[str]:
    return [*DEFAULT_FIELDS[:width], *(f"column{n + 1}" for n in range(len(DEFAULT_FIELDS), width))]


def _standard_fields(file: TextFile) -> list[str]:
    """The names of the file's columns, if they are in the standard order. There may be fewer than ten, or more."""
    head = [(number, line) for number, line in islice(file.lines(), _HEAD_LINES) if line.strip()]
    rows = [(number, cells(line, len(DEFAULT_FIELDS))) for number, line in head if line[0] != "#"]
    width = median_high([len(row) for _, row in rows] or [0])
    if not 2 <= width <= MAX_COLUMNS or width == len(DEFAULT_FIELDS) or any("global.columns" in x for _, x in head):
        return list(DEFAULT_FIELDS)

    def mostly(test: Callable[[str], bool], name: str) -> bool:
        at = DEFAULT_FIELDS.index(name)
        return most(at < len(row) and test(row[at]) for _, row in rows)

    # CoNLL-2008 and CoNLL-2009 have the head where CoNLL-U has DEPS.
    moved = mostly(str.isdecimal, "deps") and not mostly(str.isdecimal, "head")
    if moved or mostly(is_tag, "lemma") or mostly(lambda cell: cell != "_" and not cell.isdecimal(), "head"):
        raise file.error(
            rows[0][0],
            f"these {width} columns are not in CoNLL-U's order. Name them in a first line such as "
            "`# global.columns = ID FORM UPOS HEAD`, or number them with --data.format columns.",
        )
    return _fields(width)


def _word_rows(file: TextFile, lines: Block, fields: Sequence[str]) -> tuple[list[list[str]], _Contractions]:
    form = fields.index("form")
    index = fields.index("id") if "id" in fields else None
    rows: list[list[str]] = []
    contractions = {}
    for number, line in lines:
        row = full_row(file, number, line, len(fields))
        if index is not None and row[index] != str(len(rows) + 1):
            if is_range_or_empty_node(row[index]):
                first, mark, last = cast(tuple[int, str, int], parse_id_value(row[index]))
                if mark == "-" and first == len(rows) + 1 and last > first and row[form] != "_":
                    misc = row[fields.index("misc")] if "misc" in fields else None
                    contractions[len(rows)] = last - first + 1, row[form], misc
                continue
            raise misnumbered(file, number, row[index], len(rows) + 1)
        check_word(file, number, row[form])
        rows.append(row)
    return rows, contractions


def running_text(
    words: Sequence[str], misc: object, text: str | None = None, contractions: _Contractions | None = None
) -> list[Passage] | None:
    """The sentence as it was written: its `# text` line if that spells its tokens, or else by `SpaceAfter=No`."""
    if text and "".join(words) == "".join(text.split()):
        return as_passages(words, text)
    miscs = misc if isinstance(misc, list | tuple) and len(misc) == len(words) else [None] * len(words)
    tokens, at = [], 0
    while at < len(words):
        count, form, cell = (contractions or {}).get(at, (1, words[at], miscs[at]))
        tokens.append((form, words[at : at + count], "spaceafter=no" in (cell or "").lower()))
        at += count
    forms = [form for form, _, _ in tokens]
    if not text or not word_spans(forms, text):
        text = "".join(form + " " * (not joined) for form, _, joined in tokens)
    text = text.strip()
    if word_spans(words, text):
        return as_passages(words, text)
    spans: list[Span] = []
    for (start, end), (_, own, _) in zip(word_spans(forms, text) or (), tokens, strict=True):
        spans += [(start + a, start + b) for a, b in word_spans(own, text[start:end]) or [(0, end - start)] * len(own)]
    return [Passage(text, len(words), spans=spans)]


def is_range_or_empty_node(text: str) -> bool:
    try:
        return isinstance(parse_id_value(text), tuple)
    except (ParseException, ValueError):
        return False


@lru_cache(maxsize=4096)
def attributes(cell: str | None) -> Mapping[str, str | None]:
    """A FEATS or MISC cell, by lower-case name."""
    return {name.strip().lower(): value for name, value in (parse_dict_value(cell or "_") or {}).items()}


def with_entities(records: list[Record]) -> list[Record]:
    """Make a `ner` column of `NER=` or `NE=` in MISC, where a corpus has them.

    Some corpora tag only the words of entities. So an untagged word is O, unless the corpus writes O out elsewhere.
    """
    miscs = [misc if isinstance(misc := record.columns.get("misc"), list | tuple) else () for record in records]
    tagged_cells = {
        cell for misc in miscs for cell in misc if cell and ("ner=" in cell.lower() or "ne=" in cell.lower())
    }
    tags = {cell: tag for cell in tagged_cells if (tag := attributes(cell).get("ner") or attributes(cell).get("ne"))}
    if not tags:
        return records
    untagged = None if "O" in tags.values() else "O"
    return [
        replace(record, columns={"ner": [tags.get(cell, untagged) for cell in misc], **record.columns})
        if misc
        else record
        for record, misc in zip(records, miscs, strict=True)
    ]
