"""The forest plot: a row for each property or run, with its effect on the measure that decides."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_amnesic.reporting.canvas import GREY, Chart, label, label_figure, name_rows, panels
from lightning_amnesic.reporting.plots import MOST_LABELS, row_offset, shade_rows
from lightning_amnesic.reporting.ranking import BEYOND_GOLD, IN_ALL, caption, measure_words
from lightning_amnesic.reporting.text import sentences
from lightning_amnesic.stats.ranking import ranking
from lightning_amnesic.stored.results import Finding, Ranked

_SERIES = {"effect": (IN_ALL, "#0072B2", "o"), "beyond_gold": (BEYOND_GOLD, "#D55E00", "D")}


def _row_name(entry: Ranked, finding: Finding) -> str:
    value = f": {finding.contrast.label}" if finding.contrast and finding.contrast.label else ""
    return textwrap.fill(label(entry.property + value, 76), 40)


def _panel(axes: Axes, entries: Sequence[Ranked], findings: Mapping[str, Finding]) -> None:
    series = [key for key in _SERIES if any(getattr(entry, key) is not None for entry in entries)]
    axes.axvline(0, color=GREY, linewidth=0.8)
    for index, key in enumerate(series):
        (name, colour, marker), offset = _SERIES[key], 1.5 * row_offset(index, len(series))
        if own := [(y + offset, x) for y, x in enumerate(entries) if getattr(x, key) is not None]:
            bars = [(y, *getattr(entry, f"{key}_interval")) for y, entry in own]
            axes.hlines(*zip(*bars, strict=True), color=colour, linewidth=1.2)
            values, rows = [getattr(entry, key) for _, entry in own], [y for y, _ in own]
            axes.plot(values, rows, linestyle="none", marker=marker, color=colour, label=name if series[1:] else None)
    for y, entry in enumerate(entries):
        used = entry.verdict.outcome == "used"
        style = {"color": "#222222" if used else GREY, "weight": "bold" if used else "normal"}
        axes.text(1.02, y, entry.verdict.outcome, style, va="center", transform=axes.get_yaxis_transform())
    name_rows(axes, [_row_name(entry, findings[entry.property]) for entry in entries])
    shade_rows(axes, len(entries))


def forest(findings: Mapping[str, Finding]) -> Chart | None:
    """A panel for each measure. None if no finding has an effect."""
    entries, by_measure = [entry for entry in ranking(findings) if entry.measure], defaultdict(list)
    for entry in entries[:MOST_LABELS]:
        by_measure[measure_words(findings[entry.property])].append(entry)

    def draw() -> Figure:
        sizes = [len(own) + 1 for own in by_measure.values()]
        wrapped = any("\n" in _row_name(entry, findings[entry.property]) for entry in entries)
        height = (0.32 if wrapped else 0.24) * sum(sizes) / len(sizes) + 0.3
        figure, grid = panels([""] * len(sizes), height, most_columns=1, width=6.4, height_ratios=sizes)
        for axes, own in zip(grid, by_measure.values(), strict=True):
            _panel(axes, own, findings)
        label_figure(figure, grid, "")
        for axes, measure in zip(grid, by_measure, strict=True):
            axes.set_xlabel(measure)
        return figure

    cut_note = f"Only the {MOST_LABELS} largest are drawn." if entries[MOST_LABELS:] else ""
    words = caption(findings.values()).replace("Value is", "the value after the colon is")
    return Chart(sentences(words.replace("of Answer", "of an answer"), cut_note), draw) if entries else None
