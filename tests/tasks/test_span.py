"""Extractive question answering, against plain transformers and SQuAD's own scoring rules."""

import re
import string
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import lightning_amnesic
from lightning_amnesic import AmnesicError, Eraser, erasing
from tests import tiny
from tests.support import large_but

SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
COLUMNS = {"text_column": ["question", "context"], "answer": "answer", "hold": [], "group": None}


@pytest.fixture(scope="module", params=large_but(["tiny", SQUAD], "tiny"))
def loaded(request):
    if request.param == SQUAD:
        kinds = transformers.AutoModelForQuestionAnswering, transformers.AutoTokenizer
        return tuple(kind.from_pretrained(SQUAD) for kind in kinds)
    return tiny.bert("QuestionAnswering"), tiny.word_pieces()


def questions(count=40):
    facts = [("Who left?", "Dr. O'Neil"), ("When did the doctor leave?", "on Monday"), ("What did it cost?", "$3.50")]
    return pd.DataFrame(
        {
            "question": facts[i % 3][0],
            "context": f"{tiny.TEXTS[i][:25].strip()}. Dr. O'Neil left on Monday, and paid $3.50.",
            "answer": facts[i % 3][1],
            "kind": "ab"[i % 2],
        }
        for i in range(count)
    )


def study(loaded, data, command="run", **settings):
    base = {**tiny.QUICK, **COLUMNS, "tokenizer": loaded[1], "property": "kind"}
    return getattr(lightning_amnesic, command)(loaded[0], data, data, **base | settings)


def words_of(text):
    return re.sub(r"\b(a|an|the)\b", " ", "".join(x for x in text.lower() if x not in string.punctuation)).split()


@torch.no_grad()
def figures(loaded, row, layer=None, eraser=None, start=None):
    """Exact match, F1 and the log-likelihood."""
    (model, tokenizer), start = loaded, row.context.index(row.answer) if start is None else start
    encoded = tokenizer(row.question, row.context, return_tensors="pt")
    gold = [encoded.char_to_token(0, at, 1) for at in (start, start + len(row.answer) - 1)]
    words = torch.tensor([side is not None for side in encoded.sequence_ids()])[:, None]
    blocks = (model.base_model.encoder if hasattr(model, "bert") else model.base_model.transformer).layer
    with (
        blocks[layer - 1].register_forward_hook(lambda _, __, x: torch.where(words, eraser(x), x))
        if eraser
        else nullcontext()
    ):
        out = model(**encoded, start_positions=torch.tensor(gold[:1]), end_positions=torch.tensor(gold[1:]))
    inside, starts, ends = (
        [i for i, x in enumerate(encoded.sequence_ids()) if x],
        out.start_logits[0],
        out.end_logits[0],
    )
    _, first, last = max((float(starts[i] + ends[j]), i, j) for i in inside for j in inside if 0 <= j - i < 30)
    ours = words_of(row.context[encoded.token_to_chars(first).start : encoded.token_to_chars(last).end])
    shared = sum((Counter(ours) & Counter(words_of(row.answer))).values())
    return ours == words_of(row.answer), 2 * shared / (len(ours) + len(words_of(row.answer))), -2 * float(out.loss)


def measured(condition):
    return condition.accuracy, condition.f1, condition.log_likelihood


@pytest.mark.parametrize("layer", [1, "head"])
def test_figures_are_those_of_plain_transformers_unedited_and_erased(loaded, layer, tmp_path):
    data = questions()
    result, eraser = study(loaded, data, layer=layer, out=tmp_path), Eraser.load(tmp_path)
    assert result.layer == (loaded[0].config.num_hidden_layers if layer == "head" else layer)
    for name, edit in (("vanilla", None), ("amnesic", eraser)):
        expected = np.mean([figures(loaded, row, result.layer, edit) for row in data.itertuples()], 0)
        assert measured(result.conditions[name]) == pytest.approx(expected, abs=1e-4)
    assert result.conditions["vanilla"].f1 > 0.02
    with erasing(loaded[0], eraser, loaded[1]):
        erased = np.mean([figures(loaded, row) for row in data.itertuples()], 0)
    assert erased == pytest.approx(expected, abs=1e-4)


def test_answer_start_chooses_among_places_and_a_changed_text_moves_the_answer(loaded):
    data = questions().assign(answer="Monday", context=lambda x: "Mary said Monday. " + x.context)
    data["answer_start"] = [text.rindex("Monday") for text in data.context]
    result = study(
        loaded, data, layer=1, substitute={"short": ["Mary"], "long": ["old Mrs Wilhelmina"]}, property="name"
    )
    for name, word in (("vanilla", "Mary"), ("counterfactual", "Old Mrs Wilhelmina")):
        rows = data.assign(context=data.context.str.replace("Mary", word)).itertuples()
        expected = np.mean([figures(loaded, row, start=row.context.rindex("Monday")) for row in rows], 0)
        assert measured(result.conditions[name]) == pytest.approx(expected, abs=1e-4)


def test_any_accepted_answer_counts_and_one_past_the_limit_is_left_out():
    loaded, data = (tiny.bert("QuestionAnswering"), tiny.word_pieces()), questions()
    data = data.assign(question=tiny.TEXTS[: len(data)])
    data = data.assign(context="left right", answer=[["left", "right", "left right"]] * len(data))
    data.loc[0, "context"] = "so " * 300 + "left right"
    result = study(loaded, data, layer=1)
    assert result.tokens.eval == len(data) - 1
    assert any("past the model's limit" in note.message for note in result.notes)
    alone = study(loaded, data.assign(answer="left"), layer=1)
    assert result.conditions["vanilla"].accuracy > alone.conditions["vanilla"].accuracy


def test_the_whole_protocol_and_a_map_run():
    loaded, data = (tiny.bert("QuestionAnswering"), tiny.word_pieces()), questions()
    result = study(loaded, data, layer=1, method="inlp", rounds=2, controls=["rand", "selectivity"], audit=True)
    assert result.curves["amnesic"].accuracy[0] == pytest.approx(result.conditions["vanilla"].accuracy)
    assert [each.layer for each in study(loaded, data, "layers").layers] == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "settings", "remedy"),
    [
        ({"answer": "Tuesday"}, {}, "'Tuesday' is not in the context"),
        ({"answer": ""}, {}, "is empty"),
        ({}, {"answer": None}, "answer's column in --data.answer"),
        ({}, {"text_column": "context"}, r"\[question, context\]"),
    ],
)
def test_data_with_no_answer_to_find_is_refused(change, settings, remedy):
    with pytest.raises(AmnesicError, match=remedy):
        study((tiny.bert("QuestionAnswering"), tiny.word_pieces()), questions().assign(**change), **settings)


def test_a_language_model_needs_wrong_answers_too():
    with pytest.raises(AmnesicError, match=r"--data\.foil, or with all in --data\.options"):
        study((tiny.model(), tiny.tokenizer()), questions(), text_column="context")
