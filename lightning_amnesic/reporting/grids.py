"""A map as a grid of cells, each with all that a reader may want to know of it. The page and the figure both use it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lightning_amnesic.data.positions import ALL, LABELLED, SCORED
from lightning_amnesic.models.sites import PART_KINDS, Site
from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.ranking import measure_words
from lightning_amnesic.reporting.text import capitalised, interval, number, percent, sentences
from lightning_amnesic.stats.explanations import place
from lightning_amnesic.stats.measures import LOG_ODDS
from lightning_amnesic.stats.ranking import sizes
from lightning_amnesic.stored.results import Estimate, Finding, LayersResult, place_of

# The colour scale spans at least this many times the smallest effect of interest, so that noise stays pale.
_LEAST_EXTENT = 5
_HEADINGS = {"residual": "Input", "attention": "Attn", "mlp": "MLP"}
_TITLES = {
    LABELLED: "Edited at the labelled words",
    ALL: "Edited at all positions",
    SCORED: "Edited at the scored place",
}


class Cell(NamedTuple):
    """An effect, measured or `estimated`, and the `lines` that are shown when the reader points at it."""

    value: float | None
    lines: Sequence[str]
    used: bool = False
    estimated: bool = False


@dataclass(frozen=True)
class Grid:
    """`cells` has a list for each of `rows`, with None where there is no site. Colours run from 0 to `extent`."""

    title: str
    corner: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Sequence[Cell | None]]
    extent: float
    measure: str

    def text(self, cell: Cell) -> str:
        digits = 1 if self.extent >= 10 else 2 if self.extent >= 0.5 else 3
        return "" if cell.value is None else "≈" * cell.estimated + number(cell.value, digits)


def _name(cell: Finding | Estimate) -> str:
    return capitalised(place(cell))


def _lines(finding: Finding) -> Iterator[str]:
    yield _name(finding)
    in_all, beyond = sizes(finding)
    if size := beyond or in_all:
        yield f"{measure_words(finding)}: {number(size.value)} {interval((size.low, size.high))}"
    if size and finding.contrast and finding.verdict.measure == LOG_ODDS.name:
        where = f" where the label is {finding.contrast.label}" * bool(finding.contrast.label)
        yield f"It is the fall in {wording.contrasted(finding.contrast)}{where}."
    if (placebo := finding.placebo) and placebo.interval:
        yield f"Placebo: {number(placebo.effect)} {interval(placebo.interval)}"
    if share := (finding.shares or {}).get("patch"):
        yield f"Share of the changed text's effect: {percent(share.share, 0)}%"
    for key in (key for key in ("patch", "swap", "amnesic") if key in finding.conditions):
        yield f"Accuracy under {wording.condition_name(key)}: {percent(finding.conditions[key].accuracy, 1)}%"
    yield f"Verdict: {wording.verdict(finding.verdict)}"


def _cell(each: Finding | Estimate) -> Cell:
    if isinstance(each, Estimate):
        lines = [
            _name(each),
            f"Estimate by gradient: {number(each.estimate)}",
            "It was not measured, and has no verdict.",
        ]
        return Cell(each.estimate, lines, estimated=True)
    in_all, beyond = sizes(each)
    size = beyond or in_all
    return Cell(size.value if size else None, list(_lines(each)), each.verdict.outcome == "used")


def _column(site: Site) -> tuple[int, int]:
    return PART_KINDS.index(site.kind), site.attention_head or 0


def grids(result: LayersResult) -> list[Grid]:
    """With `--parts`, one of block by part for each position. Else any one of position by layer."""
    if not (wording.maps_parts(result) or wording.positions(result)) or not any(x.deciding for x in result.layers):
        return []
    every: dict[str, Finding | Estimate] = {
        place_of(each): each for each in (*(result.estimates or ()), *result.layers)
    }
    cells = {(each.edit_at, Site.parse(each.layer)): _cell(each) for each in every.values()}
    positions, sites = list(dict.fromkeys(at for at, _ in cells)), sorted({site for _, site in cells})
    least = _LEAST_EXTENT * max(each.verdict.smallest_effect or 0 for each in result.layers)
    extent = max(least, 1e-9, *(abs(cell.value or 0) for cell in cells.values()))
    measure = " or ".join(dict.fromkeys(measure_words(x) for x in result.layers if x.verdict.effect is not None))
    if not wording.maps_parts(result):
        rows = [[cells.get((at, site)) for site in sites] for at in positions]
        return [Grid("Each cell", "Layer", list(map(str, positions)), list(map(str, sites)), rows, extent, measure)]
    layers, columns = list(dict.fromkeys(x.layer for x in sites)), {_column(x): x for x in sorted(sites, key=_column)}
    headings = [_HEADINGS.get(site.kind, str(site.attention_head)) for site in columns.values()]

    def grid(at: str | None) -> Grid:
        rows = [[cells.get((at, Site(i, x.part, x.attention_head, x.stack))) for x in columns.values()] for i in layers]
        return Grid(
            _TITLES.get(at or LABELLED, f"Edited at {at}"),
            "Block",
            list(map(str, layers)),
            headings,
            rows,
            extent,
            measure,
        )

    return list(map(grid, positions))


def caption(result: LayersResult, grid: Grid) -> str:
    contrasts = set(map(wording.contrast_caption, result.layers)) - {""}
    of_each = "Each cell has the label and the answer that it moves most clearly." * bool(contrasts)
    return sentences(
        contrasts.pop() if len(contrasts) == 1 else sentences(grid.measure and f"{grid.measure}.", of_each),
        "A numbered column is an attention head."
        * any(name.isdecimal() for name in grid.columns)
        * (grid.corner == "Block"),
        "Input is the residual stream that the block reads." * ("Input" in grid.columns),
        "Attn is the attention's whole output." * ("Attn" in grid.columns),
        'An outline marks the verdict "used".',
        wording.correction(result.layers),
        f"≈ marks an estimate. {wording.ESTIMATES}" * bool(result.estimates),
    )
