"""The task's accuracy after each of INLP's rounds."""

from collections.abc import Sequence
from itertools import chain, pairwise

import torch
from torch import Tensor

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.projection import Projection
from lightning_amnesic.lightning.batches import Batch
from lightning_amnesic.lightning.evaluation import OnBackbone
from lightning_amnesic.lightning.interventions import Intervention, head_vectors
from lightning_amnesic.lightning.metrics import Accuracies
from lightning_amnesic.models.engines.kernels import row_chunks
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stats.measures import ACCURACY
from lightning_amnesic.tasks.task import Task

# A CPU takes this many tokens' scores through all the rounds, so that they stay in its cache.
_ROWS_IN_CACHE = 24


class CurvesModule(OnBackbone):
    """`test` finds the accuracy after each prefix of each eraser. `accuracies` begins with the unedited model's."""

    def __init__(self, task: Task, site: Site, curves: Sequence[tuple[Eraser, Sequence[int]]]) -> None:
        super().__init__()
        self.task, self.site, self.curves = task, site, curves
        self.accuracy = task.measures[ACCURACY.name]
        self.accuracies: list[float] = []

    def on_test_epoch_start(self) -> None:
        self.correct = Accuracies(self.accuracy, self.tested, 1 + sum(len(ranks) for _, ranks in self.curves)).to(
            self.device
        )
        self.prefixes: list[Intervention] = []
        self.rounds: list[tuple[Projection, Tensor, Sequence[int]]] = []
        for eraser, ranks in self.curves:
            if not self.site.is_head:
                self.prefixes += [Intervention.erasing({self.site: eraser.prefix(rank)}) for rank in ranks]
                continue
            projection, readout = Projection(eraser), self.task.backbone.readout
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
                correct = self._correct(
                    [each[rows] for each in vectors], batch.targets[rows], batch.context.edited[rows]
                )
                self.correct.update(batch.places[rows], correct)

    def _correct(self, vectors: list[Tensor], targets: Tensor, edited: Tensor) -> Tensor:
        readout = self.task.backbone.readout
        unedited = readout(vectors[0])
        targets = self.task.resolve(targets, lambda: unedited)
        correct = [
            self.accuracy.at_rows(each, unedited, targets) for each in chain([unedited], map(readout, vectors[1:]))
        ]
        step = _ROWS_IN_CACHE if self.device.type == "cpu" else len(targets)
        for projection, removal, ranks in self.rounds:
            coordinates = projection.coordinates(vectors[0]) * edited[:, None]
            tiles = zip(*(each.split(step) for each in (unedited.linear, coordinates, targets)), strict=True)
            correct.extend(torch.cat([self._by_round(removal, ranks, *tile) for tile in tiles], 1) if ranks else ())
        return torch.stack(correct).float()

    def _by_round(
        self, removal: Tensor, ranks: Sequence[int], linear: Tensor, coordinates: Tensor, targets: Tensor
    ) -> Tensor:
        """Each round adds a term of rank "classes" to the last round's scores."""
        readout, edited, correct = self.task.backbone.readout, linear.clone(), []
        for low, high in pairwise([0, *ranks]):
            edited.addmm_(coordinates[:, low:high], removal[low:high])
            outputs, unedited = readout.of_scores(lambda: edited), readout.of_scores(lambda: linear)
            correct.append(self.accuracy.at_rows(outputs, unedited, targets))
        return torch.stack(correct)

    def on_test_epoch_end(self) -> None:
        self.accuracies = self.correct.compute().tolist()
