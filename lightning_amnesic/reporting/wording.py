"""The words for conditions, tasks and verdicts, shared by every output."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import PureWindowsPath

from lightning_amnesic.reporting.text import capitalised, percent, percent_interval, plural, sentences
from lightning_amnesic.stored.results import (
    AGREEMENT_TERMS,
    Condition,
    Effect,
    Erasure,
    Finding,
    LabelsResult,
    LayersResult,
    Result,
    RunResult,
    Site,
    Study,
    Terms,
    Verdict,
)

# In the order shown: each condition's name, and what it does.
CONDITIONS = {
    "vanilla": ("Vanilla", "nothing erased"),
    "amnesic": ("Amnesic", "the property erased"),
    "rand": ("Rand", "as many random directions removed"),
    "matched": ("Matched", "as many random directions removed, holding the same variance"),
    "matched_move": ("Matched move", "each edited vector moved as far as erasure moves it, in a random direction"),
    "dropout": ("Dropout", "as many random coordinates removed"),
    "leace": ("LEACE", "the property erased with the least change, as a check on the eraser"),
    "held": ("Held", "the property erased with the least change, while the held variables stay as they are"),
    "held_rand": ("Held Rand", "Rand for held erasure, sparing the held directions"),
    "held_matched": ("Held Matched", "Matched for held erasure, sparing the held directions"),
    "held_matched_move": ("Held Matched move", "Matched move for held erasure, sparing the held directions"),
    "held_dropout": ("Held Dropout", "Dropout for held erasure, sparing the held directions"),
    "swap": ("Swap", "each edited vector moved to another value of the property"),
    "swap_rand": ("Swap Rand", "a random move of the same length"),
    "control_task": ("Control task", "a fixed random label for each word type erased"),
    "selectivity": ("Selectivity", "erased, then fine-tuned with the gold label given back"),
    "selectivity_withheld": ("Selectivity, no label", "the same fine-tuning with the label withheld"),
    "selectivity_unerased": ("Selectivity, unerased", "the same fine-tuning with nothing erased"),
    "mnestic": ("Mnestic", "only the property's directions kept"),
    "mnestic_rand": ("Mnestic Rand", "only as many random directions kept"),
    "scrubbed": ("Scrubbed", "the property erased at every layer"),
    "scrubbed_rand": ("Scrubbed Rand", "random directions removed at every layer"),
}

DEMONSTRATION = "Demonstration: this uses the small, model-labelled sample corpus. Do not cite these figures."
LIMIT = (
    "A verdict covers only what a linear map removes at the site erased. The model may hold the property in another "
    "form, and erasure also removes what is correlated with it and not held."
)
INTERVALS = "CI: 95% interval, no narrower than a paired bootstrap's over sentences, or over groups if there are any."
LEFT = "Left: the share of a linear probe's advantage in loss over the constant predictor that survives erasure."

# Each method's name, and its words for keeping the mean. LEACE has no other way to treat it.
_METHODS = {"inlp": ("INLP", ["mean kept"]), "leace": ("LEACE", []), "mean": ("mean projection", ["mean kept"])}
# Results of release 0.1 do not hold their task's terms.
_TERMS_OF_OLD_RESULTS = {
    "masked-lm": Terms(aim="to predict words", measure="word-prediction accuracy", unmasked="non-masked"),
    "causal-lm": Terms(aim="to predict the next token", measure="next-token accuracy"),
    "sequence-classification": Terms(aim="for its task", measure="task accuracy", unit="texts"),
}
_PLAIN_TERMS = Terms(aim="for its task", measure="task accuracy")
_STOPS = {
    "majority": "its probe fell to the majority",
    "loss": "its probe's loss met the constant predictor's",
    "no rank left": "no rank was left",
    "stall": "it stalled",
    "cap": "it reached its cap",
    "fixed rounds": "its fixed rounds were done",
}


def intervals(*studies: Study) -> str:
    pooled = [bool(study.seeds) for study in studies]
    covers = "It also covers the seeds." if all(pooled) else "For a pooled result it also covers the seeds."
    return sentences(INTERVALS, covers if any(pooled) else "")


def counted_verdicts(finding: Finding) -> str:
    """How often each verdict came out, for a pooled finding."""
    return ", ".join(f"{times} {outcome}" for outcome, times in (finding.verdicts or {}).items())


def condition_name(key: str) -> str:
    return CONDITIONS[key][0] if key in CONDITIONS else key


def in_order(keys: Iterable[str]) -> list[str]:
    """The distinct conditions in the order shown, any that this release does not know last."""
    present = dict.fromkeys(keys)
    return [key for key in CONDITIONS if key in present] + [key for key in present if key not in CONDITIONS]


def glossary(parts: Iterable[Finding]) -> str:
    conditions: dict[str, Condition] = {key: each for finding in parts for key, each in finding.conditions.items()}
    about = {key: CONDITIONS[key][1] if key in CONDITIONS else conditions[key].about for key in in_order(conditions)}
    return sentences(*(f"{condition_name(key)}: {text}." for key, text in about.items() if text))


def effect_name(effect: Effect) -> str:
    return f"{condition_name(effect.first)} minus {condition_name(effect.second)}"


def controls_of(parts: Iterable[Finding]) -> list[str]:
    """The conditions that amnesic is set against: the controls that were run, or else vanilla."""
    keys = in_order(key for finding in parts for key, effect in finding.effects.items() if effect.second == "amnesic")
    return [key for key in keys if key != "vanilla"] or keys


def comparisons(parts: Collection[Finding]) -> list[str]:
    """The effects that a verdict reads, the swap's first."""
    held = in_order(key for finding in parts for key, effect in finding.effects.items() if effect.second == "held")
    return [*{"swap_rand" for finding in parts if "swap_rand" in finding.effects}, *(held or controls_of(parts))]


