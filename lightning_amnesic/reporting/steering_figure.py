"""The dose-response curve: the judge's score by strength, above the two signs of broken text."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lightning_amnesic.reporting.canvas import Chart, label, label_figure, panels, style_of
from lightning_amnesic.reporting.replies import STEERING, score_words
from lightning_amnesic.stored.results import Dose, RunResult


def steering(doses: Sequence[Dose], result: RunResult) -> Chart:
    def draw() -> Figure:
        rows = {"score": label(score_words(doses, result)), "fluency": "Fluency", "repetition": "Repetition (%)"}
        figure, grid = panels([""] * len(rows), 1.4, most_columns=1, sharex=True, height_ratios=[2, 1, 1])
        series = {"": ("swap", label(f"Toward {doses[0].toward}")), "random_": ("swap_rand", "Random direction")}
        strengths = [each.strength for each in doses]
        for axes, measure in zip(grid, rows, strict=True):
            for prefix, (condition, name) in series.items():
                key, colour = prefix + measure, style_of(condition)["color"]
                figures = np.array([[getattr(each, key), *getattr(each, f"{key}_interval")] for each in doses])
                values, low, high = figures.T * (100 if measure == "repetition" else 1)
                axes.plot(strengths, values, color=colour, marker="s" if prefix else "o", label=name)
                low = np.maximum(low, 0) if measure == "repetition" else low
                axes.fill_between(strengths, low, high, color=colour, alpha=0.15, linewidth=0)
            axes.grid(axis="y")
        label_figure(figure, grid, "Strength")
        for axes, words in zip(grid, rows.values(), strict=True):
            axes.set_ylabel(words)
        return figure

    return Chart(f"Steering toward {doses[0].toward}, with 95% intervals. {STEERING}", draw)
