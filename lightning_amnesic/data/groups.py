"""Reading `--data.group`: sentences that belong together, such as a document's, and so are not independent."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from xxhash import xxh3_64_hexdigest

from lightning_amnesic.data.ambiguity import ColumnFlag, check_spellings
from lightning_amnesic.data.copies import share_across_groups
from lightning_amnesic.data.missing import with_column_names, without_missing
from lightning_amnesic.data.numbers import in_one_spelling
from lightning_amnesic.data.raw_corpus import RawCorpus, RawSplit
from lightning_amnesic.data.record import (
    RAW,
    Column,
    Record,
    column_key,
    fields_of,
    listed,
    plain_key,
    plain_name,
    shown,
    values_in,
)
from lightning_amnesic.data.sentence import Corpus
from lightning_amnesic.data.source import LabelOptions
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.stored.results import Note

DOCUMENT, QUERY = "document", "(query)"
BY_QUERY = Note(code="grouped", message="Each query's rows are one group. To turn that off, add --data.group null.")
# Fewer values than this are more likely to be categories than ids, unless the column's name says who wrote.
_MIN_GROUPS = 10
_SOURCES = ("author", "writer", "speaker", "user", "participant")
# Documents share a few short sentences, such as "Thanks". Participants who read the same items share far more.
_MAX_SHARE_ACROSS_GROUPS = 0.1


def groups_of(splits: Sequence[RawSplit], name: str | None) -> list[list[str | None]]:
    """For each split, each record's value in the column `name`. One of two splits may lack the column."""
    column = name and plain_name(name)
    has_column = [column is not None and column_key(column) in _column_names(split.records) for split in splits]
    require(
        name is None or any(has_column),
        f"{splits[0].where} has no column {shown(name)}. Set --data.group to one that it has: "
        f"{listed([*_column_names(splits[0].records), *fields_of(splits[0].records)], 30) or 'none'}.",
    )
    groups = [
        [_group(record, column) if column and present else None for record in split.records]
        for split, present in zip(splits, has_column, strict=True)
    ]
    if name and column_key(name) != DOCUMENT:
        check_spellings(groups, ColumnFlag(name, "group", splits[0].where))
    for split, own in zip(splits, groups, strict=True) if column else ():
        share = share_across_groups([record.words for record in split.records], own)
        require(
            share <= _MAX_SHARE_ACROSS_GROUPS,
            f"{split.where}: {share:.0%} of the text repeats sentences of another {shown(column)}, so those groups are "
            "not independent. Leave out --data.group, which keeps copies together, or name a column such as the item.",
        )
    return groups


def pairs_of(splits: Sequence[RawSplit], options: LabelOptions) -> list[list[str | None]]:
    """For each split, each record's value in the column of `--data.pair`, or None where it has none."""
    if (name := options.pair) is None:
        return [[None] * len(split.records) for split in splits]
    names = list(dict.fromkeys(column for split in splits for column in _column_names(split.records)))
    require(
        plain_key(name) in names,
        f"{splits[0].where} has no column {shown(name)}. Set --data.pair to one that it has: "
        f"{listed([*names, *fields_of(splits[0].records)], 30) or 'none'}.",
    )

    def pair(record: Record, column: Column) -> str | None:
        values = values_in([column])
        require(len(values) < 2, f"{record.place}: {shown(name)} has {len(values)} values in this text. Give it one.")
        return next(iter(values), None)

    def pairs(split: RawSplit) -> list[str | None]:
        columns, missing = (
            [x.column(plain_name(name)) for x in split.records],
            with_column_names(options.missing, options.property),
        )
        return list(map(pair, split.records, in_one_spelling(without_missing(columns, name, split.where, missing)[0])))

    return list(map(pairs, splits))


def groups_and_pairs(split: RawSplit, groups: Sequence[str | None], pairs: Sequence[str | None]) -> list[str | None]:
    """Each record's group or else its pair, since a pair is also a group."""
    seen: dict[str, str | None] = {}
    for record, group, pair in zip(split.records, groups, pairs, strict=True):
        require(
            pair is None or seen.setdefault(pair, group) == group,
            f"{record.place}: the pair {shown(pair)} lies in two groups, which a split could part. Give its rows one "
            "group, or leave out --data.group.",
        )
    return [group or pair for group, pair in zip(groups, pairs, strict=True)]


