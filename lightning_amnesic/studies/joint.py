"""A scan's one regression, of the vectors on all its properties, and each property's view of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from lightning_amnesic.data.sentence import Variable
from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.regression import Directions, Regression
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Split
from lightning_amnesic.studies.adjustment import Adjustment, column_values
from lightning_amnesic.tasks.sampling import Sample


@dataclass(frozen=True, eq=False)
class JointAdjustment(Adjustment):
    """One property's rows, with directions from the `joint` regression on all rows."""

    joint: Adjustment = field(kw_only=True)

    @cached_property
    def with_gold_free(self) -> "JointAdjustment":
        held = [each for each in self.held if not each.gold]
        return replace(self, held=held, joint=self.joint.with_gold_free, _encoded={})

    @cached_property
    def _columns(self) -> tuple[list[int], list[int]]:
        """In the joint design, the property's columns; and those held, among which is the one that says it is empty."""
        columns = self.joint.columns
        *own, empty = columns[self.data.request.property]
        return own, [*(column for name in self.names for column in columns[name]), empty]

    @cached_property
    def regression(self) -> Regression:
        return self.joint.regression.on(*self._columns)

    def directions_for(self, labels: Tensor) -> list[Directions]:
        _, held = self._columns
        first, rows = self.joint.whole.concept.columns, self.data.rows(self.train, self.site, self.whole.concept)
        covariates, chosen = self.joint.covariates(self.train), [column - first for column in held]
        return self.regression.relabelled(rows, lambda places: covariates.design(places)[:, chosen], labels)


@dataclass(eq=False)
class Frame:
    """The sample that some properties share. Its `data` labels every word, and holds every property."""

    data: StudyData
    site: Site
    concepts: dict[str, Concept] = field(default_factory=dict)

    def joined_by(self, data: StudyData) -> StudyData:
        """A property's data, with the frame's sample to fit on. All must join before any is fitted."""
        own = self._relabelled(self.data.sample(self.site), data)
        require(
            len(np.unique(own.train.tokens.labels)) > 1,
            f"Fewer than two of its values are on the vectors that are fitted on at {self.site.in_words}. Raise "
            "--data.max_train_tokens, or ask about it with `run`.",
        )
        if self.data.folds:
            self.data.folds.check(own)
        self.concepts[data.request.property] = own.concept
        return replace(data, drawn=replace(data.drawn, train=own.train, heldout=own.heldout), folds=self.data.folds)

    def _relabelled(self, sample: Sample, data: StudyData) -> Sample:
        concept, words_of = data.drawn.concept, Adjustment(data, self.site, sample, ()).labelled_words

        def labels(split: Split) -> np.ndarray:
            return concept.encode(column_values(split, data.request.property, words_of(split)))

        def with_sentences(split: Split) -> Split:
            return replace(split, sentences=data.corpus.train) if split.sentences is self.data.corpus.train else split

        return sample.relabelled(labels, concept).map(with_sentences)

    def _usable(self, held: Sequence[Variable]) -> list[Variable]:
        """Where the vectors are those of whole texts, a property of words has no value to hold."""
        if not self.data.sample(self.site).train.pooled:
            return list(held)
        train = self.data.corpus.train
        return [x for x in held if not x.scanned or any(isinstance(each.others[x.name], str) for each in train)]

    @cached_property
    def _joints(self) -> list[Adjustment]:
        """One for each fold of a cross-fit."""
        data, sample = self.data, self.data.sample(self.site)
        joint = partial(Adjustment, data, self.site, held=self._usable(data.corpus.held), concepts=self.concepts)
        return list(map(joint, data.folds.samples(sample) if data.folds else [sample]))

    def adjustments(self, data: StudyData) -> list[JointAdjustment]:
        held, site = self._usable(data.corpus.held), self.site
        return [
            JointAdjustment(data, site, self._relabelled(joint.whole, data), held, self.concepts, joint=joint)
            for joint in self._joints
        ]
