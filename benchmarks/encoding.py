"""Encoding beside the plain baseline and beside the machine's matrix-product rate, and where its time goes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from benchmarks import baseline
from benchmarks.measuring import in_turns, row
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.cache import encode
from lightning_amnesic.models.engines.kernels import FrozenLinear
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.models.splits import Shard

# The feed-forward's product, repeated for long enough to be timed as encoding is.
ROWS, INPUTS, OUTPUTS, PRODUCTS = 4096, 768, 3072, 20
KERNELS = {"linear layers": "linear", "attention": "attention", "norms": "layer_norm", "GELU": "gelu"}


def awaited(work: Callable[[], object], device: torch.device) -> Callable[[], object]:
    """A GPU's calls return before its work is done."""

    def whole() -> object:
        value = work()
        torch.get_device_module(device).synchronize()
        return value

    return whole


def products(dtype: torch.dtype, onednn: bool, device: torch.device) -> Callable[[], object]:
    x, weight = torch.randn(ROWS, INPUTS).to(device, dtype), torch.randn(OUTPUTS, INPUTS).to(device, dtype)
    kernel = FrozenLinear(weight, None, dtype) if onednn else partial(torch.nn.functional.linear, weight=weight)
    return lambda: [len(kernel(x)) for _ in range(PRODUCTS)]


def operations(shard: Shard, backbone: Backbone) -> float:
    """What the linear layers must compute. In BERT's last block only keys and values are needed at every position."""
    if backbone.causal:
        blocks = map(backbone.model.get_submodule, backbone.anatomy.blocks)
        return 2 * shard.cost * sum(each.numel() for block in blocks for each in block.parameters() if each.ndim == 2)
    return 2 * backbone.width**2 * ((12 * (backbone.depth - 1) + 2) * shard.cost + 11 * len(shard.tokens))


def profile(work: Callable[[], object], seconds: float) -> str:
    with torch.profiler.profile() as profiler:
        work()
    if kernels := [event for event in profiler.events() if event.device_type.name == "CUDA"]:
        busy = sum(event.device_time for event in kernels) / 1e6
        return f"{len(kernels):,} kernels, which keep the GPU busy for {busy / seconds:.0%} of it"
    times = {event.key: event.self_cpu_time_total for event in profiler.key_averages()}
    spent = {name: sum(time for key, time in times.items() if mark in key) for name, mark in KERNELS.items()}
    return ", ".join(f"{name} {time / sum(times.values()):.0%}" for name, time in spent.items())


def compare(name: str, data: StudyData, repeats: int) -> None:
    """Print the rows for as many of the data's shards as are encoded together."""
    shards = data.loads([data.drawn.train])[0]
    windows = sorted((window for each in shards for window in each.windows), key=lambda window: len(window.ids))
    shard = replace(shards[0], windows=windows[1::3] if data.request.masked else windows)
    tokens, device = len(shard.tokens), data.ranks.device
    backbones = [Backbone(data.backbone.name, precision="float32").place(device)]
    if data.backbone.precision == "bfloat16":
        backbones.append(Backbone(data.backbone.name, precision="bfloat16").place(device))

    works: list[Callable[[], object]] = [partial(baseline.encode, data.backbone.model, shard)]
    for backbone in backbones:
        works.append(partial(encode, backbone, [shard], [HEAD], data.cache.batch_size))
        works += [products(backbone.dtype, onednn, device) for onednn in (True, False)]
    works = [awaited(work, device) for work in works]
    plain, *measures = in_turns(works, repeats)

    for i, backbone in enumerate(backbones):
        ours, *kernels = measures[3 * i : 3 * i + 3]
        error = (ours.value[HEAD] - plain.value).norm() / plain.value.norm()
        assert error < (1e-4 if backbone.dtype == torch.float32 else 0.05), f"the vectors differ by {error}"
        ours_rate, plain_rate = (f"{tokens / each.seconds:,.0f} tokens/s" for each in (ours, plain))
        ratio = f"{plain.seconds / ours.seconds:.1f}x"
        row(f"{name} encoding, {backbone.precision}", ours_rate, plain_rate, ratio, ours.gigabytes)
        reached = operations(shard, backbone) / ours.seconds
        rate = 2 * ROWS * INPUTS * OUTPUTS * PRODUCTS / min(kernel.seconds for kernel in kernels)
        ours_rate, best_rate = (f"{each / 1e9:,.0f} GFLOP/s" for each in (reached, rate))
        row("... beside the matrix-product rate", ours_rate, best_rate, f"{reached / rate:.0%}")
        row("... where its time goes", profile(works[1 + 3 * i], ours.seconds), "", "")
