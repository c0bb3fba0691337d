"""The figures of `--data.by`, for a run."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.canvas import GREY, Chart, finish, label, look, name_rows, panels
from lightning_amnesic.reporting.plots import BARS, dots, offset, stripes
from lightning_amnesic.reporting.subgroup_tables import Gap, column, gaps
from lightning_amnesic.reporting.text import capitalised
from lightning_amnesic.stored.results import RunResult

MOST_ROWS = 30


def subgroup_charts(result: RunResult) -> dict[str, Chart]:
    found = [gap for gap in gaps(result) if gap.rates["vanilla"].gap is not None]
    return ({"by": _conditions(result)} if result.by else {}) | ({"gaps": _gaps(result, found)} if found else {})


def _cut(rows: int, which: str) -> str:
    return f" These are the {MOST_ROWS} {which} of {rows}." if rows > MOST_ROWS else ""


def _conditions(result: RunResult) -> Chart:
    every = result.by or {}
    largest = sorted(every, key=lambda value: -every[value].sentences)[:MOST_ROWS]
    shown = {value: subgroup for value, subgroup in every.items() if value in largest}
    keys = [key for key in ("vanilla", "rand", "amnesic", "held", "swap") if key in result.conditions]

    def draw() -> Figure:
        figure, (axes,) = panels([""], (0.1 + 0.09 * len(keys)) * len(shown) + 0.4)
        for index, key in enumerate(keys):
            conditions = enumerate(subgroup.conditions[key] for subgroup in shown.values())
            points = [(row + offset(index, len(keys)), x.accuracy, x.accuracy_interval) for row, x in conditions]
            dots(axes, points, **look(key))
        name_rows(axes, [f"{label(value, 24)} ({subgroup.sentences:,})" for value, subgroup in shown.items()])
        stripes(axes, len(shown))
        return finish(figure, [axes], f"{capitalised(wording.measure(result))} (%)", label(column(result), 16), 5)

    caption = f"{capitalised(wording.measure(result))} by {column(result)}, with each subgroup's number of sentences."
    return Chart(f"{caption} {BARS}{_cut(len(every), 'largest')}", draw)


def _gaps(result: RunResult, found: Sequence[Gap]) -> Chart:
    widest: dict[tuple[str, str], float] = {}
    for gap in found:
        widest[gap.value, gap.label] = max(widest.get((gap.value, gap.label), 0), abs(gap.rates["vanilla"].gap or 0))
    kept = sorted(widest, key=lambda row: -widest[row])[:MOST_ROWS]
    rows, measures = [row for row in widest if row in kept], list(dict.fromkeys(gap.measure for gap in found))
    keys = wording.in_order(found[0].rates)

    def draw() -> Figure:
        figure, grid = panels(measures, (0.1 + 0.1 * len(keys)) * len(rows) + 0.5, 1, sharex=True)
        for axes, measure in zip(grid, measures, strict=True):
            own = {
                rows.index(at): x.rates for x in found if x.measure == measure and (at := (x.value, x.label)) in rows
            }
            axes.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
            for index, key in enumerate(keys):
                points = [(y + offset(index, len(keys)), x[key].gap or 0, x[key].gap_interval) for y, x in own.items()]
                dots(axes, points, **look(key))
            name_rows(axes, [f"{label(value, 20)}: {label(name, 20)}" for value, name in rows])
            stripes(axes, len(rows))
        return finish(figure, grid, f"Gap to {label(found[0].against or '', 20)} (points)")

    caption = (
        f"For each {column(result)} and class, its rate less that of {found[0].against}, before and after erasure."
    )
    return Chart(f"{caption} {BARS}{_cut(len(widest), 'widest')}", draw)
