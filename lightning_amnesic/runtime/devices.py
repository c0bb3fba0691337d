"""Helpers for GPUs: copies that do not synchronise, and float32 arithmetic at full precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

# All but cuDNN's, which builds a plan for each new shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """`values` as a tensor on `device`. The copy is non-blocking, since a plain one would wait for the GPU's queue."""
    return torch.as_tensor(values).to(device, non_blocking=device.type != "cpu")


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Within the block, neither autocast nor TF32 lowers the precision of a float32 matrix product."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(sdpa_kernel(_ATTENTION_KERNELS))
        stack.enter_context(no_tf32())
        yield


@contextmanager
def no_tf32() -> Iterator[None]:
    """Turns TF32 off for float32 matrix products and convolutions within the block. cuDNN has it on by default.

    Torch has an old and a new interface for this. Setting the old one also sets the new, and reading the old one raises
    an error if the two disagree.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    kernels = backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, cudnn.conv, cudnn.rnn
    precisions = [kernel.fp32_precision for kernel in kernels]
    if set(precisions) <= {"none", "ieee"}:
        yield
        return
    matmul_precision, cudnn_tf32 = "highest", "tf32" in precisions[-2:]
    with suppress(RuntimeError):
        matmul_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    cudnn.allow_tf32 = False
    for kernel in kernels:
        kernel.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        cudnn.allow_tf32 = cudnn_tf32
        for kernel, precision in zip(kernels, precisions, strict=True):
            kernel.fp32_precision = precision
