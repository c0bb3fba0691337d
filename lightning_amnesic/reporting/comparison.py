"""Several studies' tables, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from lightning_amnesic.errors import require, unknown
from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.across import paired_table
from lightning_amnesic.reporting.correlation import correlation_table
from lightning_amnesic.reporting.headings import Headings, headings, listed
from lightning_amnesic.reporting.position_map import position_table
from lightning_amnesic.reporting.study_tables import audit_cells, findings_table, split_findings
from lightning_amnesic.reporting.subgroup_tables import MAIN_TABLES, column, subgroup_tables
from lightning_amnesic.reporting.table import Table, to_csv, to_latex, to_markdown
from lightning_amnesic.reporting.text import capitalised, count, interval, number, percent, percent_interval, sentences
from lightning_amnesic.stored.results import LabelsResult, LayersResult, Paired, Result, RunResult

R = TypeVar("R", bound=Result, covariant=True)


@dataclass(frozen=True)
class Group(Generic[R]):
    """The studies of one kind, by heading."""

    results: Mapping[str, R]
    headings: Headings

    def described(self) -> list[dict[str, str]]:
        """For each study, what sets it apart that its heading does not show."""
        hidden = self.headings.hidden
        return [{name: values[i] for name, values in hidden.items()} for i in range(len(self.results))]


def group(results: Mapping[str, Result], kind: type[R]) -> Group[R] | None:
    require(results, "There are no results to compare. Give the folder of at least one finished study.")
    chosen = {key: result for key, result in results.items() if isinstance(result, kind)}
    if not chosen:
        return None
    found = headings(chosen)
    return Group(dict(zip(found.names, chosen.values(), strict=True)), found)


def finding_groups(results: Mapping[str, Result]) -> list[Group[LabelsResult | LayersResult]]:
    return [found for found in (group(results, LabelsResult), group(results, LayersResult)) if found]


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
        intervals = [percent_interval(c.accuracy_interval) if c else "" for c in row]
        add(name, [percent(c.accuracy) if c else "" for c in row], intervals)
    breaks.add(len(rows))
    for name, row in conditions.items():
        add(f"KL, {name}", [number(c.kl) if c and name != "Vanilla" else "" for c in row])
    for figure in dict.fromkeys(figure for run in results for c in run.conditions.values() for figure in c.further()):
        for name, row in conditions.items():
            means = [c.further().get(figure, [None])[0] if c else None for c in row]
            add(f"{capitalised(figure)}, {name}", list(map(number, means)))
    breaks.add(len(rows))
    # What a verdict reads where there are few answers.
    for key in (key for key in keys if key in ("swap", "swap_rand", "held", "amnesic")):
        name, read = (
            wording.condition_name(key),
            [run.conditions.get(key) if run.few_answers else None for run in results],
        )
        shifts = (
            [number(c.log_odds) if c else "" for c in read],
            [interval(c.log_odds_interval) if c else "" for c in read],
        )
        add(f"Shift, {name}", *shifts)
        changed = [percent(c.changed) if c else "" for c in read]
        add(f"Changed, {name}", changed, [percent_interval(c.changed_interval) if c else "" for c in read])
    for key in wording.comparisons(results):
        effects = [run.effects.get(key) for run in results]
        name = wording.effect_name(next(filter(None, effects)))
        intervals = [percent_interval(e.accuracy_interval) if e else "" for e in effects]
        add(name, [percent(e.accuracy) if e else "" for e in effects], intervals)
    breaks.add(len(rows))
    add("Variance removed", [percent(run.erasure.variance_removed, 1) for run in results])
    for name in ("Left", "Audit"):
        add(name, [audit_cells(run)[name] for run in results])
    add("Verdict", [run.verdict.outcome for run in results])
    add("Reason", [run.verdict.reason or "" for run in results])
    for outcome in dict.fromkeys(outcome for run in results for outcome in run.verdicts or ()):
        cells = [f"{x.verdicts.get(outcome, 0)} of {len(x.seeds or ())}" if x.verdicts else "" for x in results]
        add(f"Seeds: {outcome}", cells)
    breaks.add(len(rows))
    for name, values in runs.headings.hidden.items():
        add(name, values)
    # A CSV file has no caption to carry this mark.
    add("Demonstration", ["yes" if run.demonstration else "" for run in results])

    caption = sentences(
        "Accuracy and variance in percent, differences in points, KL in nats.",
        "For a number, Probe is explained variance." if any(run.probe.measure for run in results) else "",
        f"Brackets: {wording.intervals(*results).removeprefix('CI: ')}" if minor else "",
        *dict.fromkeys(map(wording.contrast, results)),
        "Changed: the percentage of predictions." if any(run.few_answers for run in results) else "",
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
    """What can be drawn from the runs together."""
    found = {"correlation": correlation_table(runs.results.values())}
    if compares_erasers(runs):
        found["erasers"] = erasers_table(runs)
    return {key: table for key, table in found.items() if table.rows}


def finding_tables(studies: Group[LabelsResult | LayersResult]) -> list[Table]:
    """The tables of each labels or layers study."""
    found = []
    for (name, result), described in zip(studies.results.items(), studies.described(), strict=True):
        table = findings_table(result)
        own = listed(described)
        caption = sentences(table.caption or "", studies.headings.caption(), f"This run: {own}." if own else "")
        if isinstance(result, LayersResult) and (grid := position_table(result)):
            found.append(
                replace(
                    grid,
                    title=f"{grid.title}: {name}",
                    caption=sentences(grid.caption or "", studies.headings.caption()),
                )
            )
        found += split_findings(replace(table, title=f"{table.title}: {name}", caption=caption))
    return found


def further_tables(results: Mapping[str, Result], paired: Sequence[Paired] = ()) -> list[Table]:
    """Each study's subgroups, but for those of a seed that is also pooled, and the differences between models."""

    def study(result: Result) -> tuple[str | None, ...]:
        return result.data_digest, result.model_digest, result.property, wording.erasers(result), column(result)

    pooled = {(study(result), seed) for result in results.values() for seed in result.seeds or ()}
    found = [
        replace(table, title=f"{table.title} ({name})" if len(results) > 1 else table.title)
        for name, result in zip(headings(results).names, results.values(), strict=True)
        if result.seeds or (study(result), result.seed) not in pooled
        for key, table in subgroup_tables(result).items()
        if key in MAIN_TABLES and table.rows
    ]
    return found + [paired_table(each, results) for each in paired]


def _stacked(studies: Group[LabelsResult | LayersResult]) -> Table:
    records = [
        {"Run": name} | record | described | {"Demonstration": "yes" if result.demonstration else ""}
        for (name, result), described in zip(studies.results.items(), studies.described(), strict=True)
        for record in findings_table(result).records()
    ]
    return Table.of(capitalised(next(iter(studies.results.values())).study), records)


def format_comparison(results: Mapping[str, Result], format: str, paired: Sequence[Paired] = ()) -> str:
    """The comparison as "markdown", "csv" or "latex".

    CSV holds one table for each kind of study, so that studies of one kind load as one data frame.
    """
    writers = {"markdown": to_markdown, "csv": to_csv, "latex": to_latex}
    if format not in writers:
        raise unknown("format", format, writers)
    found = []
    if runs := group(results, RunResult):
        found += [runs_table(runs), *([] if format == "csv" else summary_tables(runs).values())]
    for studies in finding_groups(results):
        found += [_stacked(studies)] if format == "csv" else finding_tables(studies)
    found += [] if format == "csv" else further_tables(results, paired)
    return "\n".join(map(writers[format], found))
