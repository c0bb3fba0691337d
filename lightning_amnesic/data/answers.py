"""Answers that stand outside the text: a right one with one or several wrong ones, or a row's options."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import NamedTuple

from lightning_amnesic.data.matching import with_gold_span
from lightning_amnesic.data.raw_corpus import RawSplit
from lightning_amnesic.data.record import (
    RAW,
    Record,
    Unusable,
    fields_of,
    is_raw,
    listed,
    most,
    plain_key,
    shown,
    unusable,
)
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.data.written import ASSISTANT
from lightning_amnesic.errors import AmnesicError, require

MOST_OPTIONS = 64
GAP = "(gap)"
"""The column in which a reader keeps the spacing that ended a prompt."""

_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")


class AnswerColumns(NamedTuple):
    """The columns of `--data.answer`, and of any `--data.foil` or `--data.options`.

    With neither, the column holds references, and `flag` says which one named it.
    """

    answer: str
    foils: Sequence[str] = ()
    options: Sequence[str] = ()
    flag: str = "answer"

    @property
    def flags(self) -> dict[str, str]:
        """The flag that names each column, by its key."""
        named = {**dict.fromkeys(self.foils, "foil"), **dict.fromkeys(self.options, "options"), self.answer: self.flag}
        return {plain_key(name): flag for name, flag in named.items()}


def with_answers(
    sentences: Sequence[Sentence], split: RawSplit, columns: AnswerColumns | None, required: bool
) -> list[Sentence]:
    """The sentences of `split` with their `answers`. One that lacks the columns is left as it is, unless `required`."""
    records = split.records
    present = list(dict.fromkeys(name for record in records for name in record.columns if name != GAP))
    if columns is None:
        return list(sentences)
    for name, flag in columns.flags.items():
        if name not in present:
            require(
                not required,
                f"{records[0].place}: there is no column {shown(name)} here or elsewhere in {split.where}. Set "
                f"--data.{flag} to one that it has ({listed([*present, *fields_of(records)], 30) or 'none'}).",
            )
            return list(sentences)
    if not (columns.foils or columns.options):
        return [_with_references(each, record, columns) for each, record in zip(sentences, records, strict=True)]
    answers = _from_options(records, columns) if columns.options else _from_foils(records, columns)
    return [
        replace(x, answers=_checked(own, record)) for x, own, record in zip(sentences, answers, records, strict=True)
    ]


def _with_references(sentence: Sentence, record: Record, columns: AnswerColumns) -> Sentence:
    texts = list(dict.fromkeys(filter(None, map(str.strip, _texts(record, columns.answer)))))
    require(texts, f"{record.place}: {shown(columns.answer)} is empty. Fill it in, or leave the row out.")
    if columns.flag == "answer":
        return with_gold_span(replace(sentence, references=texts), record, columns.answer)
    require(not texts[1:], f"{record.place}: {shown(columns.answer)} has several texts. Give each a row of its own.")
    require(len(sentence.written()) == 1, f"With --data.{columns.flag}, name only one column in --data.text_column.")
    return replace(sentence, references=texts)


def _texts(record: Record, name: str) -> list[str]:
    """A cell's one text or several, as they are. An empty one is an empty string."""
    cell = record.columns.get(plain_key(name))
    if isinstance(cell, Unusable):
        raise unusable(record, name, cell)
    return [text or "" for text in ([cell] if cell is None or isinstance(cell, str) else cell)]


def _answer(record: Record, name: str) -> str:
    texts = _texts(record, name)
    require(
        len(texts) == 1 and texts[0].strip(),
        f"{record.place}: {shown(name)} has {'several answers' if texts[1:] else 'no answer'}. Give each row one "
        "right answer, or leave the row out.",
    )
    return texts[0]


