"""The table of a layer-by-position map."""

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import capitalised, percent, sentences
from lightning_amnesic.stored.results import Finding, LayersResult

OUT_OF_REACH = "n/a"


def findings_by_position(result: LayersResult) -> dict[str, list[Finding]]:
    """Each position's findings, in the order of the layers."""
    return {
        position: [finding for finding in result.layers if finding.edit_at == position]
        for position in wording.positions(result)
    }


def mapped_conditions(result: LayersResult) -> list[str]:
    return [key for key in ("swap", "amnesic") if any(key in finding.conditions for finding in result.layers)]


def position_table(result: LayersResult) -> Table | None:
    if not (by_position := findings_by_position(result)):
        return None
    keys, records = mapped_conditions(result), []
    for i, layer in enumerate(wording.layers(result)):
        record = {"Layer": str(layer), "Vanilla": percent(result.layers[0].conditions["vanilla"].accuracy, 1)}
        for key in keys:
            for position, findings in by_position.items():
                condition = findings[i].conditions.get(key)
                record[f"{wording.condition_name(key)} at {position}"] = (
                    percent(condition.accuracy, 1) if condition else OUT_OF_REACH
                )
        record["Used at"] = ", ".join(
            position for position, findings in by_position.items() if findings[i].verdict.outcome == "used"
        )
        records.append(record)
    caption = sentences(
        f"{capitalised(wording.measure(result))} in percent, after an edit at one layer and position.",
        *(f"{wording.condition_name(key)}: {wording.CONDITIONS[key][1]}." for key in keys),
        'Used at: where the verdict is "used", against the controls.',
        f"{OUT_OF_REACH}: the edit cannot reach the scored place."
        if any(finding.reached == 0 for finding in result.layers)
        else "",
    )
    return Table.of("Layer by position", records, caption)
