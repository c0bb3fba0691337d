"""Held columns, groups and associations, as files have them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from lightning_amnesic import AmnesicError
from lightning_amnesic.data.association import strength
from lightning_amnesic.data.gold import gold_column


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(2, 6))
def test_strength_is_the_root_of_a_regressions_adjusted_fit(seed, classes, others):
    random = np.random.default_rng(seed)
    values = random.permutation(np.arange(200) % others)
    labels = np.where(random.random(200) < 0.6, values % classes, random.integers(classes, size=200))
    x, y = np.eye(others)[values, 1:], np.eye(classes)[labels]
    left = np.square(y - LinearRegression().fit(x, y).predict(x)).sum() / np.square(y - y.mean(0)).sum()
    assert strength(labels, values, numeric=False) == pytest.approx((1 - left * 199 / (200 - others)) ** 0.5)


@pytest.fixture
def table(write):
    rows = [f"text number {i},{'ab'[i // 5 % 2]},d{i // 5},{i % 3},{i / 7:.2f}" for i in range(100)]
    return write("a.csv", "\n".join(["text,kind,doc,stars,price", *rows]) + "\n")


def test_a_label_that_is_constant_within_documents_is_grouped_by_them(load, table):
    corpus, named = load(table, "kind", dev=None), load(table, "kind", dev=None, group="doc")
    assert (corpus.train, corpus.dev) == (named.train, named.dev)
    assert ["'doc'" in note.message for note in corpus.notes if note.code == "grouped"] == [True]
    for apart in (load(table, "kind", dev=None, group=None), load(table, "stars", dev=None)):
        assert {each.group for each in apart.train} == {None}
    assert not {each.group for each in corpus.train} & {each.group for each in corpus.dev}
    assert (len(corpus.dev), [note for note in corpus.advice if "group" in note.code]) == (20, [])
    assert "groups-in-both" in [note.code for note in load(table, "kind", group="doc").advice]
    with pytest.raises(AmnesicError, match=r"no column 'book'.*doc"):
        load(table, "kind", group="book")


@pytest.mark.parametrize(
    ("columns", "gold"),
    [
        ({"mood": "positive negative", "genre": "a b"}, "mood"),
        ({"food": "Positive Negative", "overall": "POSITIVE NEGATIVE"}, "overall"),
        ({"food": "POSITIVE NEGATIVE", "label": "positive negative"}, "label"),
        ({"food": "Positive Negative", "service": "Positive Negative"}, None),
        ({"predicted": "POSITIVE NEGATIVE", "label": "POSITIVE NEUTRAL", "all": "POSITIVE"}, None),
    ],
)
def test_the_gold_label_is_the_one_column_in_the_models_class_names(columns, gold):
    assert gold_column({name: cells.split() for name, cells in columns.items()}, ["NEGATIVE", "POSITIVE"]) == gold


def test_whole_numbers_are_held_as_classes_and_fractions_as_a_number(load, table):
    corpus = load(table, "kind", target="stars", hold=["auto", "price"])
    assert [(each.name, each.numeric) for each in corpus.held] == [("stars", False), ("price", True)]
    assert (corpus.train[8].others["stars"], float(corpus.train[8].others["price"])) == ("2", 1.14)
    assert [each.name for each in load(table, "kind", target="stars").held] == ["stars"]
    assert load(table, "kind", target="stars", hold=[]).held == []
    assert "gold-not-held" in [note.code for note in load(table, "stars", target="stars").advice]


def test_a_classifiers_numbered_classes_are_no_quantity_and_are_never_left_unheld_in_silence(load, write, refusal):
    def table(classes):
        rows = (f"text {i},{'ab'[i % 2]},{i % classes}\n" for i in range(500))
        return write("a.csv", "text,kind,gold\n" + "".join(rows))

    assert load(table(28), "kind", target="gold").held == [("gold", False, True, True, False)]
    assert "give --data.hold []" in refusal(table(250), "kind", target="gold")
    assert load(table(250), "kind", target="gold", hold=[]).held == []


@pytest.mark.parametrize(("old", "new", "message"), [(",0.14", ",#DIV/0!", "line 3.*DIV"), (".", "_", "occur once")])
def test_misspelt_numbers_are_not_held_as_classes(load, write, table, old, new, message):
    with pytest.raises(AmnesicError, match=message):
        load(write("b.csv", table.read_text().replace(old, new)), "kind", hold=["price"])
