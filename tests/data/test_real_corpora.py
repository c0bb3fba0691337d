"""Known counts of the catalog's corpora."""

from lightning_amnesic.data import Source, load_corpus
from lightning_amnesic.data.checks import count_labels


def read(name, property, root, cache_dir, others=False):
    source = Source(corpus=name, root=str(root), property=property)
    return load_corpus(source, seed=0, cache_dir=cache_dir, others=others)


def size(sentences):
    return len(sentences), sum(len(sentence.words) for sentence in sentences)


def phrase_counts(sentences):
    ends = sum(sentence.others["phrase-end"].count("yes") for sentence in sentences)
    return *size(sentences), count_labels(sentences)["yes"], ends


def test_ewt(real_data, tmp_path):
    corpus = read("ud-english-ewt", "c-pos", real_data, tmp_path)
    assert (size(corpus.train), size(corpus.dev)) == ((12_544, 204_577), (2_001, 25_147))
    assert len(count_labels(corpus.train)) == 12
    assert [note.code for note in corpus.notes] == ["dev-in-train"]


def test_uner(real_data, tmp_path):
    corpus = read("uner-english-ewt", "ner", real_data, tmp_path)
    assert count_labels(corpus.train) == {"O": 23_418, "LOC": 389, "PER": 692, "ORG": 598}
    assert count_labels(corpus.dev) == {"O": 23_653, "LOC": 547, "PER": 539, "ORG": 410}
    assert [note.code for note in corpus.notes] == ["fitted-on-test", "dev-in-train"]


def test_gum(real_data, tmp_path):
    """These include sixteen words that are on the line after their tag, which a plain pattern for leaves misses."""
    corpus = read("gum", "phrase-start", real_data, tmp_path, others=True)
    assert phrase_counts(corpus.train) == (10_224, 177_410, 106_915, 69_861)
    assert phrase_counts(corpus.dev) == (1_575, 28_119, 17_217, 11_066)
    assert [note.code for note in corpus.notes] == ["hidden-words", "dev-in-train"]


def test_conllu_with_long_comments_and_a_hidden_document(real_data, load):
    corpus = load(real_data / "gum" / "dep", "dep", dev=None)
    assert corpus.notes[1].code == "hidden-words"
    assert all(word.strip("_") for sentence in corpus.train for word in sentence.words)
