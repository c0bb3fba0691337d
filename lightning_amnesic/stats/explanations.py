"""A verdict's figures and conclusion, in the user's terms."""

from collections.abc import Iterator, Sequence
from math import ceil

from lightning_amnesic.data.positions import ALL, LAST, SCORED
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stats.effects import Size, effect
from lightning_amnesic.stats.log_odds import LEAST_WORDS
from lightning_amnesic.stats.measures import MEASURES
from lightning_amnesic.stored.results import Estimate, Evidence

_MOST_NAMED = 4
_PLACEBOS = {
    "words": "random labels for words",
    "texts": "labels shuffled among the texts",
    "groups": "labels shuffled among the groups",
}


def number(value: float) -> str:
    return f"{value:z,.2f}" if abs(value) >= 0.1 or abs(value) < 1e-6 else f"{value:#.2g}"


def amount(size: Size, what: str = "95% interval ") -> str:
    return f"{number(size.value)} ({what}{number(size.low)} to {number(size.high)})"


def units(grouped: bool) -> str:
    return "pairs or groups" if grouped else "texts"


def in_words(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{names[0]} and {len(names) - 1} other columns"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def held(evidence: Evidence, phrase: str) -> str:
    """A phrase with the held variables' names in place of its braces, or nothing if there are none."""
    return phrase.format(in_words(evidence.holding.names)) if evidence.holding else ""


def place(cell: Evidence | Estimate) -> str:
    site = Site.parse(cell.layer).in_words
    where = {ALL: "all positions", SCORED: "the scored positions", LAST: "the last word"}
    return f"{site} at {where.get(cell.edit_at, cell.edit_at)}" if cell.edit_at else site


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
    if edit == "counterfactual":
        return f"Changing {name} in the text"
    if edit == "patch":
        return f"Patching {place(evidence)} from the changed text"
    doing = f"Swapping {name} for another value" if edit == "swap" else f"Erasing {name} with the least change"
    return doing + " along a direction from other words" * bool(evidence.borrowed) + held(evidence, ", with {} held,")


def effect_of(evidence: Evidence, edit: str) -> str:
    """A sentence on what an edit does on the deciding measure.

    Only a changed text's flips are given. A swap moves every text alike, so its flips are not those of the input.
    """
    contrast, measure = evidence.contrast, MEASURES[evidence.deciding.measure if evidence.deciding else "log_odds"]
    size, what, flips = effect(evidence, edit, measure.name), measure.words, ""
    if measure.name == "log_odds" and contrast:
        what = f"the score {contrast.output}".strip() if contrast.score else f"the log-odds of {contrast.output}"
        what += f" where it was {contrast.label}" if contrast.label else ""
        if edit in ("counterfactual", "patch") and not contrast.score:
            flips = f", and changes {evidence.conditions[edit].changed:.1%} of predictions"
    verb = "lowers" if (size.sign > 0) != measure.is_distance else "raises"
    return f"{_edit(evidence, edit)} {verb} {what} by {amount(size.times(size.sign))}{flips}."


def measured(evidence: Evidence) -> Iterator[str]:
    """The deciding effect, and the placebo's."""
    deciding, placebo, sizes = evidence.deciding, evidence.placebo, evidence.sizes
    assert deciding is not None
    assert placebo is not None
    sign = effect(evidence, deciding.condition, deciding.measure).sign
    if deciding.condition == "patch":
        yield f"{effect_of(evidence, 'counterfactual')} {chain(evidence)}"
    else:
        yield effect_of(evidence, deciding.condition)
    if deciding.condition == "swap" and "swap_total" in evidence.conditions:
        total = effect(evidence, "swap_total", deciding.measure).times(sign)
        yield f"With the gold answer left free, it is {amount(total, '')}."
    if deciding.condition == "swap" and (moved := evidence.movement) and moved.separated is not None:
        present = max(moved.present or 0, 0) * bool(moved.separated)
        if present < 1:
            yield f"The edited words differ by {present:.0%} of the swap's length, so that share of it counts."
    fake = Size(placebo.effect or 0, *(placebo.interval or (0, 0))).times(sign)
    yield f"A placebo, with {_PLACEBOS[placebo.carrier]}, gives {amount(fake, '')}."
    if deciding.tests:
        yield f"The intervals are corrected for {deciding.tests:,} tests."
    if sizes and sizes.words and sizes.words < LEAST_WORDS:
        yield "So few different words were changed that this holds for them alone, and may not for others."


def _assumed(evidence: Evidence) -> str:
    if evidence.deciding and evidence.deciding.condition == "patch":
        return ""
    return (
        f" No text was changed, so this assumes that nothing else which the model uses goes with {evidence.erased}"
        f"{held(evidence, ', apart from {}')}."
    )


def used(evidence: Evidence, least: float) -> str:
    return (
        f"The effect is clear of that, by more than the smallest effect of interest, {least:.2g}.{_assumed(evidence)}"
    )


def ruled_out(evidence: Evidence, size: Size, least: float) -> str:
    gold = held(evidence, " The model may still use it to work out {}.") * bool(_assumed(evidence))
    return (
        f"Any effect beyond that at {place(evidence)} is at most {number(max(size.high, 0))}, which is under the "
        f"smallest effect of interest, {least:.2g}.{gold}{_assumed(evidence)}"
    )


def not_encoded(evidence: Evidence, top: float) -> str:
    return (
        f"A linear probe hardly reads {evidence.erased} here{held(evidence, ', beyond {}')}: it saves at most "
        f"{top:.1%} of the loss. It may still be encoded non-linearly, or elsewhere."
    )


def inseparable(evidence: Evidence) -> str:
    assert evidence.holding is not None
    return (
        f"In this data {evidence.erased} cannot be separated from {held(evidence, '{}')}, which leaves "
        f"{evidence.holding.free:.1%} of it open. Add texts where they differ, or erase both with --data.hold []."
    )


def twinned(evidence: Evidence) -> str:
    assert evidence.deciding is not None
    return (
        f"In this data {evidence.erased} cannot be told apart from {in_words(evidence.deciding.twins or [])}, so the "
        "effect may be that of either. Add texts where they differ, or scan only one of them."
    )


def like_a_placebo(evidence: Evidence) -> str:
    patched = evidence.deciding and evidence.deciding.condition == "patch"
    other = (
        ""
        if patched
        else ", or give counterfactuals"
        if evidence.few_answers
        else ", or give a choice with --data.foil"
    )
    return (
        "Meaningless labels of these words can do as much, and more texts with the same words would not change that. "
        f"Label more different words{other}."
    )


def data_needed(evidence: Evidence, size: Size, least: float) -> str:
    """An interval narrows with the root of the data. An estimate close to the threshold is taken as half of it off."""
    sizes, deciding = evidence.sizes, evidence.deciding
    assert sizes is not None
    assert deciding is not None
    if size.value >= least:
        ratio = (size.value - size.low) / size.value
    else:
        ratio = (size.high - size.value) / max(least - size.value, least / 2)
    times = float(f"{max(2, ceil(ratio**2)):.2g}")
    what, advice = f"the {sizes.sentences:,} {units(sizes.grouped)} that were evaluated", []
    if deciding.condition == "swap":
        what = "as many labelled words or texts to fit on"
        advice += ["Raise --data.max_train_tokens."] * bool(sizes.capped)
        advice += [held(evidence, "Only those with a value of {} count. Give the rest one.")] * bool(sizes.lack_held)
    else:
        what += (
            f", and {times:,.0f} times their {sizes.words:,} different words,"
            if (sizes.words or 0) >= LEAST_WORDS
            else ""
        )
        advice += ["Raise --data.max_eval_tokens."] * bool(sizes.partly_evaluated)
    opening = f"That neither shows nor rules out the smallest effect of interest, {least:.2g}."
    return " ".join([opening, f"About {times:,.0f} times {what} would decide.", *advice])
