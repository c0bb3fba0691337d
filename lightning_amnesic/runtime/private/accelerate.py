"""accelerate keeps a dispatched module's hook in a private attribute."""

from typing import Any


def hook_of(module: Any) -> Any:
    return vars(module).get("_hf_hook")
