"""What the unerased model's own answers say about whether the question can be answered."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from lightning_amnesic.data.association import INSEPARABLE, WORTH_HOLDING, strength
from lightning_amnesic.data.holding import is_quantity
from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.numbers import is_missing
from lightning_amnesic.data.record import values_in
from lightning_amnesic.lightning.metrics import Scores
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stored.results import Association, Evidence, Note
from lightning_amnesic.tasks.units import group_numbers

_COPYING = 0.7
_BY_CHANCE = 0.001
# Words' labels that go together this closely say the same thing, as fine and coarse parts of speech do.
_ANOTHER_TAG_SET = 0.9


def is_copying(data: StudyData, accuracy: float) -> bool:
    return data.task.sees_its_targets and accuracy >= _COPYING


def constant_prediction(data: StudyData, vanilla: Scores) -> str | None:
    """Only where the top token is all that the verdict reads. With few answers, their log-odds still vary."""
    predicted = np.unique(np.asarray(vanilla.predictions))
    return data.task.output_name(int(predicted[0])) if data.answers is None and len(predicted) == 1 else None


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


def _bears_on_answers(data: StudyData, vanilla: Scores, column: Sequence[str | None]) -> bool:
    """Whether the model's log-odds differ by a column, among texts with the same label and the same gold answer."""
    tokens, values = data.units.tokens, np.array(column, object)[data.units.tokens.sentences]
    linear = is_quantity(distinct := values_in(column))
    known = np.array([value is not None and not (linear and is_missing(value)) for value in values])
    if data.answers is None or len(distinct) < 2 or not known.any():
        return False
    both = [data.drawn.concept.groups(tokens.labels)[known], tokens.targets[known]]
    cells = np.unique(both, axis=1, return_inverse=True)[1].ravel()
    freedom, count = 1 if linear else len(distinct) - 1, len(np.unique(group_numbers(data.units)[known]))
    for log_odds in (vanilla.log_odds * data.answers.signs)[known].T:
        rest = log_odds - (np.bincount(cells, log_odds) / np.bincount(cells))[cells]
        explained = strength(rest.tolist(), values[known].tolist(), True, linear) ** 2
        if stats.chi2.sf(count * explained + freedom, freedom) < _BY_CHANCE:
            return True
    return False


def what_to_hold(data: StudyData, vanilla: Scores) -> Iterator[Note]:
    """Only what could be taken for the property. A column such as the annotator may go with it and be in no text."""

    def could_confound(each: Association) -> bool:
        if each.name in data.corpus.text_columns:
            return _bears_on_answers(data, vanilla, data.corpus.text_columns[each.name])
        return each.is_task or each.strength < _ANOTHER_TAG_SET

    found = data.corpus.associations
    loose = [x for x in found if not x.held and WORTH_HOLDING <= x.strength < INSEPARABLE and could_confound(x)]
    if loose:
        strengths = ", ".join(f"{each.name} ({each.strength:.2f})" for each in loose[:5])
        names = ", ".join([*(each.name for each in found if each.held), loose[0].name])
        message = (
            f"The property goes with {strengths}, and erasing it removes part of what it goes with. To ask what it "
            f'adds, hold that: --data.hold "[{names}]".'
        )
        yield Note(code="consider-holding", message=message, count=len(loose))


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
