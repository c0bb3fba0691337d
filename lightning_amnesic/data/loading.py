"""The ways to get a `Corpus`: from a `Source`, or from sentences in memory."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lightning_amnesic.data.label_sets import with_label_sets
from lightning_amnesic.data.labelling import label, other_properties, with_dev
from lightning_amnesic.data.levels import at_their_level
from lightning_amnesic.data.positions import LABELLED, Asked
from lightning_amnesic.data.properties import FromColumn, Property
from lightning_amnesic.data.reading import Data, Section, read_source, usable_part
from lightning_amnesic.data.record import RAW, Record, column_key, shown
from lightning_amnesic.data.sentence import Corpus, Sentence
from lightning_amnesic.data.source import AUTO, Source, as_cells, check_dev_fraction, held_names
from lightning_amnesic.data.texts import as_text
from lightning_amnesic.data.values import as_column
from lightning_amnesic.data.written import located
from lightning_amnesic.errors import AmnesicError, require

Example = Sentence | tuple[object, object]

_OTHER = "others:"


def load_corpus(
    source: Source,
    *,
    seed: int,
    cache_dir: Path,
    others: bool = False,
    positions: Sequence[str] | None = None,
    label_sets: bool = False,
    tables: Mapping[str, object] | None = None,
    model_classes: Collection[str] = (),
) -> Corpus:
    """Read and check the training and evaluation sentences.

    Args:
        source: What to read.
        seed: Chooses the evaluation sentences where `source` has none.
        cache_dir: Downloads are kept below it.
        others: Whether to fill `Sentence.others` with the files' other built-in properties of words.
        positions: What to read in place of the source's one `edit_at`.
        label_sets: Whether a list of gold labels is a text's classes, and not a label for each word.
        tables: A DataFrame or a Dataset to read in place of the source's `train` or `dev`, under that key.
        model_classes: A classifier's names for its classes.
    """
    whole = read_source(source, cache_dir, tables)
    data = with_dev(whole, seed, source.dev_fraction, source.group)
    if label_sets and source.target:
        data = with_label_sets(data, source.target)
    further = other_properties(data, source.property) if others else None
    asked = replace(source.asked(positions), model_classes=model_classes)
    corpus = label(data, source.property, source.target, further, source.numeric, asked)
    return replace(corpus, digest=whole.digest())


def corpus_from_sentences(
    train: Iterable[Example],
    dev: Iterable[Example] | None = None,
    *,
    seed: int,
    dev_fraction: float = 0.2,
    numeric: bool = False,
    edit_at: str = LABELLED,
    score_at: str = LABELLED,
    hold: Sequence[str] | str = AUTO,
    label_at: str | None = None,
    label_sets: bool = False,
    by: str | None = None,
    level: str | None = None,
    positions: Sequence[str] | None = None,
    missing: object = None,
    model_classes: Collection[str] = (),
    property: str = "",
) -> Corpus:
    """A corpus of `Sentence` objects or `(words, labels)` pairs, checked as a file's sentences are.

    `words` is a list, a string to split at whitespace, a pair or a chat; see `as_text`.
    `labels` has a label or None for each word, or is one label
    for the whole text. With no `dev`, `dev_fraction` of the sentences are set aside, chosen by `seed`.
    `hold` and `by` name keys of `Sentence.others`, and `auto` the targets. A `property` that begins with `column:`
    takes the labels as they are.
    """
    check_dev_fraction(dev_fraction)
    others: dict[str, Property] = {}
    parts = [_part(name, given, others, level) for name, given in (("train", train), ("dev", dev)) if given is not None]
    has_targets = any(record.columns["targets"] is not None for part in parts for record in part.records)
    data = Data("sentences in memory", parts[0], parts[1] if dev is not None else None)
    has_foils = any("foil" in record.columns for part in parts for record in part.records)
    group = RAW + "group" if any("group" in record.columns for part in parts for record in part.records) else None
    asked = Asked(
        positions or [edit_at],
        score_at,
        "foil" if has_foils else None,
        None,
        held_names(hold),
        group,
        label_at,
        by,
        level,
        as_cells(missing),
        model_classes,
    )
    target = "targets" if has_targets else None
    digest = data.digest()
    data = with_label_sets(data, "targets") if label_sets else data
    name = RAW * property.startswith(RAW) + "labels"
    corpus = label(with_dev(data, seed, dev_fraction, group), name, target, others, numeric, asked, others)
    return replace(corpus, digest=digest)


def _part(name: str, examples: Iterable[Example], others: dict[str, Property], level: str | None) -> Section:
    """The examples as records. Their further properties are added to `others`."""
    require(
        isinstance(examples, Iterable) and not isinstance(examples, str | bytes | Mapping),
        f"{name} is a {type(examples).__name__}. Give a list of Sentence objects or of (words, labels) pairs.",
    )
    given = list(examples)
    sentences = [_sentence(example, f"{name}[{index}]") for index, example in enumerate(given)]
    labels = [as_column(sentence.labels) for sentence in sentences]
    # In a `Sentence`, a string is by definition the whole text's label.
    if not any(isinstance(example, Sentence) for example in given):
        labels = at_their_level(labels, [sentence.words for sentence in sentences], level, asked=True)
    records = []
    for index, sentence in enumerate(sentences):
        keys = {other: column_key(_OTHER + other) for other in sentence.others}
        columns = {key: as_column(sentence.others[other]) for other, key in keys.items()}
        columns |= {column_key(key): as_column(value) for key, value in sentence.positions.items()}
        columns |= {} if sentence.foil is None else {"foil": as_column(sentence.foil)}
        columns |= {} if sentence.group is None else {"group": as_column(sentence.group)}
        columns |= {"labels": labels[index], "targets": as_column(sentence.targets)}
        record = Record(sentence.words, columns, f"{name}[{index}]", passages=sentence.passages)
        for other, key in keys.items():
            record.column(key)  # refuses a list of another length
            others[other] = FromColumn(key)
        records.append(record)
    return usable_part(name, "memory", records)


def _sentence(example: Example, place: str) -> Sentence:
    if not isinstance(example, Sentence):
        if not isinstance(example, tuple | list) or len(example) != 2:
            raise AmnesicError(f"{place} is neither a Sentence nor a pair. Give it as (words, labels).")
        example = Sentence(*example)  # type: ignore[arg-type]
    words, passages = as_text(example.words, place, example.text)
    require(
        example.text is None or (isinstance(example.text, str) and located(words, example.text) is not None),
        f"{place}: the text {shown(example.text)} is not its words in their order. Only the spacing may differ.",
    )
    return replace(example, words=words, passages=passages or example.passages)
