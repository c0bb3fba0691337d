"""The rule that turns the evidence into a verdict. docs/results.md gives it in words."""

from collections.abc import Sequence
from statistics import stdev
from typing import Any

from scipy import stats

from lightning_amnesic.erasure.audit import LEAST_ENCODED, MOST_LEFT
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.results import Audit, Effect, Evidence, Finding, Role, Sizes, Verdict

LEAST_SENTENCES = 30
LEAST_AUDITED = 50
LEAST_EFFECT = 0.005
"""A smaller difference in accuracy is within what an imperfectly estimated eraser costs by itself."""
LEAST_SHARE = 0.25
"""At least this share of the drop must remain once a control's own drop is taken off."""
LARGEST_MISSED = 0.02
"""No evidence of use is reported only if an effect of this size is ruled out."""
LEAST_REACHED = 0.5
"""Nor is it reported unless the edit can change the score in this share of the sentences."""

_MORE = "Evaluate on more text, or draw more controls with --control_seeds and --max_control_seeds."


def _enough(sizes: Sizes) -> bool:
    return sizes.sentences >= LEAST_SENTENCES and sizes.audited >= LEAST_AUDITED and sizes.fitted >= sizes.width


def _clear(effect: Effect) -> bool:
    return effect.accuracy >= LEAST_EFFECT and effect.accuracy_interval[0] > 0


def _reversed(effect: Effect) -> Effect:
    """The same difference in accuracy, taken the other way round."""
    low, high = effect.accuracy_interval
    return effect.model_copy(update={"accuracy": -effect.accuracy, "accuracy_interval": (-high, -low)})


def _beyond_chance(effect: Effect, draws: Sequence[float]) -> bool:
    """Whether erasure is worse than one more draw of the control would be: outside its 95% prediction interval.

    The interval speaks of the control's mean. But an eraser that hit nothing in particular would be a single random
    subspace, and those scatter further than their mean does.
    """
    if len(draws) < 2:
        return True
    return effect.accuracy > float(stats.t.ppf(0.975, len(draws) - 1)) * stdev(draws) * (1 + 1 / len(draws)) ** 0.5


def _points(effect: Effect) -> str:
    low, high = effect.accuracy_interval
    return f"{100 * effect.accuracy:.1f} points (95% interval {100 * low:.1f} to {100 * high:.1f})"


def _inconclusive(reason: Any, explanation: str) -> Verdict:
    return Verdict(outcome="inconclusive", reason=reason, explanation=explanation)


def _in_role(evidence: Evidence, role: Role) -> list[Effect]:
    return [effect for name, effect in evidence.effects.items() if evidence.conditions[name].role == role]


def judge(evidence: Evidence) -> Verdict:
    """The verdict, from nothing but what `results.json` holds beside it."""
    name, audit, sizes = evidence.erased, evidence.audit, evidence.sizes
    if sizes is None:
        raise AmnesicError("This finding is from release 0.1, which did not store its sizes. Run the study again.")
    if evidence.reached == 0:
        return _inconclusive("out of reach", "An edit here cannot reach the scored place, so nothing was measured.")
    if audit is None:
        return _inconclusive("not checked", "The audit was switched off, so nothing shows that the erasure worked.")
    if not _enough(sizes):
        return _inconclusive(
            "too little data",
            f"A verdict needs {LEAST_SENTENCES} evaluation sentences, {LEAST_AUDITED} held-out tokens outside the "
            f"commonest class, and {sizes.width} training vectors. There are {sizes.sentences:,}, {sizes.audited:,} "
            f"and {sizes.fitted:,}.",
        )
    if audit.encoded < LEAST_ENCODED:
        return Verdict(
            outcome="not encoded",
            explanation=f"A linear probe hardly reads {name} here: it saves {audit.encoded:.1%} of a constant "
            "predictor's loss. It may still be encoded non-linearly, or elsewhere.",
        )
    if evidence.movement and evidence.movement.separated == 0 and any(_clear(drop) for drop, _ in _swapped(evidence)):
        return _inconclusive(
            "only injected",
            f"A swap changes the answer, but at the edited words its direction does not tell the values of {name} "
            "apart, so it may only add what was not there. Fit on words like the edited ones.",
        )
    if swap_shows_use(evidence):
        (control,) = _in_role(evidence, "swap control")
        return Verdict(
            outcome="used",
            explanation=f"Swapping {name} for another value lowers accuracy by {_points(control)} more than a random "
            f"move of the same length does. The model relies on that direction, for {name} or for something correlated "
            "with it.",
        )
    verdict = _by_erasure(evidence, audit)
    return _doubt(evidence) or verdict if verdict.outcome == "no evidence of use" else verdict


def _beaten(evidence: Evidence, control: Effect) -> bool:
    return _clear(control) and _beyond_chance(control, evidence.conditions[control.first].seed_accuracies or ())


