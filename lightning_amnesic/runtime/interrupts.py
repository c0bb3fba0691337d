"""Handles Ctrl-C: the command gets a few seconds to clean up, and the user is told how to resume."""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Lock
from types import FrameType
from typing import NoReturn

from lightning_amnesic.runtime import resuming, signals
from lightning_amnesic.runtime.peers import PEERS, is_first_process

CODE = 130
_SECONDS_TO_UNWIND = 5


class Interrupted(BaseException):
    """Stands in for KeyboardInterrupt, which Lightning turns into exit code 1."""


class _Interrupt:
    def __init__(self) -> None:
        self.received = self.raised = False
        self.finished = Event()
        self._message_lock = Lock()  # never released, so that only one thread prints

    def raise_in_main_thread(self, _number: int, frame: FrameType | None) -> None:
        if self.raised:
            return
        self.received = self.raised = True
        # An exception during an import may be swallowed, or leave a library half imported, so exit without one.
        if any(caller.f_code.co_filename.startswith("<frozen importlib") for caller, _ in traceback.walk_stack(frame)):
            self._exit_now()
        sys.unraisablehook = lambda _: None  # the exception may be raised inside a __del__
        raise Interrupted

    def exit_if_stuck(self) -> None:
        """Runs in its own thread, since the main one may be blocked in a collective and never see the signal."""
        self.received = True
        PEERS.stop_watching()
        if not self.finished.wait(_SECONDS_TO_UNWIND):
            self._exit_now()

    def finish(self) -> int:
        self.raised = True
        if PEERS.active:
            self._exit_now()
        self._print_advice()
        return CODE

    def _print_advice(self) -> None:
        if is_first_process() and self._message_lock.acquire(blocking=False):
            newline = "\n" if sys.stderr.isatty() else ""  # to get below the progress bar
            print(f"{newline}Interrupted. {resuming.advice()}", file=sys.stderr)

    def _exit_now(self) -> NoReturn:
        try:
            self._print_advice()
        finally:
            PEERS.exit_now(CODE)


@contextmanager
def handled() -> Iterator[_Interrupt]:
    """Handles SIGINT within the block, unless the process ignores it or has a handler of its own."""
    interrupt, hook = _Interrupt(), sys.unraisablehook
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signals.on(signal.SIGINT, interrupt.exit_if_stuck, interrupt.raise_in_main_thread)
    try:
        yield interrupt
    finally:
        interrupt.finished.set()
        sys.unraisablehook = hook
