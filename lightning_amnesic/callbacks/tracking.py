"""Logging a study: one Weights & Biases run that never prompts, and whose failure never costs a result."""

import logging
import netrc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from lightning_amnesic.private.lightning import IDLE_RUN, OpenWandbLogger
from lightning_amnesic.reporting import tables
from lightning_amnesic.results import Finding, LabelsResult, LayersResult, Result

log = logging.getLogger(__name__)

PROJECT = "lightning-amnesic"
_START_SECONDS = 30


def _logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    import wandb

    host = urlparse(wandb.setup().settings.base_url).netloc
    for path in (os.environ.get("NETRC"), Path.home() / ".netrc", Path.home() / "_netrc"):
        try:
            if path and host in netrc.netrc(path).hosts:
                return True
        except (OSError, netrc.NetrcParseError):
            continue
    return False


class SafeWandbLogger(OpenWandbLogger):
    """Logs offline where there is no login or no server, and turns any W&B failure into one warning."""

    failed = False

    @classmethod
    def like(cls, logger: WandbLogger) -> "SafeWandbLogger":
        safe = cls.__new__(cls)
        safe.__dict__.update(logger.__dict__)
        return safe

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.failed:
                log.warning("Logging to W&B failed (%s). The study goes on, and its results will be on disk.", error)
            self.failed = True

    @property
    def experiment(self) -> Any:
        if self.started_run is None and not self.failed:
            with self.guarded():
                self._start()
        return IDLE_RUN if self.failed or self.started_run is None else self.started_run

    @rank_zero_only
    def _start(self) -> None:
        import wandb

        options = self.init_arguments
        options.setdefault("settings", wandb.Settings(init_timeout=_START_SECONDS, quiet=True, console="off"))
        options.pop("anonymous", None)
        if options["id"] is None:
            options["resume"] = None
        mode = options.get("mode") or os.environ.get("WANDB_MODE", "online")
        if mode == "online" and not self.asked_offline and _logged_in():
            try:
                super().experiment  # noqa: B018 - reading it starts the run
                return
            except wandb.Error as error:
                log.warning("W&B cannot be reached (%s), so this run is logged offline.", error)
        if mode == "online":
            options["mode"] = "offline"
        super().experiment  # noqa: B018

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        with self.guarded():
            super().log_metrics(metrics, step)

    def log_hyperparams(self, params: Any) -> None:
        with self.guarded():
            super().log_hyperparams(params)

    def finish(self, succeeded: bool) -> None:
        """End the run, so that the next study gets its own."""
        if self.started_run is not None:
            with self.guarded():
                run, offline = self.started_run, self.started_run.offline
                folder = Path(run.dir).parent
                run.finish(exit_code=0 if succeeded else 1)
                if offline:
                    log.info("W&B logged offline. To upload: wandb login && wandb sync %s", folder)


def resolve_loggers(chosen: Any, folder: Path) -> list[Logger]:
    """The loggers for Lightning's `logger` setting, where None and True mean W&B."""
    if chosen is None or chosen is True:
        project = os.environ.get("WANDB_PROJECT", PROJECT)
        # A sweep names its own runs.
        name = None if {"WANDB_SWEEP_ID", "WANDB_NAME"} & os.environ.keys() else folder.name
        # W&B's service may have been started in another working folder.
        save_dir = os.environ.get("WANDB_DIR", folder.resolve())
        return [SafeWandbLogger(name=name, project=project, save_dir=save_dir)]
    given = [] if chosen is False else [chosen] if isinstance(chosen, Logger) else list(chosen)
    return [SafeWandbLogger.like(logger) if type(logger) is WandbLogger else logger for logger in given]


def _figures(finding: Finding) -> dict[str, float]:
    figures = {f"probe/{name}": value for name, value in finding.probe if isinstance(value, float)}
    figures |= {"directions": finding.directions, "variance_removed": finding.erasure.variance_removed}
    for name, condition in finding.conditions.items():
        for measure in ("accuracy", "kl", "log_likelihood", "changed", "log_odds", "heldout_loss"):
            if (value := getattr(condition, measure)) is not None:
                figures[f"{name}/{measure}"] = value
        figures |= {f"{name}/{measure}": value for measure, (value, _) in condition.further().items()}
    for name, effect in finding.effects.items():
        low, high = effect.accuracy_interval
        figures |= {f"effect/{name}": effect.accuracy, f"effect/{name}_low": low, f"effect/{name}_high": high}
    if audit := finding.audit:
        figures |= {"audit/encoded": audit.encoded, "audit/left": audit.left, "audit/passed": float(audit.passed)}
    if finding.holding and (held := finding.holding.audit):
        figures |= {"audit/held_left": held.left, "audit/held_passed": float(held.passed)}
    return figures


def _findings(result: Result) -> dict[str, Finding]:
    if isinstance(result, LabelsResult):
        return {f"label/{label}/": finding for label, finding in result.labels.items()}
    if isinstance(result, LayersResult):
        mapped = bool(result.settings.get("positions"))
        return {f"layer/{each.layer}/{f'{each.edit_at}/' * mapped}": each for each in result.layers}
    return {"": result}


def summary(result: Result) -> dict[str, float]:
    """A study's figures under flat keys that sweeps can rely on."""
    figures: dict[str, float] = {"tokens/train": result.tokens.train, "tokens/eval": result.tokens.eval}
    for prefix, finding in _findings(result).items():
        figures |= {prefix + key: value for key, value in _figures(finding).items()}
    return figures


def log_result(loggers: Sequence[Logger], result: Result, images: Mapping[str, Path], folder: Path) -> None:
    """Send the figures to every logger, and the tables, images and files to W&B as well."""
    for logger in loggers:
        logger.log_metrics(summary(result))
        logger.save()
        if isinstance(logger, SafeWandbLogger) and not logger.failed:
            with logger.guarded():
                _log_media(logger, result, images, folder)


def _log_media(logger: WandbLogger, result: Result, images: Mapping[str, Path], folder: Path) -> None:
    import wandb

    run = logger.experiment
    run.summary.update({f"{prefix}verdict": finding.verdict.outcome for prefix, finding in _findings(result).items()})
    media: dict[str, Any] = {f"figures/{name}": wandb.Image(str(path)) for name, path in images.items()}
    for name, table in tables(result).items():
        media[f"tables/{name}"] = wandb.Table(columns=list(table.columns), data=table.rows)
    run.log(media)
    erasers = [*folder.glob("eraser.safetensors"), *folder.glob("erasers/*.safetensors")]
    results = [path for name in ("results.json", "report.html", "config.yaml") for path in folder.glob(name)]
    for kind, paths in (("eraser", erasers), ("results", results)):
        artifact = wandb.Artifact(f"{kind}-{run.id}", type=kind)
        for path in paths:
            artifact.add_file(str(path), name=path.relative_to(folder).as_posix())
        run.log_artifact(artifact)
