"""Every command on simulated GPUs, with budgets on what would make a real one slow."""

import json
import statistics
import sys

import pytest

from lightning_amnesic import load_result
from lightning_amnesic.__main__ import _WITHOUT_TRAINER, COMMANDS
from lightning_amnesic.cli.check.cases import CASES
from tests import tiny
from tests.models.test_placement import figures, spread
from tests.runtime.simulated.machine import NAME
from tests.studies.test_replies import prompts
from tests.support import ROOT, SHARED, TINY_BERT, finish, flags, free_port, large_but, start

# One of each command. `test_the_whole_check` has the rest of `run`'s cases.
EVERY_COMMAND = ["labels", "fit", "validate", "test", "predict"]
SOME = {
    1: [*EVERY_COMMAND, "map", "classifier", "heads", "scan", "similarity"],
    2: [*EVERY_COMMAND, "layers", "leace", "held", "scrub", "heads", "scan"],
}
ON_GPU = {"trainer.accelerator": "gpu", "trainer.logger": False, "trainer.enable_progress_bar": False, "figures": []}
# The two-layer BERT has this shape once in each block, and nothing else has it.
FEED_FORWARD, BLOCKS = "128x512", 2


def simulated(folder, ranks, *commands, gpus=None):
    """What the ranks printed, and for each command each rank's exit code and counters."""
    lines = [[*line, "--trainer.devices", str(ranks)] for line in commands]
    process = start(
        [gpus or ranks, folder, json.dumps(lines)],
        [sys.executable, "-m", "tests.runtime.simulated"],
        folder,
        PYTHONPATH=ROOT,
        MASTER_PORT=free_port(),
        AMNESIC_CACHE_DIR=folder / "cache",
    )
    output = finish(process, seconds=3000)
    return output, [
        [json.loads((folder / f"{i}-{r}.json").read_text()) for r in range(ranks)] for i in range(len(lines))
    ]


def assert_within_budgets(counters, vocabulary, batch_size):
    assert counters["code"] == 0
    assert counters["sent"][FEED_FORWARD] == BLOCKS
    assert FEED_FORWARD not in counters["broadcast"]
    assert 0 < sum(counters["syncs"].values()) < 300, counters["syncs"]
    assert 0 < len(counters["attention"]) < 20
    batches = [size for table, size in counters["batches"] if table == vocabulary]
    assert 0.75 * batch_size <= statistics.median(batches) <= 1.05 * batch_size
    in_rows = sum(calls for shape, calls in counters["attention"].items() if "x128x" in shape or "x256x" in shape)
    assert len(batches) * BLOCKS <= in_rows <= (len(batches) + 3) * BLOCKS  # three passes are the self-check's
    assert sum(counters["copies_back"].values()) < 1000, counters["copies_back"]


def vocabulary_of(model):
    from transformers import AutoConfig

    return AutoConfig.from_pretrained(model).vocab_size


def test_some_hold_every_command():
    for names in SOME.values():
        assert {CASES[name].command for name in names} == set(COMMANDS) - {*_WITHOUT_TRAINER, "check"}


@pytest.mark.parametrize("ranks", large_but([1, 2], 1))
def test_every_command_gives_the_cpus_figures_and_a_default_study_keeps_its_budgets(small_bert, tmp_path, ranks):
    study = {**ON_GPU, "model.backbone": small_bert, "data.batch_size": 3000, "data.masked": False, "out": "out"}
    study |= {"trainer.max_epochs": 1, "data.max_eval_tokens": 1000, "eraser.max_rounds": 3 if ranks == 1 else 200}
    commands = [["check", *flags({"trainer.accelerator": "gpu", "only": SOME[ranks]})], ["run", *flags(study)]]
    if ranks == 1:  # among several, a rank that raises ends the job
        commands.append(["planted", "run", *flags(study | {"eraser.method": "mean", "controls": [], "out": "other"})])
    output, (checked, studied, *planted) = simulated(tmp_path, ranks, *commands)
    assert checked[0]["code"] == 0, output
    assert f"{len(SOME[ranks])} ok." in output
    assert load_result(tmp_path / "out").hardware["device"] == NAME
    for counters in studied:
        assert_within_budgets(counters, vocabulary_of(small_bert), 3000)
        assert bool(counters["broadcast"]) == (ranks > 1)
    for (counters,) in planted:
        assert "Expected all tensors to be on the same device" in counters["code"]


