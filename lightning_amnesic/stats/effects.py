"""An edit's effect on the deciding measure, and how much of it a placebo leaves unexplained."""

from typing import NamedTuple

from lightning_amnesic.stats.measures import LOG_ODDS, MEASURES
from lightning_amnesic.stored.results import Evidence

SHARE_OF_SPREAD = 0.05
"""A shift of this share of the model's own standard deviation changes about 2% of its predictions."""


class Size(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, measured: object, measure: str) -> "Size":
        return cls(getattr(measured, measure), *getattr(measured, f"{measure}_interval"))

    def times(self, factor: float) -> "Size":
        return Size(factor * self.value, *sorted((factor * self.low, factor * self.high)))

    @property
    def sign(self) -> int:
        return 1 if self.value >= 0 else -1


def effect(evidence: Evidence, edit: str, measure: str) -> Size:
    """How far an edit lowers a measure, or raises one that is a distance from the unedited model."""
    if measure == LOG_ODDS.name or MEASURES[measure].is_distance:
        return Size.of(evidence.conditions[edit], measure)
    # Every effect but vanilla's own is the edit's figure less vanilla's.
    own = edit in evidence.effects
    return Size.of(evidence.effects[edit if own else "vanilla"], measure).times(-1 if own else 1)


def smallest_effect(evidence: Evidence) -> float:
    assert evidence.deciding is not None
    measure, contrast = MEASURES[evidence.deciding.measure], evidence.contrast
    if evidence.deciding.smallest_effect is not None:
        return evidence.deciding.smallest_effect
    if measure is not LOG_ODDS or contrast is None:
        return measure.smallest_effect
    # A score has no natural scale, and in log-odds that vary little, a small shift changes many answers.
    relative = SHARE_OF_SPREAD * contrast.spread
    return relative if contrast.score else min(relative, measure.smallest_effect)


def beyond_placebo(evidence: Evidence, doubt: float = 1.0, exact: bool = False) -> Size | None:
    """The deciding effect's size, less the placebo's. None if either was not measured.

    The interval covers the effect's own error and, where that is wider, `doubt` times the range of the placebos. Both
    come from the same sample, so they are not added. Its top also covers every other label's and answer's shift.
    If the effect is taken as `exact`, the interval is the one that endless data with the same words would leave.
    """
    deciding, placebo = evidence.deciding, evidence.placebo
    if not (deciding and placebo and placebo.effect is not None and placebo.interval):
        return None
    own = effect(evidence, deciding.condition, deciding.measure)
    fake, own = Size(placebo.effect, *placebo.interval).times(own.sign), own.times(own.sign)
    top = max(own.high, evidence.contrast.bound) if evidence.contrast and deciding.measure == "log_odds" else own.high
    # A borrowed swap moves by the whole of the fitted difference, also at words that hold little or none of it.
    if deciding.condition == "swap" and (moved := evidence.movement) and moved.separated is not None:
        own = own.times(min(max(moved.present or 0, 0), 1) * bool(moved.separated))
    if exact:
        own, top = Size(own.value, own.value, own.value), own.value
    least, mean, most = (max(fake.value + doubt * (x - fake.value), 0) for x in (fake.low, fake.value, fake.high))
    # Any erasure does some harm. A placebo's shift is mostly chance, which must not tighten a bound.
    high = top if deciding.measure == LOG_ODDS.name else max(top - mean, own.value - least)
    return Size(own.value - mean, min(own.low - mean, own.value - most), high)
