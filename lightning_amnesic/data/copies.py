"""Sentences that are not independent samples: those of one group, and copies of one text."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence


def text_of(words: Sequence[str]) -> str:
    """A key that is equal for copies of one text."""
    return " ".join(words).casefold()


def first_with_same(keys: Iterable[Hashable]) -> list[int]:
    """For each key, the index at which it first occurs."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, index) for index, key in enumerate(keys)]


def share_across_groups(texts: Sequence[Sequence[str]], groups: Sequence[str | None]) -> float:
    """The share of all words that repeat a sentence of another group."""
    keys, firsts = clusters(texts, groups), first_with_same(map(text_of, texts))
    crossing = (len(words) for words, key, first in zip(texts, keys, firsts, strict=True) if key != keys[first])
    return sum(crossing) / max(1, sum(map(len, texts)))


def clusters(texts: Sequence[Sequence[str]], groups: Sequence[str | None]) -> list[int]:
    """For each sentence, the index of its cluster's first sentence. No split, fold or resample cuts a cluster.

    A sentence with no group is a group of its own, and groups with the same texts are one. Sharing a single text does
    not join two documents, or a common "Thanks" would join them all.
    """
    keys = [index if group is None else group for index, group in enumerate(groups)]
    members: dict[Hashable, set[str]] = defaultdict(set)
    for key, words in zip(keys, texts, strict=True):
        members[key].add(text_of(words))
    contents = {key: frozenset(each) for key, each in members.items()}
    return first_with_same(contents[key] for key in keys)
