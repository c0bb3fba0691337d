"""Labels as spans of characters, as annotation tools export them. They become a label for each word."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import regex

from lightning_amnesic.data.numbers import is_number
from lightning_amnesic.data.record import ENTITIES, Record, clean_label, column_key, listed, plain_key, shown, values_in
from lightning_amnesic.data.source import NamedColumn
from lightning_amnesic.data.tags import entity_type
from lightning_amnesic.data.values import as_column
from lightning_amnesic.data.written import Span, as_passages, word_spans
from lightning_amnesic.errors import AmnesicError, require

_BOUNDS = (("start", "end"), ("start_offset", "end_offset"), ("start_char", "end_char"), ("begin", "end"))
_LABEL_KEYS = ("label", "labels", "entity_group", "entity", "type", "tag")
_HOW_TO_COUNT = "Count characters from 0, and give as the end the first one after the span."
POSITION_FLAGS = ("edit_at", "score_at", "label_at", "positions")
# A mark, such as an accent, belongs to its letter. In these scripts a word may end at any letter, with no space.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WITHIN_A_WORD = regex.compile(rf"(?V1)[\w--[{_UNSPACED}]]{{2}}|.\p{{M}}")


class _Marked(NamedTuple):
    """The characters from `start` up to `end`, with no spaces at either side."""

    start: int
    end: int
    label: str


def is_span(item: Any, labelled: bool = False) -> bool:
    """Whether it has the form `[start, end, label]`, or is an object with a start and an end."""
    if isinstance(item, Mapping):
        has_bounds = any(start in item and end in item for start, end in _BOUNDS)
        return has_bounds and (not labelled or any(key in item for key in _LABEL_KEYS))
    sizes = (3,) if labelled else (2, 3)
    return isinstance(item, list) and len(item) in sizes and all(_offset(x) is not None for x in item[:2])


def _offset(value: object) -> int | None:
    """Where a list must hold one type, as in Parquet, its numbers are strings like its label."""
    digits = as_column(value)
    return int(digits) if isinstance(digits, str) and regex.fullmatch(r"-?[0-9]{1,9}", digits) else None


def holds_spans(cells: Sequence[object], column: NamedColumn) -> bool:
    """A file in which no text has an entity holds only empty lists."""
    items = [item for cell in cells if isinstance(cell, list | dict) for item in _items(cell)]
    return any(map(is_span, items)) or (_names_entities(column) and not items and [] in cells)


def _names_entities(column: NamedColumn) -> bool:
    return column_key(column.name).startswith(ENTITIES) or column_key(column.name) == "ner"


def _items(cell: Any) -> list[Any]:
    """A cell has a list of spans, or one span. A data set may have an object of lists, with an entry for each span."""
    if not isinstance(cell, Mapping):
        return cell if isinstance(cell, list) else [cell]
    if all(isinstance(each, list) for each in cell.values()) and len(set(map(len, cell.values()))) == 1:
        return [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
    return [cell]


def with_span_labels(
    record: Record, text: object, written: object, cells: Mapping[NamedColumn, object], named: Sequence[NamedColumn]
) -> Record:
    """The record with a label for each word in place of each of the `cells` of spans.

    `text` is the cell of the text column. If that is a list of words, the spans count the characters of `written`. If
    it is a string, a word is split where a span ends at punctuation, so that the comma in `Kenya,` is no place.
    """
    place, whole = record.place, text if isinstance(text, str) else written
    words = word_spans(record.words, whole) if isinstance(whole, str) and not isinstance(text, Mapping) else None
    if not record.words:
        return record
    if words is None or not isinstance(whole, str):
        raise AmnesicError(
            f"{place}: {shown(next(iter(cells)).name)} holds spans of characters, which need one text to count in. "
            "Name that string in --data.text_column or, beside a list of words, put it in a column named text."
        )
    spans = {x: None if cell is None else _spans(cell, whole, x, place) for x, cell in cells.items()}
    starts = [start for start, _ in words]
    cuts = set[int]()
    for column, own in spans.items():
        for span, at in [(each, at) for each in own or () for at in (each.start, each.end)]:
            start, end = words[max(bisect_left(starts, at) - 1, 0)]
            if start < at < end:
                if not isinstance(text, str) or _WITHIN_A_WORD.fullmatch(whole[at - 1 : at + 1]):
                    raise _cuts_a_word(place, column, span, whole, whole[start:end])
                cuts.add(at)
    if cuts:
        _check_no_indices(record, [each for each in named if each not in cells])
    parts = [
        part for start, end in words for part in pairwise([start, *sorted(x for x in cuts if start < x < end), end])
    ]
    # Where one column serves several flags, the first decides, and that is the property.
    columns = {plain_key(x.name): _labels(spans[x], parts, x) for x in reversed(spans)}
    record = replace(record, columns={**record.columns, **columns})
    if not cuts:
        return record
    split = [whole[start:end] for start, end in parts]
    return replace(record, words=split, passages=as_passages(split, whole), cuts=len(cuts))


def _spans(cell: object, text: str, column: NamedColumn, place: str) -> list[_Marked]:
    where = f"{place}: in {shown(column.name, 80)},"
    spans = sorted({_span(item, text, where, column.flag not in POSITION_FLAGS) for item in _items(cell)})
    for first, second in pairwise(spans) if column.flag not in POSITION_FLAGS else ():
        require(
            first.end <= second.start,
            f"{where} the spans {_described(first, text)} and {_described(second, text)} overlap, and a word can have "
            "only one label. Remove one, or choose among them with a path such as \"spans[?label=='LOC']\".",
        )
    return spans


def _span(item: Any, text: str, where: str, needs_label: bool) -> _Marked:
    require(
        is_span(item, needs_label),
        f"{where} {shown(item, 60)} is no span. Give [start, end, label], or an object with a start, an end and one "
        f"of {listed(_LABEL_KEYS)}.",
    )
    if isinstance(item, Mapping):
        start, end = next((item[start], item[end]) for start, end in _BOUNDS if start in item and end in item)
        label, quoted = next((item[key] for key in _LABEL_KEYS if item.get(key) is not None), None), item.get("text")
    else:
        start, end, label, quoted = item[0], item[1], item[2:], None
    low, high = _offset(start), _offset(end)
    if low is None or high is None or not (0 <= low < high <= len(text) and text[low:high].strip()):
        raise AmnesicError(
            f"{where} the span from {start!r:.20} to {end!r:.20} does not fit the words of a text of {len(text):,} "
            f"characters. {_HOW_TO_COUNT}"
        )
    covered = text[low:high]
    require(
        not isinstance(quoted, str) or quoted.split() == covered.split(),
        f"{where} the span from {start} to {end} says that it is {shown(quoted)}, but the text has {shown(covered)} "
        "there. Give the text exactly as it was annotated, and count in Unicode characters.",
    )
    cell = as_column(label)
    labels = {*map(clean_label, values_in([cell]))} - {None} if isinstance(cell, str | list) else set()
    require(
        len(labels) == 1 or not needs_label,
        f"{where} the span {shown(covered)} has {'several labels' if labels else 'no label'}. Give it one.",
    )
    first = low + len(covered) - len(covered.lstrip())
    return _Marked(first, first + len(covered.strip()), str(labels.pop()) if needs_label else "")


def _described(span: _Marked, text: str) -> str:
    label = f", {shown(span.label)}" if span.label else ""
    return f"{shown(text[span.start : span.end])} ({span.start} to {span.end}{label})"


def _cuts_a_word(place: str, column: NamedColumn, span: _Marked, text: str, word: str) -> AmnesicError:
    return AmnesicError(
        f"{place}: in {shown(column.name, 80)}, the span {_described(span, text)} cuts the word {shown(word)}. "
        f"{_HOW_TO_COUNT} If the cut is meant, give the words as a list in a column named tokens, beside the text."
    )


def _check_no_indices(record: Record, others: Sequence[NamedColumn]) -> None:
    for each in others:
        cell = record.columns.get(each.key) if each.flag in POSITION_FLAGS else None
        values = values_in([cell]) if isinstance(cell, str | list) else ()
        require(
            not any(is_number(part) for value in values for part in regex.findall(r"[^\s,\[\]]+", value)),
            f"{record.place}: a span ends at punctuation, which becomes a word of its own, so it is not clear what the "
            f"indices in {shown(each.name)} count. Give that column words or spans, or the text as a list of words.",
        )


def _labels(spans: Sequence[_Marked] | None, words: Sequence[Span], column: NamedColumn) -> list[str | None] | None:
    """Outside the spans, an entity type is O and any other label is missing. Gold answers are tags such as B-LOC."""
    if spans is None:
        return None
    tagged, marks = column.flag == "target" and not _names_entities(column), column.flag in POSITION_FLAGS
    outside = "false" if marks else "O" if tagged or _names_entities(column) else None
    labels, starts = [outside] * len(words), [start for start, _ in words]
    for span in spans:
        label = entity_type(span.label) if tagged or _names_entities(column) else span.label
        first = bisect_left(starts, span.start)
        for index in range(first, bisect_left(starts, span.end)):
            labels[index] = "true" if marks else f"{'B' if index == first else 'I'}-{label}" if tagged else label
    return labels
