"""Machines that are short of memory, that lack file locks, or that round by default."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from lightning_amnesic.models import inventory
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.runtime import resources
from lightning_amnesic.runtime.devices import full_precision
from tests.support import numbers

QUICK = {"eraser.method": "leace", "controls": [], "audit": False, "data.max_train_tokens": 600}
CPU = torch.device("cpu")


def test_running_out_of_memory_gets_one_line_that_names_the_batch_size(amnesic, monkeypatch):
    def too_large(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nGPU 0 has 1.00 GiB free.")

    with monkeypatch.context() as patch:
        patch.setattr(Backbone, "run", too_large)
        failed = amnesic("run", {**QUICK, "data.cache_dir": "cache", "out": "out"}, code=1)
    assert "Traceback" not in failed.err
    assert "Lower --data.batch_size" in failed.error
    amnesic("run", {**QUICK, "data.cache_dir": "cache", "out": "out", "data.batch_size": 256})


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def test_with_no_file_locks_a_restart_on_another_node_goes_on(code, amnesic, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    amnesic("run", {**QUICK, "out": "expected"})
    monkeypatch.setattr(fcntl, "flock", refuse)
    Path("out").mkdir()
    Path("out/.lock").write_text("12345\nanother-node\n")
    amnesic("run", {**QUICK, "data.cache_dir": "cache", "out": "out"})
    assert numbers("out") == numbers("expected")
    (mark := Path("cache/in-use", f"killed@{next(Path('cache/vectors').iterdir()).name}")).touch()
    assert f"if none is, remove {mark}" in amnesic("cache", {"data.cache_dir": "cache"}, "clear").out


def test_a_stuck_holder_of_a_cache_lock_is_not_waited_for_for_ever(tmp_path, monkeypatch):
    from lightning_amnesic.runtime import locks

    monkeypatch.setattr(locks, "_LONGEST_WAIT_SECONDS", 0.1)
    with locks.locked(tmp_path / "lock", 0) as held, locks.taking_turns(tmp_path / "lock"):
        assert held


def test_no_open_file_is_unlinked_which_windows_refuses(tmp_path, monkeypatch):
    unlink = Path.unlink

    def as_on_windows(path, **how):
        if str(path) in [each.path for each in psutil.Process().open_files()]:
            raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))
        unlink(path, **how)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    with inventory.in_use(tmp_path, tmp_path / "entry"):
        assert len(list(tmp_path.glob("in-use/*@entry"))) == 1
    assert not list(tmp_path.glob("in-use/*@entry"))


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/slurm/job_7/step_0",
            {
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_7/memory.max": "9000",
                "slurm/job_7/memory.current": "5000",
                "slurm/job_7/memory.stat": "anon 4000\nactive_file 300\ninactive_file 700",
            },
        ),
        # A container sees its own group as the root.
        (
            "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
            {
                "memory/memory.limit_in_bytes": "9000",
                "memory/memory.usage_in_bytes": "5000",
                "memory/memory.stat": "total_active_file 300\ntotal_inactive_file 700",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_control_groups_limit_is_seen(own, files, tmp_path, monkeypatch):
    for name, content in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path, raising=False)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own", raising=False)
    assert resources.free_memory(CPU) == 9000 - 5000 + 300 + 700


@pytest.mark.parametrize("limit", [{"MEM_PER_NODE": "100"}, {"MEM_PER_CPU": "50", "CPUS_ON_NODE": "2"}])
def test_slurms_limit_is_seen(limit, amnesic, monkeypatch):
    for name, value in limit.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert "cpu has 0.0 GB free" in amnesic("run", QUICK, code=2).error


def test_convolutions_keep_float32_and_the_callers_setting_comes_back():
    def setting():
        return torch.backends.cudnn.allow_tf32, torch.backends.cudnn.conv.fp32_precision

    assert setting() == (True, "tf32")
    with full_precision(CPU):
        assert setting() == (False, "ieee")
    assert setting() == (True, "tf32")


MISTYPED = """
import sys
from lightning_amnesic.__main__ import main
for flags in ("--data.train reviws.csv", "--config a.yaml", "--model.backbone=./modle", "--eraser.path runs/x"):
    print(main(["run", *flags.split()]), "torch" in sys.modules)
"""


def test_a_mistyped_path_is_refused_before_torch_is_imported(tmp_path):
    (tmp_path / "a.yaml").write_text("data: {train: reviws.csv}")
    done = subprocess.run([sys.executable, "-c", MISTYPED], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["2 False"] * 4
    assert done.stderr.count("reviws.csv: No such file or directory") == 2
