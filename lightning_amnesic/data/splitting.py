"""Evaluation data for a corpus that has none: a random part of it or, for a small one, all of it."""

import random
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from lightning_amnesic.data.copies import clusters, text_of
from lightning_amnesic.data.groups import groups_and_pairs, groups_of, pairs_of
from lightning_amnesic.data.limits import LEAST_SENTENCES
from lightning_amnesic.data.raw_corpus import RawCorpus, RawSplit
from lightning_amnesic.data.sentence import Corpus
from lightning_amnesic.data.source import LabelOptions, dev_share
from lightning_amnesic.errors import require
from lightning_amnesic.stored.results import Note

FOLDS = 5
MOST_CROSS_FITTED = 2000
"""A corpus of more texts can spare a part, and evaluating them all would cost five times as much."""


class StudyNeeds(NamedTuple):
    """What a study means for its data: a classifier's `classes`, whether it has `few_answers`, and whether it `refits`.

    It does so if every edit is quick to fit again, as cross-fitting needs. If it `only_patches`, counterfactuals leave
    nothing to fit. A scan has `properties`, and may be at the output head of a model that `pools`. A model
    that `matches` gives a query and a document one score.
    """

    classes: Collection[str]
    few_answers: bool
    refits: bool
    only_patches: bool = False
    properties: tuple[str, ...] = ()
    pools: bool = False
    matches: bool = False


def _clusters(raw: RawCorpus, options: LabelOptions) -> list[int]:
    groups = groups_and_pairs(raw.train, groups_of([raw.train], options.group)[0], pairs_of([raw.train], options)[0])
    return clusters([record.words for record in raw.train.records], groups)


def is_small(raw: RawCorpus, fraction: float | None, options: LabelOptions, study: Callable[[], StudyNeeds]) -> bool:
    """Whether to cross-fit: where the answers are few and the file is small, or where only that allows a verdict."""
    if raw.dev is not None or fraction is not None or options.dev_property is not None:
        return False
    if options.counterfactuals and study().only_patches and study().few_answers:
        return True
    count = len(set(_clusters(raw, options)))
    needed = LEAST_SENTENCES <= count < LEAST_SENTENCES / dev_share(None, options)
    small = count >= FOLDS and len(raw.train.records) <= MOST_CROSS_FITTED
    return (needed or (small and study().few_answers)) and study().refits


def cross_fitted(corpus: Corpus) -> Corpus:
    message = (
        f"With no --data.dev, all {len(corpus.train):,} texts are evaluated. They are cut into {FOLDS} folds, and each "
        "fold's edits are fitted on the others."
    )
    note = Note(code="cross-fitted", message=message, count=len(corpus.train))
    return replace(corpus, dev=corpus.train, cross_fitted=True, notes=[*corpus.notes, note])


def noting_unused_fraction(raw: RawCorpus, fraction: float | None) -> RawCorpus:
    """The flag cannot be refused, since the configs and checkpoints of earlier releases have it beside dev data."""
    if raw.dev is None or fraction is None:
        return raw
    message = "--data.dev_fraction has no effect, since there is evaluation data already. Leave it out."
    return replace(raw, notes=[*raw.notes, Note(code="dev-fraction-unused", message=message)])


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
    cluster_of = _clusters(raw, options)
    distinct = list(dict.fromkeys(cluster_of))
    require(len(distinct) > 1, f"{where} has one group, too few to split. Leave out --data.group.")
    # Only `random()` is promised to give the same numbers in every version of Python.
    generator = random.Random(seed)
    shuffled = sorted(distinct, key=lambda _: generator.random())
    in_dev = set(shuffled[: min(max(1, round(fraction * len(distinct))), len(distinct) - 1)])
    train = [record for record, cluster in zip(records, cluster_of, strict=True) if cluster not in in_dev]
    dev = [record for record, cluster in zip(records, cluster_of, strict=True) if cluster in in_dev]
    message = f"With no --data.dev, {len(dev):,} of {len(records):,} sentences were set aside at random (seed {seed})."
    return replace(
        raw,
        train=replace(raw.train, records=train),
        dev=RawSplit(where, raw.train.format, dev),
        notes=[*raw.notes, Note(code="dev-split", message=message, count=len(dev))],
    )
