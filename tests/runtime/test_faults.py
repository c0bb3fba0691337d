"""Kills, a dead rank, a full disk and a second writer."""

import errno
import os
import signal
import sys
import time

import psutil
import pytest
import torch
from filelock import FileLock

from benchmarks.kills import trials
from lightning_amnesic import Eraser
from tests.support import finish, flags, free_port, numbers, start

SHORT = {"eraser.rounds": 3, "figures": [], "max_control_seeds": 4}


def test_a_run_that_is_killed_while_it_fine_tunes_goes_on_to_the_undisturbed_result(amnesic, quick, tmp_path):
    settings = {**SHORT, "controls": ["rand", "selectivity"]}
    process = start(["run", *flags({**quick, **settings, "out": "killed"})], cwd=tmp_path)
    while process.poll() is None and not (tmp_path / "killed" / "checkpoints" / "selectivity.ckpt").exists():
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, code=-signal.SIGKILL)
    assert not (tmp_path / "killed" / "results.json").exists()
    for out in ("killed", "whole"):
        amnesic("run", {**settings, "out": out})
    assert numbers("killed") == numbers("whole")


@pytest.mark.large
@pytest.mark.parametrize("kills", [2, 5])
def test_a_killed_run_ends_in_the_undisturbed_result(quick, tmp_path, kills):
    found = trials(flags({**quick, **SHORT, "trainer.max_epochs": 4}), kills, tmp_path)
    assert [same for _, same in found] == [True] * kills


@pytest.mark.large
@pytest.mark.parametrize(("victim", "how"), [(0, signal.SIGTERM), (1, signal.SIGKILL)])
def test_a_dead_rank_ends_the_run_and_leaves_finished_work_whole(quick, tmp_path, victim, how):
    endless = {"trainer.max_epochs": 100_000, "model.patience": 100_000, "trainer.devices": 2, "out": tmp_path}
    first = start(["run", *flags({**quick, **SHORT, **endless})], MASTER_PORT=free_port())
    try:
        while first.poll() is None and not (tmp_path / "checkpoints" / "selectivity.ckpt").exists():
            time.sleep(0.05)
        [psutil.Process(first.pid), *psutil.Process(first.pid).children()][victim].send_signal(how)
        # The pipe closes only when the surviving rank has ended too.
        output = first.communicate(timeout=120)[0]
    finally:
        if first.poll() is None:
            os.killpg(first.pid, 9)
    assert first.returncode != 0
    assert "Another rank has died" in output
    assert "Traceback" not in output
    assert Eraser.load(tmp_path).rank > 0


@pytest.mark.parametrize("writes", [10, *(pytest.param(each, marks=pytest.mark.large) for each in (3, 15))])
def test_a_full_disk_gets_one_line_and_the_run_goes_on_afterwards(amnesic, monkeypatch, tmp_path, writes):
    amnesic("run", {**SHORT, "out": "whole"})
    room, sync = iter(range(writes)), os.fsync

    def full(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    settings = {**SHORT, "out": "out", "data.cache_dir": "cache"}
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert amnesic("run", settings, code=1).error.startswith("error: No room to write")
    assert not list(tmp_path.rglob("*.partial"))
    amnesic("run", settings)
    assert numbers("out") == numbers("whole")


def test_damaged_steps_are_done_again(amnesic, tmp_path):
    amnesic("run", {**SHORT, "out": "out"})
    whole = numbers("out")
    (tmp_path / "out" / "results.json").unlink()
    for path in (*tmp_path.glob("out/steps/*"), tmp_path / "out" / "eraser.safetensors"):
        path.write_bytes(path.read_bytes()[:20])
    amnesic("run", {**SHORT, "out": "out"})
    assert numbers("out") == whole


def test_a_folder_has_one_writer(amnesic, tmp_path):
    (tmp_path / "out").mkdir()
    with FileLock(tmp_path / "out" / ".lock"):
        assert "Another process is writing" in amnesic("run", {"out": "out"}, code=2).error


def test_help_and_inspect_do_not_import_torch():
    script = (
        "import sys; from lightning_amnesic.__main__ import main; "
        "main(['--help']); main(['inspect']); main(['cache']); sys.exit('torch' in sys.modules)"
    )
    assert "paper/table1" in finish(start([], [sys.executable, "-c", script]))


def test_a_refitted_eraser_does_not_keep_the_old_ones_scores(amnesic, tmp_path, monkeypatch):
    settings = {"eraser.method": "mean", "controls": [], "out": "out"}
    amnesic("run", settings)
    for name in ("results.json", "eraser.safetensors"):
        (tmp_path / "out" / name).unlink()
    nothing = Eraser.orthogonal(torch.zeros(128, 0))
    monkeypatch.setattr("lightning_amnesic.edits.fitters.mean_projection", lambda *_: nothing)
    amnesic("run", settings)
    assert numbers("out")["conditions"]["amnesic"]["kl"] == 0
