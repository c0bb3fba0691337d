"""The figure of a map of blocks by their parts."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from lightning_amnesic.reporting.canvas import GREY, Chart, label_figure, panels
from lightning_amnesic.reporting.grids import Grid, caption, grids
from lightning_amnesic.stored.results import LayersResult

_MOST_NUMBERED_COLUMNS = 16


def _panel(axes: Axes, grid: Grid, extent: float) -> QuadMesh:
    values = np.array([[cell.value if cell else None for cell in row] for row in grid.cells], float)
    # Short of the darkest colours, on which an outline would be lost.
    mesh = axes.pcolormesh(values, cmap="RdBu_r", vmin=-1.45 * extent, vmax=1.45 * extent, edgecolor="white", lw=0.4)
    numbered = len(grid.columns) <= _MOST_NUMBERED_COLUMNS
    for y, x, cell in ((y, x, cell) for y, row in enumerate(grid.cells) for x, cell in enumerate(row) if cell):
        text = grid.text(cell) if numbered else "≈" * cell.estimated
        colour = "white" if abs(cell.value or 0) > 0.8 * extent else GREY if cell.estimated else "#222222"
        if text:
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=colour, size=6, in_layout=False)
        if cell.used:
            axes.add_patch(Rectangle((x + 0.05, y + 0.07), 0.9, 0.86, fill=False, edgecolor="#111111", linewidth=1))
    step = 1 + (len(grid.columns) - 1) // 24
    named = {x + 0.5: name for x, name in enumerate(grid.columns) if not name.isdecimal() or int(name) % step == 0}
    axes.set_xticks(list(named), list(named.values()))
    axes.set_yticks(np.arange(len(grid.rows)) + 0.5, grid.rows)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return mesh


def parts(results: Mapping[str, LayersResult]) -> Chart:
    """A panel for each study and position, on one scale."""
    shown = {", ".join(filter(None, [name, x.title])): x for name, result in results.items() for x in grids(result)}
    extent, first = max(grid.extent for grid in shown.values()), next(iter(shown.values()))

    def draw() -> Figure:
        rows = max(len(grid.rows) for grid in shown.values())
        figure, every = panels(list(shown), min(0.26 * rows, 0.14 * rows + 1.5) + 0.5, most_columns=1, width=6.8)
        meshes = [_panel(axes, grid, extent) for axes, grid in zip(every, shown.values(), strict=True)]
        bar = figure.colorbar(meshes[0], ax=every, label=first.measure, aspect=24 * len(every), pad=0.02).ax
        bar.set_ylim(-extent, extent)
        bar.spines[:].set_visible(False)
        has_heads = [name.isdecimal() for name in first.columns]
        x = "Attention head" if all(has_heads) else "Attention head or part" if any(has_heads) else "Part"
        return label_figure(figure, every, x, "Block", legend_columns=0)

    return Chart(caption(next(iter(results.values())), first), draw)
