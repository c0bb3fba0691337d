"""Which words are edited and scored, and the foil: the wrong alternative to the scored words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lightning_amnesic.data.numbers import is_number
from lightning_amnesic.data.raw_corpus import RawSplit
from lightning_amnesic.data.record import (
    Column,
    Record,
    Unusable,
    clean_label,
    fields_of,
    listed,
    most,
    plain_key,
    shown,
    unusable,
)
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import AmnesicError, require

LABELLED, ALL, LAST, SCORED = KEYWORDS = ("labelled", "all", "last", "scored")

_BOOLEANS = {"true": True, "false": False, None: False}
_BITS = {"1": True, "0": False, None: False}
_MARKS = re.compile(r"^\W+|\W+$")
_HOW_TO_WRITE = "Give a word of the text or its index from 0, a list of those, a boolean for each word, or [] for none."


def words_at(sentence: Sentence, position: str) -> list[int]:
    """The indices of the words at a keyword or a column's positions. Only a task knows where `scored` is."""
    count = len(sentence.words)
    if position == LABELLED:
        return [i for i, label in enumerate(sentence.word_labels()) if label is not None]
    if position in (ALL, LAST) and position not in sentence.positions:
        return list(range(0 if position == ALL else count - 1, count))
    return list(sentence.positions.get(position, ()))


def with_positions(
    sentences: Sequence[Sentence], split: RawSplit, columns: Mapping[str, str], foil: str | None, required: bool
) -> list[Sentence]:
    """The sentences of `split`, with their positions and foils filled in.

    `columns` maps each column of positions to the flag that named it. A split that lacks a column is an error if
    `required`, and is otherwise left as it is.
    """
    records, wanted = split.records, {**columns, **({foil: "foil"} if foil else {})}
    present = dict.fromkeys(name for record in records for name in record.columns)
    if missing := [name for name in wanted if plain_key(name) not in present]:
        flag = wanted[missing[0]]
        keywords = {"edit_at": f", or to {listed(KEYWORDS)}", "score_at": f", or to {listed(KEYWORDS[:3])}"}
        require(
            not required,
            f"{records[0].place}: there is no column {shown(missing[0])} here or elsewhere in {split.where}. Set "
            f"--data.{flag} to one that it has ({listed([*present, *fields_of(records)], 30) or 'none'})"
            f"{keywords.get(flag, '')}.",
        )
        return list(sentences)
    positions = {name: _indices(records, name) for name in columns}
    return [
        replace(
            sentence,
            positions={name: column[i] for name, column in positions.items()},
            foil=foil and _foil(record, foil),
        )
        for i, (sentence, record) in enumerate(zip(sentences, records, strict=True))
    ]


def labels_on_edited_words(
    labels: Sequence[Column], records: Sequence[Record], edit_at: Sequence[str]
) -> list[Column] | None:
    """Move each text's one label onto the words that are edited. None unless a column says which those are."""
    names = [name for name in edit_at if name not in KEYWORDS]
    if not names or not any(isinstance(label, str) for label in labels):
        return None
    require(
        len(names) == 1,
        f"{records[0].place}: the item has one label, which could be that of {listed(names)}. Give a label or _ for "
        "each word, or map one of those columns at a time.",
    )
    return [
        [label if i in indices else None for i in range(len(record.words))] if isinstance(label, str) else label
        for label, record, indices in zip(labels, records, _indices(records, names[0]), strict=True)
    ]


def _cell(record: Record, name: str) -> str | list[str | None] | None:
    cell = record.columns.get(plain_key(name))
    if isinstance(cell, Unusable):
        raise unusable(record, name, cell)
    return clean_label(cell) if cell is None or isinstance(cell, str) else [clean_label(item) for item in cell]


def _items(record: Record, name: str) -> list[str | None]:
    cell = _cell(record, name)
    if cell is None:
        raise AmnesicError(f"{record.place}: the column {shown(name)} is missing or empty. {_HOW_TO_WRITE}")
    items = re.findall(r"[^\s,\[\]]+", cell) if isinstance(cell, str) else cell
    # A data frame writes an integer as 2.0 once its column has a gap.
    return [item and item.lower().removesuffix(".0") for item in items]


