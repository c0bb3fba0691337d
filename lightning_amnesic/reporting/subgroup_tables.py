"""The tables of `--data.by`: each subgroup's conditions and effects, and a classifier's gaps between subgroups."""

from collections.abc import Iterator
from typing import NamedTuple

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import capitalised, count, interval, number, percent, percent_interval, sentences
from lightning_amnesic.stored.results import Finding, Rate, Result, RunResult, Subgroup

RATE_NAMES = {"positive_rate": "Positive rate", "true_positive_rate": "True-positive rate"}
MAIN_TABLES = ("by", *(f"{field}_gaps" for field in RATE_NAMES))
_FEW = "A subgroup of fewer than ten sentences or groups has no intervals."


class Gap(NamedTuple):
    """One rate of one class in one subgroup, by condition."""

    finding: dict[str, str]
    value: str
    against: str | None
    measure: str
    label: str
    rates: dict[str, Rate]


def column(result: Result) -> str:
    return str(result.settings.get("data.by") or "subgroup")


def _subgroups(result: Result) -> Iterator[tuple[dict[str, str], Finding, str, Subgroup]]:
    """Each with the cell that names its finding, where the study has several."""
    for name, finding in wording.findings(result).items():
        named = {} if isinstance(result, RunResult) else {capitalised(wording.unit(result)): name}
        for value, subgroup in (finding.by or {}).items():
            yield named, finding, value, subgroup


def gaps(result: Result) -> list[Gap]:
    found = [
        Gap(named, value, subgroup.against, measure, label, rates)
        for named, _, value, subgroup in _subgroups(result)
        for field, measure in RATE_NAMES.items()
        for label, rates in (getattr(subgroup, field) or {}).items()
    ]
    order = {
        key: n for n, key in enumerate(dict.fromkeys((*gap.finding.values(), gap.measure, gap.label) for gap in found))
    }
    return sorted(found, key=lambda gap: order[*gap.finding.values(), gap.measure, gap.label])


def subgroup_tables(result: Result) -> dict[str, Table]:
    conditions, effects, score = [], [], wording.score(result)
    for named, finding, value, subgroup in _subgroups(result):
        row = named | {"Subgroup": value, "Sentences": count(subgroup.sentences)}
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
        for key in ("vanilla", "amnesic", "held", "swap"):
            row[wording.condition_name(key)] = percent(each.accuracy) if (each := subgroup.conditions.get(key)) else ""
        for key in wording.comparisons([finding])[:2]:
            name, effect = wording.effect_name(finding.effects[key]), subgroup.effects.get(key)
            row |= (
                {name: percent(effect.accuracy), f"{name} CI": percent_interval(effect.accuracy_interval)}
                if effect
                else {}
            )
        effects.append(row)
    few = _FEW if any(not subgroup.effects for *_, subgroup in _subgroups(result)) else ""
    notes = sentences(wording.intervals(result), "They are not corrected for the number of subgroups.", few)
    units = f"{capitalised(wording.measure(result))} in percent"
    return {
        "by": Table.of(f"By {column(result)}", effects, f"{units}, and differences in points. {notes}"),
        "by_conditions": Table.of(f"Every condition by {column(result)}", conditions, f"{units}. {notes}"),
        **{f"{field}_gaps": _gaps_table(result, field) for field in RATE_NAMES},
        "rates": _rates_table(result),
    }


def _gaps_table(result: Result, field: str) -> Table:
    found = [gap for gap in gaps(result) if gap.measure == RATE_NAMES[field]]
    classes = list(dict.fromkeys(gap.label for gap in found))
    records = [
        gap.finding
        | {"Class": gap.label if classes[1:] else "", "Subgroup": gap.value, "Condition": wording.condition_name(key)}
        | {"Gap": percent(rate.gap), "Gap CI": percent_interval(rate.gap_interval)}
        | {"Change": percent(rate.gap_change), "Change CI": percent_interval(rate.gap_change_interval)}
        for gap in found
        for key, rate in gap.rates.items()
        if rate.gap is not None
    ]
    against, which = (
        next((gap.against for gap in found if gap.against), ""),
        classes[0] if len(classes) == 1 else "a class",
    )
    among = " among those whose gold label it is" * (field == "true_positive_rate")
    caption = (
        f"The rate is the share that is given {which}{among}. Gap: a subgroup's rate less that of {against}, in "
        f"points. Change: the gap less Vanilla's. {wording.intervals(result)}"
    )
    return Table.of(
        f"{RATE_NAMES[field]}: gaps to {against}{f', for the class {which}' * (len(classes) == 1)}", records, caption
    )


def _rates_table(result: Result) -> Table:
    records = [
        gap.finding
        | {"Rate": gap.measure, "Class": gap.label, "Subgroup": gap.value, "Condition": wording.condition_name(key)}
        | {"Percent": percent(rate.rate), "Percent CI": percent_interval(rate.rate_interval)}
        for gap in gaps(result)
        for key, rate in gap.rates.items()
    ]
    return Table.of(f"Rates by {column(result)}", records)
