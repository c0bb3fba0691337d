"""What `--verbose` adds in the terminal: every condition under the paper's names, the eraser and its audit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rich.console import Console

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
from lightning_amnesic.reporting.console import print_line, print_table
from lightning_amnesic.reporting.ranking import TWINS
from lightning_amnesic.reporting.study_tables import tables
from lightning_amnesic.reporting.subgroup_tables import MAIN_TABLES
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import sentences
from lightning_amnesic.stored.results import Findings, Paired, Result, RunResult

_MOST_ROWS, _MOST_CELLS = 24, 12
# As many as the paper's tables have.
_MOST_SIDE_BY_SIDE = 6


def print_details(console: Console, result: Result) -> None:
    print_line(console, wording.setup(result), "dim")
    if isinstance(result, RunResult):
        _print_run(console, result)
    else:
        _print_findings(console, result)
    if isinstance(result, RunResult) and (chain := tables(result).get("chain")):
        print_table(console, replace(chain, caption=SHARES))
        console.print()
    if result.associations:
        print_line(console, wording.associations(result))
    for table in filter(None, map(tables(result).get, MAIN_TABLES)):
        print_table(console, _shortened(table))


def print_side_by_side(console: Console, results: Mapping[str, Result], paired: Sequence[Paired]) -> None:
    if runs := group(results, RunResult):
        summaries = summary_tables(runs)
        if summaries.pop("ranking", None) is None or len(runs.results) <= _MOST_SIDE_BY_SIDE:
            print_table(console, runs_table(runs))
        for table in summaries.values():
            # The table above has these two, and without them a row fits 80 columns.
            print_table(console, table.select(name for name in table.columns if name not in ("Audit", "Vanilla")))
    for studies in finding_groups(results):
        for name, study in studies.results.items():
            _print_findings(console, study, f": {name}")
            print_line(console, wording.setup(study), "dim")
    for table in subgroup_and_paired_tables(results):
        print_table(console, _shortened(table))
    for pair in paired:
        print_table(console, paired_table(pair, results))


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
        columns = ["Log-likelihood", "KL", "Perplexity"]
        if result.few_answers:
            columns = ["Changed", wording.log_odds_heading(result), "Margin", "KL", "Fluency"]
            columns += ["F1", *wording.MEASURE_HEADINGS.values()]
        caption = sentences(wording.contrast_caption(result), wording.glossary([result]))
        main = study_tables["conditions"].select(["Condition", score, f"{score} CI", *columns])
        print_table(console, replace(main, title=f"{main.title} (%)", caption=caption))
    if "effects" in study_tables:
        effects = study_tables["effects"].select(["Difference", "Points", "Points CI"])
        print_table(console, replace(effects, title="", caption=None))
    if steering := study_tables.get("steering"):
        print_table(console, steering.select(x for x in steering.columns if x not in ("Score CI", "Random repetition")))
    console.print()
    print_line(console, wording.erasure_summary(result))
    print_line(console, wording.audit_summary(result))


def _print_findings(console: Console, result: Findings, suffix: str = "") -> None:
    study_tables, findings = tables(result), wording.findings_by_name(result).values()
    if ranked := study_tables.get("ranking"):
        most = _MOST_CELLS if wording.maps_parts(result) else len(ranked.rows)
        more = f"The report has {len(ranked.rows) - most} more." * bool(ranked.rows[most:])
        shown = replace(ranked, title=ranked.title + suffix, rows=ranked.rows[:most])
        print_table(console, _narrow(replace(shown, caption=sentences(ranked.caption or "", more))))
        return
    if grid := study_tables.get("positions"):
        print_table(console, replace(grid, title=grid.title + suffix))
    if grid or (table := study_tables.get(result.study)) is None:
        return
    if chain := study_tables.get("chain"):
        verdicts = {name: wording.verdict(each.verdict) for name, each in wording.findings_by_name(result).items()}
        brief = chain.select(name for name in chain.columns if name == "Patch CI" or not name.endswith(" CI"))
        rows = [[*row, verdicts.get(row[0], "")] for row in brief.rows]
        print_table(console, replace(brief, title=chain.title + suffix, columns=[*brief.columns, "Verdict"], rows=rows))
        return
    if any(map(deciding.cells, findings)):
        columns = [table.columns[0], "Amnesic", *deciding.COLUMNS, "Beyond placebo CI", "Verdict", "Seeds"]
        caption = f"Amnesic: {wording.measure(result)} (%). {deciding.caption(findings)}"
        print_table(console, replace(table.select(columns), title=table.title + suffix, caption=caption))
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
    print_table(console, Table.of(table.title + suffix, records, caption))
