"""Properties. Each is a function from a record to its labels: built in, a column, or the user's own."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache, partial
from unicodedata import normalize

from lightning_amnesic.data.paths import keys_in, names_a_function
from lightning_amnesic.data.raw_corpus import RawCorpus
from lightning_amnesic.data.readers.conllu import attributes
from lightning_amnesic.data.record import (
    ENTITIES,
    RAW,
    Column,
    Record,
    Unusable,
    cells_of,
    clean_label,
    column_key,
    fields_of,
    flag_name,
    listed,
    plain_key,
    plain_name,
    shown,
    values_in,
)
from lightning_amnesic.data.source import NamedColumn
from lightning_amnesic.data.tags import (
    COARSE_OF_PENN,
    COARSE_OF_UNIVERSAL,
    are_entity_tags,
    coarse_tag,
    entity_type,
    is_entity_tag,
    several_in,
)
from lightning_amnesic.data.values import as_column
from lightning_amnesic.errors import AmnesicError, one_line
from lightning_amnesic.runtime.importing import column_function, is_import_path

Property = Callable[[Record], Column]

_FEATURE = "feats:"


class NoLabels(AmnesicError):
    """The data lacks a property altogether."""


@dataclass(frozen=True)
class FromColumn:
    """A property that converts the labels of one column.

    If the column's name does not say what it holds, as `tag` does not, `fits` tests whether its labels are of the
    right kind. With `only`, words of other universal parts of speech have no label.
    """

    name: str
    convert: Callable[[str], str | None] = str
    fits: Callable[[Collection[str]], bool] | None = None
    only: Sequence[str] = ()

    def __call__(self, record: Record) -> Column:
        cells, converted = cells_of(record, self.name), partial(_converted, self.convert)
        try:
            if cells is None or isinstance(cells, str):
                return converted(cells)
            column = list(map(converted, cells))
        except AmnesicError as error:
            raise AmnesicError(
                f"{record.place}: {error} Mend it, or take the column as it is with --data.property {RAW}{self.name}."
            ) from error
        if not self.only:
            return column
        tags = next(filter(None, map(record.column, _UPOS)), [None] * len(column))
        return [label if (tag or "").lower() in self.only else None for label, tag in zip(column, tags, strict=True)]

    def applies_to(self, records: Sequence[Record]) -> bool:
        present = [record for record in records if self.name in record.columns]
        if self.fits is not None:
            labels = values_in(record.column(self.name) for record in present)
            return bool(labels) and self.fits(labels)
        return any(any(self(record) or ()) for record in present)


@lru_cache(4096)
def _converted(convert: Callable[[str], str | None], cell: str | None) -> str | None:
    label = clean_label(cell)
    return label and convert(label)


def _coarse(tag: str) -> str:
    if coarse := coarse_tag(tag):
        return coarse
    raise AmnesicError(f"{shown(tag)} is neither a universal nor a Penn tag.")


def _are_fine(tags: Collection[str]) -> bool:
    return all(tag in COARSE_OF_PENN or tag not in COARSE_OF_UNIVERSAL for tag in tags)


def _relation(relation: str) -> str:
    return relation.partition(":")[0] or relation


def _entity(tag: str) -> str:
    if tag.lstrip("-").isdecimal():
        raise AmnesicError(f"the entity tag {shown(tag)} is a number, so its type is unknown.")
    if sum(map(is_entity_tag, several_in(tag) or tag.split())) > 1:
        raise AmnesicError(f"{shown(tag)} is several tags in one cell, and each combination would be a class.")
    return entity_type(tag)


def _feature(cell: str, name: str) -> str | None:
    return clean_label(attributes(cell).get(name))


_UPOS = ("upos", "upostag", "cpostag")
_XPOS = ("xpos", "xpostag", "postag")
_POS = ("pos", "pos_tags", "pos_tag")
_NER = ("ner", "ner_tags", "ner_tag", "ne", "named_entities", "conll:ner", "conll:ne")
_ANY_TAG = ("tag", "tags", "label", "labels", "entity")

# The first candidate that labels anything serves for the whole corpus, so that tag sets are never mixed.
BUILT_IN: dict[str, list[FromColumn]] = {
    "c-pos": [FromColumn(name, _coarse) for name in ("c-pos", *_UPOS, *_XPOS, *_POS)],
    "f-pos": [FromColumn(name) for name in ("f-pos", *_XPOS)] + [FromColumn(name, fits=_are_fine) for name in _POS],
    "upos": [FromColumn(name) for name in _UPOS],
    "dep": [FromColumn(name, _relation) for name in ("dep", "deprel")],
    "ner": [FromColumn(name, _entity) for name in _NER]
    + [FromColumn(name, _entity, fits=are_entity_tags) for name in _ANY_TAG],
    "phrase-start": [FromColumn("phrase-start")],
    "phrase-end": [FromColumn("phrase-end")],
}
COMPUTED: dict[str, Property] = {
    "position": lambda record: [str(i) for i in range(len(record.words))],
    "word-length": lambda record: [str(len(normalize("NFC", word))) for word in record.words],
    "sentence-length": lambda record: str(len(record.words)),
}
"""The properties that need only the words."""

NEED_A_PARSE = ("phrase-start", "phrase-end")


def find_property(
    name: str, records: Sequence[Record], where: str, flag: str = "property", functions: bool = True
) -> Property:
    """The property of that name, which must label something in `records`. `where` and `flag` are for the error.

    Without `functions`, a name with a dot in it is known to be a column or a path.
    """
    key = column_key(name)
    candidates = BUILT_IN.get(key) or [FromColumn(plain_key(name))]
    if key.startswith(_FEATURE):
        feature, _, tags = key.removeprefix(_FEATURE).partition("@")
        candidates = [FromColumn("feats", partial(_feature, name=feature), only=tags.replace(",", " ").split())]
    if key.startswith(ENTITIES) and not any(key in record.columns for record in records):
        candidates = [FromColumn(key.removeprefix(ENTITIES), _entity)]
    if reader := _first_that_applies(candidates, records):
        return reader
    is_column = any(key in record.columns for record in records)
    if plain_key(name) in COMPUTED and not is_column:
        return COMPUTED[plain_key(name)]
    if functions and not is_column and not key.startswith(_FEATURE) and means_a_function(name, records):
        return _labelling_function(plain_name(name))
    raise _no_labels(where, flag, name, [*property_names(records), *fields_of(records)])


def means_a_function(name: str, records: Sequence[Record]) -> bool:
    """For a name that is no column. One that begins with a column is a mistyped path, unless the function exists."""
    path = plain_name(name)
    if not is_import_path(path):
        return False
    column = keys_in(NamedColumn(path, "").path)[:1]
    is_path = any(key in record.columns for key in column for record in records)
    return not is_path or names_a_function(path)


def _labelling_function(path: str) -> Property:
    """The user's function at an import path, wrapped so that its labels are checked and errors name the sentence."""
    function = column_function(path, f"The property {path!r}")

    def label(record: Record) -> Column:
        try:
            # A copy, so that the function cannot change the words that are encoded.
            labels = function(replace(record, words=list(record.words)))
            column = as_column(list(labels) if isinstance(labels, Iterator) else labels)
        except AmnesicError:
            raise
        except Exception as error:
            raise AmnesicError(
                f"{record.place}: {path} raised {type(error).__name__} ({one_line(error)}). "
                "It must take one Record and return a label for each of its words, or one for the text."
            ) from error
        return replace(record, columns={path.lower(): column}).column(path)

    return label


