"""The words for conditions, tasks and verdicts, shared by every output."""

from collections.abc import Collection, Iterable
from pathlib import PureWindowsPath

from lightning_amnesic.models.sites import Site
from lightning_amnesic.reporting.text import capitalised, percent, plural, sentences
from lightning_amnesic.stats.explanations import in_words, outcome_of_edit, place
from lightning_amnesic.stats.ranking import ranking
from lightning_amnesic.stored.results import (
    Condition,
    Contrast,
    Effect,
    Erasure,
    Finding,
    Findings,
    LabelsResult,
    LayersResult,
    Result,
    RunResult,
    ScanResult,
    SiteName,
    Study,
    Verdict,
    place_of,
)

# In the order shown: each condition's name, and what it does.
CONDITIONS = {
    "vanilla": ("Vanilla", "the unedited model"),
    "counterfactual": ("Counterfactual", "the model on the changed text"),
    "counterfactual_rand": ("Counterfactual Rand", "the same words drawn again from their own class"),
    "patch": ("Patch", "the edited vectors taken whole from the changed text"),
    "patch_rand": ("Patch Rand", "a patch from Counterfactual Rand's text"),
    "amnesic": ("Amnesic", "the property erased"),
    "rand": ("Rand", "as many random directions removed"),
    "matched": ("Matched", "as many random directions removed, holding the same variance"),
    "matched_move": ("Matched move", "each edited vector moved as far as erasure moves it, in a random direction"),
    "dropout": ("Dropout", "as many random coordinates removed"),
    "leace": ("LEACE", "the property erased with the least change"),
    "held": ("Held", "the property erased with the least change, while the held variables stay as they are"),
    "held_rand": ("Held Rand", "Rand for held erasure, sparing the held directions"),
    "held_matched": ("Held Matched", "Matched for held erasure, sparing the held directions"),
    "held_matched_move": ("Held Matched move", "Matched move for held erasure, sparing the held directions"),
    "held_dropout": ("Held Dropout", "Dropout for held erasure, sparing the held directions"),
    "swap": ("Swap", "each edited vector moved to another value of the property"),
    "swap_rand": ("Swap Rand", "a random move of the same length"),
    "swap_total": ("Swap in all", "the swap when the gold answer is not held fixed"),
    "placebo": ("Placebo", "the edit that decides the verdict, for a made-up property"),
    "control_task": ("Control task", "a fixed random label for each word type erased"),
    "selectivity": ("Selectivity", "erased, then fine-tuned with the label given back"),
    "selectivity_withheld": ("Selectivity, no label", "the same fine-tuning with the label withheld"),
    "selectivity_unerased": ("Selectivity, unerased", "the same fine-tuning with nothing erased"),
    "mnestic": ("Mnestic", "only the property's directions kept"),
    "mnestic_rand": ("Mnestic Rand", "only as many random directions kept"),
    "scrubbed": ("Scrubbed", "the property erased at every layer"),
    "scrubbed_rand": ("Scrubbed Rand", "random directions removed at every layer"),
}

MEASURE_HEADINGS = {"ndcg": "nDCG@10", "mrr": "MRR@10"}

DEMONSTRATION = "Demonstration: a language model wrote and labelled this small sample, so do not cite these figures."
LIMIT = (
    "A verdict covers only what a linear map removes at the site erased. The model may hold the property in another "
    "form, and erasure also removes what is correlated with it and not held."
)
_LIMIT_OF_A_PATCH = (
    "A verdict covers the changes that were made to these texts, as far as they pass through the edited vectors. "
    "Whatever else those changes alter is put down to the property."
)
INTERVALS = "CI: 95% interval, no narrower than a paired bootstrap's over sentences, or over groups if there are any."
ESTIMATES = (
    "An estimate is the gradient times the change in the vectors. It only chose the cells to measure, and can be off "
    "by half or more."
)
LEFT = "Left: how much a new probe recovers after erasure, as a percentage of what it could before."
NOT_READ = "This is one of the paper's measures, and the verdict does not read it."

