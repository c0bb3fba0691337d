"""Properties: each is a function from a record to its labels."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial

from lightning_amnesic.corpora.labellers import import_labeller, is_import_path
from lightning_amnesic.corpora.readers.conllu import attributes
from lightning_amnesic.corpora.record import Column, Record, Unusable, clean_label, column_key, shown
from lightning_amnesic.corpora.tags import COARSE_OF_PENN, COARSE_OF_UNIVERSAL, coarse_tag, entity_type
from lightning_amnesic.errors import AmnesicError

Property = Callable[[Record], Column]

_UPOS = ("upos", "upostag", "cpostag")
_XPOS = ("xpos", "xpostag", "postag")
# These names do not say which tag set they hold.
_POS = ("pos", "pos_tags", "pos_tag")
_NER = ("ner", "ner_tags", "ner_tag", "ne", "named_entities", "conll:ner", "conll:ne")
_FEATURE = "feats:"
_MAX_LISTED = 60


def _converted(record: Record, names: Sequence[str], convert: Callable[[str], str | None] = str) -> Column:
    """The first of the named columns that has a label, with each label converted."""
    for name in names:
        column = record.column(name) if name in record.columns else None
        if column is None or not any(column):
            continue
        try:
            if isinstance(column, str):
                return convert(column)
            converted = {label: convert(label) for label in dict.fromkeys(column) if label}
        except AmnesicError as error:
            raise AmnesicError(
                f"{record.place}: {error} Mend it, or take the column as it is with --data.property column:{name}."
            ) from error
        return [converted[label] if label else None for label in column]
    return None


def _coarse(tag: str) -> str:
    if coarse := coarse_tag(tag):
        return coarse
    raise AmnesicError(f"{shown(tag)} is neither a universal nor a Penn tag.")


def _fine(tag: str) -> str:
    if tag in COARSE_OF_UNIVERSAL and tag not in COARSE_OF_PENN:
        raise AmnesicError(f"{shown(tag)} is a universal tag, and f-pos needs fine ones.")
    return tag


def _entity(tag: str) -> str:
    if tag.lstrip("-").isdecimal():
        raise AmnesicError(f"the entity tag {shown(tag)} is a number, so its type is unknown.")
    return entity_type(tag)


def c_pos(record: Record) -> Column:
    return _converted(record, ("c-pos", *_UPOS, *_XPOS, *_POS), _coarse)


def f_pos(record: Record) -> Column:
    return _converted(record, ("f-pos", *_XPOS)) or _converted(record, _POS, _fine)


def dep(record: Record) -> Column:
    return _converted(record, ("dep", "deprel"), lambda relation: relation.partition(":")[0] or relation)


def feature(record: Record, name: str) -> Column:
    """A morphological feature's value. Words without the feature are unlabelled."""
    return _converted(record, ("feats",), lambda cell: clean_label(attributes(cell).get(name)))


BUILT_IN: dict[str, Property] = {
    "c-pos": c_pos,
    "f-pos": f_pos,
    "upos": partial(_converted, names=_UPOS),
    "dep": dep,
    "ner": partial(_converted, names=_NER, convert=_entity),
    "phrase-start": partial(_converted, names=("phrase-start",)),
    "phrase-end": partial(_converted, names=("phrase-end",)),
}
NEED_A_PARSE = (BUILT_IN["phrase-start"], BUILT_IN["phrase-end"])


def find_property(name: str, records: Sequence[Record], where: str) -> Property:
    """The property of that name, which must label something in `records`."""
    key = column_key(name)
    column = key.removeprefix("column:")
    found: Property | None = None
    if key in BUILT_IN:
        found = BUILT_IN[key]
    elif any(column in record.columns for record in records):
        found = partial(Record.column, name=column)
    elif key.startswith(_FEATURE):
        found = partial(feature, name=key.removeprefix(_FEATURE))
    elif is_import_path(name) and column == key:
        return import_labeller(name)
    if found is None or not _labels_any(found, records):
        raise _lacking(where, "property", name, available(records))
    return found


def find_target(name: str, records: Sequence[Record], where: str) -> Property:
    """The column with a classifier's gold labels, which stay as the file has them."""
    found = partial(Record.column, name=name)
    if not _labels_any(found, records):
        raise _lacking(where, "target", name, _labelled_columns(records))
    return found


def built_in_available(records: Sequence[Record]) -> list[str]:
    return [name for name, function in BUILT_IN.items() if _is_usable(function, records)]


def available(records: Sequence[Record]) -> list[str]:
    """The names that `find_property` accepts for these records."""
    cells = {cell for r in records if isinstance(feats := r.columns.get("feats"), list | tuple) for cell in feats}
    pairs = (pair.partition("=") for cell in cells if cell for pair in cell.split("|"))
    features = sorted({_FEATURE + name.strip() for name, _, value in pairs if clean_label(value)})
    columns = [name for name in _labelled_columns(records) if name not in BUILT_IN]
    return built_in_available(records) + columns + features


def _labelled_columns(records: Sequence[Record]) -> list[str]:
    names = {name: None for r in records for name, values in r.columns.items() if not isinstance(values, Unusable)}
    return [name for name in names if _is_usable(partial(Record.column, name=name), records)]


def _labels_any(function: Property, records: Sequence[Record]) -> bool:
    return any(any(function(record) or ()) for record in records)


def _is_usable(function: Property, records: Sequence[Record]) -> bool:
    try:
        return _labels_any(function, records)
    except AmnesicError:
        return False


def _lacking(where: str, flag: str, name: str, names: list[str]) -> AmnesicError:
    names = [known if known.isprintable() and len(known) < 60 else shown(known) for known in names]
    # A built-in name is no typo, and its nearest neighbour would be another property altogether.
    nearest = [] if flag == "property" and name in BUILT_IN else get_close_matches(name, names, n=1, cutoff=0.6)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = ", ".join(names[:_MAX_LISTED]) + (", ..." if len(names) > _MAX_LISTED else "")
    remedy = f"Set --data.{flag} to one it has: {choices}." if names else "It has no labels at all; add a column."
    return AmnesicError(f"{where} has no labels for the {flag} {shown(name)}.{hint} {remedy}")
