"""A scan's regression, of the vectors on all its properties at once, and each property's view of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.sentence import Variable
from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.regression import Regression
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Split
from lightning_amnesic.studies.adjustment import Adjustment, column_values
from lightning_amnesic.tasks.sampling import Sample


@dataclass(frozen=True, eq=False)
class JointAdjustment(Adjustment):
    """One property's, with its sums taken from those of `joint`, which has the same rows and holds every property."""

    joint: Adjustment = field(kw_only=True)

    @cached_property
    def with_gold_free(self) -> "JointAdjustment":
        held = [each for each in self.held if not each.gold]
        return replace(self, held=held, joint=self.joint.with_gold_free, _encoded={})

    @cached_property
    def _held_columns(self) -> list[int]:
        columns = self.joint.columns
        return [column for name in self.names for column in columns[name]]

    @cached_property
    def regression(self) -> Regression:
        *own, _empty = self.joint.columns[self.data.request.property]
        return self.joint.regression.on(own, self._held_columns)

    @cached_property
    def held_design(self) -> Callable[[Tensor], Tensor]:
        chosen = [column - self.joint.whole.concept.columns for column in self._held_columns]
        return lambda places: self.joint.held_design(places)[:, chosen]


@dataclass(eq=False)
class Frame:
    """The sample that some properties share. Its `data` labels every word, and holds every property."""

    data: StudyData
    site: Site
    concepts: dict[str, Concept] = field(default_factory=dict)
    _joints: dict[Split, Adjustment] = field(default_factory=dict)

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
        drawn = replace(data.drawn, train=own.train, heldout=own.heldout, capped=own.capped)
        return replace(data, drawn=drawn, folds=self.data.folds, fitted_at=self.data.fitted_at)

    def _labels(self, data: StudyData, split: Split) -> np.ndarray:
        words = Adjustment(data, self.site, data.drawn, ()).labelled_words(split)
        return data.drawn.concept.encode(column_values(split, data.request.property, words))

    def _relabelled(self, sample: Sample, data: StudyData) -> Sample:
        def with_sentences(split: Split) -> Split:
            return replace(split, sentences=data.corpus.train) if split.sentences is self.data.corpus.train else split

        return sample.relabelled(partial(self._labels, data), data.drawn.concept).map(with_sentences)

    def _usable(self, held: Sequence[Variable]) -> list[Variable]:
        """Where the vectors are those of whole texts, a property of words has no value to hold."""
        if not self.data.sample(self.site).train.pooled:
            return list(held)
        train = self.data.corpus.train
        return [x for x in held if not x.scanned or any(isinstance(each.others[x.name], str) for each in train)]

    @cached_property
    def _samples(self) -> list[Sample]:
        """One for each fold of a cross-fit."""
        sample = self.data.sample(self.site)
        return self.data.folds.samples(sample) if self.data.folds else [sample]

    def adjustments(self, data: StudyData) -> list[JointAdjustment]:
        """A property is fitted on the rows that have it, as in `run`. Those in every row share one regression."""
        site, every, held = self.site, self._usable(self.data.corpus.held), self._usable(data.corpus.held)
        found = []
        for sample in self._samples:
            train = sample.train
            if not (has_it := labelled(self._labels(data, train))).all():
                train = train.where(has_it)
            joint = Adjustment(self.data, site, replace(sample, train=train), every, self.concepts)
            joint = self._joints.setdefault(train, joint) if has_it.all() else joint
            own = self._relabelled(sample, data)
            found.append(JointAdjustment(data, site, own, held, self.concepts, joint=joint))
        return found
