"""An edit's effect on each measure, beside its controls': whether it shows use, rules it out, or leaves it open."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lightning_amnesic.stats.measures import ACCURACY, CHANGED, LOG_ODDS, MEASURES, Measure
from lightning_amnesic.stored.results import Effect, Evidence, Role

LEAST_SHARE = 0.25
"""At least this share of an effect must remain once a control's own is taken off."""
# The limits on log-odds suit a model whose own have this standard deviation, and grow in proportion with a larger one.
# A regression head's score has no natural scale, so for a score they also shrink with a smaller one.
_SPREAD = 4.0


class Limits(NamedTuple):
    """An effect is clear if it is at least `least`, and its whole interval lies above `floor`.

    "No evidence of use" must rule out one of the size `missed`.
    """

    least: float
    floor: float
    missed: float


# `least` and `floor`. Smaller effects are within what an imperfectly estimated direction does by itself.
_CLEAR = {ACCURACY.name: (0.005, 0.0), CHANGED.name: (0.0, 0.01), LOG_ODDS.name: (0.0, 0.1)}


def _limits(measure: Measure, scale: float = 1.0) -> Limits:
    return Limits(*(scale * limit for limit in (*_CLEAR[measure.name], measure.smallest_effect)))


class Size(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, measured: object, measure: str) -> "Size":
        return cls(getattr(measured, measure), *getattr(measured, f"{measure}_interval"))

    def times(self, factor: float) -> "Size":
        return Size(factor * self.value, *sorted((factor * self.low, factor * self.high)))


class Excess(NamedTuple):
    """How far an effect goes beyond a `control`'s, and how far one more draw of that could by `chance`."""

    control: str
    size: Size
    chance: float = 0.0


@dataclass(frozen=True)
class Comparison:
    """One edit beside its controls, on one measure.

    `size` is positive, and `sign` is that of the edit's figure less vanilla's.
    """

    edit: str
    measure: str
    limits: Limits
    size: Size
    sign: int
    excesses: Sequence[Excess]
    bound: float | None = None

    def _clear(self, size: Size) -> bool:
        return size.value >= self.limits.least and size.low > self.limits.floor

    def _beaten(self, excess: Excess) -> bool:
        return self._clear(excess.size) and excess.size.value > excess.chance

    @property
    def clear(self) -> bool:
        return self._clear(self.size)

    def clear_at(self, share: float) -> bool:
        """Whether that share of the effect would still be clear."""
        return self._clear(self.size.times(share))

    @property
    def closest(self) -> Excess:
        return min(self.excesses, key=lambda excess: (self._beaten(excess), excess.size.value))

    @property
    def matched(self) -> bool:
        """Whether a control does most of what the edit does."""
        return self.clear and any(each.size.value < LEAST_SHARE * self.size.value for each in self.excesses)

    @property
    def shows_use(self) -> bool:
        return self.clear and bool(self.excesses) and not self.matched and self._beaten(self.closest)

    @property
    def ruled_out(self) -> bool:
        highest = min(self.size.high, self.closest.size.high) if self.bound is None else self.bound
        return highest <= self.limits.missed


def in_role(evidence: Evidence, role: Role) -> list[Effect]:
    return [effect for name, effect in evidence.effects.items() if evidence.conditions[name].role == role]


def _chance(evidence: Evidence, control: str, measure: str) -> float:
    """Half of the 95% prediction interval for one more draw of a control.

    Its interval speaks of the control's mean. But an eraser that hit nothing in particular would be a single random
    subspace, and those scatter further than their mean does.
    """
    condition = evidence.conditions[control]
    if (draws := len(condition.seed_accuracies or ())) < 2 or not condition.scatter:
        return 0.0
    from scipy import stats  # slow, and `amnesic report` seldom needs it

    return float(stats.t.ppf(0.975, draws - 1)) * condition.scatter[measure] * (1 + 1 / draws) ** 0.5


def compare(evidence: Evidence, edit: str, controls: Role | None = None) -> list[Comparison]:
    """An edit against the controls in a role, on each measure, the most telling first. Empty if it did not run."""
    if edit not in evidence.conditions:
        return []
    return list(_comparisons(evidence, edit, in_role(evidence, controls) if controls else []))


def _comparisons(evidence: Evidence, edit: str, controls: Sequence[Effect]) -> Iterator[Comparison]:
    contrast, conditions = evidence.contrast, evidence.conditions
    if contrast and conditions[edit].role in ("swap", "patch"):
        shift, scale = Size.of(conditions[edit], "log_odds"), contrast.spread / _SPREAD
        scale = scale if contrast.score else max(scale, 1.0)
        sign = 1 if shift.value >= 0 else -1
        # The shift's interval already covers sampling error, so its excess over a control needs no interval.
        beyond = {each.first: sign * (shift.value - (conditions[each.first].log_odds or 0)) for each in controls}
        excesses = [Excess(name, Size(each, each, each)) for name, each in beyond.items()]
        limits = _limits(LOG_ODDS, scale)
        yield Comparison(edit, "log_odds", limits, shift.times(sign), -sign, excesses, contrast.bound)
    # Whether a score stays near another depends on its scale, which its shift does not.
    if contrast and contrast.score and (in_role(evidence, "swap") or in_role(evidence, "patch")):
        return
    # Every effect but vanilla's own is the edit's figure less vanilla's.
    effect, turn = (evidence.effects[edit], 1) if edit in evidence.effects else (evidence.effects["vanilla"], -1)
    for measure in ("accuracy", "changed") if evidence.few_answers else ("accuracy",):
        change = Size.of(effect, measure).times(turn)
        sign = 1 if change.value > 0 or measure == "changed" else -1
        excesses = [
            Excess(each.first, Size.of(each, measure).times(-sign), _chance(evidence, each.first, measure))
            for each in controls
        ]
        yield Comparison(edit, measure, _limits(MEASURES[measure]), change.times(sign), sign, excesses)
