"""Self-contained HTML reports, the files beside them, and the notebook view."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lightning_amnesic.errors import unknown
from lightning_amnesic.reporting import grids, summary, wording
from lightning_amnesic.reporting.across import paired_table
from lightning_amnesic.reporting.chain import MarkedPairs
from lightning_amnesic.reporting.comparison import (
    finding_groups,
    finding_tables,
    format_comparison,
    group,
    runs_table,
    subgroup_and_paired_tables,
    summary_tables,
)
from lightning_amnesic.reporting.headings import mixed_data
from lightning_amnesic.reporting.study_tables import findings_table, split_findings, tables
from lightning_amnesic.reporting.subgroup_tables import MAIN_TABLES
from lightning_amnesic.reporting.table import Table, to_csv
from lightning_amnesic.reporting.text import is_numeric, plural, sentences, visible
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.stored.results import LayersResult, Paired, Result, RunResult

if TYPE_CHECKING:
    from lightning_amnesic.reporting.canvas import Chart

FORMATS = ("svg", "png", "pdf")
_MOST_UNFOLDED = 60


@dataclass(frozen=True)
class Picture:
    caption: str
    svg_base64: str


@dataclass(frozen=True)
class Folded:
    """A table that is collapsed until the reader opens it."""

    table: Table


Block = str | Table | Picture | Folded | MarkedPairs | grids.Grid | None


def write_report(result: Result, folder: Path, formats: Sequence[str] = ("svg", "png")) -> dict[str, Path]:
    """Write `report.html`, the tables, and `figures/NAME.FORMAT` for each of svg, png and pdf in `formats`.

    With no formats nothing is drawn, and the report has the tables alone. Returns the PNG files by name.
    """
    for format in formats:
        if format not in FORMATS:
            raise unknown("figure format", format, FORMATS)
    pictures = {}
    if formats:
        from lightning_amnesic.reporting.figures import study_charts

        pictures = _write_figures(study_charts(result), folder, formats, result.demonstration)
    study_tables, images = tables(result), {name: folder / "figures" / f"{name}.png" for name in pictures}
    opening = next((pictures.pop(key) for key in ("chain", "conditions", "labels", "layers") if key in pictures), None)

    def illustrated(key: str) -> list[Block]:
        table = study_tables.get(key)
        return [pictures[key], Folded(table)] if key in pictures and table else [table]

    def folded(key: str) -> list[Block]:
        return [Folded(study_tables[key])] if key in study_tables else []

    sections: dict[str, list[Block]]
    if isinstance(result, RunResult):
        sections = {
            "Results": [study_tables.get("conditions"), pictures.get("conditions"), study_tables.get("effects")],
            "Replies": [study_tables.get("generations")],
            "Steering": [pictures.get("steering"), study_tables.get("steering")],
            "Audit": [wording.erasure_summary(result), wording.audit_summary(result), study_tables.get("audit")],
            "Round by round": illustrated("curves"),
            "By label": illustrated("by_label"),
            "Changed predictions": [*illustrated("confusion"), study_tables.get("examples")],
        }
    elif wording.is_ranked(result):
        ranked = study_tables["ranking"]
        in_full = [*folded("estimates"), *folded(result.study), Folded(_explanations(result))]
        sections = {
            "Map": _maps(result),
            "Results": [pictures.get("scan"), Folded(ranked) if ranked.rows[_MOST_UNFOLDED:] else ranked, *in_full],
            "Skipped": [study_tables.get("skipped")],
        }
    else:
        main, rest = split_findings(findings_table(result))
        sections = {
            "Map": [pictures.get("positions"), *_maps(result), study_tables.get("positions")],
            "Results": [
                main,
                pictures.get(result.study),
                pictures.get("layers_inlp"),
                rest,
                Folded(_explanations(result)),
            ],
            "Recovery": illustrated("recovery"),
        }
    subgroup_table, *gap_tables = map(study_tables.get, MAIN_TABLES)
    subgroup_blocks = [subgroup_table, pictures.get("by"), *folded("by_conditions"), *gap_tables, pictures.get("gaps")]
    # Seeds and subgroups go directly after the main results.
    leading: dict[str, list[Block]] = {key: sections.pop(key) for key in ("Map", "Results") if key in sections}
    sections = {
        "Summary": [opening, _summary(result)],
        "Counterfactuals": [*_counterfactual_blocks(result, study_tables)],
        **leading,
        "Seeds": [study_tables.get("seeds")],
        "Subgroups": [*subgroup_blocks, *folded("rates")],
        **sections,
        "Associations": [study_tables.get("associations")],
        "Notes": [study_tables.get("notes")],
        "Settings": [Folded(replace(study_tables["settings"], title="All settings"))],
    }
    write_tables({result.property: result}, folder)
    write_atomically(folder / "report.html", _render("report.html", sections, **_page_header(result)))
    return images if "png" in formats else {}


def _summary(result: Result) -> Table | None:
    table = summary.summary_table(result)
    return replace(table, title=table.title or "Effects") if table.rows else None


def _maps(result: Result) -> list[Block]:
    if not isinstance(result, LayersResult) or not (found := grids.grids(result)):
        return []
    return [*found, f"Point at a cell, or tab to it, for its figures and verdict. {grids.caption(result, found[0])}"]


def _counterfactual_blocks(result: Result, study_tables: Mapping[str, Table]) -> list[Block]:
    pairs = result.pairs if isinstance(result, RunResult) else None
    return [study_tables.get("chain"), MarkedPairs(pairs, study_tables["pairs"]) if pairs else None]


def write_tables(results: Mapping[str, Result], folder: Path, paired: Sequence[Paired] = ()) -> None:
    """Write the paper's table for one study or several as `table.md`, `table.csv` and `table.tex`."""
    for format, name in [("markdown", "table.md"), ("csv", "table.csv"), ("latex", "table.tex")]:
        write_atomically(folder / name, format_comparison(results, format, paired))


