"""Rows with named columns, from any format: a row for each text, for each word, or for each document."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from lightning_amnesic.data.levels import at_their_level
from lightning_amnesic.data.readers.keys import Row, by_sentence, check_keys
from lightning_amnesic.data.readers.spacing import as_written
from lightning_amnesic.data.readers.trees import parse_columns, plain_word
from lightning_amnesic.data.record import Column, Record, Unusable, bare_key, column_key, listed, shown
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.texts import PAIR, as_text
from lightning_amnesic.data.values import as_column, as_words
from lightning_amnesic.errors import AmnesicError

WORD_COLUMNS = ("word", "token", "form")
_TEXT_COLUMNS = ("text", "sentence")
_LIST_COLUMNS = ("words", "tokens")
_CHAT_COLUMNS = ("messages", "prompt")
_SENTENCE_IDS = re.compile(r"(sentence|sent)[ _.-]?(id|idx|index|no|num|number|nr|#)?|sid")
_DOCUMENT_IDS = ("document_id", "doc_id", "document", "doc")
_LOOKS_LIKE_AN_ID = re.compile(r"\S*|[Ss]entence:? \d+")
_DUPLICATE = Unusable("is there twice. Give each column its own name.")


def text_columns(source: Source) -> Sequence[str]:
    """The names under which to look for the text, best first."""
    usual = (*_CHAT_COLUMNS * source.chat_template, *_LIST_COLUMNS, *WORD_COLUMNS, *_TEXT_COLUMNS)
    return tuple(map(column_key, source.named_texts[:1])) or usual


def no_text_column(where: object, names: Collection[str], source: Source) -> AmnesicError:
    wanted = shown(source.named_texts[0]) if source.text_column else "text, sentence, words, tokens or word"
    return AmnesicError(
        f"{where}: no column named {wanted} holds any text. Name the one that does in --data.text_column; "
        f"there are: {listed(list(names), 20) or 'none'}."
    )


def keyed(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """A row by lower-case column name."""
    row: dict[str, object] = {}
    for name, value in pairs:
        if key := column_key(name):
            row[key] = _DUPLICATE if key in row else value
    return row


def records(rows: Iterable[Row], source: Source, document: str) -> Iterator[Record]:
    table = [sentence for place, row in rows for sentence in _sentence_rows(place, keyed(row.items()), source)]
    if not table:
        return
    names = dict.fromkeys(name for _, row in table for name in row)
    text = find_text_column(table, names, source)
    if text is None:
        raise no_text_column(table[0][0], names, source)
    for place, row in table:
        if text not in row or row[text] is _DUPLICATE:
            raise AmnesicError(f"{place}: the column {shown(text)} is missing or there twice. Give each row one.")
    if not source.text_column:
        _check_one_text(table, names, text)
    if source.named_texts[1:]:
        yield from _row_per_text(*_paired(table, names, text, source), text, document, source)
    elif keys := _sentence_keys(table, names, text, source):
        if not (source.text_column or source.sentence_column):
            _check_are_words(table, text, keys[0])
        yield from _row_per_word(table, names, text, keys, document, source)
    else:
        yield from _row_per_text(table, names, text, document, source)


def _check_one_text(table: Sequence[Row], names: Collection[str], text: str) -> None:
    """Two of the usual names may both hold running text, such as a passage and a sentence of it."""
    for other in (name for name in _TEXT_COLUMNS if name in names and text in (*_LIST_COLUMNS, *_TEXT_COLUMNS)):
        cells = [(own, its) for _, row in table if isinstance(own := row[text], str) and (its := row.get(other))]
        unlike = sum(
            " " in own and not _LOOKS_LIKE_AN_ID.fullmatch(str(its)) and _letters(own) != _letters(str(its))
            for own, its in cells
        )
        if 2 * unlike > len(table):
            raise AmnesicError(
                f"{table[0][0]}: both {shown(text)} and {shown(other)} hold text. Choose with --data.text_column "
                f"{text} or --data.text_column {other}."
            )


def _check_are_words(table: Sequence[Row], text: str, sentence_id: str) -> None:
    """An item's row may have an id, a `form` to test, and a sentence that is far longer than the rows with that id."""
    sizes = Counter(str(row.get(sentence_id)) for _, row in table)
    for other in (*_TEXT_COLUMNS, "sent"):
        longer = sum(len(str(row.get(other)).split()) > 2 * sizes[str(row.get(sentence_id))] for _, row in table)
        if other != text and 2 * longer > len(table):
            raise AmnesicError(
                f"{table[0][0]}: if each row is a text, add --data.text_column {other}. If each is one word of a "
                f"sentence, add --data.text_column {text} --data.sentence_column {sentence_id}."
            )


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _paired(table: Sequence[Row], names: Collection[str], first: str, source: Source) -> tuple[list[Row], list[str]]:
    """The table with both texts of each pair in the column `first`, and the names that are left."""
    second = column_key(source.named_texts[1])
    if second not in names:
        raise no_text_column(table[0][0], names, replace(source, text_column=second))
    pairs = [(at, {**row, first: dict(zip(PAIR, (row[first], row.get(second)), strict=True))}) for at, row in table]
    return list(pairs), [name for name in names if name != second]


def find_text_column(table: Sequence[Row], names: Collection[str], source: Source) -> str | None:
    """The best of the usual names. A column of nothing but numbers, even one named `words`, is a count or an id."""
    present = [name for name in text_columns(source) if name in names]
    worded = (name for name in present if any(not str(row.get(name) or 0).isdecimal() for _, row in table))
    return next(worded, present[0] if present and source.text_column else None)


