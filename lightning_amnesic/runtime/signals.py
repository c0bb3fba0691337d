"""Acting on a signal at once. Python's handlers wait for the main thread, which may sit in a collective for ever."""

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
def heard() -> Iterator[None]:
    """Let `on` take signals, and give them back afterwards."""
    if _listeners or current_thread() is not main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno())
        _listeners.append(Thread(target=_listen, args=[reader], daemon=True))
        _listeners[0].start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            writer.shutdown(socket.SHUT_WR)
            _listeners.pop().join()
            _actions.clear()
            while _handlers_before:
                signal.signal(*_handlers_before.popitem())


def on(number: int, action: Callable[[], None], handler: Handler = lambda *_: None) -> None:
    """Answer a signal with `action` in a thread, and `handler` in the main one. Outside `heard`, leave it alone."""
    if _listeners and current_thread() is main_thread():
        _actions[number] = action
        _handlers_before.setdefault(number, signal.signal(number, handler) or signal.SIG_DFL)
