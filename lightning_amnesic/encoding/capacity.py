"""How much memory and disk there is, and refusing what needs more."""

import shutil
from pathlib import Path

import psutil
import torch

from lightning_amnesic.errors import require


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + kept
    return psutil.virtual_memory().available


def check_memory(size: int, device: torch.device, what: str, remedy: str) -> None:
    free = free_memory(device)
    require(size <= free, f"{what} need {gigabytes(size)}, and {device} has {gigabytes(free)} free. {remedy}")


def check_disk(size: int, folder: Path, what: str, remedy: str) -> None:
    free = shutil.disk_usage(next(each for each in (folder, *folder.absolute().parents) if each.exists())).free
    require(size <= free, f"{what} need {gigabytes(size)}, and {folder} has {gigabytes(free)} free. {remedy}")
