"""A result in the terminal: the question, the verdict, one small table, and where the report is."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from lightning_amnesic.reporting import summary, verbose, wording
from lightning_amnesic.reporting.across import paired_summary
from lightning_amnesic.reporting.comparison import finding_groups, group
from lightning_amnesic.reporting.console import encodable, print_line, print_table
from lightning_amnesic.reporting.headings import Headings, mixed_data
from lightning_amnesic.stats.ranking import ranking
from lightning_amnesic.stored.results import Paired, Result, RunResult

_OUTCOME_STYLES = {"used": "bold green", "inconclusive": "bold yellow"}
_MOST_EXPLAINED = 3


def print_result(
    result: Result, console: Console | None = None, report: Path | None = None, in_full: bool = False
) -> None:
    """With `in_full`, the details come first, so that the verdict stays on the screen."""
    console = console or Console()
    if in_full:
        console.print()
        verbose.print_details(console, result)
    console.print()
    print_line(console, wording.question(result), "bold")
    print_line(console, summary.setting(result), "dim")
    _print_verdict(console, result)
    if (table := summary.summary_table(result)).rows:
        print_table(console, table)
    if isinstance(result, RunResult) and result.by:
        print_table(console, summary.subgroup_table(result))
    if isinstance(result, RunResult) and (steering := summary.steering_table(result)):
        print_table(console, steering)
    _print_footer(console, summary.remarks(result), report)


def as_text(result: Result) -> str:
    """What `print_result` shows, in 100 columns."""
    print_result(result, Console(file=(text := io.StringIO()), width=100, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().strip().splitlines())


def print_comparison(
    results: Mapping[str, Result],
    console: Console | None = None,
    report: Path | None = None,
    paired: Sequence[Paired] = (),
    in_full: bool = False,
) -> None:
    """Print several studies, which `results` has under their folders' names."""
    console = console or Console()
    if in_full:
        verbose.print_side_by_side(console, results, paired)
    if runs := group(results, RunResult):
        questions = dict.fromkeys(map(wording.question, runs.results.values()))
        console.print()
        print_line(console, "Which of these studies show use?" if len(questions) > 1 else next(iter(questions)), "bold")
        print_line(console, _shared(runs.headings), "dim")
        for name, run in runs.results.items() if len(runs.results) <= _MOST_EXPLAINED else ():
            _print_verdict(console, run, f"{name}. ")
        largest = {entry.property: runs.results[entry.property] for entry in ranking(runs.results)}
        print_table(console, summary.findings_table(largest, "Study", len(largest)))
    for studies in finding_groups(results):
        for name, study in studies.results.items():
            _print_verdict(console, study, f"{name}. ")
            print_table(console, summary.summary_table(study))
    for pair in paired:
        if (table := paired_summary(pair, results)).rows:
            print_table(console, table)
    shown = [mixed_data(results), wording.DEMONSTRATION * any(x.demonstration for x in results.values())]
    _print_footer(console, filter(None, shown), report)


def _shared(headings: Headings) -> str:
    """What the runs have in common. Their sample sizes follow from the tokenizers, and no accuracy is shown."""
    left_out = ("Measure", "Training tokens", "Evaluation tokens")
    shared = {name: value for name, value in headings.shared.items() if name not in left_out}
    hidden = {name: values for name, values in headings.hidden.items() if name not in left_out}
    return replace(headings, shared=shared, hidden=hidden, demonstrations=[], data_warning="").caption()


def _print_footer(console: Console, remarks: Iterable[str], report: Path | None) -> None:
    console.print()
    for remark in remarks:
        print_line(console, remark, "yellow")
    if report:
        console.print(encodable(console, f"Report: {report}"), soft_wrap=True)


def _print_verdict(console: Console, result: Result, name: str = "") -> None:
    headline, explanation = wording.headline(result)
    outcome = result.verdict.outcome if isinstance(result, RunResult) else ""
    console.print()
    print_line(console, name + headline, _OUTCOME_STYLES.get(outcome, "bold"))
    if explanation:
        print_line(console, explanation)
