"""Passes that lie end to end: attention on both kinds of device, and the engines that use it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines import attention
from lightning_amnesic.models.engines.passes import Pass, Passes, Window, passes_of
from lightning_amnesic.models.engines.rounding import MOST_DIVERGENCE
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.sites import HEAD, Site, residual_sites
from lightning_amnesic.runtime.ranks import CPU
from tests import tiny


@pytest.mark.parametrize("kind", [attention._ByLength, attention._InRows])
@given(st.lists(st.sampled_from([1, 2, 7, 60, 128, 131]), min_size=1, max_size=8), st.booleans(), st.randoms())
def test_each_pass_attends_to_itself_alone(kind, lengths, causal, random):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(sum(lengths), 4, 3), *torch.randn(2, sum(lengths), 2, 3)
    expected = []
    for query, key, value in zip(*(each.split(lengths) for each in (queries, keys, values)), strict=True):
        scores = 0.7 * torch.einsum("qhd,khd->hqk", query, key[:, [0, 0, 1, 1]])
        scores -= 1e9 * causal * torch.ones_like(scores).triu(1)
        expected.append(torch.einsum("hqk,khd->qhd", scores.softmax(2), value[:, [0, 0, 1, 1]]))
    some = np.sort(random.sample(range(sum(lengths)), random.randint(1, min(9, sum(lengths)))))
    for asking, rows in ((None, slice(None)), (some, some)):
        found = kind(lengths, causal, CPU, asking)(queries[rows], keys, values, 0.7)
        torch.testing.assert_close(found, torch.cat(expected)[rows], atol=1e-5, rtol=1e-4)


def loaded(model):
    return Backbone(ModelSpec(model, tokenizer=tiny.tokenizer())).load()


def edited_at(ids, places):
    read = np.arange(len(ids))
    return Pass(Window(0, ids, read, read, read, read >= 0, np.isin(read, places), read >= 0, read), read)


def by_hooks(model, one, edits):
    """The logits of plain transformers, a pass at a time."""
    blocks, where = (
        model.base_model.h if model.config.model_type == "gpt2" else model.base_model.layers,
        one.window.edit,
    )

    def hook(edit):
        return lambda _, given: (
            torch.where(torch.from_numpy(where)[:, None], edit(given[0], None), given[0]),
            *given[1:],
        )

    handles = [blocks[layer].register_forward_pre_hook(hook(edit)) for layer, edit in edits.items()]
    logits = model(input_ids=torch.from_numpy(one.window.ids)[None]).logits[0]
    for handle in handles:
        handle.remove()
    return logits


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3"])
@torch.no_grad()
def test_conditions_that_share_a_batch_and_spare_the_beginning_give_plain_logits(kind):
    grouped = {} if kind.startswith("gpt") else {"num_key_value_heads": 1, "sliding_window": None}
    model = tiny.model(kind, num_hidden_layers=3, **grouped)
    backbone, random = loaded(model), np.random.RandomState(0)
    passes = [
        edited_at(random.randint(600, size=n), at)
        for n, at in ((3, []), (9, [8]), (9, [2, 4]), (200, [0]), (200, [190]))
    ]
    flip, double = (lambda x, _: x.flip(-1)), (lambda x, _: 2 * x)
    conditions = [{1: flip}, {1: double}, {1: flip}, {0: double}, {0: flip, 2: double}, {0: double, 2: flip}, {2: flip}]
    computed = []
    backbone.model.get_input_embeddings().register_forward_pre_hook(lambda _, given: computed.append(given[0].numel()))
    by_site = [{Site(layer): edit for layer, edit in edits.items()} for edits in conditions]
    found = [vectors[HEAD] for vectors in backbone.compare(Passes.of(passes), [HEAD], by_site, 500)]
    changed = 1 + 7 + 200 + 10
    assert computed == [421, *(changed * shared for shared in (2, 1, 2, 1, 1))]
    for vectors, edits in zip(found, [{}, *conditions], strict=True):
        expected = torch.cat([by_hooks(model, one, edits) for one in passes])
        torch.testing.assert_close(backbone.readout(vectors).logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "xlm-roberta"])
@torch.no_grad()
def test_a_bidirectional_model_gets_its_passes_in_one_row_with_no_padding(kind):
    model = tiny.model(kind, "MaskedLM", pad_token_id=1)
    backbone, random, shapes = loaded(model), np.random.RandomState(0), []
    passes = [edited_at(random.randint(2, 600, size=length), []) for length in (3, 9, 200, 200)]
    backbone.model.get_input_embeddings().register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape))
    logits = backbone.readout(backbone.run(Passes.of(passes))[HEAD]).logits
    assert shapes == [(1, 412)]
    expected = torch.cat([model(input_ids=torch.from_numpy(one.window.ids)[None]).logits[0] for one in passes])
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
@torch.no_grad()
def test_masked_passes_finish_the_last_block_at_their_masks_alone_and_give_the_hooks_vectors(kind):
    backbone, random, shapes = loaded(tiny.model(kind, "MaskedLM", num_hidden_layers=3)), np.random.RandomState(0), []
    windows = [edited_at(random.randint(2, 600, size=length), [1, 2]).window for length in (4, 9)]
    passes, flip = Passes.of(passes_of(windows, mask_id=1)), lambda x, _: x.flip(-1)
    sites = [*residual_sites(3), HEAD]
    conditions = [*({site: flip} for site in sites[:-1]), dict.fromkeys(sites[1:-1], flip)]
    with torch.enable_grad():  # which only the hooks serve
        expected = [backbone.run(passes, sites, edits) for edits in ({}, *conditions)]
    backbone.model.get_submodule(backbone.anatomy.blocks[-1]).register_forward_hook(
        lambda *x: shapes.append(x[2].shape)
    )
    resumed = backbone.compare(passes, sites, conditions, 4096)
    for edits, ours, theirs in zip(({}, *conditions), resumed, expected, strict=True):
        for vectors in (ours, backbone.run(passes, sites, edits)):
            assert HEAD in vectors
            torch.testing.assert_close(vectors, {site: theirs[site] for site in vectors}, atol=1e-4, rtol=1e-4)
    assert set(shapes) == {(1, 13, 16)}


def test_a_window_that_the_self_check_cannot_see_keeps_a_model_on_the_plain_path():
    model, one = tiny.model("mistral", sliding_window=40), edited_at(np.arange(100), [])
    backbone = loaded(model)
    with torch.no_grad():
        found = backbone.readout(backbone.run(Passes.of([one]))[HEAD]).logits
        torch.testing.assert_close(found, by_hooks(model, one, {}), atol=1e-3, rtol=1e-3)


def test_a_model_whose_attention_needs_more_than_bfloat16_is_found_out():
    model = tiny.model()
    assert 0 < loaded(model).rounding() < MOST_DIVERGENCE
    with torch.no_grad():
        for block in model.transformer.h:
            block.attn.c_attn.bias[16:32] += 3000  # the same for every key, so it cancels in exact arithmetic
    assert loaded(model).rounding() > MOST_DIVERGENCE
