"""Reading `--data.hold`: the variables that are controlled for while the property is erased."""

from collections.abc import Mapping, Sequence

from lightning_amnesic.data.ambiguity import MAX_NUMBERED_CLASSES, ColumnFlag, check_commas, check_quantity
from lightning_amnesic.data.limits import MAX_HELD_CLASSES
from lightning_amnesic.data.missing import AUTO, without_missing
from lightning_amnesic.data.numbers import as_numbers, in_one_spelling, is_missing, is_number
from lightning_amnesic.data.properties import COMPUTED, Property, find_property
from lightning_amnesic.data.raw_corpus import RawSplit
from lightning_amnesic.data.record import Column, column_key, plain_key, plain_name, shown, values_in
from lightning_amnesic.data.sentence import Variable
from lightning_amnesic.data.source import LabelOptions
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.stored.results import Note

_HOLD_NOTHING = "To hold nothing, though erasure may then remove the task's own signal, give --data.hold []."


def is_quantity(values: set[str]) -> bool:
    """Whether a column is controlled for by linear regression, and not as classes.

    It must have at least three different numbers. Integers count only if over 20 of them differ.
    """
    numbers = [value for value in values if not is_missing(value)]
    if len(numbers) <= 2 or not all(map(is_number, numbers)):
        return False
    return len(numbers) > MAX_NUMBERED_CLASSES or not all(float(value).is_integer() for value in numbers)


def held_variables(
    options: LabelOptions,
    labels: Sequence[Column],
    targets: Sequence[Column],
    splits: Sequence[RawSplit],
    in_memory: Mapping[str, Property] | None,
) -> tuple[list[Variable], dict[str, Sequence[Column]], list[Note]]:
    """The variables to hold, their columns by name, and advice on them.

    `labels`, `targets` and the columns have an entry for each record of all `splits`, with the training split first.
    """
    train, train_size = splits[0], len(splits[0].records)
    records = [record for split in splits for record in split.records]
    variables, advice = [], []
    columns_by_name: dict[str, Sequence[Column]] = {}
    gold = options.target or options.gold
    for entry in options.hold:
        is_gold = column_key(entry) in (AUTO, column_key(gold or AUTO))
        if (name := gold if is_gold else entry) is None or name in columns_by_name:
            continue
        is_property, columns = plain_key(name) == plain_key(options.property), targets
        if name != options.target and not is_property:
            columns = list(map(reader_of(name, train, in_memory), records))
            classes = options.model_classes if is_gold else ()
            columns = in_one_spelling(without_missing(columns, name, train.where, options.missing, classes)[0])
        if entry == AUTO and (is_property or _have_same_values(labels[:train_size], columns[:train_size])):
            message = f"The property is the gold answer {shown(name)} itself, so erasing it removes the task's signal."
            advice.append(Note(code="gold-not-held", message=message))
            continue
        require(
            not is_property,
            f"{shown(name)} is the property itself, and cannot be erased and held. Take it out of --data.hold.",
        )
        variable = variable_of(name, columns, is_gold, train)
        if len(splits) > 1 and not values_in(columns[train_size:]):
            message = f"The evaluation data has no {shown(name)}, so held erasure cannot be audited there."
            advice.append(Note(code="held-not-in-dev", message=message))
        if variable.numeric:
            if not is_gold and column_key(name) not in COMPUTED:
                check_quantity(columns, ColumnFlag(name, "hold", train.where))
            columns = [as_numbers(column, record, name) for column, record in zip(columns, records, strict=True)]
        elif not is_gold:
            check_commas(columns, ColumnFlag(name, "hold", train.where))
        variables.append(variable)
        columns_by_name[name] = columns
    return variables, columns_by_name, advice


def reader_of(name: str, train: RawSplit, in_memory: Mapping[str, Property] | None, flag: str = "hold") -> Property:
    if in_memory is None:
        return find_property(name, train.records, train.where, flag)
    if plain_name(name) not in in_memory:
        raise (
            unknown("variable to hold", name, [AUTO, *in_memory])
            if flag == "hold"
            else unknown("property", name, in_memory)
        )
    return in_memory[plain_name(name)]


def variable_of(name: str, columns: Sequence[Column], is_gold: bool, train: RawSplit) -> Variable:
    """Decide whether a column holds a number or classes, and refuse classes that are too many to hold."""
    values = values_in(columns[: len(train.records)])
    require(values, f"{train.where} has no values of {shown(name)} to hold. Add them. {_HOLD_NOTHING}")
    numbers, labels_texts = set(filter(is_number, values)), any(isinstance(column, str) for column in columns)
    # A few dirty cells among numbers are an error, and do not make classes of them.
    numeric = 2 * len(numbers) > len(values) and is_quantity(numbers)
    # A classifier's classes are often numbered.
    numeric = numeric and not (is_gold and all(float(number).is_integer() for number in numbers))
    require(
        numeric or len(values) <= MAX_HELD_CLASSES,
        f"{train.where}: {shown(name)} has {len(values):,} classes, and at most {MAX_HELD_CLASSES} can be held. Merge "
        f"some. {_HOLD_NOTHING if is_gold else 'To keep documents apart, use --data.group in place of --data.hold.'}",
    )
    require(
        numeric or is_gold or not labels_texts or len(values) <= max(MAX_NUMBERED_CLASSES, len(train.records) / 2),
        f"{train.where}: most values of {shown(name)} occur once, such as {shown(min(values))}, and so are no "
        "classes to hold. If they are numbers, write them as 1234.5.",
    )
    return Variable(name, numeric, needed=is_gold or numeric or labels_texts, gold=is_gold)


def _have_same_values(labels: Sequence[Column], targets: Sequence[Column]) -> bool:
    """Whether there are gold answers, and they equal the property's wherever both are given."""

    def agree(label: Column, gold: Column) -> bool:
        if isinstance(label, list) and isinstance(gold, list):
            return all(None in pair or pair[0] == pair[1] for pair in zip(label, gold, strict=True))
        return len(values_in([label, gold])) < 2

    return bool(values_in(targets)) and all(map(agree, labels, targets))
