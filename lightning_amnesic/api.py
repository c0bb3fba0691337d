"""The two calls for notebooks and scripts."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pytorch_lightning import seed_everything
from torch import Tensor

from lightning_amnesic.callbacks.erasure import ErasureCallback
from lightning_amnesic.corpora import Sentence, corpus_from_sentences
from lightning_amnesic.encoding.architectures import blocks_of, intercept, weights_digest
from lightning_amnesic.encoding.loading import load_tokenizer
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.fitters import default_method
from lightning_amnesic.erasure.fitting import Method
from lightning_amnesic.errors import AmnesicError, require, unknown
from lightning_amnesic.flags import CONFIG_VERSION
from lightning_amnesic.modules.amnesic import AmnesicModule
from lightning_amnesic.modules.data import AmnesicDataModule
from lightning_amnesic.notebook import RunResult
from lightning_amnesic.studies import run as study
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.settings import RunSettings
from lightning_amnesic.studies.trainers import Trainers, quiet_lightning
from lightning_amnesic.studies.user_callbacks import eraser_among

Sentences = Iterable[Sentence | tuple[Any, Any]]


def _parameters(kind: type, *without: str) -> list[str]:
    return [name for name in inspect.signature(kind).parameters if name not in without]


def run(
    backbone: str,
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
        backbone: A pretrained model's hub name or folder.
        train: `Sentence` objects or `(words, labels)` pairs. `words` is a list, or a string to split at spaces.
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
        "data": [*_parameters(AmnesicDataModule, "seed", "source"), "numeric"],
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
    corpus = corpus_from_sentences(train, dev, seed=seed, numeric=numeric)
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
    with ExitStack() as stack:
        stack.enter_context(quiet_lightning())
        folder = Path(out or stack.enter_context(TemporaryDirectory()))
        plan = Plan("run", module, data, eraser, Trainers(lambda: arguments), config, folder)
        return study.run(plan, chosen).result


@contextmanager
def erasing(model: Any, eraser: Eraser | str | Path, tokenizer: Any = None) -> Iterator[None]:
    """Within the `with` block, a plain transformers model runs with the property erased.

    Args:
        model: The model that the eraser was fitted on, in float32. Any other is refused.
        eraser: An eraser, its file, or the folder of the run that fitted it.
        tokenizer: Says which tokens are special, and so are left as they are. By default the one stored with the model.
    """
    eraser = eraser if isinstance(eraser, Eraser) else Eraser.load(eraser)
    origin = eraser.origin
    if origin is None:
        raise AmnesicError("This eraser does not say which site it belongs to. Use one that a study fitted.")
    require(origin.site == "head" or origin.site <= len(blocks_of(model)), f"The model has no layer {origin.site}.")
    origin.check(weights_digest(model, origin.site), origin.site, model.name_or_path or type(model).__name__)
    tokenizer = tokenizer or load_tokenizer(model.name_or_path or origin.backbone, origin.revision)
    # The mask and unknown tokens stand where words do, and were fitted on like them.
    framing = {tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id, tokenizer.bos_token_id}
    special = torch.tensor(sorted((framing | {tokenizer.eos_token_id}) - {None}), dtype=torch.long)
    ordinary: list[Tensor] = []

    def note_tokens(_module: Any, args: tuple[Tensor, ...]) -> None:
        ordinary[:] = [~torch.isin(args[0], special.to(args[0].device))]

    def erase(states: Tensor) -> Tensor:
        if states.ndim == 2 and origin.site == "head":  # a classifier's one vector for each text
            return eraser(states)
        require(ordinary, "Erasure must know which tokens are special. Call the model with input_ids.")
        # While generating, the decoder sees the last positions only.
        return torch.where(ordinary.pop()[:, -states.shape[1] :, None], eraser(states), states)

    with model.get_input_embeddings().register_forward_pre_hook(note_tokens), intercept(model, origin.site, erase):
        yield
