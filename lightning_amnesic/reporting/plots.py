"""Line and dot plots. Those that take a mapping draw a panel for each study, under its key."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from math import nan
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.canvas import (
    AUDIT_FAILED,
    GREY,
    Chart,
    label,
    label_figure,
    name_rows,
    panels,
    style_of,
)
from lightning_amnesic.reporting.study_tables import label_drops
from lightning_amnesic.reporting.text import capitalised, percent, sentences
from lightning_amnesic.stored.results import Finding, Interval, LabelsResult, LayersResult, Result, RunResult

MOST_LABELS = 60
BARS = "Bars are 95% intervals."

Point = tuple[float, float, Interval | None]
"""A y position, a value as a fraction, and its interval."""


def _measure(results: Iterable[Result]) -> str:
    names = {wording.measure(result) for result in results}
    return names.pop() if len(names) == 1 else "accuracy"


def draw_dots(axes: Axes, points: Sequence[Point], **style: Any) -> None:
    # Not `errorbar`, which refuses a bootstrap interval that lies to one side of its estimate.
    if bars := [(y, 100 * bounds[0], 100 * bounds[1]) for y, _, bounds in points if bounds]:
        axes.hlines(*zip(*bars, strict=True), color=style["color"], linewidth=1.2)
    axes.plot([100 * x for _, x, _ in points], [y for y, _, _ in points], linestyle="none", clip_on=False, **style)


def _failed_audit(finding: Finding) -> bool:
    return finding.audit is not None and not finding.audit.passed


def _mark_failed_audits(axes: Axes, key: str, points: Sequence[tuple[float, float]]) -> None:
    """Draw hollow markers where erasure failed its audit, since a figure is often shown without its table."""
    if points:
        style = style_of(key)
        style.update(label=None, markerfacecolor="white", markersize=5, linestyle="none")
        axes.plot(*zip(*points, strict=True), **style)
        style.update(color=GREY, marker="s", label=AUDIT_FAILED)
        axes.plot([], [], **style)


def row_offset(index: int, count: int) -> float:
    """A vertical shift for one of `count` points in a row, so that their intervals do not cover each other."""
    return (index - (count - 1) / 2) * min(0.24, 0.7 / count)


def conditions(result: RunResult) -> Chart:
    def draw() -> Figure:
        keys = wording.in_order(result.conditions)
        figure, (axes,) = panels([""], 0.22 * len(keys) + 0.1)
        if vanilla := result.conditions.get("vanilla"):
            axes.axvline(100 * vanilla.accuracy, color=GREY, linewidth=0.8, linestyle="--")
        for row, key in enumerate(keys):
            condition = result.conditions[key]
            draw_dots(axes, [(row, condition.accuracy, condition.accuracy_interval)], **style_of(key))
            seeds = [100 * repeat.accuracy[key] for repeat in result.repeats or ()]
            axes.plot(seeds, [row] * len(seeds), linestyle="none", marker="|", markersize=8, color=GREY, zorder=1)
            axes.text(
                1.11, row, percent(condition.accuracy), ha="right", va="center", transform=axes.get_yaxis_transform()
            )
        name_rows(axes, [style_of(key)["label"] for key in keys])
        axes.grid(axis="y")
        return label_figure(figure, [axes], f"{capitalised(wording.measure(result))} (%)", legend_columns=0)

    seed_note = ", and the grey ticks are the seeds" if result.repeats else ""
    lines = f"The dashed line is Vanilla{seed_note}."
    return Chart(f"{capitalised(wording.measure(result))} in each condition. {BARS} {lines}", draw)


def runs(results: Mapping[str, RunResult]) -> Chart:
    def draw() -> Figure:
        present = {key for run in results.values() for key in run.conditions}
        keys = [key for key in ("vanilla", "rand", "matched", "amnesic", "swap", "patch") if key in present]
        names = [
            textwrap.wrap(label(name, 84), 30) + ["(audit failed)"] * _failed_audit(run)
            for name, run in results.items()
        ]
        figure, (axes,) = panels([""], max(0.4, 0.16 * max(map(len, names))) * len(results) + 0.3)
        for index, key in enumerate(keys):
            points = [
                (row + row_offset(index, len(keys)), condition.accuracy, condition.accuracy_interval)
                for row, run in enumerate(results.values())
                if (condition := run.conditions.get(key))
            ]
            draw_dots(axes, points, **style_of(key))
        name_rows(axes, ["\n".join(lines) for lines in names])
        shade_rows(axes, len(results))
        return label_figure(figure, [axes], f"{capitalised(_measure(results.values()))} (%)")

    return Chart(f"Each run's {_measure(results.values())} after erasure, beside its controls. {BARS}", draw)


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
    return Chart(f"{caption} Dashed: the accuracy of the probe trained at that point.", draw)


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
                hollow = {"markerfacecolor": "none", "markersize": 5.5} if key == "rand" else {}
                draw_dots(axes, points, **style_of(key), **hollow)
        name_rows(axes, [f"{label(name, 24)}  ({rows[name].tokens:,})" for name in names])
        axes.set_xlim(-2, 102)
        axes.grid(axis="x")
        return label_figure(figure, [axes], f"{capitalised(wording.measure(result))} (%)", "Label (tokens)")

    caption = f"{capitalised(wording.measure(result))} on the tokens of each label, the largest drop first."
    cut_note = f"Only the {MOST_LABELS} commonest of {len(rows)} labels are drawn." if len(rows) > MOST_LABELS else ""
    return Chart(sentences(caption, "Figures for rare labels are noisy.", cut_note), draw)


def _effect_style(key: str, findings: Iterable[Finding]) -> dict[str, Any]:
    effect = next(finding.effects[key] for finding in findings if key in finding.effects)
    return style_of(key) | {"label": wording.effect_name(effect)}


def labels(results: Mapping[str, LabelsResult]) -> Chart:
    rows = max(len(result.labels) for result in results.values())

    def draw() -> Figure:
        figure, grid = panels(list(results), 0.24 * min(rows, MOST_LABELS) + 0.4, most_columns=2)
        for axes, result in zip(grid, results.values(), strict=True):
            keys = wording.control_effects(result.labels.values())
            sizes = {
                name: finding.effects[keys[0]].accuracy
                for name, finding in result.labels.items()
                if keys[0] in finding.effects
            }
            names = sorted(sizes, key=lambda name: -sizes[name])[:MOST_LABELS]
            axes.axvline(0, color=GREY, linewidth=0.8)
            for index, key in enumerate(keys):
                points: list[Point] = [
                    (row + row_offset(index, len(keys)), effect.accuracy, effect.accuracy_interval)
                    for row, name in enumerate(names)
                    if (effect := result.labels[name].effects.get(key))
                ]
                draw_dots(axes, points, **_effect_style(key, result.labels.values()))
                failed = [(100 * x, y) for y, x, _ in points if _failed_audit(result.labels[names[round(y)]])]
                _mark_failed_audits(axes, key, failed)
            name_rows(axes, [label(name, 24) for name in names])
            shade_rows(axes, len(names))
        return label_figure(figure, grid, f"Difference in {_measure(results.values())} (points)", legend_columns=3)

    cut_note = f"Only the {MOST_LABELS} largest are drawn." if rows > MOST_LABELS else ""
    return Chart(sentences("The effect of erasing each label against the rest.", BARS, cut_note), draw)


def layers(results: Mapping[str, LayersResult]) -> Chart:
    def draw() -> Figure:
        columns = 2 if len(results) in (2, 4, 8) else 3
        figure, grid = panels(list(results), 2.5 if len(results) == 1 else 1.9, columns, sharey=True)
        for axes, result in zip(grid, results.values(), strict=True):
            axes.axhline(0, color=GREY, linewidth=0.8)
            for key in wording.control_effects(result.layers):
                effects = {x: finding.effects[key] for x, finding in enumerate(result.layers) if key in finding.effects}
                style = _effect_style(key, result.layers)
                low, high = ([100 * effect.accuracy_interval[end] for effect in effects.values()] for end in (0, 1))
                axes.vlines(list(effects), low, high, color=style["color"], linewidth=1)
                axes.plot(
                    list(effects), [100 * effect.accuracy for effect in effects.values()], ms=3.5, lw=1.1, **style
                )
                failed = [(x, 100 * effects[x].accuracy) for x in effects if _failed_audit(result.layers[x])]
                _mark_failed_audits(axes, key, failed)
            names = [str(finding.layer) for finding in result.layers]
            step = 1 + (len(names) - 1) * min(len(results), columns) // 27
            axes.set_xticks(range(0, len(names), step), names[::step])
            axes.grid(axis="y")
        return label_figure(figure, grid, "Layer erased", "Difference (points)", legend_columns=3)

    caption = f"The effect on {_measure(results.values())} of erasing at one layer; 0 is the embeddings."
    return Chart(f"{caption} Above zero, erasing the property does the greater harm. {BARS}", draw)
