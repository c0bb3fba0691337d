"""The counterfactuals that an evaluation has, and how much each counts toward its text's figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightning_amnesic.data.counterfactuals.versions import value_of
from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.sentence import Sentence, Version
from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.models.engines.passes import passes_of
from lightning_amnesic.models.patching import patched
from lightning_amnesic.models.tokenising.windows import Window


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

    def splices(self, mask_id: int | None) -> bool:
        """Whether some patch puts in more or fewer positions than it takes out."""
        pairs = ((one, each) for one in passes_of(self.windows, mask_id) for each in one.window.counterparts)
        return any(patch and patch.spliced for patch in (patched(*pair) for pair in pairs))

    @cached_property
    def _values(self) -> np.ndarray:
        slots = max(map(len, self.of_text.values()))
        by_text = ([x.value for x in each] + [None] * (slots - len(each)) for each in self.of_text.values())
        return np.stack(list(map(self.concept.encode, by_text)), 1)

    def weights(self, label: int | None = None) -> np.ndarray:
        """Each of a text's counterfactuals counts alike. For one `label` against the rest, it must cross that line."""
        counted = np.arange(len(self._values))[:, None] < list(map(len, self.of_text.values()))
        if label is not None:
            own = self.concept.encode([value_of(self.sentences[number]) for number in self.numbers])
            counted &= (self._values == label) != (own == label)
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
