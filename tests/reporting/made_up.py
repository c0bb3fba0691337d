"""Made-up results of a realistic shape. None of these figures was measured."""

import math
import random
from typing import Any

from lightning_amnesic.stored.results import (
    Audit,
    Condition,
    Confusion,
    Curve,
    Effect,
    Erasure,
    Example,
    Finding,
    LabelAccuracy,
    LabelsResult,
    LayersResult,
    Note,
    ProbeAccuracy,
    ProbeCheck,
    ProbeScore,
    Recovery,
    RunResult,
    Terms,
    TokenCounts,
    Verdict,
)

TAGS = ["NOUN", "VERB", "PUNCT", "ADP", "PRON", "DET", "ADJ", "ADV", "CONJ", "PRT", "NUM", "X"]
AWKWARD = [
    "$",
    "PRP$",
    "$\\frac{$",
    "''",
    "<",
    "<script>",
    "[red]",
    "[/]",
    "=1+1",
    "-LRB-",
    "a|b_c",
    "名詞",
    "\x1b[2J\n",
]


def study(**changes: Any) -> dict[str, Any]:
    return {
        "property": "c-pos",
        "masked": False,
        "backbone": "made-up/bert",
        "task": "masked-lm",
        "terms": Terms(aim="to predict words", measure="word-prediction accuracy", unmasked="non-masked"),
        "scored_on": "words",
        "corpus": "made-up-treebank",
        "tokens": TokenCounts(train=100_000, heldout=10_000, eval=30_000, eval_sentences=2_000),
        "precision": "float32",
        "seed": 0,
        "notes": [Note(code="overlap", message="Some dev sentences are also in train.", count=31)],
        "settings": {"eraser": {"method": "inlp", "probe": "svm"}, "controls": ["rand", "matched"]},
        "versions": {"torch": "2.13.0"},
        "hardware": {"cores": 2},
        "seconds": {"encoding": 61.27},
    } | changes


def condition(accuracy: float, kl: float | None = None, **more: Any) -> Condition:
    return Condition(
        accuracy=accuracy,
        accuracy_interval=(accuracy - 0.006, accuracy + 0.007),
        kl=kl,
        kl_interval=(0.97 * kl, 1.03 * kl) if kl else None,
        log_likelihood=4 * (accuracy - 1),
        log_likelihood_interval=(4.1 * (accuracy - 1), 3.9 * (accuracy - 1)),
        **more,
    )


def effect(first: str, size: float) -> Effect:
    return Effect(
        first=first,
        second="amnesic",
        accuracy=size,
        accuracy_interval=(size - 0.008, size + 0.009),
        log_likelihood=4 * size,
        log_likelihood_interval=(4 * size - 0.03, 4 * size + 0.03),
    )


def check(after: float) -> ProbeCheck:
    return ProbeCheck(
        constant=ProbeScore(accuracy=0.294, balanced_accuracy=0.083, loss=2.15),
        before=ProbeScore(accuracy=0.921, balanced_accuracy=0.874, loss=0.26),
        after=ProbeScore(accuracy=after, balanced_accuracy=after / 3, loss=2.45 - after),
    )


def finding(
    amnesic: float = 0.649,
    probe: float = 0.908,
    eraser: tuple[str, str | None] = ("inlp", "svm"),
    passed: bool = True,
    **changes: Any,
) -> dict[str, Any]:
    closed_form = eraser[0] != "inlp"
    directions = 11 if closed_form else 228
    conditions = {
        "vanilla": condition(0.93),
        "amnesic": condition(amnesic, 2.82, directions=directions, variance_removed=0.37),
        "rand": condition(0.905, 0.25, directions=directions, variance_removed=0.3, seed_accuracies=[0.9, 0.91]),
        "matched": condition(0.889, 0.4, directions=directions, variance_removed=0.37),
    }
    if not passed:
        verdict = Verdict(outcome="inconclusive", reason="erasure incomplete", explanation="A probe still reads it.")
    elif amnesic < 0.88:
        verdict = Verdict(outcome="used", explanation="Erasing it costs more than each control does.")
    else:
        verdict = Verdict(outcome="no evidence of use", explanation="Erasing it costs no more than a control does.")
    after = 0.297 if passed else 0.432
    return {
        "layer": "head",
        "classes": 12,
        "directions": directions,
        "probe": ProbeAccuracy(majority=0.294, before=probe, after=0.301),
        "erasure": Erasure(
            method=eraser[0],
            probe=eraser[1],
            rounds=1 if closed_form else 19,
            stopped="closed form" if closed_form else "majority",
            variance_removed=0.37,
        ),
        "conditions": conditions,
        "effects": {key: effect(key, c.accuracy - amnesic) for key, c in conditions.items() if key != "amnesic"},
        "audit": Audit(
            tokens=10_000,
            linear=check(after),
            fresh=check(after + 0.002),
            encoded=0.88,
            left=0.004 if passed else 0.21,
            passed=passed,
        ),
        "verdict": verdict,
    } | changes


