"""From a `Source` to records: finding the named corpus, the files or the Hugging Face data set that it points to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning_amnesic.data import catalog, sample_items
from lightning_amnesic.data.raw_corpus import RawCorpus, RawSplit, make_split
from lightning_amnesic.data.readers import agreement, huggingface
from lightning_amnesic.data.readers.conllu import with_entities
from lightning_amnesic.data.readers.flags import check_flags_are_used
from lightning_amnesic.data.readers.folders import data_files
from lightning_amnesic.data.readers.formats import read_files
from lightning_amnesic.data.record import Record
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.splitting import noting_unused_fraction
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError, require, unknown
from lightning_amnesic.stored.results import Note

_DEV_SPLITS = ("validation", "dev", "valid", "val")
# For each corpus that is generated, a function for its training data and perhaps one for its evaluation data.
_GENERATORS: dict[str, list[Callable[[], Iterator[Record]]]] = {
    catalog.SAMPLE_AGREEMENT: [sample_items.agreement],
    catalog.SAMPLE_PAIRS: [partial(sample_items.agreement_pairs, part) for part in (0, 1)],
    catalog.SAMPLE_GENDER: [sample_items.gendered_nouns, sample_items.pronouns],
    catalog.SAMPLE_OBJECTS: [sample_items.indirect_objects],
    catalog.SAMPLE_MOODS: [partial(sample_items.moods, part) for part in (0, 1)],
    catalog.SAMPLE_PROFILES: [partial(sample_items.profiles, part) for part in (0, 1)],
}


def read_source(source: Source, cache_dir: Path, tables: Mapping[str, Any] | None = None) -> RawCorpus:
    """`tables` may hold a DataFrame or a Dataset under `train` or `dev`. The source's field is then only its name."""
    tables = tables or {}
    if _is_one_file(source):
        source = replace(source.for_dev_file(), dev=None, dev_labels=None, dev_sheet=None, dev_rows=None)
    train_path = _existing_path(source.train) if source.train and "train" not in tables else None
    dev = dev_corpus = None
    if "dev" in tables:
        dev = _dataset_dev_split(str(source.dev), tables["dev"], replace(source, rows=source.dev_rows or source.rows))
    elif source.dev and catalog.is_named(source.dev) and not Path(source.dev).exists():
        dev_corpus = _named_corpus(source.dev, source.root, cache_dir)
        dev = dev_corpus.splits[-1]
    elif source.dev and huggingface.is_saved(dev_path := _existing_path(source.dev)):
        dev = _dataset_dev_split(str(dev_path), huggingface.open_saved(dev_path), source.for_dev_file())
    elif source.dev:
        dev = _file_split(dev_path, source.for_dev_file())
    if "train" in tables:
        raw = _dataset_corpus(str(source.train), str(source.train), tables["train"], dev, source)
    else:
        raw = _with_train(train_path, dev, source, cache_dir)
    check_flags_are_used(source, raw.train.format, dev.format if dev and not dev_corpus else None)
    raw = noting_unused_fraction(raw, source.dev_fraction)
    if dev_corpus:
        notes, demonstration = [*raw.notes, *dev_corpus.notes], raw.demonstration or dev_corpus.demonstration
        return replace(raw, name=f"{raw.name} + {dev_corpus.name}", notes=notes, demonstration=demonstration)
    if source.dev and not (source.train or source.dataset):
        return replace(raw, name=f"{raw.name} + {_base_name(Path(source.dev))}")
    return raw


def _is_one_file(source: Source) -> bool:
    """Texts with their own counterfactuals need no other corpus to fit on, and least of all the default one."""
    has_train = source.train or source.dataset or source.dev_property or source.corpus != catalog.SAMPLE
    has_file = source.dev and not catalog.is_named(source.dev)
    return bool(source.label_options().counterfactuals and has_file and not has_train)


