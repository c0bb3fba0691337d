"""Where counterfactuals come from. Each expected text is written out."""

import gzip

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_amnesic import AmnesicError, Sentence
from lightning_amnesic.data import Source, corpus_from_sentences, format_inspection, inspect_source, load_corpus
from lightning_amnesic.data.counterfactuals.from_data import from_own_words
from lightning_amnesic.data.counterfactuals.pairing import in_pairs
from lightning_amnesic.data.counterfactuals.word_lists import Finder, read_lists
from lightning_amnesic.data.values import as_text

LISTS = {
    "f": ["she", "her", "Mary", "Mary Ann", "Zoë", "Jill", "她"],
    "m": ["he", "him", "Don", "Jo", "Ed", "Will", "他"],
}


def found(text, lists=LISTS):
    words, passages = as_text(text, "here")
    return Finder(read_lists(lists))(Sentence(words, None, passages=passages), "labelled")


def written(sentence):
    return " | ".join(each.text for each in sentence.written())


def changed(sentence, control=False):
    return [written(each.sentence) for each in sentence.versions if each.control == control]


def read(tmp_path, rows, **flags):
    pd.DataFrame(rows).to_csv(path := tmp_path / "rows.csv", index=False)
    return load_corpus(Source(train=str(path), dev=str(path), **flags), seed=0, cache_dir=tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She said  (Mary's)\tfood was HER best,Mary.", ["He said  (Don's)\tfood was HIM best,Don."]),
        ("we met mary ann and mary", ["we met jo and don"]),
        ("Then Jo left; he’d paid.", ["Then Mary Ann left; she’d paid."]),
        ("Zoe\u0308 came", ["Ed came"]),
        ("我看见她了", ["我看见他了"]),
        ("I will ask Will", ["I will ask Jill"]),
        ("Don't shelter the heron, Maryland", []),
        ("Mary met Don", []),
        ({"text": "Ask her.", "text_pair": "She knows"}, ["Ask him. | He knows"]),
    ],
)
def test_word_lists_keep_case_and_spacing(text, expected):
    assert changed(found(text)) == expected


def test_capitals_of_titles_sentences_and_abbreviations():
    lists = {"a": ["old lady", "Ann", "US"], "b": ["old man", "the boy", "UK"]}
    assert changed(found("The Old Lady Sings. Ann saw Ann.", lists)) == ["The Old Man Sings. The boy saw the boy."]
    assert changed(found("tell us", lists)) == []


def test_only_the_listed_letters_are_labelled():
    sentence = found("(Mary's) tea")
    assert list(zip(sentence.words, sentence.labels, strict=True)) == [
        ("(", None),
        ("Mary", "f"),
        ("'s)", None),
        ("tea", None),
    ]
    assert (written(sentence), sentence.versions[0].sentence.labels[1]) == ("(Mary's) tea", "m")


@given(st.lists(st.sampled_from(["she", "Her", "MARY", "Jill", "ate", "Soup", " ", " ", "  ", "\n", ",", "'s", "—"])))
def test_changing_a_text_twice_gives_it_back(parts):
    text = "So " + "".join(parts).strip()
    for once in changed(found(text)):
        assert (once != text, changed(found(once))) == (True, [text])


def test_a_word_with_no_partner_is_drawn_and_brings_a_control():
    lists = {"f": ["she", "Mary", "Anna", "Eve"], "m": ["he", "John", "Paul"], "n": ["they", "Kim", "Sam", "Lee"]}
    sentence = found("So Eve thinks she is Eve", lists)
    (male, neutral), (control,) = changed(sentence), changed(sentence, control=True)
    assert male in {f"So {name} thinks he is {name}" for name in ("John", "Paul")}
    assert neutral == "So Lee thinks they is Lee"
    assert control.split()[1] in ("Mary", "Anna")
    assert not changed(found("So Mary left"), control=True)


