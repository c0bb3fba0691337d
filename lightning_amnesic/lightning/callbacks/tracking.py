"""Logging a study: one Weights & Biases run that never prompts or hangs, and whose failure never costs a result."""

import logging
import netrc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from shlex import quote
from typing import Any, get_args
from urllib.parse import urlparse

from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from lightning_amnesic.errors import one_line
from lightning_amnesic.lightning.callbacks.waiting import SERVER, finishes_within, muted
from lightning_amnesic.reporting import tables
from lightning_amnesic.runtime.private.lightning import IDLE_RUN, OpenWandbLogger
from lightning_amnesic.stored.results import Finding, LabelsResult, LayersResult, Outcome, Result, RunResult, ScanResult

log = logging.getLogger(__name__)

PROJECT = "lightning-amnesic"
_SECONDS = {"start": 30.0, "upload": 15.0, "finish": 25.0, "stop": 3.0}
"""Time limits. A finished study waits for at most one `upload` and one `finish`, and a failed one for one `stop`."""


def _logged_in(settings: Any) -> bool:
    if settings.api_key or os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(settings.base_url).netloc
    for path in (os.environ.get("NETRC"), Path.home() / ".netrc", Path.home() / "_netrc"):
        try:
            if path and host in netrc.netrc(path).hosts:
                return True
        except (OSError, netrc.NetrcParseError):
            continue
    return False


class SafeWandbLogger(OpenWandbLogger):
    """Logs offline where there is no login or no server, and turns any W&B failure into one warning."""

    failed = False  # W&B raised an error, and nothing more is logged
    stalled = False  # an upload timed out
    fell_back_offline = False  # the run is offline because the server was unreachable

    @classmethod
    def like(cls, logger: WandbLogger) -> "SafeWandbLogger":
        """A safe logger with the same settings and state as the user's own."""
        safe = cls.__new__(cls)
        safe.__dict__.update(logger.__dict__)
        return safe

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.failed:
                log.warning(
                    "Logging to W&B failed (%s). The study goes on, and its results will be on disk.", one_line(error)
                )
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
        options.pop("anonymous", None)
        if options["id"] is None:
            options["resume"] = None
        if self.asked_offline:
            options["mode"] = "offline"
        # This reads the environment and the settings files. W&B's info lines are every retry, with the whole answer.
        settings = wandb.setup(wandb.Settings(show_info=False)).settings
        user_settings = options.get("settings") or {}
        user_settings = (
            user_settings
            if isinstance(user_settings, dict)
            else user_settings.model_dump(include=user_settings.model_fields_set)
        )
        finish_timeout = settings.finish_timeout or _SECONDS["finish"]
        limits = {"init_timeout": _SECONDS["start"], "finish_timeout": finish_timeout, "finish_timeout_raises": True}
        options["settings"] = {"silent": True, "console": "off", **limits, **user_settings}
        if (options.get("mode") or user_settings.get("mode") or settings.mode) in ("online", "run", "shared"):
            if not SERVER.down and (user_settings.get("api_key") or _logged_in(settings)):
                SERVER.opened(self)
                try:
                    super().experiment  # noqa: B018
                    return
                except (wandb.Error, TimeoutError) as error:
                    SERVER.give_up()
                    log.warning("W&B cannot be reached (%s), so this run is logged offline.", one_line(error, 100))
            options["mode"], self.fell_back_offline = "offline", SERVER.down
        super().experiment  # noqa: B018

    def upload(self, work: Callable[[], object]) -> None:
        """Run `work`, which may contact the server, with a time limit. After one timeout, nothing is waited for."""
        if self.started_run is not None and not self.failed:
            with self.guarded():
                if self.started_run.offline:
                    work()
                elif not finishes_within(0 if self.stalled else _SECONDS["upload"], work):
                    self.stalled = True

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        self.upload(partial(super().after_save_checkpoint, checkpoint_callback))

    def finalize(self, status: str) -> None:
        self.upload(partial(super().finalize, status))

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        with self.guarded():
            super().log_metrics(metrics, step)

    def log_hyperparams(self, params: Any) -> None:
        with self.guarded():
            super().log_hyperparams(params)

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """End the run with the block, so that the next study gets its own."""
        try:
            yield
        except BaseException as error:
            self._finish(1, quietly=not isinstance(error, Exception))
            raise
        self._finish(0)

    def _finish(self, code: int, quietly: bool = False) -> None:
        if (run := self.started_run) is None:
            return
        with self.guarded(), muted(self.stalled):
            offline, folder = run.offline, quote(str(Path(run.dir).parent))
            seconds = _SECONDS["stop"] + (0 if code else run.settings.finish_timeout or _SECONDS["finish"])
            try:
                ended = finishes_within(None if offline and not code else seconds, lambda: run.finish(exit_code=code))
            except TimeoutError:
                ended = False
            if offline:
                advice = self.fell_back_offline and f"W&B logged offline. To upload: wandb sync {folder}"
            elif ended and not self.stalled:
                return SERVER.closed(self)
            else:
                advice = f"W&B did not get everything in time. To upload the rest: wandb sync --include-online {folder}"
                if not (code or ended):
                    SERVER.give_up()
            if advice and not quietly:
                log.warning(advice)


