"""Acts on a signal at once, in a thread. Python's handlers run in the main thread, which may hang in a collective."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread, current_thread, main_thread
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], None]

_actions: dict[int, Callable[[], None]] = {}
_handlers_before: dict[int, Any] = {}
_listeners: list[Thread] = []


def _listen(numbers: socket.socket) -> None:
    while number := numbers.recv(1):
        if action := _actions.get(number[0]):
            Thread(target=action, daemon=True).start()


@contextmanager
def listening() -> Iterator[None]:
    """Enables `on` within the block, and restores the previous signal handlers afterwards."""
    if _listeners or current_thread() is not main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        previous_fd = signal.set_wakeup_fd(writer.fileno())
        _listeners.append(Thread(target=_listen, args=[reader], daemon=True))
        _listeners[0].start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous_fd)
            writer.shutdown(socket.SHUT_WR)
            _listeners.pop().join()
            _actions.clear()
            while _handlers_before:
                signal.signal(*_handlers_before.popitem())


def on(number: int, action: Callable[[], None], handler: Handler = lambda *_: None) -> None:
    """On a signal, run `action` in a new thread and `handler` in the main one. Does nothing outside `listening`."""
    if _listeners and current_thread() is main_thread():
        _actions[number] = action
        _handlers_before.setdefault(number, signal.signal(number, handler) or signal.SIG_DFL)
