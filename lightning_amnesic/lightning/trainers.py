"""Making a study's Trainers from one set of Trainer arguments, and starting its processes."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.lightning import slurm, user_callbacks
from lightning_amnesic.lightning.callbacks.progress import TitledProgressBar
from lightning_amnesic.lightning.checkpoints import AtomicCheckpointIO
from lightning_amnesic.lightning.context import ranks_of
from lightning_amnesic.runtime.peers import PEERS
from lightning_amnesic.runtime.private.lightning import leave_signals_alone, outlives_a_run, take_children
from lightning_amnesic.runtime.ranks import Ranks, group_store

DEFAULTS: dict[str, Any] = {"max_epochs": 20, "num_sanity_val_steps": 0, "enable_model_summary": False}
_LIMITS = ("limit_val_batches", "limit_test_batches", "limit_predict_batches")


@dataclass(frozen=True)
class Trainers:
    """`arguments` is called for each Trainer, since callbacks and strategies keep state and cannot be shared."""

    arguments: Callable[[], dict[str, Any]]
    root: Path | None = None
    loggers: Sequence[Logger] = ()

    def __call__(
        self, title: str, callbacks: Sequence[pl.Callback] = (), logged: bool = False, **changes: Any
    ) -> pl.Trainer:
        """A Trainer with `callbacks` before the user's, and with the study's loggers if it is `logged`."""
        arguments = {**DEFAULTS, **self.arguments(), "logger": (logged and list(self.loggers)) or False, **changes}
        # Under SLURM, Lightning silently resumes from any hpc_ckpt file in this folder, even another job's.
        arguments["default_root_dir"] = arguments.get("default_root_dir") or self.root
        arguments["callbacks"] = [*callbacks, *user_callbacks.for_one_trainer(arguments)]
        kinds = [type(callback) for callback in arguments["callbacks"]]
        arguments["enable_checkpointing"] = any(issubclass(kind, pl.callbacks.Checkpoint) for kind in kinds)
        if arguments.get("enable_progress_bar") is not False and not any(issubclass(k, ProgressBar) for k in kinds):
            arguments["callbacks"].append(TitledProgressBar(title))
        # Apple's GPUs have no float64, so a laptop without CUDA uses its CPU.
        if arguments.get("accelerator", "auto") == "auto" and not torch.cuda.is_available():
            arguments["accelerator"] = "cpu"
        # A study is many Trainer runs in the same processes, and a spawning strategy ends its own after each.
        if arguments.get("strategy") == "ddp_spawn":
            arguments["strategy"] = "ddp"
        arguments["plugins"] = slurm.plugins(arguments)
        try:
            trainer = pl.Trainer(**arguments)
        except (ValueError, MisconfigurationException) as error:
            raise AmnesicError(f"Lightning refuses the --trainer settings: {error}") from error
        trainer.strategy.checkpoint_io = AtomicCheckpointIO(lambda: ranks_of(trainer))
        # Lightning answers SIGTERM by exiting with code 0, as if the study had finished. Every write here is atomic, so
        # a signal may simply end the process.
        leave_signals_alone(trainer)
        return trainer

    def test(self, title: str, module: pl.LightningModule, batches: Any, **changes: Any) -> None:
        self(title, **changes).test(module, batches, verbose=False)

    @cached_property
    def launcher(self) -> pl.Trainer:
        """The Trainer that starts the ranks. It also says what precision and progress display were asked for."""
        return self("Starting")

    @cached_property
    def ranks(self) -> Ranks:
        """Launches the other ranks, if Lightning is to, and joins them. Later Trainers find the group ready."""
        trainer = self.launcher
        given = self.arguments()
        skipping = [name for name in ("fast_dev_run", "overfit_batches") if given.get(name)]
        skipping += [name for name in _LIMITS if str(given.get(name)) not in ("None", "1.0")]
        if skipping:
            raise AmnesicError(
                f"--trainer.{skipping[0]} would skip tokens. Use --data.max_eval_tokens for a short run."
            )
        ranks = ranks_of(trainer)
        slurm.check_tasks(trainer)
        slurm.listen_for_requeue(given)
        if launcher := trainer.strategy.launcher:
            require(
                outlives_a_run(launcher),
                "A study needs processes that outlive one Trainer run. Run it from a script with strategy ddp, "
                "or use one device.",
            )
            launcher.launch(lambda: None)
        if several := ranks.size > 1:
            own = isinstance(getattr(trainer.strategy, "cluster_environment", None), LightningEnvironment)
            parent = os.getppid() if own and trainer.local_rank else None
            PEERS.expect(ranks.rank, take_children(launcher), parent)
        trainer.strategy.setup_environment()
        if several:
            PEERS.join(group_store())
        return ranks


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide what Lightning says of every Trainer, since a study makes a dozen, and advice that does not apply here."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric.utilities")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        for message in (
            "Checkpoint directory",
            "Be aware that when using `ckpt_path`",
            "Found keys that are in the model",
            ".*LeafSpec",
            ".*dirpath has changed",
        ):
            warnings.filterwarnings("ignore", message)
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
