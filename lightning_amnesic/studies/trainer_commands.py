"""Lightning's own `fit`, `validate`, `test` and `predict`, each with a folder and a log."""

import json
import logging
from dataclasses import replace

from lightning_amnesic.data.source import AUTO, held_names
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.callbacks.predictions import PredictionWriter
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.lightning.user_callbacks import check_monitors
from lightning_amnesic.stored.folder import METRICS_FORMAT_VERSION, Folder
from lightning_amnesic.stored.results import Note
from lightning_amnesic.studies.movement import movement_notes, movement_of
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.record import record_of
from lightning_amnesic.studies.stages import bound_data, claimed_folder, logged, show, warn_of_notes
from lightning_amnesic.studies.training import Training

log = logging.getLogger(__name__)


def run_trainer_command(plan: Plan) -> dict[str, float]:
    """Run the plan's command once, and return the metrics that it logged."""
    module = plan.module
    source = plan.datamodule.source
    require(
        set(held_names(source.hold)) <= {AUTO},
        f"`{plan.command}` applies one plain eraser, and holds nothing. Use `run` with --data.hold, and give its "
        "erasers/held.safetensors here as --eraser.path.",
    )
    require(source.by is None, f"`{plan.command}` gives no breakdown. Use `run`, or leave out --data.by.")
    plan.datamodule.source = replace(source, hold=[])
    if plan.command == "fit":
        check_monitors(plan.trainers.arguments())
    plan.read()
    data = bound_data(plan, [plan.site])
    with claimed_folder(plan, data, [module.site]) as folder:
        if stored := folder.read("metrics.json"):
            if data.ranks.first:
                log.info("%s already holds this study, so it is only shown again.", folder.path)
            show(plan, metrics := json.loads(stored)["metrics"], folder)
            return metrics
        with logged(plan, folder) as trainers:
            metrics, notes = (_fit if plan.command == "fit" else _evaluate)(plan, folder, trainers)
            if module.eraser is not None:
                folder.write("eraser.safetensors", module.eraser.to_bytes())
                metrics["directions"] = module.eraser.rank
                notes += movement_notes(data, [(module.site, movement_of(module.eraser, module.site, data))])
            if module.fitted is not None and not module.fitted.erasure.complete:
                message = "INLP stopped while its probe still did better than guessing, so erasure is incomplete."
                notes.append(Note(code="erasure-incomplete", message=message))
            record = record_of(plan, data, module.site, folder.seconds, notes)
            warn_of_notes(record, data)
            content = {**record.model_dump(), "format_version": METRICS_FORMAT_VERSION, "metrics": metrics}
            folder.write("metrics.json", json.dumps(content, indent=1, default=str))
            show(plan, metrics, folder)
            return metrics


def _fit(plan: Plan, folder: Folder, trainers: Trainers) -> tuple[dict[str, float], list[Note]]:
    module = plan.module
    training = Training(module, plan.datamodule, plan.callback, folder, trainers, plan.datamodule.bound)
    trainer, notes = training.fine_tune(module, "last", "Fine-tuning", [plan.callback], plan.checkpoint)
    trainer.save_checkpoint(folder.path / "checkpoints" / "last.ckpt")
    if module.progress.best:
        return {"heldout/loss": module.progress.loss, "epochs": module.progress.epochs}, notes
    return {name: float(value) for name, value in trainer.callback_metrics.items()}, notes


def _evaluate(plan: Plan, folder: Folder, trainers: Trainers) -> tuple[dict[str, float], list[Note]]:
    predicting = plan.command == "predict"
    writers = [PredictionWriter(folder.path / "predictions.csv")] if predicting else []
    trainer = trainers(plan.command.capitalize(), [plan.callback, *writers], logged=True)
    quiet = {"return_predictions": False} if predicting else {"verbose": False}
    getattr(trainer, plan.command)(plan.module, datamodule=plan.datamodule, ckpt_path=plan.checkpoint, **quiet)
    return {name: float(value) for name, value in trainer.callback_metrics.items()}, []
