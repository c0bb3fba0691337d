"""Several studies' tables, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from lightning_amnesic.errors import require, unknown
from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.across import paired_table
from lightning_amnesic.reporting.chain import SHARES
from lightning_amnesic.reporting.correlation import correlation_table
from lightning_amnesic.reporting.headings import Headings, as_phrase, headings
from lightning_amnesic.reporting.position_map import position_table
from lightning_amnesic.reporting.ranking import ranking_table, study_ranking
from lightning_amnesic.reporting.study_tables import audit_cells, findings_table, split_findings
from lightning_amnesic.reporting.subgroup_tables import MAIN_TABLES, subgroup_column, subgroup_tables
from lightning_amnesic.reporting.table import Table, to_csv, to_latex, to_markdown
from lightning_amnesic.reporting.text import capitalised, count, interval, number, percent, percent_interval, sentences
from lightning_amnesic.stats.log_odds import MAIN_EDITS
from lightning_amnesic.stored.results import Findings, LabelsResult, LayersResult, Paired, Result, RunResult, ScanResult

R = TypeVar("R", bound=Result, covariant=True)


@dataclass(frozen=True)
class Group(Generic[R]):
    """The studies of one kind, by heading."""

    results: Mapping[str, R]
    headings: Headings

    def unshown_differences(self) -> list[dict[str, str]]:
        """For each study, the settings in which it differs from the others and which its heading leaves out."""
        hidden = self.headings.hidden
        return [{name: values[i] for name, values in hidden.items()} for i in range(len(self.results))]


def group(results: Mapping[str, Result], kind: type[R]) -> Group[R] | None:
    """The results of type `kind`, or None if there are none."""
    require(results, "There are no results to compare. Give the folder of at least one finished study.")
    of_kind = {key: result for key, result in results.items() if isinstance(result, kind)}
    if not of_kind:
        return None
    run_headings = headings(of_kind)
    return Group(dict(zip(run_headings.names, of_kind.values(), strict=True)), run_headings)


def finding_groups(results: Mapping[str, Result]) -> list[Group[Findings]]:
    groups = group(results, LabelsResult), group(results, LayersResult), group(results, ScanResult)
    return [studies for studies in groups if studies]


def runs_table(runs: Group[RunResult]) -> Table:
    """The layout of the paper's Table 1: a column for each run."""
    results = list(runs.results.values())
    rows: list[list[str]] = []
    minor, breaks = set(), set()

    def add(name: str, cells: list[str], intervals: list[str] | None = None) -> None:
        if any(cells):
            rows.append([name, *cells])
        if intervals and any(intervals):
            minor.add(len(rows))
            rows.append([f"{name} CI", *intervals])

    add("Directions", [count(run.directions) for run in results])
    add("Classes", [count(run.classes or None) for run in results])
    add("Majority", ["" if run.probe.measure else percent(run.probe.majority) for run in results])
    add("Probe", [percent(run.probe.before) for run in results])
    breaks.add(len(rows))
    keys = wording.in_order(key for run in results for key in run.conditions)
    keys.sort(key=lambda key: key == "amnesic")  # Last, as in the paper.
    conditions = {wording.condition_name(key): [run.conditions.get(key) for run in results] for key in keys}
    for name, row in conditions.items():
        intervals = [percent_interval(condition.accuracy_interval) if condition else "" for condition in row]
        add(name, [percent(condition.accuracy) if condition else "" for condition in row], intervals)
    breaks.add(len(rows))
    for name, row in conditions.items():
        add(f"KL, {name}", [number(condition.kl) if condition and name != "Vanilla" else "" for condition in row])
    all_conditions = [condition for run in results for condition in run.conditions.values()]
    for measure in dict.fromkeys(measure for condition in all_conditions for measure in condition.further()):
        for name, row in conditions.items():
            means = [condition.further().get(measure, [None])[0] if condition else None for condition in row]
            add(f"{capitalised(measure)}, {name}", list(map(number, means)))
    breaks.add(len(rows))
    for key in (key for key in keys if key in (*MAIN_EDITS, "swap_rand", "swap_total")):
        name = wording.condition_name(key)
        row = [run.conditions.get(key) if run.few_answers else None for run in results]
        shifts = [number(condition.log_odds) if condition else "" for condition in row]
        add(f"Shift, {name}", shifts, [interval(condition.log_odds_interval) if condition else "" for condition in row])
        shares = [(run.shares or {}).get(key) for run in results]
        bounds = [percent_interval(share.share_interval) if share else "" for share in shares]
        add(f"Share, {name}", [percent(share.share) if share else "" for share in shares], bounds)
        changed = [percent(condition.changed) if condition else "" for condition in row]
        intervals = [percent_interval(condition.changed_interval) if condition else "" for condition in row]
        add(f"Changed, {name}", changed, intervals)
    for key in wording.control_effects(results):
        effects = [run.effects.get(key) for run in results]
        name = wording.effect_name(next(filter(None, effects)))
        intervals = [percent_interval(effect.accuracy_interval) if effect else "" for effect in effects]
        add(name, [percent(effect.accuracy) if effect else "" for effect in effects], intervals)
    breaks.add(len(rows))
    add("Variance removed", [percent(run.erasure.variance_removed, 1) for run in results])
    for name in ("Left", "Audit"):
        add(name, [audit_cells(run)[name] for run in results])
    for name in deciding.COLUMNS:
        add(name, *([deciding.cells(run).get(key, "") for run in results] for key in (name, f"{name} CI")))
    add("Verdict", [run.verdict.outcome for run in results])
    add("Reason", [run.verdict.reason or "" for run in results])
    for outcome in dict.fromkeys(outcome for run in results for outcome in run.verdicts or ()):
        cells = [f"{run.verdicts.get(outcome, 0)} of {len(run.seeds or ())}" if run.verdicts else "" for run in results]
        add(f"Seeds: {outcome}", cells)
    breaks.add(len(rows))
    for name, values in runs.headings.hidden.items():
        add(name, values)
    # A CSV file has no caption to carry this mark.
    add("Demonstration", ["yes" if run.demonstration else "" for run in results])

    caption = sentences(
        "Accuracy and variance in percent, differences in points, KL in nats.",
        "For a number, Probe is explained variance." if any(run.probe.measure for run in results) else "",
        f"Brackets: {wording.intervals_caption(*results).removeprefix('CI: ')}" if minor else "",
        *dict.fromkeys(map(wording.contrast_caption, results)),
        "Changed: the percentage of predictions." if any(run.few_answers for run in results) else "",
        deciding.caption(results),
        SHARES if any(run.shares for run in results) else "",
        wording.LEFT if any(run.audit for run in results) else "",
        runs.headings.caption(),
    )
    columns = ["Quantity", *runs.results]
    return Table("Amnesic probing", columns, rows, caption, frozenset(minor), frozenset(breaks))


