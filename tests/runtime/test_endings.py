"""A rank that raises, Ctrl-C, SLURM's signal and GPUs, and clearing the cache under a run."""

import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from lightning_amnesic import AmnesicError, ErasureCallback
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.models import inventory
from lightning_amnesic.runtime.exit_codes import exit_code
from tests.support import ROOT, finish, flags, free_port, results, start

SHORT = {"eraser.method": "mean", "controls": [], "audit": False, "figures": []}
JOB = {"SLURM_JOB_ID": 7, "SLURM_JOB_NAME": "amnesic", "SLURM_NODELIST": "127.0.0.1", "SLURM_NNODES": 1}
JOB |= {"SLURM_NTASKS": 1, "SLURM_NODEID": 0, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def scontrol(tmp_path, monkeypatch):
    """Puts a stand-in on the path, and gives the file of its calls."""
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\nexit ${{REFUSES:-0}}\n')
    (tmp_path / "scontrol").chmod(0o755)
    (tmp_path / "calls").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return tmp_path / "calls"


@pytest.fixture
def slurm(monkeypatch):
    def enter(**changes):
        for name, value in (JOB | changes).items():
            monkeypatch.setenv(name, str(value))

    return enter


@pytest.fixture
def faulty(quick, tmp_path, monkeypatch):
    """Starts ranks, as srun's tasks or from one process, and returns once each has reached its fault."""
    started = []
    monkeypatch.chdir(tmp_path)

    def launch(faults, srun=False, settings=None, **environment):
        size = len(faults.split())
        arguments = ["run", *flags({**quick, **SHORT, "trainer.devices": size, **(settings or {})})]
        environment |= {"FAULTS": faults, "MASTER_PORT": free_port(), "PYTHONPATH": ROOT}
        for rank in range(size if srun else 1):
            task = {"SLURM_NTASKS": size, "SLURM_NTASKS_PER_NODE": size, "SLURM_PROCID": rank, "SLURM_LOCALID": rank}
            script = [sys.executable, ROOT / "tests" / "runtime" / "faulty.py"]
            started.append(start(arguments, script, **(JOB | task if srun else {}), **environment))
        until(lambda: len(list(tmp_path.glob("reached-*"))) == size or started[0].poll() is not None)
        return started

    yield launch
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def ended(processes, code, seconds=30):
    """The output. A pipe closes only when the ranks that its process started have ended too."""
    began = time.monotonic()
    output = "".join(process.communicate(timeout=seconds)[0] for process in processes)
    print(f"seconds: {time.monotonic() - began:.1f}")
    assert [process.returncode for process in processes] == [code] * len(processes), output
    return output


@pytest.mark.large
@pytest.mark.parametrize(
    ("faults", "srun", "code", "message"),
    [
        ("collective bug", True, 1, "ZeroDivisionError: a bug on rank 1"),
        ("collective refusal", False, 2, "error: This is refused."),
        ("bug collective", False, 1, "ZeroDivisionError: a bug on rank 0"),
        ("refusal refusal", True, 2, "error: This is refused."),
    ],
)
def test_a_rank_that_raises_ends_the_job_with_its_message(faulty, faults, srun, code, message):
    output = ended(faulty(faults, srun), code)
    assert (output.count(message), output.count("error:")) == (1, 1), output
    assert ("Traceback" in output) == ("bug" in faults)
    assert "c10d" not in output


@pytest.mark.large
def test_a_rank_that_raises_in_a_script_ends_the_job(small_bert, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import lightning_amnesic
from tests.runtime import faulty
faulty.distributed.init_process_group, faulty.ErasureCallback.on_fit_start = faulty.joined, faulty.stop
pairs = [(f"the dog ran {{n}}", ["D", "N", "V", "D"]) for n in range(60)]
lightning_amnesic.run({small_bert!r}, pairs, method="mean", trainer={{"devices": 2, "accelerator": "cpu"}})
""")
    process = start([], [sys.executable, "script.py"], tmp_path, FAULTS="collective bug", PYTHONPATH=ROOT)
    assert "a bug on rank 1" in finish(process, code=1)


def test_nccls_own_text_is_kept(capsys):
    def fail():
        raise torch.distributed.DistBackendError(
            "NCCL error in: NCCLUtils.cpp:77, unhandled system error\nLast error:\n"
            "Error while creating shared memory segment\nException raised from create\nframe #0: c10::Error"
        )

    assert exit_code(fail) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "Error while creating shared memory segment" in line
    assert "frame" not in line


def interrupted(processes):
    for process in processes:
        os.killpg(process.pid, signal.SIGINT)
    output = ended(processes, 130, seconds=15)
    assert "Traceback" not in output
    assert "error:" not in output
    (line,) = re.findall("Interrupted.*", output)
    assert output.count("\n", output.index(line)) == 1 or len(processes) > 1
    return line


@pytest.mark.large
def test_a_live_run_keeps_its_vectors_requeues_its_array_task_and_names_its_folder(faulty, scontrol, amnesic):
    """One process for all three, since starting it takes longer than any."""
    settings = {"data.cache_dir": "cache", "each": {"first": {}}}
    array = {"SLURM_ARRAY_JOB_ID": 5, "SLURM_ARRAY_TASK_ID": 2}
    (process,) = faulty("collective", srun=True, settings=settings, **array)
    assert "Spared, since a run is using it: vectors of" in amnesic("cache", {"data.cache_dir": "cache"}, "clear").out
    assert list(Path("cache").rglob("*.safetensors"))
    assert Path("reached-0").read_text() == "False"  # with no logger, wandb is not imported

    process.send_signal(signal.SIGUSR1)
    until(lambda: scontrol.read_text() == "requeue 5_2\n", 10)

    (folder,) = Path("runs").glob("slurm-5_2-run-*")
    assert interrupted([process]).endswith(f"--out {folder}")
    assert "Spared" not in amnesic("cache", {"data.cache_dir": "cache"}, "clear").out
    assert not list(Path("cache").rglob("*.safetensors"))


@pytest.mark.large
@pytest.mark.parametrize(("faults", "srun"), [("sleep collective", False), ("collective sleep", True)])
def test_several_ranks_requeue_once_and_ctrl_c_gets_one_line(faulty, scontrol, faults, srun):
    """Without srun's second task, the one task starts the other rank."""
    processes = faulty(faults, srun, {"out": "out"}, **({} if srun else JOB))
    for process in processes[::-1]:
        os.killpg(process.pid, signal.SIGUSR1)
    until(scontrol.read_text, 10)
    time.sleep(1)
    assert scontrol.read_text() == "requeue 7\n"
    assert interrupted(processes).endswith("--out out")


def test_ctrl_c_during_the_imports(tmp_path):
    process = start(["run", "--out=my run"], cwd=tmp_path)
    until(lambda: any("torch" in each.path for each in psutil.Process(process.pid).memory_maps()))
    assert interrupted([process]).endswith("--out 'my run'")


@pytest.mark.parametrize("where", [(ErasureCallback, "on_fit_start"), (ErasureCallback, "check")])
def test_ctrl_c_unwinds_inside_a_trainer_and_outside(amnesic, monkeypatch, where):
    monkeypatch.setattr(*where, lambda *_: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert amnesic("run", {**SHORT, "out": "out"}, code=130).error.endswith("same command with --out out")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_the_configured_signal_requeues_and_a_refusal_does_not_stop_the_work(amnesic, scontrol, slurm, monkeypatch):
    slurm(REFUSES=1)

    def signalled(*_):
        signal.raise_signal(signal.SIGUSR2)
        until(scontrol.read_text, 10)

    monkeypatch.setattr(ErasureCallback, "check", signalled)
    plugin = {
        "class_path": "pytorch_lightning.plugins.environments.SLURMEnvironment",
        "init_args": {"requeue_signal": "SIGUSR2"},
    }
    assert "scontrol requeue failed" in amnesic("run", {**SHORT, "trainer.plugins": [plugin], "out": "out"}).err
    assert results("out")
    assert signal.getsignal(signal.SIGUSR2) is signal.SIG_DFL


def test_a_requeued_job_finds_each_commands_folder_again(amnesic, slurm):
    def folders(*seeds):
        done = [amnesic("test", {"eraser.method": "mean", "seed_everything": seed}) for seed in seeds]
        return [each.out.splitlines()[0] for each in done], ["already holds this study" in each.err for each in done]

    slurm()
    first, finished = folders(0, 0, 1)
    assert (len(set(first)), finished) == (3, [False] * 3)
    slurm(SLURM_RESTART_COUNT=1)
    assert folders(1, 0) == ([first[2], first[0]], [True] * 2)


@pytest.mark.parametrize("job", [{}, {"ENVIRONMENT": "BATCH", "SLURM_NTASKS": 4}], ids=["srun", "script"])
def test_a_lone_task_starts_a_rank_for_each_gpu(slurm, monkeypatch, job):
    slurm(**job)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    trainer = Trainers(dict)("")
    assert isinstance(trainer.strategy.cluster_environment, LightningEnvironment)
    assert trainer.world_size == 4


@pytest.mark.parametrize(
    ("job", "arguments", "remedy"),
    [
        ({"SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 2}, {"devices": 4}, "Make --ntasks-per-node"),
        ({"SLURM_NTASKS": 2}, {"devices": 2}, "not --ntasks"),
        ({}, {"devices": 4, "num_nodes": 2}, "with srun"),
    ],
)
def test_tasks_that_do_not_match_the_devices_are_refused(slurm, job, arguments, remedy):
    slurm(**job)
    with pytest.raises(AmnesicError, match=remedy):
        assert Trainers(lambda: arguments).ranks


def test_idle_gpus_are_named(amnesic, slurm):
    slurm(SLURM_GPUS_ON_NODE=4)
    assert "0 of the 4 GPUs that SLURM allotted" in amnesic("test", {"eraser.method": "mean"}).err


def test_a_live_scratch_folder_is_spared_and_a_killed_runs_is_not(tmp_path):
    (tmp_path / "scrubbing-killed").mkdir()
    with inventory.scratch_folder(tmp_path) as scratch:
        assert list(inventory.clear(tmp_path)) == [scratch.name]
        assert list(tmp_path.glob("scrubbing-*")) == [scratch]
    assert not scratch.exists()
