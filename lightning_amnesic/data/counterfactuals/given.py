"""Counterfactuals that the user wrote: the other rows of a pair, a column, or what a function returns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from random import Random

from lightning_amnesic.data.counterfactuals.versions import (
    MOST_VERSIONS,
    carried,
    relabelled,
    value_of,
    version_of,
    with_versions,
)
from lightning_amnesic.data.numbers import as_numbers, without_point
from lightning_amnesic.data.record import Record, Unusable, clean_label, listed, plain_key, shown, unusable
from lightning_amnesic.data.sentence import Sentence, Version
from lightning_amnesic.data.values import PAIR, Text, as_column, as_text
from lightning_amnesic.errors import AmnesicError, one_line, require

_CONTRACT = "It must take one Record, and return the changed text, or (text, value), or a list of either, or None."

Changes = Callable[[Record], Sequence[tuple[object, object]]]
"""Gives a record's changed texts, each with the property's value in it or None."""


def from_pairs(sentences: Sequence[Sentence], score_at: str) -> list[Sentence]:
    """A row's counterfactuals are the other rows of its pair that have another value."""
    members = defaultdict(list)
    for each in sentences:
        if each.pair is not None and (value := value_of(each)) is not None:
            members[each.pair].append((each, value))

    def paired(sentence: Sentence) -> Sentence:
        own, random = value_of(sentence), Random(" ".join(sentence.words))
        others = [each for each in members.get(sentence.pair or "", ()) if own not in (None, each[1])]
        if len(others) > MOST_VERSIONS:
            others = sorted(others, key=lambda _: random.random())[:MOST_VERSIONS]
        # The model is scored against the text's own gold answers, whatever those of its counterfactual are.
        return with_versions(sentence, [version_of(sentence, _with_gold(x, sentence), v, score_at) for x, v in others])

    return list(map(paired, sentences))


def _with_gold(other: Sentence, sentence: Sentence) -> Sentence:
    return replace(other, targets=carried(sentence, (list(other.words), None))[0].targets)


def in_column(name: str, value_column: str) -> Changes:
    def changes(record: Record) -> Sequence[tuple[object, object]]:
        cell = record.columns.get(plain_key(name))
        if isinstance(cell, Unusable):
            raise unusable(record, name, cell)
        if isinstance(cell, list) and not all(map(clean_label, cell)):  # with a row for each word, a gap is no change
            filled = len(cell) == len(record.words) and any(map(clean_label, cell))
            cell = [clean_label(new) or old for new, old in zip(cell, record.words, strict=True)] if filled else None
        if not cell or (isinstance(cell, str) and clean_label(cell) in (None, "NA")):
            return []
        value = record.column(value_column)
        return [(cell, value if value is None or isinstance(value, str) else next(filter(None, value), None))]

    return changes


def by_function(function: Callable[[Record], object], name: str) -> Changes:
    def changes(record: Record) -> Sequence[tuple[object, object]]:
        try:
            # A copy, so that the function cannot change the words that are encoded.
            result = function(replace(record, words=list(record.words)))
        except Exception as error:
            raise AmnesicError(
                f"{record.place}: {name} raised {type(error).__name__} ({one_line(error)}). {_CONTRACT}"
            ) from error
        # A list of single words, or of a chat's messages, is one text.
        several = isinstance(result, list) and (
            not result or any(isinstance(x, tuple) or " " in x for x in result if isinstance(x, tuple | str))
        )
        results = result if isinstance(result, list) and several else [] if result is None else [result]
        pairs = [each if isinstance(each, tuple) else (each, None) for each in results]
        require(all(len(each) == 2 for each in pairs), f"{record.place}: {name} returned {shown(result)}. {_CONTRACT}")
        return pairs

    return changes


def from_changes(
    sentence: Sentence, record: Record, changes: Changes, classes: Collection[str] | None, score_at: str
) -> Sentence:
    """`classes` are the property's, or None for a number."""
    if (own := value_of(sentence)) is None:
        return sentence

    def version(text: object, given: object) -> Version | None:
        if (value := _value(given, own, classes, record)) == own:
            return None
        changed, unaligned = carried(sentence, _shaped_like(text, sentence))
        return version_of(sentence, relabelled(changed, value), value, score_at, unaligned=unaligned)

    return with_versions(sentence, [version(*each) for each in changes(record)[:MOST_VERSIONS]])


def _value(given: object, own: str, classes: Collection[str] | None, record: Record) -> str | None:
    """The property's value in a changed text. Among three classes or more, and for a number, it must be given."""
    value = as_column(given)
    if not isinstance(value, str | None):
        raise AmnesicError(f"{record.place}: the changed text's value is {shown(given)}. Give one string or number.")
    if classes is None:
        return str(number) if (number := as_numbers(value, record, "the changed text's value")) else None
    others = [each for each in classes if each != own] or [f"not {own}"]
    if value is None:
        return None if others[1:] else others[0]
    value = value if value in classes else without_point(value)
    require(
        value in classes or len(classes) == 1,
        f"{record.place}: the changed text's value is {shown(value)}. Give one of {listed(sorted(classes))}.",
    )
    return value


def _shaped_like(text: object, sentence: Sentence) -> Text:
    """In a prompt with its answer, a plain text takes the place of the prompt."""
    passages = sentence.written()
    if isinstance(text, str) and sentence.foil is not None and len(passages) == 2 and not passages[0].role:
        text = dict(zip(PAIR, (text.rstrip(), passages[1].gap + passages[1].text), strict=True))
    words, changed = as_text(text, f"{sentence.place}, the changed text")
    require(words, f"{sentence.place}: the changed text has no words. Give some, or None for no counterfactual.")
    roles: Sequence[str | None] = [each.role for each in changed] if changed else [None]
    require(
        roles == [each.role for each in passages] and not (isinstance(text, Mapping) and len(passages) == 1),
        f"{sentence.place}: the text and its counterfactual are not both one text, both a pair, or chats with the same "
        "roles. Give each version a row of its own, and name their shared id in --data.pair.",
    )
    return words, changed
