"""The commands that need no Trainer, and so start quickly: `inspect`, `report`, `cache` and `export`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import yaml

from lightning_amnesic import data, reporting
from lightning_amnesic.cli.flags import BriefErrors
from lightning_amnesic.errors import require
from lightning_amnesic.models import inventory
from lightning_amnesic.runtime.files import cache_folder
from lightning_amnesic.runtime.private.jsonargparse import flags_of
from lightning_amnesic.stored.settings import by_flag, flattened
from lightning_amnesic.studies.comparisons import FinishedStudy, pairs, pooled_among


def _parser(command: str, description: str) -> BriefErrors:
    parser = BriefErrors(prog=f"amnesic {command}", description=description)
    parser.add_argument("-c", "--config", action="config", help="A config file, or the name of a shipped one.")
    parser.add_format_version()
    return parser


def _data_section(arguments: Sequence[str], parser: BriefErrors) -> list[str]:
    """The arguments, with each config cut down to what `parser` knows, so that a study's config can be inspected."""
    known, kept = {flag.lstrip("-") for flag in flags_of(parser)}, []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous in ("--config", "-c"):
            try:
                content = by_flag(flattened(yaml.safe_load(Path(argument).read_bytes())))
            except (yaml.YAMLError, AttributeError):
                content = None  # the parser reports it
            argument = argument if content is None else json.dumps({k: v for k, v in content.items() if k in known})
        kept.append(argument)
    return kept


def inspect(arguments: Sequence[str], description: str) -> None:
    parser = _parser("inspect", description)
    parser.add_class_arguments(data.Source, "data")
    parser.add_argument("--data.cache_dir", type=str | None, help="Where downloaded corpora are kept.")
    parser.add_argument("--json", type=bool, default=False, help="Print JSON.")
    config = parser.parse(_data_section(arguments, parser))
    source = config.data.as_dict()
    folder = cache_folder(source.pop("cache_dir"))
    summary = data.inspect_source(data.Source(**source), cache_dir=folder)
    print(json.dumps(summary) if config.json else data.format_inspection(summary))


def report(arguments: Sequence[str], description: str) -> None:
    parser = _parser("report", description)
    parser.add_argument("runs", nargs="+", help="Studies' folders or results.json files, or folders of them.")
    parser.add_argument(
        "--out",
        type=str | None,
        help="A folder for the report, tables and figures. By default one study is redrawn in its own folder, "
        "and several go to runs/comparison.",
    )
    formats = Literal["terminal", "markdown", "csv", "latex"]
    parser.add_argument("--format", type=formats, default="terminal", help="What to print.")
    parser.add_verbose()
    parser.add_argument(
        "--pool",
        type=Literal["beside", "only", "none"],
        default="beside",
        help="Where runs differ only in their seed: show their pooled result `beside` them, `only` that, or `none`.",
    )
    config = parser.parse(arguments)

    paths: list[Path] = []
    for path in map(Path, config.runs):
        inside = [] if (path / "results.json").exists() else sorted(path.glob("*/results.json"))
        paths += inside or [path / "results.json" if path.is_dir() else path]
    short = [path.resolve().parent.name if path.name == "results.json" else path.stem for path in paths]
    names = short if len(set(short)) == len(short) else [str(path) for path in paths]
    studies = {name: FinishedStudy.at(path) for name, path in zip(names, paths, strict=True)}

    if len(studies) == 1 and config.out is None:
        folder = paths[0].parent
    else:
        folder = Path(config.out or "runs/comparison")
        require(not (folder / "results.json").exists(), f"{folder} holds a study's own report. Choose another --out.")
    # A pooled result stands for its seeds when models are paired.
    pools = {} if config.pool == "none" else pooled_among(studies, folder / "pooled")
    seeds = {name for members, _ in pools.values() for name in members}
    whole = {name: each for name, each in studies.items() if name not in seeds} | {k: x for k, (_, x) in pools.items()}
    results = {name: each.result for name, each in (whole if config.pool == "only" else studies | whole).items()}
    paired, (first, *others) = list(pairs(whole)), results.values()
    if others:
        reporting.write_comparison(results, folder, paired)
    else:
        reporting.write_report(first, folder)
    if config.format != "terminal":
        print(reporting.format_comparison(results, config.format, paired), end="")
    elif others:
        reporting.print_comparison(results, report=folder / "report.html", paired=paired, in_full=config.verbose)
    else:
        reporting.print_result(first, report=folder / "report.html", in_full=config.verbose)


def cache(arguments: Sequence[str], description: str) -> None:
    parser = _parser("cache", description)
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show", help="`clear` keeps corpora.")
    parser.add_argument("--data.cache_dir", type=str | None, help="The cache folder; by default the user's.")
    config = parser.parse(_data_section(arguments, parser))
    folder = cache_folder(config.data.cache_dir)
    if config.action == "clear":
        for name, reason in inventory.clear(folder).items():
            print(f"Spared, since {reason}: {name}")
    entries = inventory.contents(folder)
    print(f"{folder}: {sum(size for *_, size in entries) / 1e6:,.1f} MB")
    for name, files, size in entries:
        print(f"{size / 1e6:>10,.1f} MB {files:>6} files  {name}")


def export(arguments: Sequence[str], description: str) -> None:
    parser = _parser("export", description)
    parser.add_argument("eraser", type=str, help="A run's folder, or an eraser's file.")
    parser.add_argument("--out", type=str, required=True, help="A new folder for the model and its tokenizer.")
    for name in ("backbone", "revision", "tokenizer", "adapter"):
        parser.add_argument(f"--model.{name}", type=str | None, help="By default that of the study.")
    parser.add_argument("--model.allow_pickle", type=bool, default=False, help="Load .bin weights.")
    config = parser.parse(arguments)
    from lightning_amnesic.edits import exporting  # imports torch

    exporting.export(config.eraser, Path(config.out), config.model.as_dict())
    print(f"Written to {config.out}")
