"""Turns the outcome of a command into an exit code and, for an error, a one-line message."""

import errno
import os
import re
import sys
import traceback
from collections.abc import Callable

from lightning_amnesic.errors import AmnesicError, one_line
from lightning_amnesic.runtime import interrupts, requeueing, resuming, signals
from lightning_amnesic.runtime.peers import PEERS, RANK_DIED

# The wordings of torch, of CUDA's libraries and of the CPU allocator.
_OUT_OF_MEMORY = re.compile("out of memory|STATUS_ALLOC_FAILED|can't allocate memory")


def _explain(error: BaseException) -> str | None:
    """A one-line message for a failure of the machine. None for what may be a bug, which needs its traceback."""
    advice = resuming.advice()
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"No room to write {error.filename} ({error.strerror}). Free space, or move --data.cache_dir. {advice}"
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
        return f"Cannot write {error.filename} ({error.strerror}). Choose another --out or --data.cache_dir."
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))):
        return f"Out of memory ({one_line(error, 120)}). Lower --data.batch_size, which changes no result. {advice}"
    if isinstance(error, RuntimeError) and "gloo/transport" in str(error):
        return f"{RANK_DIED} {advice}"
    if isinstance(error, RuntimeError) and any(mark in str(error) for mark in ("NCCL error", "NCCL communicator")):
        # It may be a dead rank or a fault of the set-up, and only NCCL's text tells which.
        text = one_line(RuntimeError(str(error).partition("Exception raised from")[0]), 1000)
        return f"{text}. Check that every rank is alive and /dev/shm has room; NCCL_DEBUG=INFO shows more. {advice}"
    return None


def _code_and_message(error: BaseException) -> tuple[int, str] | None:
    """The exit code and the message for an error, or None if it should be raised as it is."""
    if isinstance(error, AmnesicError):
        return 2, "error: " + " ".join(str(error).splitlines())
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1, ""
    if explanation := _explain(error):
        return 1, f"error: {explanation}"
    if PEERS.active and not (isinstance(error, SystemExit) and not error.code):
        return 1, f"error: Rank {PEERS.rank} failed.\n{''.join(traceback.format_exception(error)).rstrip()}"
    return None


def exit_code(command: Callable[[], int | None]) -> int:
    """Run a command, and return its exit code or else 2 for bad input, 1 for a failure and 130 for Ctrl-C.

    With several ranks, a failure ends the whole job, and this does not return.
    """
    resuming.forget()
    with signals.listening(), interrupts.handled() as interrupt:
        requeueing.listen()
        try:
            return command() or 0
        except BaseException as error:
            # On its way here an interrupt may have become another error, such as a peer's closed connection.
            if interrupt.received or isinstance(error, KeyboardInterrupt):
                return interrupt.finish()
            if (outcome := _code_and_message(error)) is None:
                raise
            code, message = outcome
            if PEERS.active:
                PEERS.fail(code, message)
            if message:
                print(message, file=sys.stderr)
            return code