def compares_erasers(runs: Group[RunResult]) -> bool:
    """Whether some property was erased in more than one way."""
    results = runs.results.values()
    return len({(run.property, wording.erasers(run)) for run in results}) > len({run.property for run in results})


def erasers_table(runs: Group[RunResult]) -> Table:
    records = [
        {"Run": name, "Directions": count(run.directions), "Variance removed": percent(run.erasure.variance_removed, 1)}
        | audit_cells(run)
        | {
            wording.condition_name(key): percent(run.conditions[key].accuracy) if key in run.conditions else ""
            for key in ("vanilla", "amnesic", "rand", "matched")
        }
        | {"Verdict": wording.verdict(run.verdict)}
        for name, run in runs.results.items()
    ]
    audited = any(run.audit for run in runs.results.values())
    caption = sentences("In percent.", wording.LEFT if audited else "", runs.headings.caption())
    return Table.of("Erasers compared", records, caption)


def summary_tables(runs: Group[RunResult]) -> dict[str, Table]:
    """The tables that sum up several runs: the rank correlation, and the erasers compared or the runs ranked."""
    tables = {"correlation": correlation_table(runs.results.values())}
    if compares_erasers(runs):
        tables["erasers"] = erasers_table(runs)
    elif sum(run.verdict.effect is not None for run in runs.results.values()) > 1:
        tables["ranking"] = ranking_table(runs.results, "run")
    return {key: table for key, table in tables.items() if table.rows}


def _main_table(result: Findings) -> Table:
    return study_ranking(result) if wording.is_ranked(result) else findings_table(result)


def finding_tables(studies: Group[Findings]) -> list[Table]:
    """The tables of each study that has several findings."""
    tables = []
    for (name, result), unshown in zip(studies.results.items(), studies.unshown_differences(), strict=True):
        table = _main_table(result)
        this_run = f"This run: {differences}." if (differences := as_phrase(unshown)) else ""
        caption = sentences(table.caption or "", studies.headings.caption(), this_run)
        if isinstance(result, LayersResult) and (grid := position_table(result)):
            grid_caption = sentences(grid.caption or "", studies.headings.caption())
            tables.append(replace(grid, title=f"{grid.title}: {name}", caption=grid_caption))
        table = replace(table, title=f"{table.title}: {name}", caption=caption)
        tables += [table] if wording.is_ranked(result) else split_findings(table)
    return tables


def subgroup_and_paired_tables(results: Mapping[str, Result], paired: Sequence[Paired] = ()) -> list[Table]:
    """Each study's subgroup tables, then the differences between models.

    A single seed's tables are left out if a pooled result already covers that seed.
    """

    def identity(result: Result) -> tuple[str | None, ...]:
        digests = result.data_digest, result.model_digest
        return *digests, result.property, wording.erasers(result), subgroup_column(result)

    pooled = {(identity(result), seed) for result in results.values() for seed in result.seeds or ()}
    tables = [
        replace(table, title=f"{table.title} ({name})" if len(results) > 1 else table.title)
        for name, result in zip(headings(results).names, results.values(), strict=True)
        if result.seeds or (identity(result), result.seed) not in pooled
        for key, table in subgroup_tables(result).items()
        if key in MAIN_TABLES and table.rows
    ]
    return tables + [paired_table(pair, results) for pair in paired]


def _stacked(studies: Group[Findings]) -> Table:
    """One table of all the studies' findings, with a column that names the run."""
    records = [
        {"Run": name} | record | unshown | {"Demonstration": "yes" if result.demonstration else ""}
        for (name, result), unshown in zip(studies.results.items(), studies.unshown_differences(), strict=True)
        for record in _main_table(result).records()
    ]
    return Table.of(capitalised(next(iter(studies.results.values())).study), records)


def format_comparison(results: Mapping[str, Result], format: str, paired: Sequence[Paired] = ()) -> str:
    """The comparison as "markdown", "csv" or "latex".

    CSV holds one table for each kind of study, so that studies of one kind load as one data frame.
    """
    writers = {"markdown": to_markdown, "csv": to_csv, "latex": to_latex}
    if format not in writers:
        raise unknown("format", format, writers)
    tables = []
    if runs := group(results, RunResult):
        tables += [runs_table(runs), *([] if format == "csv" else summary_tables(runs).values())]
    for studies in finding_groups(results):
        tables += [_stacked(studies)] if format == "csv" else finding_tables(studies)
    tables += [] if format == "csv" else subgroup_and_paired_tables(results, paired)
    return "\n".join(map(writers[format], tables))
