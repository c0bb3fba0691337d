"""Columns of positions and foils, in the forms that users save them, and the named items."""

import csv
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_amnesic.data import Sentence, Source, corpus_from_sentences, load_corpus
from lightning_amnesic.errors import AmnesicError
from tests.support import SHARED

ROWS = [
    {"text": "The keys are here", "number": "_ Plur _ _", "verb": 2, "wrong": "is", "bad": "The keys is here"},
    {"text": "A key is here now", "number": "_ Sing _ _ _", "verb": 2, "wrong": "are", "bad": "A key are here now"},
]
CHOICE = {"score_at": "verb", "foil": "wrong"}


@pytest.fixture
def items(tmp_path):
    """Evaluates on `ROWS`, with `changes` to the second, after fitting on the sample's nouns."""

    def load(changes=None, rows=None, suffix="jsonl", **flags):
        rows, path = rows or [ROWS[0], {**ROWS[1], **(changes or {})}], tmp_path / f"items.{suffix}"
        rows = [{key: value for key, value in row.items() if value is not ...} for row in rows]
        with path.open("w", newline="") as file:
            if suffix == "csv":
                csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
            else:
                file.write("\n".join(map(json.dumps, rows)))
        flags = {"property": "number", "corpus": "sample-agreement", **flags}
        return load_corpus(Source(dev=str(path), **flags), seed=0, cache_dir=tmp_path)

    return load


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (2, 2.0),
        ("2", " 2 "),
        ([2], [2]),
        ([False, False, True, False], [False, False, True, False, False]),
        ([0, 0, 1, 0], [0, 0, 1, 0, 0]),
        ("0 0 1 0", "0 0 1 0 0"),
    ],
)
def test_each_spelling_of_a_position(items, first, second, suffix):
    corpus = items(rows=[{**ROWS[0], "verb": first}, {**ROWS[1], "verb": second}], suffix=suffix, **CHOICE)
    assert [(each.positions["verb"], each.foil) for each in corpus.dev] == [([2], ["is"]), ([2], ["are"])]


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=5), min_size=2, max_size=4), st.booleans())
def test_indices_and_booleans_name_the_same_words(masks, as_indices):
    expected = [[i for i, chosen in enumerate(mask) if chosen] for mask in masks]
    sentences = [
        Sentence(["w"] * len(mask), str(i % 2), positions={"here": indices if as_indices else mask})
        for i, (mask, indices) in enumerate(zip(masks, expected, strict=True))
    ]
    corpus = corpus_from_sentences(sentences, sentences, seed=0, edit_at="here")
    assert [each.positions["here"] for each in corpus.dev] == expected


def test_a_table_with_a_row_for_each_word(items):
    rows = [
        {"sent": i, "word": word, "number": label, "verb": j == 2, "wrong": row["wrong"] * (j == 2)}
        for i, row in enumerate(ROWS)
        for j, (word, label) in enumerate(zip(row["text"].split(), row["number"].split(), strict=True))
    ]
    assert items(rows=rows, suffix="csv", **CHOICE).dev == items(**CHOICE).dev


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"verb": 5}, {}, "line 2: 'verb' is 5, past the last of 5 words. Count from 0 to 4"),
        ({"verb": -1}, {}, "line 2: '-1' in 'verb' is no position. Give"),
        ({"verb": 1.5}, {}, "line 2: '1.5' in 'verb' is no position"),
        ({"verb": [2, 2]}, {}, "line 2: 'verb' repeats an index"),
        ({"verb": [True, False]}, {}, "line 2: 5 words but 2 booleans"),
        ({"verb": ...}, {}, "line 2: the column 'verb' is missing or empty. Give"),
        ({"verb": [1, 3]}, {}, "line 2: a foil stands for one word or one run of words"),
        ({"wrong": " "}, {}, "line 2: the foil in 'wrong' is missing or empty. Give"),
        ({}, {"foil": "wrng"}, "line 1: there is no column 'wrng' .* Set --data.foil to one that it has .*'wrong'"),
        ({}, {"edit_at": "subject"}, "line 1: there is no column 'subject' .* or to 'labelled'"),
        ({}, {"score_at": "all"}, "line 1: the foil 'is' would stand against the whole text. Name"),
        ({}, {"foil": "bad"}, "line 1: the foil in 'bad' is like a whole text.* --data.score_at all"),
        (
            {},
            {"dev_property": "wrong", "edit_at": "verb"},
            "has the classes 'are', 'is', and number has 'Plur', 'Sing'",
        ),
        ({}, {"corpus": "sample", "property": "upos"}, "Set --data.dev_property to one it has: 'number'"),
    ],
)
def test_bad_input_names_the_row_and_the_remedy(items, changes, flags, message):
    with pytest.raises(AmnesicError, match=message):
        items(changes, **{**CHOICE, **flags})


