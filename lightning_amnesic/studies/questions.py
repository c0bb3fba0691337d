"""What a study compares: a fitted eraser, and the arms that are set beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitting import Fit
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.lightning.comparison import NO_INTERVENTION, Intervention
from lightning_amnesic.models.splits import Split
from lightning_amnesic.stored.results import Movement, Note, Role, Site
from lightning_amnesic.studies.adjustment import Adjustment
from lightning_amnesic.tasks.sampling import Sample


@dataclass(frozen=True)
class Question:
    """One property erased at one site.

    Attributes:
        key: Names its files and its scores.
        name: Stands for it in the verdict.
        site: Where it is erased.
        sample: The tokens, with this property's labels.
        train: Their training vectors.
        covariance: That of all training vectors [width, width] at the site, on the CPU as erasers are.
        eraser: What erases it.
        fit: How that was fitted.
        fitted_on: The tokens that the eraser saw.
        hold: What is held fixed.
        minimal: Whether it removes no more directions than the property has.
        label: The study's class that it sets against the rest, if it does.
        edit_at: Where its edits apply, unless that is the default.
        reached: The share of the evaluation's sentences in which they can change a score.
        movement: How far the eraser moves vectors, if it meets some that are unlike its own.
    """

    key: str
    name: str
    site: Site
    sample: Sample
    train: Rows
    covariance: Tensor
    eraser: Eraser
    fit: Fit
    fitted_on: Split
    hold: Adjustment
    minimal: bool
    label: int | None = None
    edit_at: str | None = None
    reached: float = 1.0
    movement: Movement | None = None

    def erasing(self, *erasers: Eraser) -> list[Intervention]:
        """A draw for each eraser, at this question's site."""
        return [Intervention.erasing({self.site: eraser}) for eraser in erasers]

    def variance_removed(self, draws: Sequence[Intervention]) -> float:
        """The mean over draws that each erase at this question's site."""
        return fmean(draw.erasers[self.site].variance_removed(self.covariance) for draw in draws)


class Prefixes(NamedTuple):
    """The `directions` gone after each of an eraser's rounds, and the accuracy of each round's `probe`."""

    directions: list[int]
    probe: list[float] | None = None

    @classmethod
    def of(cls, fit: Fit) -> "Prefixes":
        return cls([each.directions for each in fit.rounds], [each.accuracy for each in fit.rounds])


@dataclass(frozen=True)
class Arm:
    """One condition of a study.

    Attributes:
        name: Its key in the results.
        draws: What is done to the model, once for each seed. The condition's figures are their mean.
        against: The arm that its effect is taken from: this one's figures minus that one's.
        role: Its part in the verdict, if it has one.
        about: What it does, for a report that does not know its name.
        curve: Where the first draw's eraser is also scored round by round.
        details: Further fields of its `Condition`.
        notes: What a reader should know of it.
        exhaustive: Whether its draws are all that there are, so that their scatter is no uncertainty.
        refits: The arm that its draws repeat, as if fitted afresh. It widens that one's intervals, and is not shown.
    """

    name: str
    draws: Sequence[Intervention]
    against: str | None = None
    role: Role | None = None
    about: str | None = None
    curve: Prefixes | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    exhaustive: bool = False
    refits: str | None = None


def main_arms(question: Question) -> list[Arm]:
    if not question.reached:
        return [Arm("vanilla", [NO_INTERVENTION])]
    return [
        Arm("vanilla", [NO_INTERVENTION], against="amnesic"),
        Arm("amnesic", question.erasing(question.eraser), curve=Prefixes.of(question.fit)),
    ]
