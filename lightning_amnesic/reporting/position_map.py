"""The table of a layer-by-position map."""

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import capitalised, number, percent, sentences
from lightning_amnesic.stored.results import Condition, Finding, LayersResult

OUT_OF_REACH = "n/a"


def findings_by_position(result: LayersResult) -> dict[str, list[Finding]]:
    """Each position's findings, in the order of the layers."""
    return {
        position: [finding for finding in result.layers if finding.edit_at == position]
        for position in wording.positions(result)
    }


def mapped_conditions(result: LayersResult) -> list[str]:
    return [key for key in ("patch", "swap", "amnesic") if any(key in finding.conditions for finding in result.layers)]


def maps_shifts(result: LayersResult) -> bool:
    """Whether the cells hold shifts in log-odds, on which a patch decides, in place of accuracies."""
    return any(finding.contrast and "patch" in finding.conditions for finding in result.layers)


def position_table(result: LayersResult) -> Table | None:
    if wording.maps_parts(result) or not (by_position := findings_by_position(result)):
        return None
    keys, records, shifts = mapped_conditions(result), [], maps_shifts(result)
    first = next((finding for finding in result.layers if finding.contrast and shifts), result.layers[0])
    whole = "counterfactual" if shifts else "vanilla"

    def cell(condition: Condition | None) -> str:
        if condition is None:
            return OUT_OF_REACH
        return number(condition.log_odds, 2) if shifts else percent(condition.accuracy, 1)

    for i, layer in enumerate(wording.layers(result)):
        record = {"Layer": str(layer), wording.condition_name(whole): cell(first.conditions[whole])}
        for key in keys:
            for position, findings in by_position.items():
                record[f"{wording.condition_name(key)} at {position}"] = cell(findings[i].conditions.get(key))
        record["Used at"] = ", ".join(
            position for position, findings in by_position.items() if findings[i].verdict.outcome == "used"
        )
        records.append(record)
    caption = sentences(
        f"The effect of an edit at one layer and position. {wording.contrast_caption(first)}"
        if shifts
        else f"{capitalised(wording.measure(result))} in percent, after an edit at one layer and position.",
        *(f"{wording.condition_name(key)}: {wording.CONDITIONS[key][1]}." for key in keys),
        wording.borrowed_caption(result.layers),
        'Used at: where the verdict is "used".',
        f"{OUT_OF_REACH}: the edit cannot reach the scored place."
        if any(finding.reached == 0 for finding in result.layers)
        else "",
    )
    return Table.of("Layer by position", records, caption)
