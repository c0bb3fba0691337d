"""Keyword arguments as flags: `layer=6` is `--model.layer 6`, and so is `**{"model.layer": 6}`."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from pytorch_lightning import Trainer

from lightning_amnesic.data import Source
from lightning_amnesic.edits.fitting import Method
from lightning_amnesic.errors import AmnesicError, check_version, one_line, require, unknown
from lightning_amnesic.lightning.datamodule import AmnesicDataModule
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.stored import configs


def _parameters(*kinds: type) -> list[str]:
    return [name for kind in kinds for name in inspect.signature(kind).parameters if name != "source"]


def as_flags(keywords: Mapping[str, Any], settings: type) -> dict[str, Any]:
    """The flags, nested as in a config, over those of any `config`. A name in two groups belongs to the first."""
    homes = {
        "": [*(field.name for field in fields(settings)), "seeds", "seed_everything", "out", "verbose"],
        "model": _parameters(AmnesicModule),
        "data": _parameters(AmnesicDataModule, Source),
        "eraser": [*(field.name for field in fields(Method)), "path"],
        "trainer": _parameters(Trainer),
    }
    places = {name: (home, name) for home, names in reversed(homes.items()) for name in names}
    known = [name for name in places if name not in homes["trainer"]]
    places |= {f"{home}.{name}": (home, name) for home, names in homes.items() for name in names if home}
    keywords = dict(keywords)
    flags: dict[str, Any] = {home: {} for home in homes if home}
    for name, value in [*_of_config(keywords.pop("config", None), homes).items(), *keywords.items()]:
        require(name not in ("each", "only"), f"`{name}` is for the command line. In Python, call this in a loop.")
        if name not in places:
            raise unknown("setting", name, known)
        home, own = places[name]
        (flags[home] if home else flags)[own] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return flags


def _of_config(name: str | Path | None, groups: Mapping[str, object]) -> dict[str, Any]:
    if name is None:
        return {}
    path = configs.resolve(os.fspath(name))
    try:
        content = dict(yaml.safe_load(Path(path).read_bytes()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise AmnesicError(f"{path} is no config ({one_line(error)}). Give a YAML file of flags.") from error
    check_version(content.pop("format_version", configs.FORMAT_VERSION), configs.FORMAT_VERSION, path)
    require(
        "class_path" not in str(content.get("trainer")),
        f"{path} names classes for the Trainer. Take them out, and give the objects themselves in `trainer`.",
    )
    nested = {f"{key}.{own}": x for key, value in content.items() if key in groups for own, x in value.items()}
    return {key: value for key, value in content.items() if key not in groups} | nested
