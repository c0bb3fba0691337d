"""The variables that stay fixed while a property is erased: from their names to their columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lightning_amnesic.corpora.numbers import as_numbers, in_one_spelling, is_missing, is_number
from lightning_amnesic.corpora.properties import Property, find_property
from lightning_amnesic.corpora.reading import Section
from lightning_amnesic.corpora.record import Column, column_key, shown, values_in
from lightning_amnesic.corpora.sentence import Variable
from lightning_amnesic.corpora.source import AUTO
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.results import Note

MOST_CLASSES = 200
# More whole numbers than this are a quantity, and no classes.
_MOST_NUMBERED_CLASSES = 20
_UNHELD = "Erasure may remove the task's own signal."


class ToHold(NamedTuple):
    """The `variables`, each with its column for every record."""

    variables: list[Variable]
    columns: dict[str, Sequence[Column]]
    notes: list[Note]


def is_quantity(values: set[str]) -> bool:
    numbers = [value for value in values if not is_missing(value)]
    if len(numbers) <= 2 or not all(map(is_number, numbers)):
        return False
    return len(numbers) > _MOST_NUMBERED_CLASSES or not all(float(value).is_integer() for value in numbers)


def to_hold(
    names: Sequence[str],
    property: str,
    labels: Sequence[Column],
    target: str | None,
    targets: Sequence[Column],
    parts: Sequence[Section],
    named: Mapping[str, Property] | None,
) -> ToHold:
    """`labels` and `targets` run over the records of all `parts`, of which the first is fitted on."""
    train, found = parts[0], ToHold([], {}, [])
    records, fitted = [record for part in parts for record in part.records], slice(len(train.records))
    gold = {AUTO, column_key(target or AUTO)}
    for given in names:
        is_gold = column_key(given) in gold
        if (name := target if is_gold else given) is None or name in found.columns:
            continue
        if is_gold and given == AUTO and (note := _gold_not_held(name, property, labels[fitted], targets[fitted])):
            found.notes.append(note)
            continue
        require(
            column_key(name) != column_key(property),
            f"{shown(name)} is the property itself, and cannot be erased and held. Take it out of --data.hold.",
        )
        if is_gold:
            columns = targets
        elif named is None:
            columns = list(map(find_property(name, train.records, train.where, "hold"), records))
        elif name in named:
            columns = list(map(named[name], records))
        else:
            raise unknown("variable to hold", name, [AUTO, *named])
        columns = in_one_spelling(columns)
        values = values_in(columns[fitted])
        numbers, of_texts = set(filter(is_number, values)), any(isinstance(column, str) for column in columns)
        # A few dirty cells among numbers are an error, and do not make classes of them.
        numeric = 2 * len(numbers) > len(values) and is_quantity(numbers)
        # A classifier's classes are often numbered.
        numeric = numeric and not (is_gold and all(float(each).is_integer() for each in numbers))
        if given == AUTO and not numeric and len(values) > MOST_CLASSES:
            message = f"{shown(name)} has over {MOST_CLASSES} classes, so it is not held. {_UNHELD}"
            found.notes.append(Note(code="gold-not-held", message=message))
            continue
        require(values, f"{train.where} has no values of {shown(name)} to hold. Add them, or use --data.hold [].")
        if len(parts) > 1 and not values_in(columns[fitted.stop :]):
            message = f"The evaluation data has no {shown(name)}, so held erasure cannot be audited there."
            found.notes.append(Note(code="held-not-in-dev", message=message))
        require(
            numeric or len(values) <= MOST_CLASSES,
            f"{train.where}: {shown(name)} has {len(values):,} classes, and at most {MOST_CLASSES} can be held. Merge "
            "some, or change --data.hold. To keep documents apart, use --data.group.",
        )
        require(
            numeric or is_gold or not of_texts or len(values) <= max(_MOST_NUMBERED_CLASSES, len(train.records) / 2),
            f"{train.where}: most values of {shown(name)} occur once, such as {shown(min(values))}, and so are no "
            "classes to hold. If they are numbers, write them as 1234.5.",
        )
        if numeric:
            columns = [as_numbers(column, record, name) for column, record in zip(columns, records, strict=True)]
        found.variables.append(Variable(name, numeric, needed=is_gold or numeric or of_texts))
        found.columns[name] = columns
    return found


def _gold_not_held(name: str, property: str, labels: Sequence[Column], targets: Sequence[Column]) -> Note | None:
    if not values_in(targets):
        cause = f"The training data has no gold labels in {shown(name)}, so they cannot be held"
    elif column_key(name) == column_key(property) or all(
        _same(label, gold) for label, gold in zip(labels, targets, strict=True)
    ):
        cause = (
            f"The property is the gold label {shown(name)} itself, so the two cannot be separated, and it is not held"
        )
    else:
        return None
    return Note(code="gold-not-held", message=f"{cause}. {_UNHELD}")


def _same(labels: Column, gold: Column) -> bool:
    """Whether they agree wherever both are given."""
    if isinstance(labels, list) and isinstance(gold, list):
        return all(None in pair or pair[0] == pair[1] for pair in zip(labels, gold, strict=True))
    return len(values_in([labels, gold])) < 2
