"""A verdict in two or three plain sentences: what the edit did, what follows from it, and what that assumes."""

from collections.abc import Sequence
from math import ceil

from lightning_amnesic.data.positions import ALL, LAST, SCORED
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stats.effects import Size, effect
from lightning_amnesic.stats.log_odds import LEAST_WORDS
from lightning_amnesic.stats.measures import LOG_ODDS, MEASURES
from lightning_amnesic.stored.results import Contrast, Estimate, Evidence

_MOST_NAMED = 4


def number(value: float) -> str:
    return f"{value:z,.2f}" if abs(value) >= 0.1 or abs(value) < 1e-6 else f"{value:#.2g}"


def units(grouped: bool) -> str:
    return "pairs or groups of texts" if grouped else "texts"


def in_words(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{names[0]} and {len(names) - 1} other columns"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def held(evidence: Evidence, phrase: str) -> str:
    """A phrase with the held variables' names in place of its braces, or nothing if there are none."""
    return phrase.format(in_words(evidence.holding.names)) if evidence.holding else ""


def place(cell: Evidence | Estimate) -> str:
    site = Site.parse(cell.layer).in_words
    where = {ALL: "all positions", SCORED: "the positions that predict the output", LAST: "the last word"}
    return f"{site}, at {where.get(cell.edit_at, f'the {cell.edit_at} position')}" if cell.edit_at else site


def measured_in(evidence: Evidence, measure: str) -> str:
    """Such as "the log-odds of POSITIVE"."""
    if measure != LOG_ODDS.name or not (contrast := evidence.contrast):
        return MEASURES[measure].words
    return f"the score {contrast.output}".strip() if contrast.score else f"the log-odds of {contrast.output}"


def from_to(contrast: Contrast) -> str:
    other = f'"{contrast.opposite}"' if contrast.opposite else "another label"
    return f'from "{contrast.label}" to {other}' if contrast.label else ""


def outcome_of_edit(evidence: Evidence) -> str:
    """A sentence on what the deciding edit does. For a patch, it starts from the changed text."""
    deciding, contrast, name = evidence.deciding, evidence.contrast, evidence.erased
    assert deciding is not None
    patched, measure = deciding.condition == "patch", MEASURES[deciding.measure]
    own = effect(evidence, deciding.condition, measure.name)
    size = effect(evidence, "counterfactual", measure.name) if patched else own
    change, rest = from_to(contrast) if measure is LOG_ODDS and contrast else "", ""
    if patched:
        edit = f"Changing {name} in the text {change}".strip()
        part = "all" if number(own.value) == number(size.value) else number(own.value * size.sign)
        if not (part == "all" and Site.parse(evidence.layer).is_head):  # there it is no finding
            rest = f", and {part} of that passes through {place(evidence)}"
    else:
        edit = f"Swapping {name} {change or 'to another label'}" if deciding.condition == "swap" else f"Erasing {name}"
        edit += f" at {place(evidence)}" + ", along a direction from other words," * bool(evidence.borrowed)
        rest = held(evidence, ", with {} held fixed")
    moved = evidence.movement if deciding.condition == "swap" else None
    if moved and moved.separated is not None and (present := max(moved.present or 0, 0) * bool(moved.separated)) < 1:
        rest += f", but only {present:.0%} of that counts, since the edited words differ by only that much"
    verb = "lowers" if (size.sign > 0) != measure.is_distance else "raises"
    return f"{edit} {verb} {measured_in(evidence, measure.name)} by {number(abs(size.value))}{rest}."


def _assumed(evidence: Evidence) -> str:
    if evidence.deciding and evidence.deciding.condition == "patch":
        few = evidence.sizes and evidence.sizes.words and evidence.sizes.words < LEAST_WORDS
        return " So few different words were changed that this holds for them alone." if few else ""
    return (
        f" No text was changed, so this assumes that nothing else that the model uses is correlated with "
        f"{evidence.erased}{held(evidence, ', apart from {}')}."
    )


def used(evidence: Evidence) -> str:
    return f"That is clearly more than for a made-up property, or placebo.{_assumed(evidence)}"


def ruled_out(evidence: Evidence, size: Size, least: float) -> str:
    patched = evidence.deciding and evidence.deciding.condition == "patch"
    gold = "" if patched else held(evidence, ", though the model may use it to work out {}")
    return (
        f"Beyond that of a made-up property, or placebo, the effect is at most {number(max(size.high, 0))}, which is "
        f"under the smallest effect of interest, {least:.2g}{gold}.{_assumed(evidence)}"
    )


def not_encoded(evidence: Evidence, top: float) -> str:
    return (
        f"A linear probe can hardly read {evidence.erased} here{held(evidence, ', beyond {}')}: its loss is at most "
        f"{top:.1%} below that of guessing. It may still be encoded non-linearly, or elsewhere."
    )


def inseparable(evidence: Evidence) -> str:
    assert evidence.holding is not None
    return (
        f"In this data {evidence.erased} cannot be separated from {held(evidence, '{}')}, which leaves only "
        f"{evidence.holding.free:.1%} of it unexplained. Add texts where they differ, or erase both with "
        "--data.hold []."
    )


def twinned(evidence: Evidence) -> str:
    assert evidence.deciding is not None
    return (
        f"In this data {evidence.erased} cannot be told apart from {in_words(evidence.deciding.twins or [])}, so the "
        "effect may be that of either. Add texts where they differ, or scan only one of them."
    )


def like_a_placebo(evidence: Evidence) -> str:
    patched = evidence.deciding and evidence.deciding.condition == "patch"
    other = ", or give counterfactuals" if evidence.few_answers else ", or give a choice with --data.foil"
    return (
        "A made-up property of the same words, or placebo, can do as much, and more texts with those words would not "
        f"change that. Label more different words{'' if patched else other}."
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
        advice += ["raise --data.max_train_tokens"] * bool(sizes.capped)
        advice += [held(evidence, "give a value of {} to the texts that lack one")] * bool(sizes.lack_held)
    else:
        what += (
            f", and {times:,.0f} times their {sizes.words:,} different words or pairs of words,"
            if (sizes.words or 0) >= LEAST_WORDS
            else ""
        )
        advice += ["raise --data.max_eval_tokens"] * bool(sizes.partly_evaluated)
    return (
        f"That is too uncertain to show or to rule out an effect of {least:.2g}, the smallest of interest. "
        f"About {times:,.0f} times {what} would decide{', so ' * bool(advice)}{' and '.join(advice)}."
    )
