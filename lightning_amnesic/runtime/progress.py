"""The one progress display, on standard error so that standard output holds results only.

A terminal or a notebook gets one line, which shows the innermost step and is cleared at the end. A log file gets a
plain line now and then.
"""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_SECONDS_BETWEEN_LINES = 60.0
_LAYOUT = "{desc} {percentage:3.0f}% {bar} {n:,}/{total:,} [{elapsed}<{remaining}{postfix}]"


class _Display:
    def __init__(self) -> None:
        self.headings: list[str] = []
        self.steps: list[Step] = []
        self.bar: Any = None
        self.last_printed: float | None = None

    def title(self) -> str:
        return ": ".join([*self.headings, self.steps[-1].title])

    def redraw(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None
        if self.steps and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm.auto import tqdm

            step = self.steps[-1]
            layout = _LAYOUT if step.total else None
            options = {"desc": self.title(), "total": step.total, "initial": step.done, "bar_format": layout}
            self.bar = tqdm(**options, leave=False, mininterval=0.2, dynamic_ncols=True, smoothing=0.1)
        self.last_printed = self.last_printed or time.monotonic()

    def advance(self) -> None:
        step = self.steps[-1]
        if self.bar is not None:
            self.bar.total = step.total
            self.bar.set_postfix_str(step.detail, refresh=False)
            self.bar.update(step.done - self.bar.n)
        elif time.monotonic() - (self.last_printed or 0) > _SECONDS_BETWEEN_LINES:
            self.last_printed = time.monotonic()
            print(
                f"{self.title()}: {step.done / max(step.total or 0, step.done, 1):.0%} done",
                file=sys.stderr,
                flush=True,
            )


_DISPLAY = _Display()


@dataclass(eq=False)
class Step:
    """A stage of work with a counter. If `shown`, it is displayed from its creation until it is closed."""

    title: str
    total: float | None
    shown: bool = True
    done: int = 0
    detail: str = ""

    def __post_init__(self) -> None:
        if self.shown:
            _DISPLAY.steps.append(self)
            _DISPLAY.redraw()

    def update(self, more: int = 1) -> None:
        self.done += more
        if _DISPLAY.steps[-1:] == [self]:
            _DISPLAY.advance()

    def close(self) -> None:
        if self in _DISPLAY.steps:
            _DISPLAY.steps.remove(self)
            _DISPLAY.redraw()

    def __enter__(self) -> "Step":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def heading(text: str) -> Iterator[None]:
    """Prefix `text` to the title of every step in the block, to say which of several studies it belongs to."""
    _DISPLAY.headings.append("".join(filter(str.isprintable, text)))
    try:
        yield
    finally:
        _DISPLAY.headings.pop()


@contextmanager
def said_once(said: set[str]) -> Iterator[None]:
    """Drop log messages that differ only in their numbers from those of earlier blocks, which `said` collects."""
    earlier = set(said)

    def is_new(record: logging.LogRecord) -> bool:
        said.add(pattern := re.sub(r"\d[\d,.]*", "", record.getMessage()))
        return pattern not in earlier

    handlers = [handler for handler in logging.getLogger("lightning_amnesic").handlers if isinstance(handler, Messages)]
    for handler in handlers:
        handler.addFilter(is_new)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_new)


class Messages(logging.Handler):
    """Prints each distinct log message once, above the progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self.printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := "Note: " * (record.levelno == logging.WARNING) + self.format(record)) not in self.printed:
            self.printed.add(message)
            if _DISPLAY.bar is None:
                print(message, file=sys.stderr, flush=True)
            else:
                _DISPLAY.bar.write(message, file=sys.stderr)
