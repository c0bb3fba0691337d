"""The flags that describe the user's own files. Each is honoured or refused, and never ignored."""

from collections.abc import Collection

from lightning_amnesic.corpora.readers.grid import NO_HEADER
from lightning_amnesic.corpora.source import Source
from lightning_amnesic.errors import AmnesicError

_TABLES = ("csv", "excel", "jsonl", "parquet", "dataset")
_HONOURED_BY = {
    "text_column": _TABLES,
    "sentence_column": _TABLES,
    "header": ("csv", "excel"),
    "delimiter": ("csv", "tagged"),
    "sheet": ("excel",),
    "dev_sheet": ("excel",),
    "labels": ("text",),
    "dev_labels": ("text",),
}


def check_honoured(source: Source, own: Collection[str], named: Collection[str]) -> None:
    """`own` are the formats that the user's parts of the data were read as, and `named` those of a named corpus."""
    unused = [name for name, by in _HONOURED_BY.items() if getattr(source, name) is not None and not {*own} & {*by}]
    unused += ["format"] * (source.format not in (None, *own, *named))
    if not unused:
        return
    flag = f"--data.{unused[0]}"
    if not own:
        raise AmnesicError(f"{flag} describes your own data. Name that in --data.train, or leave the flag out.")
    remedy = f" If it is a table, add --data.format csv. {NO_HEADER}" if "columns" in own else ""
    raise AmnesicError(
        f"{source.train or source.dataset or source.dev} is read as {' and '.join(sorted(own))}, which has no use for "
        f"{flag}. Leave the flag out.{remedy}"
    )
