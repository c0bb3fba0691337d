"""Labelled text, as the rest of the package sees it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lightning_amnesic.data.written import Passage
from lightning_amnesic.stored.results import Association, Note

Labels = Sequence[str | None]


@dataclass(frozen=True)
class Sentence:
    """Words and the property's value for them.

    Attributes:
        words: The text, already split.
        labels: A label or None for each word, or one string for the whole text. Unlabelled words are context only.
        targets: For a classifier, the task's gold answer: one for the text, or one for each word.
        others: Further properties of the words or of the text, which can be held, or audited for damage.
        positions: Words' indices from 0, by the name that `edit_at` or `score_at` gives.
        foil: The wrong alternative to the scored word, or to the whole text.
        place: Where it was read, for messages.
        group: Its document, say. No split, fold or resample cuts a group.
        text: The words as they were written, where that is not with one space between each two.
        passages: Filled in from `text` or from a file. A pair has two, and a chat one for each message.
        counterfactual: The text again, with the property changed.
        pair: Sentences that share a value are versions of one text.
        versions: Its counterfactuals, filled in from either of those or from the `--data` flags.
        generated: Whether it was made for the study, so that its gold answer is another text's.
        answers: If the text is a prompt, the right answer to it and then the wrong ones.
        references: The one text that it is matched with or, for a question and its context, the accepted answers.
        reply: The tokens that the unedited model writes after it, filled in where they are scored.
    """

    words: Sequence[str]
    labels: Labels | str | None
    targets: Labels | str | None = None
    others: Mapping[str, Labels | str | None] = field(default_factory=dict)
    positions: Mapping[str, Sequence[int]] = field(default_factory=dict)
    foil: Sequence[str] | None = None
    place: str = field(default="", compare=False, repr=False)
    group: str | None = None
    text: str | None = None
    passages: Sequence[Passage] | None = field(default=None, compare=False, repr=False)
    counterfactual: str | None = None
    pair: str | None = None
    versions: Sequence["Version"] = field(default=(), compare=False, repr=False)
    generated: bool = field(default=False, compare=False, repr=False)
    answers: Sequence[str] = ()
    references: Sequence[str] = ()
    reply: Sequence[int] = field(default=(), compare=False, repr=False)

    @property
    def is_choice(self) -> bool:
        return self.foil is not None or bool(self.answers)

    def written(self) -> Sequence[Passage]:
        """The text as it was written: one passage, two for a pair, or one for each message of a chat."""
        return self.passages or [Passage(" ".join(self.words).strip(), len(self.words))]

    def word_labels(self) -> Labels:
        """A label for each word; a whole text's label stands for all of them."""
        if self.labels is None or isinstance(self.labels, str):
            return [self.labels] * len(self.words)
        return self.labels


class Version(NamedTuple):
    """A changed text, in which the property has `value`. That is None where the user did not say.

    In a `control`, the words were drawn again from their own class. `unaligned` names the positions that have no
    counterpart in the changed text. `words` are the entries of any word lists that made it, with partners as one.
    """

    sentence: Sentence
    value: str | None
    control: bool = False
    unaligned: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()


class Variable(NamedTuple):
    """A key of `Sentence.others` to hold fixed.

    If it is `needed`, a missing value is unknown. Otherwise having no value is a class, as for a feature such as Tense.
    A classifier's `gold` label is also left free, for comparison. A `scanned` one is another property of a scan, and
    its empty cells are a value of their own.
    """

    name: str
    numeric: bool
    needed: bool
    gold: bool = False
    scanned: bool = False


class Scanned(NamedTuple):
    """One property of a scan, with its own `corpus`.

    Unless it has counterfactuals, that has the sentences of a `frame`, which it shares with others. `twins` are the
    properties that determine it.
    """

    corpus: "Corpus"
    frame: "Corpus | None"
    twins: Sequence[str] = ()


class Scan(NamedTuple):
    """A scan's `properties`, and the reason that each other column was `skipped`."""

    properties: Mapping[str, Scanned]
    skipped: Mapping[str, str]


@dataclass(frozen=True)
class Corpus:
    """Training and evaluation sentences, and what was noticed while reading them.

    Attributes:
        demonstration: Whether a language model wrote some of the data, as it did the built-in sample.
        numeric: Whether each label spells a number.
        foils_whole: Whether each foil replaces its whole text.
        labels_items: Whether each evaluation sentence had one label, which was put on its edited words.
        held: The variables that are controlled for.
        associations: How strongly the property is associated with the gold answer and with other columns.
        advice: Notes that matter only in a study that gives a verdict.
        by: Each evaluation sentence's value of `--data.by`.
        text_columns: Each evaluation sentence's value in each column that labels whole texts and is worth holding.
        digest: A hash of all the data's words and columns, whichever property was chosen.
        counterfactuals: Where the sentences' versions come from, if any has some.
        paired: Whether the training sentences come in pairs, so that directions are fitted within those.
        of_texts: Whether the labels were given for whole texts, wherever they are put later.
        holds_nothing: Whether the user said that nothing needs holding.
        gold_found: Whether a gold answer is held that the user did not name.
        cross_fitted: Whether the training and the evaluation sentences are the same ones.
        constant_within: If there are no groups, a column that should make them.
        few_values: The values of each further column that has few.
        scan: The properties, if it was read for a scan. Its own labels then mean nothing.
    """

    name: str
    train: Sequence[Sentence]
    dev: Sequence[Sentence]
    notes: Sequence[Note] = ()
    demonstration: bool = False
    numeric: bool = False
    foils_whole: bool = False
    labels_items: bool = False
    held: Sequence[Variable] = ()
    associations: Sequence[Association] = ()
    advice: Sequence[Note] = ()
    by: Sequence[str] = ()
    text_columns: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    digest: str | None = None
    counterfactuals: str | None = None
    paired: bool = False
    of_texts: bool = False
    holds_nothing: bool = False
    gold_found: bool = False
    cross_fitted: bool = False
    constant_within: str | None = None
    few_values: Mapping[str, Collection[str]] = field(default_factory=dict)
    scan: Scan | None = None

    def map(self, change: Callable[[Sentence], Sentence]) -> "Corpus":
        """The corpus with a change to every sentence, and to each of its versions."""

        def changed(sentence: Sentence) -> Sentence:
            versions = [each._replace(sentence=change(each.sentence)) for each in sentence.versions]
            return replace(change(sentence), versions=versions) if versions else change(sentence)

        return replace(self, train=list(map(changed, self.train)), dev=list(map(changed, self.dev)))
