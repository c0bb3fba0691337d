"""Lightning's signal handling, its launchers, its seeding in the CLI, and the state of its W&B logger."""

from subprocess import Popen
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.loggers.logger import _DummyExperiment
from pytorch_lightning.cli import LightningCLI
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.strategies.launchers import _SubprocessScriptLauncher

IDLE_RUN: Any = _DummyExperiment()
"""A stand-in for a W&B run, which accepts any call and does nothing."""


def leave_signals_alone(trainer: pl.Trainer) -> None:
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    # Before every step the ranks would ask each other about SIGTERM, and wait for their GPUs to do so.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


def outlives_a_run(launcher: object) -> bool:
    """Whether the processes that a strategy's launcher starts go on after one Trainer run."""
    return isinstance(launcher, _SubprocessScriptLauncher)


def take_children(launcher: Any) -> list[Popen]:
    """The processes that the launcher started, which Lightning then stops watching.

    Left to itself, it would kill this process as soon as one of them failed.
    """
    children = list(launcher.procs)
    launcher.procs.clear()
    return children


class UnseededCLI(LightningCLI):
    """Does not call `seed_everything`, so that a subclass can choose when to."""

    def _set_seed(self) -> None:
        pass


class OpenWandbLogger(WandbLogger):
    """Exposes the logger's run without starting one, and the arguments for `wandb.init`."""

    @property
    def started_run(self) -> Any:
        return self._experiment

    @property
    def init_arguments(self) -> dict[str, Any]:
        return self._wandb_init

    @property
    def asked_offline(self) -> bool:
        return self._offline
