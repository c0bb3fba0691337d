import pytest

from tests.planted import study, verdict


@pytest.mark.parametrize(
    ("case", "truth"),
    [
        ("encoded and used", "used"),
        ("encoded and unused", "no evidence of use"),
        ("not encoded", "not encoded"),
        ("unused but correlated", "no evidence of use"),
    ],
)
def test_the_verdict_on_a_planted_model_is_the_truth(case, truth):
    """Its log-odds vary by over 10, and 6,000 words fix a shift only to within about 1."""
    assert verdict(case, 0, method="leace", smallest_effect=1.5) == truth


def test_with_many_answers_the_least_change_decides_whatever_the_eraser(monkeypatch):
    monkeypatch.setattr("lightning_amnesic.tasks.classifiers.MOST_ANSWERS", 2)
    inlp, leace = (study("encoded and unused", 1033, hold=[], method=method) for method in ("inlp", "leace"))
    assert (inlp.deciding.condition, leace.deciding.condition, inlp.verdict.measure) == ("leace", "amnesic", "kl")
    assert inlp.conditions["amnesic"].kl > 3 * inlp.conditions["leace"].kl
    assert (inlp.verdict.outcome != "used", inlp.verdict.effect) == (True, pytest.approx(leace.verdict.effect))
    assert study("encoded and used", 1033, hold=[], method="leace").verdict.outcome == "used"
