"""Models that are spread over memory, disk and devices, or quantised, against the same model in one piece."""

import kernels
import peft
import pytest
import torch
import transformers

from lightning_amnesic import AmnesicError, Eraser, erasing
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.loading.files import reading
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.loading.weights import weights_digest
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.runtime.private.bitsandbytes import prevent_repacking
from tests import tiny
from tests.studies.test_replies import prompts, vowels
from tests.support import large_but
from tests.tasks import test_seq2seq, test_similarity, test_span

PROTOCOL = {"method": "inlp", "probe": "ridge", "rounds": 2, "controls": ["rand", "selectivity"]}
REPLIES = {"property": "mood", "pair": "pair", "judge": vowels, "max_new_tokens": 3, "strengths": [2]}


def spread(first, second):
    """A map for the two-block Llama."""
    early, late = "model.embed_tokens model.rotary_emb model.layers.0", "model.layers.1 model.norm lm_head"
    return dict.fromkeys(early.split(), first) | dict.fromkeys(late.split(), second)


def _is_figure(key, value):
    return isinstance(value, float) and key != "perplexity"  # which repeats the log-likelihood, on a scale of hundreds


def figures(result):
    by_name = {name: each.model_dump() for name, each in result.conditions.items()}
    return {(name, key): x for name, own in by_name.items() for key, x in own.items() if _is_figure(key, x)}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    model = tiny.model("llama", hidden_size=64, intermediate_size=64, initializer_range=0.1)
    return tiny.saved(tmp_path_factory.mktemp("llama"), model, tiny.tokenizer())


@pytest.mark.parametrize("places", large_but([("cpu", "disk"), ("disk", "cpu")], ("cpu", "disk")))
@pytest.mark.parametrize(
    "settings",
    [
        {"layer": "head", **PROTOCOL},
        {"layer": 1, **PROTOCOL},
        {"layer": "1.attention.1", "controls": ["rand"]},
        {"layer": 1, "train": prompts(), **REPLIES},
    ],
    ids=["head", "layer", "part", "replies"],
)
def test_a_model_that_is_partly_on_disk_gives_the_figures_of_the_whole(llama, places, settings, tmp_path):
    settings = settings | {"dev": settings.get("train")}
    whole = tiny.study(llama, **settings)
    split = tiny.study(llama, **settings, device_map=spread(*places), cache_dir=str(tmp_path))
    assert figures(split) == pytest.approx(figures(whole), abs=1e-4)
    assert split.model_digest == whole.model_digest


def test_an_automatic_map_offloads_what_does_not_fit_and_so_may_the_user(llama, tmp_path):
    how = {"device_map": "auto", "max_memory": {"cpu": 400_000}}
    weights = list(Backbone(ModelSpec(llama, **how)).load().model.parameters())
    assert {each.device.type for each in weights} == {"cpu", "meta"}
    whole = tiny.study(llama, layer=1, out=tmp_path / "whole")
    model = transformers.AutoModelForCausalLM.from_pretrained(llama, **how, offload_folder=tmp_path)
    for i, (given, flags) in enumerate([(llama, how), (model, {})]):
        split = tiny.study(given, layer=1, cache_dir=str(tmp_path / str(i)), **flags)
        assert figures(split) == pytest.approx(figures(whole), abs=1e-4)
    with erasing(model, tmp_path / "whole"):
        assert tiny.log_likelihood(model) == pytest.approx(whole.conditions["amnesic"].log_likelihood, abs=1e-4)


@pytest.mark.parametrize("task", ["seq2seq", "span", "similarity"])
def test_the_other_tasks_take_a_map_too(task, tmp_path):
    def study(**flags):
        flags["cache_dir"] = str(tmp_path / str(len(flags)))
        if task == "similarity":
            name = test_similarity.embedder(tmp_path)
            return test_similarity.study(name, test_similarity.table(), text_column="document", query="query", **flags)
        model = tiny.two_stacks() if task == "seq2seq" else tiny.bert("QuestionAnswering")
        loaded = tiny.saved(tmp_path / "model", model), tiny.word_pieces()
        if task == "span":
            return test_span.study(loaded, test_span.questions(), layer=1, **flags)
        return test_seq2seq.study(loaded, prompts(), layer="encoder.1", **REPLIES, **flags)

    split = study(device_map="auto", max_memory={"cpu": 1000})
    assert figures(split) == pytest.approx(figures(study()), abs=1e-4)


def quantised(name, folder, bits, **more):
    how = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4", **more)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, quantization_config=how, device_map="cpu")
    return tiny.saved(folder, model, transformers.AutoTokenizer.from_pretrained(name))


