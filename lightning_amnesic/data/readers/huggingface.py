"""Hugging Face data sets, Parquet files and DataFrames. `datasets` is slow to import, so that waits for its use."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning_amnesic.data.readers import table
from lightning_amnesic.data.readers.list_cells import parse_lists
from lightning_amnesic.data.record import Record, Row, by_name
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.data.values import to_python
from lightning_amnesic.errors import AmnesicError, one_line, require

_BATCH_ROWS = 1000


def is_saved(path: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    single = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    return single or (path / "dataset_dict.json").is_file()


def open_saved(path: Path) -> Any:
    """A `Dataset`, or a mapping from split names to them."""
    import datasets

    try:
        return datasets.load_from_disk(str(path))
    except Exception as error:
        raise AmnesicError(f"{path} is a damaged data set ({one_line(error)}). Save it again.") from error


def open_dataset(name: str, source: Source, cache_dir: Path) -> Any:
    """As `open_saved`, for a hub name or any folder that `datasets` understands."""
    path = Path(name).expanduser()
    require(not path.is_file(), f"{path} is a file. Give it as --data.train, not as --data.dataset.")
    if is_saved(path):
        require(
            not (source.dataset_config or source.dataset_revision),
            f"{path} is a saved data set, with no configurations or revisions. Leave those flags out.",
        )
        return open_saved(path)
    import datasets

    try:
        return datasets.load_dataset(
            str(path) if path.is_dir() else name,
            source.dataset_config,
            revision=source.dataset_revision,
            cache_dir=str(cache_dir / "datasets"),
        )
    # The library reports the network, the hub and each file format with exceptions of their own.
    except Exception as error:
        if "scripts are no longer supported" in str(error):
            remedy = "Its loading script is never run; try --data.dataset_revision refs/convert/parquet."
        else:
            remedy = "Check the name and --data.dataset_config, or give --data.dataset the folder of a local copy."
        raise AmnesicError(f"Cannot load the data set {name!r} ({one_line(error)}). {remedy}") from error


def read_split(dataset: Any, source: Source, where: str) -> Iterator[Record]:
    """`dataset` may also be a DataFrame."""
    if hasattr(type(dataset), "itertuples"):  # of the type, since a DataFrame's columns are attributes too
        return table.records(parse_lists(list(_frame_rows(dataset, where))), source, where)
    # As Arrow batches, so that no image or audio column is decoded.
    batches = dataset.with_format("arrow").iter(_BATCH_ROWS)
    return table.records(parse_lists(list(_arrow_rows(batches, dataset.features, where))), source, where)


def _frame_rows(frame: Any, where: str) -> Iterator[Row]:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    for index, values in zip(frame.index, cells, strict=True):
        yield f"{where}, row {index}", by_name(zip(map(str, frame.columns), map(to_python, values), strict=True))


def read_parquet(file: TextFile, source: Source) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    path = file.path
    try:
        with path.open("rb") as stream:
            parquet = pyarrow.parquet.ParquetFile(stream)
            rows = list(_arrow_rows(parquet.iter_batches(_BATCH_ROWS), _features(parquet.schema_arrow), str(path)))
    except (OSError, ValueError, TypeError, KeyError, OverflowError, pyarrow.ArrowException) as error:
        raise AmnesicError(f"{path} is not a readable Parquet file ({one_line(error)}). Write it again.") from error
    return table.records(parse_lists(rows), source, str(path))


def _features(schema: Any) -> Mapping[str, Any]:
    """`datasets` keeps the names of a ClassLabel in the file's metadata."""
    if b"huggingface" not in (schema.metadata or {}):
        return {}
    import datasets

    return datasets.Features.from_arrow_schema(schema)


def _arrow_rows(batches: Iterable[Any], features: Mapping[str, Any], where: str) -> Iterator[Row]:
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        yield f"{where}, row {number}", _with_class_names(row, features)


def _with_class_names(value: Any, feature: Any) -> Any:
    """The value with each ClassLabel number in it replaced by its name. -1 means no label."""
    if value is None or feature is None:
        return value
    if isinstance(feature, Mapping):
        return {name: _with_class_names(item, feature.get(name)) for name, item in value.items()}
    if hasattr(feature, "names"):
        return None if value < 0 else feature.names[value] if value < len(feature.names) else value
    inner = feature[0] if isinstance(feature, list) else getattr(feature, "feature", None)
    return [_with_class_names(item, inner) for item in value] if inner is not None else value
