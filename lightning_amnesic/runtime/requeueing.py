"""Putting a SLURM job back in the queue before its time is up. Every write is atomic, so nothing is saved first."""

import logging
import os
import signal
import subprocess

from lightning_amnesic.errors import one_line
from lightning_amnesic.runtime import resuming, signals
from lightning_amnesic.runtime.peers import started_first

log = logging.getLogger(__name__)


def job_id() -> str | None:
    """The name by which `scontrol` knows this job, or this one task of an array."""
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{task}" if array and task else os.environ.get("SLURM_JOB_ID")


def listen(number: int | None = None, wanted: bool = True) -> None:
    """Every rank survives the signal, by default SIGUSR1, and the first answers it."""
    if job := job_id():
        answers = wanted and started_first()
        signals.on(number or signal.SIGUSR1, lambda: _requeue(job) if answers else None)


def _requeue(job: str) -> None:
    """The work goes on meanwhile, until SLURM ends it."""
    log.warning("Time is nearly up, so SLURM job %s is being requeued.", job)
    try:
        done = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True)
        if done.returncode > 0:
            raise OSError(done.stderr or f"exit code {done.returncode}")
    except OSError as error:
        log.warning(
            "scontrol requeue failed (%s), so the job runs to its limit. %s", one_line(error), resuming.advice()
        )
