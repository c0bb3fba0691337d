"""Users' own code, named by its import path."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def is_import_path(name: str) -> bool:
    parts = re.split("[.:]", name)
    return len(parts) > 1 and all(part.isidentifier() for part in parts)


@contextmanager
def current_folder_importable() -> Iterator[None]:
    """An installed command, unlike `python script.py`, does not have the user's folder on its path."""
    added = [folder for folder in [str(Path.cwd())] if folder not in sys.path]
    sys.path.extend(added)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)


def imported(path: str) -> Any:
    """What `module.name` names; of a class, an instance."""
    with current_folder_importable():
        found = pkgutil.resolve_name(path)
        return found() if isinstance(found, type) else found
