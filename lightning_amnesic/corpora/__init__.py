"""Files and data sets to labelled sentences. Nothing here imports torch."""

from lightning_amnesic.corpora.inspection import format_inspection, inspect_source
from lightning_amnesic.corpora.loading import corpus_from_sentences, load_corpus
from lightning_amnesic.corpora.record import Record
from lightning_amnesic.corpora.sentence import Corpus, Sentence
from lightning_amnesic.corpora.source import Source

__all__ = [
    "Corpus",
    "Record",
    "Sentence",
    "Source",
    "corpus_from_sentences",
    "format_inspection",
    "inspect_source",
    "load_corpus",
]
