"""Which of a split's tokens are independent evidence: groups, copies, and the units that carry a label."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

from lightning_amnesic.data import Sentence
from lightning_amnesic.data.copies import clusters, first_with_same, text_of
from lightning_amnesic.edits.regression import Pairs
from lightning_amnesic.models.splits import WHOLE_TEXT, Split

_COMMON_WORD = 0.05


def _numbered(split: Split, firsts: Callable[[list[Sentence]], list[int]]) -> np.ndarray:
    """For each token [n], the number of the sentence that `firsts` gives its own, among the split's."""
    numbers, places = np.unique(split.tokens.sentences, return_inverse=True)
    return numbers[firsts([split.sentences[i] for i in numbers.tolist()])][places]


def group_numbers(split: Split) -> np.ndarray:
    """What no split, fold or resample may cut: a group, or else a text with its copies."""
    return _numbered(split, lambda own: clusters([each.words for each in own], [each.group for each in own]))


def unit_keys(split: Split) -> np.ndarray:
    """`group_numbers` as hashes."""
    return np.array([xxh3_64_intdigest(b"%d" % number) for number in group_numbers(split).tolist()], np.uint64)


def pairs_in(split: Split) -> Pairs:
    """For a split whose sentences all come in pairs."""
    numbers = _numbered(split, lambda own: first_with_same(each.pair for each in own))
    return Pairs(*map(torch.from_numpy, (np.unique(numbers, return_inverse=True)[1], split.tokens.labels)))


def repeated_rows(split: Split, by: Sequence[str]) -> np.ndarray:
    """For each token [n], whether its sentence repeats an earlier one in all that a study reads of it."""
    numbers, first, places = np.unique(split.tokens.sentences, return_index=True, return_inverse=True)
    rows = (
        (group, repr(replace(split.sentences[number], group=None)), by[number] if by else None)
        for number, group in zip(numbers.tolist(), group_numbers(split)[first].tolist(), strict=True)
    )
    return (np.array(first_with_same(rows)) != np.arange(len(numbers)))[places]


def sampling_units(split: Split, stable: bool = False) -> np.ndarray:
    """What a fresh sample would have others of: a group, or an uncommon word wherever it stands.

    All tokens of a word share what is peculiar to it. A class's common words would be in any sample. If `stable`, a
    word has the same number in any split.
    """
    tokens, groups = split.tokens, group_numbers(split)
    if not len(split) or split.pooled or any(x.group or isinstance(x.labels, str) for x in split.sentences):
        return groups
    written = split.by_word(lambda sentence: sentence.words).tolist()
    kinds = list(set(written))
    number = dict(zip(kinds, np.unique([each.casefold() for each in kinds], return_inverse=True)[1], strict=True))
    words = np.fromiter(map(number.__getitem__, written), np.int64)
    labels = np.unique(tokens.labels, return_inverse=True)[1]
    uncommon = np.bincount(words)[words] < _COMMON_WORD * np.bincount(labels)[labels]
    if stable:
        words = np.array([xxh3_64_intdigest(each.casefold().encode()) >> 2 for each in written])
    return np.where(uncommon, -1 - words, groups)


def _sources(split: Split) -> list[tuple[str, int]]:
    """Each token's text and word."""
    texts = {number: text_of(split.sentences[number].words) for number in np.unique(split.tokens.sentences).tolist()}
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
    texts = _numbered(split, lambda own: first_with_same(text_of(each.words) for each in own))
    return texts * (words.max(initial=0) + 2) + words + 1


def outside_commonest(split: Split) -> int:
    """How many labelled units have another label than the commonest."""
    first = np.unique(labelled_units(split), return_index=True)[1]
    return len(first) - int(np.unique(split.tokens.labels[first], return_counts=True)[1].max(initial=0))
