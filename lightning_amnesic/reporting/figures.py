"""Which figures a study or a comparison has. Importing this imports matplotlib."""

from collections.abc import Mapping

from lightning_amnesic.reporting import (
    effect_plots,
    heatmaps,
    map_figure,
    parts_figure,
    plots,
    steering_figure,
    wording,
)
from lightning_amnesic.reporting.canvas import Chart
from lightning_amnesic.reporting.chain import with_counterfactuals
from lightning_amnesic.reporting.chain_figure import chain
from lightning_amnesic.reporting.comparison import compares_erasers, group
from lightning_amnesic.reporting.forest import forest
from lightning_amnesic.reporting.subgroup_plots import subgroup_charts
from lightning_amnesic.stored.results import LabelsResult, LayersResult, Result, RunResult, ScanResult


def study_charts(result: Result) -> dict[str, Chart]:
    charts = {"chain": chain(result)} if with_counterfactuals(result) else {}
    if isinstance(result, ScanResult):
        return {"scan": chart} if (chart := forest(result.properties)) else {}
    if not isinstance(result, RunResult):
        return charts | _panel_charts({"": result})
    charts |= {"conditions": effect_plots.conditions(result)} if len(result.conditions) > 1 else {}
    charts |= _panel_charts({"": result}) | subgroup_charts(result)
    if result.steering:
        charts["steering"] = steering_figure.steering(result.steering, result)
    if result.by_label:
        charts["by_label"] = plots.by_label(result)
    if result.confusion and any(map(any, result.confusion.counts)):
        charts["confusion"] = heatmaps.confusion(result.confusion)
    return charts


def comparison_charts(results: Mapping[str, Result]) -> dict[str, Chart]:
    charts = {}
    if runs := group(results, RunResult):
        if compares_erasers(runs):
            charts["erasers"] = effect_plots.erasers(runs.results)
        else:  # older results have no deciding measure
            charts["runs"] = forest(runs.results) or effect_plots.erasers(runs.results)
    if scans := group(results, ScanResult):
        findings = {f"{name}, {run}": x for run, scan in scans.results.items() for name, x in scan.properties.items()}
        charts |= {"scan": chart} if (chart := forest(findings)) else {}
    for studies in (runs, group(results, LabelsResult), group(results, LayersResult)):
        charts |= _panel_charts(studies.results if studies else {})
    return charts


def _panel_charts(results: Mapping[str, Result]) -> dict[str, Chart]:
    """The figures that have a panel for each study."""
    charts = {}
    if parts := {name: x for name, x in results.items() if isinstance(x, LayersResult) and wording.maps_parts(x)}:
        charts["parts"] = parts_figure.parts(parts)
    results = {name: result for name, result in results.items() if name not in parts}
    with_effects = {
        name: result
        for name, result in results.items()
        if any(each.effects for each in wording.findings_by_name(result).values())
    }
    if curves := {name: result for name, result in results.items() if isinstance(result, RunResult) and result.curves}:
        charts["curves"] = plots.curves(curves)
    if labels := {name: result for name, result in with_effects.items() if isinstance(result, LabelsResult)}:
        charts["labels"] = effect_plots.labels(labels)
    if layers := {
        name: result
        for name, result in with_effects.items()
        if isinstance(result, LayersResult) and not wording.positions(result)
    }:
        charts["layers"] = effect_plots.layers(layers)
        if with_inlp := {
            name: x for name, x in layers.items() if "INLP" in wording.erasers(x) and x.layers[0].deciding
        }:
            charts["layers_inlp"] = effect_plots.layers(with_inlp, ("amnesic", "rand"))
    if maps := {
        name: result
        for name, result in results.items()
        if isinstance(result, LayersResult) and wording.positions(result)
    }:
        charts["positions"] = map_figure.positions(maps)
    if recovery := {
        name: result for name, result in results.items() if isinstance(result, LayersResult) and result.recovery
    }:
        charts["recovery"] = heatmaps.recovery(recovery)
    return charts
