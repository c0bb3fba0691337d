"""Files and folders to records."""

from collections.abc import Sequence
from pathlib import Path

from lightning_amnesic.corpora.readers import columns, conllu, trees
from lightning_amnesic.corpora.record import Record
from lightning_amnesic.corpora.source import Source
from lightning_amnesic.corpora.textfile import TextFile


def read_files(paths: Sequence[Path], source: Source) -> list[Record]:
    readers = {".conllu": conllu.read, ".iob2": columns.read, ".ptb": trees.read}
    return conllu.with_entities([r for path in paths for r in readers[path.suffix](TextFile(path), source)])
