"""The software and hardware behind a result."""

import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from lightning_amnesic.runtime.ranks import Ranks

_PACKAGES = ("lightning-amnesic", "pytorch-lightning", "torch", "transformers", "torchmetrics", "scikit-learn", "numpy")


def versions() -> dict[str, str]:
    installed = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            installed[package] = version(package)
        except PackageNotFoundError:
            installed[package] = "not installed"
    return installed


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def hardware(ranks: Ranks) -> dict[str, str | int]:
    name = torch.cuda.get_device_name(ranks.device) if ranks.device.type == "cuda" else _processor()
    return {"device": name, "ranks": ranks.size, "threads": torch.get_num_threads(), "system": platform.system()}


def gpu_versions() -> dict[str, str]:
    """The versions of the GPU libraries that this build of torch has."""
    libraries = {"CUDA": torch.version.cuda, "ROCm": torch.version.hip}
    if any(libraries.values()) and torch.distributed.is_available() and torch.distributed.is_nccl_available():
        libraries["NCCL"] = ".".join(map(str, torch.cuda.nccl.version()))
    return {name: number for name, number in libraries.items() if number}


def whereabouts(ranks: Ranks) -> str:
    """This rank's device and host, for a log. Results get published, so they must not hold the host's name."""
    machine = hardware(ranks)
    backend = f", {torch.distributed.get_backend()}" if ranks.size > 1 else ""
    return f"{ranks.device} on {platform.node()} ({machine['device']}, threads: {machine['threads']}{backend})"
