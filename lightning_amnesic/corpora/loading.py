"""From a `Source` to a `Corpus`."""

from pathlib import Path

from lightning_amnesic.corpora.catalog import SAMPLE, corpus_files
from lightning_amnesic.corpora.checks import check_labels
from lightning_amnesic.corpora.hidden import without_hidden
from lightning_amnesic.corpora.properties import find_property
from lightning_amnesic.corpora.readers import read_files
from lightning_amnesic.corpora.sentence import Corpus, Sentence
from lightning_amnesic.corpora.source import Source


def load_corpus(source: Source, *, seed: int, cache_dir: Path, others: bool = False) -> Corpus:
    files = corpus_files(source.corpus, source.root, cache_dir)
    parts = []
    for paths in (files.train, files.dev):
        records = without_hidden(read_files(paths, source))
        label = find_property(source.property, records, source.corpus)
        parts.append([Sentence(record.words, label(record)) for record in records])
    train, dev = parts
    notes = [*files.notes, *check_labels(train, dev, source.corpus)]
    return Corpus(source.corpus, train, dev, notes, source.corpus == SAMPLE)
