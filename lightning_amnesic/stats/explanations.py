"""An effect's size, in the user's terms."""

from lightning_amnesic.models.sites import Site
from lightning_amnesic.stats.effects import Comparison, Size
from lightning_amnesic.stats.measures import LOG_ODDS, MEASURES
from lightning_amnesic.stored.results import Evidence


def points(size: Size) -> str:
    return f"{100 * size.value:z.1f} points (95% interval {100 * size.low:z.1f} to {100 * size.high:z.1f})"


def held(evidence: Evidence, phrase: str) -> str:
    """A phrase with the held variables' names in place of its braces, or nothing if there are none."""
    return phrase.format(" and ".join(evidence.holding.names)) if evidence.holding else ""


def place(evidence: Evidence) -> str:
    site = Site.parse(evidence.layer).in_words
    return f"{site} at {evidence.edit_at}" if evidence.edit_at else site


def chain(evidence: Evidence) -> str:
    """A sentence on how much of the changed text's effect passes through the site, and through the linear encoding."""
    shares = {
        name: f"{each.share:z.0%} ({each.share_interval[0]:z.0%} to {each.share_interval[1]:z.0%})"
        for name, each in (evidence.shares or {}).items()
    }
    encoding = "a direction from other words" if evidence.borrowed else "the linear encoding there"
    if "patch" in shares:
        carried = f", and {encoding} carries {shares['swap']} of this" if "swap" in shares else ""
        return f"Of that, {shares['patch']} passes through {place(evidence)}{carried}."
    if evidence.contrast and evidence.conditions["patch"].log_odds == evidence.conditions["counterfactual"].log_odds:
        return f"All of that passes through {place(evidence)}."
    return effect_of(evidence, "patch") + (f" Of that, {encoding} carries {shares['swap']}." if shares else "")


def _edit(evidence: Evidence, edit: str) -> str:
    name = evidence.erased
    if evidence.conditions[edit].role == "counterfactual":
        return f"Changing {name} in the text"
    if evidence.conditions[edit].role == "patch":
        return f"Patching {place(evidence)} from the changed text"
    doing = f"Swapping {name} for another value" if evidence.conditions[edit].role == "swap" else f"Erasing {name}"
    return doing + " along a direction from other words" * bool(evidence.borrowed) + held(evidence, ", with {} held,")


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
    controls = {"swap": "a random move of the same length", "patch": "other words of the same class"}
    control = controls.get(comparison.edit, f"the {excess.control} control")
    what, size = MEASURES[comparison.measure].words, points(excess.size)
    if comparison.measure == LOG_ODDS.name:
        what, size = (
            "shift in the score" if evidence.contrast and evidence.contrast.score else what,
            f"{excess.size.value:.2f}",
        )
    return f"The {what} is {size} more than under {control}."
