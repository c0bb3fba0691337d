"""From a `Source` to records: finding the corpus, files or data set that it names."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from lightning_amnesic.data import catalog, sample_items
from lightning_amnesic.data.file_flags import check_honoured
from lightning_amnesic.data.hidden import without_hidden
from lightning_amnesic.data.readers import agreement, huggingface, read_files
from lightning_amnesic.data.readers.conllu import with_entities
from lightning_amnesic.data.readers.folders import data_files
from lightning_amnesic.data.record import Record
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError, require, unknown
from lightning_amnesic.stored.results import Note

_DEV_SPLITS = ("validation", "dev", "valid", "val")
_WRITTEN = {
    catalog.SAMPLE_AGREEMENT: [sample_items.agreement],
    catalog.SAMPLE_GENDER: [sample_items.gendered_nouns, sample_items.pronouns],
}


@dataclass(frozen=True)
class Section:
    """The training or the evaluation data. `where` names it in errors; `empty` and `hidden` count what is left out."""

    where: str
    format: str
    records: Sequence[Record]
    notes: Sequence[Note] = ()
    empty: int = 0
    hidden: int = 0


@dataclass(frozen=True)
class Data:
    name: str
    train: Section
    dev: Section | None
    notes: Sequence[Note] = ()
    demonstration: bool = False

    def digest(self) -> str:
        """Of every word and column, and of nothing that depends on the files' names or encoding."""
        digest = xxh3_64()
        for part in filter(None, (self.train, self.dev)):
            documents: dict[str, int] = {}
            for record in part.records:
                document = documents.setdefault(record.document, len(documents))
                passages = [(each.text, each.role) for each in record.passages or ()]
                digest.update(json.dumps([record.words, record.columns, passages, document], default=str).encode())
            digest.update(b"end")
        return digest.hexdigest()


def read_source(source: Source, cache_dir: Path, tables: Mapping[str, Any] | None = None) -> Data:
    """`tables` may hold a DataFrame or a Dataset under `train` or `dev`, which the source's field then only names."""
    tables = tables or {}
    train_path = _existing(source.train) if source.train and "train" not in tables else None
    dev = named = None
    if "dev" in tables:
        dev = _dev_of(str(source.dev), tables["dev"], source)
    elif source.dev and catalog.is_named(source.dev) and not Path(source.dev).exists():
        named = _named(source.dev, source.root, cache_dir)
        dev = named.dev or named.train
    elif source.dev:
        dev = _own_part(_existing(source.dev), source.of_dev(), is_dev=True)
    if "train" in tables:
        data = _dataset_data(str(source.train), str(source.train), tables["train"], dev, source)
    else:
        data = _with_train(train_path, dev, source, cache_dir)
    own_train = bool(source.train or source.dataset)
    train = data.train.format
    check_honoured(source, train if own_train else None, dev.format if dev and not named else None, train)
    if named:
        notes, demonstration = [*data.notes, *named.notes], data.demonstration or named.demonstration
        return replace(data, name=f"{data.name} + {named.name}", notes=notes, demonstration=demonstration)
    return replace(data, name=f"{data.name} + {_base_name(Path(source.dev))}") if source.dev and not own_train else data


def _with_train(train_path: Path | None, dev: Section | None, source: Source, cache_dir: Path) -> Data:
    if source.dataset:
        dataset = huggingface.open_dataset(source.dataset, source, cache_dir)
        folder = Path(source.dataset).expanduser()
        name = _base_name(folder) if folder.is_dir() else source.dataset
        return _dataset_data(name, source.dataset, dataset, dev, source)
    if train_path and huggingface.is_saved(train_path):
        return _dataset_data(_base_name(train_path), str(train_path), huggingface.open_saved(train_path), dev, source)
    if train_path:
        _refuse_split_flags(str(train_path), source)
        return Data(_base_name(train_path), _own_part(train_path, source), dev)
    data = _named(source.corpus, source.root, cache_dir)
    return replace(data, dev=dev or data.dev)


