"""The counts of verdicts against the truth, and the figure of estimated against true log-odds."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.known_answers.cases import FAMILIES, SITES
from benchmarks.known_answers.published import QUESTIONS
from benchmarks.known_answers.record import Case

TRUTHS = ("used", "unused", "between")
NEGATIVE = ("no evidence of use", "not encoded")
EVIDENCE = {"With counterfactuals": True, "Without": False}


def _counts(cases: Sequence[Case]) -> tuple[int, int, int]:
    counts = Counter[str](case.found.verdict.outcome for case in cases)
    return counts["used"], sum(map(counts.__getitem__, NEGATIVE)), counts["inconclusive"]


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _table(title: str, key: Callable[[Case], str], cases: Sequence[Case]) -> str:
    rows = [[title, "Truth", *EVIDENCE]]
    for name in dict.fromkeys(map(key, cases)):
        for kind in TRUTHS:
            if chosen := [case for case in cases if key(case) == name and case.truth == kind]:
                parts = ([case for case in chosen if case.counterfactuals == given] for given in EVIDENCE.values())
                rows.append([name, kind, *(" / ".join(map(str, _counts(part))) if part else "" for part in parts)])
    return _markdown(rows)


def _summary(cases: Sequence[Case]) -> str:
    def rates(chosen: Sequence[Case]) -> list[str]:
        used, unused = ([case for case in chosen if case.truth == kind] for kind in TRUTHS[:2])
        counts = (_counts(used)[0], used), (_counts(used)[1], used), (_counts(unused)[0], unused)
        return [f"{n} of {len(of)} ({n / max(len(of), 1):.1%})" for n, of in (*counts, (_counts(chosen)[2], chosen))]

    parts = {name: [x for x in cases if x.counterfactuals == given] for name, given in EVIDENCE.items()}
    rows = [[name, *rates(chosen)] for name, chosen in (parts | {"All": list(cases)}).items()]
    return _markdown([["", "Real uses found", "False negatives", 'False "used"', "Inconclusive"], *rows])


def estimates(cases: Sequence[Case]) -> np.ndarray:
    """Rows of the true shift, and the swap's with its interval, for the contrast that the study reports."""
    rows = []
    for case in cases:
        contrast, swap = case.found.contrast, case.found.conditions["swap"]
        assert contrast is not None
        assert swap.log_odds_interval is not None
        true = case.shifts[contrast.label][contrast.output.split()[0].strip("'")]
        rows.append([true, swap.log_odds, *swap.log_odds_interval])
    return np.array(rows).reshape(-1, 4)


def _fine_tuned(cases: Sequence[Case]) -> list[Case]:
    """Those whose swap had only the labels to go by."""
    families = (*FAMILIES, "named confounder")
    return [case for case in cases if case.family in families and not (case.limit or case.counterfactuals)]


def _models(case: Case) -> str:
    return "published" if case.family in QUESTIONS else "grammar" if "grammar" in case.family else "fine-tuned"


def tables(cases: Sequence[Case]) -> str:
    counted, limits = ([case for case in cases if case.limit == limit] for limit in (False, True))
    reasons = Counter(case.found.verdict.reason for case in counted if case.found.verdict.reason)
    parts = [
        _summary(counted),
        "Verdicts are used / no evidence or not encoded / inconclusive.",
        _table("Models", _models, counted),
        _table("Family", lambda case: case.family, counted),
        _table("Site", lambda case: case.site, counted),
        _table("Stated limit", lambda case: f"{case.family}, at the head", limits),
        f"Inconclusive: {', '.join(f'{count} {reason}' for reason, count in reasons.most_common())}.",
    ]
    if tracked := [case for case in _fine_tuned(cases) if case.site in ("head", "own position")]:
        true, found, low, high = estimates(tracked).T
        parts.append(
            f"Over {len(true)} cases at the head or the name's own position, estimated and true log-odds correlate at "
            f"{np.corrcoef(true, found)[0, 1]:.3f}. The median error is {np.median(abs(found - true)):.2f}, and "
            f"{np.mean((low <= true) & (true <= high)):.0%} of the intervals hold the truth."
        )
    return "\n\n".join(parts)


def figure(cases: Sequence[Case], path: Path) -> None:
    drawn = Figure(figsize=(8.4, 3.1), layout="constrained")
    for axes, site in zip(drawn.subplots(1, len(SITES), sharex=True, sharey=True), SITES, strict=True):
        axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)
        if chosen := [case for case in _fine_tuned(cases) if case.site == site]:
            true, found, low, high = estimates(chosen).T
            axes.vlines(true, low, high, color="#0072B2", linewidth=0.7)
            axes.plot(true, found, "o", color="#0072B2", markersize=3)
            axes.set_title(f"{site.capitalize()}: r = {np.corrcoef(true, found)[0, 1]:.3f}", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    drawn.supxlabel("True shift in log-odds, from swapping the name in the text", fontsize=10)
    drawn.supylabel("Estimate and 95% interval", fontsize=10)
    drawn.savefig(path, dpi=130)
