"""What every command with a Trainer does before and after its own work: checks, ranks, the folder, loggers, output."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from lightning_amnesic.lightning.callbacks.tracking import SafeWandbLogger, log_result, resolve_loggers
from lightning_amnesic.lightning.context import shows_progress
from lightning_amnesic.lightning.slurm import warn_of_idle_gpus
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.models.inventory import in_use
from lightning_amnesic.models.sites import Site
from lightning_amnesic.reporting import write_report
from lightning_amnesic.runtime.devices import no_tf32
from lightning_amnesic.stored.folder import Folder, out_folder
from lightning_amnesic.stored.results import Result, Study
from lightning_amnesic.studies.adjustment import check_held
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.record import OF_A_SEED, identity_of
from lightning_amnesic.studies.resources import check_resources

log = logging.getLogger(__name__)


def bound_data(plan: Plan, sites: Sequence[Site]) -> StudyData:
    """Check all that can be checked without weights. Then start the ranks, place the model and draw the sample."""
    plan.read()
    task = plan.datamodule.task(plan.backbone, sites[0])
    for site in sites:
        task.check(site)
    plan.backbone.check_ranks(plan.trainers.launcher.world_size)
    ranks = plan.trainers.ranks
    warn_of_idle_gpus(ranks)
    data = plan.datamodule.bind(plan.backbone, sites[0], ranks, ranks.first and shows_progress(plan.trainers.launcher))
    positions = plan.datamodule.by_position(sites[0])
    # Among several layers or positions, those out of reach are marked in the result.
    if not any(position.reached(site) for position in positions for site in sites):
        positions[0].check_reach(sites[0])
    check_held(data, sites[0])
    if plan.checkpoint is None:
        plan.callback.check(data, sites[0])
    return data


@contextmanager
def claimed_folder(plan: Plan, data: StudyData, sites: Sequence[Site]) -> Iterator[Folder]:
    """The plan's folder, locked. It is refused if it holds another study, or if this one would not fit in memory."""
    folder = Folder(out_folder(plan.out, plan.command, plan.published, data.ranks), data.ranks)
    with ExitStack() as stack:
        stack.enter_context(in_use(data.cache.folder, data.cache.home))
        stack.enter_context(no_tf32())
        stack.callback(folder.release)
        identity = identity_of(plan, data, sites)
        if plan.one_of_seeds:
            folder.check_other_seeds({key: value for key, value in identity.items() if key not in OF_A_SEED})
        folder.claim(identity)
        if not folder.has("steps/done") and not folder.has("metrics.json"):
            check_resources(data, sites)
        if not folder.has("config.yaml"):
            folder.write("config.yaml", plan.config_text)
        yield folder


@contextmanager
def logged(plan: Plan, folder: Folder) -> Iterator[Trainers]:
    """The study's Trainers, with its one logged run."""
    loggers = resolve_loggers(plan.trainers.arguments().get("logger"), folder.path) if plan.logs else []
    with ExitStack() as stack:
        for logger in loggers:
            if isinstance(logger, SafeWandbLogger):
                stack.enter_context(logger.finishing())
            logger.log_hyperparams(plan.published)
        yield replace(plan.trainers, root=folder.path, loggers=loggers)


def warn_of_notes(study: Study, data: StudyData) -> None:
    """The data's own were said when it was read."""
    for note in study.notes if data.ranks.first else ():
        if note not in data.notes:
            log.warning(note.message)


def show(plan: Plan, result: Any, folder: Folder) -> None:
    if folder.ranks.first and plan.show:
        plan.show(result, folder.path)


def publish(plan: Plan, result: Result, folder: Folder, trainers: Trainers) -> None:
    """Draw the report and show the result. Only then is it logged, since that may wait for a server."""
    if folder.ranks.first:
        images = write_report(result, folder.path, plan.settings.figures)
        show(plan, result, folder)
        log_result(trainers.loggers, result, images, folder.path)
