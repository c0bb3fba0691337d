"""Reading `--data.by`: the subgroup that each evaluation text belongs to."""

from collections.abc import Mapping, Sequence

from lightning_amnesic.data.ambiguity import ColumnFlag, check_spellings
from lightning_amnesic.data.counterfactuals.versions import value_of
from lightning_amnesic.data.groups import DOCUMENT
from lightning_amnesic.data.limits import MAX_BREAKDOWN_VALUES
from lightning_amnesic.data.missing import without_missing
from lightning_amnesic.data.numbers import in_one_spelling
from lightning_amnesic.data.properties import Property, find_property
from lightning_amnesic.data.raw_corpus import RawSplit
from lightning_amnesic.data.record import Column, column_key, listed, plain_name, shown, values_in
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.data.source import LabelOptions
from lightning_amnesic.errors import require, unknown

NO_VALUE = "(none)"


def breakdown(
    dev: RawSplit, sentences: Sequence[Sentence], options: LabelOptions, in_memory: Mapping[str, Property] | None
) -> list[str]:
    if (name := options.by) is None:
        return []
    if options.substitute is not None and column_key(name) == column_key(options.property):
        return [value_of(each) or NO_VALUE for each in sentences]
    columns = in_one_spelling(without_missing(_columns(name, dev, in_memory), name, dev.where, options.missing)[0])
    check_spellings(columns, ColumnFlag(name, "by", dev.where))
    subgroups = []
    for record, column in zip(dev.records, columns, strict=True):
        values = sorted(values_in([column]))
        require(
            len(values) < 2,
            f"{record.place}: {shown(name)} has several values in this text ({listed(values, 3)}). --data.by needs "
            "one for each text, or on one of its words.",
        )
        subgroups.append(values[0] if values else NO_VALUE)
    require(
        len(set(subgroups)) <= MAX_BREAKDOWN_VALUES,
        f"{dev.where}: {shown(name)} has {len(set(subgroups)):,} values, and --data.by takes {MAX_BREAKDOWN_VALUES} at "
        "most. Merge or bin them in a column of their own.",
    )
    return subgroups


def _columns(name: str, dev: RawSplit, in_memory: Mapping[str, Property] | None) -> list[Column]:
    if in_memory is not None:
        if plain_name(name) not in in_memory:
            raise unknown("key of Sentence.others", name, in_memory)
        return list(map(in_memory[plain_name(name)], dev.records))
    if column_key(name) == DOCUMENT and not any(DOCUMENT in record.columns for record in dev.records):
        numbers = {key: n for n, key in enumerate(dict.fromkeys(record.document for record in dev.records), 1)}
        return [str(numbers[record.document]) for record in dev.records]
    return list(map(find_property(name, dev.records, dev.where, "by"), dev.records))
