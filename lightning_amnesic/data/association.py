"""How strongly the property goes with the task and with the corpus's other properties, and what to hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_amnesic.data.holding import MOST_CLASSES, is_quantity
from lightning_amnesic.data.numbers import is_missing
from lightning_amnesic.data.properties import Property, available, find_property
from lightning_amnesic.data.record import Column, Record, bare_key, column_key, values_in
from lightning_amnesic.data.sentence import Corpus, Sentence, Variable
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.stored.results import Association

WORTH_HOLDING = 0.3
INSEPARABLE = 0.99
_MOST_SENTENCES = 2000


def strength(
    labels: Sequence[Any], values: Sequence[Any], numeric: bool, linear: bool = False, times: Sequence[int] = ()
) -> float:
    """The root of the adjusted share of the labels' variance that the `values` explain, as classes or `linear`ly.

    Each row stands for `times` equal ones.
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
        places = np.unique(values, return_inverse=True)[1]
        sums, counts = np.array([np.bincount(places, column) for column in weighted.T]), np.bincount(places, weights)
        explained, terms = (np.square(sums) / counts).sum(), len(counts)
    total, rows = (design * weighted).sum(), weights.sum()
    if rows <= terms or not total:
        return 0.0
    return float(np.clip(1 - (1 - explained / total) * (rows - 1) / (rows - terms), 0, 1) ** 0.5)


def _spread(items: Sequence[Any]) -> list[Any]:
    """At most `_MOST_SENTENCES`, from all over the file, and in no step that its order could have too."""
    return [items[i] for i in np.random.RandomState(0).permutation(len(items))[:_MOST_SENTENCES]]


def companions_of(
    records: Sequence[Record], name: str, target: str | None, named: Mapping[str, Property] | None
) -> dict[str, list[Column]]:
    """Every other property's columns, for a part of the training records."""
    records, found = _spread(records), {}
    taken = {bare_key(each).partition("@")[0] for each in (name, target or name)}
    # A file with no header gives one column several names.
    own = records[0].columns.get(column_key(name))
    taken |= {key for key, column in records[0].columns.items() if column is own and isinstance(own, list | tuple)}
    for other in available(records) if named is None else named:
        # A fault in a column that nobody asked for must not stop the study.
        with suppress(AmnesicError):
            if named or column_key(other) not in taken:
                found[other] = list(map(named[other] if named else find_property(other, records, ""), records))
    return found


def associations(
    corpus: Corpus, target: str | None, held: Sequence[Variable], companions: Mapping[str, Sequence[Column]]
) -> list[Association]:
    """With the gold label first, and then the strongest."""
    train, kept = _spread(corpus.train), {each.name for each in held}
    columns = {name: each for name, each in companions.items() if column_key(name) not in map(column_key, kept)}
    columns |= {name: [sentence.others[name] for sentence in train] for name in kept}
    found = {name: _between(train, each, corpus.numeric) for name, each in columns.items()}
    if target is not None:
        with_gold = train if values_in(sentence.targets for sentence in train) else _spread(corpus.dev)
        found[target] = _between(with_gold, [sentence.targets for sentence in with_gold], corpus.numeric, needed=True)
    measured = [
        Association(name=name, strength=value, is_task=name == target, held=name in kept)
        for name, value in found.items()
        if value is not None
    ]
    return sorted(measured, key=lambda each: (not each.is_task, -each.strength, each.name))


def _between(
    sentences: Sequence[Sentence], columns: Sequence[Column], numeric: bool, needed: bool = False
) -> float | None:
    """None where the column could not be held."""
    known = values_in(columns)
    linear = is_quantity(known)
    if not known or (len(known) > MOST_CLASSES and not linear):
        return None
    all_labels: list[str | None] = []
    all_values: list[str | None] = []
    for sentence, column in zip(sentences, columns, strict=True):
        labels = sentence.labels
        if isinstance(column, str):
            own = [labels] if labels is None or isinstance(labels, str) else labels
            all_labels += own
            all_values += [column] * len(own)
        elif column is not None and (needed or not isinstance(labels, str)):
            all_labels += sentence.word_labels()
            all_values += column
    usable = [
        (label, value or "", times)
        for (label, value), times in Counter(zip(all_labels, all_values, strict=True)).items()
        if label is not None and (value or not (needed or linear)) and not (linear and is_missing(value or ""))
    ]
    if not usable:
        return None
    distinct_labels, distinct_values, times = zip(*usable, strict=True)
    return strength(distinct_labels, distinct_values, numeric, linear, times)


def text_columns(
    found: Sequence[Association], train: Sequence[Record], dev: Sequence[Record], named: Mapping[str, Property] | None
) -> dict[str, list[str | None]]:
    """Of the columns that go with the property, those that describe whole texts, with their values in `dev`."""

    def is_of_text(column: Column) -> bool:
        return column is None or isinstance(column, str) or len(set(column)) == 1

    columns, train = {}, _spread(train)
    for name in (each.name for each in found if each.strength >= WORTH_HOLDING and not (each.is_task or each.held)):
        with suppress(AmnesicError):
            function = named[name] if named else find_property(name, train, "")
            if all(is_of_text(function(record)) for record in train):
                columns[name] = [min(values_in([function(record)]), default=None) for record in dev]
    return columns
