"""The figure of a layer-by-position map."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.canvas import GREY, Chart, label, label_figure, panels
from lightning_amnesic.reporting.position_map import findings_by_position, mapped_conditions
from lightning_amnesic.reporting.text import number, sentences
from lightning_amnesic.stored.results import Finding, LayersResult

# The colour scale spans at least this many times the smallest effect of interest, so that noise stays pale.
_LEAST_EXTENT = 10
_MOST_NUMBERED_LAYERS = 17
_REFERENCE_X = -1.5
_OUTLINE = {"fill": False, "edgecolor": "#111111", "linewidth": 1.1}
_HATCH = {"facecolor": "white", "edgecolor": "#bdbdbd", "hatch": "/////", "linewidth": 0}


def _draw_row(axes: Axes, y: int, findings: Sequence[Finding], key: str, colours: ScalarMappable) -> None:
    def draw_cell(x: float, value: float) -> None:
        colour = colours.to_rgba(np.array(value))
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=tuple(colour), edgecolor="white", linewidth=0.8))
        if len(findings) <= _MOST_NUMBERED_LAYERS:
            text = number(value, 1 if max(colours.get_clim()) > 2 else 2)
            text_colour = "white" if np.mean(colour[:3]) < 0.5 else "#222222"
            axes.text(x, y, text, ha="center", va="center", color=text_colour, size=7.5)

    if whole := next(filter(None, (deciding.harm(each, "counterfactual") for each in findings)), None):
        draw_cell(_REFERENCE_X, whole[0])
    for x, finding in enumerate(findings):
        if (harm := deciding.harm(finding, key)) is None:
            axes.add_patch(Rectangle((x - 0.47, y - 0.47), 0.94, 0.94, **_HATCH))  # type: ignore[arg-type]
            continue
        draw_cell(x, harm[0])
        if key == deciding.condition(finding) and finding.verdict.outcome == "used":
            axes.add_patch(Rectangle((x - 0.45, y - 0.45), 0.9, 0.9, zorder=3, **_OUTLINE))  # type: ignore[arg-type]


def _position_name(position: str, findings: Sequence[Finding], key: str) -> str:
    return label(position, 24) + " (borrowed)" * (key != "patch" and any(each.borrowed for each in findings))


def positions(results: Mapping[str, LayersResult]) -> Chart:
    """A panel for each study's patch, swap and erasure. The verdict is marked on the one that decides."""
    every = [finding for result in results.values() for finding in result.layers]
    shown = [
        (name, result, key)
        for name, result in results.items()
        for key in dict.fromkeys([deciding.condition(result.layers[0]), *mapped_conditions(result)])
    ]
    measure, changed = label(deciding.heading(every), 60), any("counterfactual" in x.conditions for x in every)

    def draw() -> Figure:
        titles = [", ".join(filter(None, [name, wording.condition_name(key)])) for name, _, key in shown]
        rows = max(len(findings_by_position(result)) for result in results.values())
        figure, grid = panels(titles, 0.3 * rows + 0.55, most_columns=1, width=6.6)
        keys = {key for *_, key in shown} | {"counterfactual"}
        changes = [harm[0] for finding in every for key in keys if (harm := deciding.harm(finding, key))] or [0]
        extent = max(_LEAST_EXTENT * max(x.verdict.smallest_effect or 0 for x in every), 1e-9, *map(abs, changes))
        # Short of the darkest colours, on which an outline would be lost.
        colours = ScalarMappable(Normalize(-1.45 * extent, 1.45 * extent), "RdBu_r")
        for axes, (_, result, key) in zip(grid, shown, strict=True):
            by_position, layers = findings_by_position(result), wording.layers(result)
            for y, findings in enumerate(by_position.values()):
                _draw_row(axes, y, findings, key, colours)
            ticks = {_REFERENCE_X: "Changed\ntext"} if changed else {}
            ticks |= {x: str(layers[x]) for x in range(0, len(layers), 1 + (len(layers) - 1) // 20)}
            axes.set_xticks(list(ticks), list(ticks.values()))
            axes.set_yticks(range(len(by_position)), [_position_name(*each, key) for each in by_position.items()])
            axes.set(xlim=(min(ticks) - 0.5, len(layers) - 0.5), ylim=(len(by_position) - 0.5, -0.5))
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        bar = figure.colorbar(colours, ax=grid, label=measure, aspect=12 * len(grid), pad=0.02).ax
        bar.set_ylim(min(-extent / 10, *changes), max(extent / 10, *changes))
        bar.spines[:].set_visible(False)
        legend_entries = [Patch(label='Verdict "used"', **_OUTLINE)]  # type: ignore[arg-type]
        if any(finding.reached == 0 for finding in every):
            legend_entries.append(Patch(label="Cannot reach the scored place", **_HATCH))  # type: ignore[arg-type]
        figure.legend(handles=legend_entries, loc="outside upper center", ncols=2, labelcolor=GREY)
        return label_figure(figure, grid, "Layer edited", "Position edited", legend_columns=0)

    caption = f'{measure} after an edit at one layer and position. An outline marks the verdict "used".'
    return Chart(sentences(caption, wording.borrowed_caption(every)), draw)
