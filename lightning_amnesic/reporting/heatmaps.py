"""Heat maps: how tags change, and how later layers recover what was erased."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.canvas import Chart, label, label_figure, panels
from lightning_amnesic.reporting.study_tables import tagging_note
from lightning_amnesic.reporting.text import capitalised, sentences
from lightning_amnesic.stored.results import Confusion, LayersResult

MOST_TAGS = 17


def _draw_heatmap(
    axes: Axes,
    values: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    limits: tuple[float, float],
    font_size: float,
) -> QuadMesh:
    """Draw `values` (rows, columns), in percent, leaving NaN blank. A `font_size` of 0 leaves out the numbers."""
    low, high = limits[0], max(limits[1], limits[0] + 1)
    # A mesh stays sharp in a vector file, where viewers blur an image.
    edges = [np.arange(size + 1) - 0.5 for size in values.shape[::-1]]
    mesh = axes.pcolormesh(*edges, values, cmap="Blues", vmin=low, vmax=high, edgecolors="white", linewidth=0.4)
    for y, x in np.argwhere(values >= 0.5) if font_size else ():
        colour = "white" if values[y, x] - low > 0.6 * (high - low) else "#222222"
        axes.text(x, y, f"{values[y, x]:.0f}", ha="center", va="center", color=colour, size=font_size, in_layout=False)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return mesh


def confusion(changes: Confusion) -> Chart:
    counts = np.array(changes.counts)
    before, involved = counts.sum(axis=1), counts.sum(axis=0) + counts.sum(axis=1)
    kept = [i for i in np.argsort(-involved, kind="stable")[:MOST_TAGS] if involved[i]]

    def draw() -> Figure:
        tags = [label(changes.tags[i], 18) for i in kept]
        # Room for the vertical axis's label where tags are few, and for the slanted names where they are long.
        figure, (axes,) = panels([""], max(0.22 * len(kept) + 0.3, 1.9) + 0.08 * max(map(len, tags)))
        rows = [i for i in kept if before[i]]
        shares = 100 * counts[np.ix_(rows, kept)] / before[rows, None]
        names = [f"{label(changes.tags[i], 18)}  ({before[i]:,})" for i in rows]
        mesh = _draw_heatmap(axes, shares, names, tags, (0, shares.max(initial=1)), 7)
        for text in axes.get_xticklabels():
            text.set(rotation=45, ha="right", rotation_mode="anchor")
        figure.colorbar(mesh, ax=axes, label="Share of row (%)", aspect=28, pad=0.03).ax.spines[:].set_visible(False)
        return label_figure(figure, [axes], "Tag after erasure", "Tag before erasure (changes)")

    tags_involved = np.count_nonzero(involved)
    cut_note = f"Only the {MOST_TAGS} commonest of {tags_involved} tags are drawn." if tags_involved > MOST_TAGS else ""
    caption = f"The {counts.sum():,} predictions that erasure changed, by their tag before and after."
    return Chart(sentences(caption, tagging_note(changes), cut_note), draw)


def recovery(results: Mapping[str, LayersResult]) -> Chart:
    """A panel for each of `results` that measured recovery."""
    measured = {name: (wording.layers(result), result.recovery) for name, result in results.items() if result.recovery}
    single_panel = len(measured) == 1
    measure = " or ".join(dict.fromkeys(matrix.measure or "accuracy" for _, matrix in measured.values()))

    def draw() -> Figure:
        figure, grid = panels(list(measured), 3.3 if single_panel else 2.7, most_columns=2)
        for axes, (layers, matrix) in zip(grid, measured.values(), strict=True):
            values = 100 * np.array([matrix.unerased, *matrix.erased], dtype=float)
            step = 1 + (len(layers) - 1) // 16
            names = [str(layer) if i % step == 0 else "" for i, layer in enumerate(layers)]
            limits = min(100 * matrix.majority, np.nanmin(values)), np.nanmax(values)
            font_size = 7 if single_panel else 5.5
            mesh = _draw_heatmap(axes, values, ["none", *names], names, limits, font_size if step == 1 else 0)
            bar = figure.colorbar(
                mesh, ax=axes, label=f"Probe {measure} (%)" if single_panel else "", aspect=28, pad=0.03
            ).ax
            bar.spines[:].set_visible(False)
            if not single_panel:
                axes.tick_params(labelsize=7)
                bar.tick_params(labelsize=7)
        return label_figure(figure, grid, "Layer probed", "Layer erased")

    probes = " or ".join(dict.fromkeys(matrix.probe for _, matrix in measured.values()))
    caption = (
        f"{capitalised(measure)} (%) of a fresh {probes} probe at each later layer, after erasure at one. The top row "
        "has no erasure. Each colour scale starts at the best constant's figure, or at the lowest if that is lower."
    )
    return Chart(caption, draw)
