"""Copies of a row are no further evidence."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_amnesic import AmnesicError
from lightning_amnesic.data import corpus_from_sentences
from tests.averager import ask, texts

TRAIN = [replace(each, others={"part": "ab"[i % 2]}) for i, each in enumerate(texts(200, 0))]
DEV = [replace(each, others={"part": "ab"[i % 2]}) for i, each in enumerate(texts(60, 1))]
QUICK = {"target": None, "by": "part", "audit": False, "resamples": 100}


def intervals(result):
    rows = result.to_frame().dropna(subset="low")
    return rows.set_index(["by", "class", "condition", "against", "measure"])[["low", "high"]]


@pytest.fixture(scope="module")
def clean(averager):
    return intervals(ask(averager(0.8), TRAIN, DEV, **QUICK))


@settings(max_examples=8)
@given(st.integers(0, 2**16), st.integers(2, 20), st.sampled_from(["all", "some", "the right ones", "one"]))
def test_repeating_rows_never_narrows_an_interval(averager, clean, seed, times, which):
    random = np.random.default_rng(seed)
    chosen = {
        "all": DEV,
        "some": [each for each in DEV if random.random() < 0.5],
        "the right ones": [each for each in DEV if (each.labels == "f") == (each.targets == "yes")],
        "one": [DEV[seed % len(DEV)]],
    }[which]
    copies = [(chosen * times)[i] for i in random.permutation(times * len(chosen))]
    result = ask(averager(0.8), TRAIN, DEV + copies, **QUICK)
    found = intervals(result)
    assert (result.sizes.sentences, list(found.index)) == (60, list(clean.index))
    assert (found.low <= clean.low + 1e-4).all()
    assert (found.high >= clean.high - 1e-4).all()
    if which == "all":
        np.testing.assert_allclose(found, clean, atol=1e-4)


def test_ten_sentences_are_too_few_however_often_they_stand_there(averager):
    result = ask(averager(0.8), texts(800, 0), 20 * DEV[:10])
    assert (result.verdict.reason, result.sizes.sentences) == ("too little data", 10)
    assert "30 different texts to evaluate on, and there are 10" in result.verdict.explanation


def test_pooled_intervals_count_copies_once(averager):
    once, often = (intervals(ask(averager(0.8), TRAIN, times * DEV, seeds=2, **QUICK)) for times in (1, 5))
    np.testing.assert_allclose(often, once, atol=1e-4)


@given(st.integers(0, 2**16), st.booleans())
def test_the_split_parts_no_copies(seed, numbered):
    twice = [replace(each, group=str(i) if numbered else None) for i, each in enumerate(2 * DEV)]
    clean, found = (corpus_from_sentences(rows, seed=seed) for rows in (DEV, twice))
    assert [each.words for each in found.dev] == 2 * [each.words for each in clean.dev]


def test_groups_that_share_their_sentences_are_refused():
    random = np.random.default_rng(0)
    read_by = [replace(DEV[i], group=f"reader {n}") for n in range(40) for i in random.permutation(10)[:5]]
    with pytest.raises(AmnesicError, match=r"9\d% of the text repeats sentences of another 'group'"):
        corpus_from_sentences(TRAIN, read_by, seed=0)
    thanks = [replace(each, group=str(i // 20)) for i, each in enumerate(DEV)] + [replace(DEV[0], group="2")]
    assert len(corpus_from_sentences(TRAIN, thanks, seed=0).dev) == 61


def test_a_file_with_every_row_twice_gets_the_clean_files_verdict(averager):
    clean, twice = (ask(averager(0.8), times * texts(800, 0)) for times in (1, 2))
    assert twice.verdict.outcome == clean.verdict.outcome == "used"
    assert twice.sizes.sentences == clean.sizes.sentences
    assert twice.sizes.audited + twice.sizes.fitted < 640 == clean.tokens.train
