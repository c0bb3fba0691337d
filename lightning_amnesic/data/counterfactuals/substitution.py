"""Counterfactuals that put in a word of another class, and keep the text's case and spacing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from lightning_amnesic.data.counterfactuals.versions import relabelled, value_of, version_of, with_versions
from lightning_amnesic.data.rewording import reworded
from lightning_amnesic.data.sentence import Sentence, Version

# Each counterfactual costs a pass for every site, and one in each of four classes already covers many of them.
_MOST_CLASSES = 4


class Mention(NamedTuple):
    """The words from `start` to `stop` are a list's `entry`, as `written`, between any marks `before` and `after`."""

    start: int
    stop: int
    entry: str
    written: str
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class WordLists:
    """Each class's words. If they are `partnered`, those at one place stand for each other, and "" is a gap."""

    words: Mapping[str, Sequence[str]]
    partnered: bool

    @property
    def draws(self) -> bool:
        """Whether some word has no partner, so that one is drawn at random."""
        return not self.partnered or len({tuple(map(bool, each)) for each in self.words.values()}) > 1

    def partner(self, entry: str, own: str, other: str) -> str:
        place = self.words[own].index(entry) if self.partnered and own != other else len(self.words[other])
        return self.words[other][place] if place < len(self.words[other]) else ""

    def drawn(self, entry: str, value: str, taken: set[str], random: Random) -> str:
        """As far as the list allows: one that the text lacks, with the entry's number of words and its capital."""
        options = [word for word in self.words[value] if word]
        for suits in (
            lambda word: word not in taken,
            lambda word: word[0].isupper() == entry[0].isupper(),
            lambda word: word.count(" ") == entry.count(" "),
        ):
            options = list(filter(suits, options)) or options
        return options[int(random.random() * len(options))]  # only `random()` is the same in every Python


def in_case_of(mention: Mention, word: str, opens: bool) -> str:
    """`word` as the text would have written it: as it is listed, if the entry is and no sentence `opens` with it."""
    written, entry = mention.written, mention.entry
    if written.isupper() and len(written) > 1 and not entry.isupper():
        return word.upper()
    if written.islower() and not entry.islower():
        return word.lower()
    if " " in written and written.istitle() and not entry.istitle():
        return " ".join(each[0].upper() + each[1:] for each in word.split())
    return word[0].upper() + word[1:] if written[0].isupper() and (entry[0].islower() or opens) else word


def substituted(sentence: Sentence, mentions: Sequence[Mention], lists: WordLists, score_at: str) -> Sentence:
    """The sentence with a version for each other class and, where words are drawn, one for its own as a control.

    The draws depend on the text alone, so every run and every model is asked about the same counterfactuals.
    """
    own, random = value_of(sentence), Random(" ".join(sentence.words))
    if own is None or own not in lists.words or not mentions:
        return sentence

    def version(value: str) -> Version | None:
        chosen, used = dict[str, str](), set[str]()
        for entry in dict.fromkeys(mention.entry for mention in mentions):
            taken = {*chosen.values(), *(mention.entry for mention in mentions)}
            partner = lists.partner(entry, own, value)
            chosen[entry] = partner or lists.drawn(entry, value, taken, random)
            used |= {f"(place {lists.words[own].index(entry)})"} if partner else {entry, chosen[entry]}
        changed: Sentence | None = relabelled(sentence, value)
        for mention in reversed(mentions):
            opens = not mention.start or sentence.words[mention.start - 1].endswith((".", "!", "?"))
            new = mention.before + in_case_of(mention, chosen[mention.entry], opens) + mention.after
            changed = changed and reworded(changed, mention.start, mention.stop, new.split())
        made = version_of(sentence, changed, value, score_at, control=value == own)
        return made and made._replace(words=frozenset(used))

    others = sorted((value for value in lists.words if value != own), key=lambda _: random.random())
    return with_versions(sentence, list(map(version, [*sorted(others[:_MOST_CLASSES]), *[own] * lists.draws])))
