"""Putting a SLURM job back in the queue before its time is up. Every write is atomic, so nothing is saved first."""

import logging
import os
import signal
import subprocess

from lightning_amnesic.errors import one_line
from lightning_amnesic.runtime import resuming, signals
from lightning_amnesic.runtime.peers import is_first_process

log = logging.getLogger(__name__)


def job_id() -> str | None:
    """The name by which `scontrol` knows this job, or this one task of an array."""
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{task}" if array and task else os.environ.get("SLURM_JOB_ID")


def listen(number: int | None = None, wanted: bool = True) -> None:
    """Requeue the job on the signal `number`, by default SIGUSR1. Rank 0 does so if `wanted`; the rest ignore it."""
    if job := job_id():
        requeues = wanted and is_first_process()
        signals.on(number or signal.SIGUSR1, lambda: _requeue(job) if requeues else None)


def _requeue(job: str) -> None:
    """The study keeps running until SLURM ends the job."""
    log.warning("Time is nearly up, so SLURM job %s is being requeued.", job)
    try:
        process = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True)
        if process.returncode > 0:
            raise OSError(process.stderr or f"exit code {process.returncode}")
    except OSError as error:
        log.warning(
            "scontrol requeue failed (%s), so the job runs to its limit. %s", one_line(error), resuming.advice()
        )
