"""From the rows of any table to records. A row may be a text, a word, a region of a sentence, or a document."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from lightning_amnesic.data.answers import GAP
from lightning_amnesic.data.paths import keys_in
from lightning_amnesic.data.positions import KEYWORDS
from lightning_amnesic.data.readers.conllu import running_text
from lightning_amnesic.data.readers.inner_rows import rows_at
from lightning_amnesic.data.readers.list_cells import split_word_labels
from lightning_amnesic.data.readers.nested import named_columns, nested_fields, span_cells, with_paths
from lightning_amnesic.data.readers.sentence_ids import by_sentence, check_ids
from lightning_amnesic.data.readers.spans import POSITION_FLAGS, is_span, with_span_labels
from lightning_amnesic.data.readers.trees import parse_columns, plain_word
from lightning_amnesic.data.record import (
    DUPLICATE,
    Column,
    Record,
    Row,
    Unusable,
    by_name,
    column_key,
    listed,
    most,
    plain_key,
    shown,
)
from lightning_amnesic.data.source import AUTO, NONE, Source
from lightning_amnesic.data.values import PAIR, as_column, as_text, as_words
from lightning_amnesic.errors import AmnesicError

WORD_COLUMNS = ("word", "token", "form")
TEXT_COLUMNS = ("text", "sentence")
SENTENCES = "sentences"
_LIST_COLUMNS = ("words", "tokens")
_CHAT_COLUMNS = ("messages", "conversations", "conversation", "chat", "prompt")
_PROMPT_COLUMNS = ("prompt", "question")
_SENTENCE_IDS = re.compile(r"(sentence|sent)[ _.-]?(id|idx|index|no|num|number|nr|#)?|sid")
_DOCUMENT_IDS = ("document_id", "doc_id", "document", "doc")
_BOTH = "(both texts)"
_ROWS_FOR_SUGGESTIONS = 200
_LOOKS_LIKE_AN_ID = re.compile(r"\S*|[Ss]entence:? \d+")


def text_column_names(source: Source) -> Sequence[str]:
    """The names under which to look for the text, best first."""
    usual = (*_CHAT_COLUMNS * source.chat_template, *_LIST_COLUMNS, *WORD_COLUMNS, *TEXT_COLUMNS)
    usual += _PROMPT_COLUMNS if source.answer else _CHAT_COLUMNS
    return tuple(map(column_key, source.text_columns[:1])) or usual


def text_holders(source: Source) -> set[str]:
    """The columns that the text may be in, or that a path to it or to the rows begins with."""
    paths = [source.rows] if source.rows and keys_in(source.rows) else []
    return {*text_column_names(source), *(key for x in (*paths, *source.text_columns[:1]) for key in keys_in(x)[:1])}


def no_text_column(where: object, names: Collection[str], source: Source) -> AmnesicError:
    wanted = shown(source.text_columns[0]) if source.text_column else "text, sentence, words, tokens or word"
    return AmnesicError(
        f"{where}: no column named {wanted} holds any text. Name the one that does in --data.text_column; "
        f"there are: {listed(list(names), 20) or 'none'}."
    )


def records(file_rows: Iterable[Row], source: Source, document: str) -> Iterator[Record]:
    """`document` is the file's name, which stands for the document of sentences that name none."""
    rows: list[Row] = [(place, by_name(row.items())) for place, row in file_rows]
    if rows and source.rows:
        rows = rows_at(rows, source.rows)
    elif all(each.key != "answer" for each in source.named_columns):
        _check_are_accepted(rows)
    # A path through a document's sentences chooses among them, so then each document stays one row.
    if not any(SENTENCES in keys_in(each.path) for each in source.named_columns if each.key != SENTENCES):
        rows = [sentence for place, row in rows for sentence in _sentence_rows(place, row, source)]
    if rows:
        fields = nested_fields(rows[:_ROWS_FOR_SUGGESTIONS])
        for record in _records(with_paths(rows, named_columns(source, rows)), fields, source, document):
            yield replace(record, fields=fields) if fields else record


