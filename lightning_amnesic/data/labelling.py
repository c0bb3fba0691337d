"""From records to labelled sentences: the property's labels, the gold answers, held variables and positions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lightning_amnesic.data.ambiguity import ColumnFlag, check_classes, check_quantity
from lightning_amnesic.data.answers import with_answers
from lightning_amnesic.data.association import associated_text_columns, associations, other_columns
from lightning_amnesic.data.breakdown import breakdown
from lightning_amnesic.data.checks import (
    check_labels,
    check_one_word_sentences,
    count_labels,
    is_whole_text,
    unlabelled_note,
)
from lightning_amnesic.data.counterfactuals.pairing import both_sides
from lightning_amnesic.data.counterfactuals.sources import with_counterfactuals
from lightning_amnesic.data.groups import constant_within, group_advice, groups_and_pairs, groups_of, pairs_of
from lightning_amnesic.data.holding import held_variables
from lightning_amnesic.data.limits import MAX_HELD_CLASSES
from lightning_amnesic.data.missing import check_columns, with_column_names, without_missing
from lightning_amnesic.data.numbers import as_numbers, in_one_spelling, is_number
from lightning_amnesic.data.positions import check_foils, labels_on_edited_words, scored_position, with_positions
from lightning_amnesic.data.properties import (
    COMPUTED,
    NEED_A_PARSE,
    FromColumn,
    NoLabels,
    Property,
    find_property,
    find_target,
    is_tag_set,
)
from lightning_amnesic.data.raw_corpus import RawCorpus, RawSplit
from lightning_amnesic.data.record import Column, Record, column_key, listed, shown, value_counts, values_in
from lightning_amnesic.data.sentence import Corpus, Sentence
from lightning_amnesic.data.source import AUTO, TEXT, WORD, LabelOptions
from lightning_amnesic.data.tags import kind_of
from lightning_amnesic.data.target_map import mapped
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.stored.results import Note


def label(
    raw: RawCorpus,
    options: LabelOptions,
    others: Mapping[str, Property] | None = None,
    in_memory: Mapping[str, Property] | None = None,
) -> Corpus:
    """The corpus for `options.property`.

    Args:
        raw: The records.
        options: What to take from them.
        others: Properties to put in `Sentence.others`. Those that do not label words throughout are left out.
        in_memory: For sentences that came from no file, their other properties. `hold` and `by` name these in place
            of columns.
    """
    name, target, where = options.property, options.target, raw.train.where
    require(target or not options.target_map, "--data.target_map renames gold answers. Name them in --data.target.")
    options = replace(options, missing=with_column_names(options.missing, name))
    readers = _label_readers(raw, options)
    splits, no_parse = _with_a_parse(raw.splits) if column_key(name) in NEED_A_PARSE else (raw.splits, [])
    notes = [*raw.notes, *_reading_notes(splits), *no_parse]
    # From here on, a list has an entry for each training record, and then one for each evaluation record.
    records = [record for split in splits for record in split.records]
    train_size = len(splits[0].records)
    if options.missing:
        named = filter(None, [name, options.dev_property, options.by, *options.hold, *(in_memory or ())])
        check_columns(options.missing, {*named, *(key for record in records for key in record.columns)})

    columns = [list(map(reader, split.records)) for reader, split in zip(readers, splits, strict=True)]
    item_labels = None
    if raw.dev and not any(isinstance(column, str) for column in columns[0]):
        item_labels = labels_on_edited_words(columns[1], splits[1].records, options.edit_at)
        columns[1] = item_labels or columns[1]
    labels = _at_one_level([column for split in columns for column in split], records, name)
    _check_level(labels[:train_size], options.level, name, where)
    labels, missing = without_missing(labels, name, where, options.missing)
    labels = _checked_values(labels, records, readers[0], ColumnFlag(name, "property", where), options.numeric)

    targets: Sequence[Column] = [None] * len(records)
    if target is not None:
        targets = _gold_labels(target, records, splits[-1], options)
        notes += _missing_targets_note(targets, target)
    holds_nothing = not options.hold
    if options.counterfactuals and not values_in(targets[:train_size]):  # pairs do not need it held
        options = replace(options, hold=[each for each in options.hold if each != AUTO])
    held, held_columns, hold_advice = held_variables(options, labels, targets, splits, in_memory)
    extra_columns = _word_columns(others or {}, records) | held_columns
    by_split = pairs_of(splits, options)
    pairs = [pair for split in by_split for pair in split]
    groups = [x for split in map(groups_and_pairs, splits, groups_of(splits, options.group), by_split) for x in split]
    sentences = [
        Sentence(
            record.words,
            labels[i],
            targets[i],
            {key: column[i] for key, column in extra_columns.items()},
            place=record.place,
            group=groups[i],
            passages=record.passages,
            pair=pairs[i],
        )
        for i, record in enumerate(records)
    ]

    wanted = options.position_columns, options.foil
    train = with_positions(sentences[:train_size], splits[0], *wanted, required=raw.dev is None)
    dev = with_positions(sentences[train_size:], splits[1], *wanted, required=True) if raw.dev else []
    train = with_answers(train, splits[0], options.answers, required=raw.dev is None)
    dev = with_answers(dev, splits[1], options.answers, required=True) if raw.dev else []
    score_at = scored_position(dev or train, options.score_at, options.foil)
    check_foils([*train, *dev], score_at)
    if options.counterfactuals:
        train, dev, *_ = *with_counterfactuals([train, dev][: len(splits)], splits, options, score_at), []

    labelled_dev = dev if options.needs_dev_labels or count_labels(dev) else []
    if options.dev_property and labelled_dev and not options.numeric:
        _check_same_classes(train, dev, name, options.dev_property)
    notes += [
        # An item's one label was put on its edited words, and its other words do not lack one.
        *unlabelled_note([*train, *([] if item_labels else labelled_dev)], missing),
        *check_labels(both_sides(train), both_sides(labelled_dev), name, where, splits[-1].where, options.numeric),
        *check_one_word_sentences([*train, *labelled_dev], options.level, where),
    ]
    corpus = Corpus(
        raw.name,
        train,
        dev,
        notes,
        raw.demonstration,
        options.numeric,
        foils_whole=score_at != options.score_at,
        labels_items=bool(item_labels),
        held=held,
        counterfactuals=options.counterfactuals,
        of_texts=is_whole_text(train),
        holds_nothing=holds_nothing,
    )
    further = other_columns(splits[0].records, name, target, in_memory)
    associated, ungrouped = associations(corpus, target, further), not (options.group or options.counterfactuals)
    return replace(
        corpus,
        associations=associated,
        advice=[*hold_advice, *group_advice(corpus, options.group)],
        constant_within=constant_within({name: labels[:train_size]} if ungrouped else {}, splits).get(name),
        few_values={key: own for key, x in further.items() if len(own := values_in(x)) <= MAX_HELD_CLASSES},
        by=breakdown(splits[-1], dev or train, options, in_memory),
        text_columns=associated_text_columns(associated, splits[0].records, splits[-1].records, in_memory),
    )


def _label_readers(raw: RawCorpus, options: LabelOptions) -> list[Property]:
    """The property for each split, since the evaluation data may keep it in another column."""
    if options.substitute is not None:  # the lists label the words, once it is known which are a choice's answer
        return [lambda _record: None] * len(raw.splits)
    readers = [find_property(options.property, raw.train.records, raw.train.where)]
    if raw.dev:
        readers.append(_dev_reader(readers[0], raw.dev, options))
        if column_key(options.property) == "c-pos" and not options.dev_property:
            _check_one_tag_set(readers, raw.splits)
    return readers


def _dev_reader(train_reader: Property, dev: RawSplit, options: LabelOptions) -> Property:
    if options.dev_property:
        return find_property(options.dev_property, dev.records, dev.where, "dev_property")
    if not isinstance(train_reader, FromColumn) or any(train_reader.name in record.columns for record in dev.records):
        return train_reader
    try:
        return find_property(options.property, dev.records, dev.where, "dev_property", functions=False)
    except NoLabels as error:
        if options.needs_dev_labels:
            raise NoLabels(f"{error} Data with no labels needs --data.edit_at and --data.score_at.") from error
        return lambda _record: None


def _check_one_tag_set(readers: Sequence[Property], splits: Sequence[RawSplit]) -> None:
    """Penn and universal tags give some words another c-pos, such as `to`."""
    kinds = [
        kind_of(list(value_counts(record.column(reader.name) for record in split.records).elements()))
        for reader, split in zip(readers, splits, strict=True)
        if isinstance(reader, FromColumn)
    ]
    require(
        set(kinds) != {"upos", "xpos"},
        f"{splits[1].where}: c-pos comes from universal tags in one part of the data and from Penn tags in the other, "
        "which class some words differently. Give both the same kind or, to go on, add --data.dev_property c-pos.",
    )


def _with_a_parse(splits: Sequence[RawSplit]) -> tuple[list[RawSplit], list[Note]]:
    parsed = [replace(split, records=[record for record in split.records if not record.unparsed]) for split in splits]
    require(parsed[-1].records, f"{splits[-1].where} has no parsed sentence to evaluate on. Give dev data with trees.")
    count = sum(record.unparsed for split in splits for record in split.records)
    note = Note(code="no-parse", message=f"Sentences with no parse were left out: {count:,}.", count=count)
    return parsed, [note] if count else []


def _at_one_level(columns: list[Column], records: Sequence[Record], name: str) -> list[Column]:
    """Check that labels are all for texts or all for words. In the second case every word gets one, or None."""
    pairs = list(zip(columns, records, strict=True))
    labelled_text = next((record for column, record in pairs if isinstance(column, str)), None)
    if labelled_text is None:
        return [column or [None] * len(record.words) for column, record in pairs]
    for column, record in pairs:
        if column is not None and not isinstance(column, str):
            raise AmnesicError(
                f"{labelled_text.place}: {shown(name)} is one label for the text here, but one for each word at "
                f"{record.place}. Use one kind throughout, or name the labelled word's column in --data.edit_at."
            )
    return columns


def _check_level(labels: Sequence[Column], level: str | None, name: str, where: str) -> None:
    actual = TEXT if any(isinstance(column, str) for column in labels) else WORD
    require(level in (None, actual), f"{where}: {shown(name)} has a label for each {actual}. Leave out --data.level.")


def _checked_values(
    labels: list[Column], records: Sequence[Record], reader: Property, flag: ColumnFlag, numeric: bool
) -> list[Column]:
    """The labels as numbers or as classes, each in one spelling.

    Only a column that someone may have typed is checked for typing errors, and not a function's output or a tag set.
    """
    key, is_column = column_key(flag.name), isinstance(reader, FromColumn)
    if numeric:
        if is_column:
            check_quantity(labels, flag)
        return [as_numbers(column, record, flag.name) for column, record in zip(labels, records, strict=True)]
    labels = in_one_spelling(labels)
    has_fractions = any(is_number(value) and not float(value).is_integer() for value in values_in(labels))
    if not is_tag_set(key) and (is_column or has_fractions or key in COMPUTED):
        check_classes(labels, flag)
    return labels


def _gold_labels(target: str, records: Sequence[Record], dev: RawSplit, options: LabelOptions) -> list[Column]:
    """For each of `records`. The evaluation data `dev` must have some."""
    columns = _at_one_level(list(map(find_target(target, dev.records, dev.where), records)), records, target)
    classes = [*options.model_classes, *(options.target_map or ())]
    columns = in_one_spelling(without_missing(columns, target, dev.where, options.missing, classes)[0])
    return mapped(columns, options.target_map, target, dev.where, options.label_sets) if options.target_map else columns


def _check_same_classes(train: Sequence[Sentence], dev: Sequence[Sentence], name: str, dev_name: str) -> None:
    in_train, in_dev = count_labels(train), count_labels(dev)
    require(
        in_train.keys() & in_dev.keys(),
        f"--data.dev_property {dev_name} has the classes {listed(sorted(in_dev))}, and {name} has "
        f"{listed(sorted(in_train))} in the training data. Spell them the same way in both.",
    )


def _word_columns(properties: Mapping[str, Property], records: Sequence[Record]) -> dict[str, Sequence[Column]]:
    """The labels of those `properties` that label words."""
    by_name: dict[str, Sequence[Column]] = {}
    for name, reader in properties.items():
        try:
            columns = list(map(reader, records))
        # A fault in a column that nobody asked for must not stop the study.
        except AmnesicError:
            continue
        if not any(isinstance(column, str) for column in columns):
            by_name[name] = _at_one_level(columns, records, name)
    return by_name


def _missing_targets_note(targets: Sequence[Column], name: str) -> Iterator[Note]:
    values = [value for column in targets for value in (column if isinstance(column, list) else [column])]
    if count := values.count(None):
        message = f"{count:,} of {len(values):,} gold answers in {shown(name)} are missing."
        yield Note(code="missing-targets", message=message, count=count)


def _reading_notes(splits: Sequence[RawSplit]) -> Iterator[Note]:
    """What the readers left out, said once for both splits together."""
    yield from {note.message: note for split in splits for note in split.notes}.values()
    if count := sum(split.empty for split in splits):
        yield Note(code="empty-texts", message=f"Texts with no words were left out: {count:,}.", count=count)
    if count := sum(record.cuts for split in splits for record in split.records):
        message = f"Words were split in {count:,} places, where a labelled span begins or ends with no space beside it."
        yield Note(code="words-split", message=message, count=count)
    if count := sum(split.hidden for split in splits):
        message = f"Sentences of documents whose words are hidden were left out: {count:,}."
        yield Note(code="hidden-words", message=message, count=count)
