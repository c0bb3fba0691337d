"""Nested fields, rows under a key, and lists of one label, in every reader of tables."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_amnesic.data import Source, inspect_source, load_corpus
from lightning_amnesic.data.matching import answer_span
from lightning_amnesic.data.splitting import StudyNeeds
from lightning_amnesic.errors import AmnesicError

ROWS = [
    {
        "Body": {"Text": text},
        "meta": {"Desk": desk, "shift": shift, "by": {"name": name}},
        "check": {"gold": gold, "verb": 1, "wrong": "slept", "changed": text.replace("Owls", "Bats")},
    }
    for text, desk, shift, name, gold in [
        ("Owls hunt at dusk", "nature", "night", "Ann", "calm"),
        ("Trams stop at noon today", "city", "day", "Ann", "tense"),
        ("Owls nest in barns", "nature", "day", "Bo", "tense"),
        ("Shops close early", "city", "night", "Bo", "calm"),
    ]
]
DESKS = ["nature", "city", "nature", "city"]
NOTES = [{"text": "Owls hunt", "meta": {"desk": "nature"}}, {"text": "Trams stop", "meta": {"desk": "city"}}]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_a_path_stands_wherever_a_column_does(load_table):
    flags = {"target": "check.gold", "hold": ["meta.shift"], "by": "meta.shift", "group": "meta.by.name"}
    flags |= {"score_at": "check.verb", "foil": "check.wrong"}
    corpus = load_table(ROWS, "META.desk", text_column="body.text", **flags)
    assert [x.labels for x in corpus.dev] == DESKS
    assert [x.targets for x in corpus.dev] == ["calm", "tense", "tense", "calm"]
    assert [x.others["meta.shift"] for x in corpus.dev] == corpus.by == ["night", "day", "day", "night"]
    assert [x.group for x in corpus.dev] == ["Ann", "Ann", "Bo", "Bo"]
    first = corpus.dev[0]
    assert (first.written()[0].text, first.positions, first.foil) == (
        "Owls hunt at dusk",
        {"check.verb": [1]},
        ["slept"],
    )


def test_paths_give_counterfactuals_answers_and_queries(write, load):
    def first(**flags):
        return load(write("a.jsonl", lines(ROWS)), "meta.desk", text_column="body.text", **flags).dev[0]

    assert first(counterfactual="check.changed").versions[0].sentence.words[0] == "Bats"
    assert first(pair="meta.by.name").versions[0].sentence.words[0] == "Trams"
    assert first(answer="check.gold", foil="check.wrong").answers == [" calm", " slept"]
    assert first(answer="check.gold", options=["check.wrong", "check.gold"]).answers == [" calm", " slept"]
    assert first(query="meta.shift").references == ["night"]


@pytest.mark.parametrize("properties", [("meta.desk", "meta.shift"), ("all",)])
def test_a_scan_takes_nested_fields(write, tmp_path, properties):
    rows = [{"text": f"Note {i}", "meta": {"desk": "ab"[i % 2], "shift": "xy"[i // 2 % 2]}} for i in range(40)]
    source = Source(train=str(write("a.jsonl", lines(rows))), dev_fraction=0.5)
    needs = StudyNeeds((), False, False, properties=properties)
    corpus = load_corpus(source, seed=0, cache_dir=tmp_path, study=lambda: needs, scans=properties)
    assert list(corpus.scan.properties) == ["meta.desk", "meta.shift"]


def test_a_map_takes_nested_positions(write, tmp_path):
    path = str(write("a.jsonl", lines(row | {"at": {"verb": 1}} for row in NOTES)))
    source = Source(train=path, dev=path, property="meta.desk")
    assert load_corpus(source, seed=0, cache_dir=tmp_path, positions=["at.verb"]).dev[0].positions == {"at.verb": [1]}


def test_a_real_column_wins_and_a_function_of_the_same_name_is_not_guessed(write, labels, refusal, monkeypatch):
    path = write("a.jsonl", lines(row | {"meta.desk": own} for row, own in zip(NOTES, "xy", strict=True)))
    assert labels(path, "meta.desk") == ["x", "y"]
    monkeypatch.chdir((path := write("b.jsonl", lines(NOTES))).parent)
    write("meta.py", "raise SystemExit('a script that only shares the name must not run')\n")
    assert labels(path, "meta.desk") == ["nature", "city"]
    assert "Did you mean 'meta.desk'?" in refusal(path, "meta.dsk")
    write("meta.py", "def desk(record):\n    return record.words[0]\n")
    message = refusal(path, "meta.desk")
    assert "--data.property column:meta.desk" in message
    assert "--data.property meta:desk" in message
    assert labels(path, "column:meta.desk") == ["nature", "city"]
    assert labels(path, "meta:desk") == ["Owls", "Trams"]
    del sys.modules["meta"]


def test_a_filter_keeps_the_case_of_its_values_and_takes_missing_cells(write, labels):
    votes = [[("Ann", own), ("ann", "z")] for own in ("x", "y", "unsure")]
    rows = [{"text": "Owls hunt", "Votes": [{"By": by, "for": own} for by, own in each]} for each in votes]
    path = "votes[?by=='Ann'].for | [0]"
    assert labels(write("a.jsonl", lines(rows)), path, missing="unsure") == ["x", "y", None]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"property": "meta"}, "inside it: 'meta.desk'"),
        ({"group": "meta.who"}, "'meta.desk'"),
        ({"counterfactual": "meta.changed"}, "has no column 'meta.changed'"),
        ({"property": "abs(meta.desk)"}, "line 1: the path"),
        ({"text_column": "[meta.desk, text]"}, "Put each path in quotation marks"),
        ({"text_column": "not_null([text])"}, "end the path with | [0]"),
        ({"missing": "mta.desk=city"}, "there is no column 'mta.desk'"),
        ({"rows": "samples"}, "no rows at 'samples'"),
        ({"rows": "meta.desk"}, "must be an object"),
    ],
)
def test_a_path_that_cannot_be_meant_is_refused(write, refusal, flags, expected):
    assert expected in refusal(write("a.jsonl", lines(NOTES)), **{"property": "meta.desk"} | flags)


def test_evaluation_data_without_the_field_is_not_taken_for_a_missing_module(write, refusal):
    dev = write("b.jsonl", lines([{"text": "Bats fly"}]))
    assert "has no labels for the property" in refusal(write("a.jsonl", lines(NOTES)), "meta.desk", dev=dev)


def test_a_damaged_object_in_a_cell_is_no_gap(write, refusal):
    path = write("a.csv", "text,meta\nOwls hunt,{'desk': 'a'}\nBats fly,{'desk': 'b'}\nTrams stop,{'desk': 'b\n")
    assert "line 4" in refusal(path, "meta.desk")


def test_fields_are_listed_but_leave_the_digest_alone(write, load, tmp_path):
    """A study of an earlier release must resume, and it knew nothing of what a cell holds."""
    paths = [write(f"{n}.jsonl", lines(x | {"kind": x["text"][0], "more": {n: 1}} for x in NOTES)) for n in "ab"]
    assert load(paths[0], "kind").digest == load(paths[1], "kind").digest
    summary = inspect_source(Source(train=str(paths[0]), property="kind"), cache_dir=tmp_path)
    assert summary["properties"] == ["kind", "meta.desk", "more.a"]


def test_squad_answers_are_found_at_their_start(load_table):
    context = "An owl saw an owl nest."
    rows = [
        {"question": "Who?", "context": context, "kind": kind, "answers": {"text": ["owl"], "answer_start": [start]}}
        for kind, start in (("a", 14), ("b", 3))
    ]
    corpus = load_table(rows, "kind", text_column=["question", "context"], answer="answers.text")
    assert list(map(answer_span, corpus.dev)) == [(14, 17), (3, 6)]


def test_inner_rows_get_the_values_around_them(write, load):
    questions = [{"question": "Who?", "answers": [{"text": "owl", "answer_start": at}]} for at in (14, 3)]
    data = [{"title": t, "paragraphs": [{"context": "An owl saw an owl nest.", "qas": questions}]} for t in "ab"]
    flags = {"rows": "data[].paragraphs[].qas[]", "text_column": ["question", "context"], "answer": "answers[].text"}
    corpus = load(write("a.json", json.dumps({"version": 1, "data": data})), "title", **flags)
    assert [(x.labels, answer_span(x)[0]) for x in corpus.dev] == [("a", 14), ("a", 3), ("b", 14), ("b", 3)]


def test_rows_inside_rows(load_table):
    rows = [{"desk": desk, "notes": [{"text": "Owls hunt"}, {"text": "Bats fly"}]} for desk in "xy"]
    assert [x.labels for x in load_table(rows, "desk", rows="notes").dev] == ["x", "x", "y", "y"]


@pytest.mark.parametrize("indent", [None, 2])
def test_rows_under_one_key_are_found_and_several_keys_are_named(write, labels, refusal, load, indent):
    def file(content):
        return write("a.json", json.dumps(content, indent=indent))

    rows = [{"text": "Owls hunt", "kind": "x"}, {"text": "Bats fly", "kind": "y"}, {"text": "Trams stop"}]
    assert labels(file({"kind": "all", "tags": ["a"], "data": {"rows": rows}}), "kind") == ["x", "y", None]
    path = file({"train": rows, "Test-set": rows[1::-1]})
    assert all(part in refusal(path, "kind") for part in ("'train'", '"test-set"', "--data.rows"))
    corpus = load(path, "kind", rows="train", dev_rows='"Test-set"')
    assert ([x.labels for x in corpus.train], [x.labels for x in corpus.dev]) == (["x", "y", None], ["y", "x"])
    assert "or give @" in refusal(file({"text": "About these notes", "rows": rows}), "kind")


def test_a_long_line_may_hold_wrapped_rows(write, labels):
    rows = [{"text": "Owls hunt", "kind": kind, "more": "x" * 600_000} for kind in "xy"]
    assert labels(write("a.json", json.dumps({"rows": rows})), "kind") == ["x", "y"]


def test_flags_for_other_files_are_refused_or_noted(write, refusal, notes, forms, tagged):
    path = write("a.conllu", forms["conllu"].render(tagged))
    assert "no use for --data.rows" in refusal(path, rows="samples")
    assert "dev-fraction-unused" in notes(path, dev_fraction=0.3)
    with pytest.raises(AmnesicError, match="is no path"):
        Source(rows="test-set")


def test_a_list_of_one_label_is_the_texts(load_table):
    rows = [{"text": "Owls hunt at dusk", "mood": own, "gold": ["up"]} for own in (["calm"], ["tense"], [])]
    corpus = load_table(rows, "mood", level="text", target="gold", hold=[])
    assert [(x.labels, x.targets) for x in corpus.dev] == [("calm", "up"), ("tense", "up"), (None, "up")]
    assert "context" not in " ".join(note.message for note in corpus.notes)


def test_several_labels_for_a_text_are_refused_with_a_remedy_that_works(write, refusal, labels):
    path = write("a.jsonl", lines({"text": "Owls hunt at dusk", "mood": own} for own in (["calm"], ["calm", "sad"])))
    assert "line 2: 'mood' has several labels" in refusal(path, "mood", level="text")
    assert labels(path, "contains(mood, 'sad')", level="text") == ["false", "true"]


def test_a_text_of_a_pair_can_name_the_pair_or_the_scored_words(write, load):
    path = write("a.csv", "prompt,reply,kind\nOwls hunt,at dusk,x\nOwls hunt,by day,y\n")
    first = load(path, "kind", text_column=["prompt", "reply"], pair="prompt", score_at="reply").dev[0]
    assert (first.pair, first.positions["reply"]) == ("Owls hunt", [2, 3])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("nested")


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(keys=st.lists(st.text("abcé -.'`\"", min_size=1, max_size=3).filter(str.strip), min_size=2, max_size=4))
def test_every_listed_field_can_be_named(folder, keys):
    rows = []
    for value in "xy":
        for key in reversed(keys):
            value = {key: value}
        rows.append({"text": "Owls hunt", "kind": str(len(rows)), **value})
    (path := folder / "a.jsonl").write_text(lines(rows))
    (_, field) = inspect_source(Source(train=str(path), property="kind"), cache_dir=folder)["properties"]
    assert inspect_source(Source(train=str(path), property=field), cache_dir=folder)["labels"] == {"x": 1, "y": 1}


@pytest.mark.parametrize("answer", ["reject", "ignore"])
def test_a_label_that_was_not_accepted_is_not_taken_for_true(write, load, answer):
    rows = [("Owls hunt", "nature", "accept"), ("Shops close", "nature", answer), ("Trams stop", "city", "accept")]
    rows = [{"text": x, "label": label, "_task_hash": i, "answer": own} for i, (x, label, own) in enumerate(rows)]
    path = write("a.jsonl", lines(rows))

    def labels(property="label", **flags):
        return [x.labels for x in load(path, property, **flags).dev]

    with pytest.raises(AmnesicError, match=rf"2: the answer is '{answer}'") as refusal:
        labels()
    assert labels(rows=str(refusal.value).split('"')[1]) == ["nature", "city"]
    assert labels(rows="@") == ["nature", "nature", "city"]
    assert labels("answer") == ["accept", answer, "accept"]
