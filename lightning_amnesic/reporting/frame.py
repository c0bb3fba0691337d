"""A result as tidy rows: one figure in each."""

from collections.abc import Iterator
from typing import Any

from lightning_amnesic.reporting.subgroup_tables import RATE_NAMES
from lightning_amnesic.stored.results import Finding, LabelsResult, Measured, Result, Subgroup, findings_of

_PLACE = ("model", "property", "label", "layer", "edit_at", "by", "class")
COLUMNS = (*_PLACE, "condition", "against", "measure", "value", "low", "high", "verdict")
_MEASURES = ("accuracy", "kl", "log_likelihood", "changed", "log_odds")

Row = dict[str, Any]


def to_frame(result: Result) -> Any:
    import pandas

    rows = []
    for key, finding in findings_of(result).items():
        place: Row = {"model": result.backbone, "property": result.property, "layer": finding.layer}
        place |= {"label": key if isinstance(result, LabelsResult) else None, "edit_at": finding.edit_at or "labelled"}
        rows += [place | row | {"verdict": finding.verdict.outcome} for row in _figures(finding)]
        for value, subgroup in (finding.by or {}).items():
            rows += [place | row | {"by": value} for row in (*_figures(subgroup), *_rates(subgroup))]
    return pandas.DataFrame(rows, columns=COLUMNS).astype({"value": float, "low": float, "high": float})


def _figures(part: Finding | Subgroup) -> Iterator[Row]:
    for name, condition in part.conditions.items():
        yield from _measured(condition, {"condition": name})
    for effect in part.effects.values():
        yield from _measured(effect, {"condition": effect.first, "against": effect.second})


def _measured(measured: Measured, named: Row) -> Iterator[Row]:
    further = [name for name in measured.model_extra or () if not name.endswith("_interval")]
    for measure in (*_MEASURES, *further):
        yield from _row(measured, measure, named | {"measure": measure})


def _rates(subgroup: Subgroup) -> Iterator[Row]:
    for measure in RATE_NAMES:
        for label, rates in (getattr(subgroup, measure) or {}).items():
            for condition, rate in rates.items():
                named = {"class": label, "condition": condition}
                yield from _row(rate, "rate", named | {"measure": measure})
                yield from _row(rate, "gap", named | {"measure": f"{measure}_gap"})
                yield from _row(rate, "gap_change", named | {"measure": f"{measure}_gap", "against": "vanilla"})


def _row(figures: object, field: str, named: Row) -> Iterator[Row]:
    if (value := getattr(figures, field, None)) is not None:
        low, high = getattr(figures, f"{field}_interval", None) or (None, None)
        yield named | {"value": value, "low": low, "high": high}
