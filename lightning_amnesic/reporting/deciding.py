"""Effects on the measure that decides a verdict, and the words for them. Tables and figures both use these."""

from collections.abc import Collection, Iterable

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.text import capitalised, interval, number
from lightning_amnesic.stats.effects import Size, effect
from lightning_amnesic.stats.explanations import measured_in
from lightning_amnesic.stats.measures import ACCURACY, LOG_ODDS, MEASURES
from lightning_amnesic.stored.results import Finding, Interval, Subgroup

COLUMNS = ("Effect", "Placebo's effect", "Beyond placebo")


Harm = tuple[float, Interval | None]


def condition(finding: Finding) -> str:
    """The one that the verdict reads. A result from before placebos was judged by the accuracy that erasure took."""
    return finding.deciding.condition if finding.deciding else "amnesic"


def measure(finding: Finding) -> str:
    return finding.deciding.measure if finding.deciding else ACCURACY.name


def harm(finding: Finding, key: str, subgroup: Subgroup | None = None, name: str | None = None) -> Harm | None:
    """How far a condition lowers the deciding measure, or raises one that is a distance. Accuracy is in points.

    Only a condition that was paired with the unedited model has an interval. `name` is another measure to take.
    """
    name, scores = name or measure(finding), subgroup or finding
    if key == "placebo" and scores is finding:
        placebo = finding.placebo
        return (placebo.effect, placebo.interval) if placebo and placebo.effect is not None else None
    if (value := getattr(scores.conditions.get(key), name, None)) is None or key == "vanilla":
        return None
    if name == LOG_ODDS.name or MEASURES[name].is_distance:
        return value, getattr(scores.conditions[key], f"{name}_interval")
    scale = 100 if name == ACCURACY.name else 1
    lost = scale * (getattr(scores.conditions["vanilla"], name) - value)
    for paired in scores.effects.values():
        if {paired.first, paired.second} == {"vanilla", key}:
            return lost, Size.of(paired, name).times(scale if paired.first == "vanilla" else -scale)[1:]
    return lost, None


def direction(finding: Finding) -> int:
    """-1 if the deciding edit raises a measure that `harm` takes the fall of. Times that, its effect is positive."""
    own = harm(finding, condition(finding))
    return -1 if own and own[0] < 0 else 1


def largest_direction(findings: Collection[Finding]) -> int:
    """The sign that makes the largest effect positive, if all are on one measure."""
    largest = max(findings, key=lambda each: each.verdict.effect or 0)
    return direction(largest) if len(set(map(measure, findings))) == 1 else 1


def heading(findings: Iterable[Finding], sign: int = 1) -> str:
    """What `harm` measures, once it is multiplied by `sign`, such as "Fall in the log-likelihood"."""
    findings = list(findings)
    rises = any(MEASURES[measure(each)].is_distance for each in findings) or sign < 0
    names = dict.fromkeys(measured_in(each, measure(each)) for each in findings if harm(each, condition(each)))
    shifts = all(measure(each) == LOG_ODDS.name for each in findings)
    words = "the log-odds of an answer" if shifts and len(names) != 1 else " or ".join(names) or "the measure"
    return capitalised(f"{'rise' if rises else 'fall'} in {words}") + " (points)" * (words == ACCURACY.words)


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