def findings(result: Result) -> dict[str, Finding]:
    """A study's findings, by property, label or layer."""
    if isinstance(result, LabelsResult):
        return result.labels
    if isinstance(result, LayersResult):
        several = len(positions(result)) > 1
        return {f"{each.layer}{f' at {each.edit_at}' * several}": each for each in result.layers}
    return {result.property: result}


def positions(result: Result) -> list[str]:
    """The rows of a map; none for any other study."""
    if not isinstance(result, LayersResult) or not result.settings.get("positions"):
        return []
    return list(dict.fromkeys(str(finding.edit_at) for finding in result.layers))


def layers(result: LayersResult) -> list[Site]:
    return list(dict.fromkeys(finding.layer for finding in result.layers))


def unit(result: LabelsResult | LayersResult) -> str:
    return "label" if isinstance(result, LabelsResult) else "place" if len(positions(result)) > 1 else "layer"


def where(result: Result, flag: str) -> str:
    """A setting of positions, if it is not the default."""
    position = result.settings.get(f"data.{flag}", "labelled")
    return "" if position == "labelled" else position


def terms(study: Study) -> Terms:
    old = _TERMS_OF_OLD_RESULTS.get(study.task, _PLAIN_TERMS)
    return study.terms or old.model_copy(update={"agreement": AGREEMENT_TERMS}.get(study.scored_on))


def probe_measure(parts: Iterable[Finding]) -> str:
    return " or ".join(dict.fromkeys(finding.probe.measure or "accuracy" for finding in parts))


def score(study: Study) -> str:
    return terms(study).heading


def measure(study: Study) -> str:
    return terms(study).measure


def masking(study: Study) -> str:
    return "masked" if study.masked else terms(study).unmasked


def site(layer: Site) -> str:
    return "the head" if layer == "head" else f"layer {layer}"


def eraser(erasure: Erasure) -> str:
    name, kept = _METHODS.get(erasure.method, (erasure.method, ["mean kept"]))
    details = [erasure.probe.rpartition(".")[2]] if erasure.probe else []
    details += kept if erasure.keep_mean else []
    return f"{name} ({', '.join(details)})" if details else name


def erasers(result: Result) -> str:
    return ", ".join(dict.fromkeys(eraser(finding.erasure) for finding in findings(result).values()))


def short_name(path: str) -> str:
    """The last part of a hub name or a path, with either kind of slash."""
    return PureWindowsPath(path).name or path


def question(result: Result) -> str:
    aim = terms(result).aim
    model = short_name(result.backbone)
    if isinstance(result, LabelsResult):
        return f"Which {result.property} labels does {model} use {aim}?"
    asking = (
        "Where does" if positions(result) else "At which layers does" if isinstance(result, LayersResult) else "Does"
    )
    return f"{asking} {model} use {result.property} {aim}?"


def units(result: Result) -> dict[str, str]:
    """What a result's counts of tokens count."""
    scored = terms(result).unit
    pooled = getattr(result, "layer", None) == "head" and scored == "texts"
    return {"training": scored if pooled else "tokens", "evaluation": scored}


def setup(result: Result) -> str:
    erased_at = "" if isinstance(result, LayersResult) else f" at {site(result.layer)}"
    fitted, scored = units(result).values()
    first = "training" if fitted == scored == "tokens" else f"training {fitted}"
    sizes = f"{result.tokens.train:,} {first} and {result.tokens.eval:,} evaluation {scored}"
    places = [
        f"{verb} at {at}"
        for verb, flag in (("edited", "edit_at"), ("scored", "score_at"))
        if (at := where(result, flag))
    ]
    parts = ", ".join(filter(None, [result.corpus, masking(result), sizes, erasers(result) + erased_at, *places]))
    return f"{parts}. Figures are means over {len(result.seeds)} seeds." if result.seeds else f"{parts}."


def verdict(judged: Verdict) -> str:
    if judged.reason:
        return f"{judged.outcome} ({judged.reason})"
    return f"{judged.outcome} beyond {' and '.join(judged.beyond)}" if judged.beyond else judged.outcome


