"""A Trainer's loops as steps on the progress display."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar

from lightning_amnesic.runtime.progress import Step


class TitledProgressBar(ProgressBar):
    """Shows which step of a study is running, which Lightning's own bars cannot."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title, self.shown = title, True
        self._bar: Any = None

    def disable(self) -> None:
        self.shown = False

    def enable(self) -> None:
        self.shown = True

    def _open(self, title: str, total: float) -> None:
        self._close()
        self._bar = Step(title, total, self.shown)

    def _advance(self, *_args: Any, **_kwargs: Any) -> None:
        if self._bar is not None:
            self._bar.update()

    def _close(self, *_args: Any, **_kwargs: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._open(f"{self.title}, epoch {trainer.current_epoch + 1}", trainer.num_training_batches)

    def on_validation_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._close()
        if trainer.state.fn == "validate":
            self._open(self.title, sum(trainer.num_val_batches))

    def on_test_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._open(self.title, sum(trainer.num_test_batches))

    def on_predict_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._open(self.title, sum(trainer.num_predict_batches))

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _advance
    on_train_epoch_end = on_validation_end = on_test_end = on_predict_end = on_exception = _close
