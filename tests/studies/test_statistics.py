import numpy as np
import pytest
from scipy import stats

from lightning_amnesic.results import Audit, Condition, Effect, Evidence, ProbeCheck, ProbeScore, Sizes
from lightning_amnesic.studies.statistics import Bootstrap
from lightning_amnesic.studies.verdict import judge
from lightning_amnesic.tasks import Task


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
            stats.bootstrap((values, sizes), ratio, paired=True, method="percentile", rng=1).confidence_interval
        )

    assert ours.condition("vanilla").accuracy_interval == pytest.approx(theirs(first), abs=0.003)
    assert ours.effect("vanilla", "amnesic").accuracy_interval == pytest.approx(theirs(first - second), abs=0.0005)


def test_a_controls_seeds_widen_its_interval_as_students_t_says():
    sizes, by_seed = np.full(50, 100), [60, 70, 77]
    rand = Bootstrap({"rand": sums(np.outer(by_seed, np.ones(50)))}, Task.measures, sizes, 20000, 0).condition("rand")
    expected = stats.ttest_1samp(np.array(by_seed) / 100, 0).confidence_interval()
    assert rand.accuracy_interval == pytest.approx(tuple(expected), abs=0.015)


def audit(encoded=0.8, left=0.0):
    score = ProbeScore(accuracy=0, balanced_accuracy=0, loss=0)
    check = ProbeCheck(constant=score, before=score, after=score)
    return Audit(tokens=1000, linear=check, fresh=check, encoded=encoded, left=left, passed=left <= 0.05)


def effects(margin=0.002, **points):
    def effect(name, size):
        interval = (size - margin, size + margin)
        return Effect(first=name, second="amnesic", accuracy=size, accuracy_interval=interval, log_likelihood=0,
                      log_likelihood_interval=(0, 0))  # fmt: skip

    return {name: effect(name, size / 100) for name, size in points.items()}


def judged(audited, found, sentences, draws=None, accuracy=0.9):
    roles = {"rand": "control", "matched": "control", "leace": "least change"}
    roles |= {"swap": "swap", "swap_rand": "swap control"}
    conditions = {name: Condition(accuracy=accuracy, role=roles.get(name), seed_accuracies=draws) for name in found}
    sizes = Sizes(sentences=sentences, audited=500, fitted=5000, width=768)
    return judge(Evidence.model_construct(erased="x", audit=audited, conditions=conditions, effects=found, sizes=sizes))


@pytest.mark.parametrize(
    ("audited", "found", "sentences", "expected"),
    [
        (audit(), effects(vanilla=10, rand=9, matched=6), 500, ("used", None)),
        (audit(), effects(vanilla=0.3, rand=0.3), 500, ("no evidence of use", None)),
        (audit(), effects(vanilla=-1, rand=-2), 500, ("no evidence of use", None)),
        (audit(encoded=0.01), effects(vanilla=10, rand=9), 500, ("not encoded", None)),
        (audit(left=0.2), effects(vanilla=10, rand=9), 500, ("inconclusive", "erasure incomplete")),
        (audit(), effects(vanilla=10, rand=9, matched=0), 500, ("inconclusive", "control as destructive")),
        (audit(), effects(vanilla=90, rand=8), 500, ("inconclusive", "control as destructive")),
        (audit(), effects(vanilla=10, rand=9, leace=-3), 500, ("used", None)),
        (audit(), effects(vanilla=10, rand=9, leace=-0.3), 500, ("inconclusive", "erasers disagree")),
        (audit(), effects(vanilla=10, rand=9, leace=3), 500, ("inconclusive", "erasers disagree")),
        (audit(), effects(0.02, vanilla=10, rand=9, leace=-1), 500, ("inconclusive", "erasers disagree")),
        (audit(), effects(vanilla=0.3, rand=0.3, leace=0), 500, ("no evidence of use", None)),
        (audit(), effects(0.05, vanilla=3, rand=3), 500, ("inconclusive", "too little data")),
        (audit(), effects(vanilla=10, rand=9), 10, ("inconclusive", "too little data")),
        (audit(), effects(vanilla=10), 500, ("inconclusive", "not checked")),
        (audit(), effects(vanilla=0, rand=0, swap=-9, swap_rand=8), 500, ("used", None)),
        (audit(left=0.2), effects(vanilla=0, rand=0, swap=-9, swap_rand=8), 500, ("used", None)),
        (audit(encoded=0.01), effects(vanilla=0, rand=0, swap=-9, swap_rand=8), 500, ("not encoded", None)),
        (audit(), effects(vanilla=0, rand=0, swap=-0.3, swap_rand=0.3), 500, ("no evidence of use", None)),
        (audit(), effects(vanilla=0, rand=0, swap=0, swap_rand=8), 500, ("no evidence of use", None)),
        (audit(), effects(vanilla=0, rand=0, swap=-9, swap_rand=1), 500, ("inconclusive", "control as destructive")),
        (audit(), effects(0.015, vanilla=0, rand=0, swap=-1, swap_rand=1), 500, ("inconclusive", "too little data")),
        (audit(), effects(vanilla=0, rand=0, swap=9, swap_rand=-9), 500, ("inconclusive", "accuracy rose")),
        (None, effects(vanilla=10, rand=9), 500, ("inconclusive", "not checked")),
    ],
)
def test_the_verdict_follows_its_documented_rule(audited, found, sentences, expected):
    verdict = judged(audited, found, sentences)
    assert (verdict.outcome, verdict.reason) == expected


@pytest.mark.parametrize(("drop", "outcome"), [(0, "inconclusive"), (0.9, "used")])
def test_at_the_floor_nothing_can_be_ruled_out(drop, outcome):
    assert judged(audit(), effects(vanilla=drop, rand=drop), 500, accuracy=0.01).outcome == outcome


@pytest.mark.parametrize(("scatter", "outcome"), [(0.005, "used"), (0.007, "inconclusive")])
def test_erasure_must_be_worse_than_another_draw_of_the_control(scatter, outcome):
    # With three draws, the next lies within 4.30 * sqrt(4 / 3) = 4.97 standard deviations 95 times in 100.
    draws = [0.9 - scatter, 0.9, 0.9 + scatter]
    assert judged(audit(), effects(vanilla=4, rand=3), 500, draws).outcome == outcome
