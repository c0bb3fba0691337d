"""Multi-label heads, reward models and pairs of texts, against plain transformers and scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score
from torch.distributions import Bernoulli, kl_divergence

from lightning_amnesic import AmnesicError, Eraser, Sentence, erasing
from lightning_amnesic.data import corpus_from_sentences
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Passes, passes_of
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.sites import HEAD
from tests import tiny
from tests.models.windowing import windows_of
from tests.support import TINY_BERT, results

NAMES = ["rude", "long", "odd"]
TEXTS = tiny.TEXTS[:60]
BITS = np.random.RandomState(0).rand(len(TEXTS), 3) < 0.4


def multi_label():
    head = {"id2label": dict(enumerate(NAMES)), "problem_type": "multi_label_classification"}
    return tiny.model(head="SequenceClassification", **head)


def logits_of(model, inputs):
    with torch.no_grad():
        return torch.cat([model(torch.tensor([ids])).logits for ids in inputs])


@pytest.mark.parametrize(
    "spelt",
    [
        lambda bits: [name for name, bit in zip(NAMES, bits, strict=True) if bit],
        lambda bits: bits.astype(float).tolist(),
        lambda bits: ";".join(map(str, np.flatnonzero(bits))) or "[]",
    ],
    ids=["names", "multi-hot", "numbers"],
)
def test_a_multi_label_head_is_scored_as_sigmoids(amnesic, spelt):
    model, reader = multi_label(), tiny.tokenizer()
    rows = [{"text": text, "kind": len(text) % 2, "gold": spelt(bits)} for text, bits in zip(TEXTS, BITS, strict=True)]
    Path("texts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"data.train": "texts.jsonl", "data.dev": "texts.jsonl", "data.property": "kind", "data.target": "gold"}
    study = {"eraser.method": "mean", "controls": [], "audit": False, "data.max_eval_tokens": None, "out": "out"}
    amnesic("run", {"model.backbone": tiny.saved("model", model, reader), **data, **study})
    inputs, found = reader(TEXTS).input_ids, results("out")
    before = logits_of(model, inputs)
    with erasing(model, "out/eraser.safetensors", reader):
        after = logits_of(model, inputs)
    assert found["task"] == "sequence-multi-label"
    expected = {
        "accuracy": accuracy_score(BITS, after > 0),
        "changed": 1 - accuracy_score(before > 0, after > 0),
        "kl": kl_divergence(Bernoulli(logits=before), Bernoulli(logits=after)).sum(1).mean().item(),
        "log_likelihood": Bernoulli(logits=after).log_prob(torch.tensor(BITS).float()).sum(1).mean().item(),
    }
    assert expected["changed"] > 0
    assert {name: found["conditions"]["amnesic"][name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert found["contrast"]["output"] in NAMES
    assert {name for each in found["examples"] for name in each["after"].split(", ")} <= {*NAMES, "(none)"}


def test_a_multi_label_head_without_gold_is_scored_on_agreement_and_an_unknown_class_is_refused():
    data = [Sentence(text, str(len(text) % 2)) for text in TEXTS]
    result = tiny.study(multi_label(), data, data, controls=["selectivity"])
    assert result.conditions["vanilla"].accuracy == 1 > result.conditions["amnesic"].accuracy
    data = [Sentence(text, str(len(text) % 2), ["rude", "kind"]) for text in TEXTS]
    with pytest.raises(AmnesicError, match="'kind' is none of the model's"):
        tiny.study(multi_label(), data, data)


def test_a_reward_model_reads_a_chat_at_its_last_token_that_is_no_padding(tmp_path):
    reader = tiny.tokenizer()
    model = tiny.model("llama", "SequenceClassification", num_labels=1, pad_token_id=reader.encode("\n")[0])
    chats = [[{"role": "user", "content": "Say it."}, {"role": "assistant", "content": text}] for text in TEXTS]
    data = [(chat, str(len(text) % 2)) for chat, text in zip(chats, TEXTS, strict=True)]
    result = tiny.study(model, data, data, chat_template=True, out=tmp_path)
    inputs, eraser = reader.apply_chat_template(chats)["input_ids"], Eraser.load(tmp_path)
    before = logits_of(model, inputs)
    with model.score.register_forward_pre_hook(lambda _, args: eraser(args[0])):
        near = (logits_of(model, inputs) - before).abs() <= 0.1
    assert result.task == "sequence-regression"
    assert result.contrast.spread == pytest.approx(before.std(correction=0).item(), abs=1e-5)
    assert result.conditions["amnesic"].accuracy == pytest.approx(near.float().mean().item())


@pytest.fixture(scope="module", params=[TINY_BERT, "FacebookAI/roberta-base", "albert/albert-base-v2"])
def pair_model(request):
    reader, config = (
        kind.from_pretrained(request.param) for kind in (transformers.AutoTokenizer, transformers.AutoConfig)
    )
    config.update({"hidden_size": 12, "embedding_size": 8, "num_hidden_layers": 2, "intermediate_size": 8})
    config.update({"initializer_range": 0.5, "max_position_embeddings": 24})
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    return Backbone(ModelSpec(model, tokenizer=reader)).load(), model


def as_pair(first, second):
    data = [({"text": first, "text_pair": second}, label) for label in "ab"]
    return corpus_from_sentences(data, data, seed=0).train[0]


TEXT = st.lists(st.sampled_from(["the", "Unwrapped", "dog,", "1990"]), min_size=1, max_size=20).map(" ".join)


@given(first=TEXT, second=TEXT)
def test_a_pair_is_framed_typed_and_cut_as_its_tokenizer_does(pair_model, first, second):
    backbone, model = pair_model
    theirs = backbone.tokenizer(first, second, truncation=True, max_length=backbone.limit, return_tensors="pt")
    (window,) = windows_of(backbone, as_pair(first, second), "ab")
    assert window.ids.tolist() == theirs.input_ids[0].tolist()
    assert not np.isin(window.ids[window.edit | window.fit], backbone.tokenizer.all_special_ids).any()
    with torch.no_grad():
        ours = backbone.readout(backbone.run(Passes.of(passes_of([window], None)))[HEAD]).logits
        torch.testing.assert_close(ours, model(**theirs).logits, atol=1e-4, rtol=0)


def test_a_masked_model_gets_a_pairs_token_types_on_the_quick_path():
    backbone, pair = Backbone(TINY_BERT, "float32").load(), ("It rains.", "It is dry.")
    (window,) = windows_of(backbone, as_pair(*pair), "ab")
    with torch.no_grad():
        ours = backbone.readout(backbone.run(Passes.of(passes_of([window], None)))[HEAD]).logits
        theirs = backbone.model(**backbone.tokenizer(*pair, return_tensors="pt")).logits[0, window.read]
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
