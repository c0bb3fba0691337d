"""LightningCLI wiring: from flags and configs to a `Plan`, which the runner carries out."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from pytorch_lightning.cli import LightningArgumentParser

from lightning_amnesic import reporting
from lightning_amnesic.cli.each import run_each
from lightning_amnesic.cli.flags import BriefErrors, with_names_as_text
from lightning_amnesic.cli.help import shorten_help
from lightning_amnesic.errors import check_version, require, unknown
from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback
from lightning_amnesic.lightning.checkpoints import check_flags, stored_flags
from lightning_amnesic.lightning.datamodule import AmnesicDataModule
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.lightning.trainers import DEFAULTS
from lightning_amnesic.runtime import resuming
from lightning_amnesic.runtime.importing import current_folder_importable
from lightning_amnesic.runtime.private.lightning import UnseededCLI
from lightning_amnesic.stored import configs
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.runner import execute
from lightning_amnesic.studies.settings import ERASER_DEFAULTS, SETTINGS

Entry = dict[str, Any] | None


class _Parser(BriefErrors, LightningArgumentParser):
    pass


class AmnesicCLI(UnseededCLI):
    """Parses one command's flags. A study needs many Trainers, so nothing is instantiated until it runs."""

    def __init__(self, command: str, arguments: Sequence[str], description: str) -> None:
        self.command, self.arguments = command, with_names_as_text(arguments)
        super().__init__(
            AmnesicModule,
            AmnesicDataModule,
            save_config_callback=None,
            trainer_defaults=DEFAULTS,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": f"amnesic {command}", "description": description},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: Any) -> None:
        parser.add_format_version()
        parser.add_class_arguments(ErasureCallback, "eraser")
        parser.add_argument(
            "--out", type=str | None, help="The folder to write to, or to go on in. By default a new one under runs/."
        )
        if self.command not in SETTINGS:
            parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint; its settings become the defaults.")
            return
        parser.add_class_arguments(SETTINGS[self.command])
        parser.add_verbose()
        parser.add_argument(
            "--seeds",
            type=int | list[int] | None,
            help="Repeat the study on this many training samples, or under these seeds, and pool the results.",
        )
        parser.add_argument(
            "--each",
            type=dict[str, dict[str, Any]] | None,
            help="Several studies: a name for each, and the flags that set it apart. Each gets a folder in --out.",
        )
        parser.add_argument("--only", type=list[str] | None, help="The names in --each to run; by default all.")
        parser.set_defaults({f"eraser.{name}": value for name, value in ERASER_DEFAULTS.get(self.command, {}).items()})

    def parse_arguments(self, parser: Any, args: Any) -> None:
        shorten_help(parser, self.arguments)
        self.config = self._parsed()
        if path := self.config.get("ckpt_path"):
            # Lightning lets a checkpoint override flags. Here flags win, or are refused where they cannot.
            stored = stored_flags(path)
            parser.set_defaults(stored)
            self.config = self._parsed()
            check_flags(stored, {name: self.config[name] for name in stored}, path)

    def _flags(self, entry: Entry, defaults: bool = True) -> Namespace:
        """The command's flags, with those of an `entry` in --each on top."""
        with current_folder_importable():  # for the user's callbacks
            config = self.parser.parse_args(self.arguments, defaults=defaults)
            return config if entry is None else self.parser.parse_object(entry, config, defaults=defaults)

    def _parsed(self, entry: Entry = None) -> Namespace:
        config = self._flags(entry)
        check_version(config.format_version, configs.FORMAT_VERSION, "The config")
        return config

    def instantiate_classes(self) -> None:
        """`Plan.of` does that."""

    def _plan(self, entry: Entry = None) -> Plan:
        config = self.config if entry is None else self._parsed(entry)
        flags = yaml.safe_load(self.parser.dump(config, skip_unset=False))
        if not config.get("ckpt_path"):  # the default method depends on the property
            flags["eraser"] = self._flags(entry, defaults=False).as_dict().get("eraser", {})

        def trainer_arguments() -> dict[str, Any]:
            return dict(vars(self.parser.instantiate(Namespace(trainer=config.trainer.clone())).trainer))

        show = partial(_print_result, in_full=config.verbose) if self.command in SETTINGS else _print_metrics
        return Plan.of(self.command, flags, trainer_arguments, show=show if entry is None else None)

    def execute(self) -> None:
        if self.config.out:
            resuming.writes_to(Path(self.config.out))
        if not (each := self.config.get("each")):
            require(not self.config.get("only"), "--only picks from --each, which is not set. Leave it out.")
            execute(self._plan())
            return
        for name in self.config.only or ():
            if name not in each:
                raise unknown("name in --each", name, each)
        # Every plan is made first, so that a mistake in the last does not wait for the first to finish.
        plans = {name: self._plan(each[name]) for name in self.config.only or each}
        run_each(plans, list(each), self.config.out, self.config.verbose)


def _print_result(result: Any, folder: Path, in_full: bool) -> None:
    reporting.print_result(result, report=folder / "report.html", in_full=in_full)


def _print_metrics(metrics: dict[str, float], folder: Path) -> None:
    print(f"Written to {folder}")
    print("\n".join(f"{name:<32} {value:.6g}" for name, value in metrics.items()), flush=True)
