"""Placebos are the study itself for meaningless labels, and cross-fitting never scores a text on its own fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

import lightning_amnesic
from benchmarks.known_answers import grammar
from lightning_amnesic import Sentence, load_result
from lightning_amnesic.data import corpus_from_sentences
from lightning_amnesic.studies.questions import control_seeds
from lightning_amnesic.tasks.folds import Folds
from lightning_amnesic.tasks.placebos import drawn_labels
from tests import tiny
from tests.averager import ask, codes, log_odds, texts

FOUR = {"max_control_seeds": 4, "controls": [], "audit": False}


def placebo_labels(names, pool, seed):
    keys = np.array([xxh3_64_intdigest(each.casefold().encode()) for each in names], np.uint64)
    return drawn_labels(keys, np.sort(pool), seed).tolist()


@given(st.lists(st.integers(1, 30), min_size=2, max_size=6), st.integers(0, 2**32 - 1))
def test_placebo_labels_have_the_propertys_rates_and_differ_by_seed(counts, seed):
    keys, pool = np.arange(4000, dtype=np.uint64), np.repeat(np.arange(len(counts)), counts)
    first, second = drawn_labels(keys, pool, seed), drawn_labels(keys, pool, seed ^ 1)
    rates = np.array(counts) / sum(counts)
    assert np.bincount(first, minlength=len(counts)) / 4000 == pytest.approx(rates, abs=0.04)
    assert np.mean(first == second) == pytest.approx(rates @ rates, abs=0.04)


@pytest.mark.parametrize(("layer", "label_of"), [("head", "current"), (1, "predicted")])
def test_an_erased_placebo_is_the_study_of_random_labels_for_word_types(layer, label_of, monkeypatch):
    model, parts, pools = tiny.model(), (tiny.by_length(tiny.TEXTS[:40]), tiny.by_length(tiny.TEXTS[40:46])), []
    with monkeypatch.context() as patch:
        spy = lambda keys, pool, seed: pools.append(pool) or drawn_labels(keys, pool, seed)  # noqa: E731
        patch.setattr("lightning_amnesic.studies.conditions.placebo.drawn_labels", spy)
        found = tiny.study(model, *parts, layer=layer, label_of=label_of, **FOUR)
    lost = []
    for seed in control_seeds(4):
        fake = (
            [Sentence(x.words, list(map(str, placebo_labels(x.words.split(), pools[0], seed)))) for x in p]
            for p in parts
        )
        lost.append(tiny.study(model, *fake, layer=layer, label_of=label_of, **FOUR).effects["vanilla"].log_likelihood)
    assert (found.placebo.carrier, found.placebo.effect) == ("words", pytest.approx(np.mean(lost), abs=1e-4))
    assert found.placebo.interval[0] <= min(lost) < max(lost) <= found.placebo.interval[1]


@pytest.mark.parametrize("on_words", [False, True])
def test_a_swapped_placebo_is_the_study_of_those_labels(averager, on_words, monkeypatch):
    def labelled(rows, labels):
        return [
            replace(x, labels=[own, None, None, None] if on_words else own) for x, own in zip(rows, labels, strict=True)
        ]

    parts, pools = (texts(400, 0), texts(100, 1)), []
    settings = {"layer": 0, "counterfactual": "none"} if on_words else {}
    with monkeypatch.context() as patch:
        spy = lambda keys, pool, seed: pools.append(pool) or drawn_labels(keys, pool, seed)  # noqa: E731
        patch.setattr("lightning_amnesic.studies.conditions.placebo.drawn_labels", spy)
        found = ask(averager(0.4), *(labelled(p, [x.labels for x in p]) for p in parts), **settings, **FOUR)
    shifts = []
    for seed in control_seeds(4):
        names = ([x.words[0] if on_words else " ".join(x.words) for x in part] for part in parts)
        fake = [
            labelled(p, ["fm"[i] for i in placebo_labels(own, pools[0], seed)])
            for p, own in zip(parts, names, strict=True)
        ]
        shifts.append(ask(averager(0.4), *fake, **settings, **FOUR).conditions["swap"].log_odds)
    assert found.placebo.carrier == ("words" if on_words else "texts")
    assert found.conditions["placebo"].log_odds == pytest.approx(np.mean(shifts), abs=1e-4)
    assert found.placebo.interval[1] - found.placebo.effect == pytest.approx(
        3.182 * 1.118 * np.std(shifts, ddof=1), 0.01
    )


def test_a_few_placebos_are_joined_by_the_rest_only_where_those_could_matter(averager):
    train, dev = ([replace(x, labels=[x.labels, None, None, None]) for x in texts(400, seed)] for seed in (0, 1))
    settings = {"layer": 0, "counterfactual": "none", "controls": [], "audit": False, "max_control_seeds": 12}
    clear, close = (
        ask(averager(3), train, dev, **settings),
        ask(averager(0.2), train, dev, **settings),
    )
    assert (clear.placebo.draws, len(close.conditions["placebo"].seed_accuracies), close.placebo.draws) == (4, 12, 12)


def test_two_pronouns_have_no_random_labels_but_their_own(averager):
    rows = [
        replace(x, words=[f"{x.labels}0", *x.words[1:]], labels=[x.labels, None, None, None]) for x in texts(300, 0)
    ]
    for counterfactual in ("none", "auto"):
        found = ask(averager(0.4), rows, layer=0, counterfactual=counterfactual)
        assert (found.verdict.outcome, found.placebo.carrier != "words") == ("used", True)


def test_exchanged_labels_report_a_shift_and_none_of_the_patchs_other_figures(averager):
    rows = [replace(x, labels=[x.labels, None, None, None]) for x in texts(200, 0)]
    for found in (ask(averager(0.4), rows, layer=0), ask(averager(0.4), rows, layer=0, seeds=2)):
        low, high = found.placebo.interval
        assert low < found.placebo.effect < high
        assert abs(found.placebo.effect) < abs(found.conditions["patch"].log_odds) / 4
        assert "placebo" not in {*found.conditions, *found.effects}


def test_a_hash_of_the_word_is_not_used_though_it_beats_random_directions(amnesic):
    settings = {"eraser.method": "leace", "controls": ["rand"], "data.masked": "auto", "data.max_eval_tokens": 1200}
    for name, out in (("tests.studies.test_placebos.hashed", "hash"), ("upos", "upos")):
        amnesic(
            "run",
            {**settings, "data.property": name, "data.max_train_tokens": 6000, "max_control_seeds": 20, "out": out},
        )
    fake, real = load_result("hash"), load_result("upos")
    assert fake.effects["rand"].log_likelihood_interval[0] > 0.1
    assert (fake.masked, fake.verdict.reason, real.verdict.outcome) == (True, "like a placebo", "used")


def hashed(record):
    return [f"c{xxh3_64_intdigest(word.lower().encode()) % 12}" for word in record.words]


@pytest.mark.large
@pytest.mark.parametrize("causal", [False, True])
def test_in_a_grammar_only_what_governs_the_verb_is_used(causal):
    found = {(case.truth, case.found.verdict.outcome) for case in grammar.cases(causal, 1)}
    assert found == {("used", "used"), ("unused", "no evidence of use")}


def test_a_cross_fitted_swap_moves_each_text_by_the_other_folds_difference(averager, monkeypatch):
    monkeypatch.setattr("lightning_amnesic.tasks.folds.parted", lambda split, _: (split, replace(split, parts=[])))
    rows = [replace(each, targets=None) for each in texts(200, 0)]
    table = pd.DataFrame({"text": [" ".join(x.words) for x in rows], "cue": [x.labels for x in rows]})
    folds = Folds(corpus_from_sentences(rows, rows, seed=0), 0).evaluated
    found = ask(averager(0.4), table.assign(fold=folds), hold=[], by="fold", dev_fraction=None, **FOUR)
    odds, male = log_odds(averager(0.4), rows), np.array([x.labels == "m" for x in rows])
    gaps = np.array([odds[male & (folds != k)].mean() - odds[~male & (folds != k)].mean() for k in folds])
    flips = (odds > 0) != (odds - np.where(male, gaps, -gaps) > 0)
    assert found.conditions["swap"].log_odds == pytest.approx((gaps[male].mean() + gaps[~male].mean()) / 2, abs=1e-4)
    assert [x.conditions["swap"].changed for x in found.by.values()] == [flips[folds == k].mean() for k in range(5)]
    assert (found.tokens.eval, "cross-fitted" in codes(found), np.bincount(folds).tolist()) == (200, True, [40] * 5)


def test_a_cross_fit_resumes_and_serves_labels_and_layers(averager, tmp_path):
    rows = [replace(x, labels=[x.labels, None, None, None]) for x in texts(120, 0)]
    settings = {"trainer": {"enable_progress_bar": False, "accelerator": "cpu"}, "figures": [], "rounds": 2}
    first = lightning_amnesic.layers(averager(0.4), rows, out=tmp_path, **settings)
    for name in ("results.json", "steps/done", "steps/tallies.safetensors"):
        (tmp_path / name).unlink()
    again = lightning_amnesic.layers(averager(0.4), rows, out=tmp_path, **settings)
    assert (again.layers, again.recovery, again.seconds["erasure"]) == (
        first.layers,
        first.recovery,
        first.seconds["erasure"],
    )
    by_label = lightning_amnesic.labels(averager(0.4), texts(120, 0), **settings).labels
    assert [(each.verdict.outcome, each.sizes.sentences) for each in by_label.values()] == [("used", 120)] * 2
