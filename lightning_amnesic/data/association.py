"""How strongly the property is associated with the gold answer and with the corpus's other columns.

Erasing the property also erases part of whatever is associated with it, so a strong association is worth holding.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_amnesic.data.holding import is_quantity
from lightning_amnesic.data.limits import MAX_HELD_CLASSES
from lightning_amnesic.data.numbers import is_missing
from lightning_amnesic.data.properties import Property, find_property, property_names
from lightning_amnesic.data.record import Column, Record, column_key, plain_key, values_in
from lightning_amnesic.data.sentence import Corpus, Sentence
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.stored.results import Association

WORTH_HOLDING = 0.3
INSEPARABLE = 0.99
_SAMPLE_SIZE, _FIRST_LOOK = 2000, 200


def strength(
    labels: Sequence[Any], values: Sequence[Any], numeric: bool, linear: bool = False, times: Sequence[int] = ()
) -> float:
    """The square root of the adjusted R² of a regression of `labels` on `values`, from 0 to 1.

    The labels are one-hot classes unless `numeric`, and the values unless `linear`. Row i counts `times[i]` times.
    """
    weights = np.array(times or [1] * len(labels), float)
    if numeric:
        design = np.array(labels, float)[:, None]
    else:
        classes = np.unique(labels, return_inverse=True)[1]
        design = classes[:, None] == np.arange(classes.max() + 1)
    design = design - np.average(design, 0, weights)
    weighted = design * weights[:, None]
    if linear:
        numbers = np.array(values, float) - np.average(np.array(values, float), 0, weights)
        explained, terms = np.square(numbers @ weighted).sum() / max(weights @ numbers**2, 1e-300), 2
    else:
        groups = np.unique(values, return_inverse=True)[1]
        sums, counts = np.array([np.bincount(groups, column) for column in weighted.T]), np.bincount(groups, weights)
        explained, terms = (np.square(sums) / counts).sum(), len(counts)
    total, rows = (design * weighted).sum(), weights.sum()
    if rows <= terms or not total:
        return 0.0
    return float(np.clip(1 - (1 - explained / total) * (rows - 1) / (rows - terms), 0, 1) ** 0.5)


def _sample(items: Sequence[Any]) -> list[Any]:
    """The same indices for any list of this length. They are random, since a file's order may itself be periodic."""
    return [items[i] for i in np.random.RandomState(0).permutation(len(items))[:_SAMPLE_SIZE]]


def other_columns(
    records: Sequence[Record], name: str, target: str | None, in_memory: Mapping[str, Property] | None
) -> dict[str, list[Column]]:
    """The labels of every property but `name` and `target`, for a sample of the training records."""
    records, columns = _sample(records), {}
    excluded = {plain_key(each).partition("@")[0] for each in (name, target or name)}
    # A file with no header gives one column several names.
    own = records[0].columns.get(column_key(name))
    excluded |= {key for key, column in records[0].columns.items() if column is own and isinstance(own, list | tuple)}
    for other in property_names(records) if in_memory is None else in_memory:
        # A fault in a column that nobody asked for must not stop the study.
        with suppress(AmnesicError):
            if in_memory or column_key(other) not in excluded:
                columns[other] = list(map(_reader(other, records, in_memory), records))
    return columns


def associations(corpus: Corpus, target: str | None, others: Mapping[str, Sequence[Column]]) -> list[Association]:
    """The gold answer comes first, and then the strongest. `others` is from `other_columns`."""
    train, held = _sample(corpus.train), {variable.name for variable in corpus.held}
    columns = {name: column for name, column in others.items() if column_key(name) not in map(column_key, held)}
    columns |= {name: [sentence.others[name] for sentence in train] for name in held}
    strengths = {name: strength_with(train, column, corpus.numeric) for name, column in columns.items()}
    if target is not None:
        with_gold = train if values_in(sentence.targets for sentence in train) else _sample(corpus.dev)
        gold = [sentence.targets for sentence in with_gold]
        strengths[target] = strength_with(with_gold, gold, corpus.numeric, is_gold=True)
    measured = [
        Association(name=name, strength=value, is_task=name == target, held=name in held)
        for name, value in strengths.items()
        if value is not None
    ]
    return sorted(measured, key=lambda each: (not each.is_task, -each.strength, each.name))


def strength_with(
    sentences: Sequence[Sentence], columns: Sequence[Column], numeric: bool, is_gold: bool = False
) -> float | None:
    """Between the sentences' labels and `columns`. None for a column that could not be held."""
    distinct = values_in(columns)
    linear = is_quantity(distinct)
    if not distinct or (len(distinct) > MAX_HELD_CLASSES and not linear):
        return None
    all_labels: list[str | None] = []
    all_values: list[str | None] = []
    for sentence, column in zip(sentences, columns, strict=True):
        labels = sentence.labels
        if isinstance(column, str):
            own = [labels] if labels is None or isinstance(labels, str) else labels
            all_labels += own
            all_values += [column] * len(own)
        elif column is not None and (is_gold or not isinstance(labels, str)):
            all_labels += sentence.word_labels()
            all_values += column
    # Having no value is a class of its own, except among gold answers and numbers.
    usable = [
        (label, value or "", times)
        for (label, value), times in Counter(zip(all_labels, all_values, strict=True)).items()
        if label is not None and (value or not (is_gold or linear)) and not (linear and is_missing(value or ""))
    ]
    if not usable:
        return None
    distinct_labels, distinct_values, times = zip(*usable, strict=True)
    return strength(distinct_labels, distinct_values, numeric, linear, times)


def determines(name: str, sentences: Sequence[Sentence], numeric: bool) -> bool:
    """Whether a key of `Sentence.others` leaves next to nothing of the sentences' labels open. Empty is a value."""
    sample = _sample([each for each in sentences if any(each.word_labels())])

    def among(some: Sequence[Sentence]) -> float:
        return strength_with(some, [each.others[name] or "" for each in some], numeric) or 0.0

    first = sample[:_FIRST_LOOK]
    clearly_not = len(values_in(each.labels for each in first)) > 1 and among(first) < WORTH_HOLDING
    return not clearly_not and among(sample) >= INSEPARABLE


def associated_text_columns(
    associated: Sequence[Association],
    train: Sequence[Record],
    dev: Sequence[Record],
    in_memory: Mapping[str, Property] | None,
) -> dict[str, list[str | None]]:
    """The values in `dev` of each column that is worth holding, is not held, and has one value for each text."""

    def has_one_value(column: Column) -> bool:
        return column is None or isinstance(column, str) or len(set(column)) == 1

    columns, train = {}, _sample(train)
    for each in associated:
        if each.strength >= WORTH_HOLDING and not (each.is_task or each.held):
            with suppress(AmnesicError):
                reader = _reader(each.name, train, in_memory)
                if all(has_one_value(reader(record)) for record in train):
                    columns[each.name] = [min(values_in([reader(record)]), default=None) for record in dev]
    return columns


def _reader(name: str, records: Sequence[Record], in_memory: Mapping[str, Property] | None) -> Property:
    return in_memory[name] if in_memory else find_property(name, records, where="")
