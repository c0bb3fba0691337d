"""Files in the forms that this field's public data takes. Each is read rightly, or refused with the flags to choose."""

import json

import numpy as np
import pandas as pd
import pytest

from lightning_amnesic.data import Source, inspect_source
from lightning_amnesic.data.reading import read_source
from lightning_amnesic.errors import AmnesicError

TEXTS = [('" Hush , " said the owl .', "past"), ("Kettles sing , loudly", "now"), ("Rain fell", "past")]
EXPECTED = [(text.split(), label) for text, label in TEXTS]
NO_HEADER = {
    "senteval": ("a.txt", "tr\t{label}\t{text}", 3, 2, {}),
    "cola": ("a.tsv", "src1\t{label}\t\t{text}", 4, 2, {}),
    "text-first": ("a.txt", "{text}\t{label}", 1, 2, {}),
    "numbered-like-a-treebank": ("a.txt", "{n}\t{label}\t_\t_\t_\t_\t0\t{text}", 8, 2, {}),
    "commas": ("a.csv", '{label},"{quoted}"', 2, 1, {}),
    "semicolons": ("a.txt", '{label};"{quoted}"', 2, 1, {}),
    "spaces": ("a.txt", "{label} {text}", 2, 1, {"delimiter": "space"}),
}


def texts(corpus):
    return [(list(s.words), s.labels) for s in corpus.train]


@pytest.mark.parametrize(("name", "row", "text", "label", "more"), NO_HEADER.values(), ids=NO_HEADER)
def test_a_table_with_no_header(name, row, text, label, more, write, load, refusal):
    rows = (row.format(n=n, text=t, quoted=t.replace('"', '""'), label=x) for n, (t, x) in enumerate(TEXTS, 1))
    path, flags = write(name, "\n".join(rows)), {"text_column": f"column{text}", **more}
    assert texts(load(path, f"column{label}", header=False, **flags)) == EXPECTED
    assert "--data.header false" in refusal(path, f"column{label}", **flags)
    assert "--data.header false" in refusal(path, f"column{label}")
    assert "--data.text_column" in refusal(path, f"column{label}", header=False, format="csv", **more)


def test_fasttext_lines(write, load, refusal):
    flags = {"header": False, "text_column": "column2"}
    path = write("a.txt", "".join(f"__label__{label} {text}\n" for text, label in TEXTS))
    assert texts(load(path, "column1", **flags)) == [(words, f"__label__{label}") for words, label in EXPECTED]
    assert "line 2: the text is missing, or has several" in refusal(
        write("b.txt", "__label__a one\n__label__a __label__b two\n"), "column1", **flags
    )


def test_spaces_between_cells_where_the_text_is_quoted_or_not_last(write, load, refusal):
    expected = [(["a", "fine", "film"], "pos"), (["dull"], "neg")]
    assert (
        texts(load(write("a.txt", '"text" "y"\n"a fine film" "pos"\n"dull" "neg"\n'), "y", delimiter="space"))
        == expected
    )
    flags = {"delimiter": "space", "header": False, "text_column": "column2"}
    assert texts(load(write("b.txt", 'pos "a fine film"\nneg "dull"\n'), "column1", **flags)) == expected
    assert "line 2: expected 2 columns" in refusal(write("c.csv", "text y\na fine film pos\n"), "y", delimiter="space")


def test_a_delimiter_that_cannot_be_told_is_asked_for(write, load, refusal):
    flags = {"header": False, "text_column": "column2"}
    path = write("a.txt", "a;red, dry wine\nb;old, stale bread\n")
    assert "',', ';' could each separate" in refusal(path, "column1", **flags)
    assert load(path, "column1", delimiter=";", **flags).train[0].words == ["red,", "dry", "wine"]
    assert "could each separate" in refusal(write("c.txt", "a;red, dry\nb;old, stale, hard\n"), "column1", **flags)
    assert "--data.delimiter" in refusal(write("b.txt", "a red wine\nb old bread\n"), "column1", **flags)


def test_a_list_of_words_is_not_one_sentence(write, load, refusal):
    rows = [f"w{n}\t{'ab'[n % 2]}\n" for n in range(500)]
    path = write("a.txt", "".join(rows))
    assert all(flag in refusal(path, "label") for flag in ("--data.format columns", "--data.header false"))
    assert len(load(path, "label", format="columns").train) == 1
    assert len(load(path, "column2", header=False, text_column="column1").train) == 500
    with_a_gap = write("b.tsv", "".join(["item\ty\n", *rows[:250], "\n", *rows[250:]]))
    assert "--data.level text" in refusal(with_a_gap, "y", text_column="item")
    assert [len(load(with_a_gap, "y", text_column="item", level=x).train) for x in ("text", "word")] == [500, 2]


