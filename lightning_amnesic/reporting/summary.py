"""The one small table of a study, in plain words. The terminal, a notebook and the report open with it."""

from collections.abc import Iterable, Iterator, Mapping

from lightning_amnesic.models.sites import Site
from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.position_map import OUT_OF_REACH, findings_by_position
from lightning_amnesic.reporting.replies import score_words
from lightning_amnesic.reporting.subgroup_tables import subgroup_column
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import capitalised, interval, number, percent, plural, sentences, uncapitalised
from lightning_amnesic.stats.explanations import from_to, held, in_words, place
from lightning_amnesic.stats.measures import LOG_LIKELIHOOD, LOG_ODDS
from lightning_amnesic.stats.ranking import ranking
from lightning_amnesic.stored.results import Finding, LayersResult, Result, RunResult, ScanResult, findings_of

_MOST_ROWS = 24
_MOST_RANKED = 12
_BEYOND = "Effect beyond the placebo"
_INTERVAL = "95% interval"
_EDITS = {
    "patch": "the site's vectors are replaced by those of the changed text",
    "swap": "the property is swapped for another value inside the model",
}


def described(finding: Finding, key: str) -> str:
    """A condition in words."""
    name, condition = finding.erased or getattr(finding, "property", "The property"), finding.conditions.get(key)
    directions = plural(condition.directions or 0, "direction") if condition else ""
    eraser = f" by {wording.eraser(finding.erasure)}, {directions}" if finding.erasure else ""
    words = {
        "vanilla": "Nothing changed",
        "counterfactual": f"{name} changed in the text",
        "patch": "Only the site's vectors changed (patch)",
        "swap": "Only the property's direction changed (swap)" if "patch" in finding.conditions else f"{name} swapped",
        "swap_total": f"{name} swapped, in total",
        "amnesic": f"{name} erased{eraser * (key != deciding.condition(finding))}",
        "leace": f"{name} erased" + " by LEACE" * (key != deciding.condition(finding)),
        "held": f"{name} erased",
        "rand": directions.replace(" ", " random ", 1) + " removed",
        "placebo": "A made-up property (placebo)",
    }
    if key in words:
        holds = key in ("held", "swap") and "patch" not in finding.conditions
        return words[key] + held(finding, ", {} held fixed") * holds
    about = wording.CONDITIONS[key][1] if key in wording.CONDITIONS else finding.conditions[key].about
    return capitalised(about or key)


def _digits(findings: Mapping[str, Finding]) -> int:
    """Enough to show the smallest effect of interest."""
    least = min(each.verdict.smallest_effect or 0.1 for each in findings.values())
    return 2 if least >= 0.05 else 3 if least >= 0.005 else 5


def _cells(harm: deciding.Harm | None, digits: int, sign: int = 1) -> dict[str, str]:
    value, bounds = harm or (None, None)
    return {
        "Effect": number(value and sign * value, digits),
        _INTERVAL: interval(bounds and (min(sign * x for x in bounds), max(sign * x for x in bounds)), digits),
    }


def _measure_note(result: Result, finding: Finding) -> str:
    if deciding.measure(finding) == LOG_LIKELIHOOD.name:
        what = "the model's original reply" if result.terms.unit == "replies" else "the right answer"
        return f"The log-likelihood is that of {what}, in nats."
    return "The foil is the wrong answer." * ("foil" in deciding.heading([finding]))


def _run_table(result: RunResult) -> Table:
    decides, sign, verdict = deciding.condition(result), deciding.direction(result), result.verdict
    keys = {"patch": ["counterfactual", "patch", "swap"], "swap": ["swap_total", "swap"]}.get(decides, [decides])
    keys += ["placebo" if result.deciding else "rand"]
    heading, digits, records = deciding.heading([result], sign), _digits({"": result}), []
    by_erasure = decides not in _EDITS
    for key in ["vanilla"] * by_erasure + [key for key in keys if deciding.harm(result, key)]:
        record = {"Condition": described(result, key) + " *" * (key in (decides, "placebo") and bool(result.deciding))}
        record |= _cells(deciding.harm(result, key), digits, sign)
        if by_erasure and key in result.conditions:
            record[f"{wording.score_heading(result)} (%)"] = percent(result.conditions[key].accuracy, 1)
        elif key in ("counterfactual", "patch") and result.contrast and not result.contrast.score:
            record["Flipped (%)"] = percent(result.conditions[key].changed, 1)
        records.append(record)
    flips = "Flipped is the share of answers that change." * any("Flipped (%)" in x for x in records)
    total = "The total does not hold the gold answer fixed." * ("swap_total" in result.conditions.keys() & keys)
    caption = sentences(total, _label_note([result]), _measure_note(result, result), flips)
    if verdict.effect is not None and result.placebo:
        records.append({"Condition": _BEYOND} | _cells((verdict.effect, verdict.effect_interval), digits))
        caption = sentences(
            "The last row is the difference between the two marked *"
            + (", with a negative placebo taken as 0." if sign * (result.placebo.effect or 0) < 0 else "."),
            f'"Used" needs it to be at least {verdict.smallest_effect:.2g}, with an interval above 0.',
            caption,
        )
    return Table.of(f"Effect: the {uncapitalised(heading)}", records, caption)