def test_a_table_of_words_as_users_save_it(tmp_path):
    (tmp_path / "r.csv").write_text('"","f","m"\n"1","she","he"\n"2","Zoë",NA\n"3","Ann","Ed"\n')
    (tmp_path / "excel.csv").write_text("Names;\r\n\r\nf;m\r\nshe ;he\r\nZoë;\r\nAnn;Ed\r\n;\r\n", "utf-8-sig")
    (tmp_path / "wide.tsv.gz").write_bytes(gzip.compress("f\tm\nshe\the\nZoë\nAnn\tEd".encode("utf-16")))
    book = openpyxl.Workbook()
    for row in (["f", "m"], ["she", "he"], ["Zoë"], ["Ann", "Ed"]):
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    for path in tmp_path.iterdir():
        assert read_lists(str(path)).words == {"f": ["she", "Zoë", "Ann"], "m": ["he", "", "Ed"]}, path.name
    for other in ("checked checked checked", "1 2 3"):
        rows = zip(["note", *other.split()], ["f", "she", "her", "Ann"], ["m", "he", "him", "Ed"], strict=True)
        (tmp_path / "more.csv").write_text("\n".join(map(",".join, rows)))
        with pytest.raises(AmnesicError, match="'note' numbers the rows or repeats one word"):
            read_lists(str(tmp_path / "more.csv"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"substitute": {"f": ["she"]}}, "has 1 class"),
        ({"substitute": {"f": ["she", "Kim"], "m": ["he", "kim"]}}, "'kim' is both 'f' and 'm'"),
        ({"substitute": {"f": [False], "m": ["yes"]}}, "Quote words such as no"),
        ({"substitute": {"f": ["Xena"], "m": ["Yuri"]}}, "no text has words of just one class"),
        ({"substitute": "names.csv"}, "names.csv: no such file"),
        ({"substitute": LISTS, "pair": "id"}, "Give only one"),
        ({"counterfactual": "none", "pair": "id"}, "Give only one"),
        ({"pair": "ids"}, "no column 'ids'. Set --data.pair"),
        ({"pair": "kind"}, "no text shares its 'kind'"),
        ({"pair": "id", "group": "kind"}, "line 3: the pair '1' lies in two groups"),
        ({"counterfactual": "other"}, "no column 'other'. Set --data.counterfactual"),
        ({"counterfactual": "no_such.module"}, "importing it failed"),
        ({"counterfactual": "math.sqrt"}, "line 2: math.sqrt raised TypeError"),
        ({"counterfactual": "new"}, "value is 'x'. Give one of 'f', 'm'"),
    ],
)
def test_a_mistake_is_named(tmp_path, flags, message):
    rows = {"text": ["she is in", "he is in"], "kind": ["f", "m"], "id": [1, 1], "new": ["a", "b"], "new_kind": "x"}
    with pytest.raises(AmnesicError, match=message):
        read(tmp_path, rows, property="kind", **flags)


def test_rows_that_share_an_id_are_versions_and_an_empty_cell_is_in_no_pair(tmp_path):
    rows = [("a 1", "x", "p"), ("a 2", "y", "p"), ("a 3", "y", "p"), ("a 4", "", "p")]
    rows += [("b 1", "x", ""), ("b 2", "y", ""), ("c 1", "x", "NA"), ("c 2", "y", "NA")]
    corpus = read(
        tmp_path, [dict(zip(("text", "kind", "id"), x, strict=True)) for x in rows], property="kind", pair="id"
    )
    assert list(map(changed, corpus.dev)) == [["a 2", "a 3"], ["a 1"], ["a 1"], [], [], [], [], []]
    paired = in_pairs(corpus, None)
    assert [(written(each), each.group) for each in paired.train] == [("a 1", "p"), ("a 2", "p"), ("a 3", "p")]
    assert [note.count for note in paired.notes if note.code == "no-counterfactual"] == [5, 5]


def test_pair_ids_are_read_as_other_columns_are_and_a_huge_pair_is_pointed_out(tmp_path):
    rows = {"text": [f"a {i}" for i in range(32)], "kind": [*"xy"] * 16, "id": ["1", "1.0", *["-1"] * 30]}
    assert "large-pair" in [x.code for x in in_pairs(read(tmp_path, rows, property="kind", pair="id"), None).notes]
    corpus = read(tmp_path, rows, property="kind", pair="id", missing=["id=-1"])
    assert list(map(written, in_pairs(corpus, None).dev)) == ["a 0", "a 1"]


def test_no_split_parts_a_pair_or_two_rows_that_are_each_others_counterfactual():
    pairs = [Sentence(f"{who} came {i}", who, pair=str(i)) for i in range(30) for who in ("she", "he")]
    for corpus in (
        corpus_from_sentences(pairs, seed=0),
        corpus_from_sentences([each.words for each in pairs], seed=0, substitute=LISTS),
    ):
        paired = in_pairs(corpus, None)
        train, dev = ({each.words[2] for each in part} for part in (paired.train, paired.dev))
        assert (len(paired.dev), bool(train), train & dev) == (30, True, set())
        assert len({each.group for each in paired.dev}) == len(dev)


