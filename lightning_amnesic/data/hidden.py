"""Documents whose words a licence keeps out of the corpus."""

from itertools import groupby

from lightning_amnesic.data.record import Record

# Real text has the odd line of underscores. This many in a row, with no real word among them, is a hidden passage.
_HIDDEN_RUN = 3


def without_hidden(records: list[Record]) -> list[Record]:
    """Leave out hidden documents, and hidden passages in files that do not mark their documents."""
    kept: list[Record] = []
    for _, sentences in groupby(records, key=lambda record: record.document):
        document = list(sentences)
        if all(_is_placeholder(word) for record in document for word in record.words):
            continue
        for hidden, group in groupby(document, key=_has_no_real_word):
            run = list(group)
            if not hidden or sum(_is_placeholder(word) for record in run for word in record.words) < _HIDDEN_RUN:
                kept += run
    return kept


def _is_placeholder(word: str) -> bool:
    return word == "[WORD]" or not word.strip("_")


def _has_no_real_word(record: Record) -> bool:
    words = record.words
    return any(map(_is_placeholder, words)) and all(_is_placeholder(w) or not any(map(str.isalnum, w)) for w in words)
