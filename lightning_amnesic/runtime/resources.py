"""Measures free memory and disk space, and refuses work that needs more."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from lightning_amnesic.errors import require

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which is empty in version 2: the files of the limit and the usage, and the counts of cached files.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return max(0, min([psutil.virtual_memory().available, *_left_in_cgroups(), *_left_under_slurm()]))


def _left_in_cgroups() -> Iterator[int]:
    """What a container or a scheduler still allows, for this process's control group and each one above it."""
    for line in _read_or_empty(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        limit, usage, cached = _CGROUP_FILES[controllers]
        for group in (own_group := Path(path.lstrip("/")), *own_group.parents):
            folder = _CGROUPS / controllers / group
            if (limit_bytes := _read_or_empty(folder / limit)).isdecimal():
                counts = dict(entry.split() for entry in _read_or_empty(folder / "memory.stat").splitlines())
                # The page cache counts as used, but the kernel frees it on demand.
                reclaimable = sum(int(counts.get(name, 0)) for name in cached)
                yield int(limit_bytes) - int(_read_or_empty(folder / usage) or 0) + reclaimable


def _left_under_slurm() -> Iterator[int]:
    """For a cluster that enforces its limit by watching the job, and not through a control group."""
    per_node, per_cpu, cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if mebibytes := per_node or per_cpu * cpus:
        yield mebibytes * 2**20 - psutil.Process().memory_info().rss


def _read_or_empty(path: Path) -> str:
    return path.read_text().strip() if os.access(path, os.R_OK) else ""


def check_memory(size: int, device: torch.device, what: str, remedy: str) -> None:
    free = free_memory(device)
    require(size <= free, f"{what} need {gigabytes(size)}, and {device} has {gigabytes(free)} free. {remedy}")


def check_disk(size: int, folder: Path, what: str, remedy: str) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
    require(size <= free, f"{what} need {gigabytes(size)}, and {folder} has {gigabytes(free)} free. {remedy}")