def _named(name: str, root: str | None, cache_dir: Path) -> Data:
    """Flags that describe the user's own files do not apply to the catalog's."""
    notes: Sequence[Note] = ()
    parts: list[tuple[str, list[Record]]]
    if name in _WRITTEN:
        parts = [("built-in", list(items())) for items in _WRITTEN[name]]
    else:
        files = catalog.corpus_files(name, root, cache_dir)
        notes, source = files.notes, Source(text_column="sentence_good" if name.startswith(catalog.BLIMP) else None)
        if name == catalog.AGREEMENT:
            parts = [("csv", list(agreement.read(TextFile(files.train[0]))))]
        else:
            parts = [read_files(paths, source) for paths in (files.train, files.dev) if paths]
    dev = usable_part(f"the dev part of {name}", *parts[1]) if parts[1:] else None
    return Data(name, usable_part(name, *parts[0]), dev, notes, demonstration=name in catalog.BUILT_IN)


def usable_part(where: str, format: str, records: Sequence[Record], notes: Sequence[Note] = ()) -> Section:
    """The records less those with no words, or none that we may see."""
    with_words = [record for record in records if record.words]
    require(with_words, f"{where} is empty: it holds no sentences. Give data with sentences in it.")
    visible = without_hidden(with_words)
    require(visible, f"{where}: all words are hidden (underscores or [WORD]). Restore the text as its publisher says.")
    return Section(where, format, visible, notes, len(records) - len(with_words), len(with_words) - len(visible))


def _existing(name: str) -> Path:
    try:
        path = Path(name).expanduser()
        path.stat()
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", error)
        raise AmnesicError(
            f"{name}: {reason}. Check the path; a named corpus goes in --data.corpus, a hub name in --data.dataset."
        ) from error
    require(path.is_file() or path.is_dir(), f"{name} is not a regular file. Save its content to one.")
    return path


def _base_name(path: Path) -> str:
    name = path.name if path.name not in ("", "..") else path.resolve().name
    # A file's name need not be Unicode, and this one goes into results.json.
    return name.encode(errors="replace").decode()


def _own_part(path: Path, source: Source, *, is_dev: bool = False) -> Section:
    if is_dev and huggingface.is_saved(path):
        return _dev_of(str(path), huggingface.open_saved(path), source)
    require(not (source.labels and path.is_dir()), f"{path} is a folder. A file of labels goes with one file of texts.")
    paths, notes = data_files(path, source) if path.is_dir() else ([path], [])
    return usable_part(str(path), *read_files(paths, source), notes)


def _dev_of(where: str, dataset: Any, source: Source) -> Section:
    if not isinstance(dataset, Mapping):
        return _dataset_part(where, dataset, source)
    split = _default_dev_split(dataset)
    require(split, f"{where} has no validation or dev split. Give --data.dev one split of it.")
    return _dataset_part(f"{where}, split {split}", dataset[split], source)


def _dataset_data(name: str, where: str, dataset: Any, dev: Section | None, source: Source) -> Data:
    if not isinstance(dataset, Mapping):
        _refuse_split_flags(where, source)
        return Data(name, _dataset_part(where, dataset, source), dev)

    def part(split: str) -> Section:
        if split not in dataset:
            raise AmnesicError(f"{where}: {unknown('split', split, map(str, dataset))}")
        return _dataset_part(f"{where}, split {split}", dataset[split], source)

    dev_split = source.dev_split or _default_dev_split(dataset, but=source.train_split)
    return Data(name, part(source.train_split), dev or (part(dev_split) if dev_split else None))


def _default_dev_split(dataset: Mapping[Any, Any], but: str = "") -> str | None:
    return next((split for split in _DEV_SPLITS if split in dataset and split != but), None)


def _dataset_part(where: str, dataset: Any, source: Source) -> Section:
    return usable_part(where, "dataset", with_entities(list(huggingface.read_split(dataset, source, where))))


def _refuse_split_flags(where: str, source: Source) -> None:
    require(
        source.train_split == "train" and not source.dev_split,
        f"{where} has no splits. Leave out --data.train_split and --data.dev_split.",
    )
