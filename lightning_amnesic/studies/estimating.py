"""`--top`: every cell of a map estimated by gradient, to choose those that are measured."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightning_amnesic.stats.measures import LOG_LIKELIHOOD
from lightning_amnesic.stored.results import Contrast, Estimate
from lightning_amnesic.studies.conditions.condition import Condition
from lightning_amnesic.studies.conditions.erasure import VANILLA
from lightning_amnesic.studies.cross_fitting import drawn
from lightning_amnesic.studies.evaluation import Evaluator
from lightning_amnesic.studies.questions import Question, control_seeds
from lightning_amnesic.studies.scores import shifts_of


class Cell(NamedTuple):
    """A question's estimated `effects`: a shift for each label and answer, or else the log-likelihood lost."""

    question: Question
    effects: dict[tuple[str, str] | None, float]

    @property
    def size(self) -> float:
        return max(map(abs, self.effects.values()), default=0.0)

    def stored(self, contrast: Contrast | None) -> Estimate:
        """In the `contrast` of the measured cells, so that the two can be compared."""
        largest = max(self.effects.values(), key=abs, default=0.0)
        effect = self.effects.get((contrast.label, contrast.output) if contrast else None, largest)
        return Estimate(layer=self.question.site.name, edit_at=self.question.edit_at, estimate=effect)


def estimated(questions: Sequence[Question], edit: Condition, evaluator: Evaluator) -> Iterator[Cell]:
    seeds, asked = control_seeds(1), {}
    for question in questions:
        draws = {each: drawn(each, question, seeds) for each in (VANILLA, edit)}
        asked[question.key] = {each: replace(own, refits=()) for each, own in draws.items() if own}
    scored = replace(evaluator, name="estimates", first_order=True)(asked)
    for question in questions:
        own = scored[question.key]
        shifts, contrasts = shifts_of(question, own, slice(None))
        if edit.name in shifts:
            values = np.ndenumerate(shifts[edit.name][0])
            yield Cell(question, {(contrasts["labels"][i], contrasts["outputs"][j]): float(x) for (i, j), x in values})
        elif edit.name in own and question.data.answers is None:
            changes = [tally.by_sentence[LOG_LIKELIHOOD.name].sum() for tally in own[edit.name].tallies]
            yield Cell(question, {None: -float(np.mean(changes)) / len(question.data.units)})
        else:
            yield Cell(question, {})
