"""A property that goes with the task, against what swapping it in the text does."""

import csv
import re
from dataclasses import replace

import numpy as np
import pytest
import transformers

from lightning_amnesic import AmnesicError, Eraser, erasing, load_result
from lightning_amnesic.data import corpus_from_sentences
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.studies.adjustment import Adjustment, column_values
from tests.averager import ask, codes, texts, truth


def test_plain_erasure_hurts_an_innocent_model_and_held_erasure_does_not(averager, tmp_path):
    train, dev = texts(1000, 0, 0.85), texts(400, 1, 0.85)
    found = ask(averager(0), train, dev, out=tmp_path, figures=[], smallest_effect=1)
    assert found.effects["vanilla"].accuracy > 0.1 > 0.01 > abs(found.effects["held"].accuracy)
    assert (found.verdict.outcome, found.verdict.beyond) == ("no evidence of use", ["targets"])
    assert found.holding.audit.passed
    correlation = np.corrcoef([[each.labels == "f", each.targets == "yes"] for each in train], rowvar=False)[0, 1]
    (task,) = found.associations
    assert (task.strength, task.is_task, task.held) == (pytest.approx(correlation, abs=0.005), True, True)
    assert Eraser.load(tmp_path / "erasers" / "held.safetensors").origin.held == ["targets"]
    assert "no evidence of use, with targets held fixed" in (tmp_path / "report.html").read_text()
    with pytest.raises(AmnesicError, match=r"data\.hold is"):
        ask(averager(0), train, dev, out=tmp_path, figures=[], smallest_effect=1, hold=[])
    unheld = ask(averager(0), train, dev, hold=[])
    assert (unheld.verdict.outcome, "consider-holding" in codes(unheld)) == ("used", True)


@pytest.mark.parametrize("layer", ["head", 0])
def test_the_held_swap_recovers_the_true_shift(averager, layer):
    train, dev = texts(1000, 0, 0.85), texts(400, 1, 0.85)
    _, shift = truth(averager(0.4), dev)
    if layer == 0:
        train, dev = ([replace(x, labels=[x.labels, None, None, None]) for x in part] for part in (train, dev))
    found = ask(averager(0.4), train, dev, layer=layer, counterfactual="none")
    assert (found.verdict.outcome, found.verdict.measure) == ("used", "log_odds")
    assert (found.contrast.label, found.contrast.output) == ("m", "yes")
    low, high = found.conditions["swap"].log_odds_interval
    assert shift - 0.8 < low < shift < high < shift + 0.8 < 0
    assert found.conditions["held"].log_odds == pytest.approx(shift / 2, abs=0.25)
    assert re.match('Swapping cue from "m" .* raises the log-odds of yes', found.verdict.explanation)


def test_a_property_that_is_the_task_under_another_name_cannot_be_separated(averager):
    found = ask(averager(0), texts(400, 0, agreement=1))
    assert (found.verdict.reason, "held" in found.conditions) == ("association only", False)


def test_a_named_confounder_from_a_file(averager, amnesic):
    with open("texts.csv", "w", newline="") as file:
        rows = [(" ".join(x.words), x.labels, f"about {x.targets}") for x in texts(1000, 0, 0.85)]
        csv.writer(file).writerows([("text", "cue", "topic"), *rows])
    settings = {"model.backbone": averager(0), "data.train": "texts.csv", "data.property": "cue"}
    settings |= {"eraser.method": "leace", "controls": ["rand"], "data.max_train_tokens": None}
    settings["data.dev_fraction"] = 0.2
    printed = " ".join(amnesic("run", {**settings, "out": "plain"}, "--verbose").out.split())
    assert "How strongly cue goes with other columns, from 0 to 1: the model's prediction 0." in printed
    plain = load_result("plain")
    assert plain.verdict.reason == "association only"
    assert any('--data.hold "[topic]"' in note.message for note in plain.notes)
    amnesic("run", {**settings, "data.hold": "topic", "smallest_effect": 1, "out": "held"})
    assert load_result("held").verdict.outcome == "no evidence of use"
    assert "topic" in amnesic("run", {**settings, "data.hold": ["topik"]}, code=2).error
    assert "the property itself" in amnesic("run", {**settings, "data.hold": ["cue"]}, code=2).error
    del settings["controls"]
    assert "holds nothing" in amnesic("test", {**settings, "data.hold": ["topic"]}, code=2).error


def test_number_with_part_of_speech_held(amnesic):
    settings = {"data.property": "feats:Number", "data.hold": ["upos"], "eraser.method": "leace", "layers": [1]}
    amnesic("layers", {**settings, "recovery": False, "control_seeds": 1, "out": "out"})
    (found,) = load_result("out").layers
    assert (found.holding.names, found.verdict.beyond) == (["upos"], ["upos"])
    assert {"amnesic", "rand", "held", "held_rand"} <= found.conditions.keys()
    assert 0.2 < found.holding.audit.encoded != found.audit.encoded


def test_a_words_property_cannot_be_held_in_a_texts_one_vector(averager):
    with pytest.raises(AmnesicError, match="one vector for a text, but kind labels words"):
        ask(averager(0), [replace(x, others={"kind": list("abcc")}) for x in texts(100, 0)], hold=["kind"])


def test_a_causal_model_holds_the_value_of_the_word_whose_label_it_has(study_data, tmp_path, monkeypatch):
    from tests.stored.releases import cases

    monkeypatch.chdir(tmp_path)
    cases.prepare("causal")
    tagged = [replace(x, labels=list("abca"), targets=None, others={"same": list("abca")}) for x in texts(40, 0)]
    data = study_data("causal", corpus=corpus_from_sentences(tagged, seed=0, hold=["same"]), label_of="predicted")
    split = data.drawn.train
    ahead = Adjustment(data, HEAD, data.drawn, ()).labelled_words(split)
    assert column_values(split, "same", ahead) == list(map(data.drawn.concept.name, split.tokens.labels))
    assert column_values(split, "same") != column_values(split, "same", ahead)


def test_evaluation_data_without_a_held_column_is_not_audited_as_if_it_had_one(averager):
    train, dev = ([replace(x, labels=[x.labels] * 4) for x in texts(400, seed, 0.85)] for seed in (0, 1))
    train = [replace(x, others={"topic": [x.targets] * 4}) for x in train]
    found = ask(averager(0), train, dev, layer=0, hold=["topic"])
    assert (found.holding.audit.evaluation, "held-not-in-dev" in codes(found)) == (None, True)


def test_a_folder_with_two_erasers_is_not_put_into_a_model_unasked(averager, amnesic):
    """The plain eraser gives an innocent model a bias, and the held one does not."""
    ask(averager(0), texts(600, 0, 0.9), out="out")
    assert "out/erasers/held.safetensors" in amnesic("export", None, "out", "--out", "erased", code=2).error
    model = transformers.AutoModelForSequenceClassification.from_pretrained(averager(0))
    with pytest.raises(AmnesicError, match="two erasers"), erasing(model, "out"):
        pass
    for name, file in (("plain", "eraser"), ("held", "erasers/held")):
        amnesic("export", None, f"out/{file}.safetensors", "--out", name)
    plain, held = (abs(truth(name, texts(200, 1))[1]) for name in ("plain", "held"))
    assert held < plain / 5
