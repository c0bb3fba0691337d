"""Encoder-decoders: options, replies and classes at sites in either stack. Plain transformers is the reference."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import transformers

import lightning_amnesic
from lightning_amnesic import AmnesicError, Eraser, Sentence, erasing, steering
from tests import tiny
from tests.studies.test_replies import prompts, vowels
from tests.support import large_but
from tests.tasks.test_options import assert_figures, figures, items

FLAN, NEW = "google/flan-t5-small", 5
SITES = ["encoder.1", "decoder.1", "head"]


@pytest.fixture(scope="module", params=large_but(["t5", "bart", FLAN], "t5", "bart"))
def loaded(request):
    if request.param == FLAN:
        return tuple(x.from_pretrained(FLAN) for x in (transformers.AutoModelForSeq2SeqLM, transformers.AutoTokenizer))
    return tiny.two_stacks(request.param), tiny.word_pieces()


def study(loaded, train, command="run", **settings):
    base = {**tiny.QUICK, "tokenizer": loaded[1], "hold": [], "group": None, "control_seeds": 2}
    return getattr(lightning_amnesic, command)(loaded[0], train, train, **base | settings)


def hooked(model, site, change):
    """`change` maps the states [positions, width] of the one text. In the encoder, special tokens are left alone."""
    if change is None:
        return nullcontext()
    if site == "head":
        return model.lm_head.register_forward_pre_hook(lambda _, given: change(given[0][0])[None])
    stack = model.base_model.get_encoder() if site.startswith("encoder") else model.base_model.get_decoder()
    block = (stack.block if hasattr(stack, "block") else stack.layers)[int(site.split(".")[1])]
    return block.register_forward_pre_hook(lambda _, given: (change(given[0][0])[None], *given[1:]))


def at_words(tokenizer, text, site, change):
    if change is None or not site.startswith("encoder"):
        return change
    ids = tokenizer(text).input_ids
    special = {*tokenizer.all_special_ids} - {tokenizer.unk_token_id}
    words = torch.tensor([x not in special and bool(tokenizer.decode(x).strip()) for x in ids])
    return lambda states: torch.where(words[:, None], change(states), states)


@torch.no_grad()
def log_probabilities(loaded, text, answer, site=None, change=None):
    model, tokenizer = loaded
    with hooked(model, site, at_words(tokenizer, text, site, change)):
        logits = model(torch.tensor([tokenizer(text).input_ids]), labels=torch.tensor([answer])).logits[0]
    return logits.log_softmax(1)


def likelihood(loaded, text, answer, *edit):
    return float(log_probabilities(loaded, text, answer, *edit)[range(len(answer)), answer].sum())


def greedy(loaded, text, *edit):
    """A whole pass for each token, with no cache."""
    reply = []
    while len(reply) < NEW and loaded[1].sep_token_id not in reply and loaded[1].eos_token_id not in reply:
        reply.append(int(log_probabilities(loaded, text, [*reply, 0], *edit)[-1].argmax()))
    return reply


@pytest.mark.parametrize("site", SITES)
def test_options_are_scored_as_plain_transformers_scores_them(loaded, site, tmp_path):
    data = items()
    result = study(loaded, data, layer=site, out=tmp_path)
    for name, change in (("vanilla", None), ("amnesic", Eraser.load(tmp_path))):
        answers = ((x.words, loaded[1](list(x.answers), add_special_tokens=False).input_ids) for x in data)
        scores = [np.array([likelihood(loaded, text, ids, site, change) for ids in own]) for text, own in answers]
        assert_figures(result.conditions[name], figures(scores, data))
    assert result.conditions["amnesic"].log_likelihood != pytest.approx(result.conditions["vanilla"].log_likelihood)


@pytest.mark.parametrize("site", SITES)
def test_a_reply_is_the_models_own_and_is_scored_whole(loaded, site, tmp_path):
    data = prompts(8)
    result = study(loaded, data, property="mood", layer=site, max_new_tokens=NEW, out=tmp_path)
    for name, change in (("vanilla", None), ("amnesic", Eraser.load(tmp_path))):
        expected = np.mean([likelihood(loaded, text, greedy(loaded, text), site, change) for text in data.text])
        assert result.conditions[name].log_likelihood == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("site", SITES)
def test_a_judged_reply_is_generated_under_the_edit_as_erasing_and_steering_do(loaded, site, tmp_path):
    (model, tokenizer), data = loaded, prompts(8)
    settings = {
        "property": "mood",
        "pair": "pair",
        "judge": vowels,
        "strengths": [30],
        "toward": "calm",
        "max_new_tokens": NEW,
    }
    result = study(loaded, data, layer=site, out=tmp_path, **settings)
    rows = list(map(json.loads, (tmp_path / "generations.jsonl").read_text().splitlines()))
    eraser, batch = Eraser.load(tmp_path), tokenizer(list(data.text), padding=True, return_tensors="pt")

    def written(ids):
        return tokenizer.decode(ids, skip_special_tokens=True)

    def generated():
        return list(
            map(written, model.generate(batch.input_ids, attention_mask=batch.attention_mask, max_new_tokens=NEW))
        )

    expected = {
        name: [written(greedy(loaded, text, site, change)) for text in data.text]
        for name, change in (("vanilla", None), ("amnesic", eraser))
    }
    for name, replies in expected.items():
        ours = {row["prompt"]: row["reply"] for row in rows if row["condition"] == name}
        assert ours == dict(zip(data.text, replies, strict=True))
    with erasing(model, eraser, tokenizer):
        assert generated() == expected["amnesic"]
    with steering(model, tmp_path, strength=0, toward="calm", tokenizer=tokenizer):
        assert generated() == expected["vanilla"]
    with steering(model, tmp_path, strength=30, toward="calm", tokenizer=tokenizer):
        steered = generated()
    assert steered != expected["vanilla"]
    ours = {row["prompt"]: row["reply"] for row in rows if row["condition"] == "steering 30"}
    assert ours == dict(zip(data.text, steered, strict=True))
    assert {"counterfactual", "patch", "swap"} <= set(result.conditions)


@pytest.mark.parametrize("site", ["encoder.1", "decoder.1", "head"])
@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_a_classifier_is_scored_as_plain_transformers_scores_it(kind, site, tmp_path):
    model, tokenizer = tiny.two_stacks(kind, "SequenceClassification"), tiny.word_pieces()
    data = [Sentence(text, "ab"[i % 2], str(i // 2 % 2)) for i, text in enumerate(tiny.TEXTS[:40])]
    result = study((model, tokenizer), data, layer=site, out=tmp_path)
    eraser = Eraser.load(tmp_path)

    @torch.no_grad()
    def gold(each, erased):
        def change(states):
            words = slice(1, -1) if site == "encoder.1" else slice(2, None)  # the decoder reads one position later
            return states.slice_scatter(eraser(states[words]), 0, words.start, words.stop)

        last = model.classification_head.out_proj
        with (
            last.register_forward_pre_hook(lambda _, given: eraser(given[0]) if erased else None)
            if site == "head"
            else hooked(model, site, change if erased else None)
        ):
            return model(torch.tensor([tokenizer(each.words).input_ids])).logits[0].log_softmax(0)[int(each.targets)]

    for name, erased in (("vanilla", False), ("amnesic", True)):
        assert result.conditions[name].log_likelihood == pytest.approx(
            np.mean([gold(x, erased) for x in data]), abs=2e-5
        )


def test_a_patch_of_every_encoder_token_is_the_counterfactual_and_each_stack_has_its_layers_and_parts():
    loaded, data = (tiny.two_stacks(), tiny.word_pieces()), prompts().assign(right="good", wrong="the worst")
    settings = {"property": "mood", "pair": "pair", "answer": "right", "foil": "wrong", "recovery": False}
    by_layer = study(loaded, data, "layers", **settings).layers
    assert [each.layer for each in by_layer] == [f"encoder.{i}" for i in range(4)]
    for each in by_layer[-1:]:
        assert each.conditions["patch"].margin == pytest.approx(each.conditions["counterfactual"].margin, abs=1e-4)
    inside = study(loaded, data, "layers", **settings, edit_at="scored", parts=["mlp", "attention"]).layers
    assert {each.layer for each in inside} == {f"decoder.{i}.{x}" for i in range(2) for x in ("attention", "mlp")}


def test_the_whole_protocol_runs_and_the_erased_model_is_exported(amnesic, tmp_path):
    folder, data = tiny.saved(tmp_path / "t5", tiny.two_stacks("bart"), tiny.word_pieces()), items(40)
    result = tiny.study(folder, data, data, method="inlp", rounds=2, controls=["rand", "selectivity"], out="study")
    assert result.curves["amnesic"].accuracy[0] == pytest.approx(result.conditions["vanilla"].accuracy)
    amnesic("export", {"out": "erased"}, "study")
    before, after = (
        (transformers.AutoModelForSeq2SeqLM.from_pretrained(x), tiny.word_pieces()) for x in (folder, "erased")
    )
    expected = log_probabilities(before, "the cat", [9, 8], "head", Eraser.load("study"))
    torch.testing.assert_close(log_probabilities(after, "the cat", [9, 8]), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"layer": 1}, "encoder.1 or decoder.1"),
        ({"layer": "decoder.3"}, "from 0 to 2"),
        ({"layer": "encoder.1", "edit_at": "scored"}, "scored positions are the decoder's"),
        ({"layer": "decoder.1"}, "needs one label for each text"),
        ({"layer": "encoder.1", "score_at": "last"}, "scored on what follows a text"),
    ],
)
def test_what_an_encoder_decoder_cannot_do_is_refused(settings, remedy):
    with pytest.raises(AmnesicError, match=remedy):
        study((tiny.two_stacks(), tiny.word_pieces()), tiny.by_length(tiny.TEXTS[:20]), **settings)


def test_a_model_with_one_stack_has_no_encoder():
    with pytest.raises(AmnesicError, match=r"one stack of layers\. Give --model\.layer 1"):
        tiny.study(tiny.model(), layer="encoder.1")
