"""Selectivity: fine-tune a head on erased vectors with the gold label, and without it."""

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint

from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.modules.amnesic import AmnesicModule
from lightning_amnesic.modules.checkpoints import Stored, read_checkpoint
from lightning_amnesic.studies.questions import Question, Scores
from lightning_amnesic.studies.session import Session


def fit_head(
    session: Session,
    module: AmnesicModule,
    name: str,
    title: str,
    callbacks: list[pl.Callback],
    start: str | None = None,
) -> pl.Trainer:
    """Fit with a checkpoint after each epoch, going on from the folder's own if there is one, else from `start`."""
    folder = session.folder.path / "checkpoints"
    path = folder / f"{name}.ckpt"
    if session.folder.has(f"checkpoints/{name}.ckpt"):
        try:
            Stored.unpack(read_checkpoint(path, session.data.ranks))
            start = str(path)
        except AmnesicError:
            session.note("checkpoint-damaged", f"{path.name} was damaged, so its fine-tuning began again.")
    saver = ModelCheckpoint(folder, name, save_on_train_epoch_end=True, enable_version_counter=False)
    trainer = session.trainers(title, [*callbacks, saver], logger=session.loggers or False)
    trainer.fit(module, datamodule=session.data, ckpt_path=start)
    return trainer


def fine_tune(session: Session, question: Question, name: str) -> tuple[int, float]:
    """Add the condition `name` to the question, and return its epochs and its best held-out loss."""

    def work() -> Scores:
        module = session.module.variant(withhold_label=name == "selectivity_withheld")
        module.log_prefix = f"{name}/epoch_"
        if name == "selectivity_unerased":
            module.set_eraser(Eraser.orthogonal(torch.zeros(question.eraser.width, 0)))
        else:
            module.set_eraser(question.eraser)
            module.fitted, module.eraser_settings = question.fit, session.eraser.settings
        title = name.replace("_", ", label " if name == "selectivity_withheld" else ", ").capitalize()
        with session.timed("selectivity"):
            fit_head(session, module, name, title, [])
            if not module.progress.best:
                raise AmnesicError("The head was not trained. Raise --trainer.max_epochs, or drop that control.")
            module.tuned_only = True
            session.trainers(f"{title}, evaluating").test(module, datamodule=session.data, verbose=False)
        converged = module.progress.stale >= module.hparams["patience"]
        return {**module.scores, "training": np.array([module.progress.epochs, converged, module.progress.loss])}

    scores = session.folder.arrays(name, work)
    question.sums[name], question.by_label[name] = scores["by_sentence"][-1:], scores["by_label"][-1]
    epochs, converged, loss = scores["training"].tolist()
    if not converged:
        session.note(
            "head-unconverged", f"{name} was still improving after {epochs:.0f} epochs. Raise --trainer.max_epochs."
        )
    return int(epochs), loss
