"""Grouping a table's rows into sentences by their keys, and refusing keys that do not identify one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise

from lightning_amnesic.data.readers.conllu import is_range_or_empty_node
from lightning_amnesic.data.record import listed, shown
from lightning_amnesic.errors import AmnesicError

# Where the row is, and its values by column.
Row = tuple[str, Mapping[str, object]]

# Shorter runs of numbers may be labels, or count a word's parts.
_ROWS_IN_A_SENTENCE = 3
# If the count goes on into a larger share of the sentences than this, it is meant to, and no key is mistyped.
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


def check_keys(
    sentences: Sequence[Sequence[Row]], names: Collection[str], keys: Sequence[str], property: str, regions: bool
) -> None:
    """A column that numbers each sentence's rows, or names its `regions`, shows where one begins. Keys must agree."""
    table = [row for rows in sentences for row in rows]
    by_keys = set(accumulate(map(len, sentences[:-1]), initial=0))
    columns = {name: [str(row.get(name)) for _, row in table] for name in names}
    for name, cells in columns.items():
        starts = {i for i, cell in enumerate(cells) if cell == cells[0]}
        counts = name != property and _counts(cells) and len(cells) >= _ROWS_IN_A_SENTENCE * len(starts)
        if starts == by_keys or not (counts or (regions and _names_regions(cells, starts))):
            continue
        changes = {other: _changes(own) for other, own in columns.items()}
        cut, joined = by_keys - starts, min(starts - by_keys, default=0)
        # A count that goes on through several sentences may be a document's, which then has a column too.
        if counts and 0 < len(cut) <= _SLIPS * len(by_keys) and starts - {0} not in changes.values():
            raise AmnesicError(
                f"{table[min(cut)][0]}: {listed(keys)} changes while {shown(name)} counts on, so one sentence would be "
                f"cut in two. Give all its rows the same key. If these are two sentences, remove {shown(name)}."
            )
        # A key that is missing changes there, and never within a sentence.
        more = [other for other, at in changes.items() if joined in at and at <= starts]
        if not cut and (counts or more):
            raise AmnesicError(
                f"{table[joined][0]}: {shown(name)} begins again at {shown(cells[0])} under the same {listed(keys)}, "
                "so two sentences would run together. Name all the columns that identify one: --data.sentence_column "
                f'"[{", ".join([*keys, *(more[:1] or ["..."])])}]". If these rows are one sentence, remove '
                f"{shown(name)}."
            )


def _counts(cells: Sequence[str]) -> bool:
    """Whether they rise from 0 or 1, and fall only to begin again."""
    rises = (new == cells[0] or int(new) > int(old) for old, new in pairwise(cells))
    return cells[0] in ("0", "1") and all(cell.isdecimal() and len(cell) < 10 for cell in cells) and all(rises)


def _names_regions(cells: Sequence[str], starts: set[int]) -> bool:
    """Whether several cells follow each start, and none of them twice."""
    runs = [cells[start:stop] for start, stop in pairwise([*sorted(starts), len(cells)])]
    return all(len(set(run)) == len(run) > 1 for run in runs)


def _changes(cells: Sequence[str]) -> set[int]:
    """The rows whose cell differs from the one above."""
    return {i for i, (old, new) in enumerate(pairwise(cells), 1) if old != new}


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
