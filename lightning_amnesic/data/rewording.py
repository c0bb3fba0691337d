"""A sentence with other words, whose labels and positions follow the words that they belong to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.data.written import rewritten, with_spans


def reindexed(sentence: Sentence, sources: Sequence[int | None]) -> Sentence:
    """The sentence's columns, for words that each take the place of the one at `sources`, or of none."""

    def column(values: Any) -> Any:
        if values is None or isinstance(values, str):
            return values
        return [None if source is None else values[source] for source in sources]

    return replace(
        sentence,
        labels=column(sentence.labels),
        targets=column(sentence.targets),
        others={name: column(values) for name, values in sentence.others.items()},
        positions={name: [i for i, x in enumerate(sources) if x in at] for name, at in sentence.positions.items()},
    )


def with_words(sentence: Sentence, start: int, stop: int, new: Sequence[str]) -> Sentence | None:
    """`new` words for some of the sentence's own, spaced as those were. Its columns stay as they are.

    None if that would cut a contraction, or join two texts.
    """
    words, passages = list(sentence.words), sentence.passages
    if passages and 1 < len(new) == stop - start:
        rest = with_words(sentence, stop - 1, stop, new[-1:])
        return rest and with_words(rest, start, stop - 1, new[:-1])
    if passages and not (passages := rewritten(words, passages, start, stop, new)):
        return None
    return replace(sentence, words=[*words[:start], *new, *words[stop:]], passages=passages)


def reworded(sentence: Sentence, start: int, stop: int, new: Sequence[str]) -> Sentence | None:
    """As `with_words`, and the new words take the columns of those that they replace."""
    replaced = range(start, stop) if len(new) == stop - start else [start] * len(new)
    changed = with_words(sentence, start, stop, new)
    return changed and reindexed(changed, [*range(start), *replaced, *range(stop, len(sentence.words))])


def blocks(first: Sequence[str], second: Sequence[str]) -> Iterator[tuple[range, range]]:
    """Two texts, cut into stretches that correspond. Between the words that both have, the rest is one stretch."""
    for _, low, high, other_low, other_high in SequenceMatcher(None, first, second, autojunk=False).get_opcodes():
        yield range(low, high), range(other_low, other_high)


def marked(sentence: Sentence, other: Sentence) -> list[str]:
    """The sentence as it was written, in parts that are by turns shared with `other` and changed."""
    text, spans = "", []
    for passage, own in with_spans(sentence.words, sentence.written()):
        text += " | " * bool(text and passage.text)
        spans += [(len(text) + low, len(text) + high) for low, high in own]
        text += passage.text
    cuts = [0]
    for ours, theirs in blocks(sentence.words, other.words):
        if ours and [sentence.words[i] for i in ours] != [other.words[i] for i in theirs]:
            cuts += [spans[ours[0]][0], spans[ours[-1]][1]]
    return [text[low:high] for low, high in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def bracketed(parts: Sequence[str]) -> str:
    """The parts of `marked` as plain text."""
    return "".join(f"[{part}]" if i % 2 else part for i, part in enumerate(parts))
