"""Choosing a model's attention for one pass. The public setter reads the model's source file each time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def attending_with(config: Any, name: str) -> Iterator[None]:
    own, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = own
