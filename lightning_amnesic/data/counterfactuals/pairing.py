"""A corpus as a study with counterfactuals uses it: only the texts that have one, and both sides of each pair."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

from lightning_amnesic.data.copies import text_of
from lightning_amnesic.data.counterfactuals.versions import ANSWER, MOST_VERSIONS, value_of
from lightning_amnesic.data.record import shown
from lightning_amnesic.data.sentence import Corpus, Sentence
from lightning_amnesic.stored.results import Note


def both_sides(sentences: Sequence[Sentence]) -> list[Sentence]:
    """The sentences, and after them those of their counterfactuals that have a known value and no row of their own."""
    return [
        *sentences,
        *(
            replace(version.sentence, pair=each.pair, group=each.group)
            for each in sentences
            for version in each.versions
            if version.sentence.generated and version.value and not version.control
        ),
    ]


def _key(sentence: Sentence) -> str:
    """Two items that mirror each other have opposite answers, so a choice's is left out."""
    return text_of([word for i, word in enumerate(sentence.words) if i not in sentence.positions.get(ANSWER, ())])


def _texts(sentence: Sentence) -> set[str]:
    return {_key(each) for each in (sentence, *(x.sentence for x in sentence.versions if not x.control))}


def _grouped(sentences: Sequence[Sentence]) -> list[Sentence]:
    """A pair is also a group. Two rows that are each other's counterfactual are one pair, and not two samples."""
    present = set(map(_key, sentences))
    pairs = [each.pair or min(_texts(each) & present) for each in sentences]
    return [replace(each, pair=pair, group=each.group or pair) for each, pair in zip(sentences, pairs, strict=True)]


def in_pairs(corpus: Corpus, default_gold: str | None) -> Corpus:
    """`default_gold` names the gold answer if it is held unasked. Within a pair, nothing needs holding."""
    notes = list(corpus.notes)
    if any(kept := [bool(each.versions) for each in corpus.dev]):
        notes += [*_left_out(corpus.dev, "evaluation"), *_unknown_values(corpus.dev), *_large_pairs(corpus.dev)]
        corpus = replace(
            corpus,
            dev=_grouped(list(compress(corpus.dev, kept))),
            by=list(compress(corpus.by, kept)),
            text_columns={name: list(compress(column, kept)) for name, column in corpus.text_columns.items()},
        )
    train = [each for each in corpus.train if any(version.value for version in each.versions)]
    if any(note.code == "dev-split" for note in notes):  # that split did not know which rows are versions of others
        evaluated = set().union(*map(_texts, corpus.dev))
        train = [each for each in train if each.pair or evaluated.isdisjoint(_texts(each))]
    if not train:
        return replace(corpus, notes=notes)
    return replace(
        corpus,
        train=both_sides(_grouped(train)),
        paired=True,
        notes=[*notes, *_left_out([] if corpus.cross_fitted else corpus.train, "training")],
        held=[each for each in corpus.held if each.name != default_gold],
        associations=[x.model_copy(update={"held": x.held and x.name != default_gold}) for x in corpus.associations],
        advice=[note for note in corpus.advice if note.code not in ("gold-found", "gold-not-held")],
    )


def _left_out(sentences: Sequence[Sentence], part: str) -> Iterator[Note]:
    if lacking := [each for each in sentences if not each.versions]:
        mixed = sum(any(each.word_labels()) and value_of(each) is None for each in lacking)
        message = f"{len(lacking):,} of {len(sentences):,} {part} texts have no counterfactual, and were left out."
        message += f" In {mixed:,} of them, the words are of several classes." * bool(mixed)
        yield Note(code="no-counterfactual", message=message, count=len(lacking))


def _large_pairs(sentences: Sequence[Sentence]) -> Iterator[Note]:
    for pair, count in Counter(each.pair for each in sentences if each.pair and each.versions).most_common(1):
        if count > 2 * MOST_VERSIONS:
            message = (
                f"{count:,} evaluation texts have the pair id {shown(pair)}, and are taken for versions of one text. "
                f'If it means no pair, add --data.missing "[auto, COLUMN={pair}]".'
            )
            yield Note(code="large-pair", message=message, count=count)


def _unknown_values(sentences: Sequence[Sentence]) -> Iterator[Note]:
    if count := sum(version.value is None for each in sentences for version in each.versions):
        message = (
            f"The property's value is not given for {count:,} changed texts, so the swap cannot follow them, and its "
            "share is left out. Give it in a column named COLUMN_PROPERTY, such as changed_gender, or return "
            "(text, value) from the function."
        )
        yield Note(code="counterfactual-values-unknown", message=message, count=count)
