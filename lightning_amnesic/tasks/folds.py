"""Cross-fitting: every text is evaluated, under edits that were fitted on the other folds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightning_amnesic.data import Corpus, Sentence
from lightning_amnesic.data.copies import clusters, text_of
from lightning_amnesic.data.counterfactuals.versions import value_of
from lightning_amnesic.data.splitting import FOLDS
from lightning_amnesic.errors import require
from lightning_amnesic.models.splits import Split, shuffled
from lightning_amnesic.tasks.sampling import Sample, parted


def _key(sentence: Sentence) -> tuple[bool, str]:
    return sentence.group is None, sentence.group or text_of(sentence.words)


@dataclass(frozen=True)
class Folds:
    """No fold cuts a group or parts a text from its copies, and each has its share of every label."""

    corpus: Corpus
    seed: int

    @cached_property
    def _by_key(self) -> dict[tuple[bool, str], int]:
        sentences = [*self.corpus.dev, *self.corpus.train]
        firsts = clusters([each.words for each in sentences], [each.group for each in sentences])
        distinct = np.unique(firsts)
        order = sorted(
            distinct[shuffled(len(distinct), self.seed)].tolist(), key=lambda i: value_of(sentences[i]) or ""
        )
        turns = {first: turn for turn, first in enumerate(order)}
        return {_key(each): turns[first] % FOLDS for each, first in zip(sentences, firsts, strict=True)}

    @cached_property
    def evaluated(self) -> np.ndarray:
        """The fold of each evaluation sentence."""
        return np.array([self._by_key[_key(each)] for each in self.corpus.dev])

    def of(self, split: Split) -> np.ndarray:
        """The fold of each token [n]."""
        return np.array([self._by_key[_key(each)] for each in split.sentences])[split.tokens.sentences]

    def check(self, whole: Sample) -> None:
        labels, folds = (
            np.concatenate([of(x) for x in whole.splits[:2]]) for of in (lambda x: x.tokens.labels, self.of)
        )
        require(
            all(len(np.unique(labels[folds != k])) > 1 for k in range(FOLDS)),
            "All but one of the labels lie in a single text or group, so no edit can be fitted without it and scored "
            "on it. Give more groups or, if the texts are independent, add --data.group null.",
        )

    def samples(self, whole: Sample) -> list[Sample]:
        """For each fold, the sample with that fold as its `dev`. Only the first is audited, and so holds any out."""
        both = replace(whole.train, parts=[*whole.train.parts, *whole.heldout.parts])
        folds, none = self.of(both), replace(both, parts=[])
        first, *rest = (
            replace(whole, train=both.where(folds != k), heldout=none, dev=both.where(folds == k) or whole.dev)
            for k in range(FOLDS)
        )
        train, heldout = parted(first.train, self.seed)
        return [replace(first, train=train, heldout=heldout), *rest]
