"""The style that all figures share, and their export. Matplotlib's global state is restored afterwards."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from lightning_amnesic.reporting.text import code_point, visible
from lightning_amnesic.reporting.wording import condition_name

WIDTH = 5.6  # Inches, for one panel. A grid of panels takes a two-column page's text width.
GRID_WIDTH = 7.0
FONT = "DejaVu Sans"  # Shipped with matplotlib, so that figures look the same everywhere.
GREY = "#6b6b6b"
AUDIT_FAILED = "Audit failed"
NO_FONT = "No installed font has the characters shown as \\u codes. The SVG has them as text."
_FOOTNOTE: dict[str, Any] = {"color": GREY, "size": 7, "style": "italic"}
_USE_CODE_POINTS = ContextVar("spelt_out", default=False)

# Okabe and Ito's colours. The markers differ too, for print in grey.
_COLOURS_AND_MARKERS = {
    "vanilla": ("#222222", "o"),
    "amnesic": ("#D55E00", "D"),
    "counterfactual": ("#009E73", "s"),
    "counterfactual_rand": ("#0072B2", "X"),
    "patch": ("#E69F00", "o"),
    "patch_rand": ("#0072B2", "o"),
    "rand": ("#0072B2", "s"),
    "matched": ("#56B4E9", "^"),
    "matched_move": ("#56B4E9", "p"),
    "swap": ("#7B3294", "*"),
    "swap_rand": ("#0072B2", "*"),
    "swap_total": ("#7B3294", "p"),
    "placebo": ("#CC79A7", "X"),
    "held": ("#B2182B", "H"),
    "held_rand": ("#0072B2", "H"),
    "held_matched": ("#56B4E9", "H"),
    "held_matched_move": ("#56B4E9", "8"),
    "held_dropout": ("#8c8c8c", "H"),
    "dropout": ("#8c8c8c", "v"),
    "leace": ("#E69F00", "d"),
    "control_task": ("#CC79A7", "P"),
    "selectivity": ("#009E73", "o"),
    "selectivity_withheld": ("#009E73", "X"),
    "selectivity_unerased": ("#009E73", "h"),
    "mnestic": ("#E69F00", "<"),
    "mnestic_rand": ("#0072B2", "<"),
    "scrubbed": ("#D55E00", ">"),
    "scrubbed_rand": ("#0072B2", ">"),
}
_STYLE: dict[Any, Any] = {
    "font.family": [FONT],
    "font.size": 8.5,
    "text.parse_math": False,
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    # With no fixed title position, matplotlib measures every tick label at each draw.
    "axes.titley": 1.0,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "amnesic",
}
# Without dates, the same result gives the same bytes.
_METADATA: dict[str, dict[str, Any]] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Chart:
    """A caption, and a function that draws the figure when it is needed."""

    caption: str
    draw: Callable[[], Figure]


def style_of(condition: str) -> dict[str, Any]:
    """A condition's colour, marker and legend label, as keywords for `Axes.plot`."""
    colour, marker = _COLOURS_AND_MARKERS.get(condition, (GREY, "o"))
    return {"color": colour, "marker": marker, "label": label(condition_name(condition))}


@cache
def _glyphs(file: str) -> frozenset[int]:
    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):  # Matplotlib's list of fonts outlives the files.
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


@cache
def _find_new_fonts() -> None:
    """Add the fonts that were installed after matplotlib cached its list."""
    known = {font.fname for font in font_manager.fontManager.ttflist}
    for file in sorted(set(font_manager.findSystemFonts()) - known):
        with suppress(OSError, RuntimeError, NotImplementedError):
            font_manager.fontManager.addfont(file)


@cache
def _font_for(character: str) -> str | None:
    """An installed font that has `character`."""
    if character.isascii() or ord(character) in _glyphs(
        font_manager.findfont(font_manager.FontProperties(family=[FONT]))
    ):
        return FONT
    _find_new_fonts()
    shipped = Path(matplotlib.get_data_path())
    fonts = [
        font
        for font in font_manager.fontManager.ttflist
        if font.style == "normal"
        and font.weight in (400, "normal")
        # Matplotlib's other fonts hold mathematical symbols and placeholder boxes.
        and (font.name == FONT or not Path(font.fname).is_relative_to(shipped))
    ]
    fonts.sort(key=lambda font: (font.name != FONT, "Sans" not in font.name, "Mono" in font.name, font.name))
    return next((font.name for font in fonts if ord(character) in _glyphs(font.fname)), None)


