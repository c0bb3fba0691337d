"""The rule in docs/results.md, on made-up evidence."""

import numpy as np
import pytest

from lightning_amnesic.stats.verdict import judge
from lightning_amnesic.stored.results import (
    Audit,
    Competence,
    Condition,
    Contrast,
    Effect,
    Erasure,
    Evidence,
    Holding,
    Movement,
    ProbeCheck,
    ProbeScore,
    Sizes,
)

INLP = {"erasure": Erasure(method="inlp", stopped="loss", variance_removed=0.3), "classes": 2, "directions": 40}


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


def judged(audited, found, sentences, draws=None, accuracy=0.9, **more):
    roles = {"rand": "control", "matched": "control", "leace": "least change"}
    roles |= {"swap": "swap", "swap_rand": "swap control"}
    drawn = {"seed_accuracies": draws, "scatter": draws and {"accuracy": np.std(draws, ddof=1)}}
    conditions = {name: Condition(accuracy=accuracy, role=roles.get(name), **drawn) for name in (*found, "amnesic")}
    sizes = Sizes(sentences=sentences, audited=500, fitted=5000, width=768)
    measured = {"audit": audited, "conditions": conditions, "effects": found, "sizes": sizes}
    return judge(Evidence.model_construct(erased="x", **{**INLP, **measured, **more}))


@pytest.mark.parametrize(
    ("audited", "found", "sentences", "expected"),
    [
        (audit(), effects(vanilla=10, rand=9, matched=6), 500, ("used", None)),
        (audit(), effects(vanilla=0.3, rand=0.3), 500, ("no evidence of use", None)),
        (audit(), effects(vanilla=-1, rand=-2), 500, ("used", None)),
        (audit(), effects(vanilla=-1, rand=0), 500, ("no evidence of use", None)),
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
        (audit(), effects(vanilla=0, rand=0, swap=9, swap_rand=-9), 500, ("used", None)),
        (None, effects(vanilla=10, rand=9), 500, ("inconclusive", "not checked")),
    ],
)
def test_the_verdict_follows_its_documented_rule(audited, found, sentences, expected):
    verdict = judged(audited, found, sentences)
    assert (verdict.outcome, verdict.reason) == expected


@pytest.mark.parametrize("drop", [0, 0.9])
def test_at_the_floor_there_is_no_verdict(drop):
    assert judged(audit(), effects(vanilla=drop, rand=drop), 500, accuracy=0.01).reason == "at floor"


@pytest.mark.parametrize(("scatter", "outcome"), [(0.005, "used"), (0.007, "inconclusive")])
def test_erasure_must_be_worse_than_another_draw_of_the_control(scatter, outcome):
    # With three draws, the next lies within 4.30 * sqrt(4 / 3) = 4.97 standard deviations 95 times in 100.
    draws = [0.9 - scatter, 0.9, 0.9 + scatter]
    assert judged(audit(), effects(vanilla=4, rand=3), 500, draws).outcome == outcome


def at_other_words(separated, present):
    return Movement(fitted=0.1, elsewhere=0.1, separated=separated, present=present)


