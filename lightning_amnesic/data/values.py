"""Python values, from JSON, a data set or a user's code, as texts, words and labels."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

from lightning_amnesic.data.limits import MAX_SENTENCE_WORDS
from lightning_amnesic.data.messages import Message, as_message
from lightning_amnesic.data.record import Column, Unusable, shown
from lightning_amnesic.data.written import Passage, as_passages, word_spans
from lightning_amnesic.errors import AmnesicError, require

Text = tuple[list[str], Sequence[Passage] | None]

PAIR = ("text", "text_pair")


def as_text(value: object, place: str, written: object = None) -> Text:
    """The words and passages of a string, a list of words, a chat's messages, or a mapping with the keys `PAIR`.

    For a list of words, `written` may be their running text.
    """
    if isinstance(value, Mapping) and value.keys() == set(PAIR):
        return _joined([Message(None, value[key]) for key in PAIR], place)
    if isinstance(value, list | tuple) and value and all(isinstance(each, Mapping) for each in value):
        return _joined([as_message(each, place) for each in value], place)
    words = as_words(value, place)
    if isinstance(value, str):
        return words, as_passages(words, value)
    return words, as_passages(words, written) if isinstance(written, str) and word_spans(words, written) else None


def _joined(parts: Sequence[Message], place: str) -> Text:
    words: list[str] = []
    passages, before = [], ""
    for role, part, extra in parts:
        own = as_words("" if part is None else part, place)
        text = part if isinstance(part, str) else " ".join(own)
        gap = before[len(before.rstrip()) :] + text.removesuffix(text.lstrip())
        passages.append(Passage(text.strip(), len(own), role, gap=gap, extra=extra))
        words, before = words + own, text
    require(
        not words or all(each.words or each.role for each in passages),
        f"{place}: one text of the pair is empty. Fill it in, or leave out the row.",
    )
    return as_words(words, place), passages


def as_words(value: object, place: str) -> list[str]:
    """A text split at whitespace, or a list of words as it is."""
    if isinstance(value, Unusable):
        raise AmnesicError(f"{place}: the text column {value.reason}")
    value = to_python(value)
    words = value.split() if isinstance(value, str) else value
    if not isinstance(words, list | tuple):
        by_column = ' From pandas, write JSON with orient="records".' * isinstance(value, Mapping)
        raise AmnesicError(f"{place}: the text is {shown(value)}. Give a string or a list of strings.{by_column}")
    if len(words) > MAX_SENTENCE_WORDS:
        raise AmnesicError(f"{place}: this text is past the limit of {MAX_SENTENCE_WORDS:,} words. Split it.")
    for word in words:
        if not isinstance(word, str):
            raise AmnesicError(f"{place}: the word {shown(word)} is not a string. Put every word in quotes.")
        if not _is_unicode(word):
            raise AmnesicError(f"{place}: the word {shown(word)} holds half of a surrogate pair. Mend or remove it.")
    return list(words)


def as_column(value: object) -> Column | Unusable:
    """One label for a single value, and a label each for a list of them."""
    if isinstance(value, Unusable):
        return value
    value = to_python(value)
    try:
        if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set | frozenset):
            return [_label(to_python(item)) for item in value]
        return _label(value)
    except AmnesicError as error:
        return Unusable(str(error))


def to_python(value: object) -> object:
    """Arrays, tensors and their scalars as Python's own types."""
    return value.tolist() if hasattr(value, "tolist") else value


def _label(value: object) -> str | None:
    if isinstance(value, Unusable):
        raise AmnesicError(value.reason)
    if value is None or (isinstance(value, str) and _is_unicode(value)):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, Real):
        # Data frames turn a column of integers into floats as soon as one is missing.
        number = float(value)
        return None if math.isnan(number) else str(int(number) if number.is_integer() else number)
    kind = "broken Unicode" if isinstance(value, str) else f"a {type(value).__name__}"
    raise AmnesicError(f"holds {kind} where a label belongs. Give a string or a number, or a list with one a word.")


def _is_unicode(text: str) -> bool:
    """JSON's escapes can spell a lone surrogate, which no tokenizer accepts and no file can hold."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)
