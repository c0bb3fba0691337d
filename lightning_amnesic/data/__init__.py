"""Files and data sets to labelled sentences. Nothing here imports torch."""

from lightning_amnesic.data.inspection import format_inspection, inspect_source
from lightning_amnesic.data.loading import corpus_from_sentences, load_corpus
from lightning_amnesic.data.record import Record
from lightning_amnesic.data.sentence import Corpus, Sentence
from lightning_amnesic.data.source import Source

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
