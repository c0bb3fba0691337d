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
    """Runs the user's code once, on the first rank, with all the rows on the CPU. So it need not know of ranks.

    The code is imported only when it is needed, so a checkpoint that names it opens without it.
    """

    def __init__(self, method: Method) -> None:
        self.given: Any = method.method
        self.name = self.given if isinstance(self.given, str) else _path_of(self.given)
        require(not method.keep_mean, f"The eraser {self.name} sets its own centre. Leave out --eraser.keep_mean.")

    @cached_property
    def theirs(self) -> Any:
        given = self.given
        try:
            found = imported(given) if isinstance(given, str) else given() if isinstance(given, type) else given
        except Exception as error:
            raise AmnesicError(
                f"The eraser {self.name} cannot be loaded ({one_line(error)}). Name it as module.name, "
                "with the module installed or in the current folder."
            ) from error
        require(hasattr(found, "fit") or callable(found), f"The eraser {self.name} cannot be called. {_CONTRACT}")
        return found

    @cached_property
    def reads_dev(self) -> bool:  # type: ignore[override]
        return hasattr(self.theirs, "fit")

    @cached_property
    def minimal(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.theirs, "minimal", False))

    @cached_property
    def takes_numbers(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.theirs, "takes_numbers", True))

    @cached_property
    def source_digest(self) -> str:  # type: ignore[override]
        """Stands for the code and what it was given, so that a folder is not resumed after either changes."""
        return xxh3_64_hexdigest(_source(self.theirs).encode() + _state(self.theirs))

    def fit(self, train: Rows, dev: Rows, seed: int) -> Eraser:
        gathered = [rows.gathered(first_only=True) for rows in ([train, dev] if self.reads_dev else [train])]
        return Eraser.from_bytes(train.ranks.from_first(partial(self._fit, train, gathered, seed)))

    def _fit(self, train: Rows, gathered: list[Chunk], seed: int) -> bytes:
        try:
            with torch.enable_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                if self.reads_dev:
                    found = self.theirs.fit(*(Rows.of(x, y, train.concept) for x, y, _ in gathered), seed)
                else:
                    found = self.theirs(gathered[0].vectors, gathered[0].labels)
        except Exception as error:
            raise AmnesicError(
                f"The eraser {self.name} raised {type(error).__name__} ({one_line(error)}). "
                "Mend it; to see the traceback, give it to fit_eraser in Python."
            ) from error
        # A Fitter may hand on what a built-in one returned, story and all.
        found = found[0] if self.reads_dev and isinstance(found, tuple) and found else found
        return _at_true_rank(self._checked(found, train.width)).to_bytes()

    def _checked(self, found: object, width: int) -> Eraser:
        returned = f"The eraser {self.name} returned"
        if not isinstance(found, Eraser):
            raise AmnesicError(f"{returned} {type(found).__name__}, not an Eraser. {_CONTRACT}")
        try:
            parts = [torch.as_tensor(x).detach().cpu().double() for x in (found.read, found.write, found.centre)]
        except (TypeError, ValueError, RuntimeError) as error:
            raise AmnesicError(
                f"{returned} an Eraser that holds no arrays ({one_line(error)}). Give it tensors."
            ) from error
        read, write, centre = parts
        require(
            read.ndim == 2 and len(read) == width and write.shape == read.shape[::-1] and centre.shape == (width,),
            f"{returned} read {list(read.shape)}, write {list(write.shape)} and centre {list(centre.shape)} for "
            f"vectors of width {width}. Give [{width}, rank], [rank, {width}] and [{width}].",
        )
        require(
            all(part.isfinite().all() for part in parts),
            f"{returned} values that are not finite. Look for an empty class, or the inverse of a singular matrix.",
        )
        return Eraser(read, write, centre)


def _at_true_rank(eraser: Eraser) -> Eraser:
    """The same map with no spare column, since the random controls remove as many directions as it has columns."""
    left, values, right = torch.linalg.svd(eraser.read @ eraser.write)
    rank = int((values > 1e-5 * values[0]).sum())
    return eraser if rank == eraser.rank else Eraser(left[:, :rank] * values[:rank], right[:rank], eraser.centre)


def _definition(theirs: Any) -> Any:
    theirs = theirs.func if isinstance(theirs, partial) else theirs
    return theirs if hasattr(theirs, "__qualname__") else type(theirs)


def _path_of(theirs: Any) -> str:
    return f"{_definition(theirs).__module__}.{_definition(theirs).__qualname__}"


def _source(theirs: Any) -> str:
    """A notebook has no module to read."""
    for code in (inspect.getmodule(_definition(theirs)), _definition(theirs)):
        with suppress(OSError, TypeError):
            return inspect.getsource(code)  # type: ignore[arg-type]
    return uuid4().hex


def _state(theirs: Any) -> bytes:
    """A partial's arguments, a closure's values and an instance's attributes. What cannot be compared never matches."""
    try:
        cells = [cell.cell_contents for cell in getattr(_definition(theirs), "__closure__", None) or ()]
        owner = getattr(theirs, "__self__", theirs)
        return pickle.dumps([cells, *(getattr(owner, name, None) for name in ("args", "keywords", "__dict__"))])
    except Exception:
        return uuid4().bytes
