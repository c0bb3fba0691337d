"""A small tagged text, a writer for it in each format, and short ways to read files back."""

import csv
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas
import pyarrow
import pytest

from lightning_amnesic.data import Source, load_corpus
from lightning_amnesic.errors import AmnesicError

TAGGED = [
    [("The", "DT"), ("café", "NN"), ("opens", "VBZ"), (".", ".")],
    [("Owls", "NNS"), ("hunt", "VBP"), (",", ","), ("quietly", "RB")],
    [("A", "DT"), ("kettle", "NN"), ("sings", "VBZ"), (".", ".")],
]


def blocks(row, separator):
    def render(sentences):
        lines = ([separator.join(row(i, *pair)) for i, pair in enumerate(sentence)] for sentence in sentences)
        return "".join("\n".join(block) + "\n\n" for block in lines)

    return render


def trees(sentences):
    return "".join("(ROOT (S " + " ".join(f"({tag} {word})" for word, tag in s) + "))\n" for s in sentences)


def ontonotes(sentences):
    text = "#begin document (doc); part 000\n"
    for sentence in sentences:
        for i, (word, tag) in enumerate(sentence):
            bit = "(TOP" * (i == 0) + "*" + ")" * (i == len(sentence) - 1)
            text += "   ".join(["doc", "0", str(i), word, tag, bit, "-", "-", "-", "-", "*", "-"]) + "\n"
        text += "\n"
    return text + "#end document\n"


def json_lines(sentences):
    rows = ({"tokens": [word for word, _ in s], "xpos": [tag for _, tag in s]} for s in sentences)
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def word_rows(sentences):
    return [["sentence_id", "word", "xpos"], *([str(n), *pair] for n, s in enumerate(sentences, 1) for pair in s)]


def quoted(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def list_cells(sentences):
    return quoted([["tokens", "xpos"], *([repr(list(part)) for part in zip(*s, strict=True)] for s in sentences)], ",")


@dataclass(frozen=True)
class Form:
    format: str
    extension: str
    render: Callable


FORMS = {
    "conllu": Form("conllu", "conllu", blocks(lambda i, w, t: [str(i + 1), w, "_", "_", t, *"_0___"], "\t")),
    "numbered": Form("columns", "iob2", blocks(lambda i, w, t: [str(i + 1), w, t, "O"], "\t")),
    "conll2003": Form("columns", "txt", blocks(lambda i, w, t: [w, t, "I-NP", "O"], "  ")),
    "two-columns": Form("columns", "tsv", blocks(lambda i, w, t: [w, t], "\t")),
    "trees": Form("trees", "mrg", trees),
    "ontonotes": Form("ontonotes", "v4_gold_conll", ontonotes),
    "jsonl": Form("jsonl", "jsonl", json_lines),
    "csv": Form("csv", "csv", lambda s: quoted(word_rows(s), ",")),
    "quoted-tsv": Form("csv", "tsv", lambda s: quoted(word_rows(s), "\t")),
    "bare-tsv": Form("csv", "tsv", lambda s: "".join("\t".join(row) + "\n" for row in word_rows(s))),
    "list-cells": Form("csv", "csv", list_cells),
}


@pytest.fixture(params=FORMS, scope="session")
def form(request):
    return FORMS[request.param]


@pytest.fixture(scope="session")
def forms():
    return FORMS


@pytest.fixture(scope="session")
def tagged():
    return TAGGED


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(tmp_path):
    """Load a path as both train and dev, unless `dev` says otherwise, so that nothing is split off."""

    def load(path, property="f-pos", *, seed=0, others=False, **flags):
        dev = flags.pop("dev", path)
        source = Source(train=str(path), dev=dev and str(dev), property=property, **flags)
        return load_corpus(source, seed=seed, cache_dir=tmp_path / "cache", others=others)

    return load


@pytest.fixture
def pairs(load):
    """A path's sentences as lists of (word, label)."""
    return lambda *args, **flags: [list(zip(s.words, s.word_labels(), strict=True)) for s in load(*args, **flags).train]


@pytest.fixture
def labels(load):
    return lambda *args, **flags: [sentence.labels for sentence in load(*args, **flags).train]


@pytest.fixture
def notes(load):
    return lambda *args, **flags: {note.code: note for note in load(*args, **flags).notes}


@pytest.fixture
def refusal(load):
    """The error that loading gives, which must be one short line."""

    def refusal(*args, **flags):
        with pytest.raises(AmnesicError) as caught:
            load(*args, **flags)
        message = str(caught.value)
        assert message.isprintable()
        assert len(message) < 1000
        return message

    return refusal


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real corpora are not in ../shared/data")
    return folder


@pytest.fixture(params=["jsonl", "json", "csv", "xlsx", "parquet", "dataset", "frame"])
def load_table(request, tmp_path):
    """Load rows as both train and dev, once through each reader of tables. pandas and `datasets` write them."""

    def load_table(given, property, **flags):
        frame, path, tables = pandas.DataFrame(given), tmp_path / f"rows.{request.param}", {}
        if request.param == "dataset":
            import datasets

            tables = dict.fromkeys(("train", "dev"), datasets.Dataset.from_list(given))
        elif request.param == "frame":  # by way of Arrow, so that its lists are arrays
            tables = dict.fromkeys(("train", "dev"), pyarrow.Table.from_pylist(given).to_pandas())
        elif request.param in ("json", "jsonl"):
            frame.to_json(path, orient="records", lines=request.param == "jsonl")
        else:
            {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[request.param](path, index=False)
        source = Source(train=str(path), dev=str(path), property=property, **flags)
        return load_corpus(source, seed=0, cache_dir=tmp_path / "cache", tables=tables)

    return load_table
