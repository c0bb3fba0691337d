"""The ways to get a `Corpus`: from a `Source`, or from sentences in memory."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lightning_amnesic.data.answers import AnswerColumns
from lightning_amnesic.data.gold import gold_column, gold_note
from lightning_amnesic.data.groups import BY_QUERY, QUERY, by_query, grouping_note
from lightning_amnesic.data.label_sets import with_label_sets
from lightning_amnesic.data.labelling import label
from lightning_amnesic.data.list_labels import with_text_labels
from lightning_amnesic.data.positions import LABELLED
from lightning_amnesic.data.properties import FromColumn, Property, other_properties
from lightning_amnesic.data.raw_corpus import RawCorpus, RawSplit, make_split
from lightning_amnesic.data.readers.list_cells import split_word_labels
from lightning_amnesic.data.reading import read_source
from lightning_amnesic.data.record import RAW, Record, column_key, is_raw, shown
from lightning_amnesic.data.scanned_columns import named_by_scan
from lightning_amnesic.data.scanning import scanned
from lightning_amnesic.data.sentence import Corpus, Sentence
from lightning_amnesic.data.source import (
    AUTO,
    NONE,
    LabelOptions,
    NamedColumn,
    Source,
    StudySource,
    held_names,
    missing_cells,
)
from lightning_amnesic.data.splitting import StudyNeeds, cross_fitted, is_small, noting_unused_fraction, with_dev
from lightning_amnesic.data.target_map import as_target_map
from lightning_amnesic.data.values import as_column, as_text
from lightning_amnesic.data.written import word_spans
from lightning_amnesic.errors import AmnesicError, require

Example = Sentence | tuple[object, object] | str

# Keeps a key of `Sentence.others` from clashing with the columns that stand for a `Sentence`'s own fields.
_OTHERS_PREFIX = "others:"
_ANSWERS = {
    "answer": AnswerColumns("answer", [RAW + "wrong"]),
    "(answers)": AnswerColumns("(answers)"),
    "(document)": AnswerColumns("(document)", flag="document"),
}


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
    function: Callable[[Record], object] | None = None,
    study: Callable[[], StudyNeeds] | None = None,
    scans: Sequence[str] = (),
) -> Corpus:
    """Read and check the training and evaluation sentences.

    Args:
        source: What to read.
        seed: Chooses the evaluation sentences where `source` has none.
        cache_dir: Downloads are kept below it.
        others: Whether to fill `Sentence.others` with the files' other built-in properties of words.
        positions: Several places to edit at, in place of the source's one `edit_at`.
        label_sets: Whether a list of gold answers is a text's classes, and not a label for each word.
        tables: A DataFrame or a Dataset to read in place of the source's `train` or `dev`, under that key.
        model_classes: A classifier's names for its classes.
        function: What makes the counterfactuals, where the source only has a name for it.
        study: Given for a study. It is called late, so that a fault in the data is told before one in the model.
        scans: That study's `properties`, if they are to be read in place of the source's one.
    """
    further = [*(NamedColumn(name, "positions") for name in positions or ()), *named_by_scan(scans)]
    as_read = read_source(StudySource(**vars(source), further=further), cache_dir, tables)
    options = replace(source.label_options(), edit_at=positions or [source.edit_at], model_classes=model_classes)
    options = replace(options, counterfactual=function or options.counterfactual, label_sets=label_sets)
    raw = with_label_sets(as_read, source.target) if label_sets and source.target else as_read
    raw = with_text_labels(raw, options, scans)
    audited = other_properties(raw, source.property) if others else None
    read = partial(_labelled, seed=seed, fraction=source.dev_fraction, study=study, others=audited)
    corpus = scanned(raw, options, study(), read, None) if scans and study else read(raw, options)
    return replace(corpus, digest=as_read.digest())


def corpus_from_sentences(
    train: Iterable[Example],
    dev: Iterable[Example] | None = None,
    *,
    seed: int,
    dev_fraction: float | None = None,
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
    counterfactual: str | Callable[[Record], object] = AUTO,
    substitute: Mapping[str, object] | str | None = None,
    group: str | None = AUTO,
    study: Callable[[], StudyNeeds] | None = None,
    scans: Sequence[str] = (),
    target_map: Mapping[object, object] | None = None,
) -> Corpus:
    """A corpus of `Sentence` objects or `(words, labels)` pairs, checked as a file's sentences are.

    `words` is a list, a string to split at whitespace, a pair or a chat; see `as_text`. `labels` has a label or None
    for each word, or is one label for the whole text. With no `dev`, `dev_fraction` of the sentences are set aside,
    chosen by `seed`. `hold` and `by` name keys of `Sentence.others`, and `auto` the targets. A `property` that begins
    with `column:` takes the labels as they are. The other arguments are those of `Source` and `load_corpus`.
    """
    require(group in (AUTO, None), "`group` describes a table or a file. Give one, or use the fields of Sentence.")
    others: dict[str, Property] = {}
    if substitute is not None:  # the lists label the words, so a text alone will do
        train, dev = _with_no_labels(train), dev and _with_no_labels(dev)
    train_split = _split("train", train, others, level)
    as_read = RawCorpus("sentences in memory", train_split, None if dev is None else _split("dev", dev, others, level))
    columns = [record.columns for split in as_read.splits for record in split.records]
    if counterfactual == AUTO and any("counterfactual" in each for each in columns):
        counterfactual = "counterfactual"
    options = LabelOptions(
        property=RAW + "labels" if is_raw(property) else "labels",
        target="targets" if any(each["targets"] is not None for each in columns) else None,
        numeric=numeric,
        edit_at=positions or [edit_at],
        score_at=score_at,
        foil="foil" if any("foil" in each for each in columns) else None,
        hold=held_names(hold),
        group=RAW + "group" if any("group" in each for each in columns) else group,
        label_at=label_at,
        by=by,
        level=level,
        missing=missing_cells(missing),
        model_classes=model_classes,
        counterfactual=counterfactual,
        pair="pair" if counterfactual != NONE and any("pair" in each for each in columns) else None,
        substitute=substitute,
        answers=next((own for key, own in _ANSWERS.items() if any(key in each for each in columns)), None),
        target_map=None if target_map is None else as_target_map(target_map),
        label_sets=label_sets,
    )
    raw = with_label_sets(as_read, "targets") if label_sets else as_read
    raw = noting_unused_fraction(with_text_labels(raw, options), dev_fraction)
    read = partial(_labelled, seed=seed, fraction=dev_fraction, study=study, others=others, in_memory=others)
    corpus = scanned(raw, options, study(), read, others) if scans and study else read(raw, options)
    return replace(corpus, digest=as_read.digest())


def _with_no_labels(examples: Iterable[Example]) -> Iterable[Example]:
    return [(x, None) if isinstance(x, str) else x for x in examples] if isinstance(examples, list) else examples


def _labelled(
    raw: RawCorpus,
    options: LabelOptions,
    seed: int,
    fraction: float | None,
    study: Callable[[], StudyNeeds] | None,
    others: Mapping[str, Property] | None,
    in_memory: Mapping[str, Property] | None = None,
) -> Corpus:
    """Split and label the records. A default group or gold answer shows only then, and so takes a second round."""

    def read(options: LabelOptions, raw: RawCorpus = raw) -> Corpus:
        whole = study is not None and is_small(raw, fraction, options, study)
        corpus = label(raw if whole else with_dev(raw, seed, fraction, options), options, others, in_memory)
        return cross_fitted(corpus) if whole else corpus

    finds_group = options.group == AUTO
    corpus, notes = read(first := replace(options, group=None if finds_group else options.group)), []
    if finds_group and study and study().matches and (grouped := by_query(raw, options)):
        with suppress(AmnesicError):  # queries that share their documents, or a pair, are no groups
            corpus = read(replace(options, group=QUERY), grouped)
            return replace(corpus, notes=[*corpus.notes, BY_QUERY])
    if options.counterfactuals:
        return corpus
    options = first
    if finds_group and (group := corpus.constant_within):
        options, notes = replace(options, group=RAW + group), [grouping_note(group.removeprefix(_OTHERS_PREFIX))]
    if study and options.hold and options.target is None and (gold := gold_column(corpus.few_values, study().classes)):
        options = replace(options, gold=gold, model_classes=study().classes)
    if options is first:
        return corpus
    corpus = read(options)
    advice = [gold_note(x.name) for x in corpus.held if x.gold and options.gold and x.name not in options.hold]
    return replace(corpus, notes=[*corpus.notes, *notes], advice=[*advice, *corpus.advice], gold_found=bool(advice))


def _split(name: str, examples: Iterable[Example], others: dict[str, Property], level: str | None) -> RawSplit:
    """The examples as records. Their other properties are added to `others`."""
    require(
        isinstance(examples, Iterable) and not isinstance(examples, str | bytes | Mapping),
        f"{name} is a {type(examples).__name__}. Give a list of Sentence objects or of (words, labels) pairs.",
    )
    examples = list(examples)
    sentences = [_sentence(example, f"{name}[{index}]") for index, example in enumerate(examples)]
    labels = [as_column(sentence.labels) for sentence in sentences]
    # In a `Sentence`, a string is by definition the whole text's label.
    if not any(isinstance(example, Sentence) for example in examples):
        labels = split_word_labels(labels, [sentence.words for sentence in sentences], level, is_property=True)
    records = []
    for index, sentence in enumerate(sentences):
        keys = {other: column_key(_OTHERS_PREFIX + other) for other in sentence.others}
        columns = {key: as_column(sentence.others[other]) for other, key in keys.items()}
        columns |= {column_key(key): as_column(value) for key, value in sentence.positions.items()}
        optional = {key: getattr(sentence, key) for key in ("foil", "group", "counterfactual", "pair")}
        columns |= {key: as_column(value) for key, value in optional.items() if value is not None}
        if answers := sentence.answers:
            require(
                not isinstance(answers, str),
                f"{name}[{index}]: `answers` is a string. Give a list, the right one first.",
            )
            columns |= {"answer": as_column(answers[0]), "wrong": as_column(answers[1:])}
        if texts := sentence.references:
            key = "(answers)" if len(sentence.written()) == 2 else "(document)"
            columns[key] = as_column(texts)
        columns |= {"labels": labels[index], "targets": as_column(sentence.targets)}
        record = Record(sentence.words, columns, f"{name}[{index}]", passages=sentence.passages)
        for other, key in keys.items():
            record.column(key)  # refuses a list of another length
            others[other] = FromColumn(key)
        records.append(record)
    return make_split(name, "memory", records)


def _sentence(example: Example, place: str) -> Sentence:
    if not isinstance(example, Sentence):
        if not isinstance(example, tuple | list) or len(example) != 2:
            raise AmnesicError(f"{place} is neither a Sentence nor a pair. Give it as (words, labels).")
        example = Sentence(*example)  # type: ignore[arg-type]
    words, passages = as_text(example.words, place, example.text)
    require(
        example.text is None or (isinstance(example.text, str) and word_spans(words, example.text) is not None),
        f"{place}: the text {shown(example.text)} is not its words in their order. Only the spacing may differ.",
    )
    return replace(example, words=words, passages=passages or example.passages)