def _indices(records: Sequence[Record], name: str) -> list[list[int]]:
    """Each record's positions in a column that holds words, indices, or a boolean for each word."""
    cells = [_items(record, name) for record in records]
    if most(any(item and item not in _BOOLEANS and not is_number(item) for item in items) for items in cells if items):
        return [_named_words(record, name) for record in records]
    # A list of three or more 0s and 1s has a repeat, so it cannot be indices.
    bits = max(map(len, cells)) > 2 and all(item in _BITS for items in cells for item in items)
    if not bits and ["1", "0"] in cells and all(len(record.words) == 2 for record in records):
        raise AmnesicError(
            f"{records[0].place}: {shown(name)} could hold two indices or a boolean for each of two words. Write true "
            "and false for booleans, or put indices in rising order."
        )
    positions = []
    for record, items in zip(records, cells, strict=True):
        count, spelling = len(record.words), _BITS if bits else _BOOLEANS
        if items and all(item in spelling for item in items):
            require(
                len(items) == count,
                f"{record.place}: {count} words but {len(items)} booleans in {shown(name)}. Give one for each word.",
            )
            positions.append([i for i, item in enumerate(items) if spelling[item]])
            continue
        for item in items:
            if not re.fullmatch(r"[0-9]{1,9}", item or ""):
                raise AmnesicError(
                    f"{record.place}: {shown(item or '')} in {shown(name)} is no position. {_HOW_TO_WRITE}"
                )
        indices = sorted(int(item or "") for item in items)
        require(len(set(indices)) == len(indices), f"{record.place}: {shown(name)} repeats an index. {_HOW_TO_WRITE}")
        require(
            not indices or indices[-1] < count,
            f"{record.place}: {shown(name)} is {max(indices, default=0)}, past the last of {count} words. Count from "
            f"0 to {count - 1}; text is split at whitespace only.",
        )
        positions.append(indices)
    return positions


def _unmarked(word: str) -> str:
    return _MARKS.sub("", word) or word


def _named_words(record: Record, name: str) -> list[int]:
    """A cell has a word or a phrase of its text, or a list of those. Marks around a word, and its case, may differ."""
    cell, indices = _cell(record, name), set[int]()
    for phrase in [cell] if isinstance(cell, str) else filter(None, cell or ()):
        for spelling in (_unmarked, lambda word: _unmarked(word).casefold()):
            words, wanted = list(map(spelling, record.words)), list(map(spelling, phrase.split()))
            if starts := [i for i in range(len(words)) if words[i : i + len(wanted)] == wanted]:
                break
        require(
            len(starts) == 1,
            f"{record.place}: {shown(phrase)} in {shown(name)} is {f'{len(starts)} times' if starts else 'not'} "
            "in the text. Give words that it has once, or use indices from 0 throughout the column.",
        )
        indices.update(range(starts[0], starts[0] + len(wanted)))
    return sorted(indices)


def _foil(record: Record, name: str) -> list[str]:
    cell = _cell(record, name)
    words = cell.split() if isinstance(cell, str) else [word for word in cell or () if word]
    require(words, f"{record.place}: the foil in {shown(name)} is missing or empty. Give the wrong word or text.")
    return words


def scored_position(sentences: Sequence[Sentence], score_at: str, foil: str | None) -> str:
    """`score_at`, or `all` if it has its default and the foils in the column `foil` are whole texts."""
    if foil is None:
        return score_at

    def has_whole_foil(sentence: Sentence) -> bool:
        scored, words, foil_words = len(words_at(sentence, score_at)), len(sentence.words), len(sentence.foil or ())
        # In data with no labels, the default scores no word.
        return scored in (0, words) or abs(foil_words - words) < abs(foil_words - scored)

    whole = list(filter(has_whole_foil, sentences))
    if 2 * len(whole) <= len(sentences):
        return score_at
    short = [each for each in whole if 2 * len(each.foil or ()) < len(each.words)]
    if 2 * len(short) > len(whole):
        raise AmnesicError(
            f"{short[0].place}: the foil {shown(' '.join(short[0].foil or ()))} would stand against the whole text. "
            "Name the column with its word's index in --data.score_at, or give the whole wrong text."
        )
    if score_at in (LABELLED, ALL):
        return ALL
    partly = [each for each in whole if len(words_at(each, score_at)) < len(each.words)]
    if 2 * len(partly) > len(sentences):
        raise AmnesicError(
            f"{partly[0].place}: the foil in {shown(foil)} is like a whole text, but --data.score_at "
            f"{score_at} scores a part of it. Use --data.score_at all, or give the wrong word alone."
        )
    return score_at


def check_foils(sentences: Sequence[Sentence], score_at: str) -> None:
    """Refuse a foil unless it clearly replaces one run of words."""
    for sentence in sentences:
        if sentence.foil is None:
            continue
        scored = words_at(sentence, score_at)
        require(
            scored and scored[-1] - scored[0] + 1 == len(scored),
            f"{sentence.place}: a foil stands for one word or one run of words, and --data.score_at {score_at} gives "
            f"{listed([sentence.words[i] for i in scored]) or 'none'}. Name a column with the scored word's index, or "
            "use all for a whole text.",
        )
        first = sentence.written()[0]
        if first.role is None and first.words < len(sentence.words):
            # The last word is the whole answer only if that is one word.
            unclear = score_at == LAST and len(sentence.words) - first.words > 1
            require(
                not unclear and not scored[0] < first.words <= scored[-1],
                f"{sentence.place}: it is not clear which words of this pair the foil {shown(' '.join(sentence.foil))} "
                "replaces. Name a column with their indices, counted through both texts, in --data.score_at.",
            )
