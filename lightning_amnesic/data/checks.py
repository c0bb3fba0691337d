"""Errors and warnings about labelled sentences, whatever they were read from."""

from collections import Counter
from collections.abc import Iterator, Sequence
from unicodedata import east_asian_width

from lightning_amnesic.data.limits import MAX_CLASSES
from lightning_amnesic.data.numbers import is_number
from lightning_amnesic.data.record import listed, shown, value_counts
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.stored.results import Note

# In running text, a far larger share of the words end in . ? or ! than this. In a list of words, hardly any do.
_MAX_SHARE_OF_SENTENCE_ENDS = 0.02


def count_labels(sentences: Sequence[Sentence]) -> Counter[str]:
    """How many words have each label; for a whole-text property, how many texts."""
    return value_counts(sentence.labels for sentence in sentences)


def is_whole_text(sentences: Sequence[Sentence]) -> bool:
    return any(isinstance(sentence.labels, str) for sentence in sentences)


def labels_last_words(sentences: Sequence[Sentence]) -> bool:
    """Whether most labelled words end their texts, as they do in prompts."""
    at_ends = sum(sentence.word_labels()[-1] is not None for sentence in sentences)
    return not is_whole_text(sentences) and 2 * at_ends > count_labels(sentences).total()


def check_labels(
    train: Sequence[Sentence], dev: Sequence[Sentence], name: str, train_place: str, dev_place: str, numeric: bool
) -> list[Note]:
    """Refuse a property that no probe can learn, and warn of rare labels and of dev sentences that are in train."""
    what = f"the property {shown(name)}"
    in_train, in_dev = count_labels(train), count_labels(dev)
    labels = in_train + in_dev
    remedy = "If they are numbers, add --data.numeric true." if all(map(is_number, labels)) else "Merge some of them."
    require(
        numeric or len(labels) <= MAX_CLASSES,
        f"{train_place}: {what} has {len(labels):,} classes, past the limit of {MAX_CLASSES:,}. {remedy}",
    )
    if len(in_train) < 2:
        too_few = f"only one {'value' if numeric else 'class'}, {listed(list(in_train))}," if in_train else "no labels"
        raise AmnesicError(
            f"{train_place}: {what} has {too_few} to fit on, and erasure needs two. Add data, or choose another "
            "property."
        )
    require(not dev or in_dev, f"{dev_place}: {what} has no labels to evaluate on. Add labelled sentences.")
    remedy = "Add more texts of each class." if dev_place == train_place else "Spell them the same way in both."
    require(
        numeric or not dev or len(in_dev) < 2 or in_train.keys() & in_dev.keys(),
        f"{dev_place}: {what} has the classes {listed(sorted(in_dev))} here, and {listed(sorted(in_train))} in the "
        f"training data. {remedy}",
    )
    return [*([] if numeric else _rare_label_notes(in_train, in_dev)), *_overlap_note(train, dev)]


def unlabelled_note(sentences: Sequence[Sentence], missing: Counter[str]) -> Iterator[Note]:
    """`missing` counts the cells that were read as no label."""
    if is_whole_text(sentences):
        total, what = len(sentences), "texts have no label, so nothing is fitted on them."
    else:
        total = sum(len(x.words) for x in sentences)
        what = "words have no label. The model reads them, but by default they are not edited."
    if count := total - count_labels(sentences).total():
        message = f"{count:,} of {total:,} {what}"
        if missing:
            message += f" {listed(list(missing))} means no label in {missing.total():,} of them; see --data.missing."
        yield Note(code="unlabelled", message=message, count=count)


def check_one_word_sentences(sentences: Sequence[Sentence], level: str | None, where: str) -> Iterator[Note]:
    """Warn if most sentences are one word, and refuse them if they look like running text that was never joined."""
    alone = [sentence.words[0] for sentence in sentences if len(sentence.words) == 1]
    if 2 * len(alone) <= len(sentences) or level:
        return
    what = f"{len(alone):,} of {len(sentences):,} sentences are one word, which the model sees with no context"
    # In Chinese or Japanese, what stands between spaces is a whole text.
    ends = sum(word.endswith((".", "?", "!")) and "W" not in map(east_asian_width, word) for word in alone)
    require(
        ends <= max(1, _MAX_SHARE_OF_SENTENCE_ENDS * len(alone)),
        f"{where}: {what}. If they are the words of longer sentences, name the sentence's column in "
        "--data.sentence_column, or check the blank lines. If each is meant to stand alone, add --data.level "
        f"{'text' if is_whole_text(sentences) else 'word'}.",
    )
    message = f"{what}. If that is not meant, check the blank lines or --data.sentence_column."
    yield Note(code="one-word-sentences", message=message, count=len(alone))


def _rare_label_notes(train: Counter[str], dev: Counter[str]) -> Iterator[Note]:
    if names := sorted(dev.keys() - train.keys()):
        message = f"Labels seen only in the evaluation data are scored, but no probe can learn them: {listed(names)}."
        yield Note(code="labels-only-in-dev", message=message, count=len(names))
    if names := sorted(label for label, count in train.items() if count == 1):
        message = f"Labels seen only once in the training data: {listed(names)}."
        yield Note(code="labels-seen-once", message=message, count=len(names))
    if len(dev) == 1:
        message = f"The evaluation data has only one class, {listed(list(dev))}, so probe accuracy says little."
        yield Note(code="one-class-in-dev", message=message)


def _overlap_note(train: Sequence[Sentence], dev: Sequence[Sentence]) -> Iterator[Note]:
    train, dev = ([sentence for sentence in part if not sentence.generated] for part in (train, dev))
    seen = {tuple(sentence.words) for sentence in train}
    if count := sum(tuple(sentence.words) in seen for sentence in dev):
        message = f"{count:,} of {len(dev):,} dev sentences ({count / len(dev):.1%}) are also in the training data."
        yield Note(code="dev-in-train", message=message, count=count)
