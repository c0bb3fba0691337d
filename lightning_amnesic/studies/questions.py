"""A question: does the model use one property at one site? It holds the fitted eraser that conditions are made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from lightning_amnesic.data.positions import LABELLED
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitting import Fit, Round
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.hooks import Edit
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Split
from lightning_amnesic.stats.thresholds import LEAST_FREE
from lightning_amnesic.stored.results import Movement
from lightning_amnesic.studies.adjustment import Adjustment
from lightning_amnesic.studies.training import Training
from lightning_amnesic.tasks.sampling import Sample

MAIN = "main"
"""The key of a run's only question. Its eraser is the study's own, and its rounds are logged."""


@dataclass(frozen=True)
class Question:
    """`amnesic run` asks one. The other studies ask one for each label, property, or layer and position.

    Attributes:
        key: Names its files and its scores.
        name: Stands for the property in the verdict.
        site: Where the edits are.
        sample: The tokens, with this property's labels.
        fitted_on: Those of them that the eraser saw.
        eraser: What erases the property.
        fit: How that was fitted. None where the study has no plain erasure, as a scan or a map of patches has not.
        adjustment: What is held fixed.
        training: Fits whatever else a condition needs.
        data: What it is scored on. In a map, that differs by position.
        label: The study's class that it sets against the rest, if it does.
        movement: How far the eraser moves vectors, if it meets some that are unlike its own.
        other_folds: In a cross-fit, the same question for each fold but the first, which this one leaves out.
    """

    key: str
    name: str
    site: Site
    sample: Sample
    fitted_on: Split
    eraser: Eraser
    fit: Fit | None
    adjustment: Adjustment
    training: Training
    data: StudyData
    label: int | None = None
    movement: Movement | None = None
    other_folds: Sequence["Question"] = ()

    @classmethod
    def fitted(
        cls,
        training: Training,
        key: str,
        name: str,
        site: Site,
        sample: Sample,
        part_of: Callable[[Sample], Sample] = lambda sample: sample,
    ) -> "Question":
        """With its erasers fitted on the sample or on a `part_of` it, or else read from the folder."""
        data = training.data

        def fitted(key: str, sample: Sample) -> Question:
            part, file = part_of(sample), "eraser" if key == MAIN else f"erasers/{key}"
            eraser, fit = training.eraser(file, data.fit_data(part, site), training.callback, logged=key == MAIN)
            adjustment = Adjustment(data, site, sample, data.corpus.held)
            return cls(key, name, site, sample, part.train, eraser, fit, adjustment, training, data)

        first, *rest = data.folds.samples(sample) if data.folds else [sample]
        question = fitted(key, first)
        if held := question.adjustment.eraser:
            training.folder.write(f"erasers/{'held' if key == MAIN else f'{key}-held'}.safetensors", held.to_bytes())
        return replace(question, other_folds=[fitted(f"folds/{key}-fold-{i}", each) for i, each in enumerate(rest, 2)])

    @classmethod
    def unfitted(
        cls, training: Training, key: str, name: str, site: Site, sample: Sample, adjustment: Adjustment | None = None
    ) -> "Question":
        """With an eraser that removes nothing. Without an `adjustment` nothing is held, or fitted at all."""
        data, fitted_on = training.data, sample.train if adjustment else replace(sample.train, parts=[])
        eraser = Eraser.orthogonal(torch.zeros(data.backbone.width_at(site), 0))
        adjustment = adjustment or Adjustment(data, site, sample, ())
        return cls(key, name, site, sample, fitted_on, eraser, None, adjustment, training, data)

    @property
    def rounds(self) -> Sequence[Round]:
        return self.fit.rounds if self.fit else ()

    @property
    def free(self) -> float:
        """The share of the property that what is held leaves open, in the fold where that is least."""
        return min(each.adjustment.regression.directions.free for each in (self, *self.other_folds))

    @property
    def separable(self) -> bool:
        return self.free >= LEAST_FREE

    @property
    def train(self) -> Rows:
        """The sample's training vectors."""
        return self.data.training_rows(self.sample, self.site)

    @cached_property
    def priors(self) -> Tensor | None:
        """Each class's share of the training vectors. A number has none."""
        concept, labels = self.sample.concept, torch.from_numpy(self.sample.train.tokens.labels)
        return labels.bincount(minlength=concept.columns).double() / len(labels) if concept.names else None

    @property
    def covariance(self) -> Tensor:
        """Of all training vectors at the site [width, width]. Labels have no part in it, so questions share it."""
        whole = self.training.data.sample(self.site)
        return self.data.rows(whole.train, self.site, whole.concept).moments.covariance.cpu()

    @property
    def edit_at(self) -> str | None:
        """Where its edits apply, unless that is the default."""
        request = self.data.request
        return request.edit_at if request.mapped or request.edit_at != LABELLED else None

    def applying(self, *edits: Edit) -> list[Intervention]:
        """A draw for each edit, at this question's site."""
        return [Intervention({self.site: edit}) for edit in edits]

    def erasing(self, *erasers: Eraser) -> list[Intervention]:
        """A draw for each eraser, at this question's site. Every rank must call this."""
        return [Intervention.erasing({self.site: eraser.shared(self.data.ranks)}) for eraser in erasers]

    def variance_removed(self, draws: Sequence[Intervention]) -> float:
        """The mean over draws that each erase at this question's site."""
        covariance = self.covariance
        return fmean(draw.erasers[self.site].variance_removed(covariance) for draw in draws)


def control_seeds(count: int) -> list[int]:
    return [(1000 * global_seed() + i) % 2**32 for i in range(count)]
