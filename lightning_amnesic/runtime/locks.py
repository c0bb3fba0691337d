"""File locks that are released when their process ends, on file systems that support them."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

# The errors with which some Lustre and NFS mounts refuse a lock.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LONGEST_WAIT_SECONDS = 600


@contextmanager
def locked(path: Path, seconds: float) -> Iterator[bool]:
    """Hold a lock, or raise `Timeout` after `seconds`. Yields False if the file system has no locks.

    A marker file is no substitute: one that a killed job left on another node would block its restart for ever.
    """
    lock = FileLock(path, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(seconds)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Wait for another process that is doing the same work. If it is stuck, go on: every write is atomic."""
    with ExitStack() as stack:
        with suppress(Timeout):
            stack.enter_context(locked(path, _LONGEST_WAIT_SECONDS))
        yield