@pytest.mark.parametrize(("row", "text", "label"), [("{1}\t{0}\n", 2, 1), ('"{0}"\t"{1}"\n', 1, 2)])
def test_words_that_come_last_or_in_quotes(row, text, label, tagged, write, pairs, refusal):
    path = write("a.txt", "\n".join("".join(row.format(*pair) for pair in sentence) for sentence in tagged))
    assert "--data.header false" in refusal(path, "label")
    assert pairs(path, f"column{label}", header=False, text_column=f"column{text}") == tagged


def test_a_header_above_rows_that_look_like_another_format(write, load, refusal):
    names = ["rule", "item", "sent_id", "number", "form", *"abcdefgh", "sent"]
    rows = [names, ["r", 1, 4, "one", "sings", *"12345678", "The owl by the doors sings"]]
    rows += [["r", 2, 0, "many", "sing", *"12345678", "The owls here sing"]]
    path = write("a.tab", "".join("\t".join(map(str, row)) + "\n" for row in rows))
    assert [(len(words), y) for words, y in texts(load(path, "number", text_column="sent"))] == [
        (6, "one"),
        (4, "many"),
    ]
    assert all(f"--data.text_column {name}" in refusal(path, "number") for name in ("sent", "form"))


def test_two_columns_of_text_are_not_chosen_between(write, load, refusal):
    path = write("a.csv", "text,sentence,y\nOwls hunt. Rain fell.,Rain fell.,a\nWe sat. They ran.,We sat.,b\n")
    assert "--data.text_column text or --data.text_column sentence" in refusal(path, "y")
    assert load(path, "y", text_column="sentence").train[1].words == ["We", "sat."]


def test_words_and_labels_in_parallel_files(tagged, write, pairs, load, refusal):
    words = write("a.word", "".join(" ".join(word for word, _ in s) + "\n" for s in tagged))
    lines = [" ".join(tag for _, tag in s) for s in tagged]

    def labels(*lines):
        return dict.fromkeys(("labels", "dev_labels"), str(write("a.label", "\r\n".join(lines))))

    assert pairs(words, "label", **labels(*lines)) == pairs(words, "f-pos", **labels(*lines)) == tagged
    assert [s.labels for s in load(words, "label", **labels("fine", "_", "very dull")).train] == [
        "fine",
        None,
        "very dull",
    ]
    assert "--data.labels" in refusal(words, "label")
    assert "--data.dev_labels" in refusal(words, "label", labels=labels(*lines)["labels"])
    assert "a.word, line 3 has no partner" in refusal(words, "label", **labels(*lines[:2]))
    assert "a.label, line 4 has no partner" in refusal(words, "label", **labels(*lines, "NN"))
    assert "a.word, line 2 has no partner" in refusal(words, "label", **labels(lines[0], "", *lines[1:]))
    assert "a.word, line 1 has no partner" in refusal(words, "label", **labels("", *lines))
    assert "a.label, line 2): 4 words but 2 labels" in refusal(words, "label", **labels(lines[0], "NN NN", lines[2]))


def test_words_with_tags_after_a_slash(write, pairs, refusal):
    text = "\n\tHalf/abn ,/, 1/2/cd\n\n\t//in owls/nns\n"
    expected = [[("Half", "abn"), (",", ","), ("1/2", "cd")], [("/", "in"), ("owls", "nns")]]
    assert pairs(write("ca01", text), "tag", format="tagged") == expected
    assert "--data.format tagged" in refusal(write("ca01", text), "tag")
    assert "line 5: 'bare' is not word/TAG" in refusal(write("b", text + "bare a/b"), "tag", format="tagged")
    assert pairs(write("c", "Owls_NNS hunt_VBP"), "c-pos", format="tagged", delimiter="_") == [
        [("Owls", "NOUN"), ("hunt", "VERB")]
    ]


@pytest.mark.parametrize(
    ("tags", "offered"),
    [
        ("O O O c i", False),
        ("O O U-turn E-mail S-bend", False),
        ("O B-ARG0 B-V I-ARG1 O", False),
        ("O B-NP I-NP B-VP O", False),
        ("O O O PERSON LOCATION", True),
        ("O o B-protein O", True),
        ("B-street I-street B-city", True),
        ("O O B-Disease I-Disease B-Chemical", True),
    ],
)
@pytest.mark.parametrize("header", ["", "sent\tword\ttag\n"])
def test_a_column_that_only_resembles_entity_tags(tags, offered, header, write, tmp_path):
    path = write("a.txt", header + "".join("1\t" * bool(header) + f"owl\t{tag}\n" for tag in tags.split()))
    name = "column:tag" if header else "column:label"
    summary = inspect_source(Source(train=str(path), property=name), cache_dir=tmp_path)
    assert ("ner" in summary["properties"]) == offered


