"""A result as a tidy DataFrame, with one value and its interval in each row."""

from collections.abc import Iterator
from typing import Any

from lightning_amnesic.reporting.subgroup_tables import RATE_NAMES
from lightning_amnesic.stored.results import (
    Finding,
    LabelsResult,
    LayersResult,
    Measured,
    Result,
    ScanResult,
    Subgroup,
    findings_of,
)

_IDENTIFIERS = ("model", "property", "label", "layer", "edit_at", "by", "class")
COLUMNS = (*_IDENTIFIERS, "condition", "against", "measure", "value", "low", "high", "verdict")
_MEASURES = ("accuracy", "kl", "log_likelihood", "changed", "log_odds")

Row = dict[str, Any]


def to_frame(result: Result) -> Any:
    import pandas

    rows = []
    for key, finding in findings_of(result).items():
        name = key if isinstance(result, ScanResult) else result.property
        identifiers: Row = {"model": result.backbone, "property": name, "layer": finding.layer}
        identifiers |= {
            "label": key if isinstance(result, LabelsResult) else None,
            "edit_at": finding.edit_at or "labelled",
        }
        rows += [
            identifiers | row | {"verdict": finding.verdict.outcome} for row in _condition_and_effect_rows(finding)
        ]
        if finding.deciding:
            keys = {"condition": finding.deciding.condition, "against": "placebo", "measure": "beyond_placebo"}
            rows += _row(finding.verdict, "effect", identifiers | keys | {"verdict": finding.verdict.outcome})
        for name, share in (finding.shares or {}).items():
            keys = {"condition": name, "against": share.of, "measure": "share", "verdict": finding.verdict.outcome}
            rows += _row(share, "share", identifiers | keys)
        for value, subgroup in (finding.by or {}).items():
            rows += [
                identifiers | row | {"by": value}
                for row in (*_condition_and_effect_rows(subgroup), *_rate_rows(subgroup))
            ]
    for cell in result.estimates or () if isinstance(result, LayersResult) else ():
        place = {"layer": cell.layer, "edit_at": cell.edit_at or "labelled", "measure": "estimate"}
        rows += _row(cell, "estimate", {"model": result.backbone, "property": result.property, **place})
    return pandas.DataFrame(rows, columns=COLUMNS).astype({"value": float, "low": float, "high": float})


def _condition_and_effect_rows(part: Finding | Subgroup) -> Iterator[Row]:
    for name, condition in part.conditions.items():
        yield from _measure_rows(condition, {"condition": name})
    for effect in part.effects.values():
        yield from _measure_rows(effect, {"condition": effect.first, "against": effect.second})


def _measure_rows(measured: Measured, keys: Row) -> Iterator[Row]:
    further = [name for name in measured.model_extra or () if not name.endswith("_interval")]
    for measure in (*_MEASURES, *further):
        yield from _row(measured, measure, keys | {"measure": measure})


def _rate_rows(subgroup: Subgroup) -> Iterator[Row]:
    for measure in RATE_NAMES:
        for label, rates in (getattr(subgroup, measure) or {}).items():
            for condition, rate in rates.items():
                keys = {"class": label, "condition": condition}
                yield from _row(rate, "rate", keys | {"measure": measure})
                yield from _row(rate, "gap", keys | {"measure": f"{measure}_gap"})
                yield from _row(rate, "gap_change", keys | {"measure": f"{measure}_gap", "against": "vanilla"})


def _row(source: object, field: str, keys: Row) -> Iterator[Row]:
    if (value := getattr(source, field, None)) is not None:
        low, high = getattr(source, f"{field}_interval", None) or (None, None)
        yield keys | {"value": value, "low": low, "high": high}
