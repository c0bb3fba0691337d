"""Settings, splitting, labelling functions, sentences in memory and inspection."""

import json
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest

from lightning_amnesic.data import Sentence, Source, corpus_from_sentences, format_inspection, inspect_source
from lightning_amnesic.data.limits import MAX_CLASSES
from lightning_amnesic.data.record import plain_name
from lightning_amnesic.errors import AmnesicError


@pytest.fixture
def twenty(forms, write):
    sentences = [[(f"w{n}", "NN"), ("goes", "VBZ"), ("off", "RP" if n % 2 else "_")] for n in range(20)]
    return write("deep/twenty.mrg", forms["trees"].render(sentences))


def first_words(sentences):
    return [sentence.words[0] for sentence in sentences]


def test_importing_is_light():
    code = "import sys, lightning_amnesic.data; print(sorted({'torch', 'datasets', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_every_flag_has_help():
    assert [field.name for field in fields(Source) if f"        {field.name}: " not in Source.__doc__] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"corpus": "ud-english"}, "Did you mean 'ud-english-ewt'"),
        ({"format": "conll"}, "Did you mean 'conllu'"),
        ({"encoding": "latin-99"}, "Unknown encoding"),
        ({"encoding": "base64"}, "Unknown encoding"),
        ({"train": ""}, "--data.train is empty"),
        ({"train": "a", "dataset": "b"}, "Give only one"),
        ({"dataset_config": "en"}, "Name it with --data.dataset"),
        ({"dev_split": "test"}, "Name it with --data.dataset"),
        ({"root": "data"}, "Name it with --data.corpus"),
        ({"property": "feats:"}, "names no feature"),
        ({"dev_fraction": 1.0}, "between 0 and 1"),
    ],
)
def test_settings_are_checked_without_reading(flags, message):
    with pytest.raises(AmnesicError, match=message):
        Source(**flags)


def test_the_split_depends_on_the_seed_and_not_the_property(twenty, load):
    corpus = load(twenty, dev=None, dev_fraction=0.25)
    assert (corpus.name, corpus.demonstration, len(corpus.dev)) == ("twenty.mrg", False, 5)
    assert sorted(first_words([*corpus.train, *corpus.dev])) == sorted(f"w{n}" for n in range(20))
    assert first_words(load(twenty, "phrase-end", dev=None, dev_fraction=0.25).dev) == first_words(corpus.dev)
    assert first_words(load(twenty, dev=None, dev_fraction=0.25, seed=1).dev) != first_words(corpus.dev)


def test_other_properties(twenty, load):
    assert load(twenty).train[0].others == {}
    assert load(twenty, others=True).train[0].others == {
        "c-pos": ["NOUN", "VERB", None],
        "phrase-start": ["yes", "no", "no"],
        "phrase-end": ["no", "no", "yes"],
    }


def test_dev_in_another_form(twenty, write, load, refusal):
    universal = write("a.csv", "text,upos\nOwls hunt,NOUN VERB\n")
    assert "add --data.dev_property c-pos" in refusal(twenty, "c-pos", dev=universal)
    assert load(twenty, "c-pos", dev=universal, dev_property="c-pos").dev[0].labels == ["NOUN", "VERB"]
    assert "a.csv has no labels for the property 'f-pos'" in refusal(twenty, dev=twenty.parents[1] / "a.csv")
    assert "b.mrg: the property 'f-pos' has no labels" in refusal(twenty, dev=write("b.mrg", "(S (_ a))"))
    assert "too few to split" in refusal(write("c.mrg", "(S (NN a) (VB b))"), dev=None)


LABELLERS = """
def capital(record):
    return [word.istitle() for word in record.words]

def nouns(record):
    return (tag == "NN" if tag else None for tag in record.column("xpos"))

class Length:
    def __call__(self, record):
        return len(record.words)

def short(record):
    return ["a"]

def broken(record):
    raise KeyError("oops")
"""


def test_labelling_functions(write, twenty, labels, refusal, monkeypatch):
    monkeypatch.chdir(write("my_labellers.py", LABELLERS).parent)
    path = write("a.txt", "Ada left\n\nit  rained hard\n")
    assert labels(path, "my_labellers.capital", format="text") == [["true", "false"], ["false"] * 3]
    assert labels(path, "my_labellers:Length", format="text") == ["2", "3"]
    assert labels(twenty, "my_labellers.nouns")[0] == ["true", "false", None]
    assert "line 1: 2 words but 1 labels" in refusal(path, "my_labellers.short", format="text")
    assert "line 1: my_labellers.broken raised KeyError" in refusal(path, "my_labellers.broken", format="text")
    assert "importing it failed" in refusal(path, "my_labellers.absent", format="text")