@pytest.mark.parametrize(
    "kind", [list, np.array, lambda x: list(np.array(x)), lambda x: [pd.NA if np.isnan(y) else y for y in x]]
)
def test_a_list_as_pandas_writes_it(kind, tmp_path, labels):
    words = [list(np.array(["a", "b"])), ["c", "it's"]]
    pd.DataFrame({"tokens": words, "g": [kind([1.0, np.nan]), kind([2e-07, 1.0])]}).to_csv(tmp_path / "a.csv")
    assert labels(tmp_path / "a.csv", "g") == [["1", None], ["2e-07", "1"]]
    tables = {"train": pd.read_csv(tmp_path / "a.csv")}
    assert read_source(Source(train="frame"), tmp_path, tables).train.records[1].words == ["c", "it's"]


@pytest.mark.parametrize("cell", ["[x, y, x]", "[1 2 ... 3]"])
def test_a_list_that_cannot_be_read_gives_no_classes(cell, write, refusal):
    assert "looks like a list" in refusal(write("a.tsv", f"text\tg\na b c\t{cell}\nd e f g\t{cell}\n"), "g")


def test_a_json_array_on_one_long_line(write, load):
    text = json.dumps([{"text": "owl" * 700 + f" {n}", "y": n % 2} for n in range(1000)])
    assert len(text) > 2e6
    assert len(load(write("a.json", text), "y", dev=None).dev) == 200


@pytest.fixture
def workbook(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.sheet_state = "hidden"
    sheets = {
        "first": [["Owls, by mood"], [], [None, "Text", "y"], [None, "007 NA", 1], [], [None, 1984, 2.0], [None, "x"]],
        "2020": [["sentence_id", "word", "y"], [1, "Owls", True], [None, 7, False], [2, "Go", True]],
        "bare": [["a", "red wine"], ["b", "stale old bread"]],
    }
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book["first"].merge_cells("C6:C7")
    book.active = 1
    book.save(path := tmp_path / "My book.XLSX")
    return path


def test_a_workbook(workbook, load, refusal):
    assert texts(load(workbook, "y")) == [(["007", "NA"], "1"), (["1984"], "2"), (["x"], "2")]
    assert texts(load(workbook, "y", sheet="2020")) == [(["Owls", "7"], ["true", "false"]), (["Go"], ["true"])]
    assert len(load(workbook, "column1", sheet="bare", header=False, text_column="column2").train[1].words) == 3
    assert "sheet 'bare', row 1" in refusal(workbook, "y", dev_sheet="bare")
    table = workbook.with_name("b.csv")
    table.write_text("text,y\na,1\n")
    assert "no use for --data.dev_sheet" in refusal(workbook, "y", dev=table, dev_sheet="bare")
    assert "no use for --data.encoding" in refusal(workbook, "y", encoding="cp1252")
    assert "Did you mean 'first'?" in refusal(workbook, "y", sheet="frist")
    assert "--data.sheet" in refusal(workbook, "y", text_column="words")


@pytest.mark.parametrize(
    "flag",
    [{"text_column": "form"}, {"sentence_column": "id"}, {"header": False}, {"delimiter": ";"}, {"sheet": "a"}],
    ids=lambda flag: next(iter(flag)),
)
def test_a_flag_that_cannot_be_honoured_is_refused(flag, forms, tagged, write, refusal, tmp_path):
    name = f"--data.{next(iter(flag))}"
    assert f"has no use for {name}" in refusal(write("a.conllu", forms["conllu"].render(tagged)), **flag)
    with pytest.raises(AmnesicError, match=f"{name} describes your own data"):
        inspect_source(Source(corpus="sample-agreement", **flag), cache_dir=tmp_path)


def test_a_flag_may_describe_only_one_of_two_files(forms, tagged, write, load, refusal):
    treebank, table = (
        write("a.conllu", forms["conllu"].render(tagged)),
        write("b.csv", "item,xpos\nOwls hunt,NNS VBP\n"),
    )
    assert load(treebank, dev=table, text_column="item").dev[0].labels == ["NNS", "VBP"]
    assert "Leave out --data.level" in refusal(treebank, level="text")


def test_text_that_is_named_as_a_workbook(write, labels, refusal):
    path = write("a.xls", "text\ty\nOwls hunt\ta\nRain fell\tb\n")
    assert "add --data.format csv" in refusal(path, "y")
    assert labels(path, "y", format="csv") == ["a", "b"]
