import csv
import io

import pytest

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.reporting import format_comparison
from lightning_amnesic.reporting.correlation import correlation_table, spearman
from lightning_amnesic.reporting.headings import headings
from tests.reporting import made_up


def keyed(*results):
    return {f"run{i}": result for i, result in enumerate(results)}


def rows(*results):
    return {name: cells for name, *cells in csv.reader(io.StringIO(format_comparison(keyed(*results), "csv")))}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([{}], ["c-pos"]),
        ([{}, {}], ["run0", "run1"]),
        ([{}, {"property": "ner", "corpus": "other", "seed": 1}], ["c-pos", "ner"]),
        ([{}, {"property": "ner", "masked": True}], ["c-pos, non-masked", "ner, masked"]),
        ([{}, {"seed": 1}], ["seed 0", "seed 1"]),
        ([{}, {"layer": 3}], ["at the output head", "at layer 3"]),
        ([{}, {"backbone": "made-up/gpt"}], ["bert", "gpt"]),
        ([{}, {"backbone": "other/bert"}], ["made-up/bert", "other/bert"]),
        ([{"eraser": ("inlp", "sklearn.svm.LinearSVC")}, {"eraser": ("leace", None)}], ["INLP (LinearSVC)", "LEACE"]),
        ([{}, {}, {"property": "ner"}], ["c-pos (run0)", "c-pos (run1)", "ner"]),
    ],
)
def test_headings_say_what_differs(changes, expected):
    assert headings(keyed(*(made_up.run(**change) for change in changes))).names == expected


def test_each_run_has_its_own_column():
    table = rows(made_up.run(passed=False), made_up.bare(property="dep"), made_up.run(property="ner", amnesic=0.91))
    assert table["Quantity"] == ["c-pos", "dep", "ner"]
    assert table["Amnesic"] == ["64.90", "64.90", "91.00"]
    assert table["Amnesic CI"] == ["[64.30, 65.60]", "", "[90.40, 91.70]"]
    assert table["KL, Rand"] == ["0.250", "", "0.250"]
    assert table["Rand minus Amnesic"] == ["25.60", "", "-0.50"]
    assert table["Audit"] == ["failed", "", "passed"]
    assert table["Verdict"] == ["inconclusive", "inconclusive", "no evidence of use"]
    assert table["Reason"] == ["erasure incomplete", "not checked", ""]


def test_differences_that_no_heading_shows_get_a_row_and_a_warning():
    other = made_up.run(property="ner", backbone="other", demonstration=True)
    other.tokens.train = 9_000
    table = rows(made_up.run(), other)
    assert (table["Model"], table["Training tokens"]) == (["made-up/bert", "other"], ["100000", "9000"])
    assert table["Demonstration"] == ["", "yes"]
    for format in ("markdown", "latex"):
        text = format_comparison(keyed(made_up.run(), other), format)
        assert "the runs also differ in model, training tokens." in text
        assert "That applies to: ner." in text


def test_like_runs_state_their_size_and_probe_without_a_warning():
    text = format_comparison(keyed(made_up.run(), made_up.run(property="ner")), "markdown")
    assert "INLP (svm)" in text
    assert "100000 training tokens" in text
    assert not any(phrase in text for phrase in ("Compare with care", "Spearman", "Erasers compared"))


def test_runs_that_differ_in_eraser_get_its_table():
    results = keyed(made_up.run(passed=False), made_up.run(eraser=("mean", None), amnesic=0.865))
    lines = format_comparison(results, "markdown").splitlines()
    assert (
        "| Run | Directions | Variance removed | Left | Audit | Vanilla | Amnesic | Rand | Matched | Verdict |" in lines
    )
    assert "| mean projection | 11 | 37.0 | 0.4 | passed | 93.00 | 86.50 | 90.50 | 88.90 | used |" in lines


def test_layer_studies_stack_into_one_csv_table():
    text = format_comparison(keyed(made_up.layers(2), made_up.layers(3, masked=True)), "csv")
    found = [(row["Run"], row["Layer"]) for row in csv.DictReader(io.StringIO(text))]
    assert found == [("non-masked", "0"), ("non-masked", "1"), ("masked", "0"), ("masked", "1"), ("masked", "2")]


def test_spearman_against_cases_worked_by_hand():
    # One swap: rho = 1 - 6 * 2 / (4 * 15). Of the 24 orders, 4 reach 0.8 and 4 reach -0.8.
    assert spearman([1, 2, 3, 4], [10, 30, 20, 99]) == pytest.approx((0.8, 8 / 24))
    assert spearman([1, 2, 3], [9, 5, 1]) == pytest.approx((-1, 2 / 6))
    # Centred ranks (-1, 0, 1) and (-0.5, -0.5, 1).
    assert spearman([1, 2, 3], [5, 5, 9]) == pytest.approx((1.5 / 3**0.5, 4 / 6))
    assert spearman([1, 2, 3], [5, 5, 5]) is None


def test_correlation_is_over_properties_within_like_runs():
    cases = [("a", 0.6, 0.8), ("b", 0.7, 0.6), ("c", 0.8, 0.7), ("d", 0.9, 0.2)]
    runs = [made_up.run(property=name, probe=probe, amnesic=amnesic) for name, probe, amnesic in cases]
    runs += [made_up.run(property="a", probe=0.6, amnesic=0.82, seed=1)]
    runs += [made_up.run(property=name, masked=True) for name in "aab"]
    assert correlation_table(runs).rows == [["non-masked", "4", "0.800", "0.333"]]
    assert correlation_table(made_up.run(property=name) for name in "abc").rows == [["all", "3", "undefined"]]


def test_bad_requests_are_refused():
    with pytest.raises(AmnesicError, match="no results"):
        format_comparison({}, "csv")
    with pytest.raises(AmnesicError, match="Did you mean 'latex'"):
        format_comparison(keyed(made_up.bare()), "tex")
