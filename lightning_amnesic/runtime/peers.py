"""Ending every rank when one fails. NCCL's ranks would wait for it, and it would wait for them as it exits."""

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

DIED = "Another rank has died or cannot be reached."
_POLL_SECONDS = 0.25
_SECONDS_TO_FINISH = 20
_FAILURES, _CODE = "amnesic/failures", "amnesic/code"


def started_first() -> bool:
    """Whether this process is the first rank or alone, by its launcher's word, which is there before any import."""
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


class _Peers:
    """The ranks pass word through their process group's store, which answers while collectives are stuck."""

    def __init__(self) -> None:
        self.exist, self.rank = False, 0
        self._children: Sequence[Popen] = ()
        self._store: Any = None
        self._stopped, self._failing = Event(), Lock()

    def expect(self, rank: int, children: Sequence[Popen], parent: int | None) -> None:
        """Begin to watch, before the ranks join. `children` and `parent` are the ranks that Lightning relates."""
        if not self.exist:
            self.exist, self.rank, self._children = True, rank, children
            watcher = Thread(target=self._watch, args=[parent], daemon=True)
            watcher.start()
            atexit.register(self._part, watcher)  # runs after Lightning's wait for the others

    def join(self, store: Any) -> None:
        if self._store is None:
            self._store = store.clone()  # a connection of its own, which no collective holds
            atexit.register(self._fail_if_raised)  # runs before that wait

    def stop_watching(self) -> None:
        self._stopped.set()

    def fail(self, code: int, message: str) -> NoReturn:
        """End the job. Only the first rank to fail gives its message: the others' are the same, or follow from it."""
        self._failing.acquire()
        try:
            earliest = True
            with suppress(RuntimeError):  # the store goes with the first rank
                earliest = self._store is None or self._store.add(_FAILURES, 1) == 1
            if earliest and message:
                print(message, file=sys.stderr, flush=True)
            if self._store is not None:
                if earliest:
                    self._store.set(_CODE, str(code))
                code = int(self._store.get(_CODE))
        finally:
            self.leave(code)

    def leave(self, code: int) -> NoReturn:
        """End this process and the ranks that it started, past every exit hook."""
        self.stop_watching()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, RuntimeError):
                stream.flush()
        self._linger()
        for child in self._children:
            child.kill()
        os._exit(code)

    def _linger(self) -> None:
        """Keep the store up until the others have read it."""
        if self._store is not None and self.rank == 0:
            time.sleep(3 * _POLL_SECONDS)

    def _watch(self, parent: int | None) -> None:
        with suppress(RuntimeError):
            while parent in (None, os.getppid()) and not self._stopped.wait(_POLL_SECONDS):
                if self._store is not None and self._store.check([_CODE]):
                    if code := int(self._store.get(_CODE)):
                        self.fail(code, "")
                    return
                if any(child.poll() for child in self._children):
                    self.fail(1, f"error: {DIED} {resuming.advice()}")
        # The first rank has gone without a word. This one may be about to finish too.
        if not self._stopped.wait(_SECONDS_TO_FINISH):
            self.fail(1, f"error: {DIED} {resuming.advice()}")

    def _fail_if_raised(self) -> None:
        """For a script that calls `run`, whose traceback Python has just printed."""
        if hasattr(sys, "last_value"):
            self.fail(1, "")

    def _part(self, watcher: Thread) -> None:
        self.stop_watching()
        watcher.join()
        if self._store is not None and self.rank == 0:
            with suppress(RuntimeError):
                self._store.compare_set(_CODE, "", "0")
            self._linger()


PEERS = _Peers()
