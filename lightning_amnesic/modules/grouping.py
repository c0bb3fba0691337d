"""Which of a split's tokens are independent evidence: groups, copies, and the units that carry a label."""

from collections.abc import Callable, Hashable

import numpy as np

from lightning_amnesic.corpora import Sentence
from lightning_amnesic.encoding.splits import WHOLE_TEXT, Split

_COMMON_WORD = 0.05


def _text(sentence: Sentence) -> str:
    return " ".join(sentence.words).casefold()


def _numbered(split: Split, key: Callable[[int, Sentence], Hashable]) -> np.ndarray:
    """For each token [n], the first of the split's sentences that has the same key as its own."""
    numbers, places = np.unique(split.tokens.sentences, return_inverse=True)
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key(i, split.sentences[i]), i) for i in numbers.tolist()], np.int64)[places]


def group_numbers(split: Split) -> np.ndarray:
    """A sentence with no group is a group of its own."""
    return _numbered(split, lambda number, sentence: number if sentence.group is None else sentence.group)


def fold_groups(split: Split) -> np.ndarray:
    """What no fold may cut: a group, or else a text with its copies."""
    return _numbered(split, lambda _, sentence: (_text(sentence),) if sentence.group is None else sentence.group)


def sampling_units(split: Split) -> np.ndarray:
    """What a fresh sample would have others of: the `fold_groups`, or an uncommon word wherever it stands.

    All tokens of a word share what is peculiar to it. A class's common words would be in any sample.
    """
    tokens, groups = split.tokens, fold_groups(split)
    if not len(split) or split.pooled or any(x.group or isinstance(x.labels, str) for x in split.sentences):
        return groups
    written = split.by_word(lambda sentence: sentence.words).tolist()
    kinds = list(set(written))
    number = dict(zip(kinds, np.unique([each.casefold() for each in kinds], return_inverse=True)[1], strict=True))
    words = np.fromiter(map(number.__getitem__, written), np.int64)
    labels = np.unique(tokens.labels, return_inverse=True)[1]
    uncommon = np.bincount(words)[words] < _COMMON_WORD * np.bincount(labels)[labels]
    return np.where(uncommon, -1 - words, groups)


def _sources(split: Split) -> list[tuple[str, int]]:
    """Each token's text and word."""
    texts = {number: _text(split.sentences[number]) for number in np.unique(split.tokens.sentences).tolist()}
    return list(zip(map(texts.__getitem__, split.tokens.sentences.tolist()), split.tokens.words.tolist(), strict=True))


def unseen(split: Split, fitted: Split) -> Split:
    """The tokens that are no copy of a `fitted` one, or of an earlier one."""
    first: dict[tuple[str, int], int] = dict.fromkeys(_sources(fitted), -1)
    kept = [
        first.setdefault(source, number) == number
        for source, number in zip(_sources(split), split.tokens.sentences.tolist(), strict=True)
    ]
    return split.where(np.array(kept, bool))


def labelled_units(split: Split, by_group: bool = True) -> np.ndarray:
    """For each token [n], a number for its word; or for its text or group, where that is what carries the label."""
    tokens = split.tokens
    if by_group and len(split) and split.sentences[tokens.sentences[0]].group is not None:
        groups = group_numbers(split)
        if np.unique([groups, tokens.labels], axis=1).shape[1] == len(np.unique(groups)):
            return groups
    whole = np.array([isinstance(sentence.labels, str) for sentence in split.sentences])[tokens.sentences]
    words = np.where(whole, WHOLE_TEXT, tokens.words)
    return tokens.sentences * (words.max(initial=0) + 2) + words + 1


def outside_commonest(split: Split) -> int:
    """How many labelled units have another label than the commonest."""
    first = np.unique(labelled_units(split), return_index=True)[1]
    return len(first) - int(np.unique(split.tokens.labels[first], return_counts=True)[1].max(initial=0))