def find_sentence_column(table: Sequence[Row], names: Collection[str], text: str) -> str | None:
    for name in names:
        candidate = name != text and _SENTENCE_IDS.fullmatch(name)
        if candidate and all(_LOOKS_LIKE_AN_ID.fullmatch(str(row.get(name))) for _, row in table):
            return name
    return None


def has_a_word_in_each_row(table: Sequence[Row], text: str) -> bool:
    """By majority, since a word may hold a space."""
    return 2 * sum(isinstance(cell := row.get(text), str) and " " not in cell for _, row in table) > len(table)


def _sentence_rows(place: str, row: dict[str, object], source: Source) -> Iterator[Row]:
    """The row itself or, if it is a document as in OntoNotes, its sentences."""
    sentences = row.get("sentences")
    if isinstance(sentences, Mapping) and all(isinstance(values, list) for values in sentences.values()):
        if len({len(values) for values in sentences.values()}) > 1:
            raise AmnesicError(f"{place}: the lists under 'sentences' differ in length. Give one entry a sentence.")
        sentences = [dict(zip(sentences, values, strict=True)) for values in zip(*sentences.values(), strict=True)]
    if not isinstance(sentences, list) or not all(isinstance(sentence, Mapping) for sentence in sentences):
        yield place, row
        return
    shared = {name: value for name, value in row.items() if name not in ("sentences", *text_columns(source))}
    for number, sentence in enumerate(sentences, 1):
        yield f"{place}, sentence {number}", shared | keyed(sentence.items())


def _sentence_keys(table: Sequence[Row], names: Collection[str], text: str, source: Source) -> list[str]:
    """The columns that group rows into sentences, or none if each row is a text."""
    where = table[0][0]
    if absent := [name for name in source.sentence_keys if column_key(name) not in names]:
        raise AmnesicError(
            f"{where}: no column is named {shown(absent[0])}. "
            f"Set --data.sentence_column to one of: {listed(list(names), 20)}."
        )
    if source.sentence_keys or any(isinstance(row[text], list) for _, row in table):
        return list(map(column_key, source.sentence_keys))
    found = find_sentence_column(table, names, text)
    if found and has_a_word_in_each_row(table, text):
        ids = [str(row.get(found) or "") for _, row in table]
        if text in WORD_COLUMNS or len(set(ids)) < len(ids):
            return [found]
    if text in WORD_COLUMNS and not source.text_column:
        raise AmnesicError(
            f"{where}: nothing says which sentence each {shown(text)} is in. Name that column with "
            "--data.sentence_column or, if each row is a text of its own, name the text with --data.text_column."
        )
    return [found] if found and text in WORD_COLUMNS else []


def _row_per_text(
    table: Sequence[Row], names: Collection[str], text: str, document: str, source: Source
) -> Iterator[Record]:
    found = [as_text("" if row[text] is None else row[text], at, _running_text(row)) for at, row in table]
    texts = [words for words, _ in found]
    asked = bare_key(source.property)
    labels = {
        name: at_their_level([as_column(row.get(name)) for _, row in table], texts, source.level, name == asked)
        for name in names
        if name != text
    }
    for index, (place, row) in enumerate(table):
        words, passages = found[index]
        columns = {name: values[index] for name, values in labels.items()}
        if "parse_tree" in names:
            yield _treebank_record(words, columns, place, document)
        else:
            if "misc" in names and not passages:
                passages = as_written(words, columns["misc"])
            yield Record(words, columns, place, f"{document}{row.get('document_id', '')}", passages=passages)


def _running_text(row: Mapping[str, object]) -> object:
    """A data set may have the text beside its list of words."""
    return next((row[name] for name in _TEXT_COLUMNS if name in row), None)


def _treebank_record(words: list[str], columns: dict[str, Column | Unusable], place: str, document: str) -> Record:
    """An OntoNotes sentence, whose tree is a string beside its words."""
    tree, tags = columns.pop("parse_tree"), columns.get("pos_tags")
    parsed, unparsed = parse_columns(tree if isinstance(tree, str) else "", tags, place)
    return Record([plain_word(word) for word in words], {**columns, **parsed}, place, document, unparsed)


def _row_per_word(
    table: Sequence[Row], names: Collection[str], text: str, keys: Sequence[str], document: str, source: Source
) -> Iterator[Record]:
    """Where most rows hold several words, they are a sentence's regions, and each word has its region's labels."""
    sentences = by_sentence(table, [*keys, *(name for name in _DOCUMENT_IDS if name in names)])
    regions = text not in WORD_COLUMNS and not has_a_word_in_each_row(table, text)
    check_keys(sentences, names, keys, column_key(source.property), regions)
    # One of several keys, such as an item's condition, may well be the property.
    labelled = [name for name in names if name != text and [name] != keys]
    for sentence in sentences:
        first = sentence[0][0]
        if regions:
            sentence = [word for row in sentence for word in _words_of(row, text, source)]
        words = as_words([_word(place, row[text]) for place, row in sentence], first)
        columns = {name: as_column([row.get(name) for _, row in sentence]) for name in labelled}
        passages = as_written(words, columns["misc"]) if "misc" in columns else None
        yield Record(words, columns, first, document, passages=passages)


def _words_of(region: Row, text: str, source: Source) -> Iterator[Row]:
    """A foil stands against the whole region, so only the first word keeps it."""
    (place, row), later = region, {column_key(source.foil): None} if source.foil else {}
    for turn, word in enumerate(as_words(row[text] or "", place)):
        yield place, {**row, text: word, **(later if turn else {})}


def _word(place: str, word: object) -> str:
    if not isinstance(word, str) or not word or "\n" in word:
        raise AmnesicError(
            f"{place}: {shown(word)} is not a word. Give one string on one line, and check the quotation marks."
        )
    return word
