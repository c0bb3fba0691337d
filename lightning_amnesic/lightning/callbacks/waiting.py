"""Limits on waiting for W&B, whose own calls and exit hook retry for as long as the server is away."""

import atexit
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psutil

_SECONDS_TO_RETRY = 600
_SECONDS_TO_EXIT = 2


def within(seconds: float | None, work: Callable[[], object]) -> bool:
    """Whether `work` ended in time. If not, it goes on in a thread that nothing waits for."""
    outcome: Future[object] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=attempt, daemon=True).start()
    if ended := bool(wait([outcome], seconds).done):
        outcome.result()
    return ended


def _mute() -> None:
    import wandb

    wandb.termsetup(wandb.Settings(silent=True), None)


@contextmanager
def muted(wanted: bool = True) -> Iterator[None]:
    """Hide W&B's warnings of a stall, whose `wandb sync` would skip the run, in favour of one line of ours."""
    import wandb

    if wanted:
        _mute()
    try:
        yield
    finally:
        if wanted:
            wandb.termsetup(wandb.setup().settings, None)


class _Server:
    """What this process has learnt of the server, which its later studies need not wait to learn again."""

    def __init__(self) -> None:
        self._retry_at = -math.inf
        self._unfinished: set[object] = set()
        self._exiting = Event()
        self._ender = Thread(target=self._end_service, daemon=True)

    @property
    def down(self) -> bool:
        return time.monotonic() < self._retry_at

    def give_up(self) -> None:
        self._retry_at = time.monotonic() + _SECONDS_TO_RETRY

    def opened(self, run: object) -> None:
        """Call this once W&B's service is up, since the exit hook that is registered last runs first."""
        self._unfinished.add(run)
        atexit.register(self._at_exit)
        if not self._ender.is_alive():
            self._ender.start()  # now, as Python may refuse a new thread at exit

    def closed(self, run: object) -> None:
        self._unfinished.discard(run)

    def _at_exit(self) -> None:
        if self._unfinished:
            _mute()
            self._exiting.set()

    def _end_service(self) -> None:
        """W&B's exit hook waits for its service, which waits for the server. What it was given is on disk by now."""
        self._exiting.wait()
        time.sleep(_SECONDS_TO_EXIT)
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if child.name().startswith("wandb-core"):
                    child.kill()


SERVER = _Server()
