"""What keeps a large model's study small gives the plain answer, and what cannot fit is refused."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from lightning_amnesic import AmnesicError
from lightning_amnesic.lightning.recovery import in_groups
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.sites import HEAD
from tests import tiny
from tests.models import families
from tests.support import results


@pytest.fixture
def every_model_is_large(monkeypatch):
    return lambda: monkeypatch.setattr("lightning_amnesic.models.loading.weights._LARGE", 0)


@pytest.mark.parametrize("family", ["gpt2:CausalLM", "mixtral:CausalLM", "bert:MaskedLM"])
def test_weights_held_in_16_bits_compute_as_their_float32_copy(family, every_model_is_large):
    every_model_is_large()
    model = families.tiny(family).to(torch.bfloat16)
    backbone = Backbone(ModelSpec(model, tokenizer=families.tokenizer())).load()
    families.compare(backbone, model.float())
    assert {weight.dtype for weight in backbone.model.parameters()} == {torch.bfloat16}


@pytest.mark.parametrize("layer", [1, "head"])
def test_a_study_and_its_fine_tuning_are_the_same_either_way(layer, every_model_is_large, tmp_path):
    folder = tiny.saved(tmp_path / "model", tiny.model("llama").to(torch.bfloat16), tiny.tokenizer())
    settings = {"layer": layer, "controls": ["selectivity"], "method": "inlp", "probe": "ridge", "rounds": 1}
    wide = tiny.study(folder, **settings)
    every_model_is_large()
    narrow = tiny.study(folder, cache_dir=str(tmp_path / "cache"), **settings)
    for name, condition in wide.conditions.items():
        assert narrow.conditions[name].log_likelihood == pytest.approx(condition.log_likelihood, abs=1e-4)
    assert narrow.curves == wide.curves


def test_weights_stay_as_stored_if_that_precision_is_asked_for_and_are_never_rounded(tmp_path):
    folder = tiny.saved(tmp_path, tiny.model("llama").to(torch.bfloat16), tiny.tokenizer())
    held = {each: Backbone(folder, each).load() for each in ("auto", "bfloat16", "float16")}
    assert [each.model.dtype for each in held.values()] == [torch.float32, torch.bfloat16, torch.float32]
    assert len({each.digest(HEAD) for each in held.values()}) == 1
    assert held["bfloat16"].readout(torch.ones(1, 16, dtype=torch.bfloat16)).logits.dtype == torch.float32
    found = tiny.study(folder, precision="bfloat16", layer=1, controls=["selectivity"]).conditions["vanilla"]
    assert found.log_likelihood == pytest.approx(tiny.log_likelihood(held["auto"].model), abs=0.05)


def test_weights_that_cannot_fit_are_refused_unread(tmp_path):
    config = tiny.model("llama").config
    config.update({"intermediate_size": 10**11})
    with pytest.raises(AmnesicError, match=r"need 38,400.0 GB, and cpu has .* free"):
        Backbone(tiny.saved(tmp_path, config, tiny.tokenizer())).load()


def test_a_study_is_refused_before_encoding_if_its_memory_or_its_disk_is_lacking(amnesic, monkeypatch):
    settings = {"data.cache_dir": "cache", "eraser.method": "mean", "controls": [], "audit": False, "out": "out"}
    with monkeypatch.context() as patch:
        patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=6_000_000))
        assert "states and statistics need" in amnesic("run", settings, code=2).error
    free = SimpleNamespace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: free)
    assert "move --data.cache_dir" in amnesic("run", settings, code=2).error
    assert not list(Path("cache").rglob("*.safetensors"))
    free.free = 10**9
    amnesic("run", settings)
    size = sum(path.stat().st_size for path in Path("cache").rglob("*.safetensors"))
    for share, code in ((0.98, 2), (1, 0)):
        free.free = share * size
        amnesic("run", settings | {"data.cache_dir": "other", "out": "again"}, code=code)


def test_the_recovery_matrix_is_bounded_and_the_same_in_groups(amnesic, monkeypatch):
    groups = in_groups(range(33), 4096)
    assert sum(map(len, groups)) == len({pair for group in groups for pair in group}) == 33 + 33 * 34 // 2
    assert max(map(len, groups)) * 8 * 4096**2 < 10**9
    settings = {"eraser.method": "mean", "controls": [], "audit": False, "data.max_train_tokens": 900}
    amnesic("layers", settings | {"out": "whole"})
    monkeypatch.setattr("lightning_amnesic.lightning.recovery._MOST_BYTES", 800_000)
    amnesic("layers", settings | {"out": "parts"})
    assert len(list(Path("parts/steps").glob("recovery-*"))) == 5
    assert results("parts")["recovery"] == results("whole")["recovery"]
