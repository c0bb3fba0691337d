"""Sites: their spelling, their order, and the hook at one inside a block."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_amnesic import AmnesicError
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.hooks import PARTS, BlockPart
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.sites import HEAD, Site
from tests import tiny

LAYERS = st.integers(0, 200)
SITES = st.just(HEAD) | st.builds(Site, LAYERS) | st.builds(Site, LAYERS, st.just("attention"), st.none() | LAYERS)


@given(SITES)
def test_a_site_is_read_back_from_its_stored_name_and_from_its_flag(site):
    assert Site.parse(site.name) == Site.parse(str(site)) == site


def test_sites_sort_as_a_pass_reaches_them():
    names = [0, "0.attention.2", "0.attention.10", "0.mlp", 1, 9, "9.mlp", 10, "head"]
    assert [site.name for site in sorted(map(Site.parse, reversed(names)))] == names
    assert [name for name in names if Site.parse(name).is_final(depth=10)] == ["9.mlp", 10, "head"]


@pytest.mark.parametrize("name", [-1, 1.5, True, None, "", "top", "3.", "3.mlp.x", "head.mlp", "٣"])
def test_what_names_no_site_is_refused(name):
    with pytest.raises(AmnesicError, match="There is no layer"):
        Site.parse(name)


@pytest.mark.parametrize(
    ("kind", "head", "part"),
    [
        # A faster kernel stands in for this module, where nothing inside a block is edited.
        ("gpt2", "CausalLM", lambda block: block.mlp.act),
        # One module is every block, and the blocks before the edit are skipped.
        ("albert", "MaskedLM", lambda block: block.albert_layers[0].ffn_output),
    ],
)
@torch.no_grad()
def test_an_edit_inside_a_block_falls_back_to_hooks_and_hits_that_block_alone(monkeypatch, kind, head, part):
    monkeypatch.setitem(PARTS, "inner", BlockPart(part))
    model = tiny.model(kind, head, num_hidden_layers=3)
    backbone, ids = Backbone(ModelSpec(model, tokenizer=tiny.tokenizer())).load(), torch.arange(5, 12)
    passes, edits = Passes.of([Pass.whole(ids.numpy())]), {Site(1, "inner"): lambda vectors, _: vectors.flip(-1)}
    _, resumed = backbone.compare(passes, [HEAD], [edits], 100)

    calls, paths = [], backbone.anatomy.blocks

    def second_block_only(_module, _inputs, output):
        calls.append(None)
        return output.flip(-1) if len(calls) == 1 + paths[:1].count(paths[1]) else output

    unedited = model(input_ids=ids[None]).logits[0]
    with part(model.get_submodule(paths[1])).register_forward_hook(second_block_only):
        expected = model(input_ids=ids[None]).logits[0]
    assert (expected - unedited).abs().max() > 0.01
    for vectors in (resumed, backbone.run(passes, edits=edits)):
        torch.testing.assert_close(backbone.readout(vectors[HEAD]).logits, expected, atol=1e-3, rtol=1e-3)
