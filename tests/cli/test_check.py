"""`amnesic check` passes rounding, and nothing more."""

import json
import math
import os
import re
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers

from lightning_amnesic import load_result
from lightning_amnesic.__main__ import _WITHOUT_TRAINER, COMMANDS
from lightning_amnesic.cli.check import cases, speed
from lightning_amnesic.cli.check.differences import largest
from lightning_amnesic.cli.check.sides import Sides
from lightning_amnesic.edits.projection import Projection
from lightning_amnesic.lightning.interventions import BatchScorer
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from tests.support import ROOT, finish, flags, free_port, large_but, start

CPU = {"trainer.accelerator": "cpu"}
NO_ERASURE = ["heads", "scan"]
FLOAT32 = [name for name, case in cases.CASES.items() if case.precision == "float32"]


def verdicts(output):
    return dict(re.findall(r"(?m)^(\S+(?: b?float\d+)?) +(ok|MISMATCH|FAILED|skipped) ", output))


@pytest.fixture
def plant(monkeypatch):
    """Passes what a method returns through `change`, on the devices' side only."""

    def planted(owner, name, change):
        on_devices, method = Sides.on_devices, getattr(owner, name)

        def faulty(*arguments):
            with monkeypatch.context() as patch:
                patch.setattr(owner, name, lambda *given, **named: change(method(*given, **named), *given))
                return on_devices(*arguments)

        monkeypatch.setattr(Sides, "on_devices", faulty)

    return planted


@pytest.fixture
def native_bfloat16(monkeypatch):
    monkeypatch.setattr("lightning_amnesic.cli.check.command.has_native_bfloat16", lambda _: True)


def rounded(vectors, *_):
    """Off by several units in float32's last place."""
    generator = torch.Generator().manual_seed(0)
    return {site: x * (1 + 5e-7 * torch.randn(x.shape, generator=generator)).to(x.dtype) for site, x in vectors.items()}


def halved(coordinates, *_):
    return coordinates / 2


def test_every_command_with_a_trainer_is_compared():
    assert {case.command for case in cases.CASES.values()} == set(COMMANDS) - {*_WITHOUT_TRAINER, "check"}
    assert list(cases.chosen(["test", "map"])) == ["map", "fit", "test"]


def test_rounding_passes_quietly_and_leaves_nothing_behind(amnesic, plant, tmp_path, monkeypatch):
    monkeypatch.setenv("AMNESIC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("lightning_amnesic.cli.check.command.has_native_bfloat16", lambda _: False)
    plant(Backbone, "run", rounded)
    said = amnesic("check", {"only": ["labels", "bert-bfloat16"]}, "--config", "trainer/cpu")
    assert verdicts(said.out) == {"labels": "ok", "bert-bfloat16": "skipped"}
    assert float(re.search(r"ok +(\S+) \(limit", said.out)[1]) > 0  # so the sides share no vectors
    assert version("torch") in said.out
    assert "Verdict" not in said.out
    assert said.err == ""
    assert [path for path in tmp_path.iterdir() if "torchinductor" not in path.name] == []


def test_a_fault_is_a_mismatch_and_is_kept(amnesic, plant):
    plant(Projection, "coordinates", halved)
    said = amnesic("check", {**CPU, "only": ["labels"], "out": "out", "data.batch_size": 999}, code=1)
    assert verdicts(said.out) == {"labels": "MISMATCH"}
    (folder,) = Path("out").iterdir()
    assert (folder / "check.txt").read_text() == said.out
    assert load_result(folder / "devices" / "labels").settings["data.batch_size"] == 999


def test_a_study_that_raises_is_named_and_the_rest_go_on(amnesic, plant):
    plant(StudyData, "encode", lambda *_: torch.ones(2) @ torch.ones(3))
    said = amnesic("check", {**CPU, "only": ["labels", "test"]}, code=1)
    assert verdicts(said.out) == {"labels": "FAILED", "fit": "FAILED", "test": "skipped"}
    assert re.search(r"labels +FAILED +on rank 0 \(cpu\): RuntimeError at \S+\.py:\d+: inconsistent", said.out)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"only": ["lease"]}, "Did you mean 'leace'?"),
        ({"only": []}, "--only is empty"),
        ({"data.batch_size": 0}, "Give 1 or more"),
        ({"trainer.precision": "64-true"}, "Use 32-true"),
    ],
)
def test_bad_flags_are_refused_before_any_study(amnesic, settings, error):
    assert error in amnesic("check", CPU | settings, code=2).error


@pytest.mark.parametrize(
    ("change", "passed"),
    [
        ({"kl": 0.5005, "accuracy": 0.52}, True),
        ({"kl": 0.502}, False),
        ({"kl": math.nan}, False),
        ({"kl": None}, False),
        ({"margin": 0.0}, False),
        ({"accuracy": 0.53}, False),
        ({"directions": 4}, False),
    ],
)
def test_the_limits(tmp_path, change, passed):
    expected = {"directions": 3, "accuracy": 0.5, "kl": 0.5}
    for side, metrics in (("cpu", expected), ("devices", expected | change)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "metrics.json").write_text(json.dumps({"tokens": {"eval": 100}, "metrics": metrics}))
    difference = largest(tmp_path / "devices", tmp_path / "cpu", "float32")
    assert difference.passed == passed
    assert difference.figure.removeprefix("metrics/") in change


@pytest.mark.large
@pytest.mark.usefixtures("native_bfloat16")
def test_every_study_passes_rounding(amnesic, plant):
    plant(Backbone, "run", rounded)
    assert verdicts(amnesic("check", CPU).out) == dict.fromkeys(cases.CASES, "ok")


