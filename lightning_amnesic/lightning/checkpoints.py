"""What an `AmnesicModule` keeps in a checkpoint, and which flags a checkpoint fixes."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from pytorch_lightning.plugins import TorchCheckpointIO
from torch import Tensor, nn

from lightning_amnesic.data.record import RAW
from lightning_amnesic.data.target_map import as_target_map
from lightning_amnesic.edits.concepts import Classes, Concept, Number
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitting import Fit
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.stored import checkpoints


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
    """`settings` are the flags, by group."""

    eraser: Eraser | None
    fitted: Fit | None
    concept: Concept
    settings: dict[str, dict[str, Any]]
    seed: int
    progress: Progress

    def add_to(self, checkpoint: dict[str, Any]) -> None:
        state = {
            "eraser": self.eraser and torch.frombuffer(bytearray(self.eraser.to_bytes()), dtype=torch.uint8),
            "fit": self.fitted and self.fitted.model_dump_json(),
            "classes": list(self.concept.names),
            "number": asdict(self.concept) if isinstance(self.concept, Number) else None,
            "settings": self.settings,
            "seed": self.seed,
            "progress": dict(vars(self.progress)),
        }
        checkpoints.add_state(checkpoint, state)

    @classmethod
    def of(cls, checkpoint: Any) -> "CheckpointState":
        state = checkpoints.state_of(checkpoint)
        eraser = None if state["eraser"] is None else Eraser.from_bytes(state["eraser"].cpu().numpy().tobytes())
        fitted = Fit.model_validate_json(state["fit"]) if state["fit"] else None
        concept = Number(**state["number"]) if state["number"] else Classes(tuple(state["classes"]))
        return cls(eraser, fitted, concept, state["settings"], state["seed"], Progress(**state["progress"]))


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes through the system's temporary folder, which is not atomic across file systems."""

    def __init__(self, ranks: Callable[[], Ranks]) -> None:
        self.ranks = ranks

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        checkpoints.write(checkpoint, path)

    def load_checkpoint(self, path: Any, *_args: Any, **_kwargs: Any) -> dict[str, Any]:
        return checkpoints.read(path, self.ranks())


# What a checkpoint's eraser and head do not depend on.
_FREE_FLAGS = (
    "model.backbone model.revision model.precision model.patience model.min_gain data.root data.dev data.dev_split "
    "data.max_eval_tokens data.batch_size data.train_batch_size data.cache_dir data.edit_at data.score_at "
    "data.foil data.dev_property data.hold model.tokenizer model.adapter model.allow_pickle "
    "data.dev_labels data.dev_sheet data.dev_rows data.answer data.options data.query data.document "
    "model.device_map model.max_memory"
)


def stored_flags(path: str) -> dict[str, Any]:
    """The settings that a checkpoint was made with, by flag."""
    stored = CheckpointState.of(checkpoints.read(path, Ranks()))
    flags = {f"{group}.{name}": value for group, values in stored.settings.items() for name, value in values.items()}
    # A run in another place should not write to the first one's cache folder.
    flags.pop("data.cache_dir", None)
    flags.pop("data.by", None)  # it is for a study, and these commands refuse it
    return {**flags, "seed_everything": stored.seed}


def check_flags(stored: dict[str, Any], given: dict[str, Any], path: str) -> None:
    """Refuse a flag that the checkpoint would make meaningless. The model's weights are checked when they load."""
    for name, value in given.items():
        value = as_target_map(value) if name == "data.target_map" and value else value
        if name not in _FREE_FLAGS.split() and value not in (stored[name], f"{RAW}{stored[name]}"):
            raise AmnesicError(
                f"{path} was made with --{name} {stored[name]}, so --{name} {value} cannot be honoured. "
                "Leave out that flag, or --ckpt_path."
            )
