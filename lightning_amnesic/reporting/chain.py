"""The chain from the changed text, through a site, to the linear encoding there; and the pairs that moved most."""

from collections.abc import Sequence
from dataclasses import dataclass

from lightning_amnesic.data.rewording import bracketed
from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import capitalised, interval, number, percent, percent_interval, sentences
from lightning_amnesic.stored.results import Finding, Pair, Result, RunResult

LINKS = ("counterfactual", "patch", "swap", "amnesic")
SHARES = "A share is the percentage of the row above. It is left out where that row's interval includes zero."


@dataclass(frozen=True)
class MarkedPairs:
    """Pairs for a page that can mark their changed words. `plain` has the same in plain text."""

    pairs: Sequence[Pair]
    plain: Table


def with_counterfactuals(result: Result) -> dict[str, Finding]:
    findings = {} if wording.is_ranked(result) else wording.findings_by_name(result)
    return {name: x for name, x in findings.items() if "counterfactual" in x.conditions}


def measure_caption(result: Result) -> str:
    return sentences(*dict.fromkeys(map(wording.contrast_caption, with_counterfactuals(result).values())))


def chain_table(result: Result) -> Table | None:
    """A row for each link in a run, and else for each finding."""
    if not (findings := with_counterfactuals(result)):
        return None

    def cells(finding: Finding, key: str, heading: str, share_heading: str) -> dict[str, str]:
        value, bounds = deciding.harm(finding, key) or (None, None)
        share = (finding.shares or {}).get(key)
        return {
            heading: number(value),
            f"{heading} CI": interval(bounds),
            share_heading: percent(share.share if share else None, 1),
            f"{share_heading} CI": percent_interval(share.share_interval if share else None),
        }

    first = next(iter(findings.values()))
    heading = wording.log_odds_heading(first) if first.contrast else deciding.heading(findings.values())
    if isinstance(result, RunResult):
        links = (key for key in LINKS if key in result.conditions)
        records = [{"Condition": wording.condition_name(key), **cells(result, key, heading, "Share")} for key in links]
    else:
        records = [{capitalised(wording.finding_kind(result)): name} for name in findings]
        for record, finding in zip(records, findings.values(), strict=True):
            for key in LINKS[:3]:
                record |= cells(finding, key, name := wording.condition_name(key), f"{name} share")
    caption = sentences(measure_caption(result) or f"{heading}.", SHARES, wording.borrowed_caption(findings.values()))
    return Table.of("From the changed text to the linear encoding", records, caption)


def pairs_table(result: RunResult) -> Table:
    records = [
        {
            "Text": bracketed(pair.text),
            "Counterfactual": bracketed(pair.changed),
            "Change": f"{pair.value} to {pair.changed_value or 'another'}",
            "Before": number(pair.before, 2),
            "After": number(pair.after, 2),
        }
        for pair in result.pairs or ()
    ]
    what = wording.contrasted(result.contrast) if result.contrast else "the log-likelihood"
    return Table.of("The pairs that moved most", records, f"Before and After: {what}. The changed words are marked.")
