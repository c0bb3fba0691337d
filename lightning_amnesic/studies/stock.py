"""Lightning's own `fit`, `validate`, `test` and `predict`, each with a folder and a log."""

import json
import logging

from lightning_amnesic.callbacks.predictions import PredictionWriter
from lightning_amnesic.studies.selectivity import fit_head
from lightning_amnesic.studies.session import Session

log = logging.getLogger(__name__)

METRICS_FORMAT_VERSION = 1


def stock(session: Session, checkpoint: str | None) -> dict[str, float]:
    """Run the session's command once, and return the metrics that it logged."""
    command, module, data = session.command, session.module, session.data
    with session.opened([module.site]):
        if stored := session.folder.read("metrics.json"):
            if data.ranks.first:
                log.info("%s is finished with these settings.", session.folder.path)
            return json.loads(stored)["metrics"]
        session.start_logging()
        if command == "fit":
            trainer = fit_head(session, module, "last", "Fine-tuning", [session.eraser], checkpoint)
            trainer.save_checkpoint(session.folder.path / "checkpoints" / "last.ckpt")
        else:
            writers = [PredictionWriter(session.folder.path / "predictions.csv")] if command == "predict" else []
            trainer = session.trainers(
                command.capitalize(), [session.eraser, *writers], logger=session.loggers or False
            )
            quiet = {"return_predictions": False} if command == "predict" else {"verbose": False}
            getattr(trainer, command)(module, datamodule=data, ckpt_path=checkpoint, **quiet)
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if command == "fit" and module.progress.best:
            metrics = {"heldout/loss": module.progress.loss, "epochs": module.progress.epochs}
        if module.eraser is not None:
            session.folder.write("eraser.safetensors", module.eraser.to_bytes())
            metrics["directions"] = module.eraser.rank
        if module.fitted is not None and not module.fitted.erasure.complete:
            session.note("erasure-incomplete", "INLP stopped with its probe above the majority: erasure is incomplete.")
        about = session.about(module.site)
        about.update(tokens=dict(about["tokens"]), notes=[dict(note) for note in about["notes"]])
        content = {"format_version": METRICS_FORMAT_VERSION, "metrics": metrics, **about}
        session.folder.write("metrics.json", json.dumps(content, indent=1, default=str))
        return metrics
