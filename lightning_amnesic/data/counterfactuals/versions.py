"""What every source of counterfactuals shares: a changed text becomes a `Version`, which is asked the same question.

In a choice, the answer and the foil stay the text's own. "The key is" becomes "The keys is", against "are".
"""

from collections.abc import Sequence
from dataclasses import replace

from lightning_amnesic.data.positions import ALL, LABELLED, words_at
from lightning_amnesic.data.record import replace_values, values_in
from lightning_amnesic.data.rewording import blocks, reindexed, reworded
from lightning_amnesic.data.sentence import Sentence, Version
from lightning_amnesic.data.values import Text

MOST_VERSIONS = 12
"""A text with more counterfactuals gets a random sample of them."""
ANSWER = "(answer)"
"""The name of the positions at which a choice's text differs from its foil."""


def with_answer_marked(sentence: Sentence, score_at: str) -> Sentence:
    if sentence.foil is None:
        return sentence
    answer = words_at(sentence, score_at)
    if score_at == ALL:
        words, foil = list(sentence.words), list(sentence.foil)
        before = min(_shared(words, foil), len(words) - 1)
        after = _shared(words[:before:-1], foil[before:][::-1])
        answer = answer[before : len(words) - after]
    return replace(sentence, positions={**sentence.positions, ANSWER: answer})


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    """How many words the two begin with alike."""
    return [*map(str.__eq__, first, second), False].index(False)


def cue_of(sentence: Sentence) -> list[int]:
    """The labelled words, but for a choice's answer."""
    return [i for i in words_at(sentence, LABELLED) if i not in sentence.positions.get(ANSWER, ())]


def value_of(sentence: Sentence) -> str | None:
    """The one value that the property has in a text. None if it has several, or none."""
    labels = sentence.word_labels()
    values = {labels[i] for i in cue_of(sentence) or words_at(sentence, LABELLED)}
    return values.pop() if len(values) == 1 else None


def carried(sentence: Sentence, text: Text) -> tuple[Sentence, frozenset[str]]:
    """Another text with the sentence's columns, and the names of the positions that could not be carried over.

    Those cover a part of a stretch that was rewritten in more or fewer words, so no word is their one counterpart.
    """
    named = {LABELLED: words_at(sentence, LABELLED), **sentence.positions}
    sources: list[int | None] = []
    unaligned: set[str] = set()
    for ours, theirs in blocks(sentence.words, text[0]):
        if len(ours) == len(theirs):
            sources += ours
            continue
        unaligned |= {name for name, at in named.items() if 0 < len(set(at) & set(ours)) < len(ours)}
        sources += [next((i for i in ours if i in named[LABELLED]), next(iter(ours), None))] * len(theirs)
    return replace(reindexed(sentence, sources), words=text[0], passages=text[1]), frozenset(unaligned)


def relabelled(sentence: Sentence, value: str | None) -> Sentence:
    """A text that was made for the study, in which the property has this value. Without one, it keeps its labels."""
    changes = dict.fromkeys(values_in([sentence.labels]) if value else (), value)
    return replace(sentence, labels=replace_values([sentence.labels], changes)[0], generated=True)


def version_of(
    sentence: Sentence,
    changed: Sentence | None,
    value: str | None,
    score_at: str,
    control: bool = False,
    unaligned: frozenset[str] = frozenset(),
) -> Version | None:
    """`changed`, with the sentence's answer and foil in place of any of its own. None if they have no place there."""
    if changed is not None and sentence.foil is not None:
        changed = None if ANSWER in unaligned else _with_answer(changed, sentence, score_at == ALL)
    if changed is None:
        return None
    changed = replace(changed, versions=(), answers=sentence.answers, references=sentence.references)
    return Version(changed, value, control, unaligned)


def _with_answer(changed: Sentence, sentence: Sentence, whole: bool) -> Sentence | None:
    ours, theirs, foil = sentence.positions[ANSWER], changed.positions.get(ANSWER), list(sentence.foil or ())
    if not theirs or theirs[-1] - theirs[0] + 1 != len(theirs):
        return None
    start, stop = theirs[0], theirs[-1] + 1
    if whole:
        wrong = foil[ours[0] : len(foil) - (len(sentence.words) - ours[-1] - 1)]
        foil = [*changed.words[:start], *wrong, *changed.words[stop:]]
    answered = reworded(changed, start, stop, [sentence.words[i] for i in ours])
    return answered and replace(answered, foil=foil)


def with_versions(sentence: Sentence, versions: Sequence[Version | None]) -> Sentence:
    """A control is of no use without a counterfactual."""
    kept = [version for version in versions if version]
    return replace(sentence, versions=kept if any(not version.control for version in kept) else ())
