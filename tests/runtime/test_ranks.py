"""Several real processes, on gloo, give one process's answer."""

import csv
import json
import sys

import pytest
import torch

from lightning_amnesic import Eraser, load_result
from lightning_amnesic.__main__ import main
from lightning_amnesic.models.sites import Site
from tests.support import finish, flags, free_port, large_but, start, wandb_records

# 3,000 training tokens are two uneven shards and 1,000 evaluation tokens are one, so a third rank has nothing at all.
STUDIES = {
    "leace": {"eraser.method": "leace", "controls": ["rand", "matched"], "interventions": ["scrub"]},
    "held": {"eraser.method": "leace", "controls": ["rand"], "interventions": ["swap"], "control_seeds": 1}
    | {"data.hold": ["feats:Number"]},
    "svm": {"eraser.rounds": 4, "controls": ["rand", "leace", "selectivity"]},
    "sgd": {"eraser.probe": "sgd", "eraser.rounds": 2, "controls": ["selectivity"], "model.layer": 1},
}
# Iterative solvers carry rounding differences further than one sum does.
TOLERANCES = {"leace": (1e-3, 0.001), "held": (1e-3, 0.001), "svm": (1e-2, 0.005), "sgd": (1e-2, 0.005)}
SLURM_JOB = {"SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 2, "SLURM_NNODES": 1, "SLURM_NODEID": 0, "SLURM_JOB_ID": 7}
SLURM_JOB |= {"SLURM_JOB_NAME": "amnesic", "SLURM_NODELIST": "127.0.0.1"}


def arguments(quick, out, **settings):
    return ["run", *flags({**quick, "figures": [], "each": STUDIES, "out": out, **settings})]


@pytest.fixture(scope="module")
def alone(quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    assert main(arguments(quick, out)) == 0
    return out


def assert_same_findings(ours, theirs, tolerance):
    assert ours.directions == theirs.directions
    assert ours.probe.before == pytest.approx(theirs.probe.before, abs=tolerance + 1e-9)
    assert ours.audit.left == pytest.approx(theirs.audit.left, abs=0.005)
    if theirs.holding:
        assert ours.holding.audit.left == pytest.approx(theirs.holding.audit.left, abs=0.005)
    assert ours.conditions.keys() == theirs.conditions.keys()
    for name, condition in theirs.conditions.items():
        assert ours.conditions[name].accuracy == pytest.approx(condition.accuracy, abs=tolerance + 1e-9), name


def assert_same_answer(out, alone, ranks, bound):
    for name, (vector_tolerance, tolerance) in TOLERANCES.items():
        ours, theirs = load_result(out / name), load_result(alone / name)
        assert ours.hardware["ranks"] == ranks
        assert ours.tokens == theirs.tokens
        assert_same_findings(ours, theirs, tolerance)
        _, data = bound()
        vectors = data.bound.fit_data(data.bound.drawn, Site.parse(ours.layer)).dev.vectors
        erased, expected = Eraser.load(out / name)(vectors), Eraser.load(alone / name)(vectors)
        assert (erased - expected).norm() / expected.norm() < vector_tolerance


# `tests/runtime/simulated` compares two ranks with one in less time.
@pytest.mark.large
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_started_by_lightning(quick, alone, bound, tmp_path, ranks):
    settings = {"trainer.devices": ranks, "trainer.logger": True, "data.cache_dir": tmp_path / "cache"}
    output = finish(start(arguments(quick, tmp_path / "out", **settings)))
    assert output.count("Verdict") == output.count("Report:") == 1  # one table, from the first rank alone
    assert sum(line.startswith(("LEACE, at", "INLP (")) for line in output.splitlines()) == len(STUDIES)
    assert_same_answer(tmp_path / "out", alone, ranks, bound)
    assert wandb_records(tmp_path / "out" / "svm")  # it requires exactly one run


@pytest.mark.large
def test_two_torchrun_nodes_that_share_no_folder(quick, alone, bound, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    settings = {"trainer.num_nodes": 2, "trainer.devices": 1, "trainer.strategy": "ddp", "data.cache_dir": "cache"}
    nodes = [tmp_path / name for name in ("first", "second")]
    started = []
    for rank, node in enumerate(nodes):
        node.mkdir()
        command = [*launcher, f"--node-rank={rank}", "-m", "lightning_amnesic"]
        started.append(start(arguments(quick, "out", **settings), command, cwd=node))
    finish(*started)
    assert_same_answer(nodes[0] / "out", alone, 2, bound)
    assert not (nodes[1] / "out").exists()
    first, second = ({path.name for path in (node / "cache").rglob("*-head.safetensors")} for node in nodes)
    assert first
    assert second
    assert not first & second


@pytest.mark.large
def test_the_other_commands_in_slurms_environment(quick, tmp_path, monkeypatch):
    """One pair of processes runs them all, since starting a process takes longer than any of them."""
    commands = {
        "layers": {"eraser.method": "mean", "figures": []},
        "labels": {"eraser.rounds": 3, "labels": ["NOUN", "DET"], "figures": []},
        "fit": {"eraser.rounds": 2},
        **{name: {"ckpt_path": "fit/checkpoints/last.ckpt"} for name in ("validate", "test", "predict")},
    }
    lines = [[name, *flags({**quick, **settings, "out": name})] for name, settings in commands.items()]
    choice = {
        "data.corpus": "sample-gender",
        "data.property": "gender",
        "data.score_at": "pronoun",
        "data.foil": "wrong",
    }
    choice |= {"positions": ["subject", "scored"], "layers": [1], "interventions": ["swap"], "recovery": False}
    lines.append(
        ["layers", *flags({**quick, **commands["layers"], **choice, "data.max_train_tokens": 500, "out": "map"})]
    )
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
    (tmp_path / "two" / "hpc_ckpt_1.ckpt").write_text("another job's, which Lightning would load")
    script = "import json, sys; from lightning_amnesic.__main__ import main; "
    script += "sys.exit(max(map(main, json.loads(sys.argv[1]))))"
    job = {**SLURM_JOB, "MASTER_PORT": free_port()}
    shared = [json.dumps([[*line, "--trainer.devices", "2"] for line in lines])]
    ranks = [
        start(shared, [sys.executable, "-c", script], tmp_path / "two", SLURM_PROCID=i, SLURM_LOCALID=i, **job)
        for i in range(2)
    ]
    finish(*ranks)
    monkeypatch.chdir(tmp_path / "one")
    assert [main(line) for line in lines] == [0] * len(lines)

    def both(path, read):
        return read(tmp_path / "two" / path), read(tmp_path / "one" / path)

    ours, theirs = both("layers", load_result)
    assert ours.hardware["ranks"] == 2
    assert ours.recovery.erased[0] == pytest.approx(theirs.recovery.erased[0], abs=0.002)
    labels = (result.labels.values() for result in both("labels", load_result))
    for pair in (*zip(ours.layers, theirs.layers, strict=True), *zip(*labels, strict=True)):
        assert_same_findings(*pair, 0.002)
    for ours, theirs in zip(*(result.layers for result in both("map", load_result)), strict=True):
        margins = [{name: condition.margin for name, condition in each.conditions.items()} for each in (ours, theirs)]
        assert margins[0] == pytest.approx(margins[1], abs=1e-4)
    for name in ("fit", "validate", "test"):
        ours, theirs = both(f"{name}/metrics.json", lambda path: json.loads(path.read_text())["metrics"])
        assert ours == pytest.approx(theirs, abs=0.005)
    ours, theirs = both("predict/predictions.csv", lambda path: list(csv.reader(path.read_text().splitlines())))
    assert [row[:7] for row in ours] == [row[:7] for row in theirs]


@pytest.mark.parametrize("launcher", large_but(["torchrun", "slurm"], "torchrun"))
def test_two_ranks_from_a_launcher_give_one_processs_figures(quick, tmp_path, launcher):
    settings = {**quick, "eraser.method": "leace", "controls": ["rand"], "figures": []}
    line, port = ["run", *flags({**settings, "trainer.devices": 2, "out": tmp_path / "two"})], free_port()
    if launcher == "torchrun":
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
        command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", "-m", "lightning_amnesic"]
        started = [start(line, command, tmp_path)]
    else:
        job = {**SLURM_JOB, "MASTER_PORT": port}
        started = [start(line, cwd=tmp_path, SLURM_PROCID=rank, SLURM_LOCALID=rank, **job) for rank in range(2)]
    assert finish(*started).count("Verdict:") == 1
    assert main(["run", *flags({**settings, "out": tmp_path / "one"})]) == 0
    ours, theirs = load_result(tmp_path / "two"), load_result(tmp_path / "one")
    assert (ours.hardware["ranks"], ours.tokens) == (2, theirs.tokens)
    assert_same_findings(ours, theirs, 0.001)


@pytest.mark.large
def test_slow_work_on_the_first_rank_outlasts_the_collectives_timeout():
    script = """
import datetime, sys, time, torch.distributed as d
from lightning_amnesic.runtime.ranks import Ranks
rank, port = map(int, sys.argv[1:])
store = d.TCPStore("127.0.0.1", port, 2, rank == 0)
d.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=datetime.timedelta(seconds=4))
print(Ranks(rank, 2).from_first(lambda: time.sleep(6) or b"fitted"))
d.destroy_process_group()
"""
    port = free_port()
    assert finish(*(start([rank, port], [sys.executable, "-c", script]) for rank in (0, 1))).count("b'fitted'") == 2


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("devices", [1, 2])
def test_gpus_give_the_cpus_answer(quick, alone, bound, tmp_path, devices):
    """As DDP even on one device, so that NCCL starts."""
    if torch.cuda.device_count() < devices:
        pytest.skip(f"there are fewer than {devices} CUDA devices")
    settings = {"trainer.accelerator": "gpu", "trainer.devices": devices, "trainer.strategy": "ddp"}
    finish(start(arguments(quick, tmp_path / "out", **settings, **{"data.cache_dir": tmp_path / "cache"})))
    for name in ("leace", "held", "svm"):  # SGD's path is too sensitive to the vectors' last bits
        assert_same_findings(load_result(tmp_path / "out" / name), load_result(alone / name), 0.01)
