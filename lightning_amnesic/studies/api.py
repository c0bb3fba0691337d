"""A study from a notebook or a script."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pytorch_lightning import seed_everything

from lightning_amnesic.cli.flags import CONFIG_VERSION
from lightning_amnesic.data import Source, corpus_from_sentences
from lightning_amnesic.data.catalog import is_named
from lightning_amnesic.edits.fitters import default_method
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback
from lightning_amnesic.lightning.callbacks.tracking import resolve_loggers
from lightning_amnesic.lightning.datamodule import AmnesicDataModule
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.lightning.trainers import Trainers, quiet_lightning
from lightning_amnesic.lightning.user_callbacks import eraser_among
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.reporting.notebook import LabelsResult, LayersResult, RunResult
from lightning_amnesic.studies.keywords import STUDY, grouped
from lightning_amnesic.studies.kinds import ERASER_DEFAULTS, STUDIES
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.seeds import repeated, seeds_from
from lightning_amnesic.tasks import classes_of, takes_label_sets


class _DefaultSeed(int):
    pass


class _DefaultName(str):
    pass


# A config's own values replace these, but not the same values where the caller gives them.
_SEED, _LABEL = _DefaultSeed(0), _DefaultName("label")
_FOR_SENTENCES = (
    "edit_at",
    "score_at",
    "hold",
    "label_at",
    "by",
    "level",
    "dev_fraction",
    "numeric",
    "missing",
    "property",
)


def run(
    backbone: Any,
    train: Any = None,
    dev: Any = None,
    *,
    property: str = _LABEL,
    seed: int = _SEED,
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
            or is one label for the whole text.
        dev: The data to report on, in any of those forms. By default a fifth of `train`.
        property: The property or column to erase. For sentences, what to call their labels in the result.
        seed: Given to Lightning's `seed_everything`.
        out: A folder for the eraser, the report and the rest. By default nothing is kept but the result.
        trainer: Arguments for Lightning's Trainer. By default it has one device and no logger.
        **settings: Any flag of `amnesic run`, with or without its group, such as `layer=6`, `target="gold"`,
            `path="eraser.safetensors"` or `seeds=5`. `method` may also be your function or `Fitter`.
    """
    return _study("run", backbone, train, dev, property, seed, out, trainer, settings)


def labels(backbone: Any, train: Any = None, dev: Any = None, **settings: Any) -> LabelsResult:
    """Erase each label against the rest, as `amnesic labels` does. The arguments are those of `run`."""
    return _study("labels", backbone, train, dev, *_own(settings), settings)


def layers(backbone: Any, train: Any = None, dev: Any = None, **settings: Any) -> LayersResult:
    """Erase at each layer, as `amnesic layers` does. The arguments are those of `run`."""
    return _study("layers", backbone, train, dev, *_own(settings), settings)


def _own(settings: dict[str, Any]) -> tuple[str, int, Any, Any]:
    return (
        settings.pop("property", _LABEL),
        settings.pop("seed", _SEED),
        settings.pop("out", None),
        settings.pop("trainer", None),
    )


