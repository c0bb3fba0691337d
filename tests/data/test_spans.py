"""Labels as spans of characters."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_amnesic.data import Source, load_corpus

TEXTS = ["Ada Byron left Leeds, twice", "Nobody came", "It rained"]
SPANS = [[(0, 9, "PER"), (15, 20, "LOC")], [], []]
WORDS = ["Ada", "Byron", "left", "Leeds", ",", "twice"]
TYPES = ["PER", "PER", "O", "LOC", "O", "O"]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def objects(spans):
    return [{"start": start, "end": end, "label": label} for start, end, label in spans]


def test_every_reader_gives_each_word_its_spans_label(load_table):
    rows = [{"text": text, "ents": objects(own)} for text, own in zip(TEXTS, SPANS, strict=True)]
    corpus = load_table(rows, "ner:ents")
    first, second, _ = corpus.dev
    assert (first.words, first.labels, first.written()[0].text) == (WORDS, TYPES, TEXTS[0])
    assert second.labels == ["O", "O"]
    assert "words-split" in [note.code for note in corpus.notes]


@pytest.mark.parametrize(
    ("path", "row"),
    [
        ("label", {"label": SPANS[0]}),
        ("label", {"label": [[str(x) for x in span] for span in SPANS[0] * 2]}),
        ("entities", {"entities": [{"start_offset": a, "end_offset": b, "label": c} for a, b, c in SPANS[0]]}),
        ("spans", {"spans": objects(SPANS[0]), "tokens": [{"text": "Ada", "start": 0, "end": 3, "id": 0}]}),
        ("spans", {"spans": {"start": [0, 14], "end": [10, 20], "label": ["PER", "LOC"]}}),
        ("spans", {"spans": objects(SPANS[0]), "tokens": WORDS}),
        (
            "annotations[0].result[].value",
            {
                "annotations": [
                    {
                        "result": [
                            {"value": {"start": a, "end": b, "text": TEXTS[0][a:b], "labels": [c]}}
                            for a, b, c in SPANS[0]
                        ]
                    }
                ]
            },
        ),
    ],
)
def test_the_forms_of_annotation_tools(write, pairs, path, row):
    file = write("a.jsonl", lines({"text": TEXTS[0], **row}))
    assert pairs(file, f"ner:{path}") == [list(zip(WORDS, TYPES, strict=True))]


def test_tuples_as_pandas_writes_them_among_empty_lists(write, labels):
    rows = "".join(f'"{text}","{own}"\n' for text, own in zip(TEXTS, SPANS, strict=True))
    assert labels(write("a.csv", f"text,label\n{rows}"), "ner:label") == [TYPES, ["O", "O"], ["O", "O"]]


def test_spans_as_other_labels_gold_answers_and_positions(write, load):
    row = {"text": TEXTS[0], "kind": SPANS[0], "gold": SPANS[0], "at": [[10, 14]]}
    path = write("a.jsonl", lines(row, {"text": "Never annotated", "kind": None, "at": []}))
    first, second = load(path, "kind", target="gold", edit_at="at", hold=[]).dev
    assert first.labels == ["PER", "PER", None, "LOC", None, None]
    assert first.targets == ["B-PER", "I-PER", "O", "B-LOC", "O", "O"]
    assert first.positions == {"at": [2]}
    assert second.labels == [None, None]


def test_a_script_with_no_spaces_is_cut_at_its_spans(write, pairs):
    path = write("a.jsonl", lines({"text": "我住在北京。", "label": [[3, 5, "LOC"]]}))
    assert pairs(path, "ner:label") == [[("我住在", "O"), ("北京", "LOC"), ("。", "O")]]


@pytest.mark.parametrize(
    ("row", "flags", "expected"),
    [
        ({"label": [[15, 19, "LOC"]]}, {}, "cuts the word 'Leeds,'"),
        ({"label": [[0, 1, "PER"]]}, {}, "cuts the word 'Ada'"),
        ({"text": "Cafe\u0301 Roma", "label": [[0, 4, "ORG"]]}, {}, "cuts the word"),
        ({"label": SPANS[0], "tokens": TEXTS[0].split()}, {}, "cuts the word 'Leeds,'"),
        ({"label": [[0, 9, "PER"], [4, 9, "LOC"]]}, {}, "overlap"),
        ({"label": [[22, 40, "LOC"]]}, {}, "does not fit"),
        ({"label": [[3, 4, "LOC"]]}, {}, "does not fit"),
        ({"label": [[0, 3]]}, {}, "is no span"),
        ({"label": [{"start": 0, "end": 3, "labels": ["PER", "LOC"]}]}, {}, "several labels"),
        ({"label": [{"start": 0, "end": 3, "label": "PER", "text": "Byron"}]}, {}, "says that it is 'Byron'"),
        ({"label": SPANS[0], "at": 4}, {"edit_at": "at"}, "what the indices in 'at' count"),
        ({"label": SPANS[0], "more": "Then what"}, {"text_column": ["text", "more"]}, "need one text"),
    ],
)
def test_a_span_that_could_be_misread_is_refused(write, refusal, row, flags, expected):
    message = refusal(write("a.jsonl", lines({"text": TEXTS[0], **row})), "ner:label", **flags)
    assert "line 1" in message
    assert expected in message


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("spans")


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    parts=st.lists(
        st.tuples(st.sampled_from([" ", "  ", "\n", ", ", " (", "-", "🦉"]), st.text("aé7", min_size=1), st.booleans()),
        max_size=6,
    )
)
def test_every_character_keeps_its_label(folder, parts):
    text, spans, by_character = " Ada met", [[1, 4, "PER"]], ["O"] + ["PER"] * 3 + ["O"] * 4
    for gap, word, is_place in parts:
        text += gap + word
        spans += [[len(text) - len(word), len(text), "LOC"]] * is_place
        by_character += ["O"] * len(gap) + ["LOC" if is_place else "O"] * len(word)
    (path := folder / "a.jsonl").write_text(lines({"text": text, "label": spans[::-1]}))
    (read,) = load_corpus(Source(train=str(path), dev=str(path), property="ner:label"), seed=0, cache_dir=folder).dev
    expected = [pair for pair in zip(text, by_character, strict=True) if not pair[0].isspace()]
    assert [(x, label) for word, label in zip(read.words, read.labels, strict=True) for x in word] == expected
    assert read.written()[0].text == text.strip()
