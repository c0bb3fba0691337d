import numpy as np
import pytest
from scipy import stats

from lightning_amnesic.stats.bootstrap import Bootstrap
from lightning_amnesic.stats.log_odds import Shifts, clearest
from lightning_amnesic.tasks import Task
from lightning_amnesic.tasks.task import Answers


def sums(correct):
    return [{measure.name: draw.astype(float) for measure in Task.measures} for draw in np.atleast_2d(correct)]


def test_intervals_are_scipys_paired_bootstrap_over_sentences():
    random = np.random.default_rng(0)
    sizes = random.integers(5, 30, 300)
    first = random.binomial(sizes, random.beta(2, 2, 300))
    second = random.binomial(first, 0.95)
    ours = Bootstrap({"vanilla": sums(first), "amnesic": sums(second)}, Task.measures, sizes, 4000, 0)

    def theirs(values):
        ratio = lambda a, n, axis: a.sum(axis) / n.sum(axis)  # noqa: E731
        return tuple(
            stats.bootstrap(
                (values, sizes), ratio, paired=True, method="percentile", random_state=1
            ).confidence_interval
        )

    assert ours.condition("vanilla").accuracy_interval == pytest.approx(theirs(first), abs=0.003)
    assert ours.effect("vanilla", "amnesic").accuracy_interval == pytest.approx(theirs(first - second), abs=0.0005)


def test_a_controls_seeds_widen_its_interval_as_students_t_says():
    sizes, by_seed = np.full(50, 100), [60, 70, 77]
    rand = Bootstrap({"rand": sums(np.outer(by_seed, np.ones(50)))}, Task.measures, sizes, 20000, 0).condition("rand")
    expected = stats.ttest_1samp(np.array(by_seed) / 100, 0).confidence_interval()
    assert rand.accuracy_interval == pytest.approx(tuple(expected), abs=0.015)


def test_groups_are_resampled_whole():
    hits = np.repeat(np.random.default_rng(0).integers(2, size=40), 25)
    whole = Bootstrap({"a": sums(hits)}, Task.measures, np.ones(1000), 4000, 0, groups=np.arange(1000) // 25)
    expected = stats.bootstrap((hits[::25],), np.mean, method="percentile", random_state=1).confidence_interval
    assert whole.condition("a").accuracy_interval == pytest.approx(tuple(expected), abs=0.026)


def shift(falls, labels, groups):
    shifts = Shifts(Answers(["yes"]), falls[:, None], labels, ["a", "b"], groups)
    contrast, fields = clearest(*shifts.measured({"swap": [np.zeros((len(falls), 1))]}, [], {}))
    return contrast, fields["swap"]["log_odds"], fields["swap"]["log_odds_interval"]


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
