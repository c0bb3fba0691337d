"""The tables of `--data.by`: each subgroup's conditions and effects, and a classifier's gaps between subgroups."""

from collections.abc import Iterator
from typing import NamedTuple

from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import (
    capitalised,
    count,
    interval,
    number,
    percent,
    percent_interval,
    sentences,
    uncapitalised,
)
from lightning_amnesic.stored.results import Finding, Rate, Result, RunResult, Subgroup

RATE_NAMES = {"positive_rate": "Positive rate", "true_positive_rate": "True-positive rate"}
MAIN_TABLES = ("by", *(f"{field}_gaps" for field in RATE_NAMES))
_SMALL_SUBGROUP_NOTE = "A subgroup of fewer than ten sentences or groups has no intervals."


class Gap(NamedTuple):
    """One rate (`measure`) of the class `label` in the subgroup `value`, with its gap to `against`, by condition."""

    finding_cell: dict[str, str]
    value: str
    against: str | None
    measure: str
    label: str
    rates: dict[str, Rate]


def subgroup_column(result: Result) -> str:
    """The data column that `--data.by` names."""
    return str(result.settings.get("data.by") or "subgroup")


def _subgroups(result: Result) -> Iterator[tuple[dict[str, str], Finding, str, Subgroup]]:
    """Every subgroup of every finding. The first item is a table cell that names the finding, empty for a run."""
    for name, finding in wording.findings_by_name(result).items():
        finding_cell = {} if isinstance(result, RunResult) else {capitalised(wording.finding_kind(result)): name}
        for value, subgroup in (finding.by or {}).items():
            yield finding_cell, finding, value, subgroup


def gaps(result: Result) -> list[Gap]:
    all_gaps = [
        Gap(finding_cell, value, subgroup.against, measure, label, rates)
        for finding_cell, _, value, subgroup in _subgroups(result)
        for field, measure in RATE_NAMES.items()
        for label, rates in (getattr(subgroup, field) or {}).items()
    ]
    # The subgroups of one finding, rate and class go together.
    by_rate: dict[tuple[str, ...], list[Gap]] = {}
    for gap in all_gaps:
        by_rate.setdefault((*gap.finding_cell.values(), gap.measure, gap.label), []).append(gap)
    return [gap for same_rate in by_rate.values() for gap in same_rate]


def subgroup_tables(result: Result) -> dict[str, Table]:
    conditions, effects, score = [], [], wording.score_heading(result)
    for finding_cell, finding, value, subgroup in _subgroups(result):
        row = finding_cell | {"Subgroup": value, "Sentences": count(subgroup.sentences)}
        for key in wording.in_order(subgroup.conditions):
            condition = subgroup.conditions[key]
            margin, bounds = condition.further().get("margin", (None, None))
            conditions.append(
                row
                | {"Condition": wording.condition_name(key), score: percent(condition.accuracy)}
                | {f"{score} CI": percent_interval(condition.accuracy_interval)}
                | ({"Changed": percent(condition.changed)} if finding.few_answers else {})
                | ({"Changed CI": percent_interval(condition.changed_interval)} if finding.few_answers else {})
                | {"Margin": number(margin), "Margin CI": interval(bounds)}
            )
        effect_size, bounds = deciding.harm(finding, deciding.condition(finding), subgroup) or (None, None)
        row |= {"Effect": number(effect_size), "Effect CI": interval(bounds)} if finding.deciding else {}
        for key in ("vanilla", "counterfactual", "patch", "amnesic", "held", "swap"):
            row[wording.condition_name(key)] = (
                percent(scores.accuracy) if (scores := subgroup.conditions.get(key)) else ""
            )
        for key in wording.control_effects([finding])[:2]:
            name, effect = wording.effect_name(finding.effects[key]), subgroup.effects.get(key)
            if effect:
                row |= {name: percent(effect.accuracy), f"{name} CI": percent_interval(effect.accuracy_interval)}
        effects.append(row)
    small_note = _SMALL_SUBGROUP_NOTE if any(not subgroup.effects for *_, subgroup in _subgroups(result)) else ""
    notes = sentences(
        wording.intervals_caption(result), "They are not corrected for the number of subgroups.", small_note
    )
    units = f"{capitalised(wording.measure(result))} in percent"
    decided = deciding.heading(wording.findings_by_name(result).values())
    notes = sentences(f"Effect: the {uncapitalised(decided)}." * any(row.get("Effect") for row in effects), notes)
    return {
        "by": Table.of(f"By {subgroup_column(result)}", effects, f"{units}, and differences in points. {notes}"),
        "by_conditions": Table.of(f"Every condition by {subgroup_column(result)}", conditions, f"{units}. {notes}"),
        **{f"{field}_gaps": _gaps_table(result, field) for field in RATE_NAMES},
        "rates": _rates_table(result),
    }


def _gaps_table(result: Result, field: str) -> Table:
    rate_gaps = [gap for gap in gaps(result) if gap.measure == RATE_NAMES[field]]
    classes = list(dict.fromkeys(gap.label for gap in rate_gaps))
    records = [
        gap.finding_cell
        | {"Class": gap.label if classes[1:] else "", "Subgroup": gap.value, "Condition": wording.condition_name(key)}
        | {"Gap": percent(rate.gap), "Gap CI": percent_interval(rate.gap_interval)}
        | {"Change": percent(rate.gap_change), "Change CI": percent_interval(rate.gap_change_interval)}
        for gap in rate_gaps
        for key, rate in gap.rates.items()
        if rate.gap is not None
    ]
    against = next((gap.against for gap in rate_gaps if gap.against), "")
    predicted_class = classes[0] if len(classes) == 1 else "a class"
    among = " among those whose gold answer it is" if field == "true_positive_rate" else ""
    caption = (
        f"The rate is the share that is given {predicted_class}{among}. Gap: a subgroup's rate less that of "
        f"{against}, in points. Change: the gap less Vanilla's. {wording.intervals_caption(result)}"
    )
    for_class = f", for the class {predicted_class}" if len(classes) == 1 else ""
    return Table.of(f"{RATE_NAMES[field]}: gaps to {against}{for_class}", records, caption)


def _rates_table(result: Result) -> Table:
    records = [
        gap.finding_cell
        | {"Rate": gap.measure, "Class": gap.label, "Subgroup": gap.value, "Condition": wording.condition_name(key)}
        | {"Percent": percent(rate.rate), "Percent CI": percent_interval(rate.rate_interval)}
        for gap in gaps(result)
        for key, rate in gap.rates.items()
    ]
    return Table.of(f"Rates by {subgroup_column(result)}", records)
