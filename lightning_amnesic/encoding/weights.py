"""A model's weights: their digest, the type that they are held in, and a copy of a model that shares them."""

from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

import torch
import xxhash
from torch import nn

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.kernels import HALF_TYPES, Widening
from lightning_amnesic.results import Site

# From this many parameters, a float32 copy of weights that are stored in 16 bits costs a gigabyte more.
_LARGE = 500_000_000
_DIGESTED_AT_ONCE = 2**24


def is_large(model: nn.Module) -> bool:
    return sum(weight.numel() for weight in model.parameters()) >= _LARGE


def held_type(stored: torch.dtype | None, precision: str, skeleton: nn.Module) -> torch.dtype:
    """The stored type if that is the precision asked for or the model is large, and else float32. None is rounded."""
    asked = getattr(torch, precision, None)
    return stored if stored in HALF_TYPES and (stored == asked or is_large(skeleton)) else torch.float32


def computing_in(model: Any, dtype: torch.dtype) -> AbstractContextManager[Any]:
    """Within the block, the model multiplies in `dtype`, whatever type it is held in."""
    if dtype == model.dtype:
        return nullcontext()
    return Widening() if dtype == torch.float32 else torch.autocast(model.device.type, dtype)


def weights_digest(model: Any, site: Site) -> str:
    """A digest of the weights that can decide the vectors at `site`; an inner site ignores the task's head."""
    digest = xxhash.xxh3_128()
    for name, weight in sorted((model if site == "head" else model.base_model).named_parameters()):
        if site == "head" or not name.startswith("pooler."):
            for part in weight.detach().flatten().split(_DIGESTED_AT_ONCE):
                digest.update(part.to("cpu", torch.float32).contiguous().numpy())
    return digest.hexdigest()


def without_wrapper(model: Any) -> Any:
    """The transformers model inside a PEFT one."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def merged(model: Any) -> Any:
    """A PEFT model as a plain one. Its base model's weights are overwritten."""
    try:
        return model.merge_and_unload()
    except (AttributeError, NotImplementedError, ValueError) as error:
        kind = model.active_peft_config.peft_type.value
        raise AmnesicError(
            f"An adapter of type {kind} cannot be merged into the weights. Use one that can, such as LoRA."
        ) from error


def borrowed(model: Any) -> Any:
    """A frozen copy that shares the model's weights, with any adapter merged. The model itself is never changed."""
    shared = {
        id(weight): nn.Parameter(weight.data.clone() if ".base_layer." in name else weight.data, requires_grad=False)
        for name, weight in model.named_parameters()
    }
    copy = deepcopy(model, shared)
    return (copy if without_wrapper(copy) is copy else merged(copy)).eval()