# Each method's name, and what to add to it if it kept the mean. LEACE always does, so it needs nothing.
_METHODS = {"inlp": ("INLP", ["mean kept"]), "leace": ("LEACE", []), "mean": ("mean projection", ["mean kept"])}
_PROPERTIES = {
    "c-pos": "part of speech",
    "upos": "part of speech",
    "f-pos": "fine part of speech",
    "dep": "dependency relations",
    "ner": "entity types",
}
_STOPS = {
    "majority": "its probe did no better than the commonest label",
    "loss": "its probe's loss was no better than guessing",
    "no rank left": "no direction was left",
    "stall": "it stalled",
    "cap": "it reached its cap",
    "fixed rounds": "its fixed rounds were done",
}


def limit(result: Result) -> str:
    findings = findings_by_name(result).values()
    return _LIMIT_OF_A_PATCH if any(each.verdict.basis == "counterfactual" for each in findings) else LIMIT


def borrowed_caption(findings: Iterable[Finding]) -> str:
    places = ", ".join(dict.fromkeys(str(finding.edit_at) for finding in findings if finding.borrowed))
    return places and f"At {places}, the swap's and the eraser's directions are borrowed from other words."


def intervals_caption(*studies: Study) -> str:
    pooled = [bool(study.seeds) for study in studies]
    covers = "It also covers the seeds." if all(pooled) else "For a pooled result it also covers the seeds."
    return sentences(INTERVALS, covers if any(pooled) else "")


def correction(findings: Collection[Finding]) -> str:
    if tests := max((each.deciding.tests or 0 for each in findings if each.deciding), default=0):
        return f"The intervals and the verdicts are corrected for {tests:,} comparisons."
    return "The 95% intervals are not corrected for their number." * (len(findings) > 1)


def counted_verdicts(finding: Finding) -> str:
    """How many seeds gave each verdict, for a finding that is pooled over seeds."""
    return ", ".join(f"{count} {outcome}" for outcome, count in (finding.verdicts or {}).items())


def condition_name(key: str) -> str:
    return CONDITIONS[key][0] if key in CONDITIONS else key


def in_order(keys: Iterable[str]) -> list[str]:
    """The distinct conditions in the order of `CONDITIONS`, followed by any others."""
    present = dict.fromkeys(keys)
    return [key for key in CONDITIONS if key in present] + [key for key in present if key not in CONDITIONS]


def glossary(findings: Iterable[Finding]) -> str:
    conditions: dict[str, Condition] = {
        key: condition for finding in findings for key, condition in finding.conditions.items()
    }
    about = {key: CONDITIONS[key][1] if key in CONDITIONS else conditions[key].about for key in in_order(conditions)}
    return sentences(*(f"{condition_name(key)}: {text}." for key, text in about.items() if text))


def effect_name(effect: Effect) -> str:
    return f"{condition_name(effect.first)} minus {condition_name(effect.second)}"


def controls_of(findings: Iterable[Finding]) -> list[str]:
    """The conditions that amnesic is compared with: the controls that were run, or else vanilla."""
    keys = in_order(
        key for finding in findings for key, effect in finding.effects.items() if effect.second == "amnesic"
    )
    return [key for key in keys if key != "vanilla"] or keys


def control_effects(findings: Collection[Finding]) -> list[str]:
    """The keys of the random controls' effects, the swap's first."""
    effects = [(key, effect) for finding in findings for key, effect in finding.effects.items()]
    swap = ["swap_rand"] if any(key == "swap_rand" for key, _ in effects) else []
    held_controls = in_order(key for key, effect in effects if effect.second == "held")
    return swap + (held_controls or controls_of(findings))


def findings_by_name(result: Result) -> dict[str, Finding]:
    """A study's findings, by property, label or layer."""
    if isinstance(result, LabelsResult):
        return result.labels
    if isinstance(result, ScanResult):
        return {entry.property: result.properties[entry.property] for entry in result.ranking}
    if isinstance(result, LayersResult):
        if len(positions(result)) > 1:
            return {f"{finding.layer} at {finding.edit_at}": finding for finding in result.layers}
        return {str(finding.layer): finding for finding in result.layers}
    return {result.property: result}


def positions(result: Result) -> list[str]:
    """The positions that a layer-by-position map edits. Empty for any other study."""
    if not isinstance(result, LayersResult) or not result.settings.get("positions"):
        return []
    return list(dict.fromkeys(str(cell.edit_at) for cell in (*(result.estimates or ()), *result.layers)))


def maps_parts(result: Result) -> bool:
    return isinstance(result, LayersResult) and bool(result.settings.get("parts"))