def test_a_model_across_two_devices_gives_the_figures_of_the_whole(amnesic, tmp_path):
    model = tiny.saved(tmp_path / "model", tiny.model("llama"), tiny.tokenizer())
    prompts().to_csv("prompts.csv")
    common = {**ON_GPU, "model.backbone": model, "data.max_train_tokens": 600, "data.max_eval_tokens": 100}
    common |= {"eraser.method": "leace", "audit": False, "max_control_seeds": 4, "trainer.max_epochs": 1}
    replies = {"data.train": "prompts.csv", "data.property": "mood", "data.pair": "pair", "max_new_tokens": 3}
    studies = [
        ("run", {"controls": ["rand", "selectivity"]}),
        ("run", {"controls": ["rand", "selectivity"], "model.layer": 0}),
        ("run", {**replies, "controls": [], "model.layer": 1, "judge": "tests.studies.test_replies.vowels"}),
        ("layers", {"controls": [], "interventions": ["swap"], "recovery": True}),
        ("layers", {**replies, "judge": None, "controls": [], "parts": ["heads", "mlp"], "data.edit_at": "scored"}),
    ]
    split = {"model.device_map": spread(0, 1)}
    lines = [[name, *flags(common | own | split | {"out": f"split-{i}"})] for i, (name, own) in enumerate(studies)]
    output, counters = simulated(tmp_path, 1, *lines, gpus=2)
    assert [each["code"] for (each,) in counters] == [0] * len(studies), output
    for i, (name, own) in enumerate(studies):
        amnesic(name, common | own | {"trainer.accelerator": "cpu", "out": f"whole-{i}"})
        ours, theirs = (load_result(f"{side}-{i}") for side in ("split", "whole"))
        for one, other in zip(ours.layers, theirs.layers, strict=True) if name == "layers" else [(ours, theirs)]:
            assert figures(one) == pytest.approx(figures(other), abs=1e-3)


@pytest.mark.large
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_whole_check(tmp_path, ranks):
    output, _ = simulated(tmp_path, ranks, ["check", "--config", "trainer/multi-gpu"])
    assert f"{len(CASES)} ok." in output


@pytest.mark.large
@pytest.mark.skipif(not SHARED.exists(), reason="the treebank is not here")
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_study_on_the_whole_treebank_keeps_its_budgets(tmp_path, ranks):
    study = {**ON_GPU, "model.backbone": TINY_BERT, "data.corpus": "ud-english-ewt", "data.root": SHARED}
    study["data.masked"] = False  # a masked study takes a small sample
    for counters in simulated(tmp_path, ranks, ["run", "--config", "trainer/gpu", *flags(study)])[1][0]:
        assert_within_budgets(counters, vocabulary_of(TINY_BERT), 16384)


@pytest.mark.large
def test_a_causal_model_gets_bfloat16_only_if_it_bears_it(tmp_path):
    models = {"distilbert/distilgpt2": "bfloat16", "EleutherAI/pythia-70m": "float32"}
    study = {**ON_GPU, "eraser.method": "mean", "controls": [], "audit": False}
    study |= {"data.max_train_tokens": 300, "data.max_eval_tokens": 50}
    simulated(tmp_path, 1, *(["run", *flags(study | {"model.backbone": name, "out": models[name]})] for name in models))
    assert [load_result(tmp_path / precision).precision for precision in models.values()] == list(models.values())


@pytest.mark.large
def test_a_model_that_pads_gets_full_batches_too(tmp_path):
    model = tiny.saved(tmp_path / "model", tiny.model("phi"), tiny.tokenizer())
    study = {**ON_GPU, "model.backbone": model, "eraser.method": "mean", "controls": [], "model.layer": 1}
    _, ((counters,),) = simulated(tmp_path, 1, ["run", *flags(study)])
    assert statistics.median(size for _, size in counters["batches"]) >= 0.75 * 4096
    assert len(counters["attention"]) < 20
