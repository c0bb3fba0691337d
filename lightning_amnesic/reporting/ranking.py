"""Properties, runs or a map's cells as a table, the largest effect first."""

from collections.abc import Collection, Mapping

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import capitalised, interval, number, sentences
from lightning_amnesic.stats.explanations import in_words
from lightning_amnesic.stats.measures import LOG_ODDS, MEASURES
from lightning_amnesic.stats.ranking import ranking
from lightning_amnesic.stored.results import Finding, Findings, LayersResult, ScanResult, place_of

IN_ALL, BEYOND_GOLD, TWINS = "In all", "Beyond gold", "Not told apart from"


def measure_words(finding: Finding) -> str:
    """What its effect is measured in, for a heading."""
    name = finding.verdict.measure or LOG_ODDS.name
    if name == LOG_ODDS.name:
        return wording.log_odds_heading(finding)
    change = "Rise" if MEASURES[name].is_distance else "Fall"
    return f"{change} in {MEASURES[name].words}, less a placebo's"


def caption(findings: Collection[Finding]) -> str:
    contrasts = [each.contrast for each in findings if each.contrast and each.verdict.measure == LOG_ODDS.name]
    answers = list(dict.fromkeys(map(wording.contrasted, contrasts)))
    shift = f"the fall in {answers[0] if len(answers) == 1 else 'the log-odds of Answer'}"
    shift += " when Value is changed to another" * any(each.label for each in contrasts)
    erasures = (f"the {measure_words(x).lower()}" for x in findings if x.verdict.measure not in (None, LOG_ODDS.name))
    effects = " or ".join([shift] * bool(contrasts) + list(dict.fromkeys(erasures)))
    return sentences(
        effects and f"The effect is {effects}.",
        f"{IN_ALL} leaves the gold answer free. {BEYOND_GOLD} holds it too, and the verdict reads that."
        * any("swap_total" in each.conditions for each in findings),
        wording.correction(findings),
    )


def ranking_table(findings: Mapping[str, Finding], unit: str) -> Table:
    """`unit` says what each finding is about."""
    entries, records = ranking(findings), []
    total = IN_ALL if any(entry.beyond_gold is not None for entry in entries) else "Effect"
    for entry in entries:
        finding, verdict = findings[entry.property], entry.verdict
        contrast = finding.contrast if entry.measure == LOG_ODDS.name else None
        digits = 2 if contrast else 3
        records.append(
            {
                capitalised(unit): entry.property,
                "Value": contrast.label if contrast else "",
                "Answer": contrast.output if contrast else "",
                "Measure": measure_words(finding) if entry.measure else "",
                total: number(entry.effect, digits),
                f"{total} CI": interval(entry.effect_interval, digits),
                BEYOND_GOLD: number(entry.beyond_gold, digits),
                f"{BEYOND_GOLD} CI": interval(entry.beyond_gold_interval, digits),
                "Basis": verdict.basis or "",
                "Verdict": wording.verdict(verdict.model_copy(update={"beyond": None})),
                TWINS: in_words(entry.twins) if entry.twins else "",
            }
        )
    table = Table.of(f"Each {unit}, the largest effect first", records, caption(findings.values()))
    alike = [name for name in ("Answer", "Measure", "Basis") if len({row[name] for row in records} - {""}) == 1]
    return table.select(name for name in table.columns if name not in alike)


def study_ranking(result: Findings) -> Table:
    return ranking_table(wording.findings_by_name(result), wording.finding_kind(result))


def skipped_table(result: ScanResult) -> Table:
    return Table("Columns that were skipped", ["Column", "Reason"], [[*each] for each in result.skipped.items()])


def estimates_table(result: LayersResult) -> Table:
    measured = set(map(place_of, result.layers))
    records = [
        {"Site": str(each.layer), "Edit at": each.edit_at or "", "Estimate": number(each.estimate)}
        | {"Also measured": "yes" if place_of(each) in measured else "no"}
        for each in sorted(result.estimates or (), key=lambda each: -abs(each.estimate))
    ]
    return Table.of("Estimates by gradient", records, wording.ESTIMATES)