def _swapped(evidence: Evidence) -> list[tuple[Effect, Effect]]:
    """If there was a swap, its drop from vanilla and from its control."""
    return list(zip(map(_reversed, _in_role(evidence, "swap")), _in_role(evidence, "swap control"), strict=True))


def swap_shows_use(evidence: Evidence) -> bool:
    """A swap owes nothing to the eraser, so it counts even where the audit failed."""
    return any(
        _clear(drop) and _beaten(evidence, control) and control.accuracy >= LEAST_SHARE * drop.accuracy
        for drop, control in _swapped(evidence)
    )


def _doubt(evidence: Evidence) -> Verdict | None:
    """What stands in the way of "no evidence of use", where erasure alone would give that."""
    if (evidence.reached or 1) < LEAST_REACHED:
        return _inconclusive(
            "out of reach",
            f"An edit here can reach the scored place in only {evidence.reached:.1%} of the sentences. "
            "Evaluate on those alone, or edit elsewhere.",
        )
    if (vanilla := evidence.conditions["vanilla"].accuracy) < LARGEST_MISSED:
        return _inconclusive(
            "at floor",
            f"The unerased model scores only {vanilla:.1%}, so erasure has almost nothing to lower. Score words that "
            "it can predict, with --data.score_at, or give it a choice, with --data.foil.",
        )
    for drop, control in _swapped(evidence):
        found = f"A swap lowers accuracy by {_points(drop)}, which is {_points(control)} more than a random move does."
        if _clear(rise := _reversed(drop)):
            return _inconclusive(
                "accuracy rose",
                f"A swap raises accuracy by {_points(rise)}, so the model responds to it. Check that the evaluation "
                "data's labels mean what the training data's do.",
            )
        if _clear(drop) and control.accuracy < LEAST_SHARE * drop.accuracy:
            return _inconclusive("control as destructive", f"{found} Any move of that length may do the harm.")
        if min(drop.accuracy_interval[1], control.accuracy_interval[1]) > LARGEST_MISSED:
            return _inconclusive("too little data", f"{found} That neither shows nor rules out an effect. {_MORE}")
    return None


def _by_erasure(evidence: Evidence, audit: Audit) -> Verdict:
    name, drop = evidence.erased, evidence.effects["vanilla"]
    if not audit.passed:
        return _inconclusive(
            "erasure incomplete",
            f"Erasure lowers accuracy by {_points(drop)}, but a converged linear probe keeps {audit.left:.0%} of its "
            f"advantage on {name}, where {MOST_LEFT:.0%} is allowed. Try more training tokens or another eraser.",
        )
    controls = _in_role(evidence, "control")
    if not controls:
        return _inconclusive("not checked", "No random control was run, so a drop could come from any lost direction.")

    closest = min(controls, key=lambda effect: (_beaten(evidence, effect), effect.accuracy))
    beyond = f"{_points(closest)} more than the {closest.first} control does"
    if _clear(drop) and min(effect.accuracy for effect in controls) < LEAST_SHARE * drop.accuracy:
        return _inconclusive(
            "control as destructive",
            f"Erasure lowers accuracy by {_points(drop)}, but only {beyond}. An eraser that removes fewer directions "
            "may tell them apart.",
        )
    # INLP's later rounds drift into whatever varies most, the task's own directions included. No random control does.
    spared = [effect for effect in map(_reversed, _in_role(evidence, "least change")) if not _clear(effect)]
    if _clear(drop) and spared:
        return _inconclusive(
            "erasers disagree",
            f"Erasure lowers accuracy by {_points(drop)}, but LEACE, which removes {name} with the least change, "
            f"by only {_points(spared[0])}. The drop may come from the further directions that were removed.",
        )
    if _clear(drop) and _beaten(evidence, closest):
        return Verdict(
            outcome="used",
            explanation=f"Erasing the directions that linearly encode {name} lowers accuracy by {beyond}. The model "
            f"relies on those directions, for {name} or for something correlated with it.",
        )
    if min(drop.accuracy_interval[1], closest.accuracy_interval[1]) > LARGEST_MISSED:
        return _inconclusive(
            "too little data",
            f"Erasure lowers accuracy by {beyond}, which neither shows nor rules out an effect. {_MORE}",
        )
    return Verdict(
        outcome="no evidence of use",
        explanation=f"A linear probe reads {name} here, yet erasing it lowers accuracy by only {_points(drop)}. "
        "The model may still use it non-linearly, or elsewhere.",
    )


def more_draws_may_decide(finding: Finding) -> bool:
    """Whether erasure or the swap clearly hurts, and only its comparison with the random controls is open."""
    enough = finding.sizes is not None and _enough(finding.sizes)
    if not enough or finding.verdict.reason not in ("too little data", "erasure incomplete"):
        return False
    by_erasure = finding.verdict.reason == "too little data" and _clear(finding.effects["vanilla"])
    return by_erasure or any(_clear(drop) for drop, _ in _swapped(finding))
