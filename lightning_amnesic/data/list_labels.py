"""A whole text's label in a list of one, as annotation tools export it."""

from collections.abc import Sequence
from dataclasses import replace

from lightning_amnesic.data.raw_corpus import RawCorpus, RawSplit
from lightning_amnesic.data.record import Record, clean_label, listed, most, plain_key, shown
from lightning_amnesic.data.source import TEXT, LabelOptions
from lightning_amnesic.errors import require


def with_text_labels(raw: RawCorpus, options: LabelOptions, scanned: Sequence[str] = ()) -> RawCorpus:
    """Under `--data.level text`, take the one label out of each list in the columns that the flags name."""
    if options.level != TEXT:
        return raw
    names = (options.property, options.dev_property, options.target, options.by, options.group, options.pair)
    keys = dict.fromkeys(plain_key(name) for name in (*names, *options.hold, *scanned) if name)

    def changed(split: RawSplit) -> RawSplit:
        lists = [key for key in keys if not _labels_words(split, key)]
        return replace(split, records=[_unwrapped(record, lists) for record in split.records])

    return replace(raw, train=changed(raw.train), dev=raw.dev and changed(raw.dev))


def _labels_words(split: RawSplit, key: str) -> bool:
    sizes = [(len(cell), len(x.words)) for x in split.records if isinstance(cell := x.columns.get(key), list | tuple)]
    return any(labels > 1 for labels, _ in sizes) and most(labels == words for labels, words in sizes)


def _unwrapped(record: Record, keys: list[str]) -> Record:
    cells = {}
    for key in keys:
        if isinstance(cell := record.columns.get(key), list | tuple):
            labels = list(dict.fromkeys(filter(None, map(clean_label, cell))))
            require(
                len(labels) < 2,
                f"{record.place}: {shown(key)} has several labels for this text ({listed(labels, 3)}). Keep one, or "
                f"ask whether a text has one of them, with a path such as \"contains({key}, 'LABEL')\".",
            )
            cells[key] = next(iter(labels), None)
    return replace(record, columns={**record.columns, **cells}) if cells else record
