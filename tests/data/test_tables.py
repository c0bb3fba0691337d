"""CSV, TSV and JSON Lines."""

import pytest

EXPECTED = [(["Fine,", "thanks"], "good"), (["So", '"very"', "dull"], "bad")]
CSV = 'text,mood\n"Fine, thanks",good\n"So ""very"" dull",bad\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.csv", 'text;mood\nFine, thanks;good\n"So ""very"" dull";bad\n'),
        ("a.csv", 'text\tmood\nFine, thanks\tgood\n"So ""very"" dull"\tbad\n'),
        ("a.tsv", 'text\tmood\nFine, thanks\tgood\nSo "very" dull\tbad\n'),
        ("a.csv", "Text, moods and more\n\n" + CSV),
        ("a.txt", "Survey,\n,\n" + CSV),
        ("a.csv", CSV.replace("\n", "\n,\n\n")),
        ("a.csv", CSV.replace("text,mood", '" TEXT ","Mood"')),
        ("a.csv", CSV.replace(",good", ", good ").replace("\n", ",,\n")),
        ("a.csv", CSV.replace("Fine, ", "Fine,\n")),
        ("a.csv", CSV.replace("good\n", "good\ntext,mood\n")),
        ("a.csv", ',words,text,mood\n0,2,"Fine, thanks",good\n1,3,"So ""very"" dull",bad\n'),
        ("a.csv", 'sentence_id,text,mood\n1,"Fine, thanks",good\n1,"So ""very"" dull",bad\n'),
        ("a.csv", "tokens,mood\n\"['Fine,' 'thanks']\",good\n\"['So' '\"\"very\"\"'\n 'dull']\",bad\n"),
        ("a.jsonl", '{"Text": "Fine, thanks", "mood": "good"}\n\n{"text": "So \\"very\\" dull", "MOOD": " bad"}'),
        ("a.json", '[\n{"text": "Fine, thanks", "mood": "good"},\n{"text": "So \\"very\\" dull", "mood": "bad"}\n]'),
    ],
    ids=range(16),
)
def test_a_label_for_each_text(name, text, write, load):
    assert [(s.words, s.labels) for s in load(write(name, text), "mood").train] == EXPECTED


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Sentence #,Word,Tag\nSentence: 1,Ada,B-PER\n,left,O\nSentence: 2,Rome,B-LOC\n,fell,O\n"),
        ("a.csv", "sentence_id,words,labels\n0,Ada,B-PER\n,,\n0,left,O\n1,Rome,B-LOC\n1,fell,O\n"),
        ("a.csv", "doc_id,sent,text,ner\na,1,Ada,B-PER\na,1,left,O\nb,1,Rome,B-LOC\nb,1,fell,O\n"),
        ("a.tsv", "word\ttag\nAda\tB-PER\nleft\tO\n\nRome\tB-LOC\nfell\tO\n"),
        ("a.tsv", "id\tform\tner\n1-2\tAdaleft\t_\n1\tAda\tPER\n2\tleft\tO\n\n1\tRome\tLOC\n2\tfell\tO\n"),
        ("a.csv", "#,X,E-mail,text,ner\n1,1,a,Ada left,B-PER O\n2,2,b,Rome fell,B-LOC O\n"),
        ("a.csv", "text,ner\nAda left,B-PER O\nRome fell,B-LOC O\n"),
        ("a.jsonl", '{"text": "Ada left", "ner": ["B-PER", "O"]}\n{"text": "Rome fell", "ner": ["B-LOC", "O"]}'),
    ],
    ids=range(8),
)
def test_a_label_for_each_word(name, text, write, pairs):
    assert pairs(write(name, text), "ner") == [[("Ada", "PER"), ("left", "O")], [("Rome", "LOC"), ("fell", "O")]]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_flags_name_the_columns(name, write, pairs, notes, refusal):
    text = "utt,item,role\nx,Ada,agent\nx,left,act\ny,Go,act\n"
    path = write(name, text.replace(",", "\t") if name == "a.tsv" else text)
    assert "--data.text_column; there are: 'utt', 'item', 'role'" in refusal(path, "role")
    assert "one-word-sentences" in notes(path, "role", text_column="item")
    sentences = pairs(path, "role", text_column="Item", sentence_column="UTT")
    assert sentences == [[("Ada", "agent"), ("left", "act")], [("Go", "act")]]
    assert "--data.sentence_column" in refusal(path, "role", text_column="item", sentence_column="nope")


def test_a_bare_quotation_mark_swallows_no_rows(write, pairs):
    path = write("a.csv", 'sent,word,tag\n1,",open\n1,Go,verb\n1,",close\n')
    assert pairs(path, "tag") == [[('"', "open"), ("Go", "verb"), ('"', "close")]]


