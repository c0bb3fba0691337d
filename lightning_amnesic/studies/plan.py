"""A command as it was asked for. The command line and the Python API both build it with `Plan.of`."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import yaml
from pytorch_lightning import seed_everything

from lightning_amnesic.data import Corpus
from lightning_amnesic.edits.fitters import default_method
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback
from lightning_amnesic.lightning.datamodule import AmnesicDataModule, InMemory, Purpose
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.lightning.user_callbacks import eraser_among
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.judges import judge_of
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stored import configs
from lightning_amnesic.stored.settings import flattened
from lightning_amnesic.studies.settings import ERASER_DEFAULTS, SETTINGS

LOCATIONS = ("out", "data.root", "data.cache_dir")
"""Settings that say where things are. They are kept out of results, which get published."""
_TRAINER_SETTINGS_THAT_MATTER = (
    "max_epochs min_epochs max_steps min_steps limit_train_batches limit_val_batches val_check_interval "
    "check_val_every_n_epoch accumulate_grad_batches gradient_clip_val gradient_clip_algorithm"
)


@dataclass(frozen=True)
class Plan:
    """Building one checks the flags, and reads neither the data nor the model.

    Attributes:
        command: Such as `run` or `fit`.
        module: The `--model` flags.
        datamodule: The `--data` flags.
        callback: The `--eraser` flags.
        trainers: The `--trainer` flags.
        trainer_flags: Those again, as far as a config file can hold them.
        settings: A study's own flags, in its class from `SETTINGS`. None for Lightning's commands.
        seed: That of `--seed_everything`.
        seeds: Those to repeat the study under, if any.
        checkpoint: The one that a Lightning command starts from.
        out: The folder to write to.
        show: Is given the result and its folder, on the first rank, as soon as they are on disk.
        one_of_seeds: Whether this is one seed of a repeated study.
    """

    command: str
    module: AmnesicModule
    datamodule: AmnesicDataModule
    callback: ErasureCallback
    trainers: Trainers
    trainer_flags: Mapping[str, Any]
    settings: Any
    seed: int
    seeds: list[int] | None = None
    checkpoint: str | None = None
    out: Path | None = None
    show: Callable[[Any, Path], None] | None = None
    one_of_seeds: bool = False

    @classmethod
    def of(
        cls,
        command: str,
        flags: Mapping[str, Any],
        trainer_arguments: Callable[[], dict[str, Any]],
        in_memory: InMemory | None = None,
        show: Callable[[Any, Path], None] | None = None,
    ) -> "Plan":
        """`flags` are nested as in a config file. Under `eraser` they are only those that the user gave."""
        seed, model, kind = flags.get("seed_everything", 0), dict(flags["model"]), SETTINGS.get(command)
        require(0 <= seed < 2**32, f"--seed_everything is {seed}. Give a number from 0 to 2**32 - 1.")
        seed = seed_everything(verbose=False) if isinstance(seed, bool) else int(seed)
        seeds = None if flags.get("seeds") is None else _seeds(flags["seeds"], seed)
        settings: Any = kind and kind(**{each.name: flags[each.name] for each in fields(kind) if each.name in flags})
        if model.get("precision", "auto") == "auto" and str(flags["trainer"].get("precision")) in ("32", "32-true"):
            model["precision"] = "float32"
        module, datamodule = AmnesicModule(**model), AmnesicDataModule(**flags["data"])
        datamodule.in_memory, numeric = in_memory or InMemory(), datamodule.source.numeric
        method = {"method": default_method(numeric), **ERASER_DEFAULTS.get(command, {}), **flags["eraser"]}
        callback = eraser_among(trainer_arguments(), lambda: flags["eraser"]) or ErasureCallback(**method)
        origin = callback.saved.origin if callback.saved else None
        of_words = origin is not None and origin.fitted_at is None
        masked = origin.masked if origin and of_words else None
        purpose = settings.purpose(module.asked_site) if settings else Purpose()
        judge = (
            cache(partial(judge_of, datamodule.in_memory.judge or settings.judge))
            if settings and settings.judge
            else None
        )
        datamodule.purpose = purpose._replace(has_eraser_of_words=of_words, masked=masked, judge=judge)
        if not (checkpoint := flags.get("ckpt_path")):  # a checkpoint holds its own eraser
            callback.fitter.check(numeric)
        parts = module, datamodule, callback, Trainers(trainer_arguments), flags["trainer"], settings
        out = Path(flags["out"]) if flags.get("out") else None
        return cls(command, *parts, seeds[0] if seeds else seed, seeds, checkpoint or None, out, show)

    def under(self, seed: int, out: Path) -> "Plan":
        """One of the `seeds`. It shares the loaded model, and draws its own sample."""
        datamodule = AmnesicDataModule(**self.datamodule.settings)
        datamodule.in_memory, datamodule.purpose = self.datamodule.in_memory, self.datamodule.purpose
        return replace(self, datamodule=datamodule, seed=seed, seeds=None, out=out, show=None, one_of_seeds=True)

    @cached_property
    def backbone(self) -> Backbone:
        return self.module.backbone_under(self.trainers.launcher)

    @property
    def site(self) -> Site:
        return self.backbone.resolved(self.module.asked_site)

    def read(self, others: bool = False, positions: Sequence[str] | None = None) -> Corpus:
        return self.datamodule.read(others, positions, lambda: self.backbone)

    @property
    def logs(self) -> bool:
        """A sweep's trial is one run, and its figures are the pooled ones."""
        return not (self.one_of_seeds and "WANDB_RUN_ID" in os.environ)

    @property
    def balances(self) -> bool:
        """Whether `labels` fits on a balanced part of the sample."""
        return getattr(self.settings, "balance", False) and self.callback.fitter.needs_balance

    @property
    def config(self) -> dict[str, Any]:
        """Every flag but `--out`, so that the saved config repeats the command in a new folder."""
        return {
            "format_version": configs.FORMAT_VERSION,
            "seed_everything": self.seed,
            "trainer": dict(self.trainer_flags),
            "model": dict(self.module.hparams),
            "data": self.datamodule.settings,
            "eraser": self.callback.settings,
            **(asdict(self.settings) if self.settings else {"ckpt_path": self.checkpoint}),
            **({"seeds": self.seeds} if self.seeds else {}),
        }

    @property
    def config_text(self) -> str:
        return yaml.safe_dump(json.loads(json.dumps(self.config, default=str)), sort_keys=False, allow_unicode=True)

    @property
    def published(self) -> dict[str, Any]:
        """The settings that bear on the result, by flag."""
        flat = flattened(self.config)
        matter = {f"trainer.{name}" for name in _TRAINER_SETTINGS_THAT_MATTER.split()}
        return {k: v for k, v in flat.items() if k not in LOCATIONS and (k in matter or not k.startswith("trainer."))}


def _seeds(given: int | Sequence[int], first: int) -> list[int]:
    """A number is a count of seeds, from the `first`."""
    seeds = list(range(first, first + min(given, 10_000)) if isinstance(given, int) else given)
    require(
        len(set(seeds)) == len(seeds) > 1 and all(isinstance(seed, int) and 0 <= seed < 2**32 for seed in seeds),
        f"--seeds is {given}. Give a count of 2 or more, or a list of different seeds from 0 to 2**32 - 1.",
    )
    return seeds
