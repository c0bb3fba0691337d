"""Prompts with their answers outside the text, chats in other spellings, and positions that are named by a word."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_amnesic import AmnesicError, Sentence
from lightning_amnesic.data import Source, corpus_from_sentences
from lightning_amnesic.data.labelling import label
from lightning_amnesic.data.reading import read_source

OPTIONS = [["red", "green", "blue"], ["one", "two", "three"], ["up", "down", "left"]]


def read(folder, rows, suffix="jsonl", **flags):
    frame, path = pd.DataFrame(rows), folder / f"rows.{suffix}"
    frame["kind"] = ["ab"[i % 2] for i in range(len(frame))]
    frame.to_csv(path, index=False) if suffix == "csv" else frame.to_json(path, orient="records", lines=True)
    source = Source(train=str(path), property="kind", group=None, **flags)
    return label(read_source(source, folder), source.label_options()).train


def answers(*given, **flags):
    return [each.answers for each in read(*given, **flags)]


def with_keys(keys, options=OPTIONS):
    return [
        {"question": f"Which of {i}?", "choices": own, "key": key}
        for i, (own, key) in enumerate(zip(options, keys, strict=True))
    ]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("keys", [[0, 2, 1], [1, 3, 2], "ACB", ["(a)", "(c)", "(b)"], ["red", "three", "down"], "A3B"])
def test_the_right_option_is_named_by_index_letter_or_text(tmp_path, keys, suffix):
    expected = [[" red", " green", " blue"], [" three", " one", " two"], [" down", " up", " left"]]
    assert answers(tmp_path, with_keys(keys), suffix, options="choices", answer="key") == expected


@given(st.lists(st.tuples(st.integers(2, 6), st.integers(0, 5)), min_size=2, max_size=6))
def test_options_in_columns_may_be_fewer_in_some_rows(tmp_path_factory, shapes):
    names, rights = [f"o{i}" for i in range(max(size for size, _ in shapes))], [x % size for size, x in shapes]
    rows = [
        {"question": f"Row {i}", "key": "ABCDEF"[right]} | {name: f"is {name}" for name in names[:size]}
        for i, ((size, _), right) in enumerate(zip(shapes, rights, strict=True))
    ]
    found = answers(tmp_path_factory.mktemp("rows"), rows, options=names, answer="key")
    assert [(len(own), own[0]) for own in found] == [
        (size, f" is o{x}") for (size, _), x in zip(shapes, rights, strict=True)
    ]


@pytest.mark.parametrize(
    ("keys", "options", "cause"),
    [
        ([1, 2, 1], OPTIONS, "its place from 0 or by its place from 1"),
        ([0, 2, 1], [["2", "0", "1"]] * 3, "its text or by its place from 0"),
        ([0, 1, 7], OPTIONS, "line 3: the answer '7' names none of the options"),
        (["A", None, "B"], OPTIONS, "line 2: 'key' has no answer"),
    ],
)
def test_a_key_that_can_be_read_in_two_ways_or_none_is_refused(tmp_path, keys, options, cause):
    with pytest.raises(AmnesicError, match=cause):
        read(tmp_path, with_keys(keys, options), options="choices", answer="key")


def test_a_key_that_is_asked_for_as_it_is_names_a_text(tmp_path):
    found = answers(tmp_path, with_keys([0, 2, 1], [["2", "0", "1"]] * 3), options="choices", answer="column:key")
    assert [own[0] for own in found] == [" 0", " 2", " 1"]


def test_wrong_answers_come_in_columns_in_lists_or_between_semicolons(tmp_path):
    rows = [{"prompt": f"So {i} is", "good": "a b c", "bad": "d e f; g", "worse": "h"} for i in range(2)]
    assert answers(tmp_path, rows, "csv", answer="good", foil=["bad", "worse"])[0] == [" a b c", " d e f", " g", " h"]
    assert answers(tmp_path, rows, answer="good", foil="column:bad")[0] == [" a b c", " d e f; g"]
    rows = [row | {"bad": ["d; e", "g"]} for row in rows]
    assert answers(tmp_path, rows, "csv", answer="good", foil="bad")[0] == [" a b c", " d; e", " g"]
    rows = [rows[0] | {"bad": bad} for bad in ("d; e", "f", "g")]
    with pytest.raises(AmnesicError, match=r"line 1: the semicolon .* \"column:bad\""):
        read(tmp_path, rows, answer="good", foil="bad")


@pytest.mark.parametrize(
    ("prompt", "answer", "expected"), [("A:", "x", " x"), ("A:\n", "x", "\nx"), ("A:", "\tx ", "\tx")]
)
def test_the_spacing_before_an_answer_is_kept_or_is_one_space(tmp_path, prompt, answer, expected):
    rows = [{"prompt": f"{i} {prompt}", "good": answer, "bad": "y"} for i in range(2)]
    assert answers(tmp_path, rows, answer="good", foil="bad")[0][0] == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"options": "choices"}, "Name its column in --data.answer"),
        ({"foil": ["a", "b"]}, "Name the right one's column in --data.answer"),
        ({"answer": "key", "foil": "a", "options": "choices"}, "in --data.foil, or with all in --data.options"),
        ({"answer": "key", "document": "choices"}, "Give only one"),
        ({"answer": "key", "options": "choices", "score_at": "last"}, "Leave out --data.score_at"),
        ({"answer": "keys", "options": "choices"}, "no column 'keys'.* --data.answer"),
    ],
)
def test_flags_that_do_not_fit_are_refused(tmp_path, flags, cause):
    with pytest.raises(AmnesicError, match=cause):
        read(tmp_path, with_keys("ABC"), **flags)


def test_sentences_in_memory_have_answers():
    given = [Sentence(f"Is {i} odd?", "ab"[i % 2], answers=["yes; so", "no; not"]) for i in range(4)]
    assert corpus_from_sentences(given, given, seed=0).dev[0].answers == [" yes; so", " no; not"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("column", "chat"),
    [
        ("messages", [{"role": "User", "content": "Hi there", "id": 7}, {"role": "assistant", "content": "Yes?"}]),
        ("conversations", [{"from": "human", "value": "Hi there"}, {"from": "gpt", "value": "Yes?", "weight": None}]),
        (
            "chat",
            [{"role": "user", "parts": [{"text": "Hi "}, {"text": "there"}]}, {"role": "model", "parts": ["Yes?"]}],
        ),
        (
            "messages",
            [{"role": "user", "content": [{"type": "text", "text": "Hi there"}]}, {"role": "ai", "text": "Yes?"}],
        ),
    ],
)
def test_a_chat_is_the_same_in_every_spelling(tmp_path, column, chat, suffix):
    first, _ = read(tmp_path, [{column: chat}] * 2, suffix)
    assert [(each.role, each.text) for each in first.passages] == [("user", "Hi there"), ("assistant", "Yes?")]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "user", "content": [{"type": "image", "url": "a.png"}]}, "not text"),
        ({"who": "me", "text": "Hi"}, "lacks a role"),
    ],
)
def test_a_message_that_is_not_text_is_refused(tmp_path, message, cause):
    with pytest.raises(AmnesicError, match=f"line 1: .*{cause}"):
        read(tmp_path, [{"messages": [message]}] * 2)


def test_a_messages_further_keys_are_kept_for_the_template(tmp_path):
    chat = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [{"name": "clock"}]},
    ]
    (_, call) = read(tmp_path, [{"messages": chat}] * 2)[0].passages
    assert (call.text, json.loads(call.extra)) == ("", {"tool_calls": [{"name": "clock"}]})


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("keys", [2]), ("old keys", [1, 2]), ("door", [5]), ("The", [0]), ("RUST", [6]), (["old", "rust"], [1, 6])],
)
def test_a_position_is_named_by_its_words(tmp_path, cell, expected):
    rows = [{"text": "The old keys by the door, rust.", "cue": cell}] * 2
    assert read(tmp_path, rows, edit_at="cue")[0].positions == {"cue": expected}


@pytest.mark.parametrize(("cell", "cause"), [("the", "is 2 times in the text"), ("key", "is not in the text")])
def test_a_word_that_the_text_lacks_or_repeats_is_refused(tmp_path, cell, cause):
    with pytest.raises(AmnesicError, match=cause):
        read(tmp_path, [{"text": "So the keys by the door", "cue": cell}] * 2, edit_at="cue")
