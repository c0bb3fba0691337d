"""Intervals where the bootstrap fails: at a share near 0 or 1, with few texts, and at the end of a range."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import lightning_amnesic
from lightning_amnesic import Sentence
from tests.averager import ask, texts
from tests.support import newcombes_wilson

TWELVE_EACH = [(gold, i) for gold in ("no", "yes") for i in range(12)]


def wilson(hits, count):
    return tuple(stats.binomtest(hits, count).proportion_ci(method="wilsoncc"))


@pytest.mark.parametrize("seeds", [None, 2])
def test_twelve_of_twelve_gets_wilsons_interval_and_its_gap_newcombes(averager, seeds):
    easy = [
        (f"{'mf'[i % 2]}{i} " + " ".join(f"{gold}{i + j}" for j in (0, 15, 30, 45)), gold) for gold, i in TWELVE_EACH
    ]
    dev = [Sentence(text, text[0], gold) for text, gold in easy]
    train, dev = ([replace(each, others={"part": each.targets}) for each in part] for part in (texts(200, 0), dev))
    found = ask(averager(0), train, dev, by="part", audit=False, seeds=seeds)
    low, high = wilson(12, 12)
    assert found.by["yes"].conditions["vanilla"].accuracy_interval == pytest.approx((low, high))
    assert found.conditions["vanilla"].accuracy_interval == pytest.approx(wilson(24, 24))
    rate = found.by["yes"].positive_rate["yes"]["vanilla"]
    assert (rate.rate, rate.rate_interval) == (1, pytest.approx((low, high)))
    assert found.by["yes"].true_positive_rate["yes"]["vanilla"].rate_interval == pytest.approx((low, high))
    assert rate.gap_interval == pytest.approx((1 - 2**0.5 * (1 - low), 1))
    assert found.by["yes"].conditions["vanilla"].changed_interval == (0, 0)
    assert found.by["yes"].effects["vanilla"].accuracy_interval[1] > 0.1
    # With no answer changed, Bonett and Price's interval is that of one change each way among 26.
    assert found.effects["vanilla"].accuracy_interval[1] == pytest.approx(1.96 * 2**0.5 / 26, abs=1e-4)


@pytest.mark.parametrize("count", [10, 30, 100])
def test_a_subgroups_interval_covers_every_rate(count):
    from benchmarks.subgroup_coverage import intervals_of

    hits = np.arange(count + 1)
    answers = [np.tile(np.arange(count) < each, (2, 2, 1))[..., None] for each in hits]
    low, high = np.array([intervals_of(each, 100)["rate"] for each in answers]).T
    np.testing.assert_allclose(newcombes_wilson(3, count), wilson(3, count), atol=1e-6)
    for rate in np.linspace(0.5, 0.98, 49):
        assert stats.binom.pmf(hits, count, rate) @ ((low <= rate) & (rate <= high)) >= 0.93


def test_every_interval_is_of_possible_values(averager):
    # Two draws of a control give Student's t of 12.7.
    result = ask(averager(3), texts(300, 0), texts(60, 1), controls=["matched"], control_seeds=2, audit=False, hold=[])
    rows = result.to_frame().dropna(subset="low")
    shares = rows.query("measure in ('accuracy', 'changed')")
    assert shares.low.min() == -1 or shares.high.max() == 1
    assert shares.low.min() >= -1
    assert shares.high.max() <= 1
    assert rows.query("measure == 'log_likelihood' and against.isna()").high.max() <= 0


def test_a_rare_labels_row_speaks_of_that_label(averager):
    women, men = ([each for each in texts(200, 1) if each.labels == cue] for cue in "fm")
    settings = {"property": "cue", "method": "leace", "controls": ["rand"], "resamples": 100, "audit": False}
    many, few = (
        lightning_amnesic.labels(averager(0.8), texts(400, 0), men + dev, enable_progress_bar=False, **settings)
        for dev in (women, women[:6])
    )
    for label in "fm":
        assert few.labels[label].contrast.label == label
        expected = many.labels[label].conditions["swap"].log_odds
        assert few.labels[label].conditions["swap"].log_odds == pytest.approx(expected, rel=0.05)
