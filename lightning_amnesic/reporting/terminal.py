"""Results in the terminal. Everything is printed as `Text`, so that nothing from a corpus is read as markup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.across import paired_table
from lightning_amnesic.reporting.comparison import finding_groups, further_tables, group, runs_table, summary_tables
from lightning_amnesic.reporting.headings import headings, mixed_data
from lightning_amnesic.reporting.study_tables import tables
from lightning_amnesic.reporting.subgroup_tables import MAIN_TABLES
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import is_numeric, plural, visible
from lightning_amnesic.stored.results import LabelsResult, LayersResult, Paired, Result, RunResult

_MOST_ROWS, _MOST_EXPLAINED = 24, 3
_OUTCOME_STYLES = {"used": "bold green", "inconclusive": "bold yellow"}


def print_result(result: Result, console: Console | None = None, report: Path | None = None) -> None:
    """Print a study's main table, its audit, where its `report` is, and last its verdict."""
    console = console or Console()
    console.print()
    _say(console, wording.question(result), "bold")
    _say(console, wording.setup(result), "dim")
    if isinstance(result, RunResult):
        _run(console, result)
    else:
        _findings(console, result)
    if result.associations:
        _say(console, wording.associations(result))
    for table in filter(None, map(tables(result).get, MAIN_TABLES)):
        _print(console, _brief(table))
    console.print()
    if result.notes:
        _say(console, f"See the report for {plural(len(result.notes), 'note')} on the data and the run.", "dim")
    _closing(console, [result], report)
    _verdict(console, result)


def print_comparison(
    results: Mapping[str, Result],
    console: Console | None = None,
    report: Path | None = None,
    paired: Sequence[Paired] = (),
) -> None:
    """Print studies side by side, and last each one's verdict. `results` is keyed by the runs' folder names."""
    console = console or Console()
    if runs := group(results, RunResult):
        _print(console, runs_table(runs))
        for table in summary_tables(runs).values():
            # The table above has these two, and without them a row fits 80 columns.
            _print(console, table.select(name for name in table.columns if name not in ("Audit", "Vanilla")))
    for studies in finding_groups(results):
        for name, result in studies.results.items():
            _findings(console, result, f": {name}")
            _say(console, wording.setup(result), "dim")
        console.print()
        _say(console, studies.headings.caption(), "dim")
    for table in further_tables(results):
        _print(console, _brief(table))
    for pair in paired:
        _print(console, paired_table(pair, results))
    console.print()
    if mixed := mixed_data(results):
        _say(console, mixed, "bold yellow")
    _closing(console, results.values(), report)
    for name, each in zip(headings(results).names, results.values(), strict=True):
        if len(results) > _MOST_EXPLAINED:
            _say(console, f"{name}. {wording.headline(each)[0]}", "bold")
        else:
            _verdict(console, each, f"{name}. ")


def _closing(console: Console, results: Iterable[Result], report: Path | None) -> None:
    if any(result.demonstration for result in results):
        _say(console, wording.DEMONSTRATION, "yellow")
    if report:
        console.print(_text(console, f"Report: {report}"), soft_wrap=True)


def _verdict(console: Console, result: Result, name: str = "") -> None:
    headline, explanation = wording.headline(result)
    outcome = result.verdict.outcome if isinstance(result, RunResult) else ""
    console.print()
    _say(console, name + headline, _OUTCOME_STYLES.get(outcome, "bold"))
    _say(console, explanation)


def _brief(table: Table) -> Table:
    """A table of subgroups with one comparison, and as many rows as suit a screen."""
    dropped = [name for name in table.columns if " minus " in name][2:]
    more = f"The report has {len(table.rows) - _MOST_ROWS} more rows." if table.rows[_MOST_ROWS:] else None
    kept = table.select(name for name in table.columns if name not in dropped)
    return replace(kept, rows=kept.rows[:_MOST_ROWS], caption=more)


