"""Placebo properties: meaningless labels, at the real property's rates, for whatever carries the real labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_intdigest

from lightning_amnesic.data import Corpus, Sentence
from lightning_amnesic.data.copies import text_of
from lightning_amnesic.data.counterfactuals.versions import cue_of, value_of
from lightning_amnesic.data.positions import KEYWORDS
from lightning_amnesic.models.splits import Split
from lightning_amnesic.stored.results import Carrier

LEAST_TYPES = 10
"""Random labels for fewer different words, such as he and she, would often be the real ones."""


def uniform(keys: np.ndarray, seeds: int | Sequence[int]) -> np.ndarray:
    """A fixed number from 0 to 1 for each of `keys`, by SplitMix64's finaliser. Several seeds give a row each."""
    salts = [xxh3_64_intdigest(b"placebo", seed) for seed in np.ravel(seeds).tolist()]
    mixed = keys ^ np.array(salts, np.uint64).reshape(*np.shape(seeds), 1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(11)) / 2**53


def drawn_labels(keys: np.ndarray, pool: np.ndarray, seeds: int | Sequence[int]) -> np.ndarray:
    """A label for each of `keys`, at the rates of the sorted `pool`."""
    return pool[(uniform(keys, seeds) * len(pool)).astype(np.int64)]


def _hashed(names: Sequence[str]) -> np.ndarray:
    known = {name: xxh3_64_intdigest(name.casefold().encode()) for name in set(names)}
    return np.fromiter(map(known.__getitem__, names), np.uint64, len(names))


@dataclass(frozen=True)
class Placebos:
    """Gives each word a key. Words with one key have one label, in every placebo.

    Attributes:
        corpus: The sentences.
        drawn: The training tokens, which show what carries the real labels.
        edit_at: Where the edits are.
        one_answer: Each sentence has one answer, so its labelled words must agree wherever the real labels do.
    """

    corpus: Corpus
    drawn: Split
    edit_at: str
    one_answer: bool
    _known: dict[int, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def carrier(self) -> Carrier:
        numbers = np.unique(self.drawn.tokens.sentences).tolist()
        sentences = [self.drawn.sentences[number] for number in numbers]
        values = {(each.group, label) for each in sentences for label in each.word_labels() if label is not None}
        if all(each.group for each in sentences) and len(values) == len({each.group for each in sentences}):
            return "groups"
        counts = Counter(x.words[i].casefold() for x in sentences if not self.corpus.of_texts for i in cue_of(x))
        # Simpson's effective number of words, since a long tail of rare ones adds little.
        return "words" if counts.total() ** 2 >= LEAST_TYPES * sum(n**2 for n in counts.values()) > 0 else "texts"

    def _names(self, sentence: Sentence) -> list[str]:
        """For each word, and last for a position that has only its sentence's label."""
        words, labels = sentence.words, sentence.word_labels()
        whole = sentence.group if self.carrier == "groups" and sentence.group else text_of(words)
        edited = () if self.edit_at in KEYWORDS else sentence.positions.get(self.edit_at, ())
        cue = [i for i in edited if labels[i] is not None] or cue_of(sentence)
        if self.carrier == "words":
            own = list(words)
            whole = words[cue[0]] if cue else whole
        else:
            own = [f"{whole} {i}" for i in range(len(words))]
        if value_of(sentence) is not None and (self.one_answer or self.carrier != "words"):
            return [whole] * (len(words) + 1)
        return [*(whole if label is None else name for name, label in zip(own, labels, strict=True)), whole]

    def _keys_of(self, sentence: Sentence) -> np.ndarray:
        if id(sentence) not in self._known:
            self._known[id(sentence)] = _hashed(self._names(sentence))
        return self._known[id(sentence)]

    def keys(self, split: Split, words: np.ndarray | None = None) -> np.ndarray:
        """For each token [n], by its own word or by `words` [n]."""
        return split.by_word(self._keys_of, words).astype(np.uint64)

    @cached_property
    def evaluated(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The evaluation sentences' different keys; for all those sentences end to end, each word's place among the
        keys; and where each sentence begins [sentences + 1].
        """
        keys = list(map(self._keys_of, self.corpus.dev))
        return *np.unique(np.concatenate(keys), return_inverse=True), np.cumsum([0, *map(len, keys)])

    def of_units(self, units: Split) -> np.ndarray:
        """A unit that is not itself edited takes the key of the words that are."""
        return self.keys(units, np.where(units.tokens.edit, units.tokens.words, -1))
