from functools import partial

import pytest

from benchmarks.planted import study, verdict


@pytest.mark.parametrize(("seed", "method"), [(0, "inlp"), (2, "leace")])
@pytest.mark.parametrize(
    ("case", "truth"),
    [
        ("encoded and used", "used"),
        ("encoded and unused", "no evidence of use"),
        ("not encoded", "not encoded"),
        ("unused but correlated", "no evidence of use"),
    ],
)
def test_the_verdict_on_a_planted_model_is_the_truth(case, truth, seed, method):
    assert verdict(case, seed, method=method) == truth


@pytest.fixture
def by_erasure(monkeypatch):
    """As a model with many answers is judged: by the drop in accuracy."""
    monkeypatch.setattr("lightning_amnesic.tasks.classifiers.MOST_ANSWERS", 2)
    return partial(study, hold=[], stop="majority")


def test_leace_exposes_a_drop_that_comes_from_inlps_further_directions(by_erasure):
    # Now and then INLP takes so much of the task's subspace that it beats both random controls. Rounding decides when.
    for seed in range(1033, 1100):
        unchecked = by_erasure("encoded and unused", seed, controls=["rand", "matched"])
        if unchecked.verdict.outcome == "used":
            break
    assert unchecked.verdict.outcome == "used"
    assert "side-effects-unchecked" in {note.code for note in unchecked.notes}
    checked, alone = by_erasure("encoded and unused", seed), by_erasure("encoded and unused", seed, method="leace")
    assert checked.verdict.reason == "erasers disagree"
    assert checked.conditions["leace"].accuracy == alone.conditions["amnesic"].accuracy
    assert "leace" not in alone.conditions


def test_undecided_controls_get_more_draws_and_a_resumed_study_keeps_them(by_erasure, tmp_path):
    def used(**settings):
        return by_erasure("encoded and used", 2, method="leace", **settings)

    few, more, many = used(max_control_seeds=3), used(out=tmp_path), used(control_seeds=12)
    assert (few.verdict.reason, more.verdict.outcome) == ("too little data", "used")
    assert more.conditions["matched"].seed_accuracies[:3] == few.conditions["matched"].seed_accuracies
    assert (more.conditions, more.effects, more.by_label) == (many.conditions, many.effects, many.by_label)
    assert [any(note.code == "more-draws" for note in each.notes) for each in (few, more, many)] == [False, True, False]

    (tmp_path / "results.json").unlink()
    resumed = used(out=tmp_path)
    assert (resumed.conditions, resumed.seconds["evaluation"]) == (more.conditions, more.seconds["evaluation"])
