"""Switches a model's attention implementation for one pass. The public setter reads a source file at each call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def attending_with(config: Any, name: str) -> Iterator[None]:
    previous, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = previous
