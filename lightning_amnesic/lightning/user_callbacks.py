"""The callbacks that a user gives the Trainer, and how they get on with a study's own."""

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


def _given(arguments: Mapping[str, Any]) -> list[pl.Callback]:
    given = arguments.get("callbacks") or []
    return list(given) if isinstance(given, list | tuple) else [given]


def eraser_among(arguments: Mapping[str, Any], flags: Callable[[], Mapping[str, Any]]) -> ErasureCallback | None:
    """The erasure callback in a Trainer's `arguments`, if it agrees with the `--eraser` `flags` that were given."""
    found = [each for each in _given(arguments) if isinstance(each, ErasureCallback)]
    require(len(found) < 2, "--trainer.callbacks holds two erasure callbacks, and a study has one eraser. Keep one.")
    for callback in found:
        for name, value in flags().items():
            require(
                value in (callback.settings[name], getattr(callback.method, name, callback.path)),
                f"--eraser.{name} is {value}, but the {type(callback).__name__} in --trainer.callbacks has "
                f"{callback.settings[name]}. Set the eraser in one of the two places.",
            )
    return found[0] if found else None


def for_one_trainer(arguments: Mapping[str, Any]) -> list[pl.Callback]:
    """Monitors are copied, or one head's best score would stop the next. The study adds the eraser where it is due."""
    others = (each for each in _given(arguments) if not isinstance(each, ErasureCallback))
    return [deepcopy(each) if isinstance(each, _MONITORS) else each for each in others]


def check_monitors(arguments: Mapping[str, Any], heads: Sequence[str] = ()) -> None:
    """Refuse a key that fine-tuning will not log, unless another of the user's callbacks might."""
    callbacks: list[Any] = for_one_trainer(arguments)
    if not all(type(each) in _MONITORS for each in callbacks):
        return
    # A head's own keys are logged while that head trains, and a monitor follows every head.
    own = [key_for_head(heads[0], key) for key in HELDOUT_KEYS] if len(heads) == 1 else []
    known = [None, "step", "epoch", *HELDOUT_KEYS, *own]
    for each in callbacks:
        require(
            each.monitor in known or not getattr(each, "strict", True),
            f"{type(each).__name__} monitors {each.monitor!r}, which is not logged. "
            f"Set its monitor to {' or '.join(HELDOUT_KEYS)}.",
        )


@contextmanager
def refusals_in_one_line() -> Iterator[None]:
    """For what Lightning's callbacks find wrong only once a fit is under way."""
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping conditioned on"):
            raise
        raise AmnesicError(f"Lightning refuses the --trainer settings: {one_line(error)}.") from error
