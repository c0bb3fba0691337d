"""An effect's size, in the user's terms."""

from lightning_amnesic.stats.effects import Comparison, Size
from lightning_amnesic.stats.measures import LOG_ODDS, MEASURES
from lightning_amnesic.stored.results import Evidence


def points(size: Size) -> str:
    return f"{100 * size.value:z.1f} points (95% interval {100 * size.low:z.1f} to {100 * size.high:z.1f})"


def held(evidence: Evidence, phrase: str) -> str:
    """A phrase with the held variables' names in place of its braces, or nothing if there are none."""
    return phrase.format(" and ".join(evidence.holding.names)) if evidence.holding else ""


def _edit(evidence: Evidence, edit: str) -> str:
    name = evidence.erased
    doing = f"Swapping {name} for another value" if evidence.conditions[edit].role == "swap" else f"Erasing {name}"
    return doing + held(evidence, ", with {} held,")


def _shift(evidence: Evidence, edit: str) -> str:
    contrast = evidence.contrast
    assert contrast is not None
    fall = Size.of(evidence.conditions[edit], "log_odds")
    size = fall.times(1 if fall.value >= 0 else -1)
    what = f"the score {contrast.output}".strip() if contrast.score else f"the log-odds of {contrast.output}"
    where = f" where it was {contrast.label}" if contrast.label else ""
    digits = ".3g" if contrast.score else ".2f"
    amount = f"{size.value:{digits}} (95% interval {size.low:{digits}} to {size.high:{digits}})"
    return f"{'lowers' if fall.value >= 0 else 'raises'} {what}{where} by {amount}"


def effect_of(evidence: Evidence, edit: str) -> str:
    """A sentence on what an edit does, by every measure that the verdict reads."""
    own = edit in evidence.effects
    change = Size.of(evidence.effects[edit if own else "vanilla"], "accuracy").times(1 if own else -1)
    verb, sign = ("raises", 1) if change.value > 0 else ("lowers", -1)
    parts = [f"{verb} accuracy by {points(change.times(sign))}"]
    if evidence.few_answers:
        changed = Size.of(evidence.conditions[edit], "changed")
        parts.insert(0, f"changes {changed.value:.1%} of predictions ({changed.low:.1%} to {changed.high:.1%})")
    if evidence.contrast:
        parts = [_shift(evidence, edit), *([] if evidence.contrast.score else parts)]
    return f"{_edit(evidence, edit)} {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}."


def beside_control(evidence: Evidence, comparison: Comparison) -> str:
    """A sentence on the measure that decided, beside the control that comes closest."""
    excess = comparison.closest
    control = "a random move of the same length" if comparison.edit == "swap" else f"the {excess.control} control"
    what, size = MEASURES[comparison.measure].words, points(excess.size)
    if comparison.measure == LOG_ODDS.name:
        what, size = (
            "shift in the score" if evidence.contrast and evidence.contrast.score else what,
            f"{excess.size.value:.2f}",
        )
    return f"The {what} is {size} more than under {control}."