@pytest.mark.parametrize("flags", [{"pair": "id"}, {"counterfactual": "new"}, {"substitute": LISTS}])
@pytest.mark.parametrize("whole", [False, True])
def test_a_choices_counterfactual_keeps_the_texts_own_answer_and_foil(tmp_path, flags, whole):
    texts = ["Mary Ann says that she won", "Jo says that he won"]
    rows = {"text": texts, "kind": ["f", "m"], "id": 1, "new": texts[::-1], "at": [4, 3], "wrong": ["he", "she"]}
    if whole:
        rows["wrong"] = ["Mary Ann says that he won", "Jo says that she won"]
    corpus = read(tmp_path, rows, property="kind", foil="wrong", score_at="all" if whole else "at", **flags)
    (version,) = corpus.dev[0].versions
    assert (written(version.sentence), version.value) == ("Jo says that she won", "m")
    assert " ".join(version.sentence.foil) == ("Jo says that he won" if whole else "he")
    assert whole or version.sentence.positions["at"] == [3]
    assert len({each.group for each in in_pairs(corpus, None).dev}) == 1


def test_a_column_keeps_its_spacing_and_may_have_its_value_beside_it(tmp_path):
    rows = {
        "text": ["a b", "c d", "e f g"],
        "age": [20, 30, 40],
        "new": ["x  y", "", "u v w"],
        "new_age": [25, 1, None],
    }
    dev = read(tmp_path, rows, property="age", numeric=True, counterfactual="new").dev
    assert [[(written(x.sentence), x.value) for x in each.versions] for each in dev] == [
        [("x  y", "25")],
        [],
        [("u v w", None)],
    ]


def test_a_function_may_give_several_texts_and_a_single_class_gains_its_opposite():
    def tenses(record):
        return [(record.text.replace("is", verb), tense) for verb, tense in (("was", "past"), ("will be", "future"))]

    texts = [("It  is here", "present"), ("So is that", "present")]
    first = corpus_from_sentences(texts, texts, seed=0, counterfactual=tenses).dev[0]
    assert changed(first) == ["It  was here", "It  will be here"]
    first = corpus_from_sentences(texts, texts, seed=0, counterfactual=lambda record: record.text.upper()).dev[0]
    assert first.versions[0].value == "not present"
    first = corpus_from_sentences(texts, texts, seed=0, counterfactual=lambda _: ["It was", "It will be"]).dev[0]
    assert changed(first) == ["It was", "It will be"]


def own_words(label):
    names = {"Mary": "f", "Anna": "f", "Eve": "f", "John": "m", "Paul": "m"}
    texts = [Sentence(["Then", f"{x}'s,", "cat", verb], label(kind)) for x, kind in names.items() for verb in "ab"]
    return from_own_words(corpus_from_sentences(texts, texts, seed=0), "labelled")


def test_labelled_words_are_drawn_from_the_data_with_a_control():
    first = own_words(lambda kind: [None, kind, None, None]).dev[0]
    assert changed(first) in (["Then John's, cat a"], ["Then Paul's, cat a"])
    assert changed(first, control=True) in (["Then Anna's, cat a"], ["Then Eve's, cat a"])


@pytest.mark.parametrize(
    "label",
    [lambda x: x, lambda x: [None, None, None, x], lambda x: [None, x, x, x], lambda x: [None, x, None, "other"]],
    ids=["a text's", "a place's", "most words'", "several classes'"],
)
def test_no_words_are_drawn_for_a_label_that_is_not_a_few_words_own(label):
    assert own_words(label).counterfactuals is None


def test_a_text_on_each_line_is_enough_and_the_command_takes_no_for_a_word(amnesic, tmp_path):
    (tmp_path / "raw.txt").write_text("There is no way out.\nWe are off\n")
    printed = amnesic("inspect", {"data.train": "raw.txt", "data.substitute": "{no: [no, off], yes: [one, on]}"}).out
    assert "There is [no] way out.\n    yes: There is [one] way out." in printed


def test_inspect_shows_texts_beside_their_counterfactuals(tmp_path):
    (path := tmp_path / "raw.csv").write_text('text\n"Yes, Mary, twice"\nNobody came\nWill did\n')
    summary = inspect_source(Source(dev=str(path), substitute=LISTS), cache_dir=tmp_path)
    assert summary["labels"] == {"f": 1, "m": 1}
    assert "2 texts have one.\n  Yes, [Mary], twice\n    m: Yes, [Don], twice\n" in format_inspection(summary)