def test_an_items_one_label_goes_to_its_edited_word(items):
    rows = [{**row, "number": row["number"].split()[1], "subject": 1} for row in ROWS]
    assert [each.labels for each in items(rows=rows, edit_at="subject", **CHOICE).dev] == [
        each.labels for each in items().dev
    ]
    with pytest.raises(AmnesicError, match=r"line 1: 'number' is one label for the text .* --data\.edit_at"):
        items(rows=rows, **CHOICE)


def test_inspect_shows_evaluation_data_that_has_no_labels(items, amnesic, tmp_path):
    items()
    settings = {"data.dev": tmp_path / "items.jsonl", "data.foil": "bad", "data.edit_at": "all"}
    settings |= {"data.corpus": "sample-agreement", "data.property": "attractors"}
    assert "dev    2 sentences, 9 words" in amnesic("inspect", settings).out


def test_a_treebanks_nouns_then_items_with_other_columns(items):
    nouns = items(corpus="sample", property="feats:Number@NOUN", dev_property="number", **CHOICE)
    tags, numbers = (
        items(corpus="sample", property=name, edit_at="all", foil="bad") for name in ("upos", "feats:Number")
    )
    for ours, tagged, numbered in zip(nouns.train, tags.train, numbers.train, strict=True):
        assert ours.labels == [
            x if tag == "NOUN" else None for tag, x in zip(tagged.labels, numbered.labels, strict=True)
        ]
    assert (nouns.train[0].foil, nouns.dev[0].labels[1], nouns.foils_whole) == (None, "Plur", False)
    assert (tags.dev[0].labels, tags.dev[0].foil, tags.foils_whole) == ([None] * 4, ["The", "keys", "is", "here"], True)


def named(cache, **flags):
    return load_corpus(Source(**flags), seed=0, cache_dir=cache)


def test_the_built_in_items_are_balanced_and_grammatical(tmp_path):
    flags = {"edit_at": "attractor", "property": "number", **CHOICE}
    items = named(tmp_path, corpus="sample-agreement", dev="sample-agreement", **flags).dev
    assert len({tuple(each.words) for each in items}) == 80
    assert set(Counter((each.labels[1], each.words[4].endswith("s")) for each in items).values()) == {20}
    for each in items:
        singular = each.labels[1] == "Sing"
        assert (each.words[1].endswith("s"), each.words[6].endswith("s"), each.foil[0].endswith("s")) == (
            not singular,
            singular,
            not singular,
        )
    gender = named(tmp_path, corpus="sample-gender", property="gender", score_at="pronoun", foil="wrong")
    assert gender.demonstration
    assert not {"he", "she"} & {word for each in gender.train for word in each.words}
    chosen = {(each.words[1], each.words[each.positions["pronoun"][0]], *each.foil) for each in gender.dev}
    assert {("king", "he", "she"), ("queen", "she", "he")} <= chosen
    assert len(chosen) == 40


@pytest.mark.skipif(not SHARED.exists(), reason="the published items are not beside the checkout")
def test_the_published_items(tmp_path):
    train = {"corpus": "sample-agreement", "property": "number"}
    flags = {**train, "edit_at": "subject", **CHOICE}
    ours = named(tmp_path, dev="agreement", root=str(SHARED), **flags)
    assert ours.dev == named(tmp_path, dev=str(SHARED / "agreement" / "items.jsonl"), **flags).dev
    flags = {**train, "foil": "sentence_bad", "edit_at": "all"}
    pairs = named(tmp_path, dev="blimp/anaphor_gender_agreement", root=str(SHARED), **flags)
    assert (len(ours.dev), len(pairs.dev), pairs.foils_whole) == (250, 1000, True)
    assert "other-version" not in [note.code for note in (*ours.notes, *pairs.notes)]