def test_cells_are_never_converted(write, labels):
    path = write("a.csv", "text,code\na b,007\nc d,7\ne f,NA\ng h,\n")
    assert labels(path, "column:code", missing=[]) == ["007", "7", "NA", None]


def test_json_values_and_targets(write, load):
    text = '{"text": "a b", "n": 1, "gold": true}\n{"text": "c", "n": 2.0}\n{"text": "d", "n": null, "gold": false}\n'
    corpus = load(write("a.jsonl", text + '{"text": " ", "n": 3}'), "n", target="gold")
    assert [(s.labels, s.targets) for s in corpus.train] == [("1", "true"), ("2", None), (None, "false")]
    assert {"empty-texts", "missing-targets", "unlabelled"} <= {note.code for note in corpus.notes}


def test_an_unusable_column_matters_only_if_asked_for(write, labels, refusal):
    path = write("a.jsonl", '{"text": "a", "y": 0, "meta": {"k": 1}}\n{"text": "b", "y": 1, "meta": {}}\n')
    assert labels(path, "y") == ["0", "1"]
    assert "line 1: the column 'meta' holds a dict" in refusal(path, "meta")
    assert "Set --data.target to one it has: 'y'" in refusal(path, "y", target="gold")


def test_numbered_entity_tags_are_not_taken_for_types(write, labels, refusal):
    path = write("a.jsonl", '{"tokens": ["Ada", "Byron"], "ner_tags": [1, 2]}\n')
    assert "--data.property column:ner_tags" in refusal(path, "ner")
    assert labels(path, "column:ner_tags") == [["1", "2"]]


def test_universal_tags_are_not_taken_for_fine_ones(write, labels, refusal):
    path = write("a.csv", "text,pos\nAda can,PROPN AUX\n")
    assert labels(path, "c-pos") == [["NOUN", "VERB"]]
    assert "no labels for the property 'f-pos'" in refusal(path, "f-pos")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "text,y\na,1\nb\nc,2\n", "line 3: expected 2 columns, found 1"),
        ("a.csv", "text,y\na,1\nb, c,2\nd,2\n", "line 3: expected 2 columns, found 3"),
        ("a.csv", 'text,y\na,1\n"b,2\nc,2\n', "line 3: this row cannot be split"),
        ("a.tsv", 'text\ty\n"a\t1\nb\nc"\t2\n', "line 2: this row cannot be split"),
        ("a.csv", "text,y\n", "has a header and no rows"),
        ("a.csv", "text,y,Y\na,1,2\nb,2,1\n", "line 2: the column 'y' is there twice"),
        ("a.csv", "text,y\na b,p q\nc d e,p q\nf g h,q q p\n", "line 3: 3 words but 2 labels"),
        ("a.csv", "word,y\na,1\nb,2\n", "--data.sentence_column"),
        ("a.csv", "sentence,word,y\nOwls hunt,Owls,1\nRain fell,fell,2\n", "--data.text_column"),
        ("a.csv", "sent,word,y\n1,a,p\n2,b,q\n1,c,p\n", "line 4: the sentence '1' began earlier"),
        ("a.csv", "sent,word,y\n1,a,p\n1,,q\n1,c,p\n", "line 3: '' is not a word"),
        ("a.tsv", "A dull film\tbad\nA fine one\tgood\n", "--data.text_column"),
        ("a.jsonl", '{"text": "a", "y": 1}\n{"text": "b", "y": 2', "line 2: not JSON"),
        ("a.jsonl", '{"text": "a", "y": 1}\n[1]', "line 2: this is not a JSON object"),
        ("a.jsonl", '{"text": "a", "y": 1}\n{"y": 2}', "line 2: the column 'text' is missing"),
        ("a.jsonl", '{"text": "a b", "y": [1, 2]}\n{"text": "c", "y": [1, 2]}', "line 2: 1 words but 2 labels"),
        ("a.jsonl", '{"text": "a b", "y": [1, 2]}\n{"text": "c", "y": 1}', "line 2: 'y' is one label for the text"),
        ("a.jsonl", '{"tokens": ["a", 7], "y": 1}', "line 1: the word '7' is not a string"),
        ("a.jsonl", '{"text": "\\ud83d", "y": 1}', "half of a surrogate pair"),
        ("a.jsonl", '{"text": ' + "[" * 100_000, "line 1: this JSON is nested too deeply"),
    ],
    ids=range(20),
)
def test_faults(name, text, message, write, refusal):
    assert message in refusal(write(name, text), "y")
