"""Whatever Python's csv module writes is read back unchanged."""

import csv

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lightning_amnesic.data import Source, load_corpus

WORDS = st.sampled_from([",", ";", '"', '""', "14,500", "a;b", '"so"', "owl", "'"])


@pytest.mark.parametrize("delimiter", ",;")
@given(rows=st.lists(st.tuples(WORDS, st.sampled_from(["x", "y", ""])), max_size=6))
@example(rows=[(",", ""), ("14,500", ""), ('"', "")])
def test_a_row_for_each_word(tmp_path_factory, delimiter, rows):
    rows = [("owl", "x"), ("ran", "y"), *rows]
    path = tmp_path_factory.mktemp("csv") / "words.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("sentence_id", "word", "kind"), *((1, *row) for row in rows)])
    (sentence,) = load_corpus(
        Source(train=str(path), dev=str(path), property="kind"), seed=0, cache_dir=path.parent
    ).train
    assert list(zip(sentence.words, sentence.labels, strict=True)) == [(word, kind or None) for word, kind in rows]
