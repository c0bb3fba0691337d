"""A model with an adapter, or a compiled one, is studied as its caller would run it."""

from copy import deepcopy

import peft
import pytest
import torch
import transformers

from lightning_amnesic import Eraser, erasing
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.loading import weights
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.sites import HEAD
from tests import tiny

pytestmark = pytest.mark.filterwarnings(
    "ignore:fan_in_fan_out", "ignore:Could not find a config", "ignore:.*(tie_word|save_embedding_layers)"
)
IDS = torch.arange(100, 109)[None]


def lora(targets, **more):
    return peft.LoraConfig(target_modules=targets, init_lora_weights=False, **more)


def adapted(base, settings):
    torch.manual_seed(1)
    return peft.get_peft_model(base, settings).eval()


def our_logits(model, precision="float32", **given):
    backbone = Backbone(ModelSpec(model, tokenizer=tiny.tokenizer(), **given), precision).load()
    with torch.no_grad():
        return backbone.readout(backbone.run(Passes.of([Pass.whole(IDS[0].numpy())]))[HEAD]).logits


@torch.no_grad()
def own_logits(model):
    return model(input_ids=IDS).logits[0].float()


def tied():
    return tiny.model("llama", tie_word_embeddings=True)


@pytest.mark.parametrize(
    "settings",
    [
        lora(["lm_head"]),
        lora(["embed_tokens"]),
        lora(["q_proj", "lm_head"], use_dora=True),
        lora(["q_proj"], modules_to_save=["lm_head"]),
    ],
    ids=["head", "embeddings", "dora", "retrained head"],
)
def test_an_adapter_on_tied_weights_gives_pefts_logits_and_changes_no_weight(settings, tmp_path):
    model = adapted(tied(), settings)
    before, expected = deepcopy(model.state_dict()), own_logits(model)
    result = tiny.study(model, out=tmp_path / "out")
    assert result.conditions["vanilla"].log_likelihood == pytest.approx(tiny.log_likelihood(model), abs=1e-4)
    for _ in range(2):
        with erasing(model, tmp_path / "out", tiny.tokenizer()):
            assert tiny.log_likelihood(model) == pytest.approx(result.conditions["amnesic"].log_likelihood, abs=1e-4)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    base, adapter = tiny.saved(tmp_path / "base", tied()), tiny.saved(tmp_path / "adapter", model)
    torch.testing.assert_close(our_logits(base, adapter=adapter), expected, atol=1e-4, rtol=0)


def test_an_eraser_knows_its_model_when_the_adapter_sums_over_a_weight(tmp_path):
    model = adapted(tiny.model(), lora(["c_attn"], use_dora=True))
    result = tiny.study(model, layer=1, out=tmp_path)
    with erasing(model, tmp_path, tiny.tokenizer()):
        assert tiny.log_likelihood(model) == pytest.approx(result.conditions["amnesic"].log_likelihood, abs=1e-4)


def test_an_exported_model_keeps_an_adapter_on_its_tied_head(amnesic):
    base = tiny.saved("base", tied(), tiny.tokenizer())
    model = adapted(transformers.AutoModelForCausalLM.from_pretrained(base), lora(["lm_head", "v_proj"]))
    tiny.study(tiny.saved("adapter", model), method="mean", out="run")
    amnesic("export", {"out": "exported"}, "run")
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, args: Eraser.load("run")(args[0])):
        expected = own_logits(model)
    exported = transformers.AutoModelForCausalLM.from_pretrained("exported")
    torch.testing.assert_close(own_logits(exported), expected, atol=1e-4, rtol=0)


def test_a_small_adapter_on_weights_in_bfloat16_keeps_its_whole_effect(monkeypatch):
    monkeypatch.setattr(weights, "_LARGE", 0)  # so that the weights stay in 16 bits, as a large model's do
    model = adapted(tiny.model("llama").bfloat16(), lora(["q_proj", "v_proj", "down_proj"], lora_alpha=0.02))
    wide = deepcopy(model).float()
    with wide.disable_adapter():
        without = own_logits(wide)
    effect = own_logits(wide) - without
    assert (our_logits(model) - without - effect).norm() < 0.01 * effect.norm()


def test_an_adapter_from_add_adapter_is_not_passed_over_in_bfloat16():
    model = tiny.model("bert", "MaskedLM")
    without = own_logits(model)
    torch.manual_seed(1)
    model.add_adapter(lora(["value"], lora_alpha=2))
    expected = own_logits(model.eval())
    assert (our_logits(model, "bfloat16") - expected).norm() < 0.4 * (expected - without).norm()
    torch.testing.assert_close(our_logits(model), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("merged", [False, True])
def test_an_adapter_that_is_switched_off_stays_off(merged):
    model = adapted(tiny.model("llama"), lora(["q_proj", "v_proj"], modules_to_save=["lm_head"]))
    if merged:
        model.merge_adapter()
    before = deepcopy(model.state_dict())
    with model.disable_adapter():
        torch.testing.assert_close(our_logits(model), own_logits(tiny.model("llama")), atol=1e-4, rtol=0)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_an_eraser_serves_whether_its_adapter_is_merged_or_not(tmp_path):
    model = adapted(tiny.model(), lora(["c_attn"]))
    result = tiny.study(model, layer=1, out=tmp_path)
    with erasing(plain := model.merge_and_unload(), tmp_path, tiny.tokenizer()):
        assert tiny.log_likelihood(plain) == pytest.approx(result.conditions["amnesic"].log_likelihood, abs=1e-4)


@pytest.mark.parametrize("more", [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}])
def test_an_adapter_that_adds_a_token_loads_as_in_peft(more, tmp_path):
    base, reader = tiny.saved(tmp_path / "base", tiny.model("llama"), tiny.tokenizer()), tiny.tokenizer()
    reader.add_tokens(["the "])
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(len(reader), mean_resizing=False)
    adapter = tiny.saved(tmp_path / "adapter", adapted(model, lora(["q_proj"], task_type="CAUSAL_LM", **more)), reader)
    backbone, ids = Backbone(adapter).load(), torch.tensor([[100, len(reader) - 1, 101]])
    with torch.no_grad():
        found = backbone.readout(backbone.run(Passes.of([Pass.whole(ids[0].numpy())]))[HEAD]).logits
        expected = peft.AutoPeftModelForCausalLM.from_pretrained(adapter)(ids).logits[0]
    assert backbone.vocabulary == len(reader)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def _whole(model):
    return torch.compile(model, backend="eager")


def _forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


def _one_block(model):
    model.transformer.h[0] = torch.compile(model.transformer.h[0], backend="eager")
    return model


@pytest.mark.parametrize("compiled", [_whole, _forward, _one_block])
def test_a_compiled_model_is_studied_and_erased_as_the_plain_one(compiled, tmp_path):
    expected, model = tiny.study(tiny.model(), layer=1, out=tmp_path), compiled(tiny.model())
    before = own_logits(model)
    with erasing(plain := tiny.model(), tmp_path, tiny.tokenizer()), erasing(model, tmp_path, tiny.tokenizer()):
        torch.testing.assert_close(own_logits(model), own_logits(plain))
        assert not torch.allclose(own_logits(model), before)
    torch.testing.assert_close(own_logits(model), before)
    assert tiny.study(model, layer=1).conditions == expected.conditions
