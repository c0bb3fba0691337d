"""The figure that opens a report with counterfactuals: each link of the chain, on the measure that decides."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.canvas import GREY, Chart, label, label_figure, name_rows, panels, style_of
from lightning_amnesic.reporting.chain import LINKS, measure_caption, with_counterfactuals
from lightning_amnesic.reporting.effect_plots import draw_series
from lightning_amnesic.reporting.plots import BARS, row_offset
from lightning_amnesic.reporting.text import sentences
from lightning_amnesic.stored.results import Finding, LabelsResult, Result, RunResult

_ROWS = {
    "counterfactual": "The text changed",
    "patch": "The site's vectors patched",
    "swap": "The linear encoding swapped",
    "amnesic": "The linear encoding erased",
    "placebo": "A made-up property",
}


def _one_site(result: RunResult) -> Figure:
    effects = {key: found for key in (*LINKS, "placebo") if (found := deciding.harm(result, key))}
    sign = deciding.direction(result)
    figure, (axes,) = panels([""], 0.36 * len(effects) + 0.1)
    axes.axvline(0, color=GREY, linewidth=0.8)
    for row, (key, (value, bounds)) in enumerate(effects.items()):
        axes.barh(row, value := sign * value, 0.55, color=style_of(key)["color"], alpha=0.75)
        axes.plot([sign * end for end in bounds or ()], [row for _ in bounds or ()], color="#222222", linewidth=1.2)
        share = (result.shares or {}).get(key)
        text = f"{value:z.2f}" + (f"  ({share.share:z.0%})" if share else "")
        axes.text(1.02, row, text, va="center", transform=axes.get_yaxis_transform())
    name_rows(axes, [f"{_ROWS[key]}\n({wording.condition_name(key)})" for key in effects])
    return label_figure(figure, [axes], label(deciding.heading([result], sign), 60), legend_columns=0)


def _panel(axes: Axes, findings: Mapping[str, Finding], joined: bool) -> None:
    axes.axhline(0, color=GREY, linewidth=0.8)
    for index, key in enumerate(LINKS):
        places = (x + row_offset(index, len(LINKS)) / 3 for x in range(len(findings)))
        harms = dict(zip(places, (deciding.harm(each, key) for each in findings.values()), strict=True))
        draw_series(axes, harms, ms=3.5, lw=1.1 * joined, **style_of(key))
    step = 1 + (len(findings) - 1) // 9 * joined
    axes.set_xticks(range(0, len(findings), step), [label(name, 12) for name in findings][::step])
    axes.grid(axis="y")


def chain(result: Result) -> Chart:
    findings = with_counterfactuals(result)

    def draw() -> Figure:
        if isinstance(result, RunResult):
            return _one_site(result)
        by_label, by_position = isinstance(result, LabelsResult), dict[str, dict[str, Finding]]()
        for name, each in findings.items():
            title = f"At {each.edit_at}{', direction borrowed' * bool(each.borrowed)}" if each.edit_at else ""
            by_position.setdefault(title, {})[name if by_label else str(each.layer)] = each
        figure, grid = panels(list(by_position), 2.3, sharey=True)
        for axes, own in zip(grid, by_position.values(), strict=True):
            _panel(axes, own, joined=not by_label)
        heading = label(deciding.heading(findings.values()))
        return label_figure(figure, grid, "Label" if by_label else "Layer edited", heading)

    return Chart(
        sentences(
            "The effect of changing the text, the part of it that passes through the edited vectors, and the part of",
            "that which their linear encoding carries. Erasure goes about half as far as a swap.",
            "In brackets is each link's share of the one above." * isinstance(result, RunResult),
            measure_caption(result),
            wording.borrowed_caption(findings.values()),
            BARS,
        ),
        draw,
    )
