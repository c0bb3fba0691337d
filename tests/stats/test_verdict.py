"""The rule in docs/method.md, on made-up evidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_amnesic.stats.placebo import harm_range, reach
from lightning_amnesic.stats.verdict import judge, more_placebos_may_decide
from lightning_amnesic.stored.results import (
    Audit,
    Condition,
    Contrast,
    Deciding,
    Effect,
    EvaluationAudit,
    Evidence,
    Holding,
    Movement,
    Placebo,
    Sizes,
)

SIZES = {"sentences": 500, "audited": 500, "fitted": 5000, "width": 768}


def audit(low=0.7, high=0.9, **more):
    return Audit.model_construct(encoded=(low + high) / 2, encoded_interval=(low, high), **more)


def around(name, value, by=0.002):
    return {name: value, f"{name}_interval": (value - by, value + by)}


def evidence(edit, size, by, placebo=(0.0, 0.0), carrier="texts", spread=5.0, changed=0.0, how=None, **fields):
    """An `edit` whose effect is `size`, give or take `by`, beside a `placebo` with this mean and half-width."""
    signed, (mean, half) = edit in ("swap", "patch"), placebo
    own = Condition(accuracy=0.9, **around("log_odds", size, by), **around("changed", changed))
    lost = Effect(first=edit, second="vanilla", **around("accuracy", 0), **around("log_likelihood", -size, by))
    return Evidence.model_construct(
        **{
            "erased": "x",
            "layer": "head",
            "audit": audit(),
            "sizes": Sizes(**SIZES),
            "conditions": {edit: own} | ({"counterfactual": own} if edit == "patch" else {}),
            "effects": {edit: lost},
            "contrast": Contrast(label="a", output="yes", bound=abs(size) + by, spread=spread) if signed else None,
            "deciding": Deciding(
                condition=edit,
                measure="log_odds" if signed else "log_likelihood",
                **{"smallest_effect": 0.2 if signed else None} | (how or {}),
            ),
            "placebo": Placebo(carrier=carrier, draws=20, effect=mean, interval=(mean - half, mean + half)),
        }
        | fields
    )


def said(*arguments, **more):
    verdict = judge(evidence(*arguments, **more))
    return verdict.reason or verdict.outcome


@pytest.mark.parametrize(
    ("edit", "size", "by", "placebo", "expected"),
    [
        # The figures of a part of speech, and of a hash with as many classes.
        ("leace", 0.55, 0.05, (0.17, 0.07), "used"),
        ("leace", 0.73, 0.04, (0.67, 0.11), "like a placebo"),
        ("leace", 0.002, 0.002, (0.1, 0.15), "no evidence of use"),
        ("leace", 0.03, 0.04, (0.01, 0.005), "too little data"),
        ("leace", 0.73, 0.2, (0.67, 0.11), "like a placebo"),
        ("leace", -0.05, 0.01, (0.1, 0.03), "used"),
        ("leace", -0.004, 0.002, (0.1, 0.03), "no evidence of use"),
        ("swap", 2.7, 1.5, (0, 1), "used"),
        ("swap", -0.3, 0.05, (0, 0.05), "used"),
        ("swap", 0.07, 0.65, (0, 0.6), "too little data"),
        ("swap", 0.1, 0.05, (0, 0.05), "no evidence of use"),
        ("swap", 0.18, 0.05, (0, 0.05), "too little data"),
        ("swap", 0.5, 0.1, (0, 0.6), "like a placebo"),
        ("swap", 2, 0.1, (1.95, 0.05), "like a placebo"),
        ("patch", 0.36, 0.07, (0, 0.08), "used"),
        ("patch", 0.01, 0.05, (0, 0.05), "no evidence of use"),
    ],
)
def test_one_effect_is_set_beside_a_placebo_and_one_threshold(edit, size, by, placebo, expected):
    assert said(edit, size, by, placebo, "words") == expected


@given(st.floats(-3, 3), st.floats(0.001, 2), st.floats(-1, 1), st.floats(0, 2), st.floats(0.01, 2))
def test_no_effect_that_is_ruled_out_could_have_counted_as_use(size, by, mean, half, least):
    verdict = judge(evidence("swap", size, by, (mean, half), how={"smallest_effect": least}))
    low, high = verdict.effect_interval
    assert low <= verdict.effect <= high
    assert (verdict.outcome == "used") == (low > 0 and verdict.effect >= least)
    assert (verdict.outcome == "no evidence of use") == (high < least)
    assert verdict.outcome != "used" or not mean - half <= size <= mean + half
    mirrored = judge(evidence("swap", -size, by, (-mean, half), how={"smallest_effect": least}))
    assert mirrored.outcome == verdict.outcome or size == 0


def test_the_default_threshold_follows_a_narrow_spread():
    default = {"how": {"smallest_effect": None}}
    assert (said("patch", 0.06, 0.02, **default), said("patch", 0.06, 0.02, spread=1, **default)) == (
        "no evidence of use",
        "used",
    )
    assert judge(evidence("patch", 0.1, 0.02, spread=50, **default)).smallest_effect == 0.1


def test_a_negative_states_its_bound_and_an_open_verdict_the_data_that_it_needs():
    assert "at most 0.15, which is under the smallest effect of interest, 0.2" in (
        judge(evidence("patch", 0.1, 0.05)).explanation
    )
    assert "About 9 times the 500 texts" in judge(evidence("patch", 0.5, 1.5)).explanation
    assert "About 16 times as many labelled words or texts" in judge(evidence("swap", 0, 0.8)).explanation


def test_a_weak_probe_overrules_no_effect_and_rules_nothing_out():
    blind, weak = audit(0, 0.001), audit(0, 0.13)
    assert said("swap", 2.7, 1.5, audit=blind) == said("swap", 2.7, 1.5, audit=weak) == "used"
    assert said("swap", 0.1, 0.5, audit=blind) == "not encoded"
    assert said("swap", 0.1, 0.5, audit=weak) == "too little data"
    for few in ({"audited": 60}, {"fitted": 600}):
        assert said("swap", 0.1, 0.5, audit=audit(0, 0), sizes=Sizes(**SIZES | few)) == "too little data"


FOREIGN = audit(evaluation=EvaluationAudit.model_construct(passed=False, carried=0.1))


@pytest.mark.parametrize(
    "fields",
    [
        {"how": {"diluted": True}},
        {"borrowed": True},
        {"reached": 0.3},
        {"constant_prediction": "T"},
        {"audit": FOREIGN},
    ],
)
@pytest.mark.parametrize("edit", ["swap", "leace"])
def test_an_edit_that_can_miss_shows_use_and_never_its_absence(edit, fields):
    assert said(edit, 1, 0.1, **fields) == "used"
    assert said(edit, 0, 0.001, **fields) == said(edit, 0, 0.001, **{"audit": audit(0, 0)} | fields) == "edit can miss"


def test_an_erasure_that_does_nothing_needs_a_probe_to_show_that_it_erased_something():
    assert said("leace", 0, 0.001, audit=None) == said("leace", 0, 0.001, audit=audit(0, 0.1)) == "edit can miss"


def test_flips_in_no_one_direction_are_no_negative():
    for edit in ("patch", "swap"):
        assert (said(edit, 0, 0.05, changed=0.3), said(edit, 0, 0.05)) == ("edit can miss", "no evidence of use")


@pytest.mark.parametrize(
    ("separated", "present", "expected"),
    [(0.1, 0.5, "used"), (0.1, 0.04, "edit can miss"), (0, 0.5, "edit can miss"), (0.1, -0.5, "edit can miss")],
)
def test_a_borrowed_swap_counts_only_what_the_edited_words_hold(separated, present, expected):
    moved = Movement(fitted=0.1, elsewhere=0.1, separated=separated, present=present)
    assert said("swap", 2, 0.05, movement=moved, borrowed=True) == expected


def test_an_association_is_no_verdict():
    assert said("swap", 9, 1, how={"unheld": True}) == said("swap", 0, 0.01, how={"unheld": True}) == "association only"
    assert said("swap", 9, 1, holding=Holding(names=["gold"], free=0.01)) == "association only"


def test_a_held_verdict_says_beyond_what_and_what_it_assumes():
    verdict = judge(evidence("swap", 0, 0.05, holding=Holding.model_construct(names=["gold", "genre"], free=0.5)))
    assert (verdict.outcome, verdict.beyond, verdict.basis) == ("no evidence of use", ["gold", "genre"], "association")
    assert (
        "assumes that nothing else that the model uses is correlated with x, apart from gold and genre"
        in verdict.explanation
    )


def test_under_thirty_groups_give_no_verdict():
    verdict = judge(evidence("patch", 9, 1, sizes=Sizes(**SIZES | {"sentences": 12, "grouped": True})))
    assert verdict.explanation.endswith("needs 30 different pairs or groups of texts to evaluate on, and there are 12.")


def test_more_placebos_are_drawn_only_where_their_range_matters():
    cases = [(1, 0.1), (0.4, 0.3), (0.4, 0.6), (0, 3)]
    assert [more_placebos_may_decide(evidence("swap", size, 0.05, (0, half))) for size, half in cases] == [0, 1, 1, 0]


@pytest.mark.parametrize("draws", [4, 20])
@pytest.mark.parametrize("freedom", [1, 11])
def test_one_more_placebo_is_seldom_above_their_range(draws, freedom):
    harms = stats.chi2.rvs(freedom, size=(2000, draws + 1), random_state=0)
    assert 0.01 < np.mean([each[0] > harm_range(each[1:])[1] for each in harms]) < 0.04
    shifts = stats.norm.rvs(size=(draws + 1, 4000), random_state=0)
    assert 0.03 < np.mean(np.abs(shifts[0] - shifts[1:].mean(0)) > reach(shifts[1:])) < 0.06