def with_few_answers(shift=0.0, reach=0.05, random=0.0, changed=0.0, spread=3.0, **fields):
    """A swap that leaves accuracy alone, beside a plain erasure that costs 20 points."""

    def around(name, value, by=0.002):
        return {name: value, f"{name}_interval": (value - by, value + by)}

    def effect(first, second, accuracy=0, changed=0):
        return Effect(first=first, second=second, **around("accuracy", accuracy), **around("changed", changed))

    def condition(role=None, shift=0, changed=0):
        figures = around("accuracy", 0.9, 0.02) | around("changed", changed) | around("log_odds", shift, reach)
        return Condition(role=role, **figures)

    conditions = {"vanilla": condition(), "amnesic": condition(), "rand": condition("control")}
    conditions |= {"swap": condition("swap", shift, changed), "swap_rand": condition("swap control", random)}
    found = [effect("vanilla", "amnesic", 0.2), effect("rand", "amnesic", 0.2)]
    found += [effect("swap", "vanilla", 0, changed), effect("swap_rand", "swap", 0, -changed)]
    evidence = {
        "erased": "x",
        "layer": "head",
        "few_answers": True,
        "audit": audit(),
        "conditions": conditions,
        "effects": {each.first: each for each in found},
        "sizes": Sizes(sentences=500, audited=500, fitted=5000, width=768),
        "contrast": Contrast(label="a", output="yes", bound=abs(shift) + reach, spread=spread),
    }
    return judge(Evidence.model_construct(**evidence | fields))


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({}, "no evidence of use"),
        ({"shift": 0.2}, "log_odds"),
        ({"shift": -0.2}, "log_odds"),
        ({"shift": 0.12}, "no evidence of use"),
        ({"shift": 0.2, "spread": 12}, "no evidence of use"),
        ({"shift": 0.2, "random": 0.19}, "control as destructive"),
        ({"shift": 2, "movement": at_other_words(0, 0.5)}, "only injected"),
        ({"shift": 2, "movement": at_other_words(0.1, 0.04)}, "only injected"),
        ({"shift": 2, "movement": at_other_words(0.1, 0.06)}, "log_odds"),
        ({"shift": 2, "movement": at_other_words(0.1, -0.5)}, "only injected"),
        ({"movement": at_other_words(0.1, 0.04)}, "no evidence of use"),
        ({"reach": 1.5}, "too little data"),
        ({"changed": 0.015}, "changed"),
        ({"changed": 0.008}, "no evidence of use"),
        ({"shift": 2, "competence": Competence(chance=0.89)}, "at chance"),
        ({"shift": 2, "holding": Holding(names=["gold"], free=0.01)}, "not separable"),
    ],
)
def test_with_few_answers_the_swap_decides(evidence, expected):
    verdict = with_few_answers(**evidence)
    assert (verdict.measure or verdict.reason or verdict.outcome) == expected


@pytest.mark.parametrize(("layer", "warned"), [("head", False), (0, False), (1, True)])
def test_no_effect_at_a_later_layer_says_what_it_can_miss(layer, warned):
    assert ("edit at layer 0" in with_few_answers(layer=layer).explanation) == warned


def test_a_held_verdict_says_beyond_what():
    verdict = with_few_answers(holding=Holding(names=["gold", "genre"], free=0.5, audit=audit()))
    assert (verdict.outcome, verdict.beyond) == ("no evidence of use", ["gold", "genre"])
    assert "no evidence of use beyond gold and genre" in verdict.explanation


@pytest.mark.parametrize(
    ("short", "words"),
    [
        ({"sentences": 12, "grouped": True}, "30 evaluation groups, and there are 12."),
        ({"audited": 7, "copies": 90}, "there are 7, once 90 tokens of repeated sentences are left out."),
        ({"fitted": 600}, "768 labelled words or texts to fit on, and there are 600."),
    ],
)
def test_too_little_data_names_the_count_that_fell_short(short, words):
    sizes = Sizes(**{"sentences": 500, "audited": 500, "fitted": 5000, "width": 768} | short)
    explanation = with_few_answers(sizes=sizes).explanation
    assert explanation.endswith(words)
    assert explanation.count("A verdict needs") == 1


def test_another_eraser_is_suggested_only_where_it_could_change_the_verdict():
    failed, found = audit(left=0.2), effects(vanilla=10, rand=9)
    leace = {"erasure": Erasure(method="leace", stopped="closed form", variance_removed=0.01), "directions": 1}
    assert "--eraser.method leace" in judged(failed, found, 500).explanation
    assert "eraser" not in judged(failed, found, 500, **leace).explanation
    held = with_few_answers(holding=Holding(names=["gold"], free=0.9, audit=failed), erasure=INLP["erasure"], shift=0)
    assert (held.reason, "eraser" in held.explanation) == ("erasure incomplete", False)
    matched = effects(vanilla=10, rand=9, matched=0)
    assert "fewer directions" in judged(audit(), matched, 500).explanation
    assert "fewer directions" not in judged(audit(), matched, 500, **leace).explanation
