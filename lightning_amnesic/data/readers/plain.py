"""A text on each line: with no labels, with its labels in a parallel file, or with each word written as word/TAG."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from lightning_amnesic.data.levels import at_their_level
from lightning_amnesic.data.record import Column, Record, Unusable, clean_label, shown
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.tags import kind_of
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.data.texts import as_text
from lightning_amnesic.data.values import as_words
from lightning_amnesic.errors import require

_END_OF_FILE = "\x1a"


def read(file: TextFile, source: Source) -> Iterator[Record]:
    if source.labels:
        yield from _with_labels(file, TextFile(Path(source.labels).expanduser(), source.encoding), source)
        return
    for number, line in file.lines():
        words, passages = as_text(line.strip(_END_OF_FILE), file.place(number))
        if words:
            yield Record(words, {}, file.place(number), str(file.path), passages=passages)


def _lines(file: TextFile) -> list[tuple[int, str]]:
    """Less the empty ones at the end."""
    lines = [(number, line.strip(_END_OF_FILE).strip()) for number, line in file.lines()]
    filled = [index for index, (_, line) in enumerate(lines) if line]
    require(filled, f"{file.path} is empty. Give a file with a line for each sentence.")
    return lines[: filled[-1] + 1]


def _with_labels(file: TextFile, labels: TextFile, source: Source) -> Iterator[Record]:
    """Line by line. An empty line in one file alone would shift every later label, and so is refused."""
    texts, places, cells = [], [], list[Column | Unusable]()
    for (number, line), (other, cell) in zip_longest(_lines(file), _lines(labels), fillvalue=(0, "")):
        if bool(line) != bool(cell):
            full, lacking = (file.place(number), labels) if line else (labels.place(other), file)
            require(False, f"{full} has no partner in {lacking.path}. Give both the same lines, with _ for no label.")
        if line:
            texts.append(as_text(line, file.place(number)))
            places.append(f"{file.place(number)} (labels: {labels.place(other)})")
            cells.append(cell)
    found = at_their_level(cells, [words for words, _ in texts], source.level, asked=True)
    names = _names([label for cell in found if isinstance(cell, list) for label in cell])
    for (words, passages), place, column in zip(texts, places, found, strict=True):
        yield Record(words, dict.fromkeys(names, column), place, str(file.path), passages=passages)


def read_tagged(file: TextFile, source: Source) -> Iterator[Record]:
    mark, sentences = source.mark or "/", {}
    for number, line in file.lines():
        if parts := [each.rpartition(mark) for each in as_words(line.strip(_END_OF_FILE), file.place(number))]:
            for word, between, tag in parts:
                if not (word and tag):
                    raise file.error(
                        number,
                        f"{shown(word + between + tag)} is not word{mark}TAG. Tag each word, or name the mark between "
                        "them in --data.delimiter.",
                    )
            sentences[number] = [word for word, _, _ in parts], [tag for _, _, tag in parts]
    names = _names([tag for _, tags in sentences.values() for tag in tags])
    for number, (words, tags) in sentences.items():
        yield Record(words, dict.fromkeys(names, tags), file.place(number), str(file.path))


def _names(labels: Sequence[str | None]) -> list[str]:
    """Such a file does not name its one column."""
    return list(filter(None, ("label", "tag", kind_of(list(filter(None, map(clean_label, labels)))))))