def _study(
    command: str,
    backbone: Any,
    train: Any,
    dev: Any,
    property: str,
    seed: int,
    out: str | Path | None,
    trainer: Mapping[str, Any] | None,
    keywords: Mapping[str, Any],
) -> Any:
    study, kind = STUDIES[command]
    flags = grouped(keywords, kind)
    own, model, data = flags[STUDY], {**flags["model"], "backbone": backbone}, flags["data"]
    seeds, stored_seed, stored_out = (own.pop(name, None) for name in ("seeds", "seed_everything", "out"))
    seed, out = int(stored_seed or 0 if seed is _SEED else seed), out or stored_out
    data["property"] = str(data.get("property", _LABEL) if property is _LABEL else property)
    if train is not None and "config" in keywords:  # it takes the place of the config's data
        data = {name: x for name, x in data.items() if name not in ("train", "corpus", "dataset") or name in keywords}
    settings = kind(**{**({"figures": []} if out is None else {}), **own})
    pattern = AmnesicModule(**model)
    arguments = {"devices": 1, "logger": False, **flags["trainer"], **(trainer or {})}
    method = {
        "method": default_method(bool(data.get("numeric"))),
        **ERASER_DEFAULTS.get(command, {}),
        **flags["eraser"],
    }
    eraser = eraser_among(arguments, lambda: flags["eraser"]) or ErasureCallback(**method)
    trainers = Trainers(lambda: arguments)
    if out is None:  # W&B's files must outlive the temporary folder, or there is nothing to upload later
        arguments["logger"] = resolve_loggers(arguments["logger"], Path.cwd())
    positions = list(dict.fromkeys(own.get("positions") or ()))
    datamodule = _data(train, dev, data, positions, lambda: pattern.backbone_under(trainers(command)))

    def planned(seed: int) -> Plan:
        seed_everything(seed, verbose=False)
        made = datamodule(seed)
        config = {
            "format_version": CONFIG_VERSION,
            "seed_everything": seed,
            "trainer": {name: x for name, x in arguments.items() if isinstance(x, bool | int | float | str)},
            "model": dict(pattern.hparams),
            "data": made.settings,
            "eraser": eraser.settings,
            **asdict(settings),
        }
        return Plan(command, pattern, made, eraser, trainers, config, folder)

    with ExitStack() as stack:
        stack.enter_context(quiet_lightning())
        folder = Path(out or stack.enter_context(TemporaryDirectory()))
        if seeds is None:
            return study(planned(seed), settings).result
        return repeated(study, planned, settings, seeds_from(seeds, seed)).result


def _is_table(data: Any) -> bool:
    """A DataFrame, a Dataset or a DatasetDict, whose libraries take seconds to import."""
    return hasattr(data, "itertuples") or hasattr(data, "column_names")


def _data(
    train: Any, dev: Any, flags: Mapping[str, Any], positions: list[str], backbone: Callable[[], Backbone]
) -> Callable[[int], AmnesicDataModule]:
    """What makes the DataModule for a seed."""
    given = {name: each for name, each in (("train", train), ("dev", dev)) if each is not None}
    sentences = [name for name, each in given.items() if not (_is_table(each) or isinstance(each, str | os.PathLike))]
    if sentences:
        require(
            "train" in sentences and len(sentences) == len(given),
            "Give `train` and `dev` both as sentences, or each as a table, a path or a corpus's name.",
        )
        parts = [
            list(each) if isinstance(each, Iterable) and not isinstance(each, Mapping) else each
            for each in (train, dev)
        ]
        return lambda seed: _of_sentences(parts, flags, positions, seed, backbone)
    require(
        train is not None or any(flags.get(name) for name in ("corpus", "dataset", "train")),
        "There is no data. Give `train` a DataFrame, a Dataset, a path, a corpus's name or sentences.",
    )
    tables = {name: each for name, each in given.items() if _is_table(each)}
    # Data in memory has no file, and a config that named none would quietly run on the sample.
    names = {name: f"<{type(x).__name__} in memory>" if name in tables else os.fspath(x) for name, x in given.items()}
    if "train" in names and is_named(names["train"]) and not Path(names["train"]).exists():
        names["corpus"] = names.pop("train")

    def made(_seed: int) -> AmnesicDataModule:
        data = AmnesicDataModule(**{**flags, **names})
        data.tables = tables
        return data

    return made


def _of_sentences(
    parts: list[Any], flags: Mapping[str, Any], positions: list[str], seed: int, backbone: Callable[[], Backbone]
) -> AmnesicDataModule:
    for field in fields(Source):
        require(
            field.name in (*_FOR_SENTENCES, "chat_template", "template_args")
            or flags.get(field.name, field.default) == field.default,
            f"`{field.name}` describes a table or a file. Give one, or use the fields of Sentence.",
        )
    asked = {name: flags[name] for name in _FOR_SENTENCES if name in flags}
    split_by = seed if flags.get("seed") is None else flags["seed"]
    asked |= {"label_sets": takes_label_sets(backbone()), "model_classes": classes_of(backbone())}
    corpus = corpus_from_sentences(*parts, seed=split_by, positions=positions, **asked)
    data = AmnesicDataModule.from_corpus(corpus, **flags)
    data.settings["train"] = "<sentences in memory>"
    return data
