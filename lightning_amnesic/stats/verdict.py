"""The rule: one effect, beside one placebo, against one smallest effect of interest."""

from collections.abc import Iterator
from typing import Any

from lightning_amnesic.data.limits import LEAST_SENTENCES
from lightning_amnesic.stats import explanations as say
from lightning_amnesic.stats.effects import SHARE_OF_SPREAD, Size, beyond_placebo, smallest_effect
from lightning_amnesic.stats.thresholds import LEAST_AUDITED, LEAST_ENCODED, LEAST_FREE
from lightning_amnesic.stored.results import Audit, Basis, Evidence, Verdict

_LEAST_CARRIED = 0.25
_LEAST_REACHED = 0.5
_MOST_CHANGED, _MOST_LEFT_OUT = 0.02, 0.01
_BASES: dict[str, Basis] = {"patch": "counterfactual", "swap": "association"}
USED, NO_EVIDENCE, NOT_ENCODED = "used", "no evidence of use", "not encoded"
UNHELD = (
    "Texts with different labels may differ in other ways too, and the effect could come from those. "
    "Give counterfactuals, name the gold answer in --data.target or other columns in --data.hold, or say with "
    "--data.hold [] that nothing else differs."
)


def judge(evidence: Evidence) -> Verdict:
    """The verdict, from nothing but what `results.json` holds beside it."""
    assert evidence.deciding is not None, "a stored result keeps the verdict that it was written with"
    size, least = beyond_placebo(evidence), smallest_effect(evidence)
    outcome, reason, conclusion = _decide(evidence, size, least)
    basis = _BASES.get(evidence.deciding.condition, "erasure")
    figures: dict[str, Any] = {"effect": size.value, "effect_interval": (size.low, size.high)} if size else {}
    return Verdict(
        outcome=outcome,
        reason=reason,
        explanation=" ".join(filter(None, [size and say.outcome_of_edit(evidence), conclusion])),
        measure=evidence.deciding.measure,
        beyond=evidence.holding.names if evidence.holding and basis != "counterfactual" else None,
        basis=basis,
        smallest_effect=least,
        **figures,
    )


def _by_size(size: Size, least: float) -> str | None:
    return USED if size.low > 0 and size.value >= least else NO_EVIDENCE if size.high < least else None


def _decide(evidence: Evidence, size: Size | None, least: float) -> tuple[Any, Any, str]:
    """The outcome, the reason if it is inconclusive, and the conclusion in words."""
    sizes, holding = evidence.sizes, evidence.holding
    assert sizes is not None
    assert evidence.deciding is not None
    if evidence.reached == 0 or sizes.unchanged:
        cause = (
            "No counterfactual has other tokens than its text"
            if sizes.unchanged
            else "No edit here can reach the score"
        )
        return "inconclusive", "out of reach", f"{cause}, so nothing was measured."
    if short := shortfall(sizes.sentences, sizes.grouped):
        return "inconclusive", "too little data", short
    if holding and holding.free < LEAST_FREE and evidence.deciding.condition != "patch":
        return "inconclusive", "association only", say.inseparable(evidence)
    if size is None:
        return "inconclusive", "too little data", "Some value of the property must be in ten evaluation texts."

    outcome, missed = _by_size(size, least), next(_how_it_can_miss(evidence), None)
    if outcome != USED and not missed and (audit := _audit(evidence)) and _top(evidence, audit) < LEAST_ENCODED:
        return NOT_ENCODED, None, say.not_encoded(evidence, _top(evidence, audit))
    if evidence.deciding.unheld:
        return "inconclusive", "association only", UNHELD
    if outcome == USED and evidence.deciding.twins:
        return "inconclusive", "association only", say.twinned(evidence)
    if outcome == USED:
        return USED, None, say.used(evidence)
    if missed := missed or (outcome and next(_why_unproven(evidence), None)):
        return "inconclusive", "edit can miss", f"That does not show use, but cannot rule it out, since {missed}"
    if outcome:
        return NO_EVIDENCE, None, say.ruled_out(evidence, size, least)
    # More texts narrow the effect's own interval. They bring few new words, and so leave the placebos as they are.
    certain = beyond_placebo(evidence, exact=True)
    if evidence.placebo and evidence.placebo.carrier == "words" and certain and not _by_size(certain, least):
        return "inconclusive", "like a placebo", say.like_a_placebo(evidence)
    return "inconclusive", "too little data", say.data_needed(evidence, size, least)


