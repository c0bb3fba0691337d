"""The counterfactuals that an evaluation has, and how much each counts toward its text's figures."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from lightning_amnesic.data.checks import is_whole_text
from lightning_amnesic.data.counterfactuals.versions import value_of
from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.sentence import Sentence, Version
from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.models.engines.passes import passes_of
from lightning_amnesic.models.patching import patched
from lightning_amnesic.models.tokenising.windows import Window


def _change(first: Sentence, second: Sentence) -> frozenset[str]:
    """The words that only the first has, and those that only the second has."""
    ours, theirs = (Counter(map(str.casefold, each.words)) for each in (first, second))
    return frozenset(" ".join(sorted(own)) for own in (ours - theirs, theirs - ours) if own)


@dataclass(frozen=True)
class Versions:
    """Arrays [slots, texts] have a column for each scored sentence, in the order of `numbers`."""

    windows: Sequence[Window]
    sentences: Sequence[Sentence]
    concept: Concept

    @cached_property
    def of_text(self) -> dict[int, list[Version]]:
        """By the sentence's number, and then by slot."""
        windows = sorted(self.windows, key=lambda window: window.sentence)
        return {x.sentence: [each.version for each in x.counterparts if not each.version.control] for x in windows}

    @property
    def numbers(self) -> list[int]:
        return list(self.of_text)

    @property
    def has_control(self) -> bool:
        return any(each.version.control for window in self.windows for each in window.counterparts)

    @property
    def values_known(self) -> bool:
        return all(version.value for versions in self.of_text.values() for version in versions)

    def spliced(self, mask_id: int | None) -> int:
        """In how many texts a patch puts in more or fewer positions than it takes out."""
        pairs = ((one, each) for one in passes_of(self.windows, mask_id) for each in one.window.counterparts)
        patches = (patched(*pair) for pair in pairs)
        return len({patch.one.window.sentence for patch in patches if patch and patch.spliced})

    @property
    def patched_whole(self) -> bool:
        return all(each.patched[0].all() for window in self.windows for each in window.counterparts)

    @cached_property
    def _values(self) -> np.ndarray:
        slots = max(map(len, self.of_text.values()))
        by_text = ([x.value for x in each] + [None] * (slots - len(each)) for each in self.of_text.values())
        return np.stack(list(map(self.concept.encode, by_text)), 1)

    @cached_property
    def _own(self) -> np.ndarray:
        return self.concept.encode([value_of(self.sentences[number]) for number in self.numbers])

    @property
    def lowered(self) -> np.ndarray:
        """For a number, whether most of each text's counterfactuals have a lower one."""
        return (self._values < self._own).sum(0) > (self._values > self._own).sum(0)

    @property
    def one_way(self) -> bool:
        """Whether some counterfactuals have a class that no text has, or an unknown value."""
        reached = self._values[labelled(self._values)]
        return not self.values_known or bool(self.concept.names and not np.isin(reached, self._own).all())

    @cached_property
    def words(self) -> list[set[str]]:
        """What each text's counterfactuals change: entries of word lists or, if words have the labels, their own.

        Two that only ever replace each other count as one.
        """
        listed = [{word for version in versions for word in version.words} for versions in self.of_text.values()]
        if any(listed) or is_whole_text(self.sentences):
            return listed
        changes = [[_change(self.sentences[number], x.sentence) for x in own] for number, own in self.of_text.items()]
        partners = Counter(side for change in set(chain(*changes)) for side in change)

        def entries(change: frozenset[str]) -> Iterable[str]:
            return change if any(partners[side] > 1 for side in change) else ["/".join(sorted(change))]

        return [{entry for change in own for entry in entries(change)} for own in changes]

    @property
    def unchanged(self) -> bool:
        """Whether the model is given the same tokens in every counterfactual as in its text."""
        pairs = ((window, each) for window in self.windows for each in window.counterparts if not each.version.control)
        return all(np.array_equal(window.ids, each.window.ids) for window, each in pairs)

    def weights(self, label: int | None = None) -> np.ndarray:
        """Each of a text's counterfactuals counts alike. For one `label` against the rest, it must cross that line.

        A number's must go the way that most of its text's go, or they would cancel.
        """
        counted = np.arange(len(self._values))[:, None] < list(map(len, self.of_text.values()))
        if label is not None:
            counted &= (self._values == label) != (self._own == label)
        elif not self.concept.names and self.values_known:
            counted &= (self._values < self._own) == self.lowered
        return counted / counted.sum(0).clip(1)

    def destinations(self, label: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The different values that each text's counterfactuals have, and their weights."""
        values, weights = self._values.copy(), self.weights(label)
        for slot in range(1, len(values)):
            for earlier in range(slot):
                same = values[slot] == values[earlier]
                weights[earlier] += weights[slot] * same
                weights[slot] *= ~same
        order = np.argsort(weights == 0, 0, kind="stable")[: max(1, ((weights > 0) & labelled(values)).sum(0).max())]
        return np.take_along_axis(values, order, 0), np.take_along_axis(weights, order, 0)
