"""Files and data sets to labelled sentences."""

from lightning_amnesic.corpora.loading import load_corpus
from lightning_amnesic.corpora.record import Record
from lightning_amnesic.corpora.sentence import Corpus, Sentence
from lightning_amnesic.corpora.source import Source

__all__ = ["Corpus", "Record", "Sentence", "Source", "load_corpus"]
