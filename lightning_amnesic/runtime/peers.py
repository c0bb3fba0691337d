"""Ends every rank when one fails. Otherwise the others would wait for it in NCCL, and it for them as it exits."""

import atexit
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from subprocess import Popen
from threading import Event, Lock, Thread
from typing import Any, NoReturn

from lightning_amnesic.runtime import resuming

RANK_DIED = "Another rank has died or cannot be reached."
_POLL_SECONDS = 0.25
_SECONDS_TO_FINISH = 20
_FAILURES_KEY, _CODE_KEY = "amnesic/failures", "amnesic/code"


def is_first_process() -> bool:
    """Whether this is rank 0 or the only process. It reads the launcher's variables, so it needs no torch."""
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


class _Peers:
    """The ranks report failures through the process group's key-value store, which works while collectives hang."""

    def __init__(self) -> None:
        self.active, self.rank = False, 0
        self._children: Sequence[Popen] = ()
        self._store: Any = None
        self._stopped, self._failing = Event(), Lock()

    def expect(self, rank: int, children: Sequence[Popen], parent: int | None) -> None:
        """Start watching, before the process group exists.

        `children` are the ranks that this process started, and `parent` is the process id of the rank that started it.
        """
        if not self.active:
            self.active, self.rank, self._children = True, rank, children
            watcher = Thread(target=self._watch, args=[parent], daemon=True)
            watcher.start()
            atexit.register(self._at_exit, watcher)  # runs after Lightning's wait for the others

    def join(self, store: Any) -> None:
        """Start using the process group's store."""
        if self._store is None:
            self._store = store.clone()  # a separate connection, which a collective cannot block
            atexit.register(self._fail_if_raised)  # runs before Lightning's wait for the other ranks

    def stop_watching(self) -> None:
        self._stopped.set()

    def fail(self, code: int, message: str) -> NoReturn:
        """End the job. Only the first rank to fail gives its message: the others' are the same, or follow from it."""
        self._failing.acquire()
        try:
            failed_first = True
            with suppress(RuntimeError):  # the store is gone if rank 0 has died
                failed_first = self._store is None or self._store.add(_FAILURES_KEY, 1) == 1
            if failed_first and message:
                print(message, file=sys.stderr, flush=True)
            if self._store is not None:
                if failed_first:
                    self._store.set(_CODE_KEY, str(code))
                code = int(self._store.get(_CODE_KEY))
        finally:
            self.exit_now(code)

    def exit_now(self, code: int) -> NoReturn:
        """End this process and the ranks that it started, without running exit hooks."""
        self.stop_watching()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, RuntimeError):
                stream.flush()
        self._keep_store_up()
        for child in self._children:
            child.kill()
        os._exit(code)

    def _keep_store_up(self) -> None:
        """Rank 0 hosts the store, so it waits until the others have had time to read the exit code."""
        if self._store is not None and self.rank == 0:
            time.sleep(3 * _POLL_SECONDS)

    def _watch(self, parent: int | None) -> None:
        with suppress(RuntimeError):
            while parent in (None, os.getppid()) and not self._stopped.wait(_POLL_SECONDS):
                if self._store is not None and self._store.check([_CODE_KEY]):
                    if code := int(self._store.get(_CODE_KEY)):
                        self.fail(code, "")
                    return
                if any(child.poll() for child in self._children):
                    self.fail(1, f"error: {RANK_DIED} {resuming.advice()}")
        # Unless watching was stopped, rank 0 is gone and left no exit code. Give this rank time to finish too.
        if not self._stopped.wait(_SECONDS_TO_FINISH):
            self.fail(1, f"error: {RANK_DIED} {resuming.advice()}")

    def _fail_if_raised(self) -> None:
        """Ends the other ranks if a user's script ended with an uncaught exception, which Python has printed."""
        if hasattr(sys, "last_value"):
            self.fail(1, "")

    def _at_exit(self, watcher: Thread) -> None:
        self.stop_watching()
        watcher.join()
        if self._store is not None and self.rank == 0:
            with suppress(RuntimeError):
                self._store.compare_set(_CODE_KEY, "", "0")
            self._keep_store_up()


PEERS = _Peers()
