"""Reading a model's files, with no remote code, no pickle unless it is asked for, and no weights left random."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError
from types import SimpleNamespace
from typing import Any

import torch
from safetensors import SafetensorError

from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.architectures import Objective
from lightning_amnesic.models.loading.names import suggestion

# Left alone, transformers asks a hosted service to open a pull request on a repository that has only .bin weights, and
# some models fetch compiled kernels from the hub.
_NO_SERVICES = {"DISABLE_SAFETENSORS_CONVERSION": "1", "USE_HUB_KERNELS": "0"}
_REMEDIES = {
    "config": "Give --model.backbone a hub name or a folder with config.json, and check --model.revision.",
    "tokenizer": "Give --model.tokenizer the hub name or the folder of the tokenizer that it was trained with.",
    "weights": "Give a checkpoint with safetensors weights or, for .bin weights, --model.allow_pickle true.",
    "map": "Check that --model.device_map gives each module a place that exists, and that the weights are safetensors.",
    "adapter": "Give --model.adapter a PEFT adapter's hub name or folder, and --model.backbone its base model.",
}


@contextmanager
def _without_hub_kernels() -> Iterator[None]:
    """bitsandbytes fetches one as it is imported, whatever USE_HUB_KERNELS says. It runs without, if that fails."""
    kernels: Any = import_module("kernels") if find_spec("kernels") else SimpleNamespace(get_kernel=None)
    fetch = kernels.get_kernel

    def guarded(*args: Any, **keywords: Any) -> Any:
        require(os.environ.get("USE_HUB_KERNELS") != "0", "no code is fetched unless USE_HUB_KERNELS is 1")
        return fetch(*args, **keywords)

    kernels.get_kernel = guarded
    try:
        yield
    finally:
        kernels.get_kernel = fetch


@contextmanager
def reading(name: str, part: str, mapped: bool = False) -> Iterator[Any]:
    """Yields the transformers module, with its logging and its hosted services off, and rewords its errors.

    `part` is what is being read, as a key of `_REMEDIES`. Weights may be `mapped` to devices.
    """
    # Imported here because it takes seconds, which `--help` should not wait for.
    import transformers

    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    # Its report on unused pre-training weights alarms users; `Pretrained.load` checks what matters.
    transformers.logging.set_verbosity_error()
    if part == "weights":
        transformers.logging.disable_progress_bar()
    unset = {key: value for key, value in _NO_SERVICES.items() if key not in os.environ}
    os.environ.update(unset)
    try:
        with _without_hub_kernels() if part in ("weights", "adapter") else nullcontext():
            yield transformers
    except (AmnesicError, torch.OutOfMemoryError):
        raise
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError, UnpicklingError) as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        remedy = f"{suggestion(name)} {_REMEDIES['map' if mapped else part]}"
        remedy = " Install what it needs." if isinstance(error, ImportError) else remedy
        raise AmnesicError(f"Cannot load the {part} of the model {name!r}: {cause}{remedy}") from error
    finally:
        for key in unset:
            del os.environ[key]
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def file_of(name: str, file: str, revision: str | None = None) -> Path | None:
    """A file of a folder or of a hub repository, if it has one."""
    from transformers.utils import cached_file

    try:
        path = cached_file(name, file, revision=revision)
    except OSError:
        return None
    return Path(path) if path else None


def commit_of(name: str, file: str, revision: str | None = None) -> str | None:
    """The hub commit that `file` comes from, after which the hub's cache names its folder. None for a local folder."""
    path = None if Path(name).is_dir() else file_of(name, file, revision)
    return path.parent.name if path else None


def load_config(name: str, revision: str | None) -> Any:
    with reading(name, "config") as transformers:
        return transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


def load_tokenizer(name: str, revision: str | None) -> Any:
    with reading(name, "tokenizer") as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    # A folder without tokenizer files yields a tokenizer that knows only its special tokens, and a marker or two.
    require(
        len(tokenizer) > len(tokenizer.all_special_ids) + 2,
        f"The model {name!r} has no tokenizer files. {_REMEDIES['tokenizer']}",
    )
    return tokenizer


def load_weights(
    name: str, revision: str | None, config: Any, objective: Objective, allow_pickle: bool, **placement: Any
) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that its files lack."""
    weights_file = str(getattr(config, "transformers_weights", ""))
    require(
        allow_pickle or not weights_file.endswith(".bin"),
        f"The model {name!r} names {weights_file}. {_REMEDIES['weights']}",
    )
    with reading(name, "weights", "offload_folder" in placement) as transformers:
        model, report = getattr(transformers, f"AutoModel{objective.suffix}").from_pretrained(
            name,
            revision=revision,
            config=config,
            use_safetensors=None if allow_pickle else True,
            weights_only=True,
            trust_remote_code=False,
            output_loading_info=True,
            **placement,
        )
    return model, sorted(report["missing_keys"])
