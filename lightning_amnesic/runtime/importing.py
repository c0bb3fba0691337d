"""Users' own code, named by its import path."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_amnesic.errors import AmnesicError, one_line, require


def is_import_path(name: str) -> bool:
    parts = re.split("[.:]", name)
    return len(parts) > 1 and all(part.isidentifier() for part in parts)


@contextmanager
def current_folder_importable() -> Iterator[None]:
    """Puts the current folder on `sys.path` within the block. An installed command does not have it there."""
    folder = str(Path.cwd())
    if is_missing := folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        if is_missing:
            sys.path.remove(folder)


def imported(path: str) -> Any:
    """The object that `module.name` names. A class is instantiated with no arguments."""
    with current_folder_importable():
        target = pkgutil.resolve_name(path)
        return target() if isinstance(target, type) else target


def column_function(path: str, subject: str) -> Any:
    """The function at `path`, for a flag that could also have named a column. `subject` begins each error."""
    try:
        function = imported(path)
    except Exception as error:
        raise AmnesicError(
            f"{subject} is not a column, and importing it failed ({one_line(error)}). "
            "Name a function as module.function, with the module installed or in the current folder."
        ) from error
    require(callable(function), f"{subject} is not a function. Name one as module.function.")
    return function
