"""The beginning and the end of every study: checks, ranks, folder and loggers, and then the files."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.lightning.callbacks.tracking import SafeWandbLogger, log_result, resolve_loggers
from lightning_amnesic.lightning.context import shows_progress
from lightning_amnesic.lightning.slurm import warn_of_idle_gpus
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.models.inventory import in_use
from lightning_amnesic.reporting import write_report
from lightning_amnesic.runtime.devices import whole_products
from lightning_amnesic.stored.folder import Folder, out_folder
from lightning_amnesic.stored.results import Result, Site, Study, parse_result
from lightning_amnesic.studies.adjustment import check_held
from lightning_amnesic.studies.conditions.swap import SWAP, check_swap
from lightning_amnesic.studies.plan import BEFORE, OF_A_SEED, Plan
from lightning_amnesic.studies.resources import check_needs
from lightning_amnesic.studies.settings import StudySettings

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Finished(Generic[T]):
    """What a command found, its folder, and whether this process is the `first` rank, which is the one to print."""

    result: T
    path: Path
    first: bool


@contextmanager
def opened(plan: Plan, sites: Sequence[Site], interventions: Sequence[str] = ()) -> Iterator[tuple[StudyData, Folder]]:
    """Check everything that can be checked, then start the ranks, place the model and take the folder."""
    if plan.fits:
        plan.callback.fitter.check(plan.datamodule.source.numeric)
    plan.read()
    task = plan.datamodule.task(plan.backbone)
    for site in sites:
        task.check(site)
    ranks = plan.trainers.start()
    warn_of_idle_gpus(ranks)
    progress = ranks.first and shows_progress(plan.trainers(plan.command))
    data = plan.datamodule.bind(plan.backbone, sites[0], ranks, progress)
    rows = plan.datamodule.rows()
    # Among several layers or positions, those out of reach are marked in the result.
    if not any(row.reached(site) for row in rows for site in sites):
        rows[0].check_reach(sites[0])
    for row in rows if SWAP in interventions else ():
        check_swap(row)
    check_held(data, sites[0])
    if plan.fits:
        plan.callback.check(data, sites[0])
    folder = Folder(out_folder(plan.out, plan.command, plan.published, ranks), ranks)
    with ExitStack() as stack:
        stack.enter_context(in_use(data.cache.folder, data.cache.home))
        stack.enter_context(whole_products())
        stack.callback(folder.release)
        identity = plan.identity(data, sites)
        if plan.one_of_seeds:
            folder.check_other_seeds({key: x for key, x in identity.items() if key not in OF_A_SEED}, BEFORE)
        folder.claim(identity, BEFORE)
        if not folder.has("steps/done") and not folder.has("metrics.json"):
            check_needs(data, sites)
        if not folder.has("config.yaml"):
            folder.write("config.yaml", plan.config_text)
        yield data, folder


@contextmanager
def logged(plan: Plan, folder: Folder) -> Iterator[Trainers]:
    """The study's Trainers, with its one logged run."""
    loggers = [] if plan.trainers.silent else resolve_loggers(plan.trainers.arguments().get("logger"), folder.path)
    with ExitStack() as stack:
        for logger in loggers:
            if isinstance(logger, SafeWandbLogger):
                stack.enter_context(logger.finishing())
            logger.log_hyperparams(plan.published)
        yield replace(plan.trainers, root=folder.path, loggers=loggers)


def shown(plan: Plan, result: T, folder: Folder) -> Finished[T]:
    finished = Finished(result, folder.path, folder.ranks.first)
    if finished.first:
        plan.trainers.show(finished)
    return finished


def warn_of_notes(study: Study, data: StudyData) -> None:
    """The data's own were said when it was read."""
    for note in study.notes if data.ranks.first else ():
        if note not in data.notes:
            log.warning(note.message)


def conduct(
    plan: Plan, sites: Sequence[Site], settings: StudySettings, work: Callable[[StudyData, Folder, Trainers], R]
) -> Finished[R]:
    """The folder's finished result, or else `work`'s, stored, drawn, shown and then logged."""
    figures = settings.figures
    with opened(plan, sites, settings.interventions) as (data, folder):
        result, first = _stored_result(folder), data.ranks.first
        if result is not None and folder.has("steps/done"):
            if first:
                log.info("%s is finished with these settings.", folder.path)
                if not all(any(folder.path.glob(f"figures/*.{kind}")) for kind in figures):
                    write_report(result, folder.path, figures)
            return shown(plan, result, folder)
        with logged(plan, folder) as trainers:
            result = result or work(data, folder, trainers)
            warn_of_notes(result, data)
            if first:
                result.save(folder.path / "results.json")
                images = write_report(result, folder.path, figures)
            finished = shown(plan, result, folder)
            if first:
                log_result(trainers.loggers, result, images, folder.path)
            folder.write("steps/done", "")
        return finished


def _stored_result(folder: Folder) -> Any:
    stored = folder.read("results.json")
    try:
        return parse_result(stored, folder.path / "results.json") if stored else None
    except AmnesicError as error:
        raise AmnesicError(f"{error} To rebuild it from the finished steps, delete that file.") from error
