"""Matrix products on the fastest kernel at hand.

On many CPUs torch's default float32 product is half as fast as oneDNN's, which torch also ships.
"""

import platform

import torch
from torch import Tensor
from torch.nn import functional

_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and platform.machine().lower() in ("x86_64", "amd64")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _ONEDNN and torch.cpu._is_avx512_bf16_supported()


def _onednn_takes(weight: Tensor) -> bool:
    if not _ONEDNN or weight.device.type != "cpu" or weight.numel() == 0:
        return False
    return weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and has_native_bfloat16(weight.device))


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` for x [..., in] and weight [out, in], with no gradient."""
    if len(x) and _onednn_takes(weight):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


class FrozenLinear:
    """`x @ weight.T + bias` with no gradient, its weight [out, in] laid out once for the kernel."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, dtype: torch.dtype = torch.float32) -> None:
        weight = weight.detach().to(dtype).contiguous()
        self.onednn = _onednn_takes(weight)
        self.outputs = len(weight)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 1024) if self.onednn else weight
        self.bias = None if bias is None else bias.detach().to(dtype).contiguous()

    def __call__(self, x: Tensor, *, gelu: bool = False) -> Tensor:
        if not len(x):
            return x.new_empty(0, self.outputs)
        if self.onednn:
            after, form = ("gelu", "none") if gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, after, [], form)
        out = functional.linear(x, self.weight, self.bias)
        return functional.gelu(out) if gelu else out

    def plus(self, x: Tensor, residual: Tensor) -> Tensor:
        """`self(x) + residual` in one pass over memory."""
        if self.onednn and len(x):
            return torch.ops.mkldnn._linear_pointwise.binary(x, residual, self.weight, self.bias, "add")
        return self(x) + residual
