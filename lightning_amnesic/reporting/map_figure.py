"""The figure of a layer-by-position map."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.canvas import GREY, Chart, label, label_figure, panels
from lightning_amnesic.reporting.position_map import findings_by_position, mapped_conditions
from lightning_amnesic.reporting.text import capitalised
from lightning_amnesic.stored.results import Finding, LayersResult

# The colour scale spans at least this many points, so that small differences stay pale.
_LEAST_RANGE = 10
_MOST_NUMBERED_LAYERS = 17
_VANILLA_X = -1.5
_OUTLINE = {"fill": False, "edgecolor": "#111111", "linewidth": 1.1}
_HATCH = {"facecolor": "white", "edgecolor": "#bdbdbd", "hatch": "/////", "linewidth": 0}


def _change(finding: Finding, key: str) -> float:
    """A condition's accuracy minus vanilla's, in points."""
    conditions = finding.conditions
    return 100 * (conditions[key].accuracy - conditions["vanilla"].accuracy) if key in conditions else 0


def _draw_row(
    axes: Axes, y: int, findings: Sequence[Finding], key: str, colours: ScalarMappable, outlined: bool
) -> None:
    def draw_cell(x: float, finding: Finding, name: str) -> None:
        colour = colours.to_rgba(np.array(_change(finding, name)))
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=tuple(colour), edgecolor="white", linewidth=0.8))
        if len(findings) <= _MOST_NUMBERED_LAYERS:
            text_colour = "white" if np.mean(colour[:3]) < 0.5 else "#222222"
            text = f"{100 * finding.conditions[name].accuracy:.0f}"
            axes.text(x, y, text, ha="center", va="center", color=text_colour, size=7.5)

    draw_cell(_VANILLA_X, findings[0], "vanilla")
    for x, finding in enumerate(findings):
        if key not in finding.conditions:
            axes.add_patch(Rectangle((x - 0.47, y - 0.47), 0.94, 0.94, **_HATCH))  # type: ignore[arg-type]
            continue
        draw_cell(x, finding, key)
        if outlined and finding.verdict.outcome == "used":
            axes.add_patch(Rectangle((x - 0.45, y - 0.45), 0.9, 0.9, zorder=3, **_OUTLINE))  # type: ignore[arg-type]


def positions(results: Mapping[str, LayersResult]) -> Chart:
    """A panel for each study's swap and erasure. The verdict is marked on the first of the two."""
    shown = [(name, result, key) for name, result in results.items() for key in mapped_conditions(result)]
    measure = " or ".join(dict.fromkeys(map(wording.measure, results.values())))

    def draw() -> Figure:
        titles = [", ".join(filter(None, [name, wording.condition_name(key)])) for name, _, key in shown]
        rows = max(len(findings_by_position(result)) for result in results.values())
        figure, grid = panels(titles, 0.3 * rows + 0.55, most_columns=1, width=6.6)
        changes = [_change(finding, key) for _, result, key in shown for finding in result.layers]
        extent = max(_LEAST_RANGE, *map(abs, changes))
        # Short of the darkest colours, on which an outline would be lost.
        colours = ScalarMappable(Normalize(-1.45 * extent, 1.45 * extent), "RdBu")
        for axes, (_, result, key) in zip(grid, shown, strict=True):
            by_position, layers = findings_by_position(result), wording.layers(result)
            for y, findings in enumerate(by_position.values()):
                _draw_row(axes, y, findings, key, colours, outlined=key == mapped_conditions(result)[0])
            step = 1 + (len(layers) - 1) // 20
            axes.set_xticks([_VANILLA_X, *range(0, len(layers), step)], ["Vanilla", *map(str, layers[::step])])
            axes.set_yticks(range(len(by_position)), [label(position, 24) for position in by_position])
            axes.set(xlim=(_VANILLA_X - 0.5, len(layers) - 0.5), ylim=(len(by_position) - 0.5, -0.5))
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        bar = figure.colorbar(
            colours, ax=grid, label="Change from vanilla (points)", aspect=12 * len(grid), pad=0.02
        ).ax
        bar.set_ylim(-extent, max(extent / 10, *changes))
        bar.spines[:].set_visible(False)
        legend_entries = [Patch(label='Verdict "used"', **_OUTLINE)]  # type: ignore[arg-type]
        if any(finding.reached == 0 for result in results.values() for finding in result.layers):
            legend_entries.append(Patch(label="Cannot reach the scored place", **_HATCH))  # type: ignore[arg-type]
        figure.legend(handles=legend_entries, loc="outside upper center", ncols=2, labelcolor=GREY)
        return label_figure(figure, grid, f"Layer edited (cells: {measure}, %)", "Position edited", legend_columns=0)

    return Chart(
        f"{capitalised(measure)} (%) after an edit at one layer and position; 0 is the embeddings. An outline marks "
        'the verdict "used", which sets the edit against random ones of the same size.',
        draw,
    )
