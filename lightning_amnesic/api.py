"""A study from a notebook or a script."""

import inspect
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pytorch_lightning import seed_everything

from lightning_amnesic.callbacks.erasure import ErasureCallback
from lightning_amnesic.callbacks.tracking import resolve_loggers
from lightning_amnesic.corpora import Sentence, corpus_from_sentences
from lightning_amnesic.erasure.fitters import default_method
from lightning_amnesic.erasure.fitting import Method
from lightning_amnesic.errors import unknown
from lightning_amnesic.flags import CONFIG_VERSION
from lightning_amnesic.modules.amnesic import AmnesicModule
from lightning_amnesic.modules.data import AmnesicDataModule
from lightning_amnesic.notebook import RunResult
from lightning_amnesic.studies import run as study
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.settings import RunSettings
from lightning_amnesic.studies.trainers import Trainers, quiet_lightning
from lightning_amnesic.studies.user_callbacks import eraser_among
from lightning_amnesic.tasks import takes_label_sets

Sentences = Iterable[Sentence | tuple[Any, Any]]

_ASKED = ("edit_at", "score_at", "hold", "label_at")


def _parameters(kind: type, *without: str) -> list[str]:
    return [name for name in inspect.signature(kind).parameters if name not in without]


def run(
    backbone: Any,
    train: Sentences,
    dev: Sentences | None = None,
    *,
    property: str = "label",
    seed: int = 0,
    out: str | Path | None = None,
    trainer: Mapping[str, Any] | None = None,
    **settings: Any,
) -> RunResult:
    """Ask whether a model uses a property, as `amnesic run` does, on sentences in memory.

    Args:
        backbone: A pretrained model's hub name or folder, or the model itself, which is left as it is.
        train: `Sentence` objects or `(words, labels)` pairs. `words` is a list, a string to split at spaces, a
            pair as `{"text": ..., "text_pair": ...}`, or a chat's messages.
            `labels` has a label or None for each word, or is one label for the whole text.
        dev: The sentences to report on. By default a fifth of `train`.
        property: What to call the labels in the result.
        seed: Given to Lightning's `seed_everything`.
        out: A folder for the eraser, the report and the rest. By default nothing is kept but the result.
        trainer: Arguments for Lightning's Trainer. By default it has one device and no logger.
        **settings: The flags of `amnesic run` without their group, such as `layer=6`, `masked=True`,
            `numeric=True`, `method="leace"` or `controls=["rand"]`. `method` may also be your function or `Fitter`.
    """
    homes = {
        "model": _parameters(AmnesicModule, "backbone"),
        "data": [*_parameters(AmnesicDataModule, "seed", "source"), "numeric", "chat_template", *_ASKED],
        "eraser": [field.name for field in fields(Method)],
        "study": [field.name for field in fields(RunSettings)],
    }
    known = [name for names in homes.values() for name in names]
    if strays := [name for name in settings if name not in known]:
        raise unknown("setting", strays[0], known)
    given = {home: {name: settings[name] for name in names if name in settings} for home, names in homes.items()}
    chosen = RunSettings(**{**({"figures": []} if out is None else {}), **given["study"]})
    module, numeric = AmnesicModule(backbone, **given["model"]), bool(settings.get("numeric"))
    arguments = {"devices": 1, "logger": False, **(trainer or {})}
    method = {"method": default_method(numeric), **given["eraser"]}
    eraser = eraser_among(arguments, lambda: given["eraser"]) or ErasureCallback(**method)
    seed_everything(seed, verbose=False)
    asked = {name: settings[name] for name in _ASKED if name in settings}
    trainers = Trainers(lambda: arguments)
    with quiet_lightning():
        label_sets = takes_label_sets(module.backbone_under(trainers("run")))
    corpus = corpus_from_sentences(train, dev, seed=seed, numeric=numeric, label_sets=label_sets, **asked)
    data = AmnesicDataModule.from_corpus(corpus, property=property, **given["data"])

    config = {
        "format_version": CONFIG_VERSION,
        "seed_everything": seed,
        "trainer": {name: value for name, value in arguments.items() if isinstance(value, bool | int | float | str)},
        "model": dict(module.hparams),
        # The sentences have no file, and a config that named none would quietly run on the sample.
        "data": {**data.settings, "train": "<sentences in memory>"},
        "eraser": eraser.settings,
        **asdict(chosen),
    }
    if out is None:  # W&B's files must outlive the temporary folder, or there is nothing to upload later
        arguments["logger"] = resolve_loggers(arguments["logger"], Path.cwd())
    with ExitStack() as stack:
        stack.enter_context(quiet_lightning())
        folder = Path(out or stack.enter_context(TemporaryDirectory()))
        plan = Plan("run", module, data, eraser, trainers, config, folder)
        return study.run(plan, chosen).result
