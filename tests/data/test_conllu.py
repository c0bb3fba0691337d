import pytest


def conllu(*rows):
    """Cells are written with spaces here, and `~` stands for a space within one."""
    return "".join((row if row.startswith("#") else row.replace(" ", "\t").replace("~", " ")) + "\n" for row in rows)


TREEBANK = conllu(
    "# text = Ada's cats can't",
    "1-2 Ada's _ _ _ _ _ _ _ _",
    "1 Ada Ada PROPN NNP Number=Sing 3 nmod:poss _ NER=B-PERSON",
    "2 's 's PART POS _ 1 case _ NER=O",
    "3-3 cats _ _ _ _ _ _ _ _",
    "3 cats cat NOUN NNS Case=Nom|Number=Plur 4 nsubj _ SpaceAfter=No|NER=O",
    "3.1 gone go VERB VBN _ _ _ 0:root _",
    "4 can can AUX MD _ 0 root _ NER=O",
    "",
    "1 if if SCONJ IN _ 2 mark _ NER=O",
    "2 a~~b a~~b SYM SYM _ 0 root _ _",
    "3 oh oh INTJ UH _ 2 discourse _ NER=O",
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("c-pos", [["NOUN", "PART", "NOUN", "VERB"], ["ADP", "X", "X"]]),
        ("upos", [["PROPN", "PART", "NOUN", "AUX"], ["SCONJ", "SYM", "INTJ"]]),
        ("f-pos", [["NNP", "POS", "NNS", "MD"], ["IN", "SYM", "UH"]]),
        ("dep", [["nmod", "case", "nsubj", "root"], ["mark", "root", "discourse"]]),
        ("DEPREL", [["nmod:poss", "case", "nsubj", "root"], ["mark", "root", "discourse"]]),
        ("ner", [["PERSON", "O", "O", "O"], ["O", None, "O"]]),
        ("column:ner", [["B-PERSON", "O", "O", "O"], ["O", None, "O"]]),
        ("feats:Number", [["Sing", None, "Plur", None], [None, None, None]]),
    ],
)
def test_properties(name, expected, write, load):
    train = load(write("a.conllu", TREEBANK), name).train
    assert [list(sentence.words) for sentence in train] == [["Ada", "'s", "cats", "can"], ["if", "a  b", "oh"]]
    assert [sentence.labels for sentence in train] == expected


def test_untagged_words_are_outside_where_only_entities_are_tagged(write, labels):
    text = TREEBANK.replace("NER=O", "Gloss=x").replace("NER=", "NE=")
    assert labels(write("a.conllu", text), "ner") == [["PERSON", "O", "O", "O"], ["O", "O", "O"]]


def test_a_sentence_without_upos_does_not_fall_back_on_xpos(write, labels):
    text = TREEBANK + conllu("", "1 to to _ TO _ 0 root _ _")
    assert labels(write("a.conllu", text), "c-pos")[-1] == [None]


def test_conll_x_with_penn_tags(write, labels):
    text = conllu("1 Owls _ NNS NNS _ 2 SBJ 2 SBJ", "2 hunt _ VBP VBP _ 0 ROOT 0 ROOT")
    assert labels(write("a.conll", text), "c-pos") == [["NOUN", "VERB"]]


def test_conllu_plus(write, pairs):
    text = conllu("# global.columns = FORM UPOS MY:ROLE", "# sent_id = 1", "# SYM mark", "Owls NOUN agent")
    path = write("a.txt", text.replace("# SYM mark", "#\tSYM\tmark"))
    assert pairs(path, "upos") == [[("#", "SYM"), ("Owls", "NOUN")]]
    assert pairs(path, "my:role") == [[("#", "mark"), ("Owls", "agent")]]


def test_a_hidden_document_is_left_out_however_short(write, load):
    text = conllu("# newdoc id = a", "1 __ _ X XX _ 0 root _ _", "", "# newdoc id = b") + TREEBANK
    assert len(load(write("a.conllu", text)).train) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tcase\t", "\t", "line 4: expected 10 columns, found 9"),
        ("\tcase\t", "\tcase\tx\t", "line 4: expected 10 columns, found 11"),
        ("\n\n", "\n", "line 9: expected word 5, found the id '1'"),
        ("4\tcan\t", "x\tcan\t", "line 8: expected word 4, found the id 'x'"),
        ("4\tcan\t", "4\t\t", "line 8: the word is empty"),
        ("\tAUX\t", "\tVerb\t", "line 2: 'Verb' is neither a universal nor a Penn tag"),
        ("# text", "# global.columns = ID UPOS\n# text", "line 1: global.columns must name FORM"),
    ],
)
def test_faults_name_their_line(old, new, message, write, refusal):
    assert f"a.conllu, {message}" in refusal(write("a.conllu", TREEBANK.replace(old, new)), "c-pos")


def test_a_lacking_feature_lists_those_there_are(write, refusal):
    assert "Did you mean 'feats:Number'?" in refusal(write("a.conllu", TREEBANK), "feats:Numbr")


@pytest.mark.parametrize(
    ("width", "name"), [(4, "a.conllu"), (7, "a.conllx"), (8, "a.conll"), (9, "a"), (12, "a.conll")]
)
def test_conll_with_fewer_or_more_than_ten_columns(width, name, write, labels, refusal):
    rows = ["1 Owls owl NOUN NNS _ 2 nsubj _ _ _ ARG0", "2 hunt hunt VERB VBP _ 0 root _ _ hunt.01 V"]
    text = "".join("\t".join(row.split()[:width]) + "\n" for row in rows)
    # Another sentence may have a column for each of more predicates.
    path = write(name, text + "\n" + text.replace("\n", "\t_\n" if width > 10 else "\n"))
    assert labels(path, "c-pos") == [["NOUN", "VERB"]] * 2
    if width < 8:
        assert "no labels for the property 'dep'" in refusal(path, "dep")
    else:
        assert labels(path, "dep")[1] == ["nsubj", "root"]
    assert width < 12 or labels(path, "column12")[1] == ["ARG0", "V"]


@pytest.mark.parametrize(
    "rows",
    [
        ["1 Owls owl owl NNS NNS _ _ 2 2 SBJ SBJ _ _", "2 hunt hunt hunt VBP VBP _ _ 0 0 ROOT ROOT Y hunt.01"],
        ["1 Owls NOUN NNS 2", "2 hunt VERB VBP 0"],
    ],
    ids=["conll-2009", "no-lemma"],
)
def test_columns_in_another_order_are_not_given_the_standard_names(rows, write, refusal):
    message = refusal(write("a.conllx", "".join("\t".join(row.split()) + "\n" for row in rows)), "upos")
    assert "# global.columns" in message
    assert "--data.format columns" in message
