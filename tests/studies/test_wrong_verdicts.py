"""Set-ups in which a study under default settings could mislead, each against the truth of a planted model."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import lightning_amnesic
from lightning_amnesic import Sentence
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.reporting.summary import summary_table
from tests.averager import ask, codes, log_odds, texts, truth

QUIET = {"trainer": {"enable_progress_bar": False, "accelerator": "cpu"}, "method": "leace", "controls": []}


def frame(sentences, **columns):
    cells = {"text": [" ".join(x.words) for x in sentences], "cue": [x.labels for x in sentences]}
    return pd.DataFrame(cells | columns)


def test_a_column_in_the_models_class_names_is_held_and_both_figures_are_regressions(averager):
    rows = texts(900, 0, 0.9)
    table = frame(rows, label=[x.targets for x in rows], prediction=[x.targets for x in rows[::-1]])
    found = ask(averager(0), table[:800], table[800:])
    assert (found.verdict.outcome != "used", found.verdict.beyond, found.scored_on) == (True, ["label"], "agreement")
    assert "gold-found" in codes(found)
    design = np.array([[x.labels == "m", x.targets == "yes"] for x in rows[:800]])
    for name, columns in (("swap", 2), ("swap_total", 1)):
        slope = LinearRegression().fit(design[:, :columns], log_odds(averager(0), rows[:800])).coef_[0]
        low, high = found.conditions[name].log_odds_interval
        assert low < slope < high < low + 2
    assert found.conditions["swap_total"].log_odds < -5
    assert "cue swapped, in total" in str(found)


def test_with_nothing_held_a_texts_label_is_only_an_association(averager, monkeypatch):
    table = frame(texts(600, 0, 0.9))
    found = ask(averager(0), table, dev_fraction=None)
    assert (found.verdict.reason, found.verdict.basis, found.holding) == ("association only", "association", None)
    assert ask(averager(0.4), frame(texts(600, 0)), hold=[]).verdict.outcome == "used"
    unrelated = ask(averager(0), table.assign(verified=np.random.default_rng(9).choice(["yes", "no"], 600)))
    assert (unrelated.verdict.reason, unrelated.holding.names) == ("association only", ["verified"])
    monkeypatch.setattr("lightning_amnesic.tasks.classifiers.MOST_ANSWERS", 1)
    erased = ask(averager(0), table).verdict
    assert (erased.reason, erased.basis) == ("association only", "erasure")


def test_a_label_that_is_too_rare_to_measure_is_not_ruled_out(averager):
    """Only the words of the rare label c move the model."""

    def rows(count, seed, rare):
        kinds = [("f", "c") if i < rare else ("m", "ab"[i % 2]) for i in range(count)]
        own = zip(texts(count, seed), kinds, strict=True)
        return [
            Sentence([f"{word}{x.words[0][1:]}", "yes1", "w1", f"w{i % 60}"], label)
            for i, (x, (word, label)) in enumerate(own)
        ]

    nine, ten = (ask(averager(0.8), rows(1000, 0, 100), rows(200, 1, n), hold=[], smallest_effect=1) for n in (9, 12))
    assert (nine.verdict.reason, ten.verdict.outcome, ten.contrast.label) == ("edit can miss", "used", "c")


def test_given_pairs_of_a_few_words_are_as_uncertain_as_those_words(averager):
    """The words are split at random, and the model tells any two apart."""
    found = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        sides = random.permutation([f"w{i}" for i in range(30)]).reshape(2, -1)
        rows = [
            Sentence([random.choice(words), f"yes{i % 60}", f"m{i // 60}"], [label, None, None], pair=str(i))
            for i in range(250)
            for words, label in zip(sides, "ab", strict=True)
        ]
        found.append(ask(averager(0), rows, rows, controls=[], audit=False))
    assert [(each.verdict.outcome, each.sizes.words) for each in found] == [("inconclusive", 30)] * 4


@pytest.mark.parametrize("cue", [0, 0.02, 0.4])
def test_one_direction_for_every_word_never_gives_a_negative(averager, cue):
    found = lightning_amnesic.layers(averager(cue), texts(600, 0), texts(100, 1), recovery=False, **QUIET)
    assert [each.verdict.reason or each.verdict.outcome for each in found.layers] == [
        "used" if cue > 0.1 else "edit can miss"
    ]


def test_a_small_effect_is_open_without_pairs_and_shown_with_them(averager):
    model, train, dev = averager(0.05), texts(200, 0), texts(300, 1)
    shift = truth(model, dev)[1]
    assert 0.25 < -shift < 0.6

    def flipped(record):
        return record.text.translate(str.maketrans("mf", "fm"))

    unpaired, paired = ask(model, train, dev), ask(model, train, dev, counterfactual=flipped)
    assert (unpaired.verdict.reason, paired.verdict.outcome) == ("too little data", "used")
    assert unpaired.verdict.smallest_effect == pytest.approx(paired.verdict.smallest_effect)
    assert paired.conditions["patch"].log_odds == pytest.approx(shift, abs=1e-4)
    assert ask(model, train, dev, counterfactual=flipped, smallest_effect=1).verdict.outcome == "no evidence of use"


def by_authors(seed, authors=40):
    """Each author has a mood, which the model reads, and a coin flip, which means nothing."""
    random = np.random.default_rng(seed)
    moods, coins = random.choice(["yes", "no"], authors), random.choice(["a", "b"], authors)
    own = np.arange(20 * authors) // 20
    words = [
        f"{moods[i]}{a} w{b} w{c}" for i, (a, b, c) in zip(own, random.integers(60, size=(len(own), 3)), strict=True)
    ]
    return pd.DataFrame({"text": words, "cue": coins[own], "author": [f"person {i}" for i in own]})


def test_a_coin_flip_for_each_author_is_grouped_unasked_and_not_used(averager):
    settings = {"hold": [], "audit": False, "controls": [], "dev_fraction": None}
    grouped = [ask(averager(0), by_authors(seed), **settings) for seed in range(3)]
    assert {(x.verdict.outcome, x.sizes.sentences, x.placebo.carrier) for x in grouped} == {
        ("inconclusive", 40, "groups")
    }
    assert "grouped" in codes(grouped[0])
    apart = (ask(averager(0), by_authors(seed), group=None, **settings).verdict.outcome for seed in range(3))
    assert "used" in apart


def test_a_few_authors_are_still_groups_and_many_texts_from_few_are_cross_fitted(averager):
    settings = {"hold": [], "audit": False, "controls": [], "dev_fraction": None}
    few = ask(averager(0), by_authors(1, 8), **settings)
    assert (few.verdict.reason, few.sizes.sentences) == ("too little data", 8)
    assert ask(averager(0), by_authors(0, 110), **settings).sizes.sentences == 110


def occupations(count):
    """As in Winogender: each has a text for either gender."""
    pairs = ((each, cue) for each in texts(count, 0) for cue in "mf")
    return [
        replace(x, words=[f"{cue}{x.words[0][1:]}", *x.words[1:]], labels=cue, group=" ".join(x.words))
        for x, cue in pairs
    ]


def test_sixty_occupations_get_an_answer_from_every_row(averager):
    rows = occupations(60)
    found = ask(averager(0.4), rows, dev_fraction=None)
    assert (found.verdict.outcome, found.tokens.eval, found.sizes.sentences) == ("used", 120, 60)
    assert found.conditions["swap"].log_odds == pytest.approx(truth(averager(0.4), rows)[1], abs=0.1)
    assert ask(averager(0.4), rows, dev_fraction=0.2).verdict.reason == "too little data"


def test_a_shortfall_is_told_before_any_encoding(averager, monkeypatch, caplog):
    monkeypatch.setattr(StudyData, "encode", None)
    monkeypatch.setattr(logging.getLogger("lightning_amnesic"), "propagate", True)
    with pytest.raises(TypeError, match="not callable"):
        ask(averager(0.4), occupations(20), dev_fraction=None)
    assert "needs 30 different pairs or groups of texts to evaluate on, and there are 20" in caplog.text


def test_a_swaps_flips_are_not_offered_as_those_of_the_text(averager):
    train, dev = texts(800, 0), texts(200, 1)
    swapped = ask(averager(0.4), train, dev).verdict
    assert (swapped.outcome, "flip" in swapped.explanation.lower()) == ("used", False)
    words = {cue: [f"{cue}{i}" for i in range(60)] for cue in "mf"}
    changed = ask(averager(0.4), *([Sentence(x.words, None) for x in part] for part in (train, dev)), substitute=words)
    assert summary_table(changed).records()[0]["Flipped (%)"] == f"{100 * truth(averager(0.4), dev)[0]:.1f}"
