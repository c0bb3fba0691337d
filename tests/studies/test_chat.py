"""Chats go through the model's template whole, and the reply begins where it says."""

import html
from dataclasses import replace

import pytest
import torch

from lightning_amnesic import AmnesicError, Eraser, Sentence, erasing
from lightning_amnesic.data import corpus_from_sentences
from lightning_amnesic.data.prompts import as_prompts
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.loading.pretrained import ModelSpec
from tests import tiny
from tests.models.windowing import windows_of

TEXTS = [f"<b> {text}" for text in tiny.TEXTS[:50]]
DATA = [Sentence(text, str(len(text) % 2), positions={"second": [1]}) for text in TEXTS]


def chat(text):
    return [{"role": "user", "content": text}]


def prompt(text):
    return tiny.tokenizer().apply_chat_template(chat(text), add_generation_prompt=True, return_tensors="pt")


def last_log_probabilities(model):
    with torch.no_grad():
        return torch.cat([model(**prompt(text)).logits[:, -1] for text in TEXTS[:4]]).log_softmax(1)


def kl(before, after):
    return (before.exp() * (before - after)).sum(1).mean().item()


@pytest.mark.parametrize("layer", [1, "head"])
def test_a_reply_of_one_token_is_fitted_and_scored_at_the_templates_last_token(layer, tmp_path):
    model, reader = tiny.model("llama"), tiny.tokenizer()
    result = tiny.study(model, DATA, DATA[:4], chat_template=True, layer=layer, max_new_tokens=1, out=tmp_path)
    assert (result.task, result.tokens.train, result.tokens.eval) == ("continuation", 50, 4)

    def replies():
        written = {text: model.generate(**prompt(text), max_new_tokens=1, do_sample=False) for text in TEXTS[:4]}
        return {
            text: reader.decode(ids[0, prompt(text).input_ids.shape[1] :], skip_special_tokens=True)
            for text, ids in written.items()
        }

    before, eraser = last_log_probabilities(model), Eraser.load(tmp_path)
    assert {each.prompt: each.before for each in result.generations} == replies()
    with erasing(model, eraser, reader):
        assert {each.prompt: each.after for each in result.generations} == replies()
        assert kl(before, last_log_probabilities(model)) == pytest.approx(result.conditions["amnesic"].kl, abs=1e-5)
    site = model.lm_head if layer == "head" else model.model.layers[1]
    with site.register_forward_pre_hook(lambda _, args: torch.cat([args[0][:, :-1], eraser(args[0][:, -1:])], 1)):
        assert 0 < kl(before, last_log_probabilities(model)) == pytest.approx(result.conditions["amnesic"].kl, abs=1e-5)
    page = (tmp_path / "report.html").read_text()
    assert html.escape("<b> " + TEXTS[0][4:9]) in page
    assert "<b> " not in page


def test_a_label_on_a_word_of_the_prompt_is_scored_at_the_reply(tmp_path):
    model, reader = tiny.model("llama"), tiny.tokenizer()
    data = [replace(each, words=f"So the {each.words}") for each in DATA]
    settings = {"chat_template": True, "label_at": "second", "layer": 1, "examples": 0, "max_new_tokens": 1}
    result = tiny.study(model, data, data[:1], out=tmp_path, **settings)
    inputs = prompt(data[0].words)
    with torch.no_grad():
        before = model(**inputs).logits[:, -1].log_softmax(1)
        with erasing(model, tmp_path, reader, positions=inputs.input_ids[0].tolist().index(reader.encode(" the")[0])):
            after = model(**inputs).logits[:, -1].log_softmax(1)
    assert result.generations is None
    assert result.conditions["amnesic"].kl == pytest.approx(kl(before, after), abs=1e-6)


def window_of(messages, template=tiny.TEMPLATE, label_at=None, **request):
    reader = tiny.tokenizer()
    reader.chat_template = template
    corpus = corpus_from_sentences(*[[(messages, "a"), (messages, "b")]] * 2, seed=0)
    sentence = as_prompts(corpus, request.setdefault("chat_template", True), True, label_at).train[0]
    return windows_of(Backbone(ModelSpec(tiny.model(), tokenizer=reader)), sentence, "ab", **request)[0], reader


