"""From records to a corpus: splitting it, and attaching the property's labels."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lightning_amnesic.data.ambiguity import Named, check_classes, check_quantity
from lightning_amnesic.data.association import associations, companions_of, text_columns
from lightning_amnesic.data.breakdown import breakdown
from lightning_amnesic.data.checks import check_labels, count_labels, one_word_sentences, unlabelled
from lightning_amnesic.data.copies import clusters, text_of
from lightning_amnesic.data.groups import group_advice, groups_of
from lightning_amnesic.data.holding import to_hold
from lightning_amnesic.data.missing import of_columns, without_missing
from lightning_amnesic.data.numbers import OF_ANY_TEXT, as_numbers, in_one_spelling, is_number
from lightning_amnesic.data.positions import Asked, check_foils, marked, on_edited_words, scored_position
from lightning_amnesic.data.properties import (
    NEED_A_PARSE,
    FromColumn,
    NoLabels,
    Property,
    built_in,
    find_property,
    find_target,
    is_tag_set,
)
from lightning_amnesic.data.reading import Data, Section
from lightning_amnesic.data.record import Column, Record, column_key, listed, shown, value_counts, values_in
from lightning_amnesic.data.sentence import Corpus, Sentence
from lightning_amnesic.data.source import TEXT, WORD
from lightning_amnesic.data.tags import kind_of
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.stored.results import Note


def with_dev(data: Data, seed: int, fraction: float, group: str | None = None) -> Data:
    """Where there is no evaluation data, set a random share of the texts or groups aside. Labels play no part."""
    if data.dev is not None:
        return data
    records = data.train.records
    require(
        len({text_of(record.words) for record in records}) > 1,
        f"{data.train.where} has one sentence, not counting copies: too few to split. Add more, or give dev data.",
    )
    keys = clusters([record.words for record in records], groups_of([data.train], group)[0])
    groups = list(dict.fromkeys(keys))
    require(len(groups) > 1, f"{data.train.where} has one group, too few to split. Leave out --data.group.")
    # Only `random()` is promised to give the same numbers in every version of Python.
    generator = random.Random(seed)
    aside = set(
        sorted(groups, key=lambda _: generator.random())[: min(max(1, round(fraction * len(groups))), len(groups) - 1)]
    )
    chosen = {index for index, key in enumerate(keys) if key in aside}
    count = len(chosen)
    train = replace(data.train, records=[record for index, record in enumerate(records) if index not in chosen])
    dev = Section(train.where, train.format, [records[index] for index in sorted(chosen)])
    message = f"With no dev data, {count:,} of {len(records):,} sentences were set aside at random (seed {seed})."
    return replace(
        data, train=train, dev=dev, notes=[*data.notes, Note(code="dev-split", message=message, count=count)]
    )


def label(
    data: Data,
    name: str,
    target: str | None,
    others: Mapping[str, Property] | None,
    numeric: bool,
    asked: Asked,
    named: Mapping[str, Property] | None = None,
) -> Corpus:
    """The corpus for the property `name`. `others` that the data cannot give throughout are left out.

    `named` holds the further properties of data that has no columns to find them in.
    """
    parts = [data.train] if data.dev is None else [data.train, data.dev]
    asked = replace(asked, missing=of_columns(asked.missing, name))
    functions = [find_property(name, data.train.records, data.train.where)]
    notes = [*data.notes, *_left_out(parts)]
    if data.dev:
        functions.append(_in_dev(name, functions[0], data.dev, asked))
        if column_key(name) == "c-pos" and not asked.dev_property:
            _check_one_tag_set(functions, parts)

    needs_parse = column_key(name) in NEED_A_PARSE
    kept = [[record for record in part.records if not (needs_parse and record.unparsed)] for part in parts]
    records = [record for part in kept for record in part]
    if count := sum(len(part.records) for part in parts) - len(records):
        notes.append(Note(code="no-parse", message=f"Sentences with no parse were left out: {count:,}.", count=count))
    require(kept[-1], f"{parts[-1].where} has no parsed sentence to evaluate on. Give dev data with trees.")

    columns = [list(map(function, part)) for function, part in zip(functions, kept, strict=True)]
    by_word = data.dev and not any(isinstance(column, str) for column in columns[0])
    if placed := by_word and on_edited_words(columns[1], kept[1], asked):
        columns[1] = placed
    labels = _of_one_kind([column for part in columns for column in part], records, name)
    _check_level(labels[: len(kept[0])], asked.level, name, data.train.where)
    labels, missing = without_missing(labels, name, data.train.where, asked.missing)
    labels = _as_values(labels, records, functions[0], Named(name, "property", data.train.where), numeric)
    targets: Sequence[Column] = [None] * len(records)
    if target is not None:
        read_target = find_target(target, parts[-1].records, parts[-1].where)
        targets = _of_one_kind([read_target(record) for record in records], records, target)
        targets, _ = without_missing(targets, target, parts[-1].where, asked.missing, asked.model_classes)
        targets = in_one_spelling(targets)
        notes += _missing_targets(targets, target)
    sections = [replace(part, records=own) for part, own in zip(parts, kept, strict=True)]
    holding = to_hold(asked, name, labels, target, targets, sections, named)
    extra = _word_level(others or {}, records) | holding.columns
    groups = [key for part in groups_of(sections, asked.group) for key in part]
    sentences = [
        Sentence(
            r.words,
            labels[i],
            targets[i],
            {k: x[i] for k, x in extra.items()},
            place=r.place,
            group=groups[i],
            passages=r.passages,
        )
        for i, r in enumerate(records)
    ]
    train = marked(sentences[: len(kept[0])], kept[0], asked, data.train.where, required=data.dev is None)
    dev = marked(sentences[len(kept[0]) :], kept[1], asked, data.dev.where, required=True) if data.dev else []
    score_at = scored_position(dev or train, asked)
    check_foils([*train, *dev], score_at)
    what, checked = f"the property {shown(name)}", dev if asked.needs_labels or count_labels(dev) else []
    if asked.dev_property and checked and not numeric:
        _check_same_classes(train, dev, name, asked.dev_property)
    notes += [
        *unlabelled([*train, *checked], missing),
        *check_labels(train, checked, what, data.train.where, parts[-1].where, numeric),
        *one_word_sentences([*train, *checked], asked.level, data.train.where),
    ]
    corpus = Corpus(data.name, train, dev, notes, data.demonstration, numeric, score_at != asked.score_at, bool(placed))
    companions = companions_of(kept[0], name, target, named)
    found = associations(corpus, target, holding.variables, companions)
    return replace(
        corpus,
        held=holding.variables,
        associations=found,
        advice=[*holding.notes, *group_advice(corpus, asked.group, kept[0])],
        by=breakdown(sections[-1], asked, named),
        text_columns=text_columns(found, kept[0], kept[-1], named),
    )


def _as_values(
    labels: list[Column], records: Sequence[Record], function: Property, named: Named, numeric: bool
) -> list[Column]:
    """Numbers or classes, each in one spelling. What a function computes, or a treebank defines, has no slips."""
    key, typed = column_key(named.name), isinstance(function, FromColumn)
    if numeric:
        if typed:
            check_quantity(labels, named)
        return [as_numbers(column, record, named.name) for column, record in zip(labels, records, strict=True)]
    labels = in_one_spelling(labels)
    fractions = any(is_number(value) and not float(value).is_integer() for value in values_in(labels))
    if not is_tag_set(key) and (typed or fractions or key in OF_ANY_TEXT):
        check_classes(labels, named)
    return labels


def _check_one_tag_set(functions: Sequence[Property], parts: Sequence[Section]) -> None:
    """Penn and universal tags give some words another c-pos, such as `to`."""
    kinds = [
        kind_of(list(value_counts(record.column(function.name) for record in part.records).elements()))
        for function, part in zip(functions, parts, strict=True)
        if isinstance(function, FromColumn)
    ]
    require(
        set(kinds) != {"upos", "xpos"},
        f"{parts[1].where}: c-pos comes from universal tags in one part of the data and from Penn tags in the other, "
        "which class some words differently. Give both the same kind or, to go on, add --data.dev_property c-pos.",
    )


def _check_level(labels: Sequence[Column], level: str | None, name: str, where: str) -> None:
    found = TEXT if any(isinstance(column, str) for column in labels) else WORD
    require(level in (None, found), f"{where}: {shown(name)} has a label for each {found}. Leave out --data.level.")


def _no_labels(_record: Record) -> Column:
    return None


def _in_dev(name: str, in_train: Property, dev: Section, asked: Asked) -> Property:
    if asked.dev_property:
        return find_property(asked.dev_property, dev.records, dev.where, "dev_property")
    if not isinstance(in_train, FromColumn) or any(in_train.name in record.columns for record in dev.records):
        return in_train
    try:
        return find_property(name, dev.records, dev.where, "dev_property")
    except NoLabels as error:
        if asked.needs_labels:
            raise NoLabels(f"{error} Data with no labels needs --data.edit_at and --data.score_at.") from error
        return _no_labels


def _check_same_classes(train: Sequence[Sentence], dev: Sequence[Sentence], name: str, dev_name: str) -> None:
    known, found = count_labels(train), count_labels(dev)
    require(
        known.keys() & found.keys(),
        f"--data.dev_property {dev_name} has the classes {listed(sorted(found))}, and {name} has "
        f"{listed(sorted(known))} in the training data. Spell them the same way in both.",
    )


def other_properties(data: Data, name: str) -> dict[str, Property]:
    """The built-in properties besides `name` that both parts have, with more than one class."""
    found: dict[str, Property] = {}
    for other, function in built_in(data.train.records).items():
        try:
            in_dev = data.dev is None or function.applies_to(data.dev.records)
            if other != column_key(name) and in_dev and _has_two_classes(function, data.train.records):
                found[other] = function
        except AmnesicError:
            continue
    return found


def _has_two_classes(function: Property, records: Sequence[Record]) -> bool:
    seen: set[str | None] = {None}
    for record in records:
        seen.update(function(record) or ())
        if len(seen) > 2:
            return True
    return False


def _word_level(properties: Mapping[str, Property], records: Sequence[Record]) -> dict[str, Sequence[Column]]:
    found: dict[str, Sequence[Column]] = {}
    for name, function in properties.items():
        try:
            columns = [function(record) for record in records]
        # A fault in a column that nobody asked for must not stop the study.
        except AmnesicError:
            continue
        if not any(isinstance(column, str) for column in columns):
            found[name] = [column or [None] * len(r.words) for column, r in zip(columns, records, strict=True)]
    return found


def _of_one_kind(columns: list[Column], records: Sequence[Record], name: str) -> list[Column]:
    """Check that labels are all for texts or all for words. In the second case every word gets one, or None."""
    pairs = list(zip(columns, records, strict=True))
    for_text = next((record for column, record in pairs if isinstance(column, str)), None)
    if for_text is None:
        return [column or [None] * len(record.words) for column, record in pairs]
    for column, record in pairs:
        if column is not None and not isinstance(column, str):
            raise AmnesicError(
                f"{for_text.place}: {shown(name)} is one label for the text here, but one for each word at "
                f"{record.place}. Use one kind throughout, or name the labelled word's column in --data.edit_at."
            )
    return columns


def _missing_targets(targets: Sequence[Column], name: str) -> Iterator[Note]:
    values = [value for column in targets for value in (column if isinstance(column, list) else [column])]
    if count := values.count(None):
        message = f"{count:,} of {len(values):,} gold labels in {shown(name)} are missing."
        yield Note(code="missing-targets", message=message, count=count)


def _left_out(parts: Sequence[Section]) -> Iterator[Note]:
    """Say each thing once for train and dev together."""
    yield from {note.message: note for part in parts for note in part.notes}.values()
    if count := sum(part.empty for part in parts):
        yield Note(code="empty-texts", message=f"Texts with no words were left out: {count:,}.", count=count)
    if count := sum(part.hidden for part in parts):
        message = f"Sentences of documents whose words are hidden were left out: {count:,}."
        yield Note(code="hidden-words", message=message, count=count)
