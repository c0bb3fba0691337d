"""Shares of an effect, and shifts in which each pair counts once."""

import numpy as np
import pytest

from lightning_amnesic.stats.log_odds import Answers, Pairing, Shifts, clearest
from lightning_amnesic.stats.measures import LOG_ODDS
from lightning_amnesic.stats.shares import gap_name, shares


def measured(whole, part, labels=None, groups=None, by_label=False, words=()):
    """From each unit's fall under the counterfactual and under the patch."""
    labels, groups = (np.zeros(len(whole), int), np.arange(len(whole))) if labels is None else (labels, groups)
    answers = Answers(["yes"], LOG_ODDS, by_label=by_label)
    shifts = Shifts(
        answers,
        np.zeros((len(whole), 1)),
        labels,
        ["a", "b"],
        groups,
        paired=Pairing(words=words) if labels.any() else None,
    )
    falls = {"counterfactual": whole, "patch": part, gap_name("patch"): part - whole}
    return clearest(*shifts.measured({name: -each[None, :, None] for name, each in falls.items()}, {}))


def test_a_shares_interval_holds_the_true_ratio():
    random, held = np.random.default_rng(0), []
    for _ in range(400):
        whole = random.normal(2, 3, 80)
        low, high = shares(measured(whole, 0.6 * whole + random.normal(size=80))[1], 1)["patch"].share_interval
        held.append(low < 0.6 < high)
    assert 0.92 < np.mean(held) < 0.98


def test_a_share_is_exact_where_the_two_move_alike_and_left_out_where_its_divisor_may_be_zero():
    noise = np.random.default_rng(0).normal(size=50)
    assert shares(measured(noise + 1, (noise + 1) / 2)[1], 1)["patch"].share_interval == pytest.approx((0.5, 0.5))
    assert shares(measured(noise - noise.mean() + 0.1, noise)[1], 1) == {}
    assert shares(measured(np.full(50, 1e-6), np.full(50, 2e-6))[1], 1) == {}


def test_a_pair_counts_once_however_many_rows_it_has():
    groups, labels = np.array([*range(10), *range(10), *[0] * 8]), np.array([0] * 10 + [1] * 18)
    falls = np.where(groups == 0, 11.0, 1.0) * (2 * labels - 1)
    assert measured(falls, falls, labels, groups, by_label=True)[1]["patch"][0] == pytest.approx(2)


def test_pairs_with_one_right_answer_for_both_sides_do_not_cancel():
    labels = np.arange(60) % 2
    falls = np.repeat(np.random.default_rng(0).normal(3, 1, 30), 2) * (2 * labels - 1)
    contrast, shifts = measured(falls, falls, labels, np.arange(60) // 2)
    assert (contrast.label, shifts["patch"][0]) == ("b", pytest.approx(falls[1::2].mean()))


@pytest.mark.parametrize("partners", [True, False])
def test_listed_words_are_a_sample_too(partners):
    """Each of 16 words has an effect of its own, and their classes have none."""
    random, labels, missed = np.random.default_rng(0), np.arange(200) % 2, []
    for _ in range(300):
        effects, own = random.normal(size=(2, 8)), random.integers(8, size=200)
        new = own if partners else random.integers(8, size=200)
        falls = effects[labels, own] - effects[1 - labels, new] + random.normal(size=200)
        words = [
            {str(a)} if partners else {f"{x} {a}", f"{1 - x} {b}"} for x, a, b in zip(labels, own, new, strict=True)
        ]
        shift, reach = measured(falls, falls, labels, np.arange(200), by_label=True, words=words)[1]["patch"]
        missed.append(abs(shift) > reach)
    assert 0.01 < np.mean(missed) < 0.09


def test_a_shift_that_is_zero_by_symmetry_does_not_stand_for_an_unclear_one():
    falls = np.repeat(np.random.default_rng(0).normal(0, 1, 30), 2)
    contrast, shifts = measured(falls, falls, np.arange(60) % 2, np.arange(60) // 2)
    assert (contrast.label, shifts["patch"][0]) == ("", pytest.approx(falls.mean()))
