"""Gold answers in other words than the model's."""

import pytest
import yaml

from lightning_amnesic.data import Sentence, Source, corpus_from_sentences, format_inspection, inspect_source
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.lightning.checkpoints import check_flags
from lightning_amnesic.lightning.datamodule import AmnesicDataModule, InMemory

MAP = {"good": "UP", "bad": "DOWN", "split vote": None}


def rows(*answers):
    return [{"text": f"Note {i}", "desk": "xy"[i % 2], "gold": own} for i, own in enumerate(answers)]


@pytest.fixture
def table(write):
    def table(*answers):
        return write("a.csv", "text,desk,gold\n" + "".join(",".join(x.values()) + "\n" for x in rows(*answers)))

    return table


def test_every_reader_renames_the_gold_answers_and_not_their_column(load_table):
    corpus = load_table(rows("good", "bad", "split vote"), "desk", target="gold", target_map=MAP, by="gold")
    assert [x.targets for x in corpus.dev] == [x.others["gold"] for x in corpus.dev] == ["UP", "DOWN", None]
    assert corpus.by == ["good", "bad", "split vote"]


@pytest.mark.parametrize(
    ("answers", "flag", "expected"),
    [
        (["yes", "No"], "{yes: UP, no: DOWN}", ["UP", "DOWN"]),
        (["0", "1.0", "-1"], "{0: 1, 1: 0, -1: null}", ["1", "0", None]),
        (["None", "NA", "UP", "N/A"], "{None: DOWN, NA: UP}", ["DOWN", "UP", "UP", None]),
        (["UP", "-"], "{'-': null}", ["UP", None]),
    ],
)
def test_keys_match_as_they_were_typed_and_are_applied_once(table, load, answers, flag, expected):
    corpus = load(table(*answers), "desk", target="gold", target_map=yaml.safe_load(flag), hold=[])
    assert [x.targets for x in corpus.dev] == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"target_map": {1: "DOWN", 2: "UP"}}, "holds '0', which --data.target_map does not list"),
        ({"target_map": {9: None}}, "holds none of the answers"),
        ({"target_map": dict.fromkeys(range(3))}, "leaves no gold answer"),
        ({"target_map": {0: ["UP", "DOWN"]}}, "one class or null"),
        ({"target_map": {}}, "one class or null"),
        ({"target_map": MAP, "target": None}, "Name them in --data.target"),
    ],
)
def test_a_map_that_does_not_fit_is_refused(table, refusal, flags, expected):
    assert expected in refusal(table("0", "1", "2"), "desk", **{"target": "gold"} | flags)


def test_inspect_shows_the_map(table, tmp_path):
    path = str(table("good", "bad", "good", "split vote"))
    summary = inspect_source(Source(train=path, property="desk", target="gold", target_map=MAP), cache_dir=tmp_path)
    assert summary["targets"] == {"UP": 2, "DOWN": 1}
    assert "good as UP, bad as DOWN, split vote as no gold answer" in format_inspection(summary)


def test_sentences_in_memory_and_sets_of_classes():
    sentences = [Sentence(["Owls", "hunt"], "x", ["good", "bad"]), Sentence(["Bats", "fly"], "y", ["split vote"] * 2)]
    sets = corpus_from_sentences(sentences, sentences, seed=0, hold=[], target_map=MAP, label_sets=True)
    assert [x.targets for x in sets.dev] == ["DOWN, UP", "[]"]
    data = AmnesicDataModule(property="desk", hold=[], target_map=MAP)
    data.in_memory = InMemory(sentences={"train": sentences, "dev": sentences})
    assert [x.targets for x in data.read().dev] == [["UP", "DOWN"], [None, None]]


def test_a_checkpoint_fixes_the_map_but_not_where_the_model_lies():
    free = ("data.query", "data.document", "data.dev_rows", "model.device_map", "model.max_memory")
    stored = {"data.target_map": {"0": "UP"}, **dict.fromkeys(free)}
    check_flags(stored, {"data.target_map": {0: "UP"}, **dict.fromkeys(free, "other")}, "a.ckpt")
    with pytest.raises(AmnesicError, match="cannot be honoured"):
        check_flags(stored, {"data.target_map": {0: "DOWN"}}, "a.ckpt")
