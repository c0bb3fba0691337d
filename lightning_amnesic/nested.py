"""Nested settings under their flat names."""

from collections.abc import Mapping
from typing import Any


def flattened(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"data": {"masked": x}}` as `{"data.masked": x}`, the names that flags and sweeps use."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat.update(
            flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {prefix + key: value}
        )
    return flat