def resolve_loggers(chosen: Any, folder: Path) -> list[Logger]:
    """The loggers for Lightning's `logger` setting, where None and True mean W&B."""
    if chosen is None or chosen is True:
        project = os.environ.get("WANDB_PROJECT", PROJECT)
        # A sweep names its own runs.
        name = None if {"WANDB_SWEEP_ID", "WANDB_NAME"} & os.environ.keys() else folder.name
        # W&B's service may have been started in another working folder.
        save_dir = os.environ.get("WANDB_DIR", folder.resolve())
        return [SafeWandbLogger(name=name, project=project, save_dir=save_dir)]
    loggers = [] if chosen is False else [chosen] if isinstance(chosen, Logger) else list(chosen)
    return [SafeWandbLogger.like(logger) if type(logger) is WandbLogger else logger for logger in loggers]


def _metrics(finding: Finding) -> dict[str, float]:
    metrics = {f"probe/{name}": value for name, value in finding.probe or () if isinstance(value, float)}
    if finding.erasure:
        metrics |= {"directions": finding.directions, "variance_removed": finding.erasure.variance_removed}
    for name, condition in finding.conditions.items():
        for measure in ("accuracy", "kl", "log_likelihood", "changed", "log_odds", "heldout_loss"):
            if (value := getattr(condition, measure)) is not None:
                metrics[f"{name}/{measure}"] = value
        metrics |= {f"{name}/{measure}": value for measure, (value, _) in condition.further().items()}
    for name, effect in finding.effects.items():
        low, high = effect.accuracy_interval
        metrics |= {f"effect/{name}": effect.accuracy, f"effect/{name}_low": low, f"effect/{name}_high": high}
    for name, share in (finding.shares or {}).items():
        low, high = share.share_interval
        metrics |= {f"share/{name}": share.share, f"share/{name}_low": low, f"share/{name}_high": high}
    if finding.verdict.effect is not None and finding.verdict.effect_interval and finding.placebo:
        low, high = finding.verdict.effect_interval
        metrics |= {"beyond_placebo": finding.verdict.effect, "beyond_placebo_low": low, "beyond_placebo_high": high}
    if audit := finding.audit:
        metrics |= {"audit/encoded": audit.encoded, "audit/left": audit.left, "audit/passed": float(audit.passed)}
    if finding.holding and (held := finding.holding.audit):
        metrics |= {"audit/held_left": held.left, "audit/held_passed": float(held.passed)}
    for value, subgroup in (finding.by or {}).items():
        metrics |= {
            f"by/{value}/{name}/accuracy": condition.accuracy for name, condition in subgroup.conditions.items()
        }
    if counts := finding.verdicts:
        metrics |= {f"verdicts/{each}": counts.get(each, 0) / sum(counts.values()) for each in get_args(Outcome)}
    return metrics


def _findings_by_prefix(result: Result) -> dict[str, Finding]:
    if isinstance(result, LabelsResult):
        return {f"label/{label}/": finding for label, finding in result.labels.items()}
    if isinstance(result, ScanResult):
        return {f"property/{name}/": finding for name, finding in result.properties.items()}
    if isinstance(result, LayersResult):
        if result.settings.get("positions"):
            return {f"layer/{finding.layer}/{finding.edit_at}/": finding for finding in result.layers}
        return {f"layer/{finding.layer}/": finding for finding in result.layers}
    return {"": result}


def summary(result: Result) -> dict[str, float]:
    """A study's metrics under flat keys that sweeps can rely on."""
    metrics: dict[str, float] = {"tokens/train": result.tokens.train, "tokens/eval": result.tokens.eval}
    for prefix, finding in _findings_by_prefix(result).items():
        metrics |= {prefix + key: value for key, value in _metrics(finding).items()}
    for dose in result.steering or () if isinstance(result, RunResult) else ():
        figures = {key: value for key, value in dose if isinstance(value, float) and key != "strength"}
        metrics |= {f"steering/{dose.strength:g}/{key}": value for key, value in figures.items()}
    return metrics


def log_result(loggers: Sequence[Logger], result: Result, images: Mapping[str, Path], folder: Path) -> None:
    """Send the metrics to every logger, and the tables, images and files to W&B as well."""
    for logger in loggers:
        logger.log_metrics(summary(result))
        logger.save()
        if isinstance(logger, SafeWandbLogger):
            logger.upload(partial(_log_media, logger, result, images, folder))
            if logger.stalled:
                # An artifact needs the server, but a run's own file can wait for `wandb sync`.
                with logger.guarded(), muted():
                    for path in chain(*_files(folder).values()):
                        logger.experiment.save(str(path.resolve()), str(folder.resolve()), policy="now")


_ERASERS = ("eraser.safetensors", "directions.safetensors", "erasers/*.safetensors")
_RESULTS = ("results.json", "report.html", "config.yaml", "generations.jsonl")


def _files(folder: Path) -> dict[str, list[Path]]:
    return {
        "eraser": [path for name in _ERASERS for path in folder.glob(name)],
        "results": [path for name in _RESULTS for path in folder.glob(name)],
    }


def _log_media(logger: WandbLogger, result: Result, images: Mapping[str, Path], folder: Path) -> None:
    import wandb

    run = logger.experiment
    run.summary.update(
        {f"{prefix}verdict": finding.verdict.outcome for prefix, finding in _findings_by_prefix(result).items()}
    )
    run.log({f"figures/{name}": wandb.Image(str(path)) for name, path in images.items()})
    # Tables are artifacts, so from here on each step asks the server.
    study_tables = tables(result).items()
    run.log(
        {f"tables/{name}": wandb.Table(columns=list(table.columns), data=table.rows) for name, table in study_tables}
    )
    for kind, paths in _files(folder).items():
        artifact = wandb.Artifact(f"{kind}-{run.id}", type=kind)
        for path in paths:
            artifact.add_file(str(path), name=path.relative_to(folder).as_posix())
        run.log_artifact(artifact)
