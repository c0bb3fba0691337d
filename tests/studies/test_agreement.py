"""Subject-verb agreement in pretrained models, where the truth is known."""

import json
from itertools import product

import pytest
import torch
import transformers

from lightning_amnesic import load_result
from tests.support import SHARED, TINY_BERT

GPT2 = "openai-community/gpt2"
WHOLE = {"data.max_train_tokens": None, "data.max_eval_tokens": None, "eraser.method": "leace"}
published = pytest.mark.skipif(not SHARED.exists(), reason="the published items are not beside the checkout")


def write_items(labelled):
    """Sentences such as "The keys near the door are old", with a label on one word alone."""
    nouns = ["key", "book", "car", "dog", "letter", "picture", "road", "student", "table", "tree", "window", "house"]
    with open("items.jsonl", "w") as file:
        for i, (subject, other, ending, other_ending, near) in enumerate(
            product(nouns, nouns, ("", "s"), ("", "s"), ("near", "by", "behind", "beside"))
        ):
            right, wrong = ("are", "is") if ending else ("is", "are")
            words = [
                "The",
                subject + ending,
                near,
                "the",
                other + other_ending,
                right,
                ("old", "new", "here")[i % 3],
                ".",
            ]
            number = [("Plur" if ending else "Sing") if j == labelled else None for j in range(len(words))]
            file.write(json.dumps({"words": words, "number": number, "verb": 5, "wrong": wrong}) + "\n")
    return {**WHOLE, "data.train": "items.jsonl", "data.property": "number", "controls": ["rand"]}


def test_an_eraser_fitted_on_masked_verbs_is_not_blamed_for_what_it_does_to_other_words(amnesic):
    settings = {**write_items(labelled=5), "model.backbone": TINY_BERT, "model.layer": 1, "data.masked": True}
    settings["data.max_train_tokens"] = 1000
    amnesic("run", {**settings, "out": "verbs"})
    amnesic("run", {**settings, "data.edit_at": "all", "out": "all"})
    verbs, everywhere = load_result("verbs"), load_result("all")
    assert verbs.effects["vanilla"].accuracy < 0.02 < 0.1 < everywhere.effects["vanilla"].accuracy
    # Placebos do the same damage off their own vectors.
    assert (everywhere.verdict.outcome, everywhere.placebo.effect > 10 * verbs.placebo.effect) == ("inconclusive", True)
    assert everywhere.movement.elsewhere > 1 > 3 * everywhere.movement.fitted
    assert ["moved-far" in [note.code for note in each.notes] for each in (verbs, everywhere)] == [False, True]


def test_a_swap_that_only_injects_the_property_is_not_use(amnesic):
    """At layer 0 the mask's vector is the same after "king" and "queen", though the model reads what is added to it."""
    settings = {
        "data.corpus": "sample-gender",
        "data.property": "gender",
        "data.score_at": "pronoun",
        "data.foil": "wrong",
    }
    settings |= {"layers": [0], "positions": ["subject", "scored"], "interventions": ["swap"], "recovery": False}
    settings |= {**WHOLE, "data.max_train_tokens": 1000, "model.backbone": TINY_BERT, "controls": []}
    printed = amnesic("layers", {**settings, "data.counterfactual": "none", "out": "out"}).out
    subject, mask = load_result("out").layers
    assert (subject.verdict.outcome, mask.verdict.reason) == ("used", "edit can miss")
    assert mask.effects["swap"].accuracy < -0.2
    assert mask.borrowed
    assert "directions are borrowed from other words" in " ".join(printed.split())
    amnesic("layers", {**settings, "out": "patched"})
    subject, mask = load_result("patched").layers
    assert (subject.verdict.outcome, mask.verdict.outcome) == ("used", "no evidence of use")


@pytest.mark.large
def test_distilgpt2_uses_the_subjects_number_for_the_verb(amnesic):
    settings = {**write_items(labelled=1), "model.backbone": "distilbert/distilgpt2", "model.layer": 2}
    amnesic("run", {**settings, "data.score_at": "verb", "data.foil": "wrong", "out": "verb"})
    amnesic("run", {**settings, "out": "next"})
    verb, following = load_result("verb"), load_result("next")
    assert (verb.verdict.outcome, following.verdict.measure) == ("used", "log_likelihood")
    assert verb.effects["vanilla"].accuracy > 0.1


@pytest.mark.large
@published
@pytest.mark.parametrize(("name", "model"), [("gpt2", GPT2), ("bert", "google-bert/bert-base-uncased")])
def test_number_is_used_at_the_subject_early_and_not_late(amnesic, name, model):
    settings = {"model.backbone": model, "data.root": SHARED, "data.max_train_tokens": 10000, "layers": [2, 11]}
    amnesic("layers", {**settings, "data.max_eval_tokens": None, "out": "out"}, "--config", f"behaviours/number-{name}")
    used = {(each.edit_at, each.layer) for each in load_result("out").layers if each.verdict.outcome == "used"}
    assert used == {("subject", 2), *([("scored", 11)] if name == "gpt2" else [])}


@torch.no_grad()
def plain_score(model, tokenizer, text):
    if model.config.model_type == "gpt2":
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer(text).input_ids]])
        return -float(model(ids, labels=ids).loss) * (ids.shape[1] - 1)
    ids = torch.tensor(tokenizer(text).input_ids)
    copies = torch.where(torch.eye(len(ids), dtype=torch.bool), tokenizer.mask_token_id, ids)[1:-1]
    logits = model.cls(model.bert(copies)[0][:, 1:-1].diagonal().T)
    return float(logits.log_softmax(1).gather(1, ids[1:-1, None]).sum())


@pytest.mark.large
@published
@pytest.mark.parametrize("paradigm", ["anaphor_gender_agreement", "distractor_agreement_relational_noun"])
@pytest.mark.parametrize(("name", "kind"), [(GPT2, "AutoModelForCausalLM"), (TINY_BERT, "AutoModelForMaskedLM")])
def test_vanilla_on_blimp_is_a_plain_scorers(amnesic, name, kind, paradigm):
    pairs = {"data.dev": f"blimp/{paradigm}", "data.root": SHARED, "data.foil": "sentence_bad", "data.edit_at": "all"}
    amnesic(
        "run", {**WHOLE, **pairs, "model.backbone": name, "data.max_train_tokens": 2000, "controls": [], "out": "out"}
    )
    model, tokenizer = (
        getattr(transformers, kind).from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    rows = map(json.loads, (SHARED / "blimp" / f"{paradigm}.jsonl").read_text().splitlines())
    scores = [[plain_score(model, tokenizer, row[key]) for key in ("sentence_good", "sentence_bad")] for row in rows]
    margins, vanilla = -torch.tensor(scores, dtype=torch.float64).diff(), load_result("out").conditions["vanilla"]
    print(f"{name}, {paradigm}: {vanilla.accuracy:.1%}, margin {vanilla.margin:.3f}")
    assert vanilla.accuracy == int((margins > 0).sum()) / 1000
    assert vanilla.margin == pytest.approx(float(margins.mean()), abs=1e-4)
