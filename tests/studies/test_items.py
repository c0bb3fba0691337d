"""Items as benchmarks have them. Each margin is set beside plain transformers'."""

import pandas as pd
import pytest
import torch

from lightning_amnesic import AmnesicError, load_result, run
from tests import tiny
from tests.support import SHARED

PROMPTS = pd.DataFrame(
    [("The cooks by the door", " are", " is", "many"), ("The cat on the mats", " sleeps", " sleep", "one")],
    columns=["prompt", "good", "bad", "number"],
)
PAIRS = pd.DataFrame(
    [
        ("The owls hunt at night.", "The owls hunts at night.", "many"),
        ("The baker sells bread.", "The baker sell bread.", "one"),
        ("The rivers run cold.", "The rivers runs cold.", "many"),
    ],
    columns=["text", "bad", "number"],
)
CHOICE = {"property": "number", "foil": "bad", "examples": 0}


def margin(model, reader, pairs, begin):
    """The mean difference in the log-probability of two whole texts."""

    @torch.no_grad()
    def score(text):
        ids = torch.tensor([*begin, *reader(text, add_special_tokens=False).input_ids])
        return model(ids[None]).logits[0, :-1].log_softmax(1).gather(1, ids[1:, None]).sum().item()

    return sum(score(good) - score(bad) for good, bad in pairs) / len(pairs)


def ask(model, items, **settings):
    train = pd.concat([items.assign(**{items.columns[0]: f"{i} " + items.iloc[:, 0]}) for i in range(9)])
    return run(model, train, items, **{"tokenizer": tiny.tokenizer(), **tiny.QUICK, **settings})


@pytest.mark.parametrize(("before", "after", "gap"), [("", " ", " "), (" ", "", " "), ("", "", " "), ("\n", "", "\n")])
def test_a_prompt_and_its_answer_are_one_text_with_one_begin_token(before, after, gap):
    model, reader = tiny.model(), tiny.tokenizer()
    reader.add_bos_token = True
    items = PROMPTS.assign(prompt=PROMPTS.prompt + before, good=after + PROMPTS.good.str.strip())
    result = ask(model, items, tokenizer=reader, text_column=["prompt", "good"], score_at="last", **CHOICE)
    texts = [[row.prompt + gap + answer.strip() for answer in (row.good, row.bad)] for row in PROMPTS.itertuples()]
    assert result.conditions["vanilla"].margin == pytest.approx(margin(model, reader, texts, [0]), abs=1e-4)


def test_a_masked_model_sees_no_separator_before_an_answer(small_bert):
    whole = PROMPTS.assign(prompt=PROMPTS.prompt + PROMPTS.good)
    paired, joined = (
        ask(small_bert, items, tokenizer=None, text_column=columns, score_at="last", **CHOICE)
        for items, columns in ((PROMPTS, ["prompt", "good"]), (whole, "prompt"))
    )
    assert paired.conditions["vanilla"].margin == joined.conditions["vanilla"].margin


@pytest.mark.parametrize("score_at", ["last", "labelled"])
def test_an_answer_of_several_words_is_refused_until_they_are_named(score_at):
    items = PROMPTS.assign(good=PROMPTS.good + " all day and all night", bad=PROMPTS.bad + " all day and all night")
    with pytest.raises(AmnesicError, match="Name a column with their indices"):
        ask(tiny.model(), items, text_column=["prompt", "good"], score_at=score_at, **CHOICE)


@pytest.mark.parametrize(
    ("odd", "begin"),
    [(("The sheep stood.", "The sheep stood."), [0]), (("These ropes are wet.", "A ropes are wet."), [])],
)
def test_a_pair_with_no_margin_is_left_out_and_counted(odd, begin):
    model, reader = tiny.model(), tiny.tokenizer()
    reader.bos_token = reader.bos_token if begin else None
    items = pd.concat([PAIRS, pd.DataFrame([(*odd, "one")], columns=PAIRS.columns)])
    result = ask(model, items, tokenizer=reader, **CHOICE)
    expected = margin(model, reader, PAIRS[["text", "bad"]].to_numpy(), begin)
    assert (result.tokens.eval, result.conditions["vanilla"].margin) == (3, pytest.approx(expected, abs=1e-4))
    assert [note.count for note in result.notes if note.code == "items-left-out"] == [1]


def test_a_foil_column_that_repeats_the_text_is_refused():
    with pytest.raises(AmnesicError, match=r"same pieces as the text. Most items cannot be scored \(3 of 3\)"):
        ask(tiny.model(), PAIRS.assign(bad=PAIRS.text), **CHOICE)


@pytest.mark.large
@pytest.mark.skipif(not SHARED.exists(), reason="the shared cases are not beside the checkout")
@pytest.mark.parametrize(
    ("file", "flags", "items", "expected"),
    [
        ("prompt-answer", {"text_column": ["prompt_text", "good"], "foil": "bad", "score_at": "last"}, 6, 3.493),
        ("identical-pair", {"text_column": "sentence_good", "foil": "sentence_bad"}, 3, 3.898),
    ],
)
def test_distilgpt2_gives_the_reference_margins(amnesic, file, flags, items, expected):
    settings = {f"data.{name}": value for name, value in flags.items()} | {"data.edit_at": "all", "out": "out"}
    settings |= {"model.backbone": "distilbert/distilgpt2", "data.dev": SHARED.parent / "cases" / f"{file}.jsonl"}
    amnesic("run", {**settings, "eraser.method": "leace", "controls": [], "audit": False})
    result = load_result("out")
    assert (result.tokens.eval, result.conditions["vanilla"].margin) == (items, pytest.approx(expected, abs=1e-3))
