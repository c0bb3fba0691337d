"""What a Trainer tells the code under it: the ranks, the seed, and whether to show progress."""

import os

import pytorch_lightning as pl
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from lightning_amnesic.errors import require
from lightning_amnesic.runtime.ranks import Ranks


def ranks_of(trainer: pl.Trainer) -> Ranks:
    """The Trainer's ranks, if it is set up in a way that keeps the frozen model and the erasers exact."""
    device = trainer.strategy.root_device
    require(device.type in ("cpu", "cuda"), f"Erasers need float64, which {device.type} lacks. Use accelerator cpu.")
    require(
        type(trainer.strategy).__name__ != "DeepSpeedStrategy"
        and isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy),
        f"{type(trainer.strategy).__name__} shards the model, and the frozen backbone must stay whole. "
        "Use --trainer.strategy ddp.",
    )
    require(
        trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
        f"Precision {trainer.precision} would change the eraser's own numbers. Use 32-true, bf16-mixed or 16-mixed.",
    )
    return Ranks(trainer.global_rank, trainer.world_size, device)


def trainer_of(module: pl.LightningModule) -> pl.Trainer | None:
    try:
        return module.trainer
    except RuntimeError:
        return None


def shows_progress(trainer: pl.Trainer) -> bool:
    return trainer.is_global_zero and trainer.progress_bar_callback is not None


def global_seed() -> int:
    """The seed last given to `seed_everything`, or 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))
