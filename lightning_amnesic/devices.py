"""What a GPU needs and a CPU does not: copies that do not make it wait, and float32 that is float32."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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
    """Torch has an old setting and new ones. Setting the old one sets all, and it cannot be read where they differ."""
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    new = [each.fp32_precision for each in backends]
    if set(new) <= {"none", "ieee"}:
        yield
        return
    try:
        old = torch.get_float32_matmul_precision()
    except RuntimeError:
        old = "highest"
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old)
        for backend, precision in zip(backends, new, strict=True):
            backend.fp32_precision = precision
