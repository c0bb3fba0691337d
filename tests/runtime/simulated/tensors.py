"""CUDA's rules for tensors, on a CPU. A tensor's storage carries the number of the GPU that it is said to be on."""

import sys
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# The host needs a value, or the size of a result, and so waits for the device. Solvers wait to see if they failed.
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose", "nonzero", "unique"}
WAITS |= {
    "bincount",
    "masked_select",
    "linalg_cholesky",
    "cholesky_inverse",
    "linalg_solve",
    "linalg_eigh",
    "linalg_svd",
}
PRODUCTS = {"linear", "matmul", "__matmul__", "addmm", "mm", "bmm"}
UNREPEATABLE = {"index_add", "index_add_"}
INDEXING = {"__getitem__", "__setitem__"}
# These may be given tensors from several devices.
LENIENT = {"copy_", "__set__", "set_", "backward", "_has_compatible_shallow_copy_type", "__deepcopy__", "__reduce_ex__"}
DESCRIBED = {
    "device": lambda gpu: torch.device("cuda", gpu),
    "is_cuda": lambda _: True,
    "is_cpu": lambda _: False,
}


@dataclass
class Counters:
    """Waits and copies are counted by the package's line that caused them, and the rest by shape."""

    syncs: Counter = field(default_factory=Counter)
    copies_back: Counter = field(default_factory=Counter)
    sent: Counter = field(default_factory=Counter)
    broadcast: Counter = field(default_factory=Counter)
    attention: Counter = field(default_factory=Counter)
    batches: list = field(default_factory=list)


class Machine:
    """What the rules and the stand-ins for torch.cuda share."""

    current = 0
    counters = Counters()


def gpu_of(tensor):
    with torch._C.DisableTorchFunction():
        return None if tensor.is_mkldnn or tensor.is_sparse else getattr(tensor.untyped_storage(), "gpu", None)


def named_gpu(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return None if device.type != "cuda" else Machine.current if device.index is None else device.index


def tensors_in(*values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def placed(result, gpu):
    for tensor in tensors_in(result):
        tensor.untyped_storage().gpu = gpu
    return result


def shape_of(*tensors):
    return " ".join("x".join(map(str, each.shape)) for each in tensors)


def _package_frames():
    frame = sys._getframe()
    while frame := frame.f_back:
        if file := frame.f_code.co_filename.partition("/lightning_amnesic/")[2]:
            yield file, frame


def _line():
    return next((f"{file}:{frame.f_lineno}" for file, frame in _package_frames()), "elsewhere")


class Rules(TorchFunctionMode):
    def __torch_function__(self, function, _types, args=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), dict(keywords or {})
        if name == "__get__":
            return _attribute(function, args[0])
        if type(keywords.get("device")) is int:  # a device map names a GPU by its number
            keywords["device"] = f"cuda:{keywords['device']}"
        if name in ("to", "device", "_parse_to"):
            args = tuple(f"cuda:{x}" if type(x) is int and i == (name == "to") else x for i, x in enumerate(args))
        if name in ("to", "cpu", "cuda", "type_as"):
            return _moved(name, *args, **keywords)
        if name in ("device", "_parse_to"):
            return function(*args, **keywords)
        given = tensors_in(args, keywords)
        gpus = [gpu_of(each) for each in given]
        gpu = next((each for each in gpus if each is not None), None)
        if name in LENIENT:
            return function(*args, **keywords)
        if gpu is not None:
            _check(name, args, given, gpus)
            _count(name, args)
        if keywords.get("device") is not None and (gpu := named_gpu(keywords["device"])) is not None:
            if keywords.get("generator") is not None:
                raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
            made = function(*args, **keywords | {"device": "cpu"})
            return placed(made.clone() if name in ("as_tensor", "asarray") and gpus != [gpu] else made, gpu)
        result = function(*args, **keywords)
        return result if gpu is None else placed(result, gpu)


def _attribute(getter, tensor):
    name, gpu = getattr(getter.__self__, "__name__", ""), gpu_of(tensor)
    if gpu is None:
        return getter(tensor)
    return DESCRIBED[name](gpu) if name in DESCRIBED else placed(getter(tensor), gpu)


def _moved(name, tensor, *args, copy=False, **keywords):
    source = gpu_of(tensor)
    if args and isinstance(args[0], Tensor):
        target, dtype = gpu_of(args[0]), args[0].dtype
    elif name == "to":
        device, dtype, *_ = torch._C._nn._parse_to(*args, **keywords)
        if device is not None and device.type == "meta":
            return tensor.to(device, dtype)
        target = source if device is None else named_gpu(device)
    else:
        target, dtype = named_gpu(args[0] if args else name), None
    if target != source:
        Machine.counters.copies_back[_line()] += target is None
        Machine.counters.sent[shape_of(tensor)] += target is not None
    found = tensor.to(dtype or tensor.dtype, copy=copy or target != source)
    return found if found is tensor else placed(found, target)


def _check(name, args, given, gpus):
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda device type tensor to numpy")
    # A single number may come from the host, and so may indices and what is assigned to a slice.
    excused = tensors_in(args[1]) if name in INDEXING else []
    excused += tensors_in(args[2]) if name == "__setitem__" and not excused else []
    homes = {
        gpu
        for each, gpu in zip(given, gpus, strict=True)
        if gpu is not None or (each.ndim and not any(each is x for x in excused))
    }
    writes_first = name in INDEXING or name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    if len(homes) > 1 or (writes_first and gpus[0] is None and not name.startswith("_foreach")):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name} at {_line()}")
    if "_linear_pointwise" in name or "_reorder_linear" in name:
        raise NotImplementedError(f"Could not run {name} with arguments from the 'CUDA' backend")
    if name == "layer_norm" and len({each.dtype for each in given}) > 1 and not torch.is_autocast_enabled("cpu"):
        raise RuntimeError("expected scalar type BFloat16 but found Float")
    # A real device would do these two, and give another number in silence.
    if name in UNREPEATABLE:
        raise RuntimeError(f"{name} at {_line()} adds in another order each time")
    if name in PRODUCTS and given[0].dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        raise RuntimeError(f"TF32 rounds the product at {_line()}")


def _count(name, args):
    counters = Machine.counters
    masks = name in INDEXING and any(
        each.dtype == torch.bool and gpu_of(each) is not None for each in tensors_in(args[1])
    )
    if name in WAITS or masks:
        counters.syncs[_line()] += 1
    elif name == "scaled_dot_product_attention":
        if torch.backends.cuda.cudnn_sdp_enabled():
            raise RuntimeError(f"cuDNN would plan the attention at {_line()}")
        counters.attention[shape_of(*args[:2])] += 1
    elif name == "embedding" and not any(frame.f_code.co_name == "load" for _, frame in _package_frames()):
        counters.batches.append([len(args[1]), args[0].numel()])
