import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_amnesic.stats.estimates import estimate
from lightning_amnesic.stats.log_odds import Answers, Shifts, clearest
from lightning_amnesic.stats.measures import ACCURACY, LOG_ODDS
from lightning_amnesic.stats.scores import Scores


def scores_of(correct, sizes, groups=None):
    """`correct` has each condition's hits [sentences], or [draws, sentences]."""
    sums = {name: np.atleast_2d(hits)[..., None].astype(float) for name, hits in correct.items()}
    return Scores(np.arange(len(sizes)) if groups is None else groups, sizes, [ACCURACY], sums)


def intervals(scores, resamples, effects=None):
    fields = estimate([scores], effects or {}, resamples, 0, agreement=False)
    return (
        {name: each["accuracy_interval"] for name, each in fields[kind].items()} for kind in ("conditions", "effects")
    )


def test_intervals_are_scipys_paired_bootstrap_over_sentences():
    random = np.random.default_rng(0)
    sizes = random.integers(5, 30, 300)
    first = random.binomial(sizes, random.beta(2, 2, 300))
    second = random.binomial(first, 0.95)
    conditions, effects = intervals(
        scores_of({"vanilla": first, "amnesic": second}, sizes), 4000, {"vanilla": "amnesic"}
    )

    def theirs(values):
        ratio = lambda a, n, axis: a.sum(axis) / n.sum(axis)  # noqa: E731
        return tuple(
            stats.bootstrap(
                (values, sizes), ratio, paired=True, method="percentile", random_state=1
            ).confidence_interval
        )

    assert conditions["vanilla"] == pytest.approx(theirs(first), abs=0.003)
    assert effects["vanilla"] == pytest.approx(theirs(first - second), abs=0.0005)


def test_a_controls_seeds_widen_its_interval_as_students_t_says():
    sizes, by_seed = np.full(50, 100), [60, 70, 77]
    conditions, _ = intervals(scores_of({"rand": np.outer(by_seed, np.ones(50))}, sizes), 20000)
    expected = stats.ttest_1samp(np.array(by_seed) / 100, 0).confidence_interval()
    assert conditions["rand"] == pytest.approx(tuple(expected), abs=0.015)


def test_groups_are_resampled_whole():
    hits = np.repeat(np.random.default_rng(0).integers(2, size=40), 25)
    conditions, _ = intervals(scores_of({"a": hits}, np.ones(1000), groups=np.arange(1000) // 25), 4000)
    expected = stats.bootstrap((hits[::25],), np.mean, method="percentile", random_state=1).confidence_interval
    assert conditions["a"] == pytest.approx(tuple(expected), abs=0.026)


@given(st.integers(0, 2**16), st.integers(1, 4))
def test_stored_scores_give_the_intervals_of_those_in_memory(seed, draws):
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 30, 40)
    scores = scores_of(
        {"vanilla": random.binomial(sizes, 0.7), "rand": random.binomial(sizes, 0.6, (draws, 40))}, sizes
    )
    scores.refits["vanilla"] = random.binomial(sizes, 0.7, (8, 40))[..., None].astype(float)
    loaded = Scores.from_stored(scores.to_stored())
    for ours, theirs in zip(*(intervals(each, 100, {"rand": "vanilla"}) for each in (loaded, scores)), strict=True):
        assert ours == {name: pytest.approx(interval) for name, interval in theirs.items()}


def shift(falls, labels, groups):
    shifts = Shifts(Answers(["yes"], LOG_ODDS), falls[:, None], labels, ["a", "b"], groups)
    contrast, found = clearest(*shifts.measured({"swap": np.zeros((1, len(falls), 1))}, {}))
    value, reach = found["swap"]
    return contrast, value, (value - reach, value + reach)


def test_a_shift_is_half_the_gap_between_two_labels_falls_with_welchs_interval():
    labels = np.repeat([0, 1], [700, 300])
    falls = np.random.default_rng(0).normal(5 + 2 * labels, 1 + labels)
    contrast, value, interval = shift(falls, labels, np.arange(1000))
    expected = stats.ttest_ind(falls[700:] / 2, falls[:700] / 2, equal_var=False).confidence_interval()
    assert (contrast.label, contrast.output, value) == ("b", "yes", pytest.approx(np.mean(expected)))
    assert interval == pytest.approx(tuple(expected), abs=1e-3)


def test_a_shifts_interval_covers_the_truth_where_units_come_in_groups():
    random, groups = np.random.default_rng(0), np.arange(600) // 10
    draws = (random.normal(size=60)[groups] + random.normal(size=600) for _ in range(400))
    intervals = np.array([shift(falls, groups % 2, groups)[2] for falls in draws])
    assert 0.92 < np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) < 0.98


def test_a_label_that_favours_every_text_over_its_foil_does_not_cancel():
    labels, answers = np.arange(40) % 2, Answers(["the text"], LOG_ODDS, by_label=False)
    before = np.random.default_rng(0).normal(size=(40, 1))
    after = before - (2 * labels - 1)[:, None] + 0.01 * before**2
    shifts = Shifts(answers, before, labels, ["a", "b"], np.arange(40)).measured({"swap": after[None]}, {})
    contrast, sizes = clearest(*shifts)
    assert (contrast.label, sizes["swap"][0]) == ("b", pytest.approx(1, abs=0.01))