def _column_names(records: Sequence[Record]) -> list[str]:
    names = dict.fromkeys(name for record in records for name in record.columns)
    return list(names | ({DOCUMENT: None} if len({record.document for record in records}) > 1 else {}))


def _group(record: Record, name: str) -> str:
    if column_key(name) == DOCUMENT and DOCUMENT not in record.columns:
        return record.document
    values = values_in([record.column(name)])
    require(
        len(values) == 1,
        f"{record.place}: {shown(name)} has {len(values)} values in this sentence. Give each sentence one group.",
    )
    return values.pop()


def group_advice(corpus: Corpus, name: str | None) -> Iterator[Note]:
    if name is None or not corpus.dev:
        return
    name = plain_name(name)
    train, dev = ({each.group for each in split} for split in (corpus.train, corpus.dev))
    if None in train | dev:
        message = f"The {'training' if None in train else 'evaluation'} data has no {shown(name)}"
        yield Note(code="ungrouped", message=f"{message}, so each of its sentences is a group of its own.")
    elif count := len(train & dev):
        message = f"{count:,} values of {shown(name)} are in both the training and the evaluation data."
        yield Note(code="groups-in-both", message=message, count=count)


def constant_within(properties: Mapping[str, Sequence[Column]], splits: Sequence[RawSplit]) -> dict[str, str]:
    """For each property that has one, a column that can group the `splits`, within whose values its label is constant.

    `properties` has their labels for the training records. Of several such columns, the coarsest is taken.
    """
    records, found = splits[0].records, dict[str, str]()

    @cache
    def values(name: str) -> list[str]:
        with suppress(AmnesicError):
            return [_group(record, name) for record in records]
        return []

    for property, columns in properties.items():
        labels = [values_in([column]) for column in columns]
        if any(len(each) > 1 for each in labels):
            continue
        others = (name for name in _column_names(records) if name != plain_key(property))
        counts = {name: count for name in others if (count := _constant_within(values(name), name, labels))}
        for name in sorted(counts, key=counts.__getitem__):
            with suppress(AmnesicError):
                groups_of(splits, RAW + name)
                found[property] = name
                break
    return found


def by_query(raw: RawCorpus, options: LabelOptions) -> RawCorpus | None:
    """With a column `QUERY`, if that can group the rows. The query is the one of `--data.query`, or the first text."""

    def query(record: Record) -> str:
        if options.answers and options.answers.flag == "query":
            return str(record.columns.get(plain_key(options.answers.answer)))
        return record.passages[0].text if record.passages else record.text

    def numbered(split: RawSplit) -> RawSplit:
        records = [
            replace(x, columns={**x.columns, QUERY: xxh3_64_hexdigest(query(x).encode())}) for x in split.records
        ]
        return replace(split, records=records)

    if sum(count > 1 for count in Counter(map(query, raw.records)).values()) < _MIN_GROUPS:
        return None
    return replace(raw, train=numbered(raw.train), dev=raw.dev and numbered(raw.dev))


def grouping_note(name: str) -> Note:
    message = (
        f"The property never varies within a value of {shown(name)}, so the texts of each value count as one group. "
        "To take every text as independent, add --data.group null."
    )
    return Note(code="grouped", message=message)


def _constant_within(groups: Sequence[str], name: str, labels: Sequence[set[str]]) -> int:
    """How many groups the column makes, if most sentences share one and each has one label. Otherwise 0."""
    members: dict[str, list[str]] = defaultdict(list)
    for group, own in zip(groups, labels, strict=False):
        members[group] += own
        if own and members[group][0] not in own:
            return 0
    shared = [each for each in members.values() if len(each) > 1]
    are_groups = (len(shared) >= _MIN_GROUPS or any(each in name for each in _SOURCES)) and 2 * sum(
        map(len, shared)
    ) > sum(map(len, labels))
    # The property's own column has as many groups as labels.
    more_than_labels = len(members) > len(set().union(*labels))
    return len(members) if are_groups and more_than_labels else 0
