"""The paper's figures of accuracy, by round and by label, and the parts that dot plots share."""

from collections.abc import Iterable, Mapping, Sequence
from math import nan
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.canvas import (
    GREY,
    Chart,
    label,
    label_figure,
    name_rows,
    panels,
    style_of,
)
from lightning_amnesic.reporting.study_tables import label_drops
from lightning_amnesic.reporting.text import capitalised, sentences
from lightning_amnesic.stored.results import Interval, Result, RunResult

MOST_LABELS = 60
BARS = "Bars are 95% intervals."

Point = tuple[float, float, Interval | None]
"""A y position, a value, and its interval."""


def _measure(results: Iterable[Result]) -> str:
    names = {wording.measure(result) for result in results}
    return names.pop() if len(names) == 1 else "accuracy"


def draw_dots(axes: Axes, points: Sequence[Point], scale: float = 100, **style: Any) -> None:
    # Not `errorbar`, which refuses a bootstrap interval that lies to one side of its estimate.
    if bars := [(y, scale * bounds[0], scale * bounds[1]) for y, _, bounds in points if bounds]:
        axes.hlines(*zip(*bars, strict=True), color=style["color"], linewidth=1.2)
    axes.plot([scale * x for _, x, _ in points], [y for y, _, _ in points], linestyle="none", clip_on=False, **style)


def row_offset(index: int, count: int) -> float:
    """A vertical shift for one of `count` points in a row, so that their intervals do not cover each other."""
    return (index - (count - 1) / 2) * min(0.24, 0.7 / count)


def shade_rows(axes: Axes, rows: int) -> None:
    for row in range(0, rows, 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    axes.grid(axis="x")


def curves(results: Mapping[str, RunResult]) -> Chart:
    def draw() -> Figure:
        figure, grid = panels(list(results), 2.7 if len(results) == 1 else 1.9, sharey=True)
        for axes, run in zip(grid, results.values(), strict=True):
            keys = wording.in_order(run.curves)
            # The curves may be on fewer tokens than the table, so Vanilla is taken from them.
            for vanilla in run.curves[keys[0]].accuracy[:1]:
                axes.axhline(100 * vanilla, linewidth=0.8, color=style_of("vanilla")["color"], label="Vanilla")
            for key in keys:
                curve, style = run.curves[key], style_of(key)
                every = max(1, len(curve.directions) // 12)
                axes.plot(curve.directions, [100 * y for y in curve.accuracy], markersize=3, markevery=every, **style)
            for key in keys:
                if probe := run.curves[key].probe:
                    name = "Probe" if key == "amnesic" else f"Probe, {wording.condition_name(key).lower()}"
                    style = style_of(key) | {"label": label(name), "marker": "" if probe[1:] else "_"}
                    axes.plot(
                        run.curves[key].directions[: len(probe)], [100 * y for y in probe], ls="--", lw=1.1, **style
                    )
            axes.axhline(100 * run.probe.majority, color=GREY, linestyle=":", linewidth=1, label="Probe's majority")
            axes.set(xlim=(0, None), ylim=(0, 101))
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
            axes.grid(axis="y")
        return label_figure(figure, grid, "Directions removed", "Accuracy (%)")

    sizes = sorted({curve.tokens for run in results.values() for curve in run.curves.values()})
    tokens = " to ".join(f"{size:,}" for size in dict.fromkeys(sizes[:1] + sizes[-1:]))
    caption = f"Solid: {_measure(results.values())} after each INLP round, on {tokens} evaluation tokens."
    return Chart(f"{caption} Dashed: the accuracy of the probe trained at that point. {wording.NOT_READ}", draw)


def by_label(result: RunResult) -> Chart:
    rows = result.by_label
    common = sorted(rows, key=lambda name: -rows[name].tokens)[:MOST_LABELS]
    names = [name for name in label_drops(result) if name in common]

    def draw() -> Figure:
        figure, (axes,) = panels([""], (0.2 if len(names) <= 20 else 0.145) * max(len(names), 6) + 0.3)
        scores = [rows[name].accuracy for name in names]
        after, before = ([100 * row.get(key, nan) for row in scores] for key in ("amnesic", "vanilla"))
        axes.hlines(range(len(names)), after, before, color="#cfcfcf", linewidth=1.6, zorder=1)
        for key in ("vanilla", "rand", "amnesic"):
            if points := [(y, row[key], None) for y, row in enumerate(scores) if key in row]:
                hollow: dict[str, Any] = {"markerfacecolor": "none", "markersize": 5.5} if key == "rand" else {}
                draw_dots(axes, points, **style_of(key), **hollow)
        name_rows(axes, [f"{label(name, 24)}  ({rows[name].tokens:,})" for name in names])
        axes.set_xlim(-2, 102)
        axes.grid(axis="x")
        return label_figure(figure, [axes], f"{capitalised(wording.measure(result))} (%)", "Label (tokens)")

    caption = f"{capitalised(wording.measure(result))} on the tokens of each label, the largest drop first."
    cut_note = f"Only the {MOST_LABELS} commonest of {len(rows)} labels are drawn." if len(rows) > MOST_LABELS else ""
    return Chart(sentences(caption, "Figures for rare labels are noisy.", cut_note, wording.NOT_READ), draw)
