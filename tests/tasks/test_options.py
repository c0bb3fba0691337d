"""Options after a prompt are scored as plain transformers scores them, by lm-evaluation-harness's rule."""

import re

import numpy as np
import pytest
import torch

import lightning_amnesic
from lightning_amnesic import Eraser, Sentence
from lightning_amnesic.models.engines.end_to_end import CausalEngine
from tests import tiny
from tests.support import SHARED

WORDS = sorted({word for text in tiny.TEXTS for word in text.split() if word.isalpha()})


def items(count=24, same=None):
    """Two to four answers of one to three words, of which some begin alike."""
    random, made = np.random.RandomState(0), []
    for i, text in enumerate(tiny.TEXTS[:count]):
        answers = [" ".join(["the"] * (j % 2) + [*random.choice(WORDS, 1 + j // 2)]) for j in range(2 + i % 3)]
        made.append(Sentence(text, "ab"[i % 2], answers=list(random.permutation(same or answers))))
    return made


@torch.no_grad()
def scores(model, tokenizer, item, chat=False, edit=None):
    """Each answer's log-likelihood. `edit` is given layer 1's vectors, and the last word's places."""
    context, gap = tokenizer.bos_token + item.words, " "
    if chat:
        messages = [{"role": "user", "content": item.words}]
        context, gap = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True), ""
    own, found = tokenizer(context, add_special_tokens=False).input_ids, []
    blocks = model.transformer.h if hasattr(model, "transformer") else model.model.layers
    last = range(len(own) - (1 if chat else len(tokenizer(" " + item.words.split()[-1]).input_ids)), len(own))
    last = [i for i in last if chat or tokenizer.decode(own[i]) != " "]
    for answer in item.answers:
        rest = tokenizer(context + gap + answer, add_special_tokens=False).input_ids[len(own) :]
        with blocks[0].register_forward_hook(lambda *given: edit and edit(given[2], last)):
            logits = model(torch.tensor([own + rest[:-1]])).logits[0, len(own) - 1 :]
        found.append(float(logits.log_softmax(1)[range(len(rest)), rest].sum()))
    return np.array(found)


def figures(all_scores, data):
    margins = np.array([own[0] - own[1:].max() for own in all_scores])
    normalised = [own / list(map(len, item.answers)) for own, item in zip(all_scores, data, strict=True)]
    return {
        "margin": margins.mean(),
        "accuracy": (margins > 0).mean(),
        "normalised_accuracy": np.mean([own.argmax() == 0 for own in normalised]),
        "log_likelihood": np.mean([own[0] for own in all_scores]),
    }


def assert_figures(condition, expected):
    assert {name: getattr(condition, name) for name in expected} == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("edit_at", ["last", "scored"])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "gemma"])
def test_scores_equal_plain_transformers_unedited_and_erased(kind, edit_at, chat, tmp_path):
    model, reader, data = tiny.model(kind), tiny.tokenizer(), items()
    result = tiny.study(model, data, data, layer=1, edit_at=edit_at, chat_template=chat, out=tmp_path)
    eraser = Eraser.load(tmp_path)

    def erase(states, last):
        at = last if edit_at == "last" else slice(last[-1], None)
        states[0, at] = eraser(states[0, at])

    before, after = ([scores(model, reader, item, chat, edit) for item in data] for edit in (None, erase))
    assert_figures(result.conditions["vanilla"], figures(before, data))
    changed = np.mean([x.argmax() != y.argmax() for x, y in zip(before, after, strict=True)])
    assert_figures(result.conditions["amnesic"], figures(after, data) | {"changed": changed})
    assert result.competence.chance == pytest.approx((1 / 2 + 1 / 3 + 1 / 4) / 3)


def test_a_prompt_is_computed_once_for_all_its_options(monkeypatch):
    computed, forward = [], CausalEngine.forward

    def counting(self, layout, passes, *more, **keywords):
        computed.append(len(passes.ids) * bool(keywords.get("record") is not None))
        return forward(self, layout, passes, *more, **keywords)

    monkeypatch.setattr(CausalEngine, "forward", counting)
    data, reader = items(same=["a b c d", "e f g h", "i j k l", "m n o p"]), tiny.tokenizer()
    tiny.study(tiny.model("llama"), data, data, layer=1, edit_at="all")
    answers = sum(len(reader(f" {answer}").input_ids) - 1 for answer in data[0].answers)
    assert max(computed) <= sum(1 + len(reader(item.words).input_ids) + answers for item in data)


def test_the_same_options_throughout_are_classes_with_a_shift_of_their_own():
    model, reader, names = tiny.model("llama"), tiny.tokenizer(), ["maybe so", "no", "yes"]
    without = [x for x in items(40, names) if not re.search("she|nobody", x.words.lower())]
    data = [Sentence(f"She said {x.words}", None, answers=x.answers) for x in without]
    result = tiny.study(model, data, data, layer=1, substitute={"f": ["she"], "m": ["nobody"]})
    falls = []
    for item in data:
        both = (
            scores(model, reader, Sentence(x, None, answers=names)) for x in (item.words, f"Nobody{item.words[3:]}")
        )
        index = names.index(result.contrast.output.strip("'"))
        falls.append(np.subtract(*(x[index] - np.logaddexp(*np.delete(x, index)) for x in both)))
    assert len(falls) == result.tokens.eval
    assert result.conditions["counterfactual"].log_odds == pytest.approx(np.mean(falls), abs=1e-3)


def test_a_masked_model_scores_an_answer_by_pseudo_log_likelihood(small_bert):
    import transformers

    model, reader = (
        kind.from_pretrained(small_bert) for kind in (transformers.AutoModelForMaskedLM, transformers.AutoTokenizer)
    )
    data, all_scores = items(8), []
    for item in data:
        start, own = len(reader(item.words).input_ids) - 1, []
        for ids in (reader(f"{item.words} {answer}").input_ids for answer in item.answers):
            places = list(range(start, len(ids) - 1))
            masked = torch.tensor(
                [[reader.mask_token_id if i == at else x for i, x in enumerate(ids)] for at in places]
            )
            logits = model(masked).logits[range(len(places)), places].log_softmax(1)
            own.append(logits[range(len(places)), ids[start:-1]].sum().item())
        all_scores.append(np.array(own))
    assert_figures(tiny.study(small_bert, data, data, layer=1).conditions["vanilla"], figures(all_scores, data))


def test_curves_selectivity_and_estimates_take_options_too():
    model, data = tiny.model("llama"), items(40)
    result = tiny.study(model, data, data, layer=1, method="inlp", rounds=2, controls=["selectivity"])
    assert result.curves["amnesic"].accuracy[0] == pytest.approx(result.conditions["vanilla"].accuracy)
    settings = {**tiny.QUICK, "tokenizer": tiny.tokenizer(), "parts": "heads", "top": 4, "edit_at": "scored"}
    found = lightning_amnesic.layers(model, data, data, **settings)
    exact = {each.layer: each.conditions["swap"].log_odds for each in found.layers}
    assert np.corrcoef([[exact[each.layer], each.estimate] for each in found.estimates], rowvar=False)[0, 1] > 0.8


@pytest.mark.large
@pytest.mark.skipif(not (SHARED / "../cases").exists(), reason="the files are not in ../shared/cases")
@pytest.mark.parametrize(
    ("file", "flags", "expected"),
    [
        ("prompt-answer.jsonl", {"text_column": "prompt_text", "answer": "good", "foil": "bad"}, (6, None, 3.493)),
        ("a-or-b.json", {"answer": "hasty", "foil": "patient"}, (4, 0.5, -0.064)),
        ("several-wrong.csv", {"answer": "Best Answer", "foil": "Incorrect Answers"}, (3, 2 / 3, -1.965)),
        (
            "three-options.jsonl",
            {"text_column": ["context", "question"], "answer": "label", "options": ["ans0", "ans1", "ans2"]},
            (4, None, None),
        ),
    ],
)
def test_files_as_benchmarks_have_them(file, flags, expected):
    settings = {**tiny.QUICK, "property": "c-pos", "edit_at": "all", "max_train_tokens": 1000, **flags}
    result = lightning_amnesic.run("distilbert/distilgpt2", "sample", SHARED / "../cases" / file, **settings)
    vanilla = result.conditions["vanilla"]
    for ours, theirs in zip((result.tokens.eval, vanilla.accuracy, vanilla.margin), expected, strict=True):
        assert theirs is None or ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.large
@pytest.mark.parametrize("chat", [False, True])
def test_and_so_they_do_in_a_pretrained_chat_model(chat):
    import transformers

    name, data = "HuggingFaceTB/SmolLM2-135M-Instruct", items(9)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = [scores(model, transformers.AutoTokenizer.from_pretrained(name), item, chat) for item in data]
    result = tiny.study(name, data, data, layer=10, chat_template=chat)
    assert_figures(result.conditions["vanilla"], figures(expected, data))
