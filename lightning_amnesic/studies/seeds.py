"""`--seeds`: a study once for each seed, each in a folder of its own, and their pooled result."""

import gc
import logging
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from lightning_amnesic.errors import require
from lightning_amnesic.runtime.progress import heading, said_once
from lightning_amnesic.stored.folder import MANIFEST, SEED_PREFIX, Folder, out_folder
from lightning_amnesic.stored.results import Result, parse_result
from lightning_amnesic.studies.comparisons import FinishedStudy, pooled
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.stages import logged, publish

log = logging.getLogger(__name__)


def run_seeds(plan: Plan, run_one: Callable[[Plan], object]) -> Result:
    assert plan.seeds is not None
    ranks = plan.trainers.ranks
    folder = Folder(out_folder(plan.out, plan.command, plan.published, ranks), ranks)
    ranks.from_first(lambda: _check_free(folder.path))
    folders, said = [folder.path / f"{SEED_PREFIX}{seed}" for seed in plan.seeds], set[str]()
    for number, (seed, out) in enumerate(zip(plan.seeds, folders, strict=True), 1):
        with heading(f"seed {number} of {len(folders)}"), said_once(said):
            run_one(plan.under(seed, out))
        gc.collect()  # Trainers hold cycles, which would keep this seed's vectors on the device

    def pool() -> bytes:
        pooled([FinishedStudy.at(out / "results.json") for out in folders]).save(folder.path)
        folder.write("config.yaml", plan.config_text)
        return (folder.path / "results.json").read_bytes()

    before = folder.read("results.json")
    result = parse_result(now := ranks.from_first(pool), folder.path / "results.json")
    for note in result.notes if ranks.first else ():
        if note.code in ("one-sample", "not-in-every-seed"):
            log.warning(note.message)
    # A pooled result that was there already has been logged.
    with nullcontext(plan.trainers) if now == before else logged(plan, folder) as trainers:
        publish(plan, result, folder, trainers)
    return result


def _check_free(path: Path) -> bytes:
    """A folder may already hold some of the seeds."""
    require(not path.is_file(), f"{path} is a file. Give --out a folder.")
    names = [each.name for each in path.glob("[!.]*")]
    require(
        not names or (MANIFEST not in names and any(name.startswith(SEED_PREFIX) for name in names)),
        f"{path} holds other files, or a study of one seed. Give --out a new folder.",
    )
    return b""
