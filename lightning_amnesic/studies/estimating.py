"""`--top`: every cell of a map estimated by gradient, to choose those that are measured."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lightning_amnesic.stats.log_odds import clearest
from lightning_amnesic.stats.measures import LOG_LIKELIHOOD
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.conditions.counterfactuals import COUNTERFACTUAL, PATCH
from lightning_amnesic.studies.conditions.erasure import VANILLA
from lightning_amnesic.studies.cross_fitting import drawn
from lightning_amnesic.studies.evaluation import Evaluator
from lightning_amnesic.studies.questions import Question, control_seeds
from lightning_amnesic.studies.scores import shifts_of


def _draws(question: Question, *conditions: Condition) -> dict[Condition, Draws]:
    draws = {each: drawn(each, question, control_seeds(1)) for each in conditions}
    return {each: replace(own, refits=()) for each, own in draws.items() if own}


def estimated(questions: Sequence[Question], edit: Condition, evaluator: Evaluator) -> Iterator[float]:
    """For each question, the shift in log-odds under `edit` or, where answers are many, the log-likelihood lost."""
    first = questions[0]
    # A patch's shift is of the label and the answer that the changed text moves most clearly.
    exact = evaluator({first.key: _draws(first, VANILLA, *[COUNTERFACTUAL] * (edit == PATCH))})[first.key]
    changes = replace(evaluator, name="estimates", first_order=True)(
        {x.key: _draws(x, VANILLA, edit) for x in questions}
    )
    before = exact[VANILLA.name].tallies[0].log_odds - changes[first.key][VANILLA.name].tallies[0].log_odds
    for question in questions:
        if (change := changes[question.key].get(edit.name)) is None:
            yield 0.0
        elif question.data.answers is None:
            lost = [-tally.by_sentence[LOG_LIKELIHOOD.name].sum() for tally in change.tallies]
            yield float(np.mean(lost)) / len(question.data.units)
        else:
            after = change._replace(tallies=[x._replace(log_odds=before + x.log_odds) for x in change.tallies])
            _, shifts = clearest(*shifts_of(question, {**exact, edit.name: after}, slice(None)))
            yield shifts[edit.name][0] if edit.name in shifts else 0.0
