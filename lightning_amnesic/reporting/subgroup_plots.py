"""The figures of `--data.by`, for a run."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.canvas import GREY, Chart, label, label_figure, name_rows, panels, style_of
from lightning_amnesic.reporting.plots import BARS, draw_dots, row_offset, shade_rows
from lightning_amnesic.reporting.subgroup_tables import Gap, gaps, subgroup_column
from lightning_amnesic.stats.measures import CHANGED
from lightning_amnesic.stored.results import RunResult

MOST_ROWS = 30


def subgroup_charts(result: RunResult) -> dict[str, Chart]:
    charts = {"by": _conditions_chart(result)} if result.by else {}
    if measured_gaps := [gap for gap in gaps(result) if gap.rates["vanilla"].gap is not None]:
        charts["gaps"] = _gaps_chart(result, measured_gaps)
    return charts


def _cut_note(rows: int, which: str) -> str:
    return f" These are the {MOST_ROWS} {which} of {rows}." if rows > MOST_ROWS else ""


def _conditions_chart(result: RunResult) -> Chart:
    subgroups = result.by or {}
    largest = sorted(subgroups, key=lambda value: -subgroups[value].sentences)[:MOST_ROWS]
    shown = {value: subgroup for value, subgroup in subgroups.items() if value in largest}
    keys = [key for key in (deciding.condition(result), "placebo") if key in result.conditions]
    # A shift in log-odds compares the labels, so subgroups that each have one label have none.
    by_changes = not any(deciding.harm(result, keys[0], each) for each in shown.values())
    column = subgroup_column(result)
    measure = "Predictions changed (%)" if by_changes else deciding.heading([result])

    def draw() -> Figure:
        figure, (axes,) = panels([""], (0.1 + 0.09 * len(keys)) * len(shown) + 0.4)
        for index, key in enumerate(keys):
            harms = (deciding.harm(result, key, each, CHANGED.name if by_changes else None) for each in shown.values())
            points = [(row + row_offset(index, len(keys)), *harm) for row, harm in enumerate(harms) if harm]
            draw_dots(axes, points, 100 if by_changes else 1, **style_of(key))
        name_rows(axes, [f"{label(value, 24)} ({subgroup.sentences:,})" for value, subgroup in shown.items()])
        shade_rows(axes, len(shown))
        return label_figure(figure, [axes], measure, label(column, 16), legend_columns=5)

    caption = f"{measure} by {column}, with each subgroup's number of sentences."
    return Chart(f"{caption} {BARS}{_cut_note(len(subgroups), 'largest')}", draw)


def _gaps_chart(result: RunResult, measured_gaps: Sequence[Gap]) -> Chart:
    widest: dict[tuple[str, str], float] = {}
    for gap in measured_gaps:
        widest[gap.value, gap.label] = max(widest.get((gap.value, gap.label), 0), abs(gap.rates["vanilla"].gap or 0))
    kept = sorted(widest, key=lambda row: -widest[row])[:MOST_ROWS]
    rows, measures = [row for row in widest if row in kept], list(dict.fromkeys(gap.measure for gap in measured_gaps))
    keys = wording.in_order(measured_gaps[0].rates)

    def draw() -> Figure:
        figure, grid = panels(measures, (0.1 + 0.1 * len(keys)) * len(rows) + 0.5, 1, sharex=True)
        for axes, measure in zip(grid, measures, strict=True):
            rates_by_row = {
                rows.index((gap.value, gap.label)): gap.rates
                for gap in measured_gaps
                if gap.measure == measure and (gap.value, gap.label) in rows
            }
            axes.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
            for index, key in enumerate(keys):
                points = [
                    (y + row_offset(index, len(keys)), rates[key].gap or 0, rates[key].gap_interval)
                    for y, rates in rates_by_row.items()
                ]
                draw_dots(axes, points, **style_of(key))
            name_rows(axes, [f"{label(value, 20)}: {label(name, 20)}" for value, name in rows])
            shade_rows(axes, len(rows))
        return label_figure(figure, grid, f"Gap to {label(measured_gaps[0].against or '', 20)} (points)")

    other = measured_gaps[0].against
    caption = f"For each {subgroup_column(result)} and class, its rate less that of {other}, before and after erasure."
    return Chart(f"{caption} {BARS}{_cut_note(len(widest), 'widest')}", draw)