def _records(rows: Sequence[Row], fields: Sequence[str], source: Source, document: str) -> Iterator[Record]:
    names = dict.fromkeys(name for _, row in rows for name in row)
    text = find_text_column(rows, names, source)
    if text is None:
        raise no_text_column(rows[0][0], [*names, *fields], source)
    for place, row in rows:
        if text not in row or row[text] is DUPLICATE:
            raise AmnesicError(f"{place}: the column {shown(text)} is missing or there twice. Give each row one.")
    if not source.text_column:
        _check_one_text(rows, names, text)
    if source.text_columns[1:]:
        yield from _row_per_text(*_paired(rows, names, text, source), _BOTH, document, source)
    elif id_columns := _id_columns(rows, names, text, source):
        if not (source.text_column or source.sentence_column):
            _check_are_words(rows, text, id_columns[0])
        yield from _row_per_word(rows, names, text, id_columns, document, source)
    else:
        yield from _row_per_text(rows, names, text, document, source)


def _check_are_accepted(rows: Sequence[Row]) -> None:
    """Prodigy exports every label that it proposed, and only `answer` says whether that was right."""
    for place, row in rows:
        if "_task_hash" in row and row.get("answer") in ("reject", "ignore"):
            raise AmnesicError(
                f"{place}: the answer is {shown(row['answer'])}, so this row's labels were not accepted. To leave "
                """such rows out, add --data.rows "[@][?answer=='accept']". To keep them, add --data.rows @."""
            )


def _check_one_text(rows: Sequence[Row], names: Collection[str], text: str) -> None:
    """Refuse to choose between two columns of different running text, such as a passage and a sentence of it."""
    for other in (name for name in TEXT_COLUMNS if name in names and text in (*_LIST_COLUMNS, *TEXT_COLUMNS)):
        cells = [(own, its) for _, row in rows if isinstance(own := row[text], str) and (its := row.get(other))]
        unlike = sum(
            " " in own and not _LOOKS_LIKE_AN_ID.fullmatch(str(its)) and _letters(own) != _letters(str(its))
            for own, its in cells
        )
        if 2 * unlike > len(rows):
            raise AmnesicError(
                f"{rows[0][0]}: both {shown(text)} and {shown(other)} hold text. Choose with --data.text_column "
                f"{text} or --data.text_column {other}."
            )


def _check_are_words(rows: Sequence[Row], text: str, sentence_id: str) -> None:
    """Refuse rows that may be test items and not words: each has an id, a `form` to test, and a whole sentence."""
    sizes = Counter(str(row.get(sentence_id)) for _, row in rows)
    for other in (*TEXT_COLUMNS, "sent"):
        is_longer = most(len(str(row.get(other)).split()) > 2 * sizes[str(row.get(sentence_id))] for _, row in rows)
        if other != text and is_longer:
            raise AmnesicError(
                f"{rows[0][0]}: if each row is a text, add --data.text_column {other}. If each is one word of a "
                f"sentence, add --data.text_column {text} --data.sentence_column {sentence_id}."
            )


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _paired(rows: Sequence[Row], names: Collection[str], first: str, source: Source) -> tuple[list[Row], list[str]]:
    """The rows with both texts of each pair in the column `_BOTH`, and the names that are left."""
    second = column_key(source.text_columns[1])
    if second not in names:
        raise no_text_column(rows[0][0], names, replace(source, text_column=second))
    pairs = [(at, {**row, _BOTH: dict(zip(PAIR, (row[first], row.get(second)), strict=True))}) for at, row in rows]
    return list(pairs), [name for name in names if name not in (first, second) or name in _with_another_use(source)]


