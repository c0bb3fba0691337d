"""A checkpoint's file, and what it holds beside Lightning's own state. It loads under `weights_only`."""

import io
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lightning_amnesic.errors import AmnesicError, check_version
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.stored import migrations

FORMAT_VERSION = 1
_KEY = "amnesic"


def add_state(checkpoint: dict[str, Any], state: Mapping[str, Any]) -> None:
    """`state` holds tensors and primitives, and the flags by group under `settings`."""
    settings = json.dumps(state["settings"], default=str)
    checkpoint[_KEY] = {"format_version": FORMAT_VERSION, **state, "settings": settings}


def state_of(checkpoint: Any) -> dict[str, Any]:
    state = checkpoint.get(_KEY, {}) if isinstance(checkpoint, dict) else {}
    check_version(state.get("format_version"), FORMAT_VERSION, "The checkpoint")
    return {"number": None, **state, "settings": migrations.checkpoint_settings(json.loads(state["settings"]))}


def write(checkpoint: dict[str, Any], path: str | Path) -> None:
    content = io.BytesIO()
    torch.save(checkpoint, content)
    write_atomically(Path(path), content.getvalue())


def read(path: str | Path, ranks: Ranks) -> dict[str, Any]:
    """Load tensors and primitives only. The first rank reads the file, so nodes need no shared disk."""

    def content() -> bytes:
        try:
            return Path(path).read_bytes()
        except OSError as error:
            raise AmnesicError(f"{path}: {error.strerror}. Give the path of a .ckpt file that fit wrote.") from error

    file = io.BytesIO(ranks.from_first(content))
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, IndexError, KeyError) as error:
        raise AmnesicError(
            f"{path} is damaged, or holds more than tensors and plain values. Give a checkpoint that fit wrote."
        ) from error
