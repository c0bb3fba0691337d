"""The layers into which PEFT has put an adapter.

A model runs them as they are. Merging in place would write to the caller's weights, to both of two tied tensors, and
round the adapter away in 16 bits. So where plain weights are needed, one layer at a time is merged into a copy.
"""

import warnings
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from torch import nn

from lightning_amnesic.errors import AmnesicError


def _is_additive(layer: nn.Module) -> bool:
    """Whether the adapter adds to a layer, as LoRA does. The other kind holds a retrained copy of the layer."""
    return hasattr(type(layer), "get_base_layer")


def is_adapted(layer: nn.Module) -> bool:
    return _is_additive(layer) or hasattr(type(layer), "unload_and_optionally_merge_module")


def is_active(layer: Any) -> bool:
    return is_adapted(layer) and not layer.disable_adapters


def base_of(layer: Any) -> Any:
    """The layer without any adapter."""
    if not is_adapted(layer):
        return layer
    return layer.get_base_layer() if _is_additive(layer) else layer.original_module


def adapted_layers(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost layers that have an adapter, with their paths."""
    for name, child in model.named_children():
        if is_adapted(child):
            yield prefix + name, child
        else:
            yield from adapted_layers(child, f"{prefix}{name}.")


def merged(layer: Any) -> Any:
    """A plain layer that computes what this one does: a float32 copy if it has an active adapter."""
    if not is_active(layer):
        return base_of(layer)
    copy = deepcopy(layer).float()
    for weight in copy.parameters():
        weight.data = weight.data.contiguous()  # or a sum's last bits, and so the digest, would depend on the layout
    try:
        with warnings.catch_warnings(action="ignore"):
            if not _is_additive(copy):
                return copy.unload_and_optionally_merge_module(merge=True, safe_merge=False, adapter_names=None)
            copy.merge()
    except (AttributeError, RuntimeError, ValueError) as error:
        raise unmergeable(type(layer).__module__) from error
    return copy.get_base_layer()


def unmergeable(kind: str) -> AmnesicError:
    return AmnesicError(f"An adapter of type {kind} cannot be merged into the weights. Use one that can, such as LoRA.")