@pytest.mark.large
@pytest.mark.usefixtures("native_bfloat16")
def test_every_study_sees_an_erasure_that_goes_half_way(amnesic, plant):
    plant(Projection, "coordinates", halved)
    erasing = [name for name in cases.CASES if name not in NO_ERASURE]
    assert verdicts(amnesic("check", CPU | {"only": erasing}, code=1).out) == dict.fromkeys(erasing, "MISMATCH")


@pytest.mark.large
def test_the_other_studies_see_a_wrong_edited_output(amnesic, plant):
    plant(BatchScorer, "_outputs", lambda outputs, *_: Outputs(lambda: outputs.logits / 2, None))
    assert verdicts(amnesic("check", CPU | {"only": NO_ERASURE}, code=1).out) == dict.fromkeys(NO_ERASURE, "MISMATCH")


@pytest.mark.parametrize("size", large_but(["tiny", "full"], "tiny"))
def test_speed_holds_the_vectors_to_the_baselines(amnesic, monkeypatch, size):
    call = Backbone.run
    if size == "tiny":
        shape = {"hidden_size": 24, "num_hidden_layers": 1, "vocab_size": 6000}
        configs = {name: partial(getattr(transformers, name), **shape) for name in ("BertConfig", "GPT2Config")}
        models = {name: getattr(transformers, name) for name in ("BertForMaskedLM", "GPT2LMHeadModel")}
        monkeypatch.setattr(speed, "transformers", SimpleNamespace(**configs, **models))

    def off_in_gpt2(backbone, *arguments, **named):
        return {site: x * (1 + 1e-3 * backbone.causal) for site, x in call(backbone, *arguments, **named).items()}

    monkeypatch.setattr(Backbone, "run", off_in_gpt2)
    monkeypatch.setattr(speed, "_CPU_WORDS", 100)
    monkeypatch.setattr(speed, "has_native_bfloat16", lambda _: True)
    said = amnesic("check", {**CPU, "only": []}, "--speed", code=1).out
    names = [f"{model} {precision}" for model in ("bert-base", "gpt2") for precision in ("float32", "bfloat16")]
    assert verdicts(said) == dict.fromkeys(names, "ok") | {"gpt2 float32": "MISMATCH"}
    assert said.count("tokens/s") == len(names)


def script(folder, first_lines):
    """The command as a file, which Lightning's launcher runs again for each rank."""
    path = folder / "launch.py"
    path.write_text(f"import os, sys\n{first_lines}\nfrom lightning_amnesic.__main__ import main\nsys.exit(main())\n")
    return [sys.executable, path]


@pytest.mark.large
def test_two_ranks_started_by_lightning_without_wandb_and_datasets(tmp_path):
    command = script(tmp_path, "sys.modules.update(wandb=None, datasets=None, sentence_transformers=None)")
    arguments = ["check", "--config", "trainer/multi-gpu", *flags({**CPU, "trainer.devices": 2, "out": "out"})]
    output = finish(start(arguments, command, tmp_path, PYTHONPATH=ROOT, HF_HUB_OFFLINE=1))
    assert {name: verdicts(output)[name] for name in FLOAT32} == dict.fromkeys(FLOAT32, "ok") | {
        "similarity": "skipped"
    }
    (folder,) = (tmp_path / "out").iterdir()
    assert [load_result(folder / side / "leace").hardware["ranks"] for side in ("devices", "cpu")] == [2, 1]


@pytest.mark.large
@pytest.mark.parametrize(("fault", "verdict"), [("x", "MISMATCH"), ("1 / 0", "FAILED")])
def test_a_fault_on_the_second_rank_alone(tmp_path, fault, verdict):
    planted = "from lightning_amnesic.edits.projection import Projection\n"
    planted += f"if os.environ.get('LOCAL_RANK'): Projection.forward = lambda _, x, *y: {fault}"
    arguments = ["check", *flags({**CPU, "trainer.devices": 2, "only": ["leace"]})]
    process = start(arguments, script(tmp_path, planted), tmp_path, PYTHONPATH=ROOT, TMPDIR=tmp_path)
    output = process.communicate(timeout=400)[0]
    assert process.returncode in ((1,) if verdict == "MISMATCH" else (1, -9))  # Lightning may kill the first rank
    assert verdicts(output) == {"leace": verdict}
    assert verdict == "MISMATCH" or "on rank 1 (cpu): ZeroDivisionError" in output


@pytest.mark.large
@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_nodes_that_share_no_folder(tmp_path, launcher):
    settings = {**CPU, "trainer.devices": 1, "only": ["leace", "predict"], "out": "out"}
    arguments, port, started = ["check", "--config", "trainer/multi-node", *flags(settings)], free_port(), []
    for rank in range(2):
        (node := tmp_path / str(rank)).mkdir()
        command, job = [sys.executable], {"TMPDIR": node, "PYTHONPATH": ROOT}
        if launcher == "torchrun":
            command += ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}", f"--master-port={port}"]
            command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
        else:
            job |= {"SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 1, "SLURM_NNODES": 2, "SLURM_JOB_ID": 7}
            job |= {"SLURM_JOB_NAME": "amnesic", "SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": port}
            job |= {"SLURM_PROCID": rank, "SLURM_NODEID": rank, "SLURM_LOCALID": 0}
        started.append(start(arguments, [*command, "-m", "lightning_amnesic"], node, **job))
    output = finish(*started)
    assert verdicts(output) == dict.fromkeys(["leace", "fit", "predict"], "ok")
    assert "rank 1: cpu" in output
    assert "out" in set(os.listdir(tmp_path / "0")) - set(os.listdir(tmp_path / "1"))
