"""What a study adds to each head's fine-tuning."""

from pathlib import Path

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ModelCheckpoint

from lightning_amnesic.lightning.module import HELDOUT_KEYS


class LastEpoch(ModelCheckpoint):
    """Keeps `path` at the last finished epoch. Lightning refuses two checkpoint callbacks of one class and settings."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.parent, path.stem, save_on_train_epoch_end=True, enable_version_counter=False)


def key_for_head(name: str, key: str) -> str:
    return key.replace("heldout/", f"{name}/epoch_")


class HeadLog(pl.Callback):
    """Logs the held-out figures again under the head's name, since a study has several heads in one logged run."""

    def __init__(self, name: str) -> None:
        self.name = name

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        figures = {key_for_head(self.name, key): trainer.callback_metrics[key] for key in HELDOUT_KEYS}
        trainer.callback_metrics.update(figures)
        for logger in trainer.loggers:
            row = {key: float(value) for key, value in figures.items()}
            logger.log_metrics({**row, "epoch": trainer.current_epoch}, step=trainer.global_step)