def _verdict(finding: Finding) -> str:
    twins = finding.deciding and finding.deciding.twins
    text = wording.verdict(finding.verdict.model_copy(update={"beyond": None}))
    return f"{text}; not told apart from {in_words(twins)}" if twins else text


def _effect_note(findings: Mapping[str, Finding], sign: int = 1) -> str:
    """What the column of effects holds, for each kind of finding among these."""
    kinds: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings.values():
        if deciding.harm(finding, deciding.condition(finding)):
            edit = _EDITS.get(deciding.condition(finding), "the property is erased")
            kinds.setdefault((deciding.measure(finding), edit), []).append(finding)
    effects = [f"the {uncapitalised(deciding.heading(own, sign))} when {edit}" for (_, edit), own in kinds.items()]
    return f"The effect is {', or '.join(effects)}." if effects else ""


def _label_note(findings: Iterable[Finding]) -> str:
    """A shift is named after one label, but it is measured on the texts of all."""
    shifts = [x.contrast for x in findings if deciding.measure(x) == LOG_ODDS.name and x.contrast and x.contrast.label]
    if all(each.opposite for each in shifts):
        return "Effects are averaged over both directions of the change." * bool(shifts)
    return "A push that all labels get alike does not count, and an interval's top allows for every label and answer."


def findings_table(findings: Mapping[str, Finding], kind: str, most: int) -> Table:
    """A row for each finding, in their order. `kind` is the first column's heading."""
    digits, sign, records = _digits(findings), deciding.largest_direction(findings.values()), []
    for name, finding in list(findings.items())[:most]:
        contrast, verdict = finding.contrast if deciding.measure(finding) == LOG_ODDS.name else None, finding.verdict
        own, total = (deciding.harm(finding, key) for key in (deciding.condition(finding), "swap_total"))
        records.append(
            {kind: name, "From": contrast.label if contrast else "", "Answer": contrast.output if contrast else ""}
            | {"Total": number(total and sign * total[0], digits), "Effect": number(own and sign * own[0], digits)}
            | {
                "Size beyond placebo": number(verdict.effect, digits),
                _INTERVAL: interval(verdict.effect_interval, digits),
            }
            | {"Verdict": _verdict(finding), "Seeds": wording.counted_verdicts(finding)}
        )
    table, every = Table.of("", records), findings.values()
    values, answers = ({record[name] for record in records} - {""} for name in ("From", "Answer"))
    shared = ["From"] * (len(values) == 1 or kind == "Label") + ["Answer"] * (len(answers) == 1)
    table = table.select(name for name in table.columns if name not in shared)
    changes = {from_to(each.contrast) for each in every if each.contrast} - {""}
    least = {f"{each.verdict.smallest_effect:.2g}" for each in every if each.verdict.effect is not None}
    table.caption = sentences(
        _effect_note(findings, sign),
        f"The change is {changes.pop()}." if len(changes) == 1 == len(values) and kind != "Label" else "",
        "From is the label that is changed to another." * ("From" in table.columns),
        _label_note(every),
        "A negative effect goes the other way." * any(record["Effect"].startswith("-") for record in records),
        "The effect holds the gold answer fixed, and Total does not." * ("Total" in table.columns),
        "Size beyond placebo has no sign, and takes off a made-up property's effect. Its interval also allows for the "
        f'range of those. "Used" needs at least {" or ".join(sorted(least))} there, with an interval above 0.'
        * bool(least),
        wording.correction(every) if any(each.deciding and each.deciding.tests for each in every) else "",
        f"The report has {plural(len(findings) - most, 'smaller effect')}." * (len(findings) > most),
        "The report says what would decide each inconclusive row."
        * any(each.verdict.outcome == "inconclusive" for each in every),
    )
    return table


