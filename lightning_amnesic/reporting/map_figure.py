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
from lightning_amnesic.reporting.position_map import findings_by_position, mapped_conditions, maps_shifts
from lightning_amnesic.reporting.text import capitalised, number, sentences
from lightning_amnesic.stored.results import Finding, LayersResult

# The colour scale spans at least this many points, or this shift in log-odds, so that small effects stay pale.
_LEAST_POINTS, _LEAST_SHIFT = 10, 1
_MOST_NUMBERED_LAYERS = 17
_REFERENCE_X = -1.5
_OUTLINE = {"fill": False, "edgecolor": "#111111", "linewidth": 1.1}
_HATCH = {"facecolor": "white", "edgecolor": "#bdbdbd", "hatch": "/////", "linewidth": 0}


def _cell(finding: Finding, key: str, shifts: bool) -> tuple[float, str]:
    """What a cell's colour stands for, and its text: the shift twice, or the accuracy's change and the accuracy."""
    condition, vanilla = finding.conditions[key], finding.conditions["vanilla"]
    if shifts:
        return condition.log_odds or 0, number(condition.log_odds, 1)
    return 100 * (condition.accuracy - vanilla.accuracy), f"{100 * condition.accuracy:.0f}"


def _draw_row(
    axes: Axes, y: int, findings: Sequence[Finding], key: str, colours: ScalarMappable, outlined: bool, shifts: bool
) -> None:
    def draw_cell(x: float, finding: Finding, name: str) -> None:
        value, text = _cell(finding, name, shifts)
        colour = colours.to_rgba(np.array(value))
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=tuple(colour), edgecolor="white", linewidth=0.8))
        if len(findings) <= _MOST_NUMBERED_LAYERS:
            text_colour = "white" if np.mean(colour[:3]) < 0.5 else "#222222"
            axes.text(x, y, text, ha="center", va="center", color=text_colour, size=7.5)

    reference = "counterfactual" if shifts else "vanilla"
    for finding in [finding for finding in findings if reference in finding.conditions][:1]:
        draw_cell(_REFERENCE_X, finding, reference)
    for x, finding in enumerate(findings):
        if key not in finding.conditions:
            axes.add_patch(Rectangle((x - 0.47, y - 0.47), 0.94, 0.94, **_HATCH))  # type: ignore[arg-type]
            continue
        draw_cell(x, finding, key)
        if outlined and finding.verdict.outcome == "used":
            axes.add_patch(Rectangle((x - 0.45, y - 0.45), 0.9, 0.9, zorder=3, **_OUTLINE))  # type: ignore[arg-type]


def _position_name(position: str, findings: Sequence[Finding], key: str) -> str:
    return label(position, 24) + " (borrowed)" * (key != "patch" and any(each.borrowed for each in findings))


def positions(results: Mapping[str, LayersResult]) -> Chart:
    """A panel for each study's patch, swap and erasure. The verdict is marked on the first that it has."""
    shown = [(name, result, key) for name, result in results.items() for key in mapped_conditions(result)]
    shifts, every = all(map(maps_shifts, results.values())), [x for result in results.values() for x in result.layers]
    measure = " or ".join(dict.fromkeys(map(wording.measure, results.values()))) + ", %"
    if shifts:
        measure = " or ".join(dict.fromkeys(wording.log_odds_heading(x).lower() for x in every if x.contrast))

    def draw() -> Figure:
        titles = [", ".join(filter(None, [name, wording.condition_name(key)])) for name, _, key in shown]
        rows = max(len(findings_by_position(result)) for result in results.values())
        figure, grid = panels(titles, 0.3 * rows + 0.55, most_columns=1, width=6.6)
        keys = {key for *_, key in shown} | {"counterfactual"} if shifts else {key for *_, key in shown}
        changes = [_cell(finding, key, shifts)[0] for finding in every for key in keys & finding.conditions.keys()]
        extent = max(_LEAST_SHIFT if shifts else _LEAST_POINTS, *map(abs, changes))
        # Short of the darkest colours, on which an outline would be lost. Harm is red on either scale.
        colours = ScalarMappable(Normalize(-1.45 * extent, 1.45 * extent), "RdBu_r" if shifts else "RdBu")
        for axes, (_, result, key) in zip(grid, shown, strict=True):
            by_position, layers = findings_by_position(result), wording.layers(result)
            for y, findings in enumerate(by_position.values()):
                _draw_row(axes, y, findings, key, colours, key == mapped_conditions(result)[0], shifts)
            step, reference = 1 + (len(layers) - 1) // 20, "Changed\ntext" if shifts else "Vanilla"
            axes.set_xticks([_REFERENCE_X, *range(0, len(layers), step)], [reference, *map(str, layers[::step])])
            axes.set_yticks(range(len(by_position)), [_position_name(*each, key) for each in by_position.items()])
            axes.set(xlim=(_REFERENCE_X - 0.5, len(layers) - 0.5), ylim=(len(by_position) - 0.5, -0.5))
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        scale = capitalised(measure) if shifts else "Change from vanilla (points)"
        bar = figure.colorbar(colours, ax=grid, label=scale, aspect=12 * len(grid), pad=0.02).ax
        bar.set_ylim(min(-extent / 10, *changes) if shifts else -extent, max(extent / 10, *changes))
        bar.spines[:].set_visible(False)
        legend_entries = [Patch(label='Verdict "used"', **_OUTLINE)]  # type: ignore[arg-type]
        if any(finding.reached == 0 for finding in every):
            legend_entries.append(Patch(label="Cannot reach the scored place", **_HATCH))  # type: ignore[arg-type]
        figure.legend(handles=legend_entries, loc="outside upper center", ncols=2, labelcolor=GREY)
        return label_figure(figure, grid, f"Layer edited (cells: {measure})", "Position edited", legend_columns=0)

    caption = (
        f'An edit at one layer and position ({measure}); 0 is the embeddings. An outline marks the verdict "used".'
    )
    return Chart(sentences(caption, wording.borrowed_caption(every)), draw)
