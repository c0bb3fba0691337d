"""Every kind of study gives the CPU's figures on a GPU."""

import json
import math
from pathlib import Path

import pytest
import torch

from lightning_amnesic import Eraser, load_result
from lightning_amnesic.__main__ import main
from tests.stored.releases import cases
from tests.support import finish, flags, start

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


def test_the_check_passes_on_one_gpu(amnesic):
    amnesic("check", {"out": "out"}, "--config", "trainer/gpu")
    (folder,) = Path("out").iterdir()
    used = [load_result(folder / side / "inlp").hardware["device"] for side in ("devices", "cpu")]
    assert used[0] == torch.cuda.get_device_name() != used[1]


def test_the_check_passes_on_every_gpu_with_nccl():
    assert "tokens/s" in finish(start(["check", "--config", "trainer/multi-gpu", "--speed"]))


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


# What the check lacks: the other controls, a classifier at an inner layer, and one of words with a wide head.
@pytest.mark.parametrize("case", ["run", "texts-by-word", "words"])
def test_a_pretrained_model_gives_the_cpus_figures(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases.prepare(case)
    assert on("gpu", cases.arguments(case)) == pytest.approx(on("cpu", cases.arguments(case)), abs=0.01)
    ours, theirs = Eraser.load("run-gpu"), Eraser.load("run-cpu")
    assert (ours.rank, ours.origin) == (theirs.rank, theirs.origin)
