"""Effects on the measure that decides, beside the placebo's. A mapping of studies gets a panel for each."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.canvas import GREY, Chart, label, label_figure, name_rows, panels, style_of
from lightning_amnesic.reporting.plots import BARS, MOST_LABELS, draw_dots, row_offset, shade_rows
from lightning_amnesic.reporting.summary import described
from lightning_amnesic.reporting.text import number, sentences
from lightning_amnesic.stored.results import Finding, LabelsResult, LayersResult, RunResult

_PLACEBO = "The placebo's is the range of made-up properties."


def _compared(finding: Finding) -> tuple[str, str]:
    """The condition that decides, and the one that it is set beside."""
    return deciding.condition(finding), "placebo" if finding.deciding else "rand"


def _style(key: str) -> dict[str, Any]:
    names = {"leace": "Erased", "held": "Erased, with others held", "amnesic": "Erased", "rand": "Random directions"}
    return style_of(key) | ({"label": names[key]} if key in names else {})


def draw_series(axes: Axes, harms: Mapping[float, deciding.Harm | None], **style: Any) -> None:
    """A line through the effects, each at its key, with a bar for each interval."""
    if present := {x: harm for x, harm in harms.items() if harm}:
        if bars := [(x, *bounds) for x, (_, bounds) in present.items() if bounds]:
            axes.vlines(*zip(*bars, strict=True), color=style["color"], linewidth=1)
        axes.plot(list(present), [value for value, _ in present.values()], **style)


def conditions(result: RunResult) -> Chart:
    sign, first = deciding.direction(result), _compared(result)
    keys = dict.fromkeys([*first, *wording.in_order(result.conditions)])
    harms = {key: harm for key in keys if (harm := deciding.harm(result, key))}
    heading = deciding.heading([result], sign)

    def draw() -> Figure:
        names = [textwrap.fill(label(described(result, key), 80), 42) for key in harms]
        figure, (axes,) = panels([""], 0.32 * len(harms) + 0.1, width=6.4)
        axes.axvline(0, color=GREY, linewidth=0.8)
        if (placebo := harms.get("placebo")) and placebo[1]:
            axes.axvspan(*(sign * end for end in placebo[1]), color=style_of("placebo")["color"], alpha=0.15, lw=0)
        for row, (key, harm) in enumerate(harms.items()):
            draw_dots(axes, [(row, *harm)], sign, **style_of(key))
            axes.text(1.02, row, number(sign * harm[0]), va="center", transform=axes.get_yaxis_transform())
        name_rows(axes, names)
        for tick, key in zip(axes.get_yticklabels(), harms, strict=True):
            tick.set_color("#222222" if key in first else GREY)
        axes.grid(axis="y")
        return label_figure(figure, [axes], label(heading, 60), legend_columns=0)

    placebo = f"{_PLACEBO} The verdict reads the first two rows." * ("placebo" in harms)
    return Chart(sentences(f"{heading} in each condition.", BARS, placebo), draw)


def _rows(axes: Axes, findings: Mapping[str, Finding], keys: Sequence[str]) -> None:
    axes.axvline(0, color=GREY, linewidth=0.8)
    for index, key in enumerate(keys):
        harms = enumerate(deciding.harm(finding, key) for finding in findings.values())
        if points := [(row + row_offset(index, len(keys)), *harm) for row, harm in harms if harm]:
            draw_dots(axes, points, 1, **_style(key))
    name_rows(axes, [textwrap.fill(label(name, 60), 30) for name in findings])
    shade_rows(axes, len(findings))


def erasers(results: Mapping[str, RunResult]) -> Chart:
    """Each run's own eraser, since the deciding edit is the same for all."""
    heading = deciding.heading(results.values())

    def draw() -> Figure:
        figure, (axes,) = panels([""], 0.4 * len(results) + 0.3)
        failed = {name: ", audit failed" * bool(x.audit and not x.audit.passed) for name, x in results.items()}
        _rows(axes, {name + failed[name]: run for name, run in results.items()}, ("amnesic", "rand", "matched"))
        return label_figure(figure, [axes], label(heading, 60))

    return Chart(f"{heading} under each run's eraser, beside its random controls. {BARS}", draw)


def labels(results: Mapping[str, LabelsResult]) -> Chart:
    rows = max(len(result.labels) for result in results.values())
    heading = deciding.heading(finding for result in results.values() for finding in result.labels.values())

    def size(named: tuple[str, Finding]) -> float:
        return abs((deciding.harm(named[1], deciding.condition(named[1])) or [0])[0])

    def draw() -> Figure:
        figure, grid = panels(list(results), 0.24 * min(rows, MOST_LABELS) + 0.4, most_columns=2)
        for axes, result in zip(grid, results.values(), strict=True):
            largest = sorted(result.labels.items(), key=size, reverse=True)[:MOST_LABELS]
            _rows(axes, dict(largest), _compared(largest[0][1]))
        return label_figure(figure, grid, label(heading, 60))

    cut_note = f"Only the {MOST_LABELS} largest are drawn." if rows > MOST_LABELS else ""
    return Chart(sentences(f"{heading} when each label is edited against the rest.", BARS, cut_note), draw)


def layers(results: Mapping[str, LayersResult], keys: Sequence[str] = ()) -> Chart:
    """`keys` are the conditions to draw, by default the one that decides and its placebo."""
    heading = deciding.heading(finding for result in results.values() for finding in result.layers)

    def draw() -> Figure:
        columns = 2 if len(results) in (2, 4, 8) else 3
        figure, grid = panels(list(results), 2.5 if len(results) == 1 else 1.9, columns, sharey=True)
        for axes, result in zip(grid, results.values(), strict=True):
            axes.axhline(0, color=GREY, linewidth=0.8)
            for index, key in enumerate(keys or _compared(result.layers[0])):
                harms = {x + 0.12 * index: deciding.harm(each, key) for x, each in enumerate(result.layers)}
                draw_series(axes, harms, ms=3.5, lw=1.1, **_style(key))
            names = [str(finding.layer) for finding in result.layers]
            step = 1 + (len(names) - 1) * min(len(results), columns) // 27
            axes.set_xticks(range(0, len(names), step), names[::step])
            axes.grid(axis="y")
        return label_figure(figure, grid, "Layer edited", label(heading))

    which = "The eraser is INLP, as in the paper, and the verdict does not read it." if keys else _PLACEBO
    return Chart(f"{heading} after an edit at one layer, where 0 is the embeddings. {BARS} {which}", draw)
