"""What the unerased model's own answers say about whether the question can be answered."""

from collections.abc import Iterator

import numpy as np

from lightning_amnesic.corpora.association import INSEPARABLE, WORTH_HOLDING, strength
from lightning_amnesic.modules.metrics import Scores
from lightning_amnesic.modules.study_data import StudyData
from lightning_amnesic.no_label import labelled
from lightning_amnesic.results import Association, Evidence, Note

_COPYING = 0.7


def is_copying(data: StudyData, accuracy: float) -> bool:
    return data.task.sees_its_targets and accuracy >= _COPYING


def associations(data: StudyData, vanilla: Scores) -> list[Association]:
    """The corpus's own. Where they lack the task's, that is measured on the evaluation's units."""
    found, units = list(data.corpus.associations), data.units
    known = labelled(units.tokens.labels)
    if any(each.is_task for each in found) or not known.any():
        return found
    scores = bool(data.answers and data.answers.scores)
    name, values = data.task.right_answers(units, vanilla.log_odds[:, 0] if scores else np.asarray(vanilla.predictions))
    measured = strength(units.tokens.labels[known].tolist(), values[known].tolist(), data.corpus.numeric, scores)
    return [Association(name=name, strength=measured, is_task=True), *found]


def warnings_of(data: StudyData, evidence: Evidence, found: list[Association]) -> Iterator[Note]:
    accuracy, competence = evidence.conditions["vanilla"].accuracy, evidence.competence
    for each in found:
        unnamed = each not in data.corpus.associations and data.answers and not data.corpus.held
        if unnamed and WORTH_HOLDING <= each.strength < INSEPARABLE:
            message = (
                f"The property goes with {each.name} ({each.strength:.2f}), so an edit moves the answer too. To ask "
                "what it adds, give the right answer a column, and name that in --data.target for a classifier or "
                "in --data.hold for a choice."
            )
            yield Note(code="consider-holding-answer", message=message)
    if competence and competence.renamed:
        renamed = ", ".join(f"{gold} as {own}" for gold, own in competence.renamed.items())
        message = (
            f"The gold labels look permuted: the model scores {accuracy:.1%}, and {competence.renamed_accuracy:.1%} "
            f"if they are read with {renamed}. Give --data.target the model's own names for its classes."
        )
        yield Note(code="gold-permuted", message=message)
    if evidence.contrast and evidence.layer != "head" and data.task.request.labels_texts:
        message = (
            "At an inner layer, a whole text's label gives one direction for all of its words, which understates a cue "
            "that sits in a few. Label those words alone, or ask at the head."
        )
        yield Note(code="diluted-edit", message=message)
    if evidence.copying:
        message = (
            f"The model sees each word that it predicts, and at {accuracy:.1%} it is mostly copying, which needs no "
            "property. To ask what it uses to predict a word, give --data.masked true."
        )
        yield Note(code="copying", message=message)
