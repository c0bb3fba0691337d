"""Fits the Trainer to a SLURM allocation: who starts the ranks, and whether every GPU has one."""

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
    chosen = arguments.get("plugins") or []
    return list(chosen) if isinstance(chosen, list | tuple) else [chosen]


def _task_count() -> int:
    """How many processes SLURM started. A batch script is one, whatever it asked for, until it calls srun."""
    in_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    return 1 if in_batch_script else int(os.environ["SLURM_NTASKS"])


def _launched_by_slurm() -> bool:
    return SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()


def plugins(arguments: dict[str, Any]) -> Any:
    """The Trainer's plugins.

    Lightning starts no ranks itself under SLURM. So if SLURM started only one task, this adds `LightningEnvironment`,
    with which it does.
    """
    kept = [plugin for plugin in _plugins(arguments) if not isinstance(plugin, SLURMEnvironment)]
    chosen = (*kept, getattr(arguments.get("strategy"), "cluster_environment", None))
    if not _launched_by_slurm() or any(isinstance(plugin, ClusterEnvironment) for plugin in chosen):
        return arguments.get("plugins")
    if _task_count() > 1:
        require("SLURM_NTASKS_PER_NODE" in os.environ, "Give SLURM --ntasks-per-node, not --ntasks: one for each GPU.")
        return arguments.get("plugins")
    require(
        arguments.get("num_nodes", 1) == 1,
        "SLURM started one task, which cannot reach other nodes. Start the command with srun and a task for each GPU, "
        "or give --trainer.num_nodes 1.",
    )
    return [*kept, LightningEnvironment()]


def listen_for_requeue(arguments: dict[str, Any]) -> None:
    """Use the requeue signal and `auto_requeue` of a `SLURMEnvironment` in the user's Trainer arguments."""
    for plugin in (*_plugins(arguments), getattr(arguments.get("strategy"), "cluster_environment", None)):
        if isinstance(plugin, SLURMEnvironment):
            requeueing.listen(plugin.requeue_signal, plugin.auto_requeue)


def check_tasks(trainer: pl.Trainer) -> None:
    """Refuse a Trainer that expects other ranks than SLURM started, since it would wait for them for ever."""
    if isinstance(getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment):
        tasks, nodes = _task_count(), int(os.environ.get("SLURM_NNODES", trainer.num_nodes))
        require(
            (tasks, nodes) == (trainer.num_devices * trainer.num_nodes, trainer.num_nodes),
            f"SLURM started {tasks} task(s) on {nodes} node(s), and --trainer.devices {trainer.num_devices} with "
            f"--trainer.num_nodes {trainer.num_nodes} needs one for each device. Make --ntasks-per-node and --nodes "
            "equal to those two.",
        )


def warn_of_idle_gpus(ranks: Ranks) -> None:
    if requeueing.job_id() and ranks.first:
        per_node = int(os.environ.get("SLURM_GPUS_ON_NODE") or torch.cuda.device_count())
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        if (used := ranks.size if ranks.device.type == "cuda" else 0) < per_node * nodes:
            log.warning(
                f"This uses {used} of the {per_node * nodes} GPUs that SLURM allotted. Give --trainer.accelerator gpu "
                f"--trainer.devices {per_node} --trainer.num_nodes {nodes} with --ntasks-per-node {per_node}, "
                "or ask for fewer."
            )
