"""`--seeds`: a study once for each seed, each in a folder of its own, and their pooled result."""

import gc
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_amnesic.errors import require
from lightning_amnesic.lightning.callbacks.tracking import log_result
from lightning_amnesic.reporting import write_report
from lightning_amnesic.runtime.progress import heading, said_once
from lightning_amnesic.stored.folder import MANIFEST, SEED_PREFIX, Folder, out_folder
from lightning_amnesic.stored.results import parse_result
from lightning_amnesic.studies.comparisons import Collected, pooled
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.preparation import Finished, logged, shown
from lightning_amnesic.studies.settings import StudySettings

log = logging.getLogger(__name__)


def seeds_from(given: int | Sequence[int], first: int) -> list[int]:
    """A number is a count of seeds, from the `first`."""
    seeds = list(range(first, first + min(given, 10_000)) if isinstance(given, int) else given)
    require(
        len(set(seeds)) == len(seeds) > 1 and all(isinstance(seed, int) and 0 <= seed < 2**32 for seed in seeds),
        f"--seeds is {given}. Give a count of 2 or more, or a list of different seeds from 0 to 2**32 - 1.",
    )
    return seeds


def repeated(
    study: Callable[[Plan, Any], Finished[Any]],
    planned: Callable[[int], Plan],
    settings: StudySettings,
    seeds: list[int],
) -> Finished[Any]:
    """`planned` seeds everything, and gives a fresh plan."""
    whole = planned(seeds[0])
    whole = replace(whole, config={**whole.config, "seeds": seeds})
    ranks = whole.trainers.start()
    folder = Folder(out_folder(whole.out, whole.command, whole.published, ranks), ranks)
    ranks.from_first(lambda: _check_free(folder.path))
    files, said = [], set[str]()
    for number, seed in enumerate(seeds, 1):
        plan, out = planned(seed), folder.path / f"{SEED_PREFIX}{seed}"
        # A sweep's trial is one run, and its figures are the pooled ones.
        trainers = replace(plan.trainers, show=lambda _: None, silent="WANDB_RUN_ID" in os.environ)
        with heading(f"seed {number} of {len(seeds)}"), said_once(said):
            done = study(replace(plan, out=out, trainers=trainers, one_of_seeds=True), settings)
        files.append(done.path / "results.json")
        del plan
        gc.collect()  # Trainers hold cycles, which would keep this seed's model on the device

    def pool() -> bytes:
        pooled(list(map(Collected.at, files))).save(folder.path)
        folder.write("config.yaml", whole.config_text)
        return (folder.path / "results.json").read_bytes()

    before = folder.read("results.json")
    result = parse_result(now := ranks.from_first(pool), folder.path / "results.json")
    for note in result.notes if ranks.first else ():
        if note.code in ("one-sample", "not-in-every-seed"):
            log.warning(note.message)
    images = write_report(result, folder.path, settings.figures) if ranks.first else {}
    if now == before:
        return shown(whole, result, folder)
    with logged(whole, folder) as trainers:
        finished = shown(whole, result, folder)
        if ranks.first:
            log_result(trainers.loggers, result, images, folder.path)
    return finished


def _check_free(path: Path) -> bytes:
    """A folder may already hold some of the seeds."""
    require(not path.is_file(), f"{path} is a file. Give --out a folder.")
    names = [each.name for each in path.glob("[!.]*")]
    require(
        not names or (MANIFEST not in names and any(name.startswith(SEED_PREFIX) for name in names)),
        f"{path} holds other files, or a study of one seed. Give --out a new folder.",
    )
    return b""
