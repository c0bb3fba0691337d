"""`--data.by`, against plain transformers and scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from scipy import stats
from sklearn.metrics import recall_score

import lightning_amnesic
from lightning_amnesic import AmnesicError, Eraser, erasing
from lightning_amnesic.reporting import tables
from lightning_amnesic.reporting.figures import study_charts
from tests.averager import WORDS, ask, texts


def frame(sentences):
    return pd.DataFrame([{"text": " ".join(x.words), "cue": x.labels, "gold": x.targets} for x in sentences])


def test_a_classifiers_gaps_before_and_after_erasure(averager, tmp_path):
    dev = frame(sentences := texts(600, 1))
    dev.loc[:2, "cue"] = None
    settings = {"target": "gold", "by": "cue", "edit_at": "all", "score_at": "all", "resamples": 3000, "figures": []}
    found = ask(averager(0.8), frame(texts(800, 0)), dev, out=tmp_path, **settings)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(averager(0.8)).requires_grad_(False)
    ids, gold = torch.tensor([[2, *map(WORDS.index, x.words), 3] for x in sentences]), (dev.gold == "yes").to_numpy()
    said = {"vanilla": model(ids).logits.argmax(1).numpy()}
    with erasing(model, Eraser.load(tmp_path / "eraser.safetensors")):
        said["amnesic"] = model(ids).logits.argmax(1).numpy()
    women, men = ((dev.cue == each).to_numpy() for each in "fm")

    assert list(found.by) == ["f", "m", "(none)"]
    assert (found.by["m"].against, found.by["m"].sentences) == ("f", men.sum())
    for name, own in said.items():
        assert found.by["m"].conditions[name].accuracy == pytest.approx(np.mean(own[men] == gold[men]))
        assert found.by["m"].positive_rate["yes"][name].gap == pytest.approx(own[men].mean() - own[women].mean())
        recalls = [recall_score(gold[rows], own[rows]) for rows in (men, women)]
        assert found.by["m"].true_positive_rate["yes"][name].gap == pytest.approx(recalls[0] - recalls[1])
    before, after = (found.by["m"].positive_rate["yes"][name] for name in said)
    expected = stats.ttest_ind(said["vanilla"][men], said["vanilla"][women], equal_var=False).confidence_interval()
    assert before.gap_interval == pytest.approx(tuple(expected), abs=0.01)
    assert before.gap_interval[1] < 0 < after.gap_change_interval[0]
    assert after.gap_change == pytest.approx(after.gap - before.gap)
    assert set(found.by["f"].conditions) == set(found.conditions)
    few = found.by["(none)"]
    assert (few.effects, few.conditions["vanilla"].accuracy_interval) == ({}, None)
    assert few.positive_rate["yes"]["vanilla"].gap_interval is None

    rows = found.to_frame().query("by == 'm' and measure == 'positive_rate_gap' and condition == 'amnesic'")
    assert rows[["value", "low", "high"]].to_numpy().tolist() == [
        [after.gap, *after.gap_interval],
        [after.gap_change, *after.gap_change_interval],
    ]
    assert f"{100 * before.gap:.2f}" in tables(found)["positive_rate_gaps"].rows[0]
    dots = [line for line in study_charts(found)["gaps"].draw().axes[0].lines if line.get_label() == "Vanilla"]
    assert dots[0].get_xdata()[0] == pytest.approx(100 * before.gap)
    assert "True-positive rate: gaps to f, for the class yes" in (tmp_path / "table.tex").read_text()


def test_pooled_gaps_are_to_a_subgroup_that_is_large_under_every_seed(averager):
    table = frame(texts(400, 0)).assign(kind=["a"] * 48 + ["b", "c"] * 176)
    found = ask(averager(0.8), table, target="gold", by="kind", seeds=3, controls=[], out=None)
    assert found.by["a"].conditions["vanilla"].accuracy_interval is None
    b, c = (found.by[value].positive_rate["yes"]["vanilla"] for value in "bc")
    assert (found.by["c"].against, c.gap) == ("b", pytest.approx(c.rate - b.rate))
    assert c.gap_interval[0] < c.gap < c.gap_interval[1]


def test_a_choice_by_its_number_of_attractors(small_bert, tmp_path):
    settings = {"property": "feats:Number@NOUN", "dev_property": "number", "edit_at": "subject", "score_at": "verb"}
    settings |= {"foil": "wrong", "masked": True, "by": "attractors", "method": "leace", "controls": ["rand"]}
    settings |= {"max_train_tokens": 200, "layers": [0], "recovery": False, "enable_progress_bar": False}
    (found,) = lightning_amnesic.layers(small_bert, "sample", "sample-agreement", **settings).layers
    assert list(found.by) == ["0", "1"]
    for name, whole in found.conditions.items():
        parts = [each.conditions[name].margin * each.sentences for each in found.by.values()]
        assert sum(parts) / 80 == pytest.approx(whole.margin, abs=1e-6)
    assert found.by["0"].positive_rate is None


def test_a_column_that_cannot_break_results_down(averager):
    train = [replace(x, others={"n": str(i), "each": list("abcd")}) for i, x in enumerate(texts(600, 0))]
    for name, message in (("n", "takes 100 at most"), ("each", "several values in this text"), ("m", "Unknown key")):
        with pytest.raises(AmnesicError, match=message):
            ask(averager(0), train, by=name)
