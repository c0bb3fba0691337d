"""A study from a notebook or a script."""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning_amnesic.data import Source
from lightning_amnesic.data.catalog import is_named
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.callbacks.tracking import resolve_loggers
from lightning_amnesic.lightning.datamodule import SENTENCE_FLAGS, InMemory
from lightning_amnesic.reporting import print_result
from lightning_amnesic.reporting.notebook import LabelsResult, LayersResult, RunResult, ScanResult
from lightning_amnesic.studies.keywords import as_flags
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.runner import execute
from lightning_amnesic.studies.settings import SETTINGS

_SOURCES = ("train", "corpus", "dataset")


def run(
    backbone: Any,
    train: Any = None,
    dev: Any = None,
    *,
    property: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    trainer: Mapping[str, Any] | None = None,
    **settings: Any,
) -> RunResult:
    """Ask whether a model uses a property, as `amnesic run` does.

    Args:
        backbone: A pretrained model's hub name or folder, or the model itself, which is left as it is.
        train: A DataFrame, a `Dataset` or `DatasetDict`, a path, or a corpus's name. Or `Sentence` objects or
            `(words, labels)` pairs. There `words` is a list, a string to split at spaces, a pair as
            `{"text": ..., "text_pair": ...}`, or a chat's messages, and `labels` has a label or None for each word,
            or is one label for the whole text. With `substitute`, a list of texts is enough.
        dev: The data to report on, in any of those forms. By default a part of `train`.
        property: The property or column to erase. For sentences, what to call their labels in the result. By default
            a config's, or else `label`.
        seed: Given to Lightning's `seed_everything`. By default a config's, or else 0.
        out: A folder for the eraser, the report and the rest. By default nothing is kept but the result.
        trainer: Arguments for Lightning's Trainer. By default it has one device and no logger.
        **settings: Any flag of `amnesic run`, with or without its group, such as `layer=6`, `target="gold"`,
            `path="eraser.safetensors"` or `seeds=5`. `method` may also be your function or `Fitter`, and
            `counterfactual` and `judge` your functions.
    """
    return _study("run", backbone, train, dev, property=property, seed=seed, out=out, trainer=trainer, **settings)


def labels(backbone: Any, train: Any = None, dev: Any = None, **settings: Any) -> LabelsResult:
    """Erase each label against the rest, as `amnesic labels` does. The arguments are those of `run`."""
    return _study("labels", backbone, train, dev, **settings)


def layers(backbone: Any, train: Any = None, dev: Any = None, **settings: Any) -> LayersResult:
    """Edit at each layer, position or part, as `amnesic layers` does. The arguments are those of `run`."""
    return _study("layers", backbone, train, dev, **settings)


def scan(backbone: Any, train: Any = None, dev: Any = None, **settings: Any) -> ScanResult:
    """Rank many properties, as `amnesic scan` does. `properties` is a list of columns, or "all", which is the default.

    The other arguments are those of `run`. With `Sentence` objects, the properties are keys of their `others`.
    """
    return _study("scan", backbone, train, dev, **settings)


def _study(
    command: str,
    backbone: Any,
    train: Any,
    dev: Any,
    /,
    property: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    trainer: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Any:
    flags = as_flags(keywords, SETTINGS[command])
    flags["model"]["backbone"], out = backbone, out or flags.get("out")
    flags["seed_everything"] = flags.get("seed_everything") or 0 if seed is None else seed
    data = {"property": "label", **flags["data"], **({} if property is None else {"property": str(property)})}
    if train is not None and "config" in keywords:  # it takes the place of the config's data
        data = {name: x for name, x in data.items() if name not in _SOURCES or name in keywords}
    function = data.get("counterfactual") if callable(data.get("counterfactual")) else None
    data |= {"counterfactual": "<function in memory>"} if function else {}
    data |= {"substitute": _lists(data["substitute"])} if _is_table(data.get("substitute")) else {}
    flags["data"], in_memory = _with_data(data, train, dev)
    judge = flags["judge"] if callable(flags.get("judge")) else None
    flags |= {"judge": "<function in memory>"} if judge else {}
    in_memory = in_memory._replace(function=function, judge=judge)

    arguments = {"devices": 1, "logger": False, **flags["trainer"], **(trainer or {})}
    if out is None:
        flags.setdefault("figures", [])
        # W&B's files must outlive the temporary folder, or there is nothing to upload later.
        arguments["logger"] = resolve_loggers(arguments["logger"], Path.cwd())
    flags["trainer"] = {name: x for name, x in arguments.items() if isinstance(x, bool | int | float | str)}
    with nullcontext(out) if out else TemporaryDirectory() as folder:
        show = (lambda result, _: print_result(result, in_full=True)) if flags.get("verbose") else None
        return execute(Plan.of(command, flags | {"out": folder}, lambda: arguments, in_memory, show))


def _is_table(data: Any) -> bool:
    """A DataFrame, a Dataset or a DatasetDict, whose libraries take seconds to import."""
    return hasattr(data, "itertuples") or hasattr(data, "column_names")


def _lists(table: Any) -> dict[str, list[Any]]:
    """Word lists from a table, whose shorter columns end in NaN."""
    columns = table.to_dict("list") if hasattr(table, "itertuples") else table.to_dict()
    return {name: [None if word != word else word for word in words] for name, words in columns.items()}


def _with_data(flags: Mapping[str, Any], train: Any, dev: Any) -> tuple[dict[str, Any], InMemory]:
    """The `--data` flags with a name for `train` and `dev`, and those of the two that are objects."""
    given = {name: each for name, each in (("train", train), ("dev", dev)) if each is not None}
    sentences = {name: x for name, x in given.items() if not (_is_table(x) or isinstance(x, str | os.PathLike))}
    # Data in memory has no file, and a config that named none would quietly run on the sample.
    if sentences:
        _check_for_sentences(flags, "train" in sentences and len(sentences) == len(given))
        # A stream would be used up by the first of several seeds.
        lists = {
            k: list(x) if isinstance(x, Iterable) and not isinstance(x, Mapping) else x for k, x in sentences.items()
        }
        return {**flags, "train": "<sentences in memory>"}, InMemory(sentences=lists)
    require(
        train is not None or any(flags.get(name) for name in _SOURCES),
        "There is no data. Give `train` a DataFrame, a Dataset, a path, a corpus's name or sentences.",
    )
    tables = {name: each for name, each in given.items() if _is_table(each)}
    names = {name: f"<{type(x).__name__} in memory>" if name in tables else os.fspath(x) for name, x in given.items()}
    if "train" in names and is_named(names["train"]) and not Path(names["train"]).exists():
        names["corpus"] = names.pop("train")
    return {**flags, **names}, InMemory(tables=tables)


def _check_for_sentences(flags: Mapping[str, Any], only_sentences: bool) -> None:
    require(only_sentences, "Give `train` and `dev` both as sentences, or each as a table, a path or a corpus's name.")
    for field in fields(Source):
        require(
            field.name in (*SENTENCE_FLAGS, "chat_template", "template_args")
            or flags.get(field.name, field.default) == field.default,
            f"`{field.name}` describes a table or a file. Give one, or use the fields of Sentence.",
        )
