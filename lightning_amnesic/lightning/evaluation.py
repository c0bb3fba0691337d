"""LightningModules that score a frozen backbone under interventions."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager

import pytorch_lightning as pl

from lightning_amnesic.lightning.batches import Batch
from lightning_amnesic.lightning.interventions import BatchScorer, Intervention, RowValues
from lightning_amnesic.lightning.metrics import Tallies
from lightning_amnesic.models.splits import Split
from lightning_amnesic.runtime.devices import full_precision
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.tasks.task import Task


class OnBackbone(pl.LightningModule):
    """A module around a frozen backbone, which chooses its own precision."""

    def full_precision(self) -> AbstractContextManager[None]:
        """Keeps the Trainer's mixed precision, and TF32, away from erasers, heads and metrics."""
        return full_precision(self.device)

    @property
    def tested(self) -> Split:
        return self.trainer.test_dataloaders.split  # type: ignore[union-attr]


class ScoringModule(OnBackbone):
    """The one test loop. It scores the unedited model as `vanilla`, and each intervention under its name."""

    scorer = BatchScorer

    def start_scoring(
        self, task: Task, split: Split, interventions: Mapping[str, Intervention], predicted: Collection[str] = ()
    ) -> None:
        """Vanilla and the interventions in `predicted` keep each unit's prediction."""
        units = task.units(split)
        with self.full_precision():
            scorer = self.scorer(task, task.answers(units), list(interventions.values()))
        # In a tuple, the metric is no submodule, and stays out of the module's state.
        self._scoring = scorer, Tallies(scorer, split, units, ["vanilla", *interventions], predicted).to(self.device)

    def score(self, batch: Batch) -> RowValues:
        with self.full_precision():
            return self._scoring[0](batch)

    def tally(self, batch: Batch, values: RowValues) -> None:
        with self.full_precision():
            self._scoring[1].update(batch.places, values)

    def finish_scoring(self) -> dict[str, Tally]:
        """Every rank must call this."""
        _, tallies = self._scoring
        del self._scoring
        return tallies.compute()

    def test_step(self, batch: Batch, _index: int) -> None:
        self.tally(batch, self.score(batch))


class ConditionsModule(ScoringModule):
    """A study's conditions. `test` leaves their `tallies` by name."""

    def __init__(self, task: Task, interventions: Mapping[str, Intervention], predicted: Collection[str] = ()) -> None:
        super().__init__()
        self.task, self.interventions, self.predicted = task, interventions, predicted
        self.tallies: dict[str, Tally] = {}

    def on_test_epoch_start(self) -> None:
        self.start_scoring(self.task, self.tested, self.interventions, self.predicted)

    def on_test_epoch_end(self) -> None:
        self.tallies = self.finish_scoring()
