"""How a command ends: its exit code, and one line for whatever stopped it."""

import errno
import os
import sys
from collections.abc import Callable

from lightning_amnesic.errors import AmnesicError


def _explain(error: Exception) -> str | None:
    """One line for a fault of the machine's, or None for what may be a bug and deserves its traceback."""
    again = "What was finished is kept: run the same command with the same --out to go on."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"No room to write {error.filename} ({error.strerror}). Free space, or move --data.cache_dir. {again}"
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
        return f"Cannot write {error.filename} ({error.strerror}). Choose another --out or --data.cache_dir."
    if isinstance(error, RuntimeError) and any(mark in str(error) for mark in ("gloo/transport", "NCCL error")):
        return f"Another rank has died or cannot be reached. {again}"
    return None


def exit_code(command: Callable[[], int | None]) -> int:
    """Run a command. The code is 2 for bad input and 1 for a fault, unless the command returns its own."""
    try:
        return command() or 0
    except AmnesicError as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, RuntimeError) as error:
        if (explanation := _explain(error)) is None:
            raise
        print("error:", explanation, file=sys.stderr)
        return 1
