"""Which of a folder's files to read, and in what order."""

import os
import re
from pathlib import Path

from lightning_amnesic.data.readers.formats import extension, format_by_extension, format_of
from lightning_amnesic.data.record import listed
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.stored.results import Note

_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|copying|changelog|citation|contributing)(\.\w+)?|.*\.md", re.I)


def data_files(folder: Path, source: Source) -> tuple[list[Path], list[Note]]:
    """The corpus files in and below `folder`, and a note on any others."""
    paths = _walk(folder)
    formats = {path: format for path in paths if (format := _format(path, source))}
    if any(extension(path).endswith("gold_conll") for path in formats):
        # OntoNotes ships the same text with a parser's labels, and with its words hidden.
        formats = {path: format for path, format in formats.items() if extension(path).endswith("gold_conll")}
    chosen = [path for path, format in formats.items() if source.format in (None, format)]
    require(chosen, f"{folder} holds no readable corpus file. Give one file, to see what is wrong with it.")
    kinds = sorted({formats[path] for path in chosen})
    require(len(kinds) == 1, f"{folder} mixes formats ({', '.join(kinds)}). Choose one with --data.format.")
    skipped = [path.name for path in sorted(set(paths) - set(chosen))]
    if not skipped:
        return chosen, []
    message = f"Files in {folder.resolve().name} that were not read as part of the corpus: {listed(skipped)}."
    return chosen, [Note(code="files-skipped", message=message, count=len(skipped))]


def _walk(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise AmnesicError(f"{error.filename}: {error.strerror}. Check the folder's permissions.")

    paths = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        # A link back to a folder would read its files twice, or for ever.
        real = os.path.realpath(parent)
        folders[:] = [] if real in visited else sorted(n for n in folders if not n.startswith((".", "__")))
        if real not in visited:
            paths += [
                Path(parent, n) for n in names if not n.startswith((".", "~$")) and not _DOCUMENTATION.fullmatch(n)
            ]
        visited.add(real)
    return sorted(paths, key=lambda path: (_natural_order(path.relative_to(folder).as_posix()), path))


def _natural_order(name: str) -> list[str]:
    """So that part2 comes before part10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _format(path: Path, source: Source) -> str | None:
    """None for a file that is no part of the corpus."""
    if path.is_file() and not path.stat().st_size:
        return None
    if format := format_by_extension(path):
        return format
    if not path.is_file():
        return None
    if source.format and extension(path) in ("", "txt", "tsv", "conll", "json", "pos"):
        return source.format
    try:
        return format_of(TextFile(path, source.encoding), source)
    except AmnesicError:
        # Such a file is surely data, so it must not be skipped.
        if extension(path) in ("tsv", "conll"):
            raise
        return None
