"""A text on each line: with no labels, with its labels in a parallel file, or with each word written as word/TAG."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from lightning_amnesic.data.readers.list_cells import split_word_labels
from lightning_amnesic.data.record import Column, Record, Unusable, clean_label, shown
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.tags import kind_of
from lightning_amnesic.data.textfile import END_OF_FILE, TextFile
from lightning_amnesic.data.values import as_text, as_words
from lightning_amnesic.errors import AmnesicError, require


def read(file: TextFile, source: Source) -> Iterator[Record]:
    if source.labels:
        yield from _with_labels(file, TextFile(Path(source.labels).expanduser(), source.encoding), source)
        return
    for number, line in file.lines():
        words, passages = as_text(line.strip(END_OF_FILE), file.place(number))
        if words:
            yield Record(words, {}, file.place(number), str(file.path), passages=passages)


def _lines(file: TextFile) -> list[tuple[int, str]]:
    """The numbered lines, without the empty ones at the end."""
    lines = [(number, line.strip(END_OF_FILE).strip()) for number, line in file.lines()]
    filled = [index for index, (_, line) in enumerate(lines) if line]
    require(filled, f"{file.path} is empty. Give a file with a line for each sentence.")
    return lines[: filled[-1] + 1]


def _with_labels(file: TextFile, labels: TextFile, source: Source) -> Iterator[Record]:
    """Line by line. An empty line in one file alone would shift every later label, and so is refused."""
    texts, places, cells = [], [], list[Column | Unusable]()
    for (number, line), (other, cell) in zip_longest(_lines(file), _lines(labels), fillvalue=(0, "")):
        if bool(line) != bool(cell):
            full, lacking = (file.place(number), labels) if line else (labels.place(other), file)
            raise AmnesicError(
                f"{full} has no partner in {lacking.path}. Give both the same lines, with _ for no label."
            )
        if line:
            texts.append(as_text(line, file.place(number)))
            places.append(f"{file.place(number)} (labels: {labels.place(other)})")
            cells.append(cell)
    columns = split_word_labels(cells, [words for words, _ in texts], source.level, is_property=True)
    names = _column_names([label for cell in columns if isinstance(cell, list) for label in cell])
    for (words, passages), place, column in zip(texts, places, columns, strict=True):
        yield Record(words, dict.fromkeys(names, column), place, str(file.path), passages=passages)


def read_tagged(file: TextFile, source: Source) -> Iterator[Record]:
    mark, sentences = source.delimiter_character or "/", {}
    for number, line in file.lines():
        if parts := [each.rpartition(mark) for each in as_words(line.strip(END_OF_FILE), file.place(number))]:
            for word, between, tag in parts:
                if not (word and tag):
                    raise file.error(
                        number,
                        f"{shown(word + between + tag)} is not word{mark}TAG. Tag each word, or name the mark between "
                        "them in --data.delimiter.",
                    )
            sentences[number] = [word for word, _, _ in parts], [tag for _, _, tag in parts]
    names = _column_names([tag for _, tags in sentences.values() for tag in tags])
    for number, (words, tags) in sentences.items():
        yield Record(words, dict.fromkeys(names, tags), file.place(number), str(file.path))


def _column_names(labels: Sequence[str | None]) -> list[str]:
    """The file does not name its one column, so it goes by all the likely names."""
    return list(filter(None, ("label", "tag", kind_of(list(filter(None, map(clean_label, labels)))))))