def is_tag_set(key: str) -> bool:
    """Whether a treebank defines its values, which may then differ only in case, or join several tags."""
    return key in ("f-pos", *_XPOS) or key.startswith(_FEATURE)


def find_target(name: str, records: Sequence[Record], where: str) -> Property:
    """The column with a classifier's gold answers, which stay as the file has them."""
    if reader := _first_that_applies([FromColumn(column_key(name))], records):
        return reader
    raise _no_labels(where, "target", name, [*_labelled_columns(records), *fields_of(records)])


def _built_in(records: Sequence[Record]) -> dict[str, FromColumn]:
    """The built-in properties that these records have."""
    return {name: reader for name, candidates in BUILT_IN.items() if (reader := _first_usable(candidates, records))}


def other_properties(raw: RawCorpus, name: str) -> dict[str, Property]:
    """The built-in properties besides `name` that both splits have, with more than one class."""
    readers: dict[str, Property] = {}
    for other, reader in _built_in(raw.train.records).items():
        # A fault in a column that nobody asked for must not stop the study.
        with suppress(AmnesicError):
            in_dev = raw.dev is None or reader.applies_to(raw.dev.records)
            if other != column_key(name) and in_dev and _has_two_classes(reader, raw.train.records):
                readers[other] = reader
    return readers


def _has_two_classes(reader: Property, records: Sequence[Record]) -> bool:
    seen: set[str | None] = {None}
    for record in records:
        seen.update(reader(record) or ())
        if len(seen) > 2:
            return True
    return False


def property_names(records: Sequence[Record]) -> list[str]:
    """The names that `find_property` accepts for these records."""
    cells = {cell for r in records if isinstance(feats := r.columns.get("feats"), list | tuple) for cell in feats}
    pairs = (pair.partition("=") for cell in cells if cell for pair in cell.split("|"))
    features = sorted({_FEATURE + name.strip() for name, _, value in pairs if clean_label(value)})
    return [*_built_in(records), *(name for name in _labelled_columns(records) if name not in BUILT_IN), *features]


def _labelled_columns(records: Sequence[Record]) -> list[str]:
    names = {name: None for r in records for name, values in r.columns.items() if not isinstance(values, Unusable)}
    return [name for name in names if _first_usable([FromColumn(name)], records)]


def _first_that_applies(candidates: Sequence[FromColumn], records: Sequence[Record]) -> FromColumn | None:
    return next((candidate for candidate in candidates if candidate.applies_to(records)), None)


def _first_usable(candidates: Sequence[FromColumn], records: Sequence[Record]) -> FromColumn | None:
    try:
        return _first_that_applies(candidates, records)
    except AmnesicError:
        return None


def _no_labels(where: str, flag: str, name: str, names: list[str]) -> AmnesicError:
    names = list(dict.fromkeys(names))
    # A built-in name is no typo, and its nearest neighbour would be another property altogether.
    nearest = [] if flag != "target" and name in BUILT_IN else get_close_matches(name, names, n=1, cutoff=0.6)
    hint = f" Did you mean {shown(nearest[0])}?" if nearest else ""
    remedy = f"Set {flag_name(flag)} to one it has: {listed(names, 60)}." if names else "Add a column of labels."
    hint += f" To read a column as entity tags, write {ENTITIES}NAME." * (name == "ner")
    what = {"by": "breakdown by", "dev_property": "property", "properties": "property"}.get(flag, flag)
    return NoLabels(f"{where} has no labels for the {what} {shown(name)}.{hint} {remedy}")
