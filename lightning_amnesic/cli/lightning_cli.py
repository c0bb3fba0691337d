"""LightningCLI wiring: flags and configs to a study."""

import gc
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from pytorch_lightning import seed_everything
from pytorch_lightning.cli import LightningArgumentParser

from lightning_amnesic import reporting
from lightning_amnesic.cli.flags import CONFIG_VERSION, BriefErrors, with_names_as_text
from lightning_amnesic.edits.fitters import default_method
from lightning_amnesic.errors import check_version, require, unknown
from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback
from lightning_amnesic.lightning.checkpoints import check_flags, stored_flags
from lightning_amnesic.lightning.datamodule import AmnesicDataModule
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.lightning.trainers import DEFAULTS, Trainers, quiet_lightning
from lightning_amnesic.lightning.user_callbacks import eraser_among
from lightning_amnesic.runtime import resuming
from lightning_amnesic.runtime.importing import current_folder_importable
from lightning_amnesic.runtime.private.lightning import UnseededCLI
from lightning_amnesic.runtime.progress import heading
from lightning_amnesic.stored.folder import holds_study, out_folder, safe_name
from lightning_amnesic.studies.comparisons import Collected, pairs
from lightning_amnesic.studies.kinds import ERASER_DEFAULTS, STUDIES
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.preparation import Finished
from lightning_amnesic.studies.seeds import repeated, seeds_from
from lightning_amnesic.studies.trainer_commands import stock

Entry = dict[str, Any] | None


class _Parser(BriefErrors, LightningArgumentParser):
    pass


class AmnesicCLI(UnseededCLI):
    """Parses one command's flags. A study needs many Trainers, so `execute` instantiates what each one needs."""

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
        if self.command not in STUDIES:
            parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint; its settings become the defaults.")
            return
        parser.add_class_arguments(STUDIES[self.command][1])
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
        """The flags with their defaults, of which the method's depends on the kind of property."""
        config = self._flags(entry)
        check_version(config.format_version, CONFIG_VERSION, "The config")
        if config.data.numeric and not config.get("ckpt_path"):
            config.eraser.method = self._eraser_flags(entry).get("method", default_method(numeric=True))
        return config

    def _eraser_flags(self, entry: Entry) -> dict[str, Any]:
        """Those that the user gave."""
        return self._flags(entry, defaults=False).as_dict().get("eraser", {})

    def instantiate_classes(self) -> None:
        """Each study builds its own."""

    def execute(self) -> None:
        if self.config.out:
            resuming.writes_to(Path(self.config.out))
        with quiet_lightning():
            if self.config.get("each"):
                self._each()
            else:
                require(not self.config.get("only"), "--only picks from --each, which is not set. Leave it out.")
                self._study(self.config)

    def _planned(self, config: Namespace, entry: Entry) -> tuple[Plan, Any]:
        seed = config.seed_everything
        require(0 <= seed < 2**32, f"--seed_everything is {seed}. Give a number from 0 to 2**32 - 1.")
        config.seed_everything = seed_everything(None if isinstance(seed, bool) else seed, workers=True, verbose=False)
        if config.model.precision == "auto" and str(config.trainer.precision) in ("32", "32-true"):
            config.model.precision = "float32"
        settings = None
        if self.command in STUDIES:
            kind = STUDIES[self.command][1]
            settings = kind(**{field.name: config[field.name] for field in fields(kind)})
        trainers = Trainers(
            lambda: dict(vars(self.parser.instantiate(Namespace(trainer=config.trainer.clone())).trainer)),
            show=self._show,
        )
        given = eraser_among(trainers.arguments(), lambda: self._eraser_flags(entry))
        callback = given or ErasureCallback(**config.eraser.as_dict())
        # Without `out`, the saved config repeats the study in a new folder.
        described = yaml.safe_load(self.parser.dump(config, skip_unset=False)) | {"eraser": callback.settings}
        described = {key: value for key, value in described.items() if key not in ("each", "only", "out", "seeds")}
        module, data = AmnesicModule(**config.model.as_dict()), AmnesicDataModule(**config.data.as_dict())
        out = Path(config.out) if config.out else None
        return Plan(self.command, module, data, callback, trainers, described, out), settings

    def _study(self, config: Namespace, entry: Entry = None) -> None:
        plan, settings = self._planned(config, entry)
        if settings is None:
            stock(plan, config.ckpt_path)
        elif config.seeds is None:
            STUDIES[self.command][0](plan, settings)
        else:

            def under(seed: int) -> Plan:
                return self._planned(config.clone().update(seed, "seed_everything"), entry)[0]

            repeated(STUDIES[self.command][0], under, settings, seeds_from(config.seeds, config.seed_everything))

    def _show(self, finished: Finished[Any]) -> None:
        if self.command not in STUDIES:
            print(f"Written to {finished.path}")
            print("\n".join(f"{name:<32} {value:.6g}" for name, value in finished.result.items()), flush=True)
        elif not self.config.each:
            reporting.print_result(finished.result, report=finished.path / "report.html")

    def _each(self) -> None:
        entries, published = {}, {}
        for name in self.config.only or self.config.each:
            if name not in self.config.each:
                raise unknown("name in --each", name, self.config.each)
            entries[name] = config = self._parsed(self.config.each[name])
            # A mistake in the last entry should not wait for the first to finish.
            checked, _ = self._planned(config, self.config.each[name])
            checked.callback.fitter.check(checked.datamodule.source.numeric)
            seeds = {} if config.seeds is None else {"seeds": seeds_from(config.seeds, config.seed_everything)}
            published[name] = checked.published | seeds
        ranks = checked.trainers.start()
        out = out_folder(self.config.out, self.command, published, ranks)
        require(not holds_study(out), f"{out} holds a single study. Give --out a new folder.")
        for name, config in entries.items():
            config.out = str(out / safe_name(name))
            with heading(name):
                self._study(config, self.config.each[name])
            gc.collect()  # Trainers hold cycles, which would keep this study's model on the device
        if ranks.first:
            files = {name: out / safe_name(name) / "results.json" for name in self.config.each}
            studies = {name: Collected.at(file) for name, file in files.items() if file.exists()}
            finished, paired = {name: each.result for name, each in studies.items()}, list(pairs(studies))
            reporting.write_comparison(finished, out, paired)
            reporting.print_comparison(finished, report=out / "report.html", paired=paired)