def _run(console: Console, result: RunResult) -> None:
    found, score = tables(result), wording.score(result)
    if "conditions" in found:
        figures = ["Margin", "KL", "Perplexity", "Directions", "Variance removed"]
        if result.few_answers:
            figures = ["Changed", wording.log_odds(result), "Margin", "KL", "Directions"]
        main = found["conditions"].select(["Condition", score, f"{score} CI", *figures])
        _print(console, replace(main, title=f"{main.title} (%)", caption=wording.contrast(result)))
    if "effects" in found:
        effects = found["effects"].select(["Difference", "Points", "Points CI"])
        _print(console, replace(effects, title="", caption=None))
    console.print()
    _say(console, wording.erasure_summary(result))
    _say(console, wording.audit_summary(result))


def _findings(console: Console, result: LabelsResult | LayersResult, suffix: str = "") -> None:
    found, parts = tables(result), wording.findings(result).values()
    if grid := found.get("positions"):
        _print(console, replace(grid, title=grid.title + suffix))
    if grid or (table := found.get(result.study)) is None:
        return
    names = {key: wording.effect_name(effect) for part in parts for key, effect in part.effects.items()}
    effects = [names[key] for key in wording.comparisons(parts)[:2]]
    records = [
        {name: row.get(name, "") for name in (table.columns[0], "Amnesic", "Swap", "Swap log-odds shift")}
        | {name: f"{row[name]} {row[f'{name} CI']}".strip() for name in effects if name in row}
        | {"Verdict": row["Verdict"], "Seeds": row.get("Seeds", "")}
        for row in table.records()
    ]
    caption = f"Amnesic: {wording.measure(result)} (%). Differences in points, with 95% intervals."
    _print(console, Table.of(table.title + suffix, records, caption))


def _text(console: Console, text: str, style: str = "") -> Text:
    # A log file or an old console may lack the corpus's script, and that must not lose a finished study's table.
    return Text(visible(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)


def _say(console: Console, text: str, style: str = "") -> None:
    console.print(_text(console, text, style))


def _pages(table: Table, width: int) -> list[dict[int, int]]:
    """The columns to print together, each with its least width: numbers never wrap, and words only if very long."""

    def least(cell: str) -> int:
        return len(cell) if is_numeric(cell) else min(max(map(cell_len, cell.split()), default=0), 20)

    widths = [max(map(least, cells)) for cells in zip(table.columns, *table.rows, strict=True)]
    widths[0] = max(widths[0], min(max(cell_len(row[0]) for row in table.rows), width // 3))
    pages = [{0: widths[0]}]
    for index in range(1, len(widths)):
        if len(pages[-1]) > 1 and sum(pages[-1].values()) + 2 * len(pages[-1]) + widths[index] > width:
            pages.append({0: widths[0]})
        pages[-1][index] = widths[index]
    return pages


def _print(console: Console, table: Table) -> None:
    """A table that is too wide goes on in further blocks, each with the first column again."""
    rows = [["", *row[1:]] if index in table.minor else row for index, row in enumerate(table.rows)]
    columns = ["Dirs" if name == "Directions" else name for name in table.display_columns()]
    table, right = replace(table, columns=columns, rows=rows), table.right_aligned()
    for number, page in enumerate(_pages(table, console.width)):
        console.print()
        if table.title and number == 0:
            _say(console, table.title, "bold")
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        spare = console.width - sum(page.values()) - 2 * (len(page) - 1)
        # Spare room goes to the cells first, and only then to the headings.
        for lines in (rows, [table.columns]):
            for i in page:
                extra = max(0, min(spare, max(cell_len(line[i]) for line in lines) - page[i]))
                page[i], spare = page[i] + extra, spare - extra
        for i, width in page.items():
            heading = _text(console, table.columns[i])
            grid.add_column(heading, justify="right" if right[i] else "left", overflow="fold", width=width)
        for index, row in enumerate(rows):
            grid.add_row(*(_text(console, row[i]) for i in page), style="dim" if index in table.minor else None)
        console.print(grid)
    if table.caption:
        _say(console, table.caption, "dim")
