"""The counts of verdicts against the truth, and the figure of estimated against true log-odds."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.known_answers.cases import SITES, Case
from lightning_amnesic.edits.audit import LEAST_ENCODED, MOST_LEFT
from lightning_amnesic.stats.effects import compare
from lightning_amnesic.stored.results import Finding

TRUTHS = ("used", "unused", "between")
_LEAST_USED = 0.02


def truth(case: Case) -> str:
    largest = max(abs(shift) for row in case.shifts.values() for shift in row.values())
    if case.changed >= _LEAST_USED:
        return "used"
    return "unused" if case.changed < 0.005 and largest < 0.1 else "between"


def first_rule(finding: Finding) -> str:
    """Release 0.1's: only plain erasure's drop in accuracy counts, and only held-out tokens are audited."""
    audit = finding.audit
    assert audit is not None
    if audit.encoded < LEAST_ENCODED:
        return "not encoded"
    kept = max(1 - each.after.loss / each.constant.loss for each in (audit.linear, audit.fresh))
    if kept > MOST_LEFT * audit.encoded:
        return "inconclusive"
    drop, checks = compare(finding, "amnesic", "control")[0], compare(finding, "leace")[:1]
    if drop.sign > 0:
        return "no evidence of use" if drop.size.low >= -drop.limits.missed else "inconclusive"
    if drop.shows_use and all(each.clear and each.sign < 0 for each in checks):
        return "used"
    disputed = drop.matched or (drop.clear and not all(each.clear and each.sign < 0 for each in checks))
    return "no evidence of use" if drop.ruled_out and not disputed else "inconclusive"


RULES: dict[str, Callable[[Case], str]] = {
    "Today": lambda case: case.found.verdict.outcome,
    "Release 0.1's rule": lambda case: first_rule(case.found),
    "Plain LEACE": lambda case: first_rule(case.leace),
}


def _cells(cases: Sequence[Case]) -> list[str]:
    counts = [Counter(map(rule, cases)) for rule in RULES.values()]
    unused = ("no evidence of use", "not encoded")
    verdicts = [f"{each['used']} / {sum(map(each.__getitem__, unused))} / {each['inconclusive']}" for each in counts]
    return [str(len(cases)), *verdicts]


def _table(title: str, key: Callable[[Case], str], cases: Sequence[Case]) -> str:
    rows = [[title, "Truth", "Cases", *RULES], ["---"] * (3 + len(RULES))]
    for name in dict.fromkeys(map(key, cases)):
        for kind in TRUTHS:
            if chosen := [case for case in cases if key(case) == name and truth(case) == kind]:
                rows.append([name, kind, *_cells(chosen)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def estimates(cases: Sequence[Case]) -> np.ndarray:
    """Rows of the true shift, and the swap's with its interval, for the contrast that the study reports."""
    rows = []
    for case in cases:
        contrast, swap = case.found.contrast, case.found.conditions["swap"]
        assert contrast is not None
        assert swap.log_odds_interval is not None
        true = case.shifts[contrast.label][contrast.output.split()[0].strip("'")]
        rows.append([true, swap.log_odds, *swap.log_odds_interval])
    return np.array(rows)


def _tracked(cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if not case.limit and case.site in ("head", "own position")]


def tables(cases: Sequence[Case]) -> str:
    counted, limits = ([case for case in cases if case.limit == limit] for limit in (False, True))
    true, found, low, high = estimates(_tracked(cases)).T
    inner = [case for case in counted if case.site == "inner layer" and truth(case) == "used"]
    parts = [
        "Verdicts are used / no evidence or not encoded / inconclusive.",
        _table("All", lambda _: "All", counted),
        _table("Family", lambda case: case.family, counted),
        _table("Site", lambda case: case.site, counted),
        _table("Association", lambda case: str(case.association), [x for x in counted if x.association is not None]),
        _table("Stated limit", lambda case: f"{case.family}, at the head", limits),
        _table(
            "Name's vector at layer 1", lambda x: "changes 2%" if x.at_name >= _LEAST_USED else "changes less", inner
        ),
        f"Over {len(true)} cases at the head or the name's own position, estimated and true log-odds correlate at "
        f"{np.corrcoef(true, found)[0, 1]:.3f}. The median error is {np.median(abs(found - true)):.2f}, and "
        f"{np.mean((low <= true) & (true <= high)):.0%} of the intervals hold the truth.",
    ]
    return "\n\n".join(parts)


def figure(cases: Sequence[Case], path: Path) -> None:
    drawn = Figure(figsize=(8.4, 3.1), layout="constrained")
    for axes, site in zip(drawn.subplots(1, len(SITES), sharex=True, sharey=True), SITES, strict=True):
        axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)
        if chosen := [case for case in cases if case.site == site and not case.limit]:
            true, found, low, high = estimates(chosen).T
            axes.vlines(true, low, high, color="#0072B2", linewidth=0.7)
            axes.plot(true, found, "o", color="#0072B2", markersize=3)
            axes.set_title(f"{site.capitalize()}: r = {np.corrcoef(true, found)[0, 1]:.3f}", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    drawn.supxlabel("True shift in log-odds, from swapping the name in the text", fontsize=10)
    drawn.supylabel("Estimate and 95% interval", fontsize=10)
    drawn.savefig(path, dpi=130)
