"""Classifiers as the task, against plain transformers."""

import pytest
import torch
import transformers

import lightning_amnesic
from lightning_amnesic import AmnesicError, Sentence
from lightning_amnesic.data import Source, load_corpus

QUIET = {"trainer": {"enable_progress_bar": False, "max_epochs": 1, "accelerator": "cpu"}, "method": "leace"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return load_corpus(Source(), seed=0, cache_dir=tmp_path_factory.mktemp("cache"))


def classifier(kind, small_bert, folder):
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{kind}Classification").from_pretrained(
        small_bert, id2label={0: "NO", 1: "YES"}, initializer_range=0.3
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_bert)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval().requires_grad_(False), tokenizer


@pytest.mark.parametrize(("layer", "per_word"), [("head", False), (1, False), (0, True)])
@pytest.mark.parametrize("gold", [True, False])
def test_a_sequence_classifier_is_scored_once_a_text(small_bert, corpus, tmp_path, layer, per_word, gold):
    model, tokenizer = classifier("Sequence", small_bert, tmp_path / "model")

    def relabelled(sentences):
        return [
            Sentence(s.words, s.labels if per_word else str("PRON" in s.labels), ["no", "1"][i % 2] if gold else None)
            for i, s in enumerate(sentences)
        ]

    dev = relabelled(corpus.dev[:40])
    result = lightning_amnesic.run(
        str(tmp_path / "model"),
        relabelled(corpus.train[:80]),
        dev,
        layer=layer,
        out=tmp_path / "out",
        controls=["selectivity"],
        audit=False,
        figures=[],
        **QUIET,
    )
    inputs = tokenizer([" ".join(s.words) for s in dev], padding=True, return_tensors="pt")
    before = model(**inputs).logits
    with lightning_amnesic.erasing(model, tmp_path / "out" / "eraser.safetensors"):
        after = model(**inputs).logits
    targets = torch.arange(len(dev)) % 2 if gold else before.argmax(1)
    assert (result.tokens.eval, result.scored_on) == (len(dev), "gold labels" if gold else "agreement")
    for name, logits in (("vanilla", before), ("amnesic", after)):
        assert result.conditions[name].accuracy == pytest.approx((logits.argmax(1) == targets).double().mean().item())
        likelihood = -torch.nn.functional.cross_entropy(logits, targets).item()
        assert result.conditions[name].log_likelihood == pytest.approx(likelihood, rel=1e-3)
    assert result.conditions["amnesic"].kl > 1e-4
    assert "selectivity" in result.conditions
    assert torch.equal(model(**inputs).logits, before)


def test_a_token_classifier_is_scored_on_first_pieces(small_bert, corpus, tmp_path):
    model, tokenizer = classifier("Token", small_bert, tmp_path)
    tagged = [Sentence(s.words, s.labels, ["YES" if x == "NOUN" else "NO" for x in s.labels]) for s in corpus.dev]
    result = lightning_amnesic.run(str(tmp_path), tagged[:150], tagged[150:], **QUIET)
    hits = []
    for sentence in tagged[150:]:
        inputs = tokenizer(list(sentence.words), is_split_into_words=True, return_tensors="pt")
        predicted = model(**inputs).logits[0].argmax(1)
        hits += [int(predicted[inputs.word_to_tokens(i).start]) == (x == "YES") for i, x in enumerate(sentence.targets)]
    assert result.tokens.eval == len(hits)
    assert result.conditions["vanilla"].accuracy == pytest.approx(sum(hits) / len(hits))


@pytest.mark.parametrize(
    ("settings", "target", "remedy"),
    [
        ({}, None, "one vector for a text"),
        ({"layer": 2}, None, "reads only its special token"),
        ({"layer": 1}, "perhaps", "none of the model's"),
    ],
)
def test_a_question_that_could_only_mislead_is_refused(small_bert, corpus, tmp_path, settings, target, remedy):
    classifier("Sequence", small_bert, tmp_path)
    with pytest.raises(AmnesicError, match=remedy):
        lightning_amnesic.run(str(tmp_path), [Sentence(s.words, s.labels, target) for s in corpus.dev], **settings)
