"""Using what SLURM allotted: who starts the ranks, and whether every GPU has one."""

import logging
import os
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from lightning_amnesic.errors import require
from lightning_amnesic.runtime import requeueing
from lightning_amnesic.runtime.ranks import Ranks

log = logging.getLogger(__name__)


def _plugins(arguments: dict[str, Any]) -> list[Any]:
    given = arguments.get("plugins") or []
    return list(given) if isinstance(given, list | tuple) else [given]


def _tasks() -> int:
    """How many processes SLURM started. A batch script is one, whatever it asked for, until it calls srun."""
    script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    return 1 if script else int(os.environ["SLURM_NTASKS"])


def _in_charge() -> bool:
    return SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()


def plugins(arguments: dict[str, Any]) -> Any:
    """The Trainer's plugins. Lightning starts no ranks under SLURM, so a lone task is told that it is elsewhere."""
    kept = [each for each in _plugins(arguments) if not isinstance(each, SLURMEnvironment)]
    chosen = (*kept, getattr(arguments.get("strategy"), "cluster_environment", None))
    if not _in_charge() or any(isinstance(each, ClusterEnvironment) for each in chosen):
        return arguments.get("plugins")
    if _tasks() > 1:
        require("SLURM_NTASKS_PER_NODE" in os.environ, "Give SLURM --ntasks-per-node, not --ntasks: one for each GPU.")
        return arguments.get("plugins")
    require(
        arguments.get("num_nodes", 1) == 1,
        "SLURM started one task, which cannot reach other nodes. Start the command with srun and a task for each GPU, "
        "or give --trainer.num_nodes 1.",
    )
    return [*kept, LightningEnvironment()]


def listen_for_requeue(arguments: dict[str, Any]) -> None:
    """Follow a `SLURMEnvironment` among the user's settings."""
    for each in (*_plugins(arguments), getattr(arguments.get("strategy"), "cluster_environment", None)):
        if isinstance(each, SLURMEnvironment):
            requeueing.listen(each.requeue_signal, each.auto_requeue)


def check_tasks(trainer: pl.Trainer) -> None:
    """Ranks that SLURM did not start would be waited for."""
    if isinstance(getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment):
        tasks, nodes = _tasks(), int(os.environ.get("SLURM_NNODES", trainer.num_nodes))
        require(
            (tasks, nodes) == (trainer.num_devices * trainer.num_nodes, trainer.num_nodes),
            f"SLURM started {tasks} task(s) on {nodes} node(s), and --trainer.devices {trainer.num_devices} with "
            f"--trainer.num_nodes {trainer.num_nodes} needs one for each device. Make --ntasks-per-node and --nodes "
            "equal to those two.",
        )


def warn_of_idle_gpus(ranks: Ranks) -> None:
    if requeueing.job_id() and ranks.first:
        each = int(os.environ.get("SLURM_GPUS_ON_NODE") or torch.cuda.device_count())
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        if (used := ranks.size if ranks.device.type == "cuda" else 0) < each * nodes:
            log.warning(
                f"This uses {used} of the {each * nodes} GPUs that SLURM allotted. Give --trainer.accelerator gpu "
                f"--trainer.devices {each} --trainer.num_nodes {nodes} with --ntasks-per-node {each}, or ask for fewer."
            )
