"""In a table with a row for each word: grouping the rows into sentences, and refusing ids that identify none."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from lightning_amnesic.data.readers.conllu import is_range_or_empty_node
from lightning_amnesic.data.record import Row, listed, shown
from lightning_amnesic.errors import AmnesicError

# Shorter runs of numbers may be labels, or count a word's parts.
_MIN_ROWS_IN_A_SENTENCE = 3
# If a count runs on into a larger share of the sentences than this, it is meant to, and no id is mistyped.
_MAX_MISTYPED_SHARE = 0.1


def by_sentence(rows: Sequence[Row], id_columns: Sequence[str]) -> list[list[Row]]:
    sentences: dict[tuple[str, ...], list[Row]] = {}
    for ids, group in groupby(_with_ids(rows, id_columns), key=lambda item: item[0]):
        sentence = _without_ranges([row for _, row in group])
        if ids in sentences:
            raise AmnesicError(
                f"{sentence[0][0]}: the sentence {shown(ids[0])} began earlier, and other rows came between. Keep each "
                "sentence's rows together and in order, and name all the columns that identify it in "
                "--data.sentence_column."
            )
        sentences[ids] = sentence
    return list(sentences.values())


def check_ids(
    sentences: Sequence[Sequence[Row]], names: Collection[str], id_columns: Sequence[str], property: str, regions: bool
) -> None:
    """Refuse ids that cut a sentence in two or join two sentences.

    The evidence is another column that shows where each sentence starts: one that numbers its words or, if the rows
    are `regions` of several words, one that names them.
    """
    rows = [row for sentence in sentences for row in sentence]
    id_starts = set(accumulate(map(len, sentences[:-1]), initial=0))
    columns = {name: [str(row.get(name)) for _, row in rows] for name in names}
    for name, cells in columns.items():
        starts = {i for i, cell in enumerate(cells) if cell == cells[0]}
        is_count = name != property and _is_count(cells) and len(cells) >= _MIN_ROWS_IN_A_SENTENCE * len(starts)
        if starts == id_starts or not (is_count or (regions and _names_regions(cells, starts))):
            continue
        changes = {other: _changes(other_cells) for other, other_cells in columns.items()}
        cuts, first_join = id_starts - starts, min(starts - id_starts, default=0)
        # A count that goes on through several sentences may be a document's, which then has a column too.
        if is_count and 0 < len(cuts) <= _MAX_MISTYPED_SHARE * len(id_starts) and starts - {0} not in changes.values():
            raise AmnesicError(
                f"{rows[min(cuts)][0]}: {listed(id_columns)} changes while {shown(name)} counts on, so one sentence "
                "would be cut in two. Give all its rows the same key. If these are two sentences, remove "
                f"{shown(name)}."
            )
        # An id column that the user left out changes at the join, and never within a sentence.
        left_out = [other for other, at in changes.items() if first_join in at and at <= starts]
        if not cuts and (is_count or left_out):
            raise AmnesicError(
                f"{rows[first_join][0]}: {shown(name)} begins again at {shown(cells[0])} under the same "
                f"{listed(id_columns)}, so two sentences would run together. Name all the columns that identify one: "
                f'--data.sentence_column "[{", ".join([*id_columns, *(left_out[:1] or ["..."])])}]". If these rows '
                f"are one sentence, remove {shown(name)}."
            )


def _is_count(cells: Sequence[str]) -> bool:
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


def _without_ranges(sentence: list[Row]) -> list[Row]:
    """A table exported from CoNLL-U keeps its multiword ranges and empty nodes, between ids that count from 1."""
    words = [(place, row) for place, row in sentence if not is_range_or_empty_node(str(row.get("id")))]
    counts_from_one = all(str(row.get("id")) == str(number) for number, (_, row) in enumerate(words, 1))
    return words if words and counts_from_one else sentence


def _with_ids(rows: Sequence[Row], id_columns: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Row]]:
    """An empty id repeats the one above, since spreadsheets often give it only in a sentence's first row."""
    ids = ("",) * len(id_columns)
    for place, row in rows:
        values = (row.get(name) for name in id_columns)
        ids = tuple(last if value in (None, "") else str(value) for last, value in zip(ids, values, strict=True))
        if not ids[0]:
            raise AmnesicError(f"{place}: the column {shown(id_columns[0])} is empty. Give the sentence an id.")
        yield ids, (place, row)