def _with_another_use(source: Source) -> set[str]:
    """A text of a pair may also say which rows belong together, as a premise does, or which words are meant."""
    named = {each.key for each in source.named_columns if each.flag in ("group", "pair", *POSITION_FLAGS)}
    return named.difference([AUTO], KEYWORDS).intersection(map(column_key, source.text_columns))


def find_text_column(rows: Sequence[Row], names: Collection[str], source: Source) -> str | None:
    """The best of the usual names. A column of nothing but numbers, even one named `words`, is a count or an id."""
    present = [name for name in text_column_names(source) if name in names and not _are_offsets(rows[0][1].get(name))]
    with_words = (name for name in present if any(not str(row.get(name) or 0).isdecimal() for _, row in rows))
    return next(with_words, present[0] if present and source.text_column else None)


def _are_offsets(cell: object) -> bool:
    """Prodigy and spaCy write `tokens` as spans of the text beside them."""
    return isinstance(cell, list) and bool(cell) and is_span(cell[0])


def find_sentence_column(rows: Sequence[Row], names: Collection[str], text: str) -> str | None:
    for name in names:
        candidate = name != text and _SENTENCE_IDS.fullmatch(name)
        if candidate and all(_LOOKS_LIKE_AN_ID.fullmatch(str(row.get(name))) for _, row in rows):
            return name
    return None


def has_a_word_in_each_row(rows: Sequence[Row], text: str) -> bool:
    """By majority, since a word may hold a space."""
    return most(isinstance(cell := row.get(text), str) and " " not in cell for _, row in rows)


def _sentence_rows(place: str, row: Mapping[str, object], source: Source) -> Iterator[Row]:
    """The row itself or, if it is a document as in OntoNotes, its sentences."""
    sentences = row.get(SENTENCES)
    if isinstance(sentences, Mapping) and all(isinstance(values, list) for values in sentences.values()):
        if len({len(values) for values in sentences.values()}) > 1:
            raise AmnesicError(f"{place}: the lists under 'sentences' differ in length. Give one entry a sentence.")
        sentences = [dict(zip(sentences, values, strict=True)) for values in zip(*sentences.values(), strict=True)]
    if not isinstance(sentences, list) or not all(isinstance(sentence, Mapping) for sentence in sentences):
        yield place, row
        return
    shared = {name: value for name, value in row.items() if name not in (SENTENCES, *text_column_names(source))}
    for number, sentence in enumerate(sentences, 1):
        yield f"{place}, sentence {number}", shared | by_name(sentence.items())


def _id_columns(rows: Sequence[Row], names: Collection[str], text: str, source: Source) -> list[str]:
    """The columns that group rows into sentences, or none if each row is a text."""
    where = rows[0][0]
    if absent := [name for name in source.sentence_columns if column_key(name) not in names]:
        raise AmnesicError(
            f"{where}: no column is named {shown(absent[0])}. "
            f"Set --data.sentence_column to one of: {listed(list(names), 20)}."
        )
    if source.sentence_columns or any(isinstance(row[text], list) for _, row in rows):
        return list(map(column_key, source.sentence_columns))
    id_column = find_sentence_column(rows, names, text)
    if id_column and has_a_word_in_each_row(rows, text):
        ids = [str(row.get(id_column) or "") for _, row in rows]
        if text in WORD_COLUMNS or len(set(ids)) < len(ids):
            return [id_column]
    if text in WORD_COLUMNS and not source.text_column:
        raise AmnesicError(
            f"{where}: nothing says which sentence each {shown(text)} is in. Name that column with "
            "--data.sentence_column or, if each row is a text of its own, name the text with --data.text_column."
        )
    return [id_column] if id_column and text in WORD_COLUMNS else []


