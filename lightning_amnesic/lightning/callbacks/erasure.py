"""The callback that fits the eraser before a Trainer's first step."""

from copy import copy
from dataclasses import replace
from typing import Any, Literal, Self

import pytorch_lightning as pl
import torch
from xxhash import xxh3_64_hexdigest

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitters import Loaded, fitter_of
from lightning_amnesic.edits.fitting import Fit, Method, fit_with
from lightning_amnesic.edits.inlp import Round
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.module import AmnesicModule, check_eraser
from lightning_amnesic.lightning.study_data import FitData, StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.runtime.progress import Step
from lightning_amnesic.stored import erasers


class ErasureCallback(pl.Callback):
    """The eraser.

    Args:
        path: A saved eraser to use in place of fitting one.
    """

    def __init__(self, path: str | None = None, **method: Any) -> None:
        self.path, self.method = path, Method(**method)
        self.saved: Eraser | None = None
        self.saved_digest: str | None = None
        if path is not None:
            content, file = erasers.read(path)
            self.saved, self.saved_digest = Eraser.from_bytes(content, file), xxh3_64_hexdigest(content)
        self._named = fitter_of(self.method)
        self.fitter = self._named if self.saved is None else Loaded(self.saved)

    @property
    def settings(self) -> dict[str, Any]:
        return {**vars(self.method), "method": self._named.name, "path": None if self.path is None else str(self.path)}

    def afresh(self, **changes: Any) -> Self:
        """A callback that fits by the same method, with `changes`, even if this one loads its eraser."""
        twin = copy(self)
        ErasureCallback.__init__(twin, **{**vars(self.method), **changes})
        return twin

    def check(self, data: StudyData, site: Site) -> None:
        """Refuse, before anything is encoded, a method or a saved eraser that does not suit."""
        self.fitter.check(data.corpus.numeric)
        if self.saved is not None:
            check_eraser(self.saved, data.backbone, site)
            if self.saved.origin:
                self.saved.origin.check_question(data.origin(site, data.training_concept), str(self.path))

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Fit the eraser and put it into the module, unless the module has one, as it does after a checkpoint."""
        assert isinstance(pl_module, AmnesicModule), "the erasure callback needs an AmnesicModule"
        data, site = pl_module.data, pl_module.site
        if pl_module.eraser is not None:
            require(
                pl_module.eraser_settings in ({}, self.settings),
                "The module already has an eraser that was fitted with other settings. Use those, or a new module.",
            )
            if site.is_head:
                needed = data.sample(site).splits
                data.encode([site], needed[:2] if trainer.state.fn in ("fit", "validate") else needed[2:])
            return
        # Tensors made during `test` would be inference tensors, and break a later `fit`.
        with torch.inference_mode(False), torch.no_grad(), pl_module.full_precision():
            self.check(data, site)
            fit_data = trainer.datamodule.fit_data(site)  # type: ignore[attr-defined]
            eraser, fitted = self._fit(fit_data, trainer, data.progress)
            pl_module.set_eraser(eraser)
        pl_module.fitted, pl_module.eraser_settings = fitted, self.settings

    on_validation_start = on_test_start = on_predict_start = on_fit_start

    def _fit(self, fit_data: FitData, trainer: pl.Trainer, shown: bool) -> tuple[Eraser, Fit]:
        watcher = _RoundWatcher(self.method, trainer, shown)
        try:
            eraser, fitted = fit_with(self.fitter.watched_by(watcher), fit_data.train, fit_data.dev, global_seed())
        finally:
            watcher.close()
        if eraser is self.saved:
            return eraser, fitted
        return replace(eraser, origin=fit_data.origin).shared(fit_data.train.ranks), fitted


class INLPCallback(ErasureCallback):
    """`ErasureCallback` with the paper's method."""

    def __init__(
        self,
        probe: str = "svm",
        probe_options: dict[str, Any] | None = None,
        keep_mean: bool = False,
        tolerance: float = 0.01,
        max_rounds: int = 200,
        rounds: int | None = None,
        stop: Literal["loss", "majority"] | None = None,
    ) -> None:
        options: dict[str, Any] = {
            "keep_mean": keep_mean,
            "tolerance": tolerance,
            "max_rounds": max_rounds,
            "rounds": rounds,
            "stop": stop,
        }
        super().__init__(method="inlp", probe=probe, probe_options=probe_options or {}, **options)


class _RoundWatcher:
    """Logs each round, under a progress bar that opens with the first: most methods have no rounds."""

    def __init__(self, method: Method, trainer: pl.Trainer, shown: bool) -> None:
        self.method, self.loggers, self.shown = method, trainer.loggers, shown
        self.progress: Any = None

    def __call__(self, rounds: list[Round], goal: float) -> None:
        method, latest = self.method, rounds[-1]
        if self.progress is None:
            self.progress = Step("INLP", method.rounds, self.shown)
        left = _rounds_left([each.watched for each in rounds], goal)
        self.progress.total = method.rounds or min(len(rounds) + left, method.max_rounds)
        watched = "probe" if latest.saved is None else "loss saved"
        self.progress.detail = f"{watched} {latest.watched:.1%}, goal {goal:.1%}"
        self.progress.update()
        figures = {"inlp/round": len(rounds), "inlp/probe": latest.accuracy, "inlp/directions": latest.directions}
        for logger in self.loggers:
            logger.log_metrics(figures, step=len(rounds))

    def close(self) -> None:
        if self.progress is not None:
            self.progress.close()


def _rounds_left(figures: list[float], goal: float) -> int:
    """A guess for the progress bar, at the mean pace of the last few rounds."""
    recent = figures[-5:]
    pace = (recent[0] - recent[-1]) / max(1, len(recent) - 1)
    return 0 if recent[-1] <= goal else 1 + int((recent[-1] - goal) / pace) if pace > 0 else 20
