import pytest

from benchmarks.planted import verdict


@pytest.mark.parametrize(("seed", "method"), [(0, "inlp"), (1, "inlp"), (2, "leace")])
@pytest.mark.parametrize(
    ("case", "truth"),
    [("encoded and used", "used"), ("encoded and unused", "no evidence of use"), ("not encoded", "not encoded")],
)
def test_the_verdict_on_a_planted_model_is_the_truth(case, truth, seed, method):
    # INLP removes more directions than the property has, and in so narrow a model some of those can matter.
    allowed = {"inconclusive: control as destructive"} if (method, case) == ("inlp", "encoded and unused") else set()
    assert verdict(case, seed, method=method) in {truth, *allowed}
