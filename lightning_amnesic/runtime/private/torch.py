"""Torch's private API: oneDNN's matrix products, which record no gradient, and undoing `torch.compile`."""

import platform

import torch
from torch import Tensor, nn

HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and platform.machine().lower() in ("x86_64", "amd64")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
# The number of rows that a weight's layout is chosen for.
_USUAL_ROWS = 1024


def cpu_has_bfloat16() -> bool:
    return HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported()


def laid_out(weight: Tensor) -> Tensor:
    """`weight` in the memory layout that oneDNN multiplies fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The kernel can also apply GELU, but on an AVX2 processor that is slower than a separate call."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def linear_plus(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.binary(x, residual, weight, bias, "add")


def strip_compilation(module: nn.Module) -> nn.Module:
    """Take `torch.compile` off a module and its parts, in place."""
    module = dict(module.named_children()).get("_orig_mod", module)
    if hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable"):
        del module.forward
    for name, child in list(module.named_children()):
        module._modules[name] = strip_compilation(child)
    return module
