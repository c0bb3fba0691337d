"""`--each`: several studies, each in a folder of its own, and one report that compares them."""

import gc
from collections.abc import Sequence
from dataclasses import replace

from lightning_amnesic import reporting
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.trainers import quiet_lightning
from lightning_amnesic.runtime.progress import heading
from lightning_amnesic.stored.folder import holds_study, out_folder, safe_name
from lightning_amnesic.studies.comparisons import FinishedStudy, pairs
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.runner import execute


def run_each(plans: dict[str, Plan], names: Sequence[str], out: str | None, verbose: bool) -> None:
    """Run the `plans`, which it uses up, and compare all of `names` that are finished in `out`."""
    last = list(plans)[-1]
    with quiet_lightning():
        ranks = plans[last].trainers.ranks
    folder = out_folder(out, plans[last].command, {name: plan.published for name, plan in plans.items()}, ranks)
    require(not holds_study(folder), f"{folder} holds a single study. Give --out a new folder.")
    for name in list(plans):
        with heading(name):
            execute(replace(plans.pop(name), out=folder / safe_name(name)))
        gc.collect()  # Trainers hold cycles, which would keep this study's model on the device
    if ranks.first:
        files = {name: folder / safe_name(name) / "results.json" for name in names}
        studies = {name: FinishedStudy.at(file) for name, file in files.items() if file.exists()}
        results, paired = {name: study.result for name, study in studies.items()}, list(pairs(studies))
        reporting.write_comparison(results, folder, paired)
        reporting.print_comparison(results, report=folder / "report.html", paired=paired, in_full=verbose)
