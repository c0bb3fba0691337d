"""A sentence's text as it was written, and where its words lie in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

Span = tuple[int, int]

ASSISTANT = "assistant"


@dataclass(frozen=True)
class Passage:
    """A whole text, one of a pair, or one message of a chat. `words` counts the sentence's words that lie in it.

    `spans` gives each word's characters where the text does not spell the words: Spanish *del* is the span of both
    *de* and *el*. `gap` is the spacing that stood between the passage before and this one. `extra` has a
    message's further keys as JSON.
    """

    text: str
    words: int
    role: str | None = None
    spans: Sequence[Span] | None = None
    gap: str = ""
    extra: str = ""


REPLY = Passage("", 1, "reply", [(0, 0)])
"""Ends a chat that awaits an answer. Its one word stands for the template's last token, where the answer begins."""


def word_spans(words: Sequence[str], text: str) -> list[Span] | None:
    """Each word's characters, if the text is just these words in order, with any spacing."""
    spans, at = [], 0
    for word in map(str.strip, words):
        start = text.find(word, at)
        if start < 0 or text[at:start].strip():
            return None
        spans.append((start, at := start + len(word)))
    return None if text[at:].strip() else spans


def as_passages(words: Sequence[str], text: str) -> list[Passage] | None:
    """The text as one passage, or None if it is just the words with a space between each two."""
    return None if (text := text.strip()) == " ".join(words) else [Passage(text, len(words))]


def with_spans(words: Sequence[str], passages: Sequence[Passage]) -> Iterator[tuple[Passage, Sequence[Span]]]:
    """Each passage, with the characters that each of its words covers."""
    first = 0
    for passage in passages:
        spans = passage.spans or word_spans(words[first : first + passage.words], passage.text)
        assert spans is not None, "a passage is checked against its words when it is made"
        yield passage, spans
        first += passage.words


def rewritten(
    words: Sequence[str], passages: Sequence[Passage], start: int, stop: int, new: Sequence[str]
) -> list[Passage] | None:
    """The passages with `new` words for those from `start` to `stop`, and the spacing around them kept.

    None if that would cut a contraction, or join two passages.
    """
    with_their_spans = list(with_spans(words, passages))
    index = 0
    while start >= with_their_spans[index][0].words and index + 1 < len(with_their_spans):
        start, stop, index = (
            start - with_their_spans[index][0].words,
            stop - with_their_spans[index][0].words,
            index + 1,
        )
    passage, spans = with_their_spans[index]
    if stop > len(spans) or any(0 < at < len(spans) and spans[at - 1][1] > spans[at][0] for at in (start, stop)):
        return None
    text, before, after = " ".join(new), "", ""
    if start == stop:
        low = high = spans[start - 1][1] if start else 0
        before, after = (" ", "") if start else ("", " ")
    else:
        low, high = spans[start][0], spans[stop - 1][1]
        if not new:  # deleted words take one of their spaces with them
            low, high = (spans[start - 1][1], high) if start else (low, spans[stop][0] if spans[stop:] else high)
    offset, shift = low + len(before), len(before + text + after) - (high - low)
    moved = [(a + offset, b + offset) for a, b in word_spans(new, text) or ()]
    moved = [*spans[:start], *moved, *((a + shift, b + shift) for a, b in spans[stop:])]
    text = passage.text[:low] + before + text + after + passage.text[high:]
    return [*passages[:index], replace(passage, text=text, words=len(moved), spans=moved), *passages[index + 1 :]]
