"""Models whose weights are no plain tensors on one device: accelerate has dispatched them, or they are quantised."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from lightning_amnesic.models.loading.adapted_layers import merged
from lightning_amnesic.runtime.private.accelerate import hook_of
from lightning_amnesic.runtime.ranks import CPU


def is_dispatched(model: nn.Module) -> bool:
    """Whether hooks move its inputs between devices, or fetch its weights for each pass."""
    return any(map(hook_of, model.modules()))


def is_quantised(config: Any) -> bool:
    return bool(getattr(config, "quantization_config", None))


def device_of(model: nn.Module) -> torch.device:
    """One from which it takes inputs. Offloaded weights are on none."""
    return next((weight.device for weight in model.parameters() if not weight.is_meta), CPU)


@contextmanager
def with_weights(module: nn.Module) -> Iterator[None]:
    """Within the block, the module's own weights can be read, even if they are offloaded."""
    if not any(weight.is_meta for weight in module.parameters(recurse=False)):
        yield
        return
    from accelerate.utils import align_module_device

    with align_module_device(module):
        yield


def plain_linear(layer: Any, device: torch.device) -> Any:
    """A linear layer with plain weights on `device`. A quantised one's are read from its outputs."""
    layer = merged(layer)
    with with_weights(layer), torch.no_grad():
        weight, bias = layer.weight, layer.bias
        if type(weight) is not nn.Parameter or not weight.is_floating_point():
            identity = torch.eye(layer.in_features, device=weight.device)
            weight = (layer(identity) - layer(torch.zeros_like(identity[:1]))).T
        elif weight.device == device and not hook_of(layer):
            return layer
        plain = nn.Linear(layer.in_features, layer.out_features, bias is not None, device="meta")
        plain.weight = nn.Parameter(weight.to(device), requires_grad=False)
        if bias is not None:
            plain.bias = nn.Parameter(bias.to(device), requires_grad=False)
    return plain