def subgroup_table(result: RunResult) -> Table:
    """The effect in each subgroup of `--data.by`, and how the unedited model treats it."""
    sign, digits, records = deciding.direction(result), _digits({"": result}), []
    for value, subgroup in list((result.by or {}).items())[:_MOST_ROWS]:
        record = {"Subgroup": value, "Texts": str(subgroup.sentences)}
        record |= _cells(deciding.harm(result, deciding.condition(result), subgroup), digits, sign)
        if result.scored_on != "agreement":
            record[f"Unedited {result.terms.heading.lower()} (%)"] = percent(subgroup.conditions["vanilla"].accuracy, 1)
        if len(rates := subgroup.positive_rate or {}) == 1:
            record |= {f"Given {name} (%)": percent(rate["vanilla"].rate, 1) for name, rate in rates.items()}
        records.append(record)
    lacking = any(not record["Effect"] for record in records)
    caption = sentences(
        f"An effect needs ten texts for each value of {result.property} in the subgroup." * lacking,
        f"The report has more on all {len(result.by or ())}.",
    )
    return Table.of(f"Subgroups by {subgroup_column(result)}", records, caption)


def steering_table(result: RunResult) -> Table | None:
    if not (doses := result.steering):
        return None
    records = [
        {"Strength": f"{each.strength:g}", "Score": number(each.score, 2), _INTERVAL: interval(each.score_interval, 2)}
        | {"Random direction": number(each.random_score, 2), "Fluency": number(each.fluency, 2)}
        for each in doses
    ]
    caption = (
        f"The score is the {uncapitalised(score_words(doses, result))}, also given for a random direction of the same "
        "length. Fluency is a token's mean log-probability, and falls if the text breaks."
    )
    return Table.of(f'Steering toward "{doses[0].toward}"', records, caption)


def _position_table(result: LayersResult) -> Table:
    findings = wording.findings_by_name(result)
    sign = deciding.largest_direction(result.layers)
    records = [{"Layer": str(layer)} for layer in wording.layers(result)]
    for position, own in findings_by_position(result).items():
        for record, finding in zip(records, own, strict=True):
            harm = deciding.harm(finding, deciding.condition(finding))
            mark = {"used": "* ", "inconclusive": "? "}.get(finding.verdict.outcome, "")
            record[f"At {position}"] = mark + number(sign * harm[0], _digits(findings)) if harm else OUT_OF_REACH
    caption = sentences(
        _effect_note(findings, sign),
        _measure_note(result, result.layers[0]),
        'Each column is a position in the text. * marks the verdict "used", and ? an inconclusive one.',
        '"scored" is the position whose output is read.' * ("scored" in wording.positions(result)),
        f"{OUT_OF_REACH}: an edit there cannot change the answer." * any(x.reached == 0 for x in result.layers),
        wording.borrowed_caption(result.layers),
    )
    return Table.of("", records, caption)


def summary_table(result: Result) -> Table:
    if isinstance(result, RunResult):
        return _run_table(result)
    findings = wording.findings_by_name(result)
    # Any that are used come first, so that a table which is cut short has them.
    order = sorted(ranking(findings), key=lambda entry: entry.verdict.outcome != "used")
    largest = {entry.property: findings[entry.property] for entry in order}
    if wording.maps_parts(result):
        table = findings_table(largest, "Site", _MOST_RANKED)
        head = next((Site.parse(x.layer) for x in largest.values() if Site.parse(x.layer).kind == "heads"), None)
        example = f"{head} is head {head.attention_head} of block {head.layer}, counting from 0." if head else ""
        table.caption = sentences(example, table.caption or "")
        return table
    if isinstance(result, LayersResult) and len(wording.positions(result)) > 1:
        return _position_table(result)
    if isinstance(result, LayersResult | ScanResult):
        return findings_table(findings, capitalised(wording.finding_kind(result)), len(findings))
    return findings_table(largest, "Label", _MOST_RANKED)


def setting(result: Result) -> str:
    """What was evaluated, and where it was edited."""
    unit = "masked " * result.masked + result.terms.unit
    data = f"Evaluated on {result.tokens.eval:,} {unit} of {wording.short_name(result.corpus)}"
    data += f", as the mean over {len(result.seeds)} seeds" if result.seeds else ""
    if isinstance(result, LayersResult):
        return f"{data}." + " Layer 0 is the embeddings." * (not wording.maps_parts(result))
    site = Site.parse(result.layer)
    where = place(result) if isinstance(result, RunResult) else site.in_words
    return f"{data}. The site of the edits is {where}{', which holds the final vectors' * site.is_head}."


def remarks(result: Result) -> Iterator[str]:
    """What a reader of the summary alone must not miss."""
    if isinstance(result, RunResult) and result.audit and not result.audit.passed:
        yield (
            "The new eraser that this study fitted is incomplete: a probe recovers "
            f"{percent(result.audit.left, 0)}% of what it could before. The verdict does not need a complete one, but "
            "fit on more data before you use it yourself."
        )
    if not isinstance(result, RunResult) and any(each.by for each in findings_of(result).values()):
        yield "For the subgroups, open the report or add --verbose."
    if result.demonstration:
        yield wording.DEMONSTRATION
