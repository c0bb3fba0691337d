"""Nested settings under their flat names."""

from collections.abc import Mapping
from typing import Any


def flattened(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"data": {"masked": x}}` as `{"data.masked": x}`, the names that flags and sweeps use."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat.update(
            flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
        )
    return flat


def by_flag(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse for a flag that takes a mapping: `data.template_args.think` goes back into `data.template_args`."""
    flags: dict[str, Any] = {}
    for key, value in flat.items():
        if len(parts := key.split(".", 2)) < 3:
            flags[key] = value
        else:
            flag = ".".join(parts[:2])
            flags[flag] = {**(flags.get(flag) or {}), parts[2]: value}
    return flags
