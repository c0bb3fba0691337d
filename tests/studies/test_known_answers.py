"""One seed of the benchmark's fine-tuned models."""

import pytest

from benchmarks.known_answers.cases import cases
from benchmarks.known_answers.report import NEGATIVE, estimates
from benchmarks.known_answers.texts import sentences_by_tense
from tests.support import SHARED

pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(not SHARED.exists(), reason="the treebank is not beside the checkout"),
]


@pytest.mark.parametrize(("family", "expected"), [("ignored", "unused"), ("strong", "used")])
def test_the_verdict_and_the_shift_are_those_of_swapping_the_name(family, expected):
    found = list(cases(family, 0, sentences_by_tense("ud-english-ewt", str(SHARED)), "cpu"))
    assert {case.truth for case in found if case.site != "inner layer"} == {expected}
    wrong = {"used": NEGATIVE, "unused": ("used",), "between": ()}
    assert [case for case in found if case.found.verdict.outcome in wrong[case.truth]] == []
    assert all(case.found.verdict.outcome != "inconclusive" for case in found if case.counterfactuals)
    true, estimated, _, _ = estimates([case for case in found if case.site in ("head", "own position")]).T
    assert estimated == pytest.approx(true, abs=0.2)