def shortfall(count: int, grouped: bool) -> str | None:
    """What is missing, given the number of different evaluation texts or groups. It is known before any encoding."""
    if count >= LEAST_SENTENCES:
        return None
    return f"A verdict needs {LEAST_SENTENCES} different {say.units(grouped)} to evaluate on, and there are {count}."


def more_placebos_may_decide(evidence: Evidence) -> bool:
    """A few placebos are enough only if the verdict would be the same with none of their range, and with twice it."""
    sizes, least = [beyond_placebo(evidence, doubt) for doubt in (0, 2)], smallest_effect(evidence)
    return len({_by_size(size, least) for size in sizes if size}) > 1


def _audit(evidence: Evidence) -> Audit | None:
    """The probes that bear on the deciding edit. None do on a patch, which fits nothing."""
    if evidence.deciding is None or evidence.deciding.condition == "patch":
        return None
    return evidence.holding.audit if evidence.holding else evidence.audit


def _top(evidence: Evidence, audit: Audit) -> float:
    """The most of the loss that a linear probe might save. One that had too little to learn from rules nothing out."""
    sizes = evidence.sizes
    if not (sizes and audit.encoded_interval and sizes.audited >= LEAST_AUDITED and sizes.fitted >= sizes.width):
        return 1.0
    # A probe that reads nothing is scaled to a constant, and then has no standard error.
    return audit.encoded_interval[1] + 2 / sizes.audited


def _how_it_can_miss(evidence: Evidence) -> Iterator[str]:
    """Ways in which the edit may leave the property, or its effect, untouched. Each follows the word "since"."""
    assert evidence.deciding is not None
    edit = evidence.deciding.condition
    if (evidence.reached or 1) < _LEAST_REACHED:
        yield f"the edit can reach the score in only {evidence.reached:.1%} of the texts. Evaluate on those alone."
    if evidence.constant_prediction is not None:
        yield (
            f"the unedited model predicts {evidence.constant_prediction!r} for every text. Score other words, give "
            "--data.foil or, if a chat template opens each reply so, switch that off in --data.template_args."
        )
    if evidence.deciding.first_token_only:
        yield "the edit reaches only a reply's first token. Use an earlier layer, or --data.edit_at scored."
    if edit != "patch" and evidence.deciding.diluted:
        yield "one edit for all words of a text can miss a cue in a few. Label those words, or give counterfactuals."
    if edit != "patch" and evidence.borrowed:
        yield "the direction comes from other words than the edited ones. Fit on items like those evaluated."
    audit = _audit(evidence)
    if audit and audit.evaluation and not audit.evaluation.passed and audit.evaluation.carried < _LEAST_CARRIED:
        yield "the training and the evaluation data encode the property differently. Fit on text like the latter."
    if (contrast := evidence.contrast) is None or evidence.deciding.measure != "log_odds":
        return
    if (contrast.left_out or 0) > _MOST_LEFT_OUT:
        yield f"{contrast.left_out:.1%} of the texts have labels that occur under ten times. Give more such texts."
    control = evidence.effects.get(f"{edit}_rand")
    changed = Size.of(control, "changed").times(-1) if control else Size.of(evidence.conditions[edit], "changed")
    too_small = contrast.bound < min(smallest_effect(evidence), SHARE_OF_SPREAD * contrast.spread)
    if changed.low > _MOST_CHANGED and too_small and not contrast.score:
        yield "predictions change in both directions, and so the effects may cancel."


def _why_unproven(evidence: Evidence) -> Iterator[str]:
    """A fitted edit that does nothing rules out use only if its directions are known to be the property's."""
    audit, sizes = _audit(evidence), evidence.sizes
    assert evidence.deciding is not None
    assert sizes is not None
    # A swap's interval covers the error in its directions, and an erasure's does not.
    if evidence.deciding.measure != "log_odds" and not (audit and (audit.encoded_interval or [0])[0] > 0):
        remedy = "Fit on more data" if audit or not sizes.audited else "Use --audit true"
        yield f"no probe shows that the erased directions hold the property. {remedy}."
