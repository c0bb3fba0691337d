"""Findings in the order of their effects on the measure that decides."""

from collections import Counter
from collections.abc import Mapping

from lightning_amnesic.stats.effects import Size, effect
from lightning_amnesic.stats.measures import LOG_ODDS
from lightning_amnesic.stored.results import Finding, Ranked


def sizes(finding: Finding) -> tuple[Size | None, Size | None]:
    """The effect in all, and beyond the gold answer if that was measured too.

    A shift is as it was measured. Any erasure does harm, and more with more classes, so its effect is less a placebo's.
    """
    deciding, verdict = finding.deciding, finding.verdict
    if deciding is None or verdict.effect is None or verdict.effect_interval is None:
        return None, None
    if deciding.measure != LOG_ODDS.name:
        return Size(verdict.effect, *verdict.effect_interval), None
    own, total = effect(finding, deciding.condition, LOG_ODDS.name), finding.conditions.get("swap_total")
    if deciding.condition == "swap" and total and total.log_odds is not None:
        return Size.of(total, LOG_ODDS.name), own
    return own, None


def ranking(findings: Mapping[str, Finding]) -> list[Ranked]:
    """Largest first: a shift by its size, whatever its sign. Unlike measures are ranked apart, the commonest first."""
    entries = []
    for name, finding in findings.items():
        in_all, beyond = sizes(finding)
        entries.append(
            Ranked(
                property=name,
                effect=in_all and in_all.value,
                effect_interval=in_all and (in_all.low, in_all.high),
                beyond_gold=beyond and beyond.value,
                beyond_gold_interval=beyond and (beyond.low, beyond.high),
                measure=finding.verdict.measure if in_all else None,
                verdict=finding.verdict,
                twins=finding.deciding.twins if finding.deciding else None,
            )
        )
    counts = Counter(entry.measure for entry in entries if entry.measure)

    def order(entry: Ranked) -> tuple[int, str, float]:
        size = abs(entry.effect or 0) if entry.measure == LOG_ODDS.name else entry.effect or 0
        return -counts[entry.measure or ""], entry.measure or "", -round(size, 4)  # equals keep their order

    return sorted(entries, key=order)
