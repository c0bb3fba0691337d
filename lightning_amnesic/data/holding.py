"""The variables that stay fixed while a property is erased: from their names to their columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lightning_amnesic.data.ambiguity import MOST_NUMBERED_CLASSES, Named, check_quantity
from lightning_amnesic.data.missing import AUTO, without_missing
from lightning_amnesic.data.numbers import OF_ANY_TEXT, as_numbers, in_one_spelling, is_missing, is_number
from lightning_amnesic.data.positions import Asked
from lightning_amnesic.data.properties import Property, find_property
from lightning_amnesic.data.reading import Section
from lightning_amnesic.data.record import RAW, Column, bare_key, column_key, shown, values_in
from lightning_amnesic.data.sentence import Variable
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.stored.results import Note

MOST_CLASSES = 200
_UNHELD = "To hold nothing, though erasure may then remove the task's own signal, give --data.hold []."


class ToHold(NamedTuple):
    """The `variables`, each with its column for every record."""

    variables: list[Variable]
    columns: dict[str, Sequence[Column]]
    notes: list[Note]


def is_quantity(values: set[str]) -> bool:
    numbers = [value for value in values if not is_missing(value)]
    if len(numbers) <= 2 or not all(map(is_number, numbers)):
        return False
    return len(numbers) > MOST_NUMBERED_CLASSES or not all(float(value).is_integer() for value in numbers)


def to_hold(
    asked: Asked,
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
    for given in asked.hold:
        is_gold = column_key(given) in gold
        if (name := target if is_gold else given) is None or name in found.columns:
            continue
        if given == AUTO and _is_the_property(name, property, labels[fitted], targets[fitted]):
            message = f"The property is the gold label {shown(name)} itself, so erasing it removes the task's signal."
            found.notes.append(Note(code="gold-not-held", message=message))
            continue
        require(
            bare_key(name) != bare_key(property),
            f"{shown(name)} is the property itself, and cannot be erased and held. Take it out of --data.hold.",
        )
        if is_gold:
            columns = targets
        elif named is None:
            columns = list(map(find_property(name, train.records, train.where, "hold"), records))
        elif name.removeprefix(RAW) in named:
            columns = list(map(named[name.removeprefix(RAW)], records))
        else:
            raise unknown("variable to hold", name, [AUTO, *named])
        if not is_gold:
            columns = in_one_spelling(without_missing(columns, name, train.where, asked.missing)[0])
        values = values_in(columns[fitted])
        numbers, of_texts = set(filter(is_number, values)), any(isinstance(column, str) for column in columns)
        # A few dirty cells among numbers are an error, and do not make classes of them.
        numeric = 2 * len(numbers) > len(values) and is_quantity(numbers)
        # A classifier's classes are often numbered.
        numeric = numeric and not (is_gold and all(float(each).is_integer() for each in numbers))
        require(values, f"{train.where} has no values of {shown(name)} to hold. Add them. {_UNHELD}")
        if len(parts) > 1 and not values_in(columns[fitted.stop :]):
            message = f"The evaluation data has no {shown(name)}, so held erasure cannot be audited there."
            found.notes.append(Note(code="held-not-in-dev", message=message))
        require(
            numeric or len(values) <= MOST_CLASSES,
            f"{train.where}: {shown(name)} has {len(values):,} classes, and at most {MOST_CLASSES} can be held. Merge "
            f"some. {_UNHELD if is_gold else 'To keep documents apart, use --data.group in place of --data.hold.'}",
        )
        require(
            numeric or is_gold or not of_texts or len(values) <= max(MOST_NUMBERED_CLASSES, len(train.records) / 2),
            f"{train.where}: most values of {shown(name)} occur once, such as {shown(min(values))}, and so are no "
            "classes to hold. If they are numbers, write them as 1234.5.",
        )
        if numeric and not is_gold and column_key(name) not in OF_ANY_TEXT:
            check_quantity(columns, Named(name, "hold", train.where))
        if numeric:
            columns = [as_numbers(column, record, name) for column, record in zip(columns, records, strict=True)]
        found.variables.append(Variable(name, numeric, needed=is_gold or numeric or of_texts))
        found.columns[name] = columns
    return found


def _is_the_property(name: str, property: str, labels: Sequence[Column], targets: Sequence[Column]) -> bool:
    same_values = bool(values_in(targets)) and all(map(_same, labels, targets))
    return bare_key(name) == bare_key(property) or same_values


def _same(labels: Column, gold: Column) -> bool:
    """Whether they agree wherever both are given."""
    if isinstance(labels, list) and isinstance(gold, list):
        return all(None in pair or pair[0] == pair[1] for pair in zip(labels, gold, strict=True))
    return len(values_in([labels, gold])) < 2
