"""`--data.counterfactual auto`: where a few words of each text carry the label, the data is its own word list."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import regex

from lightning_amnesic.data.checks import is_whole_text
from lightning_amnesic.data.counterfactuals.substitution import Mention, WordLists, substituted
from lightning_amnesic.data.counterfactuals.versions import cue_of, value_of, with_answer_marked
from lightning_amnesic.data.positions import ALL
from lightning_amnesic.data.sentence import Corpus, Sentence, Variable
from lightning_amnesic.data.source import AUTO

_MOST_LABELLED = 0.5
# Texts with words of several classes have no counterfactual, and would be left out.
_LEAST_CHANGED = 0.8
_LEAST_CONFIRMED, _MOST_AMBIGUOUS = 0.5, 0.1
_WITHIN_MARKS = regex.compile(r"(?s)(\p{P}*)(.+?)((?:['\u2019]s)?\p{P}*)")


def _mentions(sentence: Sentence) -> Iterator[tuple[Mention, str]]:
    """Each run of words with one label, and that label."""
    labels, cue = sentence.word_labels(), set(cue_of(sentence))
    for label, run in groupby(range(len(labels)), lambda i: labels[i] if i in cue else None):
        places = list(run)
        if label and (parts := _WITHIN_MARKS.fullmatch(" ".join(sentence.words[i] for i in places).strip())):
            yield Mention(places[0], places[-1] + 1, parts[2].casefold(), parts[2], parts[1], parts[3]), label


def _suits(sentences: Sequence[Sentence], classes: dict[str, Counter[str]]) -> bool:
    """The labels must belong to the words themselves, and not to a place such as a prompt's end.

    So most of the words must recur with the same label, and few with another.
    """
    labelled = [each for each in sentences if cue_of(each)]
    seen = [classes[mention.entry] for each in labelled for mention, _ in _mentions(each)]
    return (
        bool(seen)
        and sum(len(cue_of(each)) for each in labelled) < _MOST_LABELLED * sum(len(each.words) for each in labelled)
        and sum(value_of(each) is not None for each in labelled) >= _LEAST_CHANGED * len(labelled)
        and sum(len(each) == 1 and each.total() > 1 for each in seen) >= _LEAST_CONFIRMED * len(seen)
        and sum(1 - max(each.values()) / each.total() for each in seen) <= _MOST_AMBIGUOUS * len(seen)
    )


def _held_values(sentence: Sentence, held: Sequence[Variable]) -> tuple[frozenset[str | None], ...]:
    columns = (sentence.others[variable.name] for variable in held)
    cue = cue_of(sentence)
    return tuple(frozenset([x] if x is None or isinstance(x, str) else (x[i] for i in cue)) for x in columns)


def _with_drawn_words(
    sentences: Sequence[Sentence], classes: dict[str, Counter[str]], held: Sequence[Variable], score_at: str
) -> list[Sentence] | None:
    """None unless nearly every labelled sentence gets a counterfactual.

    The words come from these sentences alone, since another corpus's may not suit them. They also come from texts with
    the same held values, or a word that carries the gold answer too would change that along with the property.
    """
    if not _suits(sentences, classes):
        return None
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for mention, _ in (each for sentence in sentences for each in _mentions(sentence)):
        spellings[mention.entry][mention.written] += bool(mention.start)  # a first word's capital says nothing
    usual = {key: each.most_common(1)[0][0] for key, each in spellings.items()}
    words: dict[object, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for sentence in sentences:
        for mention, label in _mentions(sentence):
            if len(classes[mention.entry]) == 1:
                words[_held_values(sentence, held)][label].add(usual[mention.entry])
    lists = {key: WordLists({x: sorted(own[x]) for x in sorted(own)}, partnered=False) for key, own in words.items()}

    def changed(sentence: Sentence) -> Sentence:
        mentions = [mention._replace(entry=usual[mention.entry]) for mention, _ in _mentions(sentence)]
        own = lists.get(_held_values(sentence, held))
        return substituted(sentence, mentions, own, score_at) if own else sentence

    made = list(map(changed, sentences))
    enough = _LEAST_CHANGED * sum(bool(cue_of(each)) for each in made)
    return made if sum(bool(each.versions) for each in made) >= enough else None


def from_own_words(corpus: Corpus, score_at: str) -> Corpus:
    """The corpus with counterfactuals, if its evaluation data suits. The training data gets them if it suits too."""
    if corpus.foils_whole or (score_at == ALL and corpus.dev[0].foil) or is_whole_text(corpus.dev):
        return corpus
    train, dev = ([with_answer_marked(each, score_at) for each in split] for split in (corpus.train, corpus.dev))
    classes: dict[str, Counter[str]] = defaultdict(Counter)
    for mention, label in (each for sentence in (*train, *dev) for each in _mentions(sentence)):
        classes[mention.entry][label] += 1
    if (changed := _with_drawn_words(dev, classes, corpus.held, score_at)) is None:
        return corpus
    train = _with_drawn_words(train, classes, corpus.held, score_at) or train
    return replace(corpus, train=train, dev=changed, counterfactuals=AUTO)