def _row_per_text(
    rows: Sequence[Row], names: Collection[str], text: str, document: str, source: Source
) -> Iterator[Record]:
    words_and_passages = [
        as_text("" if row[text] is None else row[text], at, _text_beside_words(row)) for at, row in rows
    ]
    texts = [words for words, _ in words_and_passages]
    property = plain_key(source.property)
    labels = {
        name: split_word_labels([as_column(row.get(name)) for _, row in rows], texts, source.level, name == property)
        for name in names
        if name != text
    }
    # A changed text, a pair's id or an answer is never a label for each word.
    whole = {plain_key(x) for x in (source.counterfactual, source.pair) if x and x not in (AUTO, NONE)}
    for name in whole.union(source.answers.flags if source.answers else (), _with_another_use(source)) & {*labels}:
        labels[name] = [as_column(row.get(name)) for _, row in rows]
    if source.answers and source.answers.flags.keys() <= labels.keys():
        labels[GAP] = [_final_spacing(row[text]) for _, row in rows]
    named = source.named_columns
    spans = span_cells(rows, named)
    for index, (place, row) in enumerate(rows):
        words, passages = words_and_passages[index]
        columns = {name: values[index] for name, values in labels.items()}
        if "parse_tree" in names:
            yield _treebank_record(words, columns, place, document)
        else:
            if "misc" in names and not passages:
                passages = running_text(words, columns["misc"])
            record = Record(words, columns, place, f"{document}{row.get('document_id', '')}", passages=passages)
            cells = {column: own[index] for column, own in spans.items()}
            yield with_span_labels(record, row[text], _text_beside_words(row), cells, named) if cells else record


def _final_spacing(text: object) -> str | None:
    last = text[PAIR[1]] if isinstance(text, Mapping) else text
    return last[len(last.rstrip()) :] or None if isinstance(last, str) else None


def _text_beside_words(row: Mapping[str, object]) -> object:
    """A data set may have the text beside its list of words."""
    return next((row[name] for name in TEXT_COLUMNS if name in row), None)


def _treebank_record(words: list[str], columns: dict[str, Column | Unusable], place: str, document: str) -> Record:
    """An OntoNotes sentence, whose tree is a string beside its words."""
    tree, tags = columns.pop("parse_tree"), columns.get("pos_tags")
    parsed, unparsed = parse_columns(tree if isinstance(tree, str) else "", tags, place)
    return Record([plain_word(word) for word in words], {**columns, **parsed}, place, document, unparsed)


def _row_per_word(
    rows: Sequence[Row], names: Collection[str], text: str, id_columns: Sequence[str], document: str, source: Source
) -> Iterator[Record]:
    """Where most rows hold several words, they are a sentence's regions, and each word has its region's labels."""
    sentences = by_sentence(rows, [*id_columns, *(name for name in _DOCUMENT_IDS if name in names)])
    regions = text not in WORD_COLUMNS and not has_a_word_in_each_row(rows, text)
    check_ids(sentences, names, id_columns, column_key(source.property), regions)
    # One of several id columns, such as an item's condition, may well be the property.
    labelled = [name for name in names if name != text and [name] != id_columns]
    for sentence in sentences:
        first = sentence[0][0]
        if regions:
            sentence = [word for row in sentence for word in _words_of(row, text, source)]
        words = as_words([_word(place, row[text]) for place, row in sentence], first)
        columns = {name: as_column([row.get(name) for _, row in sentence]) for name in labelled}
        passages = running_text(words, columns["misc"]) if "misc" in columns else None
        yield Record(words, columns, first, document, passages=passages)


def _words_of(region: Row, text: str, source: Source) -> Iterator[Row]:
    """A row for each of a region's words. A foil replaces the whole region, so only the first word keeps it."""
    (place, row), later = region, dict.fromkeys(map(column_key, source.foils))
    for turn, word in enumerate(as_words(row[text] or "", place)):
        yield place, {**row, text: word, **(later if turn else {})}


def _word(place: str, word: object) -> str:
    if not isinstance(word, str) or not word or "\n" in word:
        raise AmnesicError(
            f"{place}: {shown(word)} is not a word. Give one string on one line, and check the quotation marks."
        )
    return word
