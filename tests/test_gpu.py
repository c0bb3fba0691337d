"""Every kind of study gives the CPU's figures on a GPU."""

import json
import math
from pathlib import Path

import pytest
import torch

from lightning_amnesic import Eraser
from lightning_amnesic.__main__ import main
from tests.releases import cases
from tests.support import flags

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


CHOICE = {"data.property": "feats:Number@NOUN", "data.dev": "sample-agreement", "data.dev_property": "number"}
CHOICE |= {"data.score_at": "verb", "data.foil": "wrong", "eraser.rounds": 2, "interventions": ["swap"]}


def figures(content, path=""):
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from figures(value, f"{path}/{key}")
    elif any(part in path for part in ("/conditions/", "/metrics/", "/recovery/", "/audit/left", "/outcome")):
        yield path, math.log(content) if "perplexity" in path else content  # in nats, like the rest


def on(device, arguments):
    out = Path(f"{arguments[0]}-{device}")
    places = {"trainer.accelerator": device, "trainer.devices": 1, "data.cache_dir": f"cache-{device}", "out": out}
    assert main([*arguments, *flags(places)]) == 0
    (file,) = [*out.glob("results.json"), *out.glob("metrics.json")]
    content = json.loads(file.read_text())
    assert (torch.cuda.get_device_name() in content["hardware"].values()) == (device == "gpu")
    return dict(figures(content))


@pytest.mark.parametrize("case", cases.CASES)
def test_a_study_gives_the_cpus_figures(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases.prepare(case)
    commands = [cases.arguments(case)]
    if commands[0][0] == "fit":
        commands += [
            [name, "--ckpt_path", "fit-gpu/checkpoints/last.ckpt", "--trainer.logger=false"]
            for name in ("validate", "test", "predict")
        ]
    for arguments in commands:
        assert on("gpu", arguments) == pytest.approx(on("cpu", arguments), abs=0.01)
    for path in Path(f"{commands[0][0]}-gpu").glob("eraser.safetensors"):
        ours, theirs = Eraser.load(path), Eraser.load(f"{commands[0][0]}-cpu")
        assert (ours.rank, ours.origin) == (theirs.rank, theirs.origin)


@pytest.mark.parametrize("case", ["run", "causal"])
@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("layers", {"positions": ["subject", "scored", "all"]}),
        ("run", {"data.edit_at": "scored"}),
        ("run", {"data.corpus": "sample-agreement", "data.property": "number", "model.layer": 1}),
    ],
)
def test_a_choice_gives_the_cpus_figures(case, command, settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases.prepare(case)
    model = {"model.backbone": "causal"} if case == "causal" else {}
    arguments = [command, *flags({**cases.COMMON, **cases.STUDY, **model, **CHOICE, **settings})]
    # One of the 80 items may fall either way.
    assert on("gpu", arguments) == pytest.approx(on("cpu", arguments), abs=0.013)
