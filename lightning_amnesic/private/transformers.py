"""The commit that a model was loaded from."""

from typing import Any


def commit_of(config: Any) -> str | None:
    """None for a local folder, and in transformers 5.27, which does not keep it."""
    return getattr(config, "_commit_hash", None)
