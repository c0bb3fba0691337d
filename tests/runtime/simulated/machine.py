"""Stand-ins for torch.cuda and NCCL, so that Lightning and transformers take their GPU paths."""

import threading
from functools import partial, wraps
from types import SimpleNamespace

import torch
from torch import distributed
from torch.utils._pytree import tree_map_only

from tests.runtime.simulated.tensors import Machine, Rules, gpu_of, named_gpu, shape_of, tensors_in

NAME, MEMORY = "Simulated GPU", 16 * 10**9


def _unwatched(function):
    @wraps(function)
    def call(*args, **keywords):
        with torch._C.DisableTorchFunction():
            return function(*args, **keywords)

    return call


def _constant(value):
    return lambda *_, **__: value


def _cuda(count):
    answers = {
        "is_available": True,
        "device_count": count,
        "is_bf16_supported": True,
        "get_device_name": NAME,
        "get_device_capability": (9, 0),
        "get_device_properties": SimpleNamespace(name=NAME, total_memory=MEMORY, major=9, minor=0),
        "mem_get_info": (MEMORY, MEMORY),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "is_current_stream_capturing": False,
        "get_rng_state_all": [],
        "set_rng_state_all": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _constant(answer))
    torch.cuda.current_device = lambda: Machine.current
    torch.cuda.set_device = lambda device: setattr(Machine, "current", named_gpu(device))
    begin, enabled = torch.autocast.__init__, torch.is_autocast_enabled
    torch.autocast.__init__ = lambda self, device_type, *args, **keywords: begin(self, "cpu", *args, **keywords)
    torch.is_autocast_enabled = lambda *_: enabled("cpu")
    # Copies, since torch 2.9 drops the marks of storages that the garbage collector finds in its pickler's cycle.
    save = torch.save
    torch.save = _unwatched(
        lambda state, *more, **how: save(tree_map_only(torch.Tensor, torch.clone, state), *more, **how)
    )


def _collective(name, real, *args, **keywords):
    """NCCL takes only whole tensors on this rank's GPU. gloo does the work on copies, outside inference mode."""
    tensors = tensors_in(args)
    if any(gpu_of(each) != Machine.current or not each.is_contiguous() for each in tensors):
        raise RuntimeError(f"NCCL's {name} needs contiguous tensors on cuda:{Machine.current}")
    if name == "broadcast":
        Machine.counters.broadcast[shape_of(*tensors)] += 1
    averages = keywords.get("op") is not None and keywords["op"] == distributed.ReduceOp.AVG
    with torch._C.DisableTorchFunction():
        with torch.inference_mode(False):
            copies = {id(each): each.detach().clone() for each in tensors}
            given = [
                [copies[id(x)] for x in each] if isinstance(each, list) else copies.get(id(each), each) for each in args
            ]
            real(*given, **keywords | ({"op": distributed.ReduceOp.SUM} if averages else {}))
        for each in tensors:
            with torch.inference_mode(each.is_inference()), torch.no_grad():
                each.copy_(copies[id(each)] / distributed.get_world_size() if averages else copies[id(each)])


def _nccl():
    from pytorch_lightning.strategies import DDPStrategy

    start, coalesced = distributed.init_process_group, distributed._broadcast_coalesced

    def started(backend, device_id=None, **keywords):
        assert (backend, device_id and device_id.index) == ("nccl", Machine.current)
        start("gloo", **keywords)

    def counted(group, tensors, *more):
        Machine.counters.broadcast.update(map(shape_of, tensors))
        return coalesced(group, tensors, *more)

    distributed.init_process_group, distributed._broadcast_coalesced = started, counted
    distributed.get_backend = _constant("nccl")
    for name in ("all_reduce", "all_gather", "broadcast"):
        setattr(distributed, name, partial(_collective, name, getattr(distributed, name)))
    for name in ("barrier", "broadcast_object_list"):
        setattr(distributed, name, _unwatched(getattr(distributed, name)))
    # DDP's reducer is compiled, and sees the tensors where they really are.
    wrapper = torch.nn.parallel.DistributedDataParallel
    wrapper.__init__ = _unwatched(wrapper.__init__)
    DDPStrategy.determine_ddp_device_ids = DDPStrategy._register_ddp_hooks = _constant(None)


def install(count):
    """From here on, this process has `count` GPUs. There is no way back."""
    import transformers.modeling_utils  # noqa: F401 - what it imports would look for CUDA's libraries

    _cuda(count)
    _nccl()
    run = threading.Thread.run

    def ruled(thread):
        with Rules():
            run(thread)

    threading.Thread.run = ruled
    Rules().__enter__()
