"""LightningModules that score a frozen backbone under interventions."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain, pairwise

import pytorch_lightning as pl
import torch
from torch import Tensor

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.lightning.batches import Batch
from lightning_amnesic.lightning.comparison import Comparison, Intervention, head_vectors
from lightning_amnesic.lightning.heads import FrozenProjection
from lightning_amnesic.lightning.metrics import Accuracies, Scores, ScoreSums
from lightning_amnesic.models.engines.kernels import row_chunks
from lightning_amnesic.models.splits import Split
from lightning_amnesic.runtime.devices import exactly
from lightning_amnesic.stored.results import Site
from lightning_amnesic.tasks.task import Task

# A CPU takes this many tokens' scores through all the rounds, so that they stay in its cache.
_ROWS_IN_CACHE = 24


class OnBackbone(pl.LightningModule):
    """A module around a frozen backbone, which chooses its own precision."""

    def full_precision(self) -> AbstractContextManager[None]:
        """Keeps the Trainer's mixed precision, and TF32, away from erasers, heads and metrics."""
        return exactly(self.device)

    @property
    def tested(self) -> Split:
        return self.trainer.test_dataloaders.split  # type: ignore[union-attr]


class ScoringPass:
    """One pass over a split, which scores the unerased model as `vanilla` and each intervention under its name."""

    def __init__(
        self,
        task: Task,
        split: Split,
        concept: Concept,
        interventions: Mapping[str, Intervention],
        predicted: Collection[str] = (),
    ) -> None:
        self.comparison = Comparison(task, list(interventions.values()))
        names, answers = ["vanilla", *interventions], self.comparison.answers
        self.sums = ScoreSums(task, split, concept, names, {"vanilla", *predicted}, answers).to(task.backbone.device)

    def add(self, batch: Batch) -> None:
        self.sums.update(batch.places, *self.comparison(batch))


class ConditionsModule(OnBackbone):
    """`test` leaves `scores` by name, with the predictions of vanilla and of those in `predicted`."""

    def __init__(
        self, task: Task, concept: Concept, interventions: Mapping[str, Intervention], predicted: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.task, self.concept, self.interventions, self.predicted = task, concept, interventions, predicted
        self.scores: dict[str, Scores] = {}

    def on_test_epoch_start(self) -> None:
        with self.full_precision():
            self.scoring = ScoringPass(self.task, self.tested, self.concept, self.interventions, self.predicted)

    def test_step(self, batch: Batch, _index: int) -> None:
        with self.full_precision():
            self.scoring.add(batch)

    def on_test_epoch_end(self) -> None:
        self.scores = self.scoring.sums.compute()
        del self.scoring


class CurvesModule(OnBackbone):
    """`test` finds the accuracy after each prefix of each eraser. `accuracies` begins with the unerased model's."""

    def __init__(self, task: Task, site: Site, curves: Sequence[tuple[Eraser, Sequence[int]]]) -> None:
        super().__init__()
        self.task, self.site, self.curves = task, site, curves
        self.accuracies: list[float] = []

    def on_test_epoch_start(self) -> None:
        self.correct = Accuracies(self.task, self.tested, 1 + sum(len(ranks) for _, ranks in self.curves)).to(
            self.device
        )
        self.prefixes: list[Intervention] = []
        self.rounds: list[tuple[FrozenProjection, Tensor, Sequence[int]]] = []
        for eraser, ranks in self.curves:
            if self.site != "head":
                self.prefixes += [Intervention.erasing({self.site: eraser.prefix(rank)}) for rank in ranks]
                continue
            projection, readout = FrozenProjection(eraser), self.task.backbone.readout
            with self.full_precision():
                self.rounds.append(
                    (projection, readout.removal(projection.directions(self.device)).contiguous(), ranks)
                )

    def test_step(self, batch: Batch, _index: int) -> None:
        if batch.empty:
            self.correct.update(batch.places, self.correct.by_sentence[:-1, :0])
            return
        backbone = self.task.backbone
        with self.full_precision():
            vectors = list(head_vectors(backbone, batch, self.prefixes))
            for rows in row_chunks(len(batch.places), backbone.readout.size, self.device):
                correct = self._correct([each[rows] for each in vectors], batch.targets[rows], batch.edited[rows])
                self.correct.update(batch.places[rows], correct)

    def _correct(self, vectors: list[Tensor], targets: Tensor, edited: Tensor) -> Tensor:
        readout = self.task.backbone.readout
        unerased = readout(vectors[0])
        targets = self.task.resolved(targets, lambda: unerased)
        found = [self.task.accuracy(each, targets) for each in chain([unerased], map(readout, vectors[1:]))]
        step = _ROWS_IN_CACHE if self.device.type == "cpu" else len(targets)
        for projection, removal, ranks in self.rounds:
            coordinates = projection.coordinates(vectors[0]) * edited[:, None]
            tiles = zip(*(each.split(step) for each in (unerased.linear, coordinates, targets)), strict=True)
            found.extend(torch.cat([self._by_round(removal, ranks, *tile) for tile in tiles], 1) if ranks else ())
        return torch.stack(found)

    def _by_round(
        self, removal: Tensor, ranks: Sequence[int], linear: Tensor, coordinates: Tensor, targets: Tensor
    ) -> Tensor:
        """Each round adds a term of rank "classes" to the last round's scores."""
        linear, found = linear.clone(), []
        for low, high in pairwise([0, *ranks]):
            linear.addmm_(coordinates[:, low:high], removal[low:high])
            found.append(self.task.accuracy(self.task.backbone.readout.of_scores(lambda: linear), targets))
        return torch.stack(found)

    def on_test_epoch_end(self) -> None:
        self.accuracies = self.correct.compute().tolist()
