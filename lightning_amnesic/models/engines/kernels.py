"""What is computed differently, for speed or memory. Every function here gives plain torch's value and gradient.

On many CPUs torch's default float32 product is half as fast as oneDNN's, which torch also ships.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from lightning_amnesic.runtime.private import torch as onednn

# Numbers made at once: on a CPU few enough to stay in its cache, on a GPU enough to keep it busy.
_NUMBERS_AT_ONCE = {"cpu": 2**22, "cuda": 2**27}
HALF_TYPES = (torch.bfloat16, torch.float16)


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and onednn.cpu_has_bfloat16()


def _onednn_takes(weight: Tensor) -> bool:
    if not onednn.HAS_ONEDNN or weight.device.type != "cpu" or weight.numel() == 0:
        return False
    return weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and has_native_bfloat16(weight.device))


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` for x [..., in] and weight [out, in]."""
    if len(x) and _onednn_takes(weight) and not _needs_gradient(x, weight, bias):
        return onednn.linear(x, weight, bias)
    return functional.linear(x, weight, bias)


class _WidenedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        out = x.new_empty(*x.shape[:-1], len(weight))
        for rows in row_chunks(len(weight), weight.shape[1], weight.device):
            out[..., rows] = product(x, weight[rows].float())
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return widened_product(gradient, context.weight.T), None


def widened_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`product` in float32 with a constant weight of 16 bits, of which no whole float32 copy is made."""
    out = _WidenedProduct.apply(x.float(), weight)
    return out if bias is None else out.add_(bias)


class Widening(TorchFunctionMode):
    """Within the block, a frozen model held in 16 bits computes as its float32 copy would, without that copy."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), keywords: Any = None) -> Any:
        keywords, name = keywords or {}, getattr(function, "__name__", "")
        if function is functional.linear and len(args) > 1 and args[1].dtype in HALF_TYPES:
            return widened_product(*args, **keywords)
        if name in ("view", "frombuffer") and not (isinstance(args[0], Tensor) and args[0].is_floating_point()):
            return function(*args, **keywords)  # an offloaded weight is read as bytes
        # These pick a part of a large weight, or ask for its shape or its type.
        if function is functional.embedding or name in ("__getitem__", "__get__", "size", "dim"):
            return _widened(function(*args, **keywords))
        return function(*map(_widened, args), **{key: _widened(value) for key, value in keywords.items()})


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in HALF_TYPES else value
    return torch.float32 if isinstance(value, torch.dtype) and value in HALF_TYPES else value


class FrozenLinear:
    """`x @ weight.T + bias` with a constant weight [out, in]. It is laid out once for the kernel, unless it is narrower
    than `dtype`."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, dtype: torch.dtype = torch.float32) -> None:
        self.dtype, self.widens = dtype, dtype == torch.float32 and weight.dtype in HALF_TYPES
        weight = weight.detach() if self.widens else weight.detach().to(dtype).contiguous()
        self.weight = onednn.laid_out(weight) if _onednn_takes(weight) and not self.widens else weight
        self.bias = None if bias is None else bias.detach().to(dtype).contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.weight.is_mkldnn and len(x) and not _needs_gradient(x):
            return onednn.linear(x, self.weight, self.bias)
        return (widened_product if self.widens else functional.linear)(x, self.weight.to_dense(), self.bias)

    def plus(self, x: Tensor, residual: Tensor) -> Tensor:
        """`self(x) + residual` in one pass over memory."""
        if self.weight.is_mkldnn and len(x) and not _needs_gradient(x, residual):
            return onednn.linear_plus(x, self.weight, self.bias, residual)
        return self(x) + residual


class FrozenCrossEntropy:
    """The summed cross-entropy of a constant linear layer's scores, as a function of its input.

    The gradient is `(softmax - one_hot) @ weight`. Working it out here lets both products use laid-out weights, and
    spares autograd three more tensors the size of the scores.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.forward, self.backward = FrozenLinear(weight, bias, dtype), FrozenLinear(weight.T, None, dtype)

    def __call__(self, x: Tensor, targets: Tensor) -> Tensor:
        with torch.no_grad():
            probabilities = self.forward(x).softmax(1)
            gold = probabilities.gather(1, targets[:, None])
            loss = -gold.float().clamp(min=1e-30).log().sum()
            gradient = self.backward(probabilities.scatter_(1, targets[:, None], gold - 1)).float()
        return loss + ((x - x.detach()) * gradient).sum()


def argmax(scores: Tensor) -> Tensor:
    """The greatest column of each row. On a CPU numpy's is vectorised, and several times quicker than torch's."""
    return torch.from_numpy(scores.detach().numpy().argmax(1)) if scores.is_cpu else scores.argmax(1)


def row_chunks(rows: int, columns: int, device: torch.device) -> Iterator[slice]:
    """Cut a result [rows, columns] into blocks of the size that the device works on best."""
    step = max(32, _NUMBERS_AT_ONCE[device.type] // columns)
    return (slice(start, start + step) for start in range(0, rows, step))


def lay_out_by_rows(model: nn.Module) -> None:
    """GPT-2 stores its weights transposed, which halves oneDNN's speed. Their values and shapes stay the same."""
    layer: Any
    for layer in model.modules():
        if type(layer).__name__ == "Conv1D":
            layer.weight.data = layer.weight.data.T.contiguous().T


def faster_layers(model: nn.Module, dtype: torch.dtype, copies: bool) -> list[tuple[nn.Module, Callable[..., Tensor]]]:
    """A float32 model's layers that have a faster kernel in `dtype`, each with that kernel.

    If it `copies`, a linear layer's weight is laid out and rounded to `dtype` once, and not in every pass.
    """
    kernels: list[tuple[nn.Module, Callable[..., Tensor]]] = []
    layer: Any
    for layer in model.modules():
        kind = type(layer).__name__
        if kind == "NewGELUActivation":  # written out there as eight operations
            kernels.append((layer, partial(functional.gelu, approximate="tanh")))
        elif type(layer) is nn.Linear or kind == "Conv1D":
            weight = layer.weight if type(layer) is nn.Linear else layer.weight.T
            if copies and (dtype in HALF_TYPES or _onednn_takes(weight)):
                kernels.append((layer, FrozenLinear(weight, layer.bias, dtype)))
            elif dtype == torch.float32 and _onednn_takes(weight):
                kernels.append((layer, partial(product, weight=weight, bias=layer.bias)))
    return kernels
