"""A corpus as it was read: records with all their columns, before a property is chosen."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from xxhash import xxh3_64

from lightning_amnesic.data.record import Record
from lightning_amnesic.errors import require
from lightning_amnesic.stored.results import Note

# Real text has the odd line of underscores. This many placeholders with no real word among them are a hidden passage.
_MIN_HIDDEN_WORDS = 3


@dataclass(frozen=True)
class RawSplit:
    """The training or the evaluation data.

    `where` names it in messages. `empty` and `hidden` count the sentences that were left out for having no words, or
    only placeholders for them.
    """

    where: str
    format: str
    records: Sequence[Record]
    notes: Sequence[Note] = ()
    empty: int = 0
    hidden: int = 0


@dataclass(frozen=True)
class RawCorpus:
    name: str
    train: RawSplit
    dev: RawSplit | None
    notes: Sequence[Note] = ()
    demonstration: bool = False

    @property
    def splits(self) -> list[RawSplit]:
        return [self.train] if self.dev is None else [self.train, self.dev]

    @property
    def records(self) -> list[Record]:
        """Those of all splits, with the training split's first."""
        return [record for split in self.splits for record in split.records]

    def digest(self) -> str:
        """A hash of every word and column, which does not depend on the files' names or encoding.

        A study's folder stores it, and does not resume if it changes.
        """
        digest = xxh3_64()
        for split in self.splits:
            documents: dict[str, int] = {}
            for record in split.records:
                document = documents.setdefault(record.document, len(documents))
                passages = [(each.text, each.role, *filter(None, [each.extra])) for each in record.passages or ()]
                digest.update(json.dumps([record.words, record.columns, passages, document], default=str).encode())
            digest.update(b"end")
        return digest.hexdigest()


def make_split(where: str, format: str, records: Sequence[Record], notes: Sequence[Note] = ()) -> RawSplit:
    """A split of the records that have words to read."""
    with_words = [record for record in records if record.words]
    require(with_words, f"{where} is empty: it holds no sentences. Give data with sentences in it.")
    visible = _without_hidden(with_words)
    require(visible, f"{where}: all words are hidden (underscores or [WORD]). Restore the text as its publisher says.")
    return RawSplit(where, format, visible, notes, len(records) - len(with_words), len(with_words) - len(visible))


def _without_hidden(records: list[Record]) -> list[Record]:
    """Some corpora put placeholders for text that they may not publish. Leave out such documents and passages."""
    kept: list[Record] = []
    for _, sentences in groupby(records, key=lambda record: record.document):
        document = list(sentences)
        if all(_is_placeholder(word) for record in document for word in record.words):
            continue
        for hidden, group in groupby(document, key=_has_no_real_word):
            run = list(group)
            if not hidden or sum(_is_placeholder(word) for record in run for word in record.words) < _MIN_HIDDEN_WORDS:
                kept += run
    return kept


def _is_placeholder(word: str) -> bool:
    return word == "[WORD]" or not word.strip("_")


def _has_no_real_word(record: Record) -> bool:
    words = record.words
    return any(map(_is_placeholder, words)) and all(_is_placeholder(w) or not any(map(str.isalnum, w)) for w in words)
