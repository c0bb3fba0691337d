"""Files to records. Each format has a module with a function `read(file, source)`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lightning_amnesic.data.readers import (
    columns,
    conllu,
    delimited,
    huggingface,
    jsonl,
    ontonotes,
    plain,
    trees,
    workbook,
)
from lightning_amnesic.data.readers.detect import detect
from lightning_amnesic.data.record import Record
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile

READERS: dict[str, Callable[[TextFile, Source], Iterator[Record]]] = {
    "conllu": conllu.read,
    "ontonotes": ontonotes.read,
    "trees": trees.read,
    "columns": columns.read,
    "jsonl": jsonl.read,
    "csv": delimited.read,
    "excel": workbook.read,
    "text": plain.read,
    "tagged": plain.read_tagged,
    "parquet": lambda file, source: huggingface.read_parquet(file.path, source),
}


def read_files(paths: Sequence[Path], source: Source) -> tuple[str, list[Record]]:
    """The format of these files, which is one for all, and their records in order."""
    files = [TextFile(path, source.encoding) for path in paths]
    name = source.format or detect(files[0], source)
    return name, conllu.with_entities([record for file in files for record in READERS[name](file, source)])
