"""What is wrong with labelled sentences, or worth a warning, whatever they were read from."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean

from lightning_amnesic.corpora.limits import MAX_CLASSES
from lightning_amnesic.corpora.numbers import is_missing, is_number
from lightning_amnesic.corpora.properties import RAW
from lightning_amnesic.corpora.record import Column, listed, shown, values_in
from lightning_amnesic.corpora.sentence import Sentence
from lightning_amnesic.corpora.tags import is_tag, several_in
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.results import Note

# More classes than this, all spelt as numbers, are seldom meant as classes.
_MOST_NUMBERED_CLASSES = 20


def count_labels(sentences: Sequence[Sentence]) -> Counter[str]:
    """How many words have each label; for a whole-text property, how many texts."""
    counts: Counter[str] = Counter()
    for sentence in sentences:
        labels = [sentence.labels] if isinstance(sentence.labels, str) else sentence.labels or ()
        counts.update(filter(None, labels))
    return counts


def is_whole_text(sentences: Sequence[Sentence]) -> bool:
    return any(isinstance(sentence.labels, str) for sentence in sentences)


def labels_last_words(sentences: Sequence[Sentence]) -> bool:
    """Whether most labelled words end their texts, as they do in prompts."""
    at_ends = sum(sentence.word_labels()[-1] is not None for sentence in sentences)
    return not is_whole_text(sentences) and 2 * at_ends > count_labels(sentences).total()


def check_are_classes(labels: Sequence[Column], name: str, where: str) -> None:
    """Refuse what is as likely a column of measurements, unless it was asked for as it is."""
    values = [value for value in values_in(labels) if not is_missing(value)]
    if len(values) > _MOST_NUMBERED_CLASSES and all(map(is_number, values)) and not name.startswith(RAW):
        require(
            all(float(value).is_integer() for value in values),
            f"{where}: {shown(name)} holds {len(values):,} different numbers. To erase them as one quantity, add "
            f"--data.numeric true. To take each as a class, write --data.property {RAW}{name}.",
        )


def check_labels(
    train: Sequence[Sentence], dev: Sequence[Sentence], what: str, train_place: str, dev_place: str, numeric: bool
) -> list[Note]:
    """Refuse labels that no probe can learn, and note the rest. `what` names the property."""
    in_train, in_dev = count_labels(train), count_labels(dev)
    labels = in_train + in_dev
    like_numbers = all(is_number(label) or is_missing(label) for label in labels)
    remedy = "If they are numbers, add --data.numeric true." if like_numbers else "Merge some of them."
    require(
        numeric or len(labels) <= MAX_CLASSES,
        f"{train_place}: {what} has {len(labels):,} classes, past the limit of {MAX_CLASSES:,}. {remedy}",
    )
    if len(in_train) < 2:
        found = f"only one {'value' if numeric else 'class'}, {listed(list(in_train))}," if in_train else "no labels"
        raise AmnesicError(
            f"{train_place}: {what} has {found} to fit on, and erasure needs two. Add data, or choose another property."
        )
    require(not dev or in_dev, f"{dev_place}: {what} has no labels to evaluate on. Add labelled sentences.")
    everything = [*train, *dev]
    of_values = (
        list(_outlier(labels)) if numeric else [*_lookalikes(labels), *_combined(labels), *_rare(in_train, in_dev)]
    )
    if like_numbers and not numeric and len(labels) > _MOST_NUMBERED_CLASSES:
        message = f"Each of {len(labels):,} numbers is taken as a class. To erase a quantity, add --data.numeric true."
        of_values.append(Note(code="numbers-as-classes", message=message, count=len(labels)))
    return [*_unlabelled(everything), *of_values, *_overlap(train, dev), *_one_word(everything)]


def _unlabelled(sentences: Sequence[Sentence]) -> Iterator[Note]:
    if is_whole_text(sentences):
        unit, total = "texts", len(sentences)
    else:
        unit, total = "words", sum(len(sentence.words) for sentence in sentences)
    if count := total - count_labels(sentences).total():
        message = f"{count:,} of {total:,} {unit} have no label. By default they are context only."
        yield Note(code="unlabelled", message=message, count=count)


def _outlier(labels: Counter[str]) -> Iterator[Note]:
    mean = fmean(map(float, labels), list(labels.values()))
    squares = {label: (float(label) - mean) ** 2 for label in labels}
    furthest, total = max(squares, key=squares.__getitem__), sum(squares[label] * labels[label] for label in labels)
    if squares[furthest] > total / 2:
        message = (
            f"The one value {furthest} holds {squares[furthest] / total:.0%} of the variance, and will decide the "
            "eraser. If it is a row of totals or a code for no value, remove it."
        )
        yield Note(code="number-outlier", message=message)


def _one_word(sentences: Sequence[Sentence]) -> Iterator[Note]:
    count = sum(len(sentence.words) == 1 for sentence in sentences)
    if 2 * count > len(sentences):
        message = (
            f"{count:,} of {len(sentences):,} sentences are one word, which the model sees with no context. "
            "If that is not meant, check the blank lines or --data.sentence_column."
        )
        yield Note(code="one-word-sentences", message=message, count=count)


def _alike(labels: Counter[str], plain: Callable[[str], str]) -> list[str]:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[plain(label)].append(label)
    return [label for group in spellings.values() if len(group) > 1 for label in group]


def _lookalikes(labels: Counter[str]) -> Iterator[Note]:
    if names := _alike(labels, partial(unicodedata.normalize, "NFKC")):
        message = f"Labels that differ only in their Unicode form are kept as separate classes: {listed(names, 20)}."
        yield Note(code="labels-differ-in-form", message=message, count=len(names))
    if names := _alike(labels, str.casefold):
        message = f"Labels that differ only in case are kept as separate classes: {listed(names, 20)}."
        yield Note(code="labels-differ-in-case", message=message, count=len(names))
    if names := _alike(labels, lambda label: repr(float(label)) if is_number(label) else label):
        message = f"Labels that spell the same number are kept as separate classes: {listed(names, 20)}."
        yield Note(code="labels-differ-in-spelling", message=message, count=len(names))


def _combined(labels: Counter[str]) -> Iterator[Note]:
    parts = {label: several_in(label) for label in sorted(labels)}
    if names := [label for label, own in parts.items() if own and all(x in labels or is_tag(x) for x in own)]:
        message = f"Some cells hold several labels, and each combination is taken as a class: {listed(names)}."
        yield Note(code="several-labels", message=message, count=len(names))


def _rare(train: Counter[str], dev: Counter[str]) -> Iterator[Note]:
    if names := sorted(dev.keys() - train.keys()):
        message = f"Labels seen only in the evaluation data are scored, but no probe can learn them: {listed(names)}."
        yield Note(code="labels-only-in-dev", message=message, count=len(names))
    if names := sorted(label for label, count in train.items() if count == 1):
        message = f"Labels seen only once in the training data: {listed(names)}."
        yield Note(code="labels-seen-once", message=message, count=len(names))
    if len(dev) == 1:
        message = f"The evaluation data has only one class, {listed(list(dev))}, so probe accuracy says little."
        yield Note(code="one-class-in-dev", message=message)


def _overlap(train: Sequence[Sentence], dev: Sequence[Sentence]) -> Iterator[Note]:
    seen = {tuple(sentence.words) for sentence in train}
    if count := sum(tuple(sentence.words) in seen for sentence in dev):
        message = f"{count:,} of {len(dev):,} dev sentences ({count / len(dev):.1%}) are also in the training data."
        yield Note(code="dev-in-train", message=message, count=count)