def test_only_the_messages_words_take_labels_and_a_quoted_marker_is_text():
    messages = [{"role": "system", "content": "Be\nbrief."}, {"role": "assistant", "content": "Ends <|end|> so"}]
    window, reader = window_of(messages)
    assert reader.decode(window.ids) == reader.apply_chat_template(messages, tokenize=False)
    assert window.ids.tolist().count(reader.convert_tokens_to_ids("<|end|>")) == 2
    assert reader.decode(window.ids[window.fit]).replace(" ", "") == "Bebrief.Ends<|end|>so"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"template": None}, "has no chat template"),
        ({"template": "{{ messages[0].content | upper }}:"}, "rewrites or drops a message"),
        ({"template": "{{ raise_exception('No system role') }}"}, "No system role"),
        ({"template": "Q: {{ messages[0].content }}"}, "adds nothing where the reply begins"),
        ({"spacing": "words"}, "Leave out --data.spacing"),
        ({"chat_template": False}, "Add --data.chat_template true"),
    ],
)
def test_what_a_template_cannot_do_is_refused(settings, cause):
    with pytest.raises(AmnesicError, match=cause):
        window_of(chat("Why not?"), **settings)


def test_a_label_on_a_first_word_that_never_changes_has_nothing_to_erase():
    data = [Sentence(f"The {i}", str(i % 2), positions={"first": [0]}) for i in range(600)]
    settings = {"label_at": "first", "audit": True, "controls": ["rand", "matched"]}
    for method in ("leace", "inlp"):
        result = tiny.study(tiny.model(), data, data[:40], method=method, **settings)
        assert (result.verdict.effect, result.erasure.variance_removed) == (0, 0)
        assert result.audit.encoded == pytest.approx(0, abs=1e-4)


def with_template(template):
    reader = tiny.tokenizer()
    reader.chat_template = template
    return reader


def kl_by_plain_hooks(model, folder, reader, **arguments):
    """At the output head, for prompts that the template is given these arguments for."""
    how = {"add_generation_prompt": True, "return_tensors": "pt", **arguments}
    with torch.no_grad():
        states = [model.model(**reader.apply_chat_template(chat(text), **how))[0][:, -1] for text in TEXTS[:4]]
        return kl(
            *(model.lm_head(x).log_softmax(1) for x in (torch.cat(states), Eraser.load(folder)(torch.cat(states))))
        )


def test_arguments_reach_the_template(tmp_path):
    model = tiny.model("llama")
    reader = with_template(tiny.TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}")
    settings = {"tokenizer": reader, "chat_template": True, "examples": 0, "max_new_tokens": 1}
    result = tiny.study(model, DATA, DATA[:4], template_args={"enable_thinking": False}, out=tmp_path, **settings)
    expected = kl_by_plain_hooks(model, tmp_path, reader, enable_thinking=False)
    assert result.conditions["amnesic"].kl == pytest.approx(expected, abs=1e-5)
    assert abs(expected - kl_by_plain_hooks(model, tmp_path, reader)) > 1e-3
    with pytest.raises(AmnesicError, match="has no argument 'thinking'"):
        tiny.study(model, DATA, DATA[:4], template_args={"thinking": False}, **settings)


def test_a_reply_that_always_opens_alike_gives_no_verdict():
    model, opening = tiny.model("llama"), tiny.tokenizer().convert_tokens_to_ids("T")
    model.lm_head.bias = torch.nn.Parameter(100.0 * (torch.arange(model.config.vocab_size) == opening))
    data = [Sentence(f"{i} {'?!'[i % 2] * 9}", "ab"[i % 2]) for i in range(700)]
    settings = {"chat_template": True, "audit": True, "controls": ["rand"], "examples": 0, "hold": []}
    result = tiny.study(model, data[60:], data[:60], **settings)
    assert (result.verdict.outcome, result.verdict.reason) == ("inconclusive", "edit can miss")
    assert "predicts 'T' for every text" in result.verdict.explanation


def test_a_template_that_prints_the_date_gets_the_recorded_one(tmp_path):
    model, dated = tiny.model("llama"), "{{ strftime_now('%d %b %Y') }}"
    settings = {"chat_template": True, "examples": 0, "max_new_tokens": 1, "out": tmp_path}
    result = tiny.study(model, DATA, DATA[:4], tokenizer=with_template(dated + tiny.TEMPLATE), **settings)
    expected = kl_by_plain_hooks(model, tmp_path, with_template("01 Jan 2025" + tiny.TEMPLATE))
    assert result.conditions["amnesic"].kl == pytest.approx(expected, abs=1e-5)
    assert result.template_date == "2025-01-01"


def test_continuations_are_greedy_whatever_the_checkpoint_prefers():
    model = tiny.model("llama")
    model.generation_config.update(repetition_penalty=5.0, no_repeat_ngram_size=1)
    (written,) = tiny.study(model, DATA, DATA[:1], chat_template=True).generations
    ids = start = prompt(TEXTS[0]).input_ids
    while ids.shape[1] < start.shape[1] + 32 and ids[0, -1] != 0:
        ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(2)], 1)
    assert len(set(new := ids[0, start.shape[1] :].tolist())) < len(new)
    assert written.before == tiny.tokenizer().decode(new, skip_special_tokens=True)