def _with_train(path: Path | None, dev: RawSplit | None, source: Source, cache_dir: Path) -> RawCorpus:
    """Read the training data. If `dev` is None, its own evaluation split is used, where it has one."""
    if source.dataset:
        dataset = huggingface.open_dataset(source.dataset, source, cache_dir)
        folder = Path(source.dataset).expanduser()
        name = _base_name(folder) if folder.is_dir() else source.dataset
        return _dataset_corpus(name, source.dataset, dataset, dev, source)
    if path and huggingface.is_saved(path):
        return _dataset_corpus(_base_name(path), str(path), huggingface.open_saved(path), dev, source)
    if path:
        _refuse_split_flags(str(path), source)
        return RawCorpus(_base_name(path), _file_split(path, source), dev)
    raw = _named_corpus(source.corpus, source.root, cache_dir)
    return replace(raw, dev=dev or raw.dev)


def _named_corpus(name: str, root: str | None, cache_dir: Path) -> RawCorpus:
    notes: Sequence[Note] = ()
    splits: list[tuple[str, list[Record]]]
    if name in _GENERATORS:
        splits = [("built-in", list(generate())) for generate in _GENERATORS[name]]
    else:
        files = catalog.corpus_files(name, root, cache_dir)
        notes = files.notes
        if name == catalog.AGREEMENT:
            splits = [("csv", list(agreement.read(TextFile(files.train[0]))))]
        else:
            # A fresh `Source`, because the user's flags describe their own files and not these.
            source = Source(text_column="sentence_good" if name.startswith(catalog.BLIMP) else None)
            splits = [read_files(paths, source) for paths in (files.train, files.dev) if paths]
    dev = make_split(f"the dev part of {name}", *splits[1]) if splits[1:] else None
    return RawCorpus(name, make_split(name, *splits[0]), dev, notes, demonstration=name in catalog.BUILT_IN)


def _existing_path(name: str) -> Path:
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


def _file_split(path: Path, source: Source) -> RawSplit:
    require(not (source.labels and path.is_dir()), f"{path} is a folder. A file of labels goes with one file of texts.")
    paths, notes = data_files(path, source) if path.is_dir() else ([path], [])
    return make_split(str(path), *read_files(paths, source), notes)


def _dataset_corpus(name: str, where: str, dataset: Any, dev: RawSplit | None, source: Source) -> RawCorpus:
    """`dataset` is a DataFrame, a Dataset, or a mapping from the names of splits to them."""
    if not isinstance(dataset, Mapping):
        _refuse_split_flags(where, source)
        return RawCorpus(name, _dataset_split(where, dataset, source), dev)

    def read(split: str) -> RawSplit:
        if split not in dataset:
            raise AmnesicError(f"{where}: {unknown('split', split, map(str, dataset))}")
        return _dataset_split(f"{where}, split {split}", dataset[split], source)

    dev_split = source.dev_split or _default_dev_split(dataset, other_than=source.train_split)
    return RawCorpus(name, read(source.train_split), dev or (read(dev_split) if dev_split else None))


def _dataset_dev_split(where: str, dataset: Any, source: Source) -> RawSplit:
    if not isinstance(dataset, Mapping):
        return _dataset_split(where, dataset, source)
    split = _default_dev_split(dataset)
    require(split, f"{where} has no validation or dev split. Give --data.dev one split of it.")
    return _dataset_split(f"{where}, split {split}", dataset[split], source)


def _default_dev_split(dataset: Mapping[Any, Any], other_than: str = "") -> str | None:
    return next((split for split in _DEV_SPLITS if split in dataset and split != other_than), None)


def _dataset_split(where: str, dataset: Any, source: Source) -> RawSplit:
    return make_split(where, "dataset", with_entities(list(huggingface.read_split(dataset, source, where))))


def _refuse_split_flags(where: str, source: Source) -> None:
    require(
        source.train_split == "train" and not source.dev_split,
        f"{where} has no splits. Leave out --data.train_split and --data.dev_split.",
    )
