"""Evaluation data for a corpus that has none: a random part of it or, for a small one, all of it."""

import random
from dataclasses import replace

from lightning_amnesic.data.copies import clusters, text_of
from lightning_amnesic.data.groups import groups_and_pairs, groups_of, pairs_of
from lightning_amnesic.data.raw_corpus import RawCorpus, RawSplit
from lightning_amnesic.data.sentence import Corpus
from lightning_amnesic.data.source import LabelOptions, dev_share
from lightning_amnesic.errors import require
from lightning_amnesic.stored.results import Note

FOLDS = 5
MOST_CROSS_FITTED = 2000
"""A corpus of more texts can spare a part, and evaluating them all would cost five times as much."""


def is_small(raw: RawCorpus, fraction: float | None, options: LabelOptions) -> bool:
    """Whether it is one file that is worth cross-fitting, and the user has not said how to split it."""
    unsplit = raw.dev is None and fraction is None and options.dev_property is None
    return unsplit and FOLDS <= len(raw.train.records) <= MOST_CROSS_FITTED


def cross_fitted(corpus: Corpus) -> Corpus:
    message = (
        f"With no dev data, all {len(corpus.train):,} texts are evaluated. They are cut into {FOLDS} folds, and each "
        "fold's edits are fitted on the others."
    )
    note = Note(code="cross-fitted", message=message, count=len(corpus.train))
    return replace(corpus, dev=corpus.train, cross_fitted=True, notes=[*corpus.notes, note])


def with_dev(raw: RawCorpus, seed: int, fraction: float | None, options: LabelOptions) -> RawCorpus:
    """Where there is no evaluation data, set a random share of the texts or groups aside. Labels play no part."""
    fraction = dev_share(fraction, options)
    if raw.dev is not None:
        return raw
    records, where = raw.train.records, raw.train.where
    require(
        len({text_of(record.words) for record in records}) > 1,
        f"{where} has one sentence, not counting copies: too few to split. Add more, or give dev data.",
    )
    groups = groups_and_pairs(raw.train, groups_of([raw.train], options.group)[0], pairs_of([raw.train], options)[0])
    cluster_of = clusters([record.words for record in records], groups)
    distinct = list(dict.fromkeys(cluster_of))
    require(len(distinct) > 1, f"{where} has one group, too few to split. Leave out --data.group.")
    # Only `random()` is promised to give the same numbers in every version of Python.
    generator = random.Random(seed)
    shuffled = sorted(distinct, key=lambda _: generator.random())
    in_dev = set(shuffled[: min(max(1, round(fraction * len(distinct))), len(distinct) - 1)])
    train = [record for record, cluster in zip(records, cluster_of, strict=True) if cluster not in in_dev]
    dev = [record for record, cluster in zip(records, cluster_of, strict=True) if cluster in in_dev]
    message = f"With no dev data, {len(dev):,} of {len(records):,} sentences were set aside at random (seed {seed})."
    return replace(
        raw,
        train=replace(raw.train, records=train),
        dev=RawSplit(where, raw.train.format, dev),
        notes=[*raw.notes, Note(code="dev-split", message=message, count=len(dev))],
    )
