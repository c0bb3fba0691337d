"""The `check` command: its flags, the comparisons in turn, and a line for each."""

import inspect
import traceback
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytorch_lightning as pl
import torch
import yaml
from jsonargparse import Namespace

from lightning_amnesic.cli.check import cases, speed
from lightning_amnesic.cli.check.differences import Difference, largest
from lightning_amnesic.cli.check.models import write_inputs
from lightning_amnesic.cli.check.sides import Sides
from lightning_amnesic.cli.flags import BriefErrors
from lightning_amnesic.cli.help import shorten_help
from lightning_amnesic.errors import one_line, require
from lightning_amnesic.lightning.datamodule import AmnesicDataModule
from lightning_amnesic.lightning.trainers import DEFAULTS, Trainers, quiet_lightning
from lightning_amnesic.models.engines.kernels import has_native_bfloat16
from lightning_amnesic.runtime import provenance
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.runtime.importing import current_folder_importable
from lightning_amnesic.runtime.ranks import Ranks, alone
from lightning_amnesic.stored.folder import new_folder

_PACKAGE = Path(__file__).parents[2]


def check_parser(description: str) -> BriefErrors:
    parser = BriefErrors(prog="amnesic check", description=description)
    parser.add_argument("-c", "--config", action="config", help="A config file, or the name of a shipped one.")
    parser.add_format_version()
    parser.add_argument("--only", type=list[str] | None, help=f"Some of: {', '.join(cases.CASES)}. By default all.")
    parser.add_argument(
        "--speed", type=bool, nargs="?", const=True, default=False, help="Also time encoding with full-size models."
    )
    parser.add_argument("--out", type=str | None, help="Keep the results, in a new folder inside this one.")
    size = inspect.signature(AmnesicDataModule).parameters["batch_size"].default
    parser.add_argument("--data.batch_size", type=int, default=size, help="Positions in one pass through the model.")
    parser.add_class_arguments(pl.Trainer, "trainer", instantiate=False, sub_configs=True)
    parser.set_defaults({f"trainer.{name}": value for name, value in DEFAULTS.items()})
    return parser


class _Lines:
    """What the check says, printed at once and kept in `file`. Ranks but the first tell only of their own faults."""

    def __init__(self, ranks: Ranks, file: Path) -> None:
        self.ranks, self.file, self.text = ranks, file, ""
        self.counts: Counter[str] = Counter()

    def say(self, line: str) -> None:
        print(line, flush=True)
        if self.ranks.first:
            self.text += f"{line}\n"
            write_atomically(self.file, self.text)

    def verdict(self, name: str, word: str, detail: object) -> None:
        self.counts[word] += 1
        self.say(f"{name:<18} {word:<8} {detail}")

    def compared(self, name: str, difference: Difference, detail: object = None) -> None:
        self.verdict(name, "ok" if difference.passed else "MISMATCH", detail or difference)

    def raised(self, name: str, where: str, error: Exception) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        *_, ours = (each for each in frames if Path(each.filename).is_relative_to(_PACKAGE))
        place = f"{Path(ours.filename).relative_to(_PACKAGE)}:{ours.lineno}"
        self.verdict(name, "FAILED", f"{where}: {type(error).__name__} at {place}: {one_line(error)}")


def _introduce(ranks: Ranks, lines: _Lines) -> None:
    everyone = ranks.join_bytes(f"rank {ranks.rank}: {provenance.whereabouts(ranks)}\n".encode()).decode()
    if ranks.first:
        versions = provenance.versions() | provenance.gpu_versions()
        lines.say("".join(f"{name:<18} {version}\n" for name, version in versions.items()) + everyone)
        lines.say("Each study beside one CPU process, with the difference that is largest for its limit:")


def _compare(chosen: dict[str, cases.Case], sides: Sides, lines: _Lines) -> bool:
    """Returns whether the ranks are still in step. After one has raised, the others may be waiting anywhere."""
    ranks = sides.ranks
    emulated = ranks.total(torch.tensor(int(not has_native_bfloat16(ranks.device))))
    for name, case in chosen.items():
        lacking = "the device has no native bfloat16" if case.precision == "bfloat16" and emulated else ""
        if case.extra and not find_spec(case.extra):
            lacking = f"{case.extra} is not installed"
        if case.needs_checkpoint and not (sides.scratch / cases.CHECKPOINT).exists():
            lacking = "fit left no checkpoint"
        if lacking:
            if ranks.first:
                lines.verdict(name, "skipped", lacking)
            continue
        try:
            actual = sides.on_devices(name, case)
        except Exception as error:
            lines.raised(name, f"on rank {ranks.rank} ({ranks.device})", error)
            if ranks.size > 1:
                return False
            continue
        if ranks.first:
            try:
                lines.compared(name, largest(actual, sides.on_cpu(name, case), case.precision))
            except Exception as error:
                lines.raised(name, "in the CPU's process", error)
    return True


def _time(device: torch.device, batch_size: int, lines: _Lines) -> None:
    lines.say(f"\nEncoding on {device} beside plain transformers, with random weights:")
    try:
        for timing in speed.timings(device, batch_size):
            lines.compared(timing.name, timing.difference, timing)
    except Exception as error:
        lines.raised("speed", f"on {device}", error)


def _compare_all(config: Namespace, given: dict[str, Any], chosen: dict[str, cases.Case], trainers: Trainers) -> int:
    """Returns the exit code."""
    with quiet_lightning():
        ranks, local_rank = trainers.ranks, trainers.launcher.local_rank
    with TemporaryDirectory(prefix="amnesic-check-") as scratch:

        def made() -> bytes:
            """Always a new one, since a finished study would be read and not run."""
            folder = Path(config.out or scratch, new_folder("check").name)
            folder.mkdir(parents=True)
            return bytes(folder)

        out = Path(ranks.from_first(made).decode())
        lines = _Lines(ranks, out / "check.txt")
        _introduce(ranks, lines)
        with alone():
            write_inputs(Path(scratch))
        if not _compare(chosen, Sides(given, ranks, Path(scratch), out), lines):
            return 1
        if ranks.first:
            if config.speed:
                _time(ranks.device, config.data.batch_size, lines)
            counts = ", ".join(f"{count} {word}" for word, count in lines.counts.items())
            lines.say(f"\n{counts}. " + (f"Written to {out}" if config.out else "--out keeps the results."))
    faults = ranks.total(torch.tensor(lines.counts["MISMATCH"] + lines.counts["FAILED"]))
    # Lightning kills a node's first process when one that it started fails, so that one alone gives the verdict.
    return int(bool(faults) and not local_rank)


def check(arguments: Sequence[str], description: str) -> int:
    parser = check_parser(description)
    shorten_help(parser, arguments)
    with current_folder_importable():  # for the user's callbacks
        config = parser.parse(arguments)
        dumped = yaml.safe_load(parser.dump(config, skip_unset=False))
    chosen = cases.chosen(config.only)
    require(chosen or config.speed, "--only is empty. Name a comparison, or add --speed.")
    require(config.data.batch_size > 0, f"--data.batch_size is {config.data.batch_size}. Give 1 or more.")
    trainers = Trainers(lambda: dict(vars(parser.instantiate(config.clone()).trainer)))
    return _compare_all(config, {group: dumped[group] for group in ("trainer", "data")}, chosen, trainers)
