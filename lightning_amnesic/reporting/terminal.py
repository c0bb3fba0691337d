"""Results in the terminal. Everything is printed as `Text`, so that nothing from a corpus is read as markup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.across import paired_table
from lightning_amnesic.reporting.chain import SHARES
from lightning_amnesic.reporting.comparison import (
    finding_groups,
    group,
    runs_table,
    subgroup_and_paired_tables,
    summary_tables,
)
from lightning_amnesic.reporting.headings import headings, mixed_data
from lightning_amnesic.reporting.ranking import TWINS
from lightning_amnesic.reporting.study_tables import tables
from lightning_amnesic.reporting.subgroup_tables import MAIN_TABLES
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import is_numeric, plural, sentences, visible
from lightning_amnesic.stored.results import Findings, Paired, Result, RunResult

_MOST_ROWS, _MOST_EXPLAINED, _MOST_CELLS = 24, 3, 12
# As many as the paper's tables have.
_MOST_SIDE_BY_SIDE = 6
_OUTCOME_STYLES = {"used": "bold green", "inconclusive": "bold yellow"}


def print_result(result: Result, console: Console | None = None, report: Path | None = None) -> None:
    """Print a study's main table, its audit, where its `report` is, and last its verdict."""
    console = console or Console()
    console.print()
    _print_line(console, wording.question(result), "bold")
    _print_line(console, wording.setup(result), "dim")
    if isinstance(result, RunResult):
        _print_run(console, result)
    else:
        _print_findings(console, result)
    if isinstance(result, RunResult) and (chain := tables(result).get("chain")):
        _print_table(console, replace(chain, caption=SHARES))
        console.print()
    if result.associations:
        _print_line(console, wording.associations(result))
    for table in filter(None, map(tables(result).get, MAIN_TABLES)):
        _print_table(console, _shortened(table))
    console.print()
    if result.notes:
        _print_line(console, f"See the report for {plural(len(result.notes), 'note')} on the data and the run.", "dim")
    _print_footer(console, [result], report)
    _print_verdict(console, result)


def print_comparison(
    results: Mapping[str, Result],
    console: Console | None = None,
    report: Path | None = None,
    paired: Sequence[Paired] = (),
) -> None:
    """Print studies side by side, and last each one's verdict. `results` is keyed by the runs' folder names."""
    console = console or Console()
    ranked = None
    if runs := group(results, RunResult):
        summaries = summary_tables(runs)
        if "ranking" not in summaries or len(runs.results) <= _MOST_SIDE_BY_SIDE:
            _print_table(console, runs_table(runs))
        ranked = summaries.pop("ranking", None)
        for table in summaries.values():
            # The table above has these two, and without them a row fits 80 columns.
            _print_table(console, table.select(name for name in table.columns if name not in ("Audit", "Vanilla")))
    for studies in finding_groups(results):
        for name, study in studies.results.items():
            _print_findings(console, study, f": {name}")
            _print_line(console, wording.setup(study), "dim")
        console.print()
        _print_line(console, studies.headings.caption(), "dim")
    for table in subgroup_and_paired_tables(results):
        _print_table(console, _shortened(table))
    for pair in paired:
        _print_table(console, paired_table(pair, results))
    if ranked:
        _print_table(console, _narrow(ranked))
    console.print()
    if data_warning := mixed_data(results):
        _print_line(console, data_warning, "bold yellow")
    _print_footer(console, results.values(), report)
    for name, result in zip(headings(results).names, results.values(), strict=True):
        if len(results) <= _MOST_EXPLAINED:
            _print_verdict(console, result, f"{name}. ")
        elif not (ranked and isinstance(result, RunResult)):  # that table has its verdict
            _print_line(console, f"{name}. {wording.headline(result)[0]}", "bold")


def _print_footer(console: Console, results: Iterable[Result], report: Path | None) -> None:
    if any(result.demonstration for result in results):
        _print_line(console, wording.DEMONSTRATION, "yellow")
    if report:
        console.print(_encodable(console, f"Report: {report}"), soft_wrap=True)


def _print_verdict(console: Console, result: Result, name: str = "") -> None:
    headline, explanation = wording.headline(result)
    outcome = result.verdict.outcome if isinstance(result, RunResult) else ""
    console.print()
    _print_line(console, name + headline, _OUTCOME_STYLES.get(outcome, "bold"))
    _print_line(console, explanation)


def _shortened(table: Table) -> Table:
    """A subgroup table cut to one effect with its interval, and to as many rows as fit a screen."""
    dropped = [name for name in table.columns if " minus " in name][2:]
    more = f"The report has {len(table.rows) - _MOST_ROWS} more rows." if table.rows[_MOST_ROWS:] else None
    kept = table.select(name for name in table.columns if name not in dropped)
    return replace(kept, rows=kept.rows[:_MOST_ROWS], caption=more)


def _narrow(ranking: Table) -> Table:
    """A ranking with each effect and its interval in one cell, and with any twins under the verdict."""

    def record(row: Mapping[str, str]) -> dict[str, str]:
        cells = {name: sentences(x, row.get(f"{name} CI", "")) for name, x in row.items() if not name.endswith(" CI")}
        twins = cells.pop(TWINS, "")
        return cells | {"Verdict": cells["Verdict"] + f"; {TWINS.lower()} {twins}" * bool(twins)}

    return Table.of(ranking.title, map(record, ranking.records()), ranking.caption)


