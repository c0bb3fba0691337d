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
from lightning_amnesic.lightning.checkpoints import CheckpointState
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.datamodule import AmnesicDataModule, EraserData
from lightning_amnesic.lightning.heads import ConcatHead
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.lightning.study_data import FitData, StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.lightning.user_callbacks import refusals_in_one_line
from lightning_amnesic.stored import checkpoints
from lightning_amnesic.stored.folder import Folder
from lightning_amnesic.stored.results import Note


class TrainedHead(NamedTuple):
    """A head at its best held-out `loss`."""

    head: ConcatHead
    epochs: int
    loss: float
    notes: list[Note]


@dataclass(frozen=True)
class Training:
    """`module` and `callback` are the patterns for each run. `data` has the sample to fit on."""

    module: AmnesicModule
    datamodule: AmnesicDataModule
    callback: ErasureCallback
    folder: Folder
    trainers: Trainers
    data: StudyData

    def eraser(
        self, file: str, fit_data: FitData, callback: ErasureCallback, logged: bool = False
    ) -> tuple[Eraser, Fit]:
        """The eraser stored as `file`, after fitting it if it is missing or damaged."""
        folder, weights, summary = self.folder, f"{file}.safetensors", f"steps/{Path(file).name}-fit.json"
        try:
            return Eraser.from_bytes(folder.read(weights)), Fit.model_validate_json(folder.read(summary))
        except ValueError:
            if folder.has(summary):  # it was finished once, and a new fit may differ from what was scored
                folder.forget_scores()
        module = self.module.variant(head="none", layer=fit_data.origin.site)
        with folder.timed("erasure"), refusals_in_one_line():
            trainer = self.trainers(
                "Erasing", [callback], logged, max_epochs=0, limit_train_batches=0, limit_val_batches=0
            )
            trainer.fit(module, datamodule=EraserData(self.data, fit_data))
        assert module.eraser is not None
        assert module.fitted is not None
        folder.write(weights, module.eraser.to_bytes())
        folder.write(summary, module.fitted.model_dump_json())
        return module.eraser, module.fitted

    def fine_tune(
        self, module: AmnesicModule, name: str, title: str, callbacks: Sequence[pl.Callback], start: str | None = None
    ) -> tuple[pl.Trainer, list[Note]]:
        """Fit with a checkpoint after each epoch, going on from the folder's own if there is one, else from `start`."""
        path, notes = self.folder.path / "checkpoints" / f"{name}.ckpt", []
        if self.folder.has(f"checkpoints/{name}.ckpt"):
            try:
                CheckpointState.of(checkpoints.read(path, self.data.ranks))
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
            message = (
                f"The fine-tuning for the control {name} was still improving after {epochs:.0f} epochs. The verdict "
                "does not read it. If you do, raise --trainer.max_epochs."
            )
            notes.append(Note(code="head-unconverged", message=message))
        data, kind = self.data, self.module.hparams["head"]
        head = ConcatHead(kind, data.backbone, self.module.site, data.training_concept, withheld, global_seed())
        head.load_state_dict({key: torch.from_numpy(weight) for key, weight in stored.items()})
        return TrainedHead(head.requires_grad_(False).to(data.ranks.device), int(epochs), loss, notes)