def run(tags: list[str] = TAGS, seed: int = 0, **changes: Any) -> RunResult:
    """A run with every optional part. `changes` may set any field, or any argument of `finding`."""
    draw = random.Random(seed)
    fields = finding(**{key: changes.pop(key) for key in ("amnesic", "probe", "eraser", "passed") if key in changes})
    fields["conditions"] |= {"selectivity": condition(0.978, 0.6), "selectivity_withheld": condition(0.945, 0.5)}

    def curve(end: float, start: float | None = None) -> Curve:
        return Curve(
            directions=[12 * i for i in range(20)],
            accuracy=[0.93 - (0.93 - end) * (i / 19) ** 1.6 for i in range(20)],
            probe=[0.29 + (start - 0.29) * math.exp(-i / 5) for i in range(19)] if start else None,
            tokens=5_000,
        )

    amnesic = curve(fields["conditions"]["amnesic"].accuracy, fields["probe"].before)
    parts = {
        "curves": {"amnesic": amnesic, "rand": curve(0.905), "control_task": curve(0.86, 0.6)},
        "by_label": {
            tag: LabelAccuracy(
                tokens=8_800 // (i + 1),
                accuracy={
                    "vanilla": (top := draw.uniform(0.85, 1)),
                    "rand": top - 0.03,
                    "amnesic": draw.uniform(0.1, 0.8),
                },
            )
            for i, tag in enumerate(tags)
        },
        "confusion": Confusion(
            tags=tags,
            counts=[[int(400 * draw.random() ** 2 / (j + 1) ** 1.3) for j in range(len(tags))] for _ in tags],
            tagged_by="each word's commonest tag in the training data",
        ),
        "examples": [
            Example(
                left="She left", word="the", right="keys on a shelf .", label=tag, gold="the", before="the", after=tag
            )
            for tag in tags[:13]
        ],
    }
    return RunResult(**study(seed=seed) | fields | parts | changes)


def bare(**changes: Any) -> RunResult:
    """A run with no optional part."""
    conditions = {"vanilla": Condition(accuracy=0.93), "amnesic": Condition(accuracy=0.649)}
    verdict = Verdict(outcome="inconclusive", reason="not checked", explanation="No control was run.")
    return RunResult(
        **study(notes=[]) | finding(conditions=conditions, effects={}, audit=None, verdict=verdict) | changes
    )


def labels(tags: list[str] = TAGS, **changes: Any) -> LabelsResult:
    parts = {tag: Finding(**finding(0.9 - 0.006 * (i * 5 % 12), classes=2)) for i, tag in enumerate(tags)}
    return LabelsResult(**study(**changes), layer="head", labels=parts)


def layers(count: int = 13, peak: float = 0.3, **changes: Any) -> LayersResult:
    parts = [
        Finding(**finding(0.895 - peak * math.exp(-abs(i - (count - 2)) / 2), layer=i, passed=i != 1))
        for i in range(count)
    ]
    unerased = [0.84 + 0.1 * math.sin(2.5 * i / count) for i in range(count)]
    erased = [
        [None if j < i else 0.3 + (unerased[j] - 0.3) * (1 - math.exp((i - j) / (1 + i / 3))) for j in range(count)]
        for i in range(count)
    ]
    recovery = Recovery(probe="ridge", majority=0.294, unerased=unerased, erased=erased)
    return LayersResult(**study(**changes), layers=parts, recovery=recovery)
