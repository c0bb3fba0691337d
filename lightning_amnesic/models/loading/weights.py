"""A model's weights: their digest, the type that they are held in, and a copy of a model that shares them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

import torch
import xxhash
from torch import nn

from lightning_amnesic.models.engines.kernels import HALF_TYPES, Widening
from lightning_amnesic.models.loading.adapted_layers import adapted_layers, base_of, is_active, merged
from lightning_amnesic.models.loading.placement import device_of, is_quantised, with_weights
from lightning_amnesic.models.wrappers import Wrapper
from lightning_amnesic.runtime.private.accelerate import hook_of
from lightning_amnesic.runtime.private.bitsandbytes import as_saved, prevent_repacking, scales_of
from lightning_amnesic.runtime.private.torch import strip_compilation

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
    """Within the block, the model multiplies in `dtype`, whatever type it is held in. A quantised one cannot."""
    if dtype == model.dtype or is_quantised(model.config):
        return nullcontext()
    return Widening() if dtype == torch.float32 else torch.autocast(device_of(model).type, dtype)


def _weights_in(module: nn.Module, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """As `named_parameters`, but a layer with an active adapter stands for all of its own.

    Any other weight is given as its module, since an offloaded one must be fetched.
    """
    for name, weight in module.named_parameters(recurse=False):
        if id(weight) not in seen:
            seen.add(id(weight))
            yield prefix + name, module
    for name, child in module.named_children():
        path = f"{prefix}{name}."
        yield from [(path, child)] if is_active(child) else _weights_in(base_of(child), path, seen)


def _plain_weights(model: nn.Module, with_head: bool) -> Iterator[torch.Tensor]:
    """A pooler belongs to the head, and an embedding model never runs one."""
    for name, entry in sorted(_weights_in(model, "", set())):
        if (with_head or not name.startswith("pooler.")) and not (isinstance(model, Wrapper) and ".pooler." in name):
            with with_weights(entry):
                own = name.rpartition(".")[2]
                yield from [getattr(entry, own)] if own else (x for _, x in sorted(merged(entry).named_parameters()))


def weights_digest(model: Any, with_head: bool) -> str:
    """A digest of the weights. The vectors at an inner site do not depend on those of the task's head.

    It is the same whether an adapter has been merged or not. That is not so for a quantised model, where merging
    would round, and whose buffers and scales count too.
    """
    digest, part = xxhash.xxh3_128(), model if with_head else model.base_model
    weights = _plain_weights(part, with_head)
    if is_quantised(model.config):
        stored = (x for own in part.modules() for x in (*own.parameters(False), *own.buffers(False), *scales_of(own)))
        weights = (x for x in stored if not x.is_meta)
        digest.update(repr([x.active_adapters for _, x in adapted_layers(part) if is_active(x)]).encode())
    for weight in weights:
        for piece in weight.detach().flatten().split(_DIGESTED_AT_ONCE):
            digest.update(piece.to("cpu", torch.float32).contiguous().numpy())
    return digest.hexdigest()


def without_wrapper(model: nn.Module) -> Any:
    """The transformers model inside a PEFT or a compiled one. One of our own wrappers stays as it is."""
    from transformers import PreTrainedModel

    return next((each for each in model.modules() if isinstance(each, PreTrainedModel | Wrapper)), model)


def borrowed(model: Any) -> Any:
    """A frozen, uncompiled copy that shares the model's weights. Nothing that is done to it changes the model."""
    # When a merged adapter is switched off, its next pass takes it out of the weights again.
    written = {
        id(weight)
        for _, layer in adapted_layers(model)
        if layer.disable_adapters and getattr(layer, "merged", False)
        for weight in layer.parameters()
    }
    shared: dict[int, Any] = {
        id(weight): nn.Parameter(weight.data.clone() if id(weight) in written else weight.data, requires_grad=False)
        if type(weight) is nn.Parameter
        else as_saved(weight)  # a quantised one carries its scales
        for weight in model.parameters()
    }
    shared |= {id(hook): hook for hook in map(hook_of, model.modules()) if hook}  # they hold the offloaded weights
    prevent_repacking(copy := deepcopy(model, shared))
    return strip_compilation(copy).eval()