def write_comparison(results: Mapping[str, Result], folder: Path, paired: Sequence[Paired] = ()) -> None:
    """Write `report.html`, `table.md`, `table.csv`, `table.tex` and `figures/` for studies side by side.

    `results` is keyed by the runs' folder names. Where they apply, `ranking.csv`, `erasers.csv`, `correlation.csv`
    and `paired.csv` are written too.
    """
    from lightning_amnesic.reporting.figures import comparison_charts

    write_tables(results, folder, paired)
    for name in ("ranking", "erasers", "correlation", "paired"):  # an earlier comparison may have left these
        (folder / f"{name}.csv").unlink(missing_ok=True)
    if paired:
        paired_tables = [
            ({"First run": pair.first, "Second run": pair.second}, paired_table(pair, results)) for pair in paired
        ]
        rows = (runs | row for runs, table in paired_tables for row in table.records())
        write_atomically(folder / "paired.csv", to_csv(Table.of("", rows)))
    demonstration = any(result.demonstration for result in results.values())
    pictures = _write_figures(comparison_charts(results), folder, FORMATS, demonstration)
    sections: dict[str, list[Block]] = {}
    if runs := group(results, RunResult):
        summaries = summary_tables(runs)
        for name, table in summaries.items():
            write_atomically(folder / f"{name}.csv", to_csv(table))
        glossary = wording.glossary(runs.results.values())
        main = runs_table(runs)
        main.caption = f"{glossary} {main.caption}"
        sections = {
            "Erasers": [summaries.get("erasers"), pictures.get("erasers")],
            "Results": [pictures.get("runs"), summaries.get("ranking"), main, summaries.get("correlation")],
            "Round by round": [pictures.get("curves")],
        }
    for studies in finding_groups(results):
        kind = next(iter(studies.results.values())).study
        layer_pictures = [
            pictures.get(name) for name in ("layers_inlp", "positions", "parts", "recovery") if kind == "layers"
        ]
        sections[kind.capitalize()] = [pictures.get(kind), *layer_pictures, *finding_tables(studies)]
    sections["Subgroups"] = [*subgroup_and_paired_tables(results)]
    sections["Two models"] = [paired_table(pair, results) for pair in paired]
    records = [
        {"Run": key, "Question": wording.question(result), "Finding": ". ".join(wording.headline(result))}
        for key, result in results.items()
    ]
    notes = [
        {"Run": key, "Note": note.message, "Count": str(note.count)}
        for key, result in results.items()
        for note in result.notes
    ]
    sections["Verdicts"] = [Table.of("Each study's finding", records), wording.LIMIT]
    sections["Notes"] = [Folded(Table.of("All notes", notes)) if notes else None]
    sections["Settings"] = [Folded(replace(tables(result)["settings"], title=key)) for key, result in results.items()]
    properties = ", ".join(dict.fromkeys(result.property for result in results.values()))
    backbones = ", ".join(dict.fromkeys(result.backbone for result in results.values()))
    page = _render(
        "report.html",
        sections,
        title=f"Amnesic probing: {properties}",
        setup=f"{plural(len(results), 'run')} of {backbones}.",
        demonstration=sentences(mixed_data(results), wording.DEMONSTRATION if demonstration else ""),
        headline="",
    )
    write_atomically(folder / "report.html", page)


def notebook_html(result: Result) -> str:
    """The verdict and its table, as an HTML fragment whose styles affect nothing outside it. Others are folded."""
    study_tables = tables(result)
    asked_for = [study_tables.get(key) for key in ("steering", *MAIN_TABLES)]
    further = ("conditions", "effects", "chain", "audit", result.study, "notes")
    folded = [Folded(study_tables[key]) for key in further if key in study_tables]
    blocks: list[Block] = [_summary(result), *_maps(result), *asked_for, *folded]
    return _render("notebook.html", {"": blocks}, **_page_header(result) | {"setup": summary.setting(result)})


def _explanations(result: Result) -> Table:
    rows = [
        [name, sentences(each.verdict.explanation, wording.erasure_summary(each), wording.audit_summary(each))]
        for name, each in wording.findings_by_name(result).items()
    ]
    return Table("Each verdict, erasure and audit in full", ["Erased", "Finding"], rows)


def _page_header(result: Result) -> dict[str, str]:
    headline, explanation = wording.headline(result)
    return {
        "title": wording.question(result),
        "setup": wording.setup(result),
        "demonstration": wording.DEMONSTRATION if result.demonstration else "",
        "headline": headline,
        "outcome": result.verdict.outcome.replace(" ", "-") if isinstance(result, RunResult) else "",
        "explanation": explanation,
        "limit": wording.limit(result),
    }


def _write_figures(
    charts: Mapping[str, "Chart"], folder: Path, formats: Sequence[str], demonstration: bool
) -> dict[str, Picture]:
    from lightning_amnesic.reporting.canvas import render

    pictures = {}
    for name, chart in charts.items():
        files = render(chart, dict.fromkeys(["svg", *formats]), demonstration)
        for format in formats:
            write_atomically(folder / "figures" / f"{name}.{format}", files[format])
        pictures[name] = Picture(chart.caption, b64encode(files["svg"]).decode())
    return pictures


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("lightning_amnesic.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["visible"] = visible
    environment.tests["numeric"] = is_numeric
    return environment


def _render(template: str, sections: Mapping[str, Sequence[Block]], **values: Any) -> str:
    filled = {heading: kept for heading, blocks in sections.items() if (kept := list(filter(None, blocks)))}
    return _environment().get_template(template).render(sections=filled, **values)
