"""Ctrl-C: unwind if that is quick, and say how to go on."""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Lock
from types import FrameType
from typing import NoReturn

from lightning_amnesic.runtime import resuming, signals
from lightning_amnesic.runtime.peers import PEERS, started_first

CODE = 130
_SECONDS_TO_UNWIND = 5


class Interrupted(BaseException):
    """Stands in for KeyboardInterrupt, which Lightning turns into exit code 1."""


class _Interrupt:
    def __init__(self) -> None:
        self.came = self.raised = False
        self.over, self._unsaid = Event(), Lock()

    def unwind(self, _number: int, frame: FrameType | None) -> None:
        if self.raised:
            return
        self.came = self.raised = True
        # An import swallows an exception or aborts on it, and a library that is half imported is no use to a caller.
        if any(each.f_code.co_filename.startswith("<frozen importlib") for each, _ in traceback.walk_stack(frame)):
            self._leave()
        sys.unraisablehook = lambda _: None  # it may land in a __del__
        raise Interrupted

    def insist(self) -> None:
        self.came = True
        PEERS.stop_watching()
        if not self.over.wait(_SECONDS_TO_UNWIND):
            self._leave()

    def end(self) -> int:
        self.raised = True
        if PEERS.exist:
            self._leave()
        self._say()
        return CODE

    def _say(self) -> None:
        if started_first() and self._unsaid.acquire(blocking=False):
            below_the_bar = "\n" * sys.stderr.isatty()
            print(f"{below_the_bar}Interrupted. {resuming.advice()}", file=sys.stderr)

    def _leave(self) -> NoReturn:
        try:
            self._say()
        finally:
            PEERS.leave(CODE)


@contextmanager
def handled() -> Iterator[_Interrupt]:
    """A process that ignores SIGINT, or has a handler of its own, stays as it is."""
    interrupt, hook = _Interrupt(), sys.unraisablehook
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signals.on(signal.SIGINT, interrupt.insist, interrupt.unwind)
    try:
        yield interrupt
    finally:
        interrupt.over.set()
        sys.unraisablehook = hook
