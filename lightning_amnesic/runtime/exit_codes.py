"""How a command ends: its exit code, and one line for whatever stopped it."""

import errno
import os
import re
import sys
import traceback
from collections.abc import Callable

from lightning_amnesic.errors import AmnesicError, one_line
from lightning_amnesic.runtime import interrupts, requeueing, resuming, signals
from lightning_amnesic.runtime.peers import DIED, PEERS

# As torch, CUDA's libraries and the CPU's allocator say it.
_OUT_OF_MEMORY = re.compile("out of memory|STATUS_ALLOC_FAILED|can't allocate memory")


def _explain(error: BaseException) -> str | None:
    """One line for a fault of the machine's, or None for what may be a bug and deserves its traceback."""
    again = resuming.advice()
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"No room to write {error.filename} ({error.strerror}). Free space, or move --data.cache_dir. {again}"
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
        return f"Cannot write {error.filename} ({error.strerror}). Choose another --out or --data.cache_dir."
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))):
        return f"Out of memory ({one_line(error, 120)}). Lower --data.batch_size, which changes no result. {again}"
    if isinstance(error, RuntimeError) and "gloo/transport" in str(error):
        return f"{DIED} {again}"
    if isinstance(error, RuntimeError) and any(mark in str(error) for mark in ("NCCL error", "NCCL communicator")):
        # It may be a dead rank or a fault of the set-up, and only NCCL's text tells which.
        text = one_line(RuntimeError(str(error).partition("Exception raised from")[0]), 1000)
        return f"{text}. Check that every rank is alive and /dev/shm has room; NCCL_DEBUG=INFO shows more. {again}"
    return None


def _ending(error: BaseException) -> tuple[int, str] | None:
    if isinstance(error, AmnesicError):
        return 2, "error: " + " ".join(str(error).splitlines())
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1, ""
    if explanation := _explain(error):
        return 1, f"error: {explanation}"
    if PEERS.exist and not (isinstance(error, SystemExit) and not error.code):
        return 1, f"error: Rank {PEERS.rank} failed.\n{''.join(traceback.format_exception(error)).rstrip()}"
    return None


def exit_code(command: Callable[[], int | None]) -> int:
    """Run a command. The code is 2 for bad input, 1 for a fault and 130 for Ctrl-C, unless it returns its own.

    One rank among several does not return from a failure: it ends the job.
    """
    resuming.forget()
    with signals.heard(), interrupts.handled() as interrupt:
        requeueing.listen()
        try:
            return command() or 0
        except BaseException as error:
            # On its way here an interrupt may have become another error, such as a peer's closed connection.
            if interrupt.came or isinstance(error, KeyboardInterrupt):
                return interrupt.end()
            if (ending := _ending(error)) is None:
                raise
            code, message = ending
            if PEERS.exist:
                PEERS.fail(code, message)
            if message:
                print(message, file=sys.stderr)
            return code
