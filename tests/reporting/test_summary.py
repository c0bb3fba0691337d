"""The short output and the figures of real studies, against plain transformers."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lightning_amnesic
from lightning_amnesic.reporting.across import paired_summary
from lightning_amnesic.reporting.figures import study_charts
from lightning_amnesic.reporting.summary import summary_table
from lightning_amnesic.studies.comparisons import FinishedStudy, pairs
from tests import tiny
from tests.averager import ask, texts, truth

DEV = tiny.TEXTS[40:80]


def effects(result):
    return {row["Condition"]: float(row["Effect"] or 0) for row in summary_table(result).records()}


def drawn(result, name):
    return {line.get_label(): line.get_xydata() for line in study_charts(result)[name].draw().axes[0].lines}


def assert_plain(result):
    text = str(result)
    assert 2 <= len(re.split(r"(?<=\.) (?=[A-Z])", result.verdict.explanation)) <= 3
    assert len(text.partition("Subgroups")[0].splitlines()) < 24
    assert not re.search("Vanilla|Amnesic|Rand|LEACE|KL", text)


@pytest.fixture(scope="module")
def erased(tmp_path_factory):
    """Two models, each with its study's folder, and the log-likelihood that plain transformers loses to its eraser."""
    found = []
    for seed in (0, 1):
        model, out = tiny.model(seed=seed), tmp_path_factory.mktemp("run")
        dev = [replace(each, others={"half": str(i % 2)}) for i, each in enumerate(tiny.by_length(DEV))]
        result = tiny.study(model, dev=dev, out=out, by="half")
        with lightning_amnesic.erasing(model, out, tiny.tokenizer()):
            after = tiny.log_likelihood(model, DEV)
        found.append((result, out, tiny.log_likelihood(model, DEV) - after))
    return found


def test_an_erasure_is_shown_and_drawn_as_the_log_likelihood_lost(erased):
    result, _, lost = erased[0]
    shown = effects(result)
    assert shown["label erased *"] == pytest.approx(abs(lost), abs=1e-3)
    assert summary_table(result).title == f"Effect: the {'fall' if lost > 0 else 'rise'} in the log-likelihood"
    assert shown["Effect beyond the placebo"] == pytest.approx(
        abs(lost) - max(0, shown["A made-up property (placebo) *"]), abs=2e-3
    )
    assert drawn(result, "conditions")["Amnesic"][0, 0] == pytest.approx(abs(lost), abs=1e-3)
    halves, sizes = drawn(result, "by")["Amnesic"][:, 0], [each.tokens for each in result.by.values()]
    assert np.average(halves, weights=sizes) == pytest.approx(lost, abs=1e-3)
    assert_plain(result)


def test_two_models_differ_by_the_difference_of_their_losses(erased):
    studies = {str(i): FinishedStudy.at(out / "results.json") for i, (_, out, _) in enumerate(erased)}
    (paired,) = pairs(studies)
    (row,) = paired_summary(paired, {name: each.result for name, each in studies.items()}).records()
    assert float(row["Difference"]) * (-1 if row["Effect"].startswith("Rise") else 1) == pytest.approx(
        erased[int(paired.first)][2] - erased[int(paired.second)][2], abs=2e-3
    )


def test_layers_and_labels_are_drawn_on_the_measure_that_decides():
    data = tiny.by_length(tiny.TEXTS[:40]), tiny.by_length(DEV)
    settings = tiny.QUICK | {"tokenizer": tiny.tokenizer()}
    layers = lightning_amnesic.layers(tiny.model(), *data, layers=[0, 1], recovery=False, **settings)
    lost = [x.conditions["vanilla"].log_likelihood - x.conditions["amnesic"].log_likelihood for x in layers.layers]
    np.testing.assert_allclose(drawn(layers, "layers")["Erased"][:, 1], lost)
    np.testing.assert_allclose(drawn(layers, "layers")["Placebo"][:, 1], [x.placebo.effect for x in layers.layers])
    np.testing.assert_allclose([float(row["Effect"]) for row in summary_table(layers).records()], lost, atol=1e-3)


@pytest.mark.parametrize("cue", [0.4, -0.4])
def test_a_changed_text_is_told_in_its_own_direction(averager, cue):
    rows = texts(200, 0)
    lists = {kind: [f"{kind}{i}" for i in range(60)] for kind in "mf"}
    result = ask(averager(cue), [" ".join(x.words) for x in rows], substitute=lists, dev_fraction=None)
    flipped, fall = truth(averager(cue), rows)  # of the log-odds of yes, when m becomes f
    verb, word = ("lowers", "fall") if fall > 0 else ("raises", "rise")
    assert result.verdict.explanation.startswith(f'Changing cue in the text from "m" to "f" {verb} the log-odds of yes')
    table = summary_table(result)
    assert table.title == f"Effect: the {word} in the log-odds of yes"
    assert effects(result)["cue changed in the text"] == pytest.approx(abs(fall), rel=0.02)
    assert float(table.records()[0]["Flipped (%)"]) == pytest.approx(100 * flipped, abs=0.06)
    assert_plain(result)


@pytest.mark.parametrize(
    ("cue", "count", "settings"), [(0, 600, {}), (0.4, 600, {}), (0, 200, {}), (0, 300, {"layer": 0})]
)
def test_every_kind_of_verdict_takes_two_or_three_sentences(averager, cue, count, settings):
    assert_plain(ask(averager(cue), texts(count, 0), **settings))


def test_subgroups_whose_effects_cancel_each_show_their_own(averager):
    """In one half of the texts the lists are the other way round."""
    rows, table = texts(160, 0), []
    for i, each in enumerate(rows):
        other = ("f" if each.labels == "m" else "m") + each.words[0][1:]
        for word in (each.words[0], other):
            label = "ab"[(word[0] == "m") ^ (i % 2)]
            table += [{"text": " ".join([word, *each.words[1:]]), "cue": label, "id": i, "half": i % 2}]
    settings = {"pair": "id", "dev_fraction": None}
    result = ask(averager(0.4), pd.DataFrame(table), by="half", **settings)
    for half, sign in (("0", 1), ("1", -1)):
        fall = truth(averager(0.4), rows[int(half) :: 2])[1]
        patch = result.by[half].conditions["patch"]
        assert patch.log_odds == pytest.approx(sign * fall, rel=0.03)
        assert min(np.abs(patch.log_odds_interval)) > 3 * abs(result.conditions["patch"].log_odds)
        assert f"{abs(patch.log_odds):.2f}" in str(result).partition("Subgroups")[2]
    by_label = ask(averager(0.4), pd.DataFrame(table), by="cue", **settings).by
    assert [each.conditions["patch"].log_odds for each in by_label.values()] == [None, None]
