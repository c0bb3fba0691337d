"""On some CPUs, bitsandbytes repacks a 4-bit layer in place when it first runs.

A repacked layer passes no gradient back, and `state_dict` then scrambles its scales. So a study's layers stay as they
were saved. Anything that is not bitsandbytes' own goes through these functions as it is.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any

from torch import Tensor, nn


def prevent_repacking(model: nn.Module) -> None:
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            vars(module)["support_avx512bf16_for_cpu"] = False


def as_saved(weight: Any) -> Any:
    """The weight itself or, if it has been repacked, a copy that is not."""
    if not getattr(getattr(weight, "quant_state", None), "packing_format_for_cpu", False):
        return weight
    from bitsandbytes.functional import _convert_weight_packed_for_cpu_inverse

    weight, state = copy(weight), copy(weight.quant_state)
    state.original_nested, state.absmax = False, state.absmax.T.flatten().float()
    weight.data, weight.quant_state = _convert_weight_packed_for_cpu_inverse(weight.data, state)
    return weight


def scales_of(module: Any) -> Iterator[Tensor]:
    """Those of its own weight, which are neither parameters nor buffers. They are rounded as repacking rounds them."""
    weight = vars(module)["_parameters"].get("weight")
    if state := getattr(weight, "quant_state", None):
        from bitsandbytes.functional import dequantize_blockwise

        yield (
            dequantize_blockwise(state.absmax, state.state2) + state.offset if state.nested else state.absmax
        ).bfloat16()
    elif hasattr(weight, "SCB"):  # 8 bits, whose first pass moves them
        yield module.state.SCB if weight.SCB is None else weight.SCB