def label(text: str, max_length: int = 40) -> str:
    """`text` for a figure, shortened if need be.

    In a PNG or a PDF, a character that no font has is written as its code point, since empty boxes all look alike.
    """
    shown = visible(text)
    if _USE_CODE_POINTS.get():
        shown = "".join(character if _font_for(character) else code_point(character) for character in shown)
    # Both ends are kept, since long names often differ only at one.
    return shown if len(shown) <= max_length else f"{shown[: max_length // 2]}…{shown[-(max_length // 2 - 1) :]}"


def panels(
    titles: Sequence[str], height: float, most_columns: int = 3, width: float = WIDTH, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each title; `height` is one row's, and `width` that of a panel on its own."""
    rows = ceil(len(titles) / most_columns)
    columns = ceil(len(titles) / rows)
    width = width if columns == 1 else GRID_WIDTH
    figure = Figure(figsize=(width, height * rows + 0.6), layout="constrained")
    FigureCanvasAgg(figure)
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(textwrap.fill(label(title, 90), int(11 * width / columns)))
    for index in range(len(titles), len(grid)):
        grid[index].remove()
        grid[index - columns].tick_params(labelbottom=True)
    return figure, grid[: len(titles)]


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the rows y = 0, 1, 2, ... with `names`, from the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def label_figure(figure: Figure, grid: Sequence[Axes], x: str, y: str = "", legend_columns: int = 4) -> Figure:
    """Label the axes once for all panels, and put one legend above them, unless `legend_columns` is 0."""
    if len(grid) == 1:
        grid[0].set(xlabel=x, ylabel=y)
    else:
        figure.supxlabel(x, fontsize="medium")
        if y:
            figure.supylabel(y, fontsize="medium")
    entries = {name: line for axes in grid for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    entries = dict(sorted(entries.items(), key=lambda entry: entry[0] == AUDIT_FAILED))
    if entries and legend_columns:
        columns = ceil(len(entries) / ceil(len(entries) / legend_columns))
        figure.legend(list(entries.values()), list(entries), loc="outside upper center", ncols=columns)
    return figure


def render(chart: Chart, formats: Iterable[str], demonstration: bool = False) -> dict[str, bytes]:
    """The chart as a file's content in each format."""
    # From matplotlib's defaults, since a user's own style (LaTeX text, say) would make markup of corpus text.
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if not key.startswith("backend")}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, fonts = _laid_out(chart, demonstration)
        # An SVG's viewer has fonts of its own, and shapes any script.
        matplotlib.rcParams["svg.fonttype"] = "path" if fonts <= {FONT} else "none"
        with_code_points, files = None, {}
        for format in formats:
            if format != "svg" and None in fonts and with_code_points is None:
                previous = _USE_CODE_POINTS.set(True)
                try:
                    with_code_points, _ = _laid_out(chart, demonstration)
                    with_code_points.text(0.006, 0, NO_FONT, va="top", **_FOOTNOTE)
                finally:
                    _USE_CODE_POINTS.reset(previous)
            content = io.BytesIO()
            drawn = with_code_points if with_code_points and format != "svg" else figure
            drawn.savefig(
                content,
                format=format,
                dpi=200,
                metadata=_METADATA.get(format),
                bbox_inches="tight" if drawn is with_code_points else None,
            )
            files[format] = content.getvalue()
        return files


def _laid_out(chart: Chart, demonstration: bool) -> tuple[Figure, set[str | None]]:
    """The figure, laid out once for all formats, and the fonts that it needs, with None for a missing one."""
    figure, fonts = chart.draw(), set[str | None]()
    if demonstration:
        figure.text(0.006, 0.06 / figure.get_figheight(), "Demonstration", **_FOOTNOTE)
    for text in figure.findobj(Text):
        text_fonts = set(map(_font_for, text.get_text()))
        fonts |= text_fonts
        text.set_fontfamily([FONT, *sorted(font for font in text_fonts if font and font != FONT)])
    if fonts - {FONT}:
        for text in figure.findobj(Text):
            text.set_fontfamily([*text.get_fontfamily(), "sans-serif"])
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    return figure, fonts