def _from_foils(records: Sequence[Record], columns: AnswerColumns) -> list[list[str]]:
    answers = [[_answer(record, columns.answer)] for record in records]
    rights = [";" in own[0] for own in answers]
    for name in columns.foils:
        has_lists = any(isinstance(record.columns.get(plain_key(name)), list) for record in records)
        cells = [_texts(record, name) for record in records]
        if not (has_lists or is_raw(name)) and _parts_at_semicolons(records, name, cells, rights):
            cells = [[part.strip() for part in cell.split(";")] for (cell,) in cells]
        answers = [[*own, *wrong] for own, wrong in zip(answers, cells, strict=True)]
    return answers


def _parts_at_semicolons(records: Sequence[Record], name: str, cells: list[list[str]], rights: list[bool]) -> bool:
    """A semicolon parts wrong answers where most of their cells have one, and most right answers have none."""
    having = [record for record, (cell,) in zip(records, cells, strict=True) if ";" in cell]
    if 2 * len(having) > len(records) and not most(rights):
        return True
    if having and not any(rights):
        raise AmnesicError(
            f"{having[0].place}: the semicolon in {shown(name)} could part two wrong answers, or belong to one. If "
            f'each cell is one answer, give --data.foil "{RAW}{name}". If not, write the cells as lists: ["a", "b"].'
        )
    return False


def _from_options(records: Sequence[Record], columns: AnswerColumns) -> list[list[str]]:
    options = [[text for name in columns.options for text in _texts(record, name)] for record in records]
    rights = _right_options(records, options, columns)
    return [[own[right], *own[:right], *own[right + 1 :]] for own, right in zip(options, rights, strict=True)]


def _right_options(records: Sequence[Record], options: Sequence[list[str]], columns: AnswerColumns) -> list[int]:
    """By the one way to read the whole column. Some benchmarks mix letters with numbers, so those are one way."""
    keys, names = [_answer(record, columns.answer).strip() for record in records], list(map(plain_key, columns.options))

    def by_text(key: str, own: list[str]) -> int:
        return next((i for i, text in enumerate(own) if text.strip() == key), -1)

    def by_place(key: str, first: int) -> int:
        if key.lower() in names:
            return names.index(key.lower())
        if letter := _LETTER.fullmatch(key):
            return ascii_uppercase.index(letter[1].upper())
        return int(float(key)) - first if re.fullmatch(r"[0-9]{1,3}(\.0)?", key) else -1

    readings = {"its text": list(map(by_text, keys, options))}
    if not is_raw(columns.answer):
        readings |= {f"its place from {first}": [by_place(key, first) for key in keys] for first in (0, 1)}
    misfits = {
        how: [i for i, (at, own) in enumerate(zip(places, options, strict=True)) if not (at >= 0 and any(own[at:][:1]))]
        for how, places in readings.items()
    }
    if not (fitting := {tuple(readings[how]): how for how in readings if not misfits[how]}):
        row = min(misfits.values(), key=len)[0]
        raise AmnesicError(
            f"{records[row].place}: the answer {shown(keys[row])} names none of the options {listed(options[row])}. "
            "Give the right one's index, letter or text, in one way throughout."
        )
    require(
        len(fitting) == 1,
        f"{records[0].place}: {shown(columns.answer)} could name an option by {' or by '.join(fitting.values())}. "
        f'Write letters from A for places, or give --data.answer "{RAW}{columns.answer}" for texts.',
    )
    return list(next(iter(fitting)))


def _checked(answers: Sequence[str], record: Record) -> list[str]:
    """Each answer once, after the spacing that parts it from the prompt. That is one space if neither has any."""
    gap = str(record.columns.get(GAP) or "")
    spaced = (gap + text.rstrip() for text in answers if text.strip())
    right, *wrong = (text if text[0].isspace() else f" {text}" for text in spaced)
    require(wrong, f"{record.place}: there is no wrong answer. Give one or more, or leave the row out.")
    require(len(wrong) < MOST_OPTIONS, f"{record.place}: there are over {MOST_OPTIONS} answers. Give fewer.")
    require(
        not record.passages or record.passages[-1].role != ASSISTANT,
        f"{record.place}: this chat ends with the assistant's message, so no answer can follow. Leave that out.",
    )
    return [right, *dict.fromkeys(wrong)]
