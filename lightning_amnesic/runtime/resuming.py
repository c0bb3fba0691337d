"""Which folder a stopped command goes on in."""

import sys
from itertools import pairwise
from pathlib import Path
from shlex import quote

_folders: list[Path] = []


def forget() -> None:
    _folders.clear()


def writes_to(folder: Path) -> None:
    """The first that a command names is its `--out`. Later ones are the studies of `--each`."""
    if not _folders:
        _folders.append(folder)


def advice() -> str:
    """The flags are not parsed until the imports are done, so before that this reads the command line itself."""
    words = [word for argument in sys.argv for word in argument.split("=", 1)]
    if known := _folders or [Path(value) for flag, value in pairwise(words) if flag == "--out"]:
        return f"What was finished is kept. To go on, run the same command with --out {quote(str(known[-1]))}"
    return "Run the same command to start again."
