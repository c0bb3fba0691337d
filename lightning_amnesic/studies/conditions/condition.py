"""A condition, as a protocol lists it before anything runs, and the draws that it makes from a fitted eraser."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lightning_amnesic.edits.fitting import Round
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.stored.results import Note, Role
from lightning_amnesic.studies.questions import Question


class Rounds(NamedTuple):
    """How many `directions` were gone after each of INLP's rounds, and the accuracy of each round's `probe`."""

    directions: list[int]
    probe: list[float] | None = None

    @classmethod
    def of(cls, rounds: Sequence[Round]) -> "Rounds":
        return cls([each.directions for each in rounds], [each.accuracy for each in rounds])


@dataclass(frozen=True)
class Draws:
    """What a condition does to the model for one question.

    Attributes:
        interventions: One for each draw. The condition's figures are their mean.
        exhaustive: These are all the draws that there are, so their scatter is no uncertainty.
        refits: The same edit, as if fitted on fresh samples. Their scatter widens the condition's intervals.
        curve: The rounds after which the first draw's eraser is also scored.
        details: Further fields of the condition's result.
        notes: What a reader should know of it.
        weights: Where texts have several counterfactuals, each draw and each refit is a run of interventions, one
            for each slot. These [slots, texts] make a text's figures from theirs, and any rest is the unedited model's.
        labels: For a placebo that swaps, each draw's labels [draws, units].
        signs: For a placebo that only shuffles labels, whether each draw turns a unit's effect round [draws, units].
        scored_as: Another condition that has the same interventions, so that they are scored once.
    """

    interventions: Sequence[Intervention]
    exhaustive: bool = False
    refits: Sequence[Intervention] = ()
    curve: Rounds | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    weights: np.ndarray | None = None
    labels: np.ndarray | None = None
    signs: np.ndarray | None = None
    scored_as: str | None = None


@dataclass(frozen=True)
class Condition:
    """One row of a study's table.

    Attributes:
        name: Its key in the results.
        draw: Makes its draws for a question, given a seed for each. None if that question turns out to have none.
        against: Its effect is its own figures less this condition's.
        role: What kind of edit it is, or is a control for.
        about: What it does, for a report that does not know its name.
        run_only: Only `amnesic run` offers it.
    """

    name: str
    draw: Callable[[Question, Sequence[int]], Draws | None]
    against: str | None = None
    role: Role | None = None
    about: str | None = None
    run_only: bool = False