def is_ranked(result: Result) -> bool:
    """Whether its findings are shown by the size of their effects."""
    return isinstance(result, ScanResult) or maps_parts(result)


def layers(result: LayersResult) -> list[SiteName]:
    return list(dict.fromkeys(finding.layer for finding in result.layers))


def finding_kind(result: Findings) -> str:
    """What each of the study's findings is about. A "place" is a layer and a position."""
    if is_ranked(result):
        return "cell" if maps_parts(result) else "property"
    return "label" if isinstance(result, LabelsResult) else "place" if len(positions(result)) > 1 else "layer"


def position_setting(result: Result, flag: str) -> str:
    """The value of `--data.edit_at` or `--data.score_at`, or "" if it is the default."""
    position = result.settings.get(f"data.{flag}", "labelled")
    return "" if position == "labelled" else position


def probe_measure(findings: Iterable[Finding]) -> str:
    return " or ".join(dict.fromkeys(each.probe.measure or "accuracy" for each in findings if each.probe))


def score_heading(study: Study) -> str:
    return study.terms.heading


def measure(study: Study) -> str:
    return study.terms.measure


def masking(study: Study) -> str:
    return "masked" if study.masked else study.terms.unmasked


def eraser(erasure: Erasure) -> str:
    name, mean_note = _METHODS.get(erasure.method, (erasure.method, ["mean kept"]))
    details = [erasure.probe.rpartition(".")[2]] if erasure.probe else []
    details += mean_note if erasure.keep_mean else []
    return f"{name} ({', '.join(details)})" if details else name


def erasers(result: Result) -> str:
    return ", ".join(dict.fromkeys(eraser(x.erasure) for x in findings_by_name(result).values() if x.erasure))


def short_name(path: str) -> str:
    """The last part of a hub name or a path, with either kind of slash."""
    return PureWindowsPath(path).name or path


def question(result: Result) -> str:
    model, aim = short_name(result.backbone), result.terms.aim
    if isinstance(result, LabelsResult):
        return f"Which {result.property} labels does {model} use {aim}?"
    if isinstance(result, ScanResult):
        return f"Which properties does {model} use {aim}?"
    opening = "Does"
    if isinstance(result, LayersResult):
        opening = "Where does" if positions(result) or maps_parts(result) else "At which layers does"
    name = f"{_PROPERTIES[result.property]} ({result.property})" if result.property in _PROPERTIES else result.property
    return f"{opening} {model} use {name} {aim}?"


def counted_units(result: Result) -> dict[str, str]:
    """What the training and evaluation sizes in `result.tokens` count, such as tokens or texts."""
    unit = result.terms.unit
    at_head = not isinstance(result, LayersResult) and Site.parse(result.layer).is_head
    # At a text classifier's head, there is one vector for each text.
    return {"training": unit if at_head and unit == "texts" else "tokens", "evaluation": unit}


def setup(result: Result) -> str:
    erased_at = "" if isinstance(result, LayersResult) else f" at {Site.parse(result.layer).in_words}"
    training_unit, evaluation_unit = counted_units(result).values()
    training = "training" if training_unit == evaluation_unit == "tokens" else f"training {training_unit}"
    sizes = f"{result.tokens.train:,} {training} and {result.tokens.eval:,} evaluation {evaluation_unit}"
    sizes = sizes if result.tokens.train else f"{result.tokens.eval:,} {evaluation_unit} and no training data"
    deciding = (each.deciding.condition for each in findings_by_name(result).values() if each.deciding)
    edits = erasers(result) or " or ".join(map(condition_name, in_order(deciding)))
    places = [
        f"{verb} at {position}"
        for verb, flag in (("edited", "edit_at"), ("scored", "score_at"))
        if (position := position_setting(result, flag))
    ]
    description = ", ".join(filter(None, [result.corpus, masking(result), sizes, edits + erased_at, *places]))
    return f"{description}. Figures are means over {len(result.seeds)} seeds." if result.seeds else f"{description}."


def verdict(decision: Verdict) -> str:
    if decision.reason:
        return f"{decision.outcome} ({decision.reason})"
    return f"{decision.outcome} beyond {in_words(decision.beyond)}" if decision.beyond else decision.outcome


def log_odds_heading(finding: Finding) -> str:
    return "Score shift" if finding.contrast and finding.contrast.score else "Log-odds shift"


