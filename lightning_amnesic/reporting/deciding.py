"""The figures on which a verdict rests, as cells of a table."""

from collections.abc import Iterable

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.text import interval, number
from lightning_amnesic.stats.effects import Size, effect
from lightning_amnesic.stats.measures import MEASURES
from lightning_amnesic.stored.results import Finding

COLUMNS = ("Effect", "Placebo's effect", "Beyond placebo")


def cells(finding: Finding) -> dict[str, str]:
    """Each of `COLUMNS` with its interval. There are none where no placebo was measured."""
    deciding, placebo, verdict = finding.deciding, finding.placebo, finding.verdict
    if not (deciding and placebo and placebo.interval and verdict.effect_interval):
        return {}
    own = effect(finding, deciding.condition, deciding.measure)
    sizes = own, Size(placebo.effect or 0, *placebo.interval), Size(verdict.effect or 0, *verdict.effect_interval)
    found: dict[str, str] = {}
    for name, size in zip(COLUMNS, sizes, strict=True):
        found |= {name: number(size.value), f"{name} CI": interval((size.low, size.high))}
    return found


def caption(findings: Iterable[Finding]) -> str:
    def what(finding: Finding) -> str:
        assert finding.deciding is not None
        measure = MEASURES[finding.deciding.measure]
        words = "the score" if finding.contrast and finding.contrast.score else measure.words
        change = "rise" if measure.is_distance else "fall"
        return f"the {change} in {words} under {wording.condition_name(finding.deciding.condition)}"

    effects = " or ".join(dict.fromkeys(what(finding) for finding in findings if cells(finding)))
    return effects and (
        f"Effect: {effects}. The placebo's interval is the range of meaningless properties. The verdict reads the "
        "effect's size beyond it."
    )