def test_sentences_in_memory():
    corpus = corpus_from_sentences(
        [("Owls hunt", ["N ", "V"]), (["26 000", "go"], np.array([1, 2]))],
        [Sentence(["Hm", "rain"], ["_", "N"], targets="wet", others={"Long": ["no", "yes"]})],
        seed=0,
        hold=[],
    )
    assert [(s.words, s.labels) for s in corpus.train] == [
        (["Owls", "hunt"], ["N", "V"]),
        (["26 000", "go"], ["1", "2"]),
    ]
    assert corpus.dev == [Sentence(["Hm", "rain"], [None, "N"], "wet", {"Long": ["no", "yes"]})]
    assert {"unlabelled", "labels-seen-once"} <= {note.code for note in corpus.notes}


def test_whole_texts_in_memory_are_split():
    corpus = corpus_from_sentences(((f"text number {n}", n % 2) for n in range(10)), seed=0)
    assert (len(corpus.train), len(corpus.dev)) == (8, 2)
    assert all(s.labels == str(int(s.words[2]) % 2) for s in (*corpus.train, *corpus.dev))


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ([("a b", ["x", "y"]), ("c d", ["x"])], r"train\[1\]: 2 words but 1 labels"),
        ([("a b", ["x", "x"])], "only one class"),
        (["ab"], r"train\[0\] is neither a Sentence nor a pair"),
        ("a b", "train is a str"),
        ([], "train is empty"),
        ([Sentence(["a", "b"], ["x", "y"], others={"z": ["x"]})], "2 words but 1 labels"),
    ],
)
def test_faults_in_memory(train, message):
    with pytest.raises(AmnesicError, match=message):
        corpus_from_sentences(train, [("a", ["x"])], seed=0)


def test_inspection_counts_the_whole_file(twenty, tmp_path):
    summary = inspect_source(Source(train=str(twenty)), cache_dir=tmp_path)
    assert json.loads(json.dumps(summary)) == summary
    assert (summary["sentences"], summary["words"], summary["labels"]) == (20, 60, {"NOUN": 20, "VERB": 20, "PART": 10})
    assert summary["first"][0] == [["w0", "NOUN"], ["goes", "VERB"], ["off", None]]
    assert "dev" not in summary
    assert "w0/NOUN goes/VERB off/_" in format_inspection(summary)


def test_inspection_keeps_text_as_text(write, tmp_path):
    path = str(write("a.csv", "text,y,gold\nred \x1b[31m,PRP$,1\n[bold] it is,<,0\n"))
    text = format_inspection(
        inspect_source(Source(train=path, dev=path, property="y", target="gold"), cache_dir=tmp_path)
    )
    assert "PRP$: red \\x1b[31m" in text
    assert "<: [bold] it is" in text
    assert "dev    2 sentences, 5 words" in text


def test_too_many_classes(forms, tagged, write, refusal):
    sentences = [[*tagged[0][:2], (f"x{index}", f"T{index}")] for index in range(MAX_CLASSES)]
    assert "past the limit of 1,000" in refusal(write("a.conllu", forms["conllu"].render(sentences)), dev=None)


def test_rare_labels_and_overlap_are_noted_and_a_tag_set_may_differ_by_case(forms, tagged, write, notes):
    train = write("a.conllu", forms["conllu"].render(tagged))
    dev = write("b.conllu", forms["conllu"].render([tagged[0], [("We", "PRP"), ("nap", "nn"), (".", ".")]]))
    by_code = notes(train, dev=dev)
    assert "'PRP', 'nn'" in by_code["labels-only-in-dev"].message
    assert "'RB'" in by_code["labels-seen-once"].message
    assert "1 of 2 dev sentences (50.0%)" in by_code["dev-in-train"].message


@pytest.mark.parametrize("name", ["feats:Number", "column:feats:Number", " Column:feats:Number"])
def test_a_plain_name_loses_its_prefix_and_keeps_its_case(name):
    assert plain_name(name) == "feats:Number"


@pytest.mark.parametrize(
    ("name", "text", "digest"),
    [
        ("a.csv", "text,y,z,Z,two\nOwls  hunt,a,1,2,very good\nRain fell,b,3,4,so so\n", "27793b17ca576c41"),
        ("a.csv", "sent,word,y\n1,Owls,a\n1,hunt,b\n2,Go,a\n", "bd0e0cd7a61bde15"),
        ("a.tsv", "text\ty\tz\nOwls\ta\t[1]\nRain\tb\t[2]\nGo\ta\tx\n", "e6b015ed0bbb3be5"),
        ("a.jsonl", '{"text": "a", "y": 0, "meta": {}}\n{"text": "b", "y": 1, "meta": {}}\n', "d1f4302770c005cb"),
    ],
    ids=["repeated-name", "word-rows", "broken-list", "nested"],
)
def test_digests_are_those_that_stored_studies_hold(name, text, digest, write, load):
    assert load(write(name, text), "y").digest == digest