def in_float32(folder):
    """Left alone, a 4-bit model computes in bfloat16 on some CPUs."""
    prevent_repacking(model := transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu"))
    return model


@pytest.mark.parametrize("nested", [False, True])
def test_a_4_bit_model_that_has_run_is_left_whole_and_passes_gradients(nested, tmp_path):
    """Each row of its weights has two scales, so that their order matters."""
    wide = tiny.model("llama", hidden_size=128, intermediate_size=128, initializer_range=0.1)
    folder = quantised(
        tiny.saved(tmp_path / "wide", wide, tiny.tokenizer()), tmp_path / "4", 4, bnb_4bit_use_double_quant=nested
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu")
    own = tiny.log_likelihood(model)
    results = [tiny.study(x, layer=1, cache_dir=str(tmp_path / str(i))) for i, x in enumerate((folder, model))]
    assert tiny.log_likelihood(model) == own
    assert results[0].conditions["vanilla"].log_likelihood == pytest.approx(
        tiny.log_likelihood(in_float32(folder)), abs=1e-4
    )
    assert results[1].conditions["vanilla"].log_likelihood == pytest.approx(own, abs=0.01)
    backbones = [Backbone(ModelSpec(given, tokenizer=tiny.tokenizer())).load() for given in (folder, model)]
    assert len({each.digest(HEAD) for each in backbones}) == 1
    for backbone in backbones:
        layer, x = backbone.model.model.layers[0].mlp.down_proj, torch.eye(128, requires_grad=True)
        (gradient,) = torch.autograd.grad((transposed := layer(x)).sum(), x)
        torch.testing.assert_close(gradient[0], transposed.detach().sum(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_models_scales_are_in_its_digest(llama, bits, tmp_path):
    model = in_float32(quantised(llama, tmp_path, bits))
    before, weight = weights_digest(model, True), model.model.layers[0].mlp.down_proj.weight
    (weight.quant_state.absmax if bits == 4 else weight.SCB).mul_(2)
    assert weights_digest(model, True) != before


@pytest.mark.parametrize("layer", [1, "head"])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_model_is_held_to_its_own_logits(llama, bits, layer, tmp_path):
    folder = quantised(llama, tmp_path / "model", bits)
    model = in_float32(folder)
    # In 8 bits, the rounding of a text's activations depends on the rest of its batch.
    own = pytest.approx(tiny.log_likelihood(model), abs=1e-4 if bits == 4 else 2e-3)
    result = tiny.study(folder, layer=layer, out=tmp_path / "out", **PROTOCOL)
    assert result.conditions["vanilla"].log_likelihood == own
    assert tiny.study(model, layer=layer, cache_dir=str(tmp_path)).conditions["vanilla"].log_likelihood == own
    assert tiny.study(llama).conditions["vanilla"].log_likelihood != pytest.approx(own.expected, abs=1e-4)
    assert Eraser.load(tmp_path / "out").read.dtype == torch.float64
    with erasing(model, tmp_path / "out"):
        assert tiny.log_likelihood(model) == pytest.approx(
            result.conditions["amnesic"].log_likelihood, abs=own.tolerance
        )


def test_no_kernel_is_fetched_while_weights_are_read_unless_the_user_allows_it(monkeypatch):
    monkeypatch.setattr(kernels, "get_kernel", str.upper)
    monkeypatch.delenv("USE_HUB_KERNELS")
    with pytest.raises(AmnesicError, match="no code is fetched"), reading("", "weights"):
        kernels.get_kernel("a")
    monkeypatch.setenv("USE_HUB_KERNELS", "1")
    with reading("", "weights"):
        assert kernels.get_kernel("a") == "A"


def test_what_cannot_be_combined_is_refused(llama, amnesic, tmp_path):
    for places in ("atuo", {"model.layers.0": "cpu", "lm_head": "disk"}):
        with pytest.raises(AmnesicError, match="gives each module a place that exists"):
            tiny.study(llama, device_map=places)
    with pytest.raises(AmnesicError, match="bounds a device map"):
        tiny.study(llama, max_memory={"cpu": 1000})
    with pytest.raises(AmnesicError, match=r"each rank would need its own\. Give --trainer\.devices 1"):
        tiny.study(llama, device_map="auto", trainer={"accelerator": "cpu", "devices": 2})
    tiny.study(quantised(llama, tmp_path / "model", 4), out="study")
    assert "is quantised" in amnesic("export", {"out": "erased"}, "study", code=2).error


def test_an_adapter_goes_on_a_quantised_model_and_on_no_offloaded_one(llama, tmp_path):
    base = quantised(llama, tmp_path / "model", 4)
    config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    model = peft.get_peft_model(in_float32(base), config)
    adapter, expected = tiny.saved(tmp_path / "adapter", model), tiny.log_likelihood(model.eval())
    for result in (tiny.study(base, adapter=adapter, layer=1), tiny.study(model, layer=1)):
        assert result.conditions["vanilla"].log_likelihood == pytest.approx(expected, abs=1e-3)
    with model.disable_adapter():
        without = tiny.study(model, layer=1).conditions["vanilla"].log_likelihood
        assert without == pytest.approx(tiny.log_likelihood(model), abs=1e-3) != expected
    with pytest.raises(AmnesicError, match="take no adapter"):
        tiny.study(llama, adapter=adapter, device_map=spread("cpu", "disk"))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_weights_in_16_bits_may_be_spread(precision, tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_amnesic.models.loading.weights._LARGE", 0)
    folder = tiny.saved(tmp_path / "model", tiny.model("llama").to(torch.bfloat16), tiny.tokenizer())
    whole = tiny.study(folder, layer=1, precision=precision)
    split = tiny.study(folder, layer=1, precision=precision, device_map=spread("cpu", "disk"), cache_dir=str(tmp_path))
    assert figures(split) == pytest.approx(figures(whole), abs=1e-4 if precision == "float32" else 0.05)
