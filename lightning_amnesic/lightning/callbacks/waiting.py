"""Time limits for W&B, whose own calls and exit hook keep retrying for as long as the server is unreachable."""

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


def finishes_within(seconds: float | None, work: Callable[[], object]) -> bool:
    """Run `work` in a thread, and return whether it ended in time. If not, it is left running."""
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
    """Silences W&B within the block. On a stall it advises a `wandb sync` command that would skip the run."""
    import wandb

    if wanted:
        _mute()
    try:
        yield
    finally:
        if wanted:
            wandb.termsetup(wandb.setup().settings, None)


class _ServerState:
    """Remembers that the server was unreachable, so that later studies in this process do not wait for it again."""

    def __init__(self) -> None:
        self._retry_at = -math.inf
        self._unfinished: set[object] = set()
        self._exiting = Event()
        self._service_killer = Thread(target=self._kill_service_at_exit, daemon=True)

    @property
    def down(self) -> bool:
        return time.monotonic() < self._retry_at

    def give_up(self) -> None:
        self._retry_at = time.monotonic() + _SECONDS_TO_RETRY

    def opened(self, run: object) -> None:
        """Record an online run. Call this after W&B's service has started, so that our exit hook runs before W&B's."""
        self._unfinished.add(run)
        atexit.register(self._at_exit)
        if not self._service_killer.is_alive():
            self._service_killer.start()  # now, as Python may refuse a new thread at exit

    def closed(self, run: object) -> None:
        self._unfinished.discard(run)

    def _at_exit(self) -> None:
        if self._unfinished:
            _mute()
            self._exiting.set()

    def _kill_service_at_exit(self) -> None:
        """W&B's exit hook waits for its service, which waits for the server. The run's data is on disk by now."""
        self._exiting.wait()
        time.sleep(_SECONDS_TO_EXIT)
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if child.name().startswith("wandb-core"):
                    child.kill()


SERVER = _ServerState()
