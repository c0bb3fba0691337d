"""Which figures a study or a comparison has. Importing this imports matplotlib."""

from collections.abc import Mapping

from lightning_amnesic.reporting import heatmaps, map_figure, plots, wording
from lightning_amnesic.reporting.canvas import Chart
from lightning_amnesic.reporting.comparison import compares_erasers, group
from lightning_amnesic.reporting.subgroup_plots import subgroup_charts
from lightning_amnesic.stored.results import LabelsResult, LayersResult, Result, RunResult


def study_charts(result: Result) -> dict[str, Chart]:
    if not isinstance(result, RunResult):
        return _panels({"": result})
    charts = {"conditions": plots.conditions(result)} if result.conditions else {}
    charts |= _panels({"": result}) | subgroup_charts(result)
    if result.by_label:
        charts["by_label"] = plots.by_label(result)
    if result.confusion and any(map(any, result.confusion.counts)):
        charts["confusion"] = heatmaps.confusion(result.confusion)
    return charts


def comparison_charts(results: Mapping[str, Result]) -> dict[str, Chart]:
    charts = {}
    if runs := group(results, RunResult):
        charts["erasers" if compares_erasers(runs) else "runs"] = plots.runs(runs.results)
    for studies in (runs, group(results, LabelsResult), group(results, LayersResult)):
        charts |= _panels(studies.results if studies else {})
    return charts


def _panels(results: Mapping[str, Result]) -> dict[str, Chart]:
    """The figures that have a panel for each study."""
    charts = {}
    effects = {name: r for name, r in results.items() if wording.controls_of(wording.findings(r).values())}
    if curves := {name: r for name, r in results.items() if isinstance(r, RunResult) and r.curves}:
        charts["curves"] = plots.curves(curves)
    if labels := {name: r for name, r in effects.items() if isinstance(r, LabelsResult)}:
        charts["labels"] = plots.labels(labels)
    if layers := {name: r for name, r in effects.items() if isinstance(r, LayersResult) and not wording.positions(r)}:
        charts["layers"] = plots.layers(layers)
    if maps := {name: r for name, r in results.items() if isinstance(r, LayersResult) and wording.positions(r)}:
        charts["positions"] = map_figure.positions(maps)
    if recovery := {name: r for name, r in results.items() if isinstance(r, LayersResult) and r.recovery}:
        charts["recovery"] = heatmaps.recovery(recovery)
    return charts