def log_odds(finding: Finding) -> str:
    """The heading for a finding's `log_odds`."""
    return "Score shift" if finding.contrast and finding.contrast.score else "Log-odds shift"


def contrast(finding: Finding) -> str:
    if (found := finding.contrast) is None:
        return ""
    what = f"the score {found.output}".strip() if found.score else f"the log-odds of {found.output}"
    where = f" where the label is {found.label}, less the mean over labels" if found.label else ""
    return f"{log_odds(finding)}: the fall in {what}{where}."


def associations(study: Study) -> str:
    shown = [f"{each.name} {each.strength:.2f}{' (held)' * each.held}" for each in (study.associations or ())[:4]]
    return f"Association of {study.property}, from 0 to 1, with: {', '.join(shown)}." if shown else ""


def erasure_summary(finding: Finding) -> str:
    erasure, probe = finding.erasure, finding.probe
    stop = _STOPS.get(erasure.stopped)
    erased = plural(finding.classes, "class", "es") if finding.classes else "a number"
    baseline = "" if probe.measure else f" (majority {percent(probe.majority)}%)"
    return sentences(
        f"{capitalised(eraser(erasure))} removed {plural(finding.directions, 'direction')} "
        f"({percent(erasure.variance_removed, 1)}% of the variance) for {erased}.",
        f"It stopped after {plural(erasure.rounds, 'round')}, as {stop}." if stop else "",
        "" if erasure.complete else "Erasure is incomplete.",
        f"Probe {probe_measure([finding])} went from {percent(probe.before)}% to {percent(probe.after)}%{baseline}.",
        f"It moves fitted vectors by {percent(moved.fitted, 0)}% of their length, and edited ones that are unlike them "
        f"by {percent(moved.elsewhere, 0)}%."
        if (moved := finding.movement)
        else "",
    )


def audit_summary(finding: Finding) -> str:
    if finding.audit is None:
        return "No audit was run, so the erasure is unchecked."
    there, held = finding.audit.evaluation, finding.holding and finding.holding.audit
    audit, linear = finding.audit, finding.audit.linear
    if linear.before.explained_variance is None:
        scores = (
            f"scores {percent(linear.before.accuracy)}% before erasure and {percent(linear.after.accuracy)}% after "
            f"(constant predictor {percent(linear.constant.accuracy)}%)"
        )
    else:
        scores = (
            f"explains {percent(linear.before.explained_variance)}% of the property's variance before erasure and "
            f"{percent(linear.after.explained_variance)}% after"
        )
    return sentences(
        f"Audit {'passed' if audit.passed else 'failed'}: on {audit.tokens:,} held-out tokens, a converged linear "
        f"probe {scores}. Of the linear advantage in loss, {percent(audit.left, 1)}% is left.",
        f"Within the evaluation data, {percent(there.left, 1)}% is {percent_interval(there.left_interval)}."
        if there
        else "",
        f"Held erasure {'passed' if held.passed else 'failed'} its own, with {percent(held.left, 1)}% left."
        if held
        else "",
    )


def _by_position(outcome: str, parts: Sequence[Finding]) -> str:
    found = {each.edit_at: [str(other.layer) for other in parts if other.edit_at == each.edit_at] for each in parts}
    places = (f"{at} at layer{'s' * (len(at_layers) > 1)} {', '.join(at_layers)}" for at, at_layers in found.items())
    return f"{capitalised(outcome)}: {'; '.join(places)}."


def headline(result: Result) -> tuple[str, str]:
    """The finding in a few words, and in full sentences."""
    if isinstance(result, RunResult):
        counts = f"Of {len(result.seeds)} seeds: {counted_verdicts(result)}." if result.seeds else ""
        return f"Verdict: {verdict(result.verdict)}", sentences(result.verdict.explanation, counts)
    parts = findings(result)
    groups: dict[str, list[str]] = {}
    for name, finding in parts.items():
        groups.setdefault(verdict(finding.verdict), []).append(name)
    order = sorted(groups, key=lambda outcome: not outcome.startswith("used"))
    listed = [
        f"{capitalised(outcome)}: {', '.join(names[:15])}{f' and {len(names) - 15} more' if names[15:] else ''}."
        for outcome in order
        for names in [groups[outcome]]
    ]
    if len(positions(result)) > 1:
        listed = [_by_position(outcome, [parts[name] for name in groups[outcome]]) for outcome in order]
    for key in comparisons(parts.values())[:1]:
        effects = {name: finding.effects[key] for name, finding in parts.items() if key in finding.effects}
        name, effect = max(effects.items(), key=lambda item: item[1].accuracy)
        listed.append(
            f"{effect_name(effect)} is largest for {unit(result).replace('place', 'layer')} {name}: "
            f"{percent(effect.accuracy)} points {percent_interval(effect.accuracy_interval)}."
        )
    used = sum(finding.verdict.outcome == "used" for finding in parts.values())
    share = f"{used} of {plural(len(parts), unit(result))}"
    return f"Verdict: used {'at' if isinstance(result, LayersResult) else 'for'} {share}", sentences(*listed)
