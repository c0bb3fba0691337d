"""A text on each line and no labels, for use with a labelling function."""

from collections.abc import Iterator

from lightning_amnesic.corpora.record import Record
from lightning_amnesic.corpora.source import Source
from lightning_amnesic.corpora.textfile import TextFile
from lightning_amnesic.corpora.texts import as_text


def read(file: TextFile, source: Source) -> Iterator[Record]:
    for number, line in file.lines():
        words, passages = as_text(line, file.place(number))
        if words:
            yield Record(words, {}, file.place(number), str(file.path), passages=passages)
