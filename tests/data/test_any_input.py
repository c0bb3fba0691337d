"""Seeded property-based tests: any bytes give sentences or a clear error, and no label ever shifts."""

import csv
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lightning_amnesic.data import Source, format_inspection, inspect_source, load_corpus
from lightning_amnesic.errors import AmnesicError

quick = settings(derandomize=True, database=None, deadline=None, max_examples=25)

PIECES = [*"\t\n ()\"',;#_*[]{}:-|\\01", "\n\n", "null", "text", "B-X", "\ufeff", "\u2028", "\0", "²"]
splices = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 8), st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=4)),
    min_size=1,
    max_size=4,
)
# Brackets and backslashes are escapes in trees, and a space at a word's edge is padding.
words = st.text(st.characters(codec="utf-8", categories="LMNPS", exclude_characters="()\\/_-"), min_size=1, max_size=6)
sentences = st.lists(
    st.lists(st.tuples(words, st.sampled_from(["NN", "VB", "DT"])), min_size=1, max_size=4), max_size=3
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("any-input")


def inspect(folder, name, content, **flags):
    (folder / name).write_bytes(content)
    return inspect_source(Source(train=str(folder / name), property="f-pos", **flags), cache_dir=folder)


def check_sentences_or_error(folder, name, content, **flags):
    try:
        summary = inspect(folder, name, content, **flags)
    except AmnesicError as error:
        message = str(error)
    else:
        assert 0 < sum(summary["labels"].values()) <= summary["words"]
        assert json.dumps(summary, ensure_ascii=False).encode()
        message = format_inspection(summary).replace("\n", " ")
    assert message.isprintable()
    assert name in message


@quick
@given(content=st.binary(max_size=40) | st.lists(st.sampled_from(PIECES)).map(lambda parts: "".join(parts).encode()))
def test_any_bytes(form, folder, content):
    check_sentences_or_error(folder, "detected", content)
    check_sentences_or_error(folder, "forced", content, format=form.format)


@quick
@given(edits=splices)
def test_any_damage_to_a_good_file(form, tagged, folder, edits):
    content = form.render(tagged).encode()
    for position, removed, inserted in edits:
        start = int(position * len(content))
        content = content[:start] + inserted + content[start + removed :]
    check_sentences_or_error(folder, f"a.{form.extension}", content)


@quick
@given(drawn=sentences)
def test_any_words_keep_their_labels(form, tagged, folder, drawn):
    # The lone quotation mark settles that a tab-separated file without quoting has none.
    written = [*drawn, *tagged, [('"', "``")]]
    summary = inspect(folder, f"a.{form.extension}", form.render(written).encode())
    assert summary["first"] == [[list(pair) for pair in sentence] for sentence in written[:3]]
    assert (summary["sentences"], summary["words"]) == (len(written), sum(map(len, written)))


CSV_WORDS = st.sampled_from([",", ";", '"', '""', "14,500", "a;b", '"so"', "owl", "'"])


@pytest.mark.parametrize("delimiter", ",;")
@given(rows=st.lists(st.tuples(CSV_WORDS, st.sampled_from(["x", "y", ""])), max_size=6))
@example(rows=[(",", ""), ("14,500", ""), ('"', "")])
def test_whatever_the_csv_module_writes_is_read_back(folder, delimiter, rows):
    rows, path = [("owl", "x"), ("ran", "y"), *rows], folder / "words.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("sentence_id", "word", "kind"), *((1, *row) for row in rows)])
    (sentence,) = load_corpus(Source(train=str(path), dev=str(path), property="kind"), seed=0, cache_dir=folder).train
    assert list(zip(sentence.words, sentence.labels, strict=True)) == [(word, kind or None) for word, kind in rows]
