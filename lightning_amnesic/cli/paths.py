"""Refusing a mistyped path at once. The real parser would first wait seconds for torch and Lightning."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from lightning_amnesic.errors import require
from lightning_amnesic.models.loading.names import suggestion
from lightning_amnesic.stored.settings import flattened

_OTHER_SOURCES = "A named corpus goes in --data.corpus, and a hub name in --data.dataset."
_PATHS = {
    "data.train": _OTHER_SOURCES,
    "data.dev": _OTHER_SOURCES,
    "data.labels": "",
    "data.dev_labels": "",
    "data.root": "Give a clone of the named corpus.",
    "eraser.path": "Give a finished run's folder, or its eraser.safetensors.",
    "ckpt_path": "Give a .ckpt file that fit wrote.",
}
# These also take a name on the hub, which has one slash at most, and does not begin as a path does.
_PATHS_OR_NAMES = ("model.backbone", "model.tokenizer", "model.adapter", "data.dataset")


def _given(arguments: Sequence[str]) -> dict[str, Any]:
    """Each flag's last value, from the arguments and the configs that they name."""
    words = [part for each in arguments for part in (each.split("=", 1) if each.startswith("--") else [each])]
    values: dict[str, Any] = {}
    for flag, value in pairwise(words):
        if flag in ("--config", "-c"):
            with suppress(yaml.YAMLError, AttributeError, TypeError):  # the parser reports it
                values |= flattened(yaml.safe_load(Path(value).read_bytes()))
        elif flag.startswith("--"):
            values[flag[2:]] = value
    return values


def check_paths(arguments: Sequence[str]) -> None:
    given = _given(arguments)
    # An entry of --each may replace any of them.
    entries = str({flag: value for flag, value in given.items() if flag.partition(".")[0] == "each"})
    for flag in () if "--print_config" in arguments else (*_PATHS, *_PATHS_OR_NAMES):
        name = given.get(flag)
        if not isinstance(name, str) or name in ("", "null") or flag.rpartition(".")[2] in entries:
            continue
        is_path = flag in _PATHS or name.startswith((".", "/", "~")) or name.count("/") > 1
        if is_path and not os.path.exists(os.path.expanduser(name)):
            from lightning_amnesic.data.catalog import is_named  # only now, since that package takes a moment

            hint = _PATHS.get(flag, suggestion(name).strip())
            require(
                flag == "data.dev" and is_named(name),
                f"{name}: No such file or directory. Check the path in --{flag}. {hint}".strip(),
            )
