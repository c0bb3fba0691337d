"""`--data.substitute`: word lists, which label a text's words and make its counterfactuals."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any
from unicodedata import normalize

import regex

from lightning_amnesic.data.counterfactuals.substitution import Mention, WordLists, substituted
from lightning_amnesic.data.counterfactuals.versions import ANSWER
from lightning_amnesic.data.readers import workbook
from lightning_amnesic.data.readers.formats import format_by_extension
from lightning_amnesic.data.record import shown
from lightning_amnesic.data.rewording import reindexed
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.data.textfile import END_OF_FILE, TextFile
from lightning_amnesic.data.written import Span, with_spans
from lightning_amnesic.errors import AmnesicError, one_line, require

_FLAG = "--data.substitute"
_FORM = 'Give each of two or more classes its words, as in "{female: [she, Mary], male: [he, John]}".'
# Scripts that put no space between words have no word's end to look for.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"
_EDGE = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"


def read_lists(given: Mapping[str, Any] | str, encoding: str | None = None) -> WordLists:
    """From a mapping, or from a table with a column for each class."""
    where, columns = (_FLAG, given) if isinstance(given, Mapping) else (given, _table(given, encoding))
    words: dict[str, list[str]] = {}
    for name, entries in columns.items():
        require(
            isinstance(entries, list | tuple) and all(isinstance(entry, str | None) for entry in entries),
            f"{where}: {shown(name)} is not a list of words. {_FORM} Quote words such as no, on or 12.",
        )
        cleaned = [" ".join(normalize("NFC", entry or "").split()) for entry in entries]
        require(any(cleaned), f"{where}: {shown(name)} has no words. {_FORM}")
        words[str(name)] = cleaned[: max(i for i, entry in enumerate(cleaned) if entry) + 1]
    require(len(words) > 1, f"{where} has {len(words)} class{'es' * (not words)}. {_FORM}")
    classes: dict[str, str] = {}
    for name, entry in ((name, entry) for name, entries in words.items() for entry in entries if entry):
        first = classes.setdefault(_key(entry), name)
        require(
            first == name, f"{where}: {shown(entry)} is both {shown(first)} and {shown(name)}. Keep it in one list."
        )
    return WordLists(words, partnered=True)


def _table(name: str, encoding: str | None) -> dict[str, list[str]]:
    path = Path(name).expanduser()
    require(
        path.is_file(), f"{name}: no such file. Give {_FLAG} a table with a column for each class. Or else: {_FORM}"
    )
    file = TextFile(path, encoding)
    grid = workbook.first_sheet(file) if format_by_extension(path) == "excel" else _cells(file)
    rows = [[cell.strip() for cell in row] for row in grid]
    # A title above the header fills one cell.
    top = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > 1), None)
    require(top is not None, f"{name} has fewer than two columns. Give it one for each class, under the class's name.")
    columns: dict[str, list[str]] = {}
    for number, (heading, *entries) in enumerate(zip_longest(*rows[top:], fillvalue=""), 1):
        is_index = all(entry.isdecimal() and int(entry) - i in (0, 1) for i, entry in enumerate(filter(None, entries)))
        require(
            heading not in columns and (heading or is_index),
            f"{name}: column {number} has no name of its own. Put each class's name above its words.",
        )
        filled = list(filter(None, entries))
        require(
            not heading or len(filled) < 3 or (len(set(filled)) > 1 and not is_index),
            f"{name}: {shown(heading)} numbers the rows or repeats one word, but every column is taken for a class. "
            "Remove it.",
        )
        if heading:
            columns[heading] = ["" if entry == "NA" else entry for entry in entries]  # R pads a short list with NA
    return columns


def _cells(file: TextFile) -> list[list[str]]:
    lines = [line.strip(END_OF_FILE) for _, line in file.lines()]
    delimiter = max("\t,;|", key=lambda each: sum(each in line for line in lines))
    try:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise AmnesicError(f"{file.path} cannot be split ({one_line(error)}). Check its quotation marks.") from error


def _key(words: str) -> str:
    return " ".join(normalize("NFC", words).split()).casefold().replace("\u2019", "'")


class Finder:
    """Finds the lists' entries in running text, as whole words.

    An entry in lower case matches in any case. One with a capital, such as Will, matches "will" only in a text that has
    no capitals at all. One in capitals, such as US, matches only those.
    """

    def __init__(self, lists: WordLists) -> None:
        self.lists = lists
        listed = [(name, entry) for name, entries in lists.words.items() for entry in entries if entry]
        self._entries = {_key(entry): (name, entry) for name, entry in reversed(listed)}
        forms = {normalize(form, entry) for _, entry in listed for form in ("NFC", "NFD")}
        options = (regex.escape(form, literal_spaces=True) for form in sorted(forms, key=lambda x: (-len(x), x)))
        spelt = "|".join(options).replace(" ", r"\s+").replace("\u2019", "'").replace("'", "['\u2019]")
        self._pattern = regex.compile(rf"(?V1i){_EDGE}(?:{spelt}){_EDGE}(?!['\u2019]t\b)")  # Don is not in "Don't"

    def _matches(self, text: str) -> Iterator[tuple[Span, str, str]]:
        for match in self._pattern.finditer(text):
            name, entry = self._entries.get(_key(match[0]), ("", ""))
            in_case = entry.islower() or not match[0].islower() or text.islower()
            if entry and (match[0].isupper() if entry.isupper() else in_case):
                yield match.span(), name, entry

    def __call__(self, sentence: Sentence, score_at: str) -> Sentence:
        """The sentence with its listed words labelled, and with its versions. "Mary's" becomes two words."""
        words, passages, first = list[str](), [], 0
        sources, labels, mentions = list[int](), list[str | None](), []
        for passage, spans in with_spans(sentence.words, sentence.written()):
            own = sentence.words[first : first + passage.words]
            # A choice's answer is never changed, and the words of a contraction have no letters of their own.
            fixed = [
                span
                for i, (word, span) in enumerate(zip(own, spans, strict=True), first)
                if i in sentence.positions.get(ANSWER, ()) or passage.text[slice(*span)] != word.strip()
            ]
            matches = [x for x in self._matches(passage.text) if not any(_overlap(x[0], span) for span in fixed)]
            parts = list(_parts(spans, [edge for span, *_ in matches for edge in span]))
            named: list[str | None] = [None] * len(parts)
            for span, name, entry in matches:
                inside = [i for i, (_, part) in enumerate(parts) if _overlap(part, span)]
                named[inside[0] : inside[-1] + 1] = [name] * len(inside)
                at = len(words) + inside[0]
                mentions.append(Mention(at, at + len(inside), entry, passage.text[slice(*span)]))
            words += [own[i] if part == spans[i] else passage.text[slice(*part)] for i, part in parts]
            sources += [first + i for i, _ in parts]
            labels, first = labels + named, first + passage.words
            passages.append(replace(passage, words=len(parts), spans=[part for _, part in parts]))
        if len(words) > len(sentence.words):
            sentence = replace(reindexed(sentence, sources), words=words, passages=passages)
        return substituted(replace(sentence, labels=labels), mentions, self.lists, score_at)


def _overlap(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def _parts(spans: Sequence[Span], cuts: Sequence[int]) -> Iterator[tuple[int, Span]]:
    """Each word's span in parts, with the word's index."""
    for i, (low, high) in enumerate(spans):
        yield from ((i, part) for part in pairwise([low, *sorted({cut for cut in cuts if low < cut < high}), high]))
