"""A user's own eraser: a function `(vectors, labels) -> Eraser`, or a `Fitter`. What it returns is checked."""

import inspect
import pickle
from contextlib import suppress
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

import torch
from xxhash import xxh3_64_hexdigest

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitting import Fitter, Method
from lightning_amnesic.edits.rows import Chunk, Rows
from lightning_amnesic.errors import AmnesicError, one_line, require
from lightning_amnesic.runtime.importing import imported

_CONTRACT = "It must be a function of vectors [n, width] and labels [n] that returns an Eraser, or a Fitter."


class CustomFitter(Fitter):
    """Runs the user's code once, on the first rank, with all the rows on the CPU, so it need not handle ranks.

    The code is imported only when it is needed, so a checkpoint that names it opens without it.
    """

    def __init__(self, method: Method) -> None:
        self.requested: Any = method.method
        self.name = self.requested if isinstance(self.requested, str) else _import_path(self.requested)
        require(not method.keep_mean, f"The eraser {self.name} sets its own centre. Leave out --eraser.keep_mean.")

    @cached_property
    def user_code(self) -> Any:
        requested = self.requested
        try:
            if isinstance(requested, str):
                code = imported(requested)
            else:
                code = (
                    requested()
                    if isinstance(requested, type)
                    else requested()
                    if isinstance(requested, type)
                    else requested
                )
        except Exception as error:
            raise AmnesicError(
                f"The eraser {self.name} cannot be loaded ({one_line(error)}). Name it as module.name, "
                "with the module installed or in the current folder."
            ) from error
        require(hasattr(code, "fit") or callable(code), f"The eraser {self.name} cannot be called. {_CONTRACT}")
        return code

    @cached_property
    def reads_dev(self) -> bool:  # type: ignore[override]
        return hasattr(self.user_code, "fit")

    @cached_property
    def minimal(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.user_code, "minimal", False))

    @cached_property
    def takes_numbers(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.user_code, "takes_numbers", True))

    @cached_property
    def source_digest(self) -> str:  # type: ignore[override]
        """A hash of the code and its arguments, so that a study is not resumed after either has changed."""
        return xxh3_64_hexdigest(_source(self.user_code).encode() + _state(self.user_code))

    def fit(self, train: Rows, dev: Rows, seed: int) -> Eraser:
        gathered = [rows.gathered(first_only=True) for rows in ([train, dev] if self.reads_dev else [train])]
        return Eraser.from_bytes(train.ranks.from_first(partial(self._fit, train, gathered, seed)))

    def _fit(self, train: Rows, gathered: list[Chunk], seed: int) -> bytes:
        try:
            with torch.enable_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                if self.reads_dev:
                    returned = self.user_code.fit(*(Rows.of(x, y, train.concept) for x, y, _ in gathered), seed)
                else:
                    returned = self.user_code(gathered[0].vectors, gathered[0].labels)
        except Exception as error:
            raise AmnesicError(
                f"The eraser {self.name} raised {type(error).__name__} ({one_line(error)}). "
                "Mend it; to see the traceback, give it to fit_eraser in Python."
            ) from error
        # A Fitter that wraps a built-in one may return its pair (Eraser, Fit).
        returned = returned[0] if self.reads_dev and isinstance(returned, tuple) and returned else returned
        return _without_redundant_columns(self._checked(returned, train.width)).to_bytes()

    def _checked(self, eraser: object, width: int) -> Eraser:
        preamble = f"The eraser {self.name} returned"
        if not isinstance(eraser, Eraser):
            raise AmnesicError(f"{preamble} {type(eraser).__name__}, not an Eraser. {_CONTRACT}")
        try:
            parts = [torch.as_tensor(x).detach().cpu().double() for x in (eraser.read, eraser.write, eraser.centre)]
        except (TypeError, ValueError, RuntimeError) as error:
            raise AmnesicError(
                f"{preamble} an Eraser that holds no arrays ({one_line(error)}). Give it tensors."
            ) from error
        read, write, centre = parts
        require(
            read.ndim == 2 and len(read) == width and write.shape == read.shape[::-1] and centre.shape == (width,),
            f"{preamble} read {list(read.shape)}, write {list(write.shape)} and centre {list(centre.shape)} for "
            f"vectors of width {width}. Give [{width}, rank], [rank, {width}] and [{width}].",
        )
        require(
            all(part.isfinite().all() for part in parts),
            f"{preamble} values that are not finite. Look for an empty class, or the inverse of a singular matrix.",
        )
        return Eraser(read, write, centre)


def _without_redundant_columns(eraser: Eraser) -> Eraser:
    """The same map with as many columns as its true rank, since the controls remove one direction for each column."""
    left, values, right = torch.linalg.svd(eraser.read @ eraser.write)
    rank = int((values > 1e-5 * values[0]).sum())
    return eraser if rank == eraser.rank else Eraser(left[:, :rank] * values[:rank], right[:rank], eraser.centre)


def _definition(user_code: Any) -> Any:
    """The function or class behind a callable, which may be a partial or an instance."""
    user_code = user_code.func if isinstance(user_code, partial) else user_code
    return user_code if hasattr(user_code, "__qualname__") else type(user_code)


def _import_path(user_code: Any) -> str:
    return f"{_definition(user_code).__module__}.{_definition(user_code).__qualname__}"


def _source(user_code: Any) -> str:
    """The source of its module or, in a notebook, of the definition alone. Failing both, text that never matches."""
    for code in (inspect.getmodule(_definition(user_code)), _definition(user_code)):
        with suppress(OSError, TypeError):
            return inspect.getsource(code)  # type: ignore[arg-type]
    return uuid4().hex


def _state(user_code: Any) -> bytes:
    """A partial's arguments, a closure's values and an instance's attributes; random bytes if they do not pickle."""
    try:
        cells = [cell.cell_contents for cell in getattr(_definition(user_code), "__closure__", None) or ()]
        owner = getattr(user_code, "__self__", user_code)
        return pickle.dumps([cells, *(getattr(owner, name, None) for name in ("args", "keywords", "__dict__"))])
    except Exception:
        return uuid4().bytes
