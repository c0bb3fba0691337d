"""The callback that fits the eraser before a Trainer's first step."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import pytorch_lightning as pl
import torch

from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.fitting import Fit, Method, fit_eraser, majority
from lightning_amnesic.erasure.inlp import Round
from lightning_amnesic.erasure.rows import Rows
from lightning_amnesic.errors import require
from lightning_amnesic.modules.amnesic import AmnesicModule
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.data import AmnesicDataModule
from lightning_amnesic.modules.sampling import Sample
from lightning_amnesic.progress import bar
from lightning_amnesic.results import Erasure, Site


class ErasureCallback(pl.Callback):
    """The eraser.

    Args:
        path: A saved eraser to use in place of fitting one.
    """

    def __init__(self, path: str | None = None, **method: Any) -> None:
        self.path, self.method = path, Method(**method)
        self.saved = None if path is None else Eraser.load(path)

    @property
    def settings(self) -> dict[str, Any]:
        return {**asdict(self.method), "path": None if self.path is None else str(self.path)}

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Fit the eraser and put it into the module, unless the module has one, as it does after a checkpoint."""
        assert isinstance(pl_module, AmnesicModule), "the erasure callback needs an AmnesicModule"
        data: AmnesicDataModule = trainer.datamodule  # type: ignore[attr-defined]
        site = pl_module.site
        if pl_module.eraser is not None:
            require(
                pl_module.eraser_settings in ({}, self.settings),
                "The module already has an eraser that was fitted with other settings. Use those, or a new module.",
            )
            if site == "head":
                needed = data.sample(site).splits
                data.encode([site], needed[:2] if trainer.state.fn in ("fit", "validate") else needed[2:])
            return

        def log_round(figures: dict[str, float]) -> None:
            for logger in trainer.loggers:
                logger.log_metrics(figures, step=int(figures["inlp/round"]))

        # Tensors made during `test` would be inference tensors, and break a later `fit`.
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(pl_module.device.type, enabled=False):
            if self.saved is not None:
                pl_module.set_eraser(self.saved)  # refuses another model's before anything is encoded
            data.encode([site])
            eraser, fitted = self.fit_at(data, data.sample(site), site, log_round)
            pl_module.set_eraser(eraser)
        pl_module.fitted, pl_module.eraser_settings = fitted, self.settings

    on_validation_start = on_test_start = on_predict_start = on_fit_start

    def fit_at(
        self,
        data: AmnesicDataModule,
        sample: Sample,
        site: Site,
        log: Callable[[dict[str, float]], None] = lambda _: None,
        rows: tuple[Rows, Rows] | None = None,
    ) -> tuple[Eraser, Fit]:
        """Fit an eraser for a sample's labels, on its cached vectors or on the given train and dev `rows`."""
        train, dev = rows or (data.rows(split, site, len(sample.classes)) for split in (sample.train, sample.dev))
        if self.saved is not None:
            return self.saved, self._describe_saved(data, train, dev)
        iterative = self.method.method == "inlp"
        rounds: list[Round] = []
        with bar("INLP", self.method.rounds, "round", data.progress and iterative) as progress:

            def after_round(latest: Round, baseline: float) -> None:
                rounds.append(latest)
                left = _rounds_left([each.accuracy for each in rounds], baseline + self.method.tolerance)
                progress.total = self.method.rounds or min(len(rounds) + left, self.method.max_rounds)
                progress.set_postfix_str(f"probe {latest.accuracy:.1%}, majority {baseline:.1%}", refresh=False)
                progress.update()
                log({"inlp/round": len(rounds), "inlp/probe": latest.accuracy, "inlp/directions": latest.directions})

            eraser, fitted = fit_eraser(self.method, train, dev, global_seed(), after_round)
        # Ranks may round differently; from here on they all use the first one's numbers.
        eraser = replace(eraser, origin=data.origin(site, sample.classes))
        return Eraser.from_bytes(data.ranks.from_first(eraser.to_bytes)), fitted

    def _describe_saved(self, data: AmnesicDataModule, train: Rows, dev: Rows) -> Fit:
        assert self.saved is not None
        origin = self.saved.origin
        if origin is not None:
            require(
                origin.property == data.source.property,
                f"{self.path} erases {origin.property}, not {data.source.property}. Set --data.property to match.",
            )
        removed = self.saved.variance_removed(train.moments.covariance)
        keep_mean = bool(self.saved.centre.any())
        erasure = Erasure(method="loaded", keep_mean=keep_mean, stopped="loaded", variance_removed=removed)
        return Fit(erasure=erasure, majority=majority(dev))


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
    ) -> None:
        options: dict[str, Any] = {
            "keep_mean": keep_mean,
            "tolerance": tolerance,
            "max_rounds": max_rounds,
            "rounds": rounds,
        }
        super().__init__(method="inlp", probe=probe, probe_options=probe_options or {}, **options)


def _rounds_left(accuracies: list[float], goal: float) -> int:
    """A guess for the progress bar, at the mean pace of the last few rounds."""
    recent = accuracies[-5:]
    pace = (recent[0] - recent[-1]) / max(1, len(recent) - 1)
    return 0 if recent[-1] <= goal else 1 + int((recent[-1] - goal) / pace) if pace > 0 else 20
