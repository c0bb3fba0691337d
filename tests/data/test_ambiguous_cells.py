"""A cell that could mean two things gives the clean file's corpus, or a refusal whose advice gives it."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_amnesic import AmnesicError, Sentence
from lightning_amnesic.data import Source, corpus_from_sentences, load_corpus
from tests import tiny

AGES = np.random.default_rng(0).integers(18, 81, 200).tolist()


def table(**columns):
    rows = [("text", *columns), *((f"text {i}", *row) for i, row in enumerate(zip(*columns.values(), strict=True)))]
    return "".join(";".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("marker", ["NA", "N/A", "#N/A", "NaN", "nan", "<NA>", "NULL", "null"])
def test_a_marker_for_no_value_is_an_empty_cell_in_every_column(marker, write, load):
    def read(gap):
        columns = {name: ["a", "b", gap, "b", "a"] for name in ("held", "part")}
        path = write("a.csv", table(kind=["f", gap, "m", "m", "f"], gold=[gap, "x", "x", "x", "y"], **columns))
        corpus = load(path, "kind", target="gold", hold=["auto", "held"], by="part")
        return corpus.train, corpus.by

    assert read(marker) == read("")


def test_a_flag_keeps_na_as_a_class_and_the_word_stays_a_word(write, load, notes):
    path = write("a.csv", "text,region\nNA wins,NA\nnull,EU\nwe lose,AS\n")
    assert [(s.words, s.labels) for s in load(path, "region").train[:2]] == [(["NA", "wins"], None), (["null"], "EU")]
    assert "'NA' means no label in 2 of them; see --data.missing" in notes(path, "region")["unlabelled"].message
    assert load(path, "region", missing=[]).train[0].labels == "NA"


def test_none_could_be_either(write, labels, refusal):
    path = write("a.csv", table(harm=["None", "mild", "severe"]))
    assert "--data.missing auto" in refusal(path, "harm")
    assert labels(path, "harm", missing="auto")[0] == "None"
    assert labels(path, "harm", missing=["auto", "None"])[0] is None


def test_a_code_in_one_column_is_a_value_in_the_others(write, load):
    def read(gap, **flags):
        path = write("a.csv", table(height=[gap, 170, 180, 165], gold=[0, 1, 0, 1], part=[1, 0, 0, 9]))
        return load(path, "height", numeric=True, target="gold", by="part", **flags)

    clean, coded = read(""), read(0, missing=["auto", 0, "part=9"])
    assert (coded.train, coded.by) == (clean.train, ["1", "0", "0", "(none)"])


def test_a_gold_label_that_is_one_of_the_models_classes_is_never_missing():
    model = tiny.model("bert", "SequenceClassification", id2label={0: "NA", 1: "born_in"})
    data = [Sentence(text, str(i % 2), ["NA", "born_in", "NaN"][i % 3]) for i, text in enumerate(tiny.TEXTS[:30])]
    assert tiny.study(model, data, data[:9]).tokens.eval == 6


@pytest.mark.parametrize("flag", ["property", "by", "group"])
def test_values_that_differ_in_case_are_refused_until_they_are_said_to_differ(flag, write, load, refusal):
    path = write("a.csv", table(gender=["male", "female", "Male"], kind="aba"))
    message = refusal(path, **{"property": "kind", flag: "gender"})
    assert all(x in message for x in ("'Male', 'male'", "spell them one way", f"--data.{flag} column:gender"))
    corpus = load(path, **{"property": "kind", flag: "column:gender"})
    assert (corpus.by or [each.group or each.labels for each in corpus.train]) == ["male", "female", "Male"]


def test_the_same_for_sentences_in_memory():
    data = [("a b", "Male"), ("c d", "male"), ("e f", "female")]
    with pytest.raises(AmnesicError, match="column:labels"):
        corpus_from_sentences(data, data, seed=0)
    assert corpus_from_sentences(data, data, seed=0, property="column:labels").train[0].labels == "Male"


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (AGES, [999] * 4),
        (AGES, [-1] * 5),
        (AGES, [99] * 3),
        (AGES, [998, 999, -999] * 2),
        (AGES, [5555] * 60),
        ([age % 5 + 1 for age in AGES], [9] * 4),
    ],
)
@pytest.mark.parametrize("flag", ["property", "hold"])
def test_a_code_for_no_value_is_refused_and_the_advice_gives_the_clean_file(values, codes, flag, write, load, refusal):
    def file(cells):
        return write("a.csv", table(age=[each + 0.5 * (flag == "hold") for each in values] + cells, kind=kinds))

    kinds = ["ab"[i % 2] for i in range(len(values) + len(codes))]
    flags = {"property": "age", "numeric": True} if flag == "property" else {"property": "kind", "hold": "age"}
    codes = [99 if code == 9 and flag == "hold" else code for code in codes]
    clean = load(file([""] * len(codes)), **flags).train
    advice = re.search(r'--data.missing "\[(.*)\]"', refusal(file(codes), **flags))[1].split(", ")
    assert load(file(codes), **flags, missing=advice).train == clean
    assert load(file(codes), **flags | {flag: "column:age"}).train != clean


@given(st.integers(0, 2**16), st.sampled_from(["normal", "uniform", "exponential", "poisson"]), st.integers(30, 300))
def test_ordinary_numbers_are_not_taken_for_codes(seed, kind, count):
    random = np.random.default_rng(seed)
    numbers = random.poisson(8, count) if kind == "poisson" else getattr(random, kind)(size=count)
    data = [(f"text {i}", number) for i, number in enumerate(numbers)]
    train = corpus_from_sentences(data, data[:1], seed=0, numeric=True).train
    assert [float(each.labels) for each in train] == numbers.tolist()


def test_a_point_that_could_separate_thousands(write, labels, refusal):
    path = write("a.csv", table(income=["950", "1.000", "2.450", "500"]))
    assert "holds 950 and 1.000, which could be 1 or 1000" in refusal(path, "income", numeric=True)
    assert labels(path, "column:income", numeric=True) == ["950", "1", "2.45", "500"]
    assert labels(write("b.csv", table(x=["3", "1.250", "2.5"])), "x", numeric=True) == ["3", "1.25", "2.5"]


REGIONS = """item,condition,region,content
1,match,1,The fox
1,match,2,by the hens
1,match,3,waits
1,mismatch,1,The fox
1,mismatch,2,by the hens
1,mismatch,3,wait
"""


def test_several_columns_may_identify_a_sentence(write, amnesic):
    flags = {"data.train": write("a.csv", REGIONS), "data.text_column": "content", "data.property": "condition"}
    error = amnesic("inspect", {**flags, "data.sentence_column": "item"}, code=2).error
    assert '--data.sentence_column "[item, condition]"' in error
    summary = json.loads(amnesic("inspect", {**flags, "data.sentence_column": "[item, condition]", "json": True}).out)
    assert (summary["sentences"], summary["words"], summary["labels"]) == (2, 12, {"match": 6, "mismatch": 6})
    assert " ".join(word for word, _ in summary["first"][1]) == "The fox by the hens wait"


@pytest.mark.parametrize(
    ("regions", "property"),
    [("1 2 4", "condition"), ("subject phrase verb", "condition"), ("1 2", "condition"), ("1 2 3", "region")],
)
def test_regions_show_where_a_sentence_begins_however_they_are_named(regions, property, write, load, refusal):
    rows = [f"{n // 2},{'ab'[n % 2]},{region},word {n} {region}\n" for n in range(6) for region in regions.split()]
    path, flags = write("a.csv", "item,condition,region,content\n" + "".join(rows)), {"text_column": "content"}
    assert '"[item, condition]"' in refusal(path, property, sentence_column="item", **flags)
    assert len(load(path, property, sentence_column=["item", "condition"], **flags).train) == 6


def test_a_regions_foil_is_taken_once(write, load):
    rows = "1,The dogs,pl,false,\n1,are sleeping,,true,is sleeping\n2,A cat,sg,false,\n2,has gone,,true,have gone\n"
    flags = {"text_column": "content", "sentence_column": "item", "score_at": "verb", "foil": "wrong"}
    first = load(write("a.csv", "item,content,number,verb,wrong\n" + rows), "number", **flags).train[0]
    assert (first.positions["verb"], " ".join(first.foil)) == ([2, 3], "is sleeping")


def test_ordinary_files_that_resemble_a_slip_are_read(write, load):
    tweets = [f"{n // 4},{n // 4 - (n >= 44)},{n % 4 + 1 + 4 * (n >= 44)},w{n},{'ab'[n % 2]}\n" for n in range(48)]
    assert len(load(write("a.csv", "sentence_id,tweet,place,word,kind\n" + "".join(tweets)), "kind").train) == 12
    assert len(load(write("b.csv", "text,kind\n太好了!,a\n不好看.,b\n真的吗?,a\n"), "kind").train) == 3
    path = write("c.csv", table(kind="abab", post=[1234567890123456789 + n for n in range(4)]))
    assert len({each.group for each in load(path, "kind", group="post").train}) == 4


def test_a_slip_in_one_rows_key_does_not_cut_a_sentence_in_two(write, load, refusal):
    rows = [f"s{n // 4},{n % 4 + 1},w{n},{'ab'[n % 2]},{n % 12 + 1}\n" for n in range(48)]
    header = "sentence_id,place,word,kind,place_in_document\n"
    assert len(load(write("clean.csv", header + "".join(rows)), "kind").train) == 12
    message = refusal(write("slip.csv", header + "".join(rows).replace("s3,1,", "S3,1,")), "kind")
    assert "line 15: 'sentence_id' changes while 'place' counts on" in message


def test_running_text_with_a_row_for_each_word_is_not_read_as_one_word_texts(write, load, refusal):
    path = write("a.csv", "text,kind\n" + "Owls,a\nhunt,b\n.,c\nWe,a\nsleep,b\n.,c\n")
    assert all(flag in refusal(path, "kind") for flag in ("--data.sentence_column", "--data.level text"))
    assert len(load(path, "kind", level="text").train) == 6


def test_evaluation_data_with_none_of_the_training_classes_is_refused(write, refusal):
    dev = write("b.csv", table(gender=["F", "M"]))
    assert "Spell them the same way" in refusal(write("a.csv", table(gender=["female", "male"])), "gender", dev=dev)


@pytest.mark.parametrize("name", ["features", "column_names", "with_format"])
def test_a_frames_column_may_be_named_as_a_datasets_attribute(name, tmp_path):
    frame = pd.DataFrame({"text": ["a b", "c d"], name: ["x", "y"]})
    source = Source(train="frame", dev="frame", property=name)
    corpus = load_corpus(source, seed=0, cache_dir=tmp_path, tables={"train": frame, "dev": frame})
    assert [each.labels for each in corpus.train] == ["x", "y"]


def test_two_unicode_forms_of_a_label_are_one_class_and_a_lookalike_is_refused(write, load, refusal):
    rows = ["sentence_id,word,kind", "1,a,caf\u00e9", "1,b,cafe\u0301", "2,c,x", "2,d,\uff58", "2,e,y"]
    assert load(write("a.csv", "\n".join(rows[:-2])), "kind").train[0].labels == ["caf\u00e9"] * 2
    assert "'x', '\uff58'. If they are one value" in refusal(write("b.csv", "\n".join(rows)), "kind")


@pytest.mark.parametrize("mark", ",|;")
def test_several_tags_in_a_cell(mark, write, load, refusal):
    path = write("a.conll", f"Ada\tB-PER\nleft\tO\nRome\tB-LOC{mark}B-ORG\n")
    assert "several tags in one cell, and each combination" in refusal(path, "ner")
    assert "each combination as a class, write --data.property column:label" in refusal(path, "label")
    moods = write("a.tsv", f"text\ty\nA\tjoy\nB\tfear\nC\tjoy{mark}fear\nD\tRome{mark} Italy\n")
    assert f"as in 'joy{mark}fear'" in refusal(moods, "y")
    assert len({each.labels for each in load(moods, "column:y").train}) == 4


def test_one_number_in_two_spellings(write, load, refusal):
    path = write("a.csv", "text,g,gold,h\na,1,0.0,2\nb,1.0,0,3.0\nc,0,1,2.0\nd,0.00,1.0,3\n")
    values = [(s.labels, s.targets, s.others["h"]) for s in load(path, "g", target="gold", hold=["h"]).train]
    assert values == [("1", "0", "2"), ("1", "0", "3"), ("0", "1", "2"), ("0", "1", "3")]
    assert "holds '1.1', '1.10'" in refusal(write("b.csv", "text,g\na,1.1\nb,1.10\nc,7\n"), "g")


def test_labels_of_two_words_on_texts_of_two_words(write, labels, refusal):
    path = write("a.csv", "text,g,gold\nold owl,quite tame,a\nnew kettle,quite loud,b\n")
    assert "--data.level text or --data.level word" in refusal(path, "g")
    assert labels(path, "g", level="text") == ["quite tame", "quite loud"]
    assert labels(path, "g", level="word") == [["quite", "tame"], ["quite", "loud"]]
    assert labels(path, "gold") == ["a", "b"]
    assert labels(write("b.csv", "text,g\nold owl,_ one\nold owls,_ many\n"), "g") == [[None, "one"], [None, "many"]]


def test_labels_for_other_tokens_than_the_texts_words_are_no_classes(write, refusal):
    path = write("a.tsv", "text\tg\nOwls hunt mice.\tp q p r\nRain fell on us all.\tp q s p p r\n")
    assert "--data.level word" in refusal(path, "g")
    assert "3 words but 4 labels" in refusal(path, "g", level="word")


def test_a_column_of_measurements(write, load, refusal):
    path = write("a.csv", "text,ms\n" + "".join(f"owl {n},{n * 1.25}\n" for n in range(40)))
    assert all(flag in refusal(path, "ms") for flag in ("--data.numeric true", "--data.property column:ms"))
    assert load(path, "ms", numeric=True).numeric
    assert len({s.labels for s in load(path, "column:ms").train}) == 40


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Positive", "Positive.", "Negative"], "spell them one way"),
        (["very good", "'very  good'", "bad"], "spell them one way"),
        (["3,5", "4,25", "2"], "write the numbers as 1234.5"),
        (["1.200,50", "980,00"], "write the numbers as 1234.5"),
    ],
)
def test_stray_marks_and_decimal_commas_make_no_classes(write, refusal, labels, cells, expected):
    path = write("a.csv", "text;kind\n" + "".join(f"Owls hunt at dusk again tonight;{cell}\n" for cell in cells))
    assert expected in refusal(path, "kind")
    assert labels(path, "column:kind") == cells


def test_signs_tell_classes_apart_and_held_numbers_are_checked_for_commas(write, refusal, labels):
    cells = ["A", "A+", "A-", ".", "?"]
    path = write("a.csv", "text;kind;size\n" + "".join(f"Owls hunt;{x};{i % 2},5\n" for i, x in enumerate(cells)))
    assert labels(path, "kind") == cells
    assert "--data.hold column:size" in refusal(path, "kind", hold="size")


def test_the_other_words_of_an_item_with_one_label_do_not_count_as_unlabelled(write, notes):
    train = write("a.jsonl", '{"text": "Owls hunt", "number": ["many", "one"]}\n')
    dev = write("b.csv", "text,number,subject\nThe owls hunt,many,1\nThe owl hunts,one,1\n")
    assert "unlabelled" not in notes(train, "number", dev=dev, edit_at="subject")