def _print_run(console: Console, result: RunResult) -> None:
    study_tables, score = tables(result), wording.score_heading(result)
    if "conditions" in study_tables:
        columns = ["Log-likelihood", "KL", "Perplexity", "Directions"]
        if result.few_answers:
            columns = ["Changed", wording.log_odds_heading(result), "Margin", "KL", "Fluency", "Directions"]
        main = study_tables["conditions"].select(["Condition", score, f"{score} CI", *columns])
        _print_table(console, replace(main, title=f"{main.title} (%)", caption=wording.contrast_caption(result)))
    if "effects" in study_tables:
        effects = study_tables["effects"].select(["Difference", "Points", "Points CI"])
        _print_table(console, replace(effects, title="", caption=None))
    if steering := study_tables.get("steering"):
        _print_table(
            console, steering.select(x for x in steering.columns if x not in ("Score CI", "Random repetition"))
        )
    console.print()
    _print_line(console, wording.erasure_summary(result))
    _print_line(console, wording.audit_summary(result))


def _print_findings(console: Console, result: Findings, suffix: str = "") -> None:
    study_tables, findings = tables(result), wording.findings_by_name(result).values()
    if ranked := study_tables.get("ranking"):
        most = _MOST_CELLS if wording.maps_parts(result) else len(ranked.rows)
        more = f"The report has {len(ranked.rows) - most} more." * bool(ranked.rows[most:])
        shown = replace(ranked, title=ranked.title + suffix, rows=ranked.rows[:most])
        _print_table(console, _narrow(replace(shown, caption=sentences(ranked.caption or "", more))))
        return
    if grid := study_tables.get("positions"):
        _print_table(console, replace(grid, title=grid.title + suffix))
    if grid or (table := study_tables.get(result.study)) is None:
        return
    if chain := study_tables.get("chain"):
        verdicts = {name: wording.verdict(each.verdict) for name, each in wording.findings_by_name(result).items()}
        brief = chain.select(name for name in chain.columns if name == "Patch CI" or not name.endswith(" CI"))
        rows = [[*row, verdicts.get(row[0], "")] for row in brief.rows]
        _print_table(
            console, replace(brief, title=chain.title + suffix, columns=[*brief.columns, "Verdict"], rows=rows)
        )
        return
    if any(map(deciding.cells, findings)):
        columns = [table.columns[0], "Amnesic", *deciding.COLUMNS, "Beyond placebo CI", "Verdict", "Seeds"]
        caption = f"Amnesic: {wording.measure(result)} (%). {deciding.caption(findings)}"
        _print_table(console, replace(table.select(columns), title=table.title + suffix, caption=caption))
        return
    names = {key: wording.effect_name(effect) for finding in findings for key, effect in finding.effects.items()}
    effects = [names[key] for key in wording.control_effects(findings)[:2]]
    records = [
        {name: row.get(name, "") for name in (table.columns[0], "Amnesic", "Swap", "Swap log-odds shift")}
        | {name: f"{row[name]} {row[f'{name} CI']}".strip() for name in effects if name in row}
        | {"Verdict": row["Verdict"], "Seeds": row.get("Seeds", "")}
        for row in table.records()
    ]
    caption = f"Amnesic: {wording.measure(result)} (%). Differences in points, with 95% intervals."
    _print_table(console, Table.of(table.title + suffix, records, caption))


def _encodable(console: Console, text: str, style: str = "") -> Text:
    # A log file or an old console may lack the corpus's script, and that must not lose a finished study's table.
    return Text(visible(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)


def _print_line(console: Console, text: str, style: str = "") -> None:
    console.print(_encodable(console, text, style))


def _column_blocks(table: Table, width: int) -> list[dict[int, int]]:
    """Splits the columns into blocks that fit `width`. Each block maps a column's index to its minimum width.

    Numbers never wrap, and words only if they are very long.
    """

    def min_width(cell: str) -> int:
        return len(cell) if is_numeric(cell) else min(max(map(cell_len, cell.split()), default=0), 20)

    widths = [max(map(min_width, cells)) for cells in zip(table.columns, *table.rows, strict=True)]
    widths[0] = max(widths[0], min(max(cell_len(row[0]) for row in table.rows), width // 3))
    blocks = [{0: widths[0]}]
    for index in range(1, len(widths)):
        if len(blocks[-1]) > 1 and sum(blocks[-1].values()) + 2 * len(blocks[-1]) + widths[index] > width:
            blocks.append({0: widths[0]})
        blocks[-1][index] = widths[index]
    return blocks


def _print_table(console: Console, table: Table) -> None:
    """A table that is too wide continues in further blocks, each of which repeats the first column."""
    rows = [["", *row[1:]] if index in table.minor else row for index, row in enumerate(table.rows)]
    columns = ["Dirs" if name == "Directions" else name for name in table.display_columns()]
    table, right = replace(table, columns=columns, rows=rows), table.right_aligned()
    for block_index, widths in enumerate(_column_blocks(table, console.width)):
        console.print()
        if table.title and block_index == 0:
            _print_line(console, table.title, "bold")
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        spare = console.width - sum(widths.values()) - 2 * (len(widths) - 1)
        # Spare room goes to the cells first, and only then to the headings.
        for lines in (rows, [table.columns]):
            for i in widths:
                extra = max(0, min(spare, max(cell_len(line[i]) for line in lines) - widths[i]))
                widths[i], spare = widths[i] + extra, spare - extra
        for i, width in widths.items():
            heading = _encodable(console, table.columns[i])
            grid.add_column(heading, justify="right" if right[i] else "left", overflow="fold", width=width)
        for index, row in enumerate(rows):
            grid.add_row(*(_encodable(console, row[i]) for i in widths), style="dim" if index in table.minor else None)
        console.print(grid)
    if table.caption:
        _print_line(console, table.caption, "dim")
