"""Tables across runs: the seeds of a pooled study, and the difference between two models."""

from collections.abc import Mapping

from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.headings import headings
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import capitalised, interval, number, percent, percent_interval, sentences
from lightning_amnesic.stats.effects import Size
from lightning_amnesic.stored.results import Paired, PairedRow, Result, RunResult, findings_of

_SHARES = ("accuracy", "changed")
_MEASURE_PREFIXES = {"accuracy": "", "changed": "Changed, ", "log_odds": "Shift, "}
_MEASURE_PREFIXES |= {"log_likelihood": "Log-likelihood, "}


def seeds_table(result: Result) -> Table:
    records = [
        ({} if isinstance(result, RunResult) else {capitalised(wording.finding_kind(result)): name})
        | {"Seed": str(repeat.seed)}
        | {
            wording.condition_name(key): percent(repeat.accuracy.get(key))
            for key in ("vanilla", "amnesic", "rand", "held", "swap", "patch")
        }
        | {"Verdict": wording.verdict(repeat.verdict)}
        for name, finding in wording.findings_by_name(result).items()
        for repeat in finding.repeats or ()
    ]
    return Table.of("Each seed", records, f"{capitalised(wording.measure(result))} in percent.")


def _cells(row: PairedRow) -> dict[str, str]:
    format_value, format_interval = (percent, percent_interval) if row.measure in _SHARES else (number, interval)
    conditions = " minus ".join(map(wording.condition_name, filter(None, (row.condition, row.against))))
    return {
        "Quantity": _MEASURE_PREFIXES[row.measure] + conditions,
        "Difference": format_value(row.difference),
        "Difference CI": format_interval(row.difference_interval),
        "First": format_value(row.first),
        "Second": format_value(row.second),
    }


def paired_table(paired: Paired, results: Mapping[str, Result]) -> Table:
    both = {name: results[name] for name in (paired.first, paired.second)}
    run_headings = headings(both)
    first, second = both.values()
    unit = "" if isinstance(first, RunResult) else capitalised(wording.finding_kind(first))
    condition_order = wording.in_order(row.condition for row in paired.differences)
    finding_order = list(dict.fromkeys(row.finding for row in paired.differences))
    measure_order = list(_MEASURE_PREFIXES)
    rows = sorted(
        paired.differences,
        key=lambda row: (
            finding_order.index(row.finding),
            measure_order.index(row.measure),
            bool(row.against),
            condition_order.index(row.condition),
        ),
    )
    records = [{unit: row.finding} | _cells(row) for row in rows]
    has_shifts = any(row.measure == "log_odds" for row in rows)
    caption = sentences(
        f"First: {run_headings.names[0]}. Second: {run_headings.names[1]}.",
        f"{capitalised(wording.measure(first))} in percent, and",
        "differences in points. CI: 95% bootstrap interval, with the same sentences or groups drawn for both models.",
        "It also covers the seeds."
        if first.seeds and second.seeds
        else "A run of one seed adds nothing for its training sample: use --seeds to cover that.",
        f"Only {paired.shared:.0%} of the sentences were evaluated with both." if paired.shared < 0.995 else "",
        "A shift's interval takes the two models as independent, and so is wider." if has_shifts else "",
        "Each model is scored on its own tokens." if first.tokens.eval != second.tokens.eval else "",
        run_headings.caption(),
    )
    return Table.of(f"{first.property}: {run_headings.names[0]} minus {run_headings.names[1]}", records, caption)


def paired_summary(paired: Paired, results: Mapping[str, Result]) -> Table:
    """The difference between the two models in the effect that decided, where that was measured."""
    both = {name: results[name] for name in (paired.first, paired.second)}
    findings, names, records = findings_of(both[paired.first]), headings(both).names, []
    sign = deciding.largest_direction([x for each in both.values() for x in findings_of(each).values()])
    for row in paired.differences:
        finding = findings[row.finding]
        sides = {row.condition, row.against} - {"vanilla", None}
        is_effect = row.measure == "log_odds" or "vanilla" in (row.condition, row.against)
        if is_effect and row.measure == deciding.measure(finding) and sides == {deciding.condition(finding)}:
            scale = (-1 if row.against == "vanilla" else 1) * (100 if row.measure in _SHARES else 1)
            difference = Size(row.difference, *row.difference_interval).times(scale * sign)
            cells = {"Difference": number(difference.value), "95% interval": interval(difference[1:])}
            records.append({"Effect": row.finding or deciding.heading([finding], sign)} | cells)
    caption = "The models differ if the interval leaves out 0. No placebo's effect is taken off."
    return Table.of(f"The effect in {names[0]} minus that in {names[1]}", records, caption)
