"""A study's `fit` runs. Each eraser and each head is one, and is kept in the folder once it has finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitting import Fit
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback
from lightning_amnesic.lightning.callbacks.heads import HeadLog, LastEpoch
from lightning_amnesic.lightning.checkpoints import CheckpointState, read_checkpoint
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.datamodule import AmnesicDataModule, EraserData
from lightning_amnesic.lightning.heads import ConcatHead
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.lightning.study_data import FitData, StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.lightning.user_callbacks import refusals_in_one_line
from lightning_amnesic.models.splits import Split
from lightning_amnesic.stored.folder import Folder
from lightning_amnesic.stored.results import Note, Site
from lightning_amnesic.studies.adjustment import Adjustment
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.tasks.sampling import Sample


class TrainedHead(NamedTuple):
    """A head at its best held-out `loss`."""

    head: ConcatHead
    epochs: int
    loss: float
    notes: list[Note]


@dataclass(frozen=True)
class Training:
    """`module` and `callback` are the patterns for each run."""

    module: AmnesicModule
    datamodule: AmnesicDataModule
    callback: ErasureCallback
    folder: Folder
    trainers: Trainers

    @property
    def data(self) -> StudyData:
        return self.datamodule.bound

    def eraser(
        self, file: str, material: FitData, callback: ErasureCallback, logged: bool = False
    ) -> tuple[Eraser, Fit]:
        """The eraser stored as `file`, after fitting it if it is missing or damaged."""
        folder, weights, story = self.folder, f"{file}.safetensors", f"steps/{Path(file).name}-fit.json"
        try:
            return Eraser.from_bytes(folder.read(weights)), Fit.model_validate_json(folder.read(story))
        except ValueError:
            if folder.has(story):  # it was finished once, and a new fit may differ from what was scored
                folder.forget_scores()
        module = self.module.variant(head="none", layer=material.origin.site)
        with folder.timed("erasure"), refusals_in_one_line():
            trainer = self.trainers(
                "Erasing", [callback], logged, max_epochs=0, limit_train_batches=0, limit_val_batches=0
            )
            trainer.fit(module, datamodule=EraserData(self.data, material))
        assert module.eraser is not None
        assert module.fitted is not None
        folder.write(weights, module.eraser.to_bytes())
        folder.write(story, module.fitted.model_dump_json())
        return module.eraser, module.fitted

    def question(self, key: str, name: str, site: Site, sample: Sample, fitted_on: Sample | None = None) -> Question:
        """One of a study's several questions, with its eraser fitted on the sample or a part of it."""
        fitted_on = fitted_on or sample
        fitted = self.eraser(f"erasers/{key}", self.data.material(fitted_on, site), self.callback)
        return self._asked(key, name, site, sample, *fitted, fitted_on.train)

    def only_question(self, site: Site) -> Question:
        """The property itself, with the study's own eraser, whose rounds are logged."""
        sample = self.data.sample(site)
        fitted = self.eraser("eraser", self.data.material(sample, site), self.callback, logged=True)
        return self._asked("main", self.data.task.request.property, site, sample, *fitted, sample.train)

    def _asked(
        self, key: str, name: str, site: Site, sample: Sample, eraser: Eraser, fit: Fit, fitted_on: Split
    ) -> Question:
        # Labels have no part in the covariance, so every question at a site shares the whole sample's.
        covariance = self.data.material(self.data.sample(site), site).train.moments.covariance.cpu()
        train, minimal = self.data.rows(sample.train, site, sample.concept), self.callback.fitter.minimal
        hold = Adjustment(self.data, site, sample)
        if hold.eraser:
            self.folder.write(f"erasers/{key}-held.safetensors".replace("/main-", "/"), hold.eraser.to_bytes())
        return Question(key, name, site, sample, train, covariance, eraser, fit, fitted_on, hold, minimal)

    def fine_tune(
        self, module: AmnesicModule, name: str, title: str, callbacks: Sequence[pl.Callback], start: str | None = None
    ) -> tuple[pl.Trainer, list[Note]]:
        """Fit with a checkpoint after each epoch, going on from the folder's own if there is one, else from `start`."""
        path, notes = self.folder.path / "checkpoints" / f"{name}.ckpt", []
        if self.folder.has(f"checkpoints/{name}.ckpt"):
            try:
                CheckpointState.unpack(read_checkpoint(path, self.data.ranks))
                start = str(path)
            except AmnesicError:
                message = f"{path.name} was damaged, so its fine-tuning began again."
                notes.append(Note(code="checkpoint-damaged", message=message))
        trainer = self.trainers(title, [*callbacks, LastEpoch(path)], logged=True)
        with refusals_in_one_line():
            trainer.fit(module, datamodule=self.datamodule, ckpt_path=start)
        return trainer, notes

    def head(self, name: str, title: str, eraser: Eraser, fit: Fit | None, withheld: bool = False) -> TrainedHead:
        """The head stored under `name`, after fine-tuning it behind `eraser` if it is missing or damaged."""
        notes: list[Note] = []

        def work() -> dict[str, np.ndarray]:
            module = self.module.variant(withhold_label=withheld)
            module.set_eraser(eraser)
            module.fitted, module.eraser_settings = fit, self.callback.settings if fit else {}
            with self.folder.timed("selectivity"):
                trainer, damaged = self.fine_tune(module, name, title, [HeadLog(name)])
            notes.extend(damaged)
            progress = module.progress
            require(progress.best, "The head was not trained. Raise --trainer.max_epochs, or drop that control.")
            converged = module.converged or any(
                each.wait_count >= each.patience for each in trainer.early_stopping_callbacks
            )
            weights = {key: weight.numpy() for key, weight in progress.best.items()}
            return {**weights, "training": np.array([progress.epochs, converged, progress.loss])}

        stored = self.folder.arrays(f"{name}-head", work)
        epochs, converged, loss = stored.pop("training").tolist()
        if not converged:
            message = f"{name} was still improving after {epochs:.0f} epochs. Raise --trainer.max_epochs."
            notes.append(Note(code="head-unconverged", message=message))
        data, kind = self.data, self.module.hparams["head"]
        head = ConcatHead(kind, data.backbone, self.module.site, data.training_concept, withheld, global_seed())
        head.load_state_dict({key: torch.from_numpy(weight) for key, weight in stored.items()})
        return TrainedHead(head.requires_grad_(False).to(data.ranks.device), int(epochs), loss, notes)
