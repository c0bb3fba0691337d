"""What the property goes with, in the data and in the unedited model's answers, and so what may be worth holding."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from lightning_amnesic.data.association import INSEPARABLE, WORTH_HOLDING, strength
from lightning_amnesic.data.holding import is_quantity
from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.numbers import is_missing
from lightning_amnesic.data.record import values_in
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import Association, Note
from lightning_amnesic.tasks.task import Baseline
from lightning_amnesic.tasks.units import group_numbers

_BY_CHANCE = 0.001
# Words' labels that go together this closely say the same thing, as fine and coarse parts of speech do.
_ANOTHER_TAG_SET = 0.9


def associations(data: StudyData, baseline: Baseline) -> list[Association]:
    """The corpus's own. Where they lack the task's, that is measured on the evaluation's units."""
    if not data.fits:  # within a pair, nothing else differs
        return []
    in_corpus, labels = list(data.corpus.associations), data.units.tokens.labels
    known = labelled(labels)
    if any(each.is_task for each in in_corpus) or not known.any():
        return in_corpus
    scores = bool(data.answers and data.answers.scores)
    measured = strength(labels[known].tolist(), baseline.targets[known].tolist(), data.corpus.numeric, scores)
    return [Association(name=baseline.target_name, strength=measured, is_task=True), *in_corpus]


def _bears_on_answers(data: StudyData, vanilla: Tally, column: Sequence[str | None]) -> bool:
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


def what_to_hold(data: StudyData, vanilla: Tally) -> Iterator[Note]:
    """Only what could be taken for the property. A column such as the annotator may go with it and be in no text."""

    def could_confound(each: Association) -> bool:
        if each.name in data.corpus.text_columns:
            return _bears_on_answers(data, vanilla, data.corpus.text_columns[each.name])
        return each.is_task or each.strength < _ANOTHER_TAG_SET

    known = data.corpus.associations
    loose = [x for x in known if not x.held and WORTH_HOLDING <= x.strength < INSEPARABLE and could_confound(x)]
    if loose:
        strengths = ", ".join(f"{each.name} ({each.strength:.2f})" for each in loose[:3])
        names = ", ".join([*(each.name for each in known if each.held), loose[0].name])
        message = (
            f"The property is correlated with {strengths}, so an edit also changes part of those columns. To "
            f'measure only what the property adds, hold the other fixed with --data.hold "[{names}]".'
        )
        yield Note(code="consider-holding", message=message, count=len(loose))
