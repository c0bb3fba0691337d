"""The flags that describe the user's own files. Each is honoured or refused, and never ignored."""

from lightning_amnesic.data.readers.grid import NO_HEADER
from lightning_amnesic.data.source import Source
from lightning_amnesic.errors import AmnesicError

_TABLES = ("csv", "excel", "jsonl", "parquet", "dataset")
_HONOURED_BY = {
    "text_column": _TABLES,
    "sentence_column": _TABLES,
    "header": ("csv", "excel"),
    "delimiter": ("csv", "tagged"),
    "sheet": ("excel",),
    "labels": ("text",),
}


def check_honoured(source: Source, train: str | None, dev: str | None, named: str) -> None:
    """`train` and `dev` are the formats that the user's own parts were read as, and `named` the training data's."""
    own = {train, dev} - {None}
    # Where the evaluation data has a flag of its own, the plain one describes the training data alone.
    parts = {
        name: {train} if name == "labels" or getattr(source, f"dev_{name}", None) else own for name in _HONOURED_BY
    }
    parts |= {f"dev_{name}": {dev} for name in ("sheet", "labels")}
    unused = [
        name
        for name, formats in parts.items()
        if getattr(source, name) is not None and not formats & {*_HONOURED_BY[name.removeprefix("dev_")]}
    ]
    unused += ["format"] * (source.format not in (None, *(own or [named])))
    unused += ["encoding"] * (source.encoding is not None and own == {"excel"})
    if not unused:
        return
    flag = f"--data.{unused[0]}"
    if not own:
        raise AmnesicError(f"{flag} describes your own data. Name that in --data.train, or leave the flag out.")
    formats = sorted(filter(None, parts.get(unused[0], own))) or ["a named corpus"]
    where = source.dev if unused[0].startswith("dev_") else source.train or source.dataset or source.dev
    remedy = f" If it is a table, add --data.format csv. {NO_HEADER}" if "columns" in formats else ""
    raise AmnesicError(
        f"{where} is read as {' and '.join(formats)}, which has no use for {flag}. Leave it out.{remedy}"
    )