def contrasted(contrast: Contrast) -> str:
    return f"the score {contrast.output}".strip() if contrast.score else f"the log-odds of {contrast.output}"


def contrast_caption(finding: Finding) -> str:
    if (contrast := finding.contrast) is None:
        return ""
    where = f" where the label is {contrast.label}, less the mean over labels" if contrast.label else ""
    return f"{log_odds_heading(finding)}: the fall in {contrasted(contrast)}{where}."


def associations(study: Study) -> str:
    shown = [
        f"{variable.name} {variable.strength:.2f}{' (held)' * variable.held}"
        for variable in (study.associations or ())[:4]
    ]
    return f"How strongly {study.property} goes with other columns, from 0 to 1: {', '.join(shown)}." if shown else ""


def erasure_summary(finding: Finding) -> str:
    if (erasure := finding.erasure) is None or (probe := finding.probe) is None:
        return ""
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
    if (audit := finding.audit) is None:
        return "No audit was run, so the erasure is unchecked." * bool(finding.erasure)
    evaluation, held, linear = audit.evaluation, finding.holding and finding.holding.audit, audit.linear
    if linear.before.explained_variance is None:
        scores = (
            f"accuracy goes from {percent(linear.before.accuracy)}% to {percent(linear.after.accuracy)}%, where "
            f"guessing gives {percent(linear.constant.accuracy)}%"
        )
    else:
        before, after = percent(linear.before.explained_variance), percent(linear.after.explained_variance)
        scores = f"explained variance goes from {before}% to {after}%"
    return sentences(
        f"Audit {'passed' if audit.passed else 'failed'}: after erasure, a new probe recovers "
        f"{percent(audit.left, 1)}% of what it could before. On {audit.tokens:,} held-out tokens, its {scores}.",
        f"A probe that is trained on the evaluation data recovers {percent(evaluation.left, 1)}% (95% interval "
        f"{percent(evaluation.left_interval[0], 1)} to {percent(evaluation.left_interval[1], 1)})."
        if evaluation
        else "",
        f"Held erasure {'passed' if held.passed else 'failed'} its own audit, with {percent(held.left, 1)}% recovered."
        if held
        else "",
    )


def headline(result: Result) -> tuple[str, str]:
    """The verdict in a few words, and its explanation in a few sentences."""
    if isinstance(result, RunResult):
        counts = f"Of {len(result.seeds)} seeds: {counted_verdicts(result)}." if result.seeds else ""
        decision = result.verdict
        held = f", with {in_words(decision.beyond)} held fixed" if decision.beyond and not decision.reason else ""
        words = verdict(decision.model_copy(update={"beyond": None}))
        return f"Verdict: {words}{held}", sentences(result.verdict.explanation, counts)
    findings, kind = findings_by_name(result), finding_kind(result)
    used = [name for name, finding in findings.items() if finding.verdict.outcome == "used"]
    ranked = [entry.property for entry in ranking(findings) if entry.effect is not None]
    largest = next((name for name in ranked if name in used), next(iter(ranked), None))
    estimates = result.estimates or () if isinstance(result, LayersResult) else ()
    unmeasured = len(set(map(place_of, estimates)) - set(map(place_of, findings.values())))
    explanation = []
    if largest is not None:
        finding, edit = findings[largest], outcome_of_edit(findings[largest])
        where = f"at {place(finding)}" if isinstance(result, LayersResult) else f"for {largest}"
        explanation += [f"The effect is largest {where}."]
        explanation += [edit if used else finding.verdict.explanation.removeprefix(edit).strip()]
    elif len(reasons := {finding.verdict.explanation for finding in findings.values()}) == 1:
        explanation += reasons
    explanation += [f"The other {unmeasured:,} were only estimated, and have no verdict."] * bool(unmeasured)
    noun = {"property": "properties", "cell": "measured sites" if estimates else "sites"}.get(kind, f"{kind}s")
    at = "at" if isinstance(result, LayersResult) else "for"
    undecided = sum(finding.verdict.outcome == "inconclusive" for finding in findings.values())
    counts = f"used {at} {len(used)} of {len(findings):,} {noun}" + f", and inconclusive {at} {undecided:,}" * bool(
        undecided
    )
    return f"Verdict: {counts}", sentences(*explanation)
