"""What a GPU needs and a CPU does not: copies that do not make it wait, and float32 that is float32."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

# All but cuDNN's, which builds a plan for each new shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def sent(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Values on `device`. A plain copy to a GPU would first wait for all of its work."""
    return torch.as_tensor(values).to(device, non_blocking=device.type != "cpu")


@contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """Within the block, neither a Trainer's autocast nor the process's setting for TF32 rounds a float32 product."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(sdpa_kernel(_ATTENTION_KERNELS))
        stack.enter_context(whole_products())
        yield


@contextmanager
def whole_products() -> Iterator[None]:
    """Within the block, float32 products and convolutions keep all their bits. cuDNN's default is TF32.

    Torch has old settings and new ones. Setting an old one sets the new, and it cannot be read where they differ.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    kernels = backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, cudnn.conv, cudnn.rnn
    new = [each.fp32_precision for each in kernels]
    if set(new) <= {"none", "ieee"}:
        yield
        return
    products, convolutions = "highest", "tf32" in new[-2:]
    with suppress(RuntimeError):
        products = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    cudnn.allow_tf32 = False
    for each in kernels:
        each.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(products)
        cudnn.allow_tf32 = convolutions
        for each, precision in zip(kernels, new, strict=True):
            each.fp32_precision = precision
