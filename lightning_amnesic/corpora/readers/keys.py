"""Grouping a table's rows into sentences by their keys, and refusing keys that do not identify one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise

from lightning_amnesic.corpora.readers.conllu import is_range_or_empty_node
from lightning_amnesic.corpora.record import listed, shown
from lightning_amnesic.errors import AmnesicError

# Where the row is, and its values by column.
Row = tuple[str, Mapping[str, object]]

# Shorter runs of numbers may be labels, or count a word's parts.
_ROWS_IN_A_SENTENCE = 3
# A count that goes on into more of the sentences than this is a document's.
_SLIPS = 0.1


def by_sentence(table: Sequence[Row], id_columns: Sequence[str]) -> list[list[Row]]:
    sentences: dict[tuple[str, ...], list[Row]] = {}
    for key, group in groupby(_with_ids(table, id_columns), key=lambda item: item[0]):
        rows = _less_ranges([row for _, row in group])
        if key in sentences:
            raise AmnesicError(
                f"{rows[0][0]}: the sentence {shown(key[0])} began earlier, and other rows came between. Keep each "
                "sentence's rows together and in order, and name all the columns that identify it in "
                "--data.sentence_column."
            )
        sentences[key] = rows
    return list(sentences.values())


def check_keys(sentences: Sequence[Sequence[Row]], names: Iterable[str], keys: Sequence[str]) -> None:
    """A column that numbers each sentence's rows shows where one begins, and the keys must agree with it."""
    table = [row for rows in sentences for row in rows]
    by_keys = set(accumulate(map(len, sentences[:-1]), initial=0))
    for name in names:
        cells = [str(row.get(name)) for _, row in table]
        counts = (new == cells[0] or (old.isdecimal() and new == str(int(old) + 1)) for old, new in pairwise(cells))
        by_count = {i for i, cell in enumerate(cells) if cell == cells[0]}
        if cells[0] not in ("0", "1") or not all(counts) or len(table) < _ROWS_IN_A_SENTENCE * len(by_count):
            continue
        if (cut := by_keys - by_count) and len(cut) <= _SLIPS * len(by_keys):
            raise AmnesicError(
                f"{table[min(cut)][0]}: {listed(keys)} changes while {shown(name)} counts on, so one sentence would be "
                f"cut in two. Give all its rows the same key. If these are two sentences, remove {shown(name)}."
            )
        if not cut and (joined := by_count - by_keys):
            # The missing key changes there, and never within a sentence.
            changes = {key: _changes(table, key) for key in table[0][1]}
            more = next((key for key, at in changes.items() if min(joined) in at and at <= by_count), "ANOTHER")
            raise AmnesicError(
                f"{table[min(joined)][0]}: {shown(name)} counts from {cells[0]} again under the same {listed(keys)}, "
                "so two sentences would run together. Name all the columns that identify one: --data.sentence_column "
                f'"[{", ".join([*keys, more])}]". If these rows are one sentence, remove {shown(name)}.'
            )


def _changes(table: Sequence[Row], name: str) -> set[int]:
    """The rows whose value differs from the one above."""
    return {i for i, (old, new) in enumerate(pairwise(row.get(name) for _, row in table), 1) if old != new}


def _less_ranges(sentence: list[Row]) -> list[Row]:
    """A table exported from CoNLL-U keeps its multiword ranges and empty nodes, between ids that count from 1."""
    words = [(place, row) for place, row in sentence if not is_range_or_empty_node(str(row.get("id")))]
    counts_from_one = all(str(row.get("id")) == str(number) for number, (_, row) in enumerate(words, 1))
    return words if words and counts_from_one else sentence


def _with_ids(table: Sequence[Row], id_columns: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Row]]:
    """Spreadsheets often give an id only in a sentence's first row."""
    ids = ("",) * len(id_columns)
    for place, row in table:
        values = (row.get(name) for name in id_columns)
        ids = tuple(last if value in (None, "") else str(value) for last, value in zip(ids, values, strict=True))
        if not ids[0]:
            raise AmnesicError(f"{place}: the column {shown(id_columns[0])} is empty. Give the sentence an id.")
        yield ids, (place, row)
