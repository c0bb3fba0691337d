"""A map of layer by position: its cells, and its table."""

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import capitalised, percent, sentences
from lightning_amnesic.stored.results import Finding, LayersResult

OUT_OF_REACH = "n/a"


def cells(result: LayersResult) -> dict[str, list[Finding]]:
    """Each position's findings, by rising layer."""
    return {at: [each for each in result.layers if each.edit_at == at] for at in wording.positions(result)}


def mapped_conditions(result: LayersResult) -> list[str]:
    return [key for key in ("swap", "amnesic") if any(key in finding.conditions for finding in result.layers)]


def position_table(result: LayersResult) -> Table | None:
    if not (by_position := cells(result)):
        return None
    keys, records = mapped_conditions(result), []
    for i, layer in enumerate(wording.layers(result)):
        record = {"Layer": str(layer), "Vanilla": percent(result.layers[0].conditions["vanilla"].accuracy, 1)}
        for key in keys:
            for at, findings in by_position.items():
                condition = findings[i].conditions.get(key)
                record[f"{wording.condition_name(key)} at {at}"] = (
                    percent(condition.accuracy, 1) if condition else OUT_OF_REACH
                )
        record["Used at"] = ", ".join(
            at for at, findings in by_position.items() if findings[i].verdict.outcome == "used"
        )
        records.append(record)
    caption = sentences(
        f"{capitalised(wording.measure(result))} in percent, after an edit at one layer and position.",
        *(f"{wording.condition_name(key)}: {wording.CONDITIONS[key][1]}." for key in keys),
        'Used at: where the verdict is "used", against the controls.',
        f"{OUT_OF_REACH}: the edit cannot reach the scored place."
        if any(each.reached == 0 for each in result.layers)
        else "",
    )
    return Table.of("Layer by position", records, caption)
