"""`scan`, against scikit-learn's regression of plain transformers' log-odds, `run`, and changed texts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

import lightning_amnesic
from lightning_amnesic import AmnesicError, ScanResult, Sentence, load_result
from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.edits.regression import Covariates, Regression, directions_for
from lightning_amnesic.edits.rows import Rows
from tests import averager as planted
from tests import tiny
from tests.support import SHARED, numbers, wandb_history, wandb_records

QUICK = {"resamples": 200, "max_control_seeds": 8, "trainer": {"accelerator": "cpu", "enable_progress_bar": False}}


def table(count=400, seed=0):
    """The model uses `cue`. It does not use `shadow`, which agrees with that four times in five, or `coin`."""
    texts, random = planted.texts(count, seed, agreement=0.7), np.random.RandomState(seed)
    rows = pd.DataFrame({"text": " ".join(x.words), "gold": x.targets, "cue": x.labels} for x in texts)
    shadow = np.where((rows.cue == "f") ^ (random.rand(count) < 0.2), "dark", "light")
    return rows.assign(shadow=shadow, coin=random.choice(["heads", "tails"], count))


def scan(folder, rows, **settings):
    return lightning_amnesic.scan(folder, rows, **QUICK | settings)


def by_name(result):
    return {entry.property: entry for entry in result.ranking}


def sentences(rows):
    return [Sentence(text.split(), cue) for text, cue in zip(rows.text, rows.cue, strict=True)]


def test_each_effect_is_a_regressions_coefficient_with_the_others_held(averager):
    folder, rows = averager(0.5), table()
    rows.loc[::3, "shadow"], rows.loc[::4, "cue"] = None, None
    result = scan(folder, rows)
    assert result.ranking[0].property == "cue"
    assert [entry.verdict.outcome == "used" for entry in result.ranking] == [True, False, False]
    log_odds = pd.Series(planted.log_odds(folder, sentences(rows)))

    def coefficient(name, value, *more):
        own = rows[rows[name].notna()]
        held = pd.get_dummies(own[list({"cue", "shadow", "coin", *more} - {name})].fillna("empty"))
        return LinearRegression().fit(np.column_stack([own[name] == value, held]), log_odds[own.index]).coef_[0]

    for name, entry in by_name(result).items():
        value = result.properties[name].contrast.label
        # A cross-fit is the mean of five fits on four fifths each, or fewer.
        assert entry.effect == pytest.approx(coefficient(name, value), abs=0.25 * np.ptp(entry.effect_interval) / 2)
        reach = np.ptp(entry.beyond_gold_interval) / 2
        assert entry.beyond_gold == pytest.approx(coefficient(name, value, "gold"), abs=0.25 * reach)
    cue = by_name(result)["cue"]
    assert abs(cue.effect) > abs(cue.beyond_gold) + 0.5
    assert abs(cue.beyond_gold) == pytest.approx(abs(planted.truth(folder, sentences(table()))[1]), rel=0.15)


def test_a_property_has_the_figures_of_its_own_run_with_wider_intervals(averager):
    folder, rows = averager(0.5), table(300)
    train, dev = rows[:200], rows[200:]
    ours = lightning_amnesic.scan(folder, train, dev, target="gold", **QUICK).properties["shadow"]
    alone = {"property": "shadow", "hold": ["auto", "cue", "coin"], "method": "leace", "controls": [], "audit": False}
    theirs = lightning_amnesic.run(folder, train, dev, target="gold", **QUICK | alone)
    assert (ours.deciding.tests, ours.holding.names) == (3, theirs.holding.names)
    for name in ("swap", "swap_total"):
        assert ours.conditions[name].log_odds == pytest.approx(theirs.conditions[name].log_odds, abs=1e-4)
        widths = [np.ptp(each.conditions[name].log_odds_interval) for each in (ours, theirs)]
        assert 1.15 < widths[0] / widths[1] < 1.4
    assert ours.placebo.effect == pytest.approx(theirs.placebo.effect, abs=1e-4)


@given(st.integers(0, 2**16), st.integers(2, 4))
def test_a_view_of_the_joint_sums_is_the_regression_on_its_own_columns(seed, classes):
    generator, folds, concept = torch.Generator().manual_seed(seed), torch.arange(120) % 8, Classes.numbered(classes)
    vectors = torch.randn(120, 5, generator=generator)
    first, own, unheld, *placebos = torch.randint(classes, (5, 120), generator=generator)
    joint = Regression.of(Rows.of(vectors, first, concept), Covariates([concept] * 2, [unheld, own]), folds)
    rows, held = Rows.of(vectors, own, concept), Covariates([concept], [first])
    view, alone = joint.on(range(2 * classes, 3 * classes), range(classes)), Regression.of(rows, held, folds)
    design = np.column_stack([np.eye(classes)[own][:, 1:], np.eye(classes)[first][:, 1:]])
    expected = LinearRegression().fit(design, vectors.double()).coef_.T[: classes - 1]
    np.testing.assert_allclose(view.directions.own[1:] - view.directions.own[0], expected, atol=1e-6)
    left_out = [replace(alone, sums=alone.sums[torch.arange(8) != fold]).directions.own for fold in range(8)]
    spread = (torch.stack(left_out) - torch.stack(left_out).mean(0)) * 7 / 8**0.5
    torch.testing.assert_close(torch.stack(view.refits()), alone.directions.own + spread)
    afresh = [each.own for each in directions_for(rows, held, torch.stack(placebos), None)]
    torch.testing.assert_close(view.relabelled(rows, held.design, torch.stack(placebos)), torch.stack(afresh))


def test_all_says_what_it_skipped_and_marks_what_cannot_be_told_apart(averager, amnesic):
    rows = table(300)
    rows = rows.assign(id=range(300), same="x", twin=rows.cue.str.upper() + "!", rare=["a"] * 297 + ["b"] * 3)
    rows = rows.assign(
        stars=np.where(rows.gold == "yes", 4, 1) + rows.id % 2, predicted=rows.coin, url="u" + rows.id.astype(str)
    )
    rows = rows.assign(
        age=np.random.RandomState(0).normal(40, 9, 300).round(1), typed=rows.coin.mask(rows.id == 5, "Heads")
    )
    rows.rename(columns={"coin": "<b>=coin"}).to_csv("rows.csv", index=False)
    settings = {"model.backbone": averager(0.5), "data.train": "rows.csv", "data.max_eval_tokens": None, "out": "out"}
    settings |= {"figures": ["svg"], "max_control_seeds": 8, "resamples": 200, "trainer.logger": True}
    said, result = amnesic("scan", settings), load_result("out")
    assert isinstance(result, ScanResult)
    reasons = {"gold": "the gold answer", "id": "an id", "same": "one value", "rare": "10 texts", "typed": "'Heads'"}
    reasons |= {"stars": "gives the gold answer away", "predicted": "a model's output", "url": "300 different values"}
    assert result.skipped.keys() == reasons.keys()
    for name, reason in reasons.items():
        assert reason in result.skipped[name]
        assert f"The scan skips {name}. " in said.err
    first, second, *rest = result.ranking
    assert {(first.property, *first.twins), (second.property, *second.twins)} == {("cue", "twin"), ("twin", "cue")}
    assert (first.verdict.reason, abs(first.effect)) == ("association only", pytest.approx(abs(second.effect), rel=0.1))
    assert {(x.property, x.twins) for x in rest if x.verdict.outcome != "used"} == {
        ("shadow", None),
        ("<b>=coin", None),
        ("age", None),
    }
    assert len(said.out.splitlines()) < 50
    page = Path("out/report.html").read_text()
    assert "<b>=coin" not in page
    assert "&lt;b&gt;=coin" in page
    assert "Beyond gold" in Path("out/figures/scan.svg").read_text()
    assert list(pd.read_csv("out/table.csv").Property) == [x.property for x in result.ranking]
    assert set(result.to_frame().property) == set(result.properties)
    assert any("property/cue/swap_total/log_odds" in row for row in wandb_history(wandb_records("out")))

    before = numbers("out")
    for name in ("results.json", "steps/done"):
        Path("out", name).unlink()
    amnesic("scan", settings | {"trainer.logger": False})
    assert numbers("out") == before


def test_a_column_that_is_mostly_empty_determines_neither_the_gold_label_nor_another(averager):
    rows = table(300)
    rows = rows.assign(of_cue=(rows.cue + "!")[:40], of_gold=(rows.gold + "!")[40:80])
    result = scan(averager(0.5), rows.drop(columns=["shadow", "coin"]))
    assert {x.property: x.twins for x in result.ranking} == {"cue": None, "of_cue": ["cue"], "of_gold": None}
    assert by_name(result)["cue"].verdict.outcome == "used"


def with_other_cue(rows):
    other = rows.cue.map({"m": "f", "f": "m"})
    return rows.assign(text=other + rows.text.str[1:], cue=other)


@pytest.mark.parametrize("source", ["cue_counterfactual", "cue_pair", "pair"])
def test_a_property_with_counterfactuals_is_judged_by_them(averager, source):
    folder, rows = averager(0.5), table(80)
    if source == "cue_counterfactual":
        data = rows.assign(cue_counterfactual=with_other_cue(rows).text)
    else:
        data = pd.concat([rows, with_other_cue(rows)]).rename_axis(source).reset_index()
    result = scan(folder, data, properties=["cue", "coin"], **({"pair": "pair"} if source == "pair" else {}))
    cue, coin = result.ranking
    assert (cue.verdict.outcome, cue.verdict.basis, coin.verdict.basis) == ("used", "counterfactual", "association")
    assert (cue.effect, cue.beyond_gold) == (pytest.approx(planted.truth(folder, sentences(rows))[1], abs=0.02), None)


def test_with_no_gold_label_holding_the_other_columns_is_not_enough(averager):
    rows = table(300).drop(columns="gold")
    assert by_name(scan(averager(0), rows))["cue"].verdict.reason == "association only"


def test_a_label_of_the_author_counts_once_for_each_and_spoils_no_other(averager):
    rows = table(400)
    rows["author"] = "a" + (rows.groupby("cue").cumcount() // 17).astype(str) + rows.cue
    rows["club"] = rows.author.map(dict(zip(rows.author.unique(), "xy" * 20, strict=False)))
    result = scan(averager(0.5), rows, properties=["club", "coin"])
    club, coin = (result.properties[name] for name in ("club", "coin"))
    assert (club.sizes.sentences, club.verdict.reason) == (rows.author.nunique(), "too little data")
    assert coin.sizes.sentences > 390


def test_seeds_are_pooled_into_one_ranking(averager):
    texts = [
        replace(x, labels=None, others={"cue": x.labels, "odd": str(i % 2)})
        for i, x in enumerate(planted.texts(200, 0))
    ]
    result = scan(averager(0.5), texts, seeds=3)
    assert [(x.property, x.verdict.outcome == "used") for x in result.ranking] == [("cue", True), ("odd", False)]
    assert result.properties["cue"].verdicts == {"used": 3}


def test_properties_of_words_are_erased_with_the_others_held():
    def labelled(texts):
        words = [text.split() for text in texts]
        others = [{"long": [str(len(x) > 3) for x in own], "e": [str("e" in x) for x in own]} for own in words]
        return [Sentence(own, other["long"], others=other) for own, other in zip(words, others, strict=True)]

    train, dev, model = labelled(tiny.TEXTS[:60]), labelled(tiny.TEXTS[60:95]), tiny.model()
    settings = {**tiny.QUICK, "tokenizer": tiny.tokenizer(), "layer": 1, "audit": True}
    result, alone = (
        lightning_amnesic.scan(model, train, dev, **settings),
        tiny.study(model, train, dev, hold=["e"], **settings),
    )
    ours = result.properties["long"]
    assert ours.conditions["held"].log_likelihood == pytest.approx(alone.conditions["held"].log_likelihood, abs=1e-5)
    assert ours.placebo.effect == pytest.approx(alone.placebo.effect, abs=1e-5)
    assert by_name(result)["long"].effect == ours.verdict.effect
    assert ours.holding.audit.tokens == alone.holding.audit.tokens


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"properties": ["cue", "coins"]}, "Did you mean 'coin'.*--properties"),
        ({"properties": ["cue", "gold"]}, "It is the gold answer"),
        ({"properties": []}, "Give a list of columns, or all"),
        ({"substitute": {"a": ["m1"], "b": ["f1"]}}, "about one property"),
        ({"controls": ["rand"]}, "use `run`"),
        ({"hold": ["cue", "shadow", "coin", "gold"]}, "no column to scan"),
    ],
)
def test_a_scan_that_cannot_be_made_is_refused(averager, settings, cause):
    with pytest.raises(AmnesicError, match=cause):
        scan(averager(0.5), table(60), **settings)


def test_each_and_report_rank_runs_by_the_deciding_measure(averager, amnesic):
    table(200).to_csv("rows.csv", index=False)
    each = {name: {"data.property": name} for name in ("coin", "cue", "shadow")}
    settings = {"model.backbone": averager(0.5), "data.train": "rows.csv", "data.dev_fraction": 0.3, "audit": False}
    amnesic("run", settings | {"eraser.method": "leace", "controls": [], "each": each, "out": "out", "resamples": 100})
    effects = {name: abs(load_result(f"out/{name}").conditions["swap_total"].log_odds) for name in each}
    assert list(pd.read_csv("out/ranking.csv").Run) == sorted(effects, key=effects.get, reverse=True)
    assert "Log-odds shift" in Path("out/figures/runs.svg").read_text()


@pytest.mark.large
@pytest.mark.skipif(not (SHARED / "cebab").exists(), reason="CEBaB is not in ../shared/data")
def test_cebabs_aspects_are_found_from_the_original_reviews_alone():
    from benchmarks.counterfactuals.cebab import MODEL, truth
    from benchmarks.scans import with_meaningless_columns

    rows = with_meaningless_columns(pd.read_csv(SHARED / "cebab" / "observed.csv"), 20, seed=7)
    found = by_name(lightning_amnesic.scan(MODEL, rows, precision="float32"))
    for aspect in ("food", "service", "ambiance"):
        assert found[aspect].effect == pytest.approx(truth(SHARED / "cebab", aspect, MODEL), rel=0.3)
    assert len(found) == 24
    assert sum(x.verdict.outcome == "used" for name, x in found.items() if name.startswith("random")) <= 1
