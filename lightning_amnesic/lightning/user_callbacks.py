"""Checks the callbacks that a user gives the Trainer, and combines them with a study's own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lightning_amnesic.errors import AmnesicError, one_line, require
from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback
from lightning_amnesic.lightning.callbacks.heads import key_for_head
from lightning_amnesic.lightning.module import HELDOUT_KEYS

_MONITORS = (EarlyStopping, ModelCheckpoint)


def _callbacks_in(arguments: Mapping[str, Any]) -> list[pl.Callback]:
    callbacks = arguments.get("callbacks") or []
    return list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]


def eraser_among(arguments: Mapping[str, Any], flags: Callable[[], Mapping[str, Any]]) -> ErasureCallback | None:
    """The erasure callback in a Trainer's `arguments`, if any. Refuses one that contradicts the `--eraser` flags."""
    erasers = [callback for callback in _callbacks_in(arguments) if isinstance(callback, ErasureCallback)]
    require(len(erasers) < 2, "--trainer.callbacks holds two erasure callbacks, and a study has one eraser. Keep one.")
    for callback in erasers:
        for name, value in flags().items():
            require(
                value in (callback.settings[name], getattr(callback.method, name, callback.path)),
                f"--eraser.{name} is {value}, but the {type(callback).__name__} in --trainer.callbacks has "
                f"{callback.settings[name]}. Set the eraser in one of the two places.",
            )
    return erasers[0] if erasers else None


def for_one_trainer(arguments: Mapping[str, Any]) -> list[pl.Callback]:
    """The user's callbacks for one Trainer, without the erasure callback, which the study adds where it is needed.

    Monitors are copied, or one head's best score would stop the next head's training.
    """
    others = (callback for callback in _callbacks_in(arguments) if not isinstance(callback, ErasureCallback))
    return [deepcopy(callback) if isinstance(callback, _MONITORS) else callback for callback in others]


def check_monitors(arguments: Mapping[str, Any], heads: Sequence[str] = ()) -> None:
    """Refuse a key that fine-tuning will not log, unless another of the user's callbacks might."""
    callbacks: list[Any] = for_one_trainer(arguments)
    if not all(type(callback) in _MONITORS for callback in callbacks):
        return
    # A head's own keys are logged while that head trains, and a monitor follows every head.
    head_keys = [key_for_head(heads[0], key) for key in HELDOUT_KEYS] if len(heads) == 1 else []
    logged_keys = [None, "step", "epoch", *HELDOUT_KEYS, *head_keys]
    for callback in callbacks:
        require(
            callback.monitor in logged_keys or not getattr(callback, "strict", True),
            f"{type(callback).__name__} monitors {callback.monitor!r}, which is not logged. "
            f"Set its monitor to {' or '.join(HELDOUT_KEYS)}.",
        )


@contextmanager
def refusals_in_one_line() -> Iterator[None]:
    """Turns the configuration errors that Lightning raises only during a fit into an `AmnesicError`."""
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping conditioned on"):
            raise
        raise AmnesicError(f"Lightning refuses the --trainer settings: {one_line(error)}.") from error
