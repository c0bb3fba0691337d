"""Attention heads, the attention's output and the MLP's output, against hooks on modules that are named by hand."""

import numpy as np
import pytest
import torch
import transformers

from lightning_amnesic import AmnesicError, Eraser, erasing
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.sites import HEAD, Site
from tests import tiny
from tests.models import families

# The blocks, and in a block the attention's output projection and the MLP's last layer.
MODULES = {
    "bert": ("bert.encoder.layer", "attention.output.dense", "output.dense"),
    "gpt2": ("transformer.h", "attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("gpt_neox.layers", "attention.dense", "mlp.dense_4h_to_h"),
    "llama": ("model.layers", "self_attn.o_proj", "mlp.down_proj"),
    "opt": ("model.decoder.layers", "self_attn.out_proj", "fc2"),
    "mixtral": ("model.layers", "self_attn.o_proj", "mlp"),
    "bloom": ("transformer.h", "self_attention.dense", "mlp.dense_4h_to_h"),
}


def change(vectors, _=None):
    return -3 * vectors.flip(-1)


def plain_hook(model, site, edit):
    """`edit` maps one text's [positions, width]."""
    blocks, projection, mlp = MODULES[model.config.model_type]
    block = model.get_submodule(blocks)[site.layer]

    def at_head(_, given):
        heads = given[0].unflatten(-1, (model.config.num_attention_heads, -1)).clone()
        heads[0, :, site.attention_head] = edit(heads[0, :, site.attention_head])
        return heads.flatten(-2)

    if site.attention_head is not None:
        return block.get_submodule(projection).register_forward_pre_hook(at_head)
    module = block.get_submodule(mlp if site.part == "mlp" else projection)
    return module.register_forward_hook(lambda _, __, output: edit(output.flatten(0, -2)).view_as(output))


def load(model):
    return Backbone(ModelSpec(model, tokenizer=families.tokenizer())).load()


@torch.no_grad()
def assert_equal_to_hooks(backbone, model):
    last = backbone.depth - 1
    sites = list(map(Site.parse, ["0.attention.1", "1.attention.3", "1.attention", "1.mlp"]))
    sites += [Site(last, "attention", 0), Site(last, "mlp")]
    inputs = [np.random.RandomState(length).randint(7, 100, length) for length in (4, 9)]

    def one(ids):
        """Edited from the third position on, and read at the last."""
        whole = Pass.whole(ids)
        whole.window.edit[:2] = False
        return Pass(whole.window, whole.read[-1:])

    def expected(site):
        with plain_hook(model, site, lambda x: torch.cat([x[:2], change(x[2:])])):
            return torch.stack([families.plain(model, ids).logits[0, -1] for ids in inputs])

    passes = Passes.of(list(map(one, inputs)))
    unedited, *together = backbone.compare(passes, [HEAD], [{site: change} for site in sites], 4096)
    before = backbone.readout(unedited[HEAD]).logits
    for site, shared in zip(sites, together, strict=True):
        logits, tolerance = expected(site), 2e-3 * float(before.std())
        assert (logits - before).abs().max() > 5 * tolerance
        for vectors in (shared, backbone.run(passes, edits={site: change})):
            torch.testing.assert_close(backbone.readout(vectors[HEAD]).logits, logits, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", MODULES)
def test_edits_inside_a_block_equal_plain_hooks(kind):
    grouped = {"num_key_value_heads": 2} if kind == "llama" else {}
    model = families.tiny(f"{kind}:{'MaskedLM' if kind == 'bert' else 'CausalLM'}", **grouped)
    backbone = load(model)
    assert len(backbone.parts) == families.DEPTH * (4 + 2)
    assert_equal_to_hooks(backbone, model)


@pytest.mark.large
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "openai-community/gpt2",
        "EleutherAI/pythia-70m",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_and_so_they_do_in_pretrained_models(name):
    auto = transformers.AutoModelForMaskedLM if "bert" in name else transformers.AutoModelForCausalLM
    assert_equal_to_hooks(Backbone(name, "float32").load(), auto.from_pretrained(name, dtype=torch.float32))


def _shuffle_the_heads(projection):
    projection.register_forward_pre_hook(lambda _, given: given[0].roll(3, -1))


def _bend_the_sum(projection):
    projection.register_forward_hook(lambda _, __, output: output.tanh())


@pytest.mark.parametrize("fault", [_shuffle_the_heads, _bend_the_sum])
def test_a_block_whose_heads_do_not_add_up_keeps_only_its_residual_sites(fault):
    model = families.tiny("llama:CausalLM")
    fault(model.model.layers[1].self_attn.o_proj)
    backbone = load(model)
    assert {site.layer for site in backbone.parts} == {0, 2, 3}
    with pytest.raises(AmnesicError, match=r"fails the check 'parts' at 1\.attention\.0"):
        backbone.width_at(Site(1, "attention", 0))
    families.compare(backbone, model)


@pytest.mark.parametrize(
    ("family", "kinds"),
    [
        ("mamba:CausalLM", "no parts"),
        ("bitnet:CausalLM", "no parts"),  # it normalises across its heads
        ("granitemoe_swa:CausalLM", "attention heads"),  # its shared and its routed experts are two modules
        ("albert:MaskedLM", "attention heads mlp"),
        ("jamba:CausalLM", "attention* heads* mlp*"),  # every second block is recurrent
    ],
)
def test_a_model_has_the_parts_that_it_can_prove(family, kinds):
    assert families.outcome(family, inside=True) == kinds


def test_a_head_under_an_adapter_is_the_input_of_the_adapted_projection():
    from peft import LoraConfig, get_peft_model

    adapted = get_peft_model(
        families.tiny("llama:CausalLM"), LoraConfig(target_modules="all-linear", init_lora_weights=False)
    )
    assert_equal_to_hooks(load(adapted.eval()), adapted.get_base_model())


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ("1.attention.2", "that block has 2 heads"),
        ("1.mlp.0", "only attention has heads"),
        ("2.mlp", "a number from 0 to 1"),
        ("1.attn", "Did you mean 'attention'|attention, mlp"),
    ],
)
def test_a_part_that_is_not_there_is_refused(layer, cause):
    with pytest.raises(AmnesicError, match=cause):
        tiny.study(tiny.model(), layer=layer)


@pytest.mark.parametrize(("kind", "layer", "width"), [("gpt2", "0.attention.1", 8), ("opt", "1.mlp", 16)])
def test_a_saved_eraser_of_a_part_gives_the_studys_figure_in_a_plain_model(kind, layer, width, tmp_path):
    model = tiny.model(kind, **({"ffn_dim": 24, "word_embed_proj_dim": 16, "init_std": 0.3} if kind == "opt" else {}))
    result = tiny.study(model, layer=layer, out=tmp_path)
    eraser, amnesic = Eraser.load(tmp_path), result.conditions["amnesic"].log_likelihood
    assert (eraser.width, eraser.origin.site, result.layer) == (width, layer, layer)
    assert abs(amnesic - result.conditions["vanilla"].log_likelihood) > 1e-4
    with erasing(model, tmp_path, tiny.tokenizer()):
        assert tiny.log_likelihood(model) == pytest.approx(amnesic, abs=2e-5)
