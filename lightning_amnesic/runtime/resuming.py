"""Remembers a command's output folder, so that an error can say how to resume it."""

import sys
from itertools import pairwise
from pathlib import Path
from shlex import quote

_folders: list[Path] = []


def forget() -> None:
    _folders.clear()


def writes_to(folder: Path) -> None:
    """Record an output folder. Only the first counts: it is `--out`, and later ones are the studies of `--each`."""
    if not _folders:
        _folders.append(folder)


def advice() -> str:
    """A sentence that says how to resume. Until the flags are parsed, it looks for `--out` in `sys.argv`."""
    words = [word for argument in sys.argv for word in argument.split("=", 1)]
    if folders := _folders or [Path(value) for flag, value in pairwise(words) if flag == "--out"]:
        return f"What was finished is kept. To go on, run the same command with --out {quote(str(folders[-1]))}"
    return "Run the same command to start again."
