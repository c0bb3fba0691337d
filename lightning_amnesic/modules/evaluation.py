"""LightningModules that score a frozen backbone under interventions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.kernels import FrozenLinear, argmax, row_chunks
from lightning_amnesic.modules.batches import Batch
from lightning_amnesic.modules.conditions import (
    Comparison,
    Intervention,
    head_vectors,
    logit_shift,
    resolved,
)
from lightning_amnesic.modules.layers import FrozenProjection
from lightning_amnesic.modules.metrics import MEASURES, Accuracies, Scores
from lightning_amnesic.results import Site

# A batch is a slice of a cached shard, so Lightning's own estimate of its size would mean nothing.
LOGGED: dict[str, Any] = {"batch_size": 1, "sync_dist": True}


class OnBackbone(pl.LightningModule):
    """A module around a frozen backbone, which chooses its own precision."""

    def full_precision(self) -> torch.autocast:
        """Keeps the Trainer's mixed precision away from erasers, heads and metrics."""
        return torch.autocast(self.device.type, enabled=False)


class Scoring(OnBackbone):
    """`test` scores the unerased model and each of `interventions()` in one pass, and leaves the sums in `scores`."""

    backbone: Backbone
    scores: dict[str, np.ndarray]

    def interventions(self) -> dict[str, Intervention]:
        raise NotImplementedError

    def on_test_epoch_start(self) -> None:
        split = self.trainer.test_dataloaders.split  # type: ignore[union-attr]
        with self.full_precision():
            interventions = self.interventions()
            self.names = ["vanilla", *interventions]
            self.comparison = Comparison(self.backbone, list(interventions.values()))
        classes = int(split.tokens.labels.max(initial=0)) + 1
        # In a list, to keep it out of the module's state, where it would outlive this run.
        self._metric = [Scores(split, len(self.names), classes, predictions_kept=2).to(self.device)]

    def test_step(self, batch: Batch, _index: int) -> None:
        with self.full_precision():
            self._metric[0].update(batch.places, batch.labels, *self.comparison(batch))

    def on_test_epoch_end(self) -> None:
        self.scores = self._metric.pop().compute()
        del self.comparison
        tokens = self.scores["sizes"].sum()
        means = self.scores["by_sentence"].sum(1) / tokens
        figures = {
            f"{name}/{measure}": value
            for name, row in zip(self.names, means, strict=True)
            for measure, value in zip(MEASURES, row, strict=True)
        }
        self.log_dict({**figures, "tokens/eval": float(tokens)}, **LOGGED)


class ConditionsModule(Scoring):
    """Scores conditions that are each a set of erasers by site."""

    def __init__(self, backbone: Backbone, conditions: Mapping[str, Mapping[Site, Eraser]]) -> None:
        super().__init__()
        self.backbone, self.conditions = backbone, conditions

    def interventions(self) -> dict[str, Intervention]:
        return {name: Intervention.erasing(erasers, self.device) for name, erasers in self.conditions.items()}


class CurvesModule(OnBackbone):
    """`test` finds the accuracy after each prefix of each eraser. `accuracies` begins with the unerased model's."""

    accuracies: list[float]

    def __init__(self, backbone: Backbone, site: Site, curves: Sequence[tuple[Eraser, Sequence[int]]]) -> None:
        super().__init__()
        self.backbone, self.site, self.curves = backbone, site, curves

    def on_test_epoch_start(self) -> None:
        points = 1 + sum(len(ranks) for _, ranks in self.curves)
        self.metric = Accuracies(self.trainer.test_dataloaders.split, points).to(self.device)  # type: ignore[union-attr]
        self.prefixes: list[Intervention] = []
        self.rounds: list[tuple[FrozenProjection, list[tuple[slice, FrozenLinear | None]]]] = []
        for eraser, ranks in self.curves:
            if self.site != "head":
                self.prefixes += [Intervention.erasing({self.site: eraser.prefix(n)}, self.device) for n in ranks]
                continue
            projection = FrozenProjection(eraser).to(self.device)
            with self.full_precision():
                shifts = [
                    (
                        slice(low, high),
                        logit_shift(self.backbone, projection.write[:, low:high]) if high > low else None,
                    )
                    for low, high in pairwise([0, *ranks])
                ]
            self.rounds.append((projection, shifts))

    def test_step(self, batch: Batch, _index: int) -> None:
        hits = torch.zeros(len(self.metric.correct), len(batch.places), dtype=torch.bool, device=self.device)
        if not batch.empty:
            with self.full_precision():
                unerased, *erased = head_vectors(self.backbone, batch, self.prefixes)
                for rows in row_chunks(len(unerased), self.backbone.decoder.out_features, self.backbone.device):
                    hits[:, rows] = self._hits(unerased[rows], [each[rows] for each in erased], batch.targets[rows])
        self.metric.update(hits)

    def _hits(self, unerased: Tensor, erased: list[Tensor], targets: Tensor) -> Tensor:
        reference = self.backbone.logits(unerased)
        predictions = [argmax(reference), *(argmax(self.backbone.logits(vectors)) for vectors in erased)]
        for projection, shifts in self.rounds:
            # Each round adds a term of rank "classes" to the last round's logits.
            logits, coordinates = reference, projection.coordinates(unerased)
            for columns, shift in shifts:
                if shift is not None:
                    logits = shift.plus(coordinates[:, columns].contiguous(), logits)
                predictions.append(argmax(logits))
        return torch.stack(predictions) == resolved(targets, reference)

    def on_test_epoch_end(self) -> None:
        self.accuracies = self.metric.compute()
