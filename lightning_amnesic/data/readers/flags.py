"""The flags that describe the user's own files. Each is honoured or refused, and never ignored."""

from lightning_amnesic.data.readers.header import NO_HEADER
from lightning_amnesic.data.source import Source
from lightning_amnesic.errors import AmnesicError

_TABLES = {"csv", "excel", "jsonl", "parquet", "dataset"}
_FORMATS_THAT_USE = {
    "text_column": _TABLES,
    "sentence_column": _TABLES,
    "rows": _TABLES,
    "header": {"csv", "excel"},
    "delimiter": {"csv", "tagged"},
    "sheet": {"excel"},
    "labels": {"text"},
}


def check_flags_are_used(source: Source, train_format: str, own_dev_format: str | None) -> None:
    """`own_dev_format` is None unless the user gave evaluation data of their own."""
    own_train_format = train_format if source.train or source.dataset else None
    own_formats = {own_train_format, own_dev_format} - {None}
    # Where the evaluation data has a flag of its own, the plain one describes the training data alone.
    formats_by_flag = {
        name: {own_train_format} if name == "labels" or getattr(source, f"dev_{name}", None) else own_formats
        for name in _FORMATS_THAT_USE
    }
    formats_by_flag |= {name: {own_dev_format} for name in ("dev_sheet", "dev_labels", "dev_rows")}
    unused = [
        name
        for name, formats in formats_by_flag.items()
        if getattr(source, name) is not None and not formats & _FORMATS_THAT_USE[name.removeprefix("dev_")]
    ]
    if source.format not in (None, *(own_formats or [train_format])):
        unused.append("format")
    has_text_file = own_formats - {"excel", "parquet", "dataset"} or isinstance(source.substitute, str)
    if source.encoding is not None and not has_text_file:
        unused.append("encoding")
    if not unused:
        return
    flag = f"--data.{unused[0]}"
    if not own_formats:
        raise AmnesicError(f"{flag} describes your own data. Name that in --data.train, or leave the flag out.")
    formats = sorted(filter(None, formats_by_flag.get(unused[0], own_formats))) or ["a named corpus"]
    where = source.dev if unused[0].startswith("dev_") else source.train or source.dataset or source.dev
    remedy = f" If it is a table, add --data.format csv. {NO_HEADER}" if "columns" in formats else ""
    raise AmnesicError(
        f"{where} is read as {' and '.join(formats)}, which has no use for {flag}. Leave it out.{remedy}"
    )
