"""Which columns a scan takes as properties, and why it skips the others."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lightning_amnesic.data.ambiguity import ColumnFlag, check_classes, check_quantity
from lightning_amnesic.data.association import INSEPARABLE, strength_with
from lightning_amnesic.data.gold import gold_column
from lightning_amnesic.data.holding import is_quantity, reader_of, variable_of
from lightning_amnesic.data.limits import MAX_HELD_CLASSES
from lightning_amnesic.data.missing import with_column_names, without_missing
from lightning_amnesic.data.numbers import as_numbers, in_one_spelling, is_number
from lightning_amnesic.data.properties import BUILT_IN, COMPUTED, FromColumn, Property, is_tag_set, property_names
from lightning_amnesic.data.raw_corpus import RawCorpus
from lightning_amnesic.data.record import Column, column_key, plain_key, replace_values, shown, value_counts, values_in
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.data.source import EVERY_FIELD, LabelOptions, NamedColumn
from lightning_amnesic.data.splitting import StudyNeeds
from lightning_amnesic.errors import AmnesicError, require

ALL_COLUMNS = ("all",)
PAIR, CHANGED_TEXT = "_pair", "_counterfactual"
"""The endings of the columns that hold a property's counterfactuals."""

_LEAST_TEXTS = 10
_ANYWAY = "To scan it anyway, name it in --properties."
_OF_A_TREEBANK = ("feats", "head", "deps", "misc")
_OF_A_MODEL = re.compile(r"(^|[^a-z])(pred|preds|predicted|predictions?|logits?|probs?|probability)($|[^a-z])")


class Candidate(NamedTuple):
    """A property's `labels` for each record of all splits, with the training split first."""

    labels: Sequence[Column]
    numeric: bool
    of_texts: bool


def named_by_scan(properties: Sequence[str]) -> list[NamedColumn]:
    """The columns that a scan may read, any of which may be a nested field."""
    names = [name + ending for name in properties for ending in ("", PAIR, CHANGED_TEXT)]
    return [NamedColumn(name, "properties") for name in ([EVERY_FIELD] if tuple(properties) == ALL_COLUMNS else names)]


def candidates(
    raw: RawCorpus, options: LabelOptions, needs: StudyNeeds, in_memory: Mapping[str, Property] | None
) -> tuple[dict[str, Candidate], dict[str, str]]:
    """The properties, and each skipped column's reason. One that was asked for by name is refused, never skipped."""
    every, records = needs.properties == ALL_COLUMNS, raw.records
    present = property_names(raw.train.records) if in_memory is None else list(in_memory)
    names, readers = present if every else needs.properties, dict[str, Property]()
    cells: dict[str, list[Column]] = {}
    for name in dict.fromkeys([*names, *present]):
        try:
            readers[name] = reader_of(name, raw.train, in_memory, "properties")
            cells[name] = list(map(readers[name], records))
        except AmnesicError:
            if name in names and not every:
                raise
    few = {name: own for name, x in cells.items() if len(own := values_in(x)) <= MAX_HELD_CLASSES}
    gold = options.target or (gold_column(few, needs.classes) if options.hold else None)
    gold_cells = [record.column(gold) for record in records] if options.target and gold else cells.get(gold or "")
    roles, found, skipped = _roles(options, gold, names, readers, every), dict[str, Candidate](), dict[str, str]()
    for name in names:
        try:
            require(name in cells, "Some of its cells cannot be read as labels. Name it in --properties to see which.")
            require(plain_key(name) not in roles, roles.get(plain_key(name), ""))
            if every:
                _check_is_an_input(name, cells[name], gold_cells)
            found[name] = _candidate(name, cells[name], raw, options, isinstance(readers[name], FromColumn))
        except AmnesicError as error:
            skipped[name] = str(error).removeprefix(f"{raw.train.where}: ")
            require(every, f"{shown(name)} in --properties cannot be scanned. {skipped[name]}")
    return found, skipped


def _roles(
    options: LabelOptions, gold: str | None, names: Sequence[str], readers: Mapping[str, Property], every: bool
) -> dict[str, str]:
    """The columns that serve another purpose, each with a sentence that says which."""
    flags = {options.group: "group", options.pair: "pair", options.foil: "foil"}
    flags.update(options.answers.flags if options.answers else {})
    flags.update([*options.position_columns.items(), *((name, "hold") for name in options.hold)])
    roles = {plain_key(name): f"It is the column of --data.{flag}." for name, flag in flags.items() if name}
    for name in names if every else ():
        endings = PAIR, CHANGED_TEXT, f"{CHANGED_TEXT}_{name}"
        roles |= {plain_key(name + ending): "It is for a property's counterfactuals." for ending in endings}
        if name in BUILT_IN and isinstance(reader := readers.get(name), FromColumn) and reader.name not in BUILT_IN:
            roles[reader.name] = f"It is read as {name}."
    if every and {"upos", "dep"} & {*names}:
        roles |= dict.fromkeys(_OF_A_TREEBANK, "A treebank's column of this name holds no one property.")
    return roles | ({plain_key(gold): "It is the gold answer."} if gold else {})


def _check_is_an_input(name: str, cells: Sequence[Column], gold: Sequence[Column] | None) -> None:
    """Holding another spelling of the answer would hide every other property's effect."""
    require(not _OF_A_MODEL.search(column_key(name)), f"Its name is that of a model's output. {_ANYWAY}")
    values = values_in(gold or ())
    if gold and values and len(values_in(cells)) <= MAX_HELD_CLASSES:
        numeric = is_quantity(values)
        labels = replace_values(gold, dict.fromkeys(x for x in values if numeric and not is_number(x)))
        sentences = [Sentence([""] * (len(x) if isinstance(x, list) else 1), x) for x in labels]
        gives_away = (strength_with(sentences, [cell or "" for cell in cells], numeric) or 0) >= INSEPARABLE
        require(not gives_away, f"It gives the gold answer away, so holding it would hide other effects. {_ANYWAY}")


def _candidate(name: str, cells: Sequence[Column], raw: RawCorpus, options: LabelOptions, is_column: bool) -> Candidate:
    where, key = raw.train.where, column_key(name)
    labels = in_one_spelling(without_missing(cells, name, where, with_column_names(options.missing, name))[0])
    counts, of_texts = value_counts(labels), any(isinstance(each, str) for each in labels)
    require(len(counts) > 1, "It has only one value." if counts else "It is empty.")
    numbers_rows = len(counts) == len(labels) and all(value.isdecimal() for value in counts)
    require(not (of_texts and numbers_rows), "It has another whole number in each row, as an id does.")
    many = len(counts) > MAX_HELD_CLASSES and 2 * sum(map(is_number, counts)) <= len(counts)
    require(not many, f"It has {len(counts):,} different values, and a scan takes at most {MAX_HELD_CLASSES}.")
    numeric = (options.numeric and all(map(is_number, counts))) or variable_of(name, labels, False, raw.train).numeric
    if is_column and key not in COMPUTED and not is_tag_set(key):
        (check_quantity if numeric else check_classes)(labels, ColumnFlag(name, "properties", where))
    if numeric:
        labels = [as_numbers(column, record, name) for column, record in zip(labels, raw.records, strict=True)]
    texts = Counter(value for column in labels for value in values_in([column]))
    enough = texts.total() >= 2 * _LEAST_TEXTS if numeric else sum(n >= _LEAST_TEXTS for n in texts.values()) > 1
    require(enough, f"It does not have two values in {_LEAST_TEXTS} texts each.")
    return Candidate(labels, numeric, of_texts)
