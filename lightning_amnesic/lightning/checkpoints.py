"""What a checkpoint holds beside Lightning's own state, and how it is read and written."""

import io
import json
import math
import pickle
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor, nn

from lightning_amnesic.data.record import RAW
from lightning_amnesic.edits.concepts import Classes, Concept, Number
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitting import Fit
from lightning_amnesic.errors import AmnesicError, check_version
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.runtime.ranks import Ranks

FORMAT_VERSION = 1
KEY = "amnesic"


@dataclass
class Progress:
    """Early stopping's state: the head's best weights so far, and the epochs since the last real gain."""

    best: dict[str, Tensor] = field(default_factory=dict)
    loss: float = math.inf
    stale: int = 0
    epochs: int = 0

    def record(self, loss: float, head: nn.Module, min_gain: float) -> None:
        self.epochs += 1
        self.stale = 0 if loss < self.loss - min_gain else self.stale + 1
        if loss < self.loss or not self.best:
            with torch.inference_mode(False):
                self.best = {name: weight.detach().cpu().clone() for name, weight in head.state_dict().items()}
            self.loss = loss


@dataclass
class CheckpointState:
    """Packed as tensors and primitives only, so that it loads under `weights_only`."""

    eraser: Eraser | None
    fitted: Fit | None
    concept: Concept
    settings: dict[str, dict[str, Any]]
    seed: int
    progress: Progress

    def pack(self) -> dict[str, Any]:
        eraser = self.eraser and torch.frombuffer(bytearray(self.eraser.to_bytes()), dtype=torch.uint8)
        return {
            "format_version": FORMAT_VERSION,
            "eraser": eraser,
            "fit": self.fitted and self.fitted.model_dump_json(),
            "classes": list(self.concept.names),
            "number": asdict(self.concept) if isinstance(self.concept, Number) else None,
            "settings": json.dumps(self.settings, default=str),
            "seed": self.seed,
            "progress": dict(vars(self.progress)),
        }

    @classmethod
    def unpack(cls, checkpoint: Any) -> "CheckpointState":
        packed = checkpoint.get(KEY, {}) if isinstance(checkpoint, dict) else {}
        check_version(packed.get("format_version"), FORMAT_VERSION, "The checkpoint")
        eraser = None if packed["eraser"] is None else Eraser.from_bytes(packed["eraser"].cpu().numpy().tobytes())
        fitted = Fit.model_validate_json(packed["fit"]) if packed["fit"] else None
        settings, progress = json.loads(packed["settings"]), Progress(**packed["progress"])
        if settings["eraser"]:
            settings["eraser"].setdefault("stop", None)  # release 0.1 had no such setting
        concept = Number(**packed["number"]) if packed.get("number") else Classes(tuple(packed["classes"]))
        return cls(eraser, fitted, concept, settings, packed["seed"], progress)


def read_checkpoint(path: str | Path, ranks: Ranks) -> dict[str, Any]:
    """Load tensors and primitives only. The first rank reads the file, so nodes need no shared disk."""

    def read() -> bytes:
        try:
            return Path(path).read_bytes()
        except OSError as error:
            raise AmnesicError(f"{path}: {error.strerror}. Give the path of a .ckpt file that fit wrote.") from error

    content = io.BytesIO(ranks.from_first(read))
    try:
        return torch.load(content, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, IndexError, KeyError) as error:
        raise AmnesicError(
            f"{path} is damaged, or holds more than tensors and plain values. Give a checkpoint that fit wrote."
        ) from error


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes through the system's temporary folder, which is not atomic across file systems."""

    def __init__(self, ranks: Callable[[], Ranks]) -> None:
        self.ranks = ranks

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_atomically(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *_args: Any, **_kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path, self.ranks())


# What a checkpoint's eraser and head do not depend on.
_FREE_FLAGS = (
    "model.backbone model.revision model.precision model.patience model.min_gain data.root data.dev data.dev_split "
    "data.max_eval_tokens data.batch_size data.train_batch_size data.cache_dir data.edit_at data.score_at "
    "data.foil data.dev_property data.hold model.tokenizer model.adapter model.allow_pickle "
    "data.dev_labels data.dev_sheet"
)


def stored_flags(path: str) -> dict[str, Any]:
    """The settings that a checkpoint was made with, by flag."""
    stored = CheckpointState.unpack(read_checkpoint(path, Ranks()))
    flags = {f"{group}.{name}": value for group, values in stored.settings.items() for name, value in values.items()}
    # A run in another place should not write to the first one's cache folder.
    flags.pop("data.cache_dir", None)
    flags.pop("data.by", None)  # it is for a study, and these commands refuse it
    # Release 0.1 edited every word and tokenised each alone. Up to 0.2, NA was a class.
    before = {"data.edit_at": "all", "data.spacing": "words", "data.missing": []}
    return {**before, **flags, "seed_everything": stored.seed}


def check_flags(stored: dict[str, Any], given: dict[str, Any], path: str) -> None:
    """Refuse a flag that the checkpoint would make meaningless. The model's weights are checked when they load."""
    for name, value in given.items():
        if name not in _FREE_FLAGS.split() and value not in (stored[name], f"{RAW}{stored[name]}"):
            raise AmnesicError(
                f"{path} was made with --{name} {stored[name]}, so --{name} {value} cannot be honoured. "
                "Leave out that flag, or --ckpt_path."
            )
