"""Bracketed trees and OntoNotes, which must agree about phrases."""

import pytest

from lightning_amnesic.data.limits import MAX_TREE_DEPTH

TREE = "(S (NP (DT The) (JJ old) (NN owl)) (VP (VBD flew) (PRT (RP off))) (. .))"
STARTS = ["yes", "no", "no", "yes", "yes", "no"]
ENDS = ["no", "no", "yes", "no", "yes", "yes"]
ONTONOTES = """\
#begin document (doc); part 000
doc 0 0 The DT (TOP(S(NP* - - - Ada (ANIMAL* (ARG0* (1
doc 0 1 old JJ * - - - Ada * * -
doc 0 2 owl NN *) - - - Ada *) *) 1)
doc 0 3 flew VBD (VP* fly 01 - Ada * (V*) -
doc 0 4 off RP (PRT*)) - - - Ada (PLACE) * -
doc 0 5 /. . *)) - - - Ada * * -

doc 0 0 Ada XX (TOP* - - - - (PERSON) -
doc 0 1 /- XX * - - - - * -
doc 0 2 knew VERB * know 01 - - * -
doc 0 3 /? XX *) - - - - * -

#end document
"""


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        f"(ROOT {TREE})",
        f"(TOP {TREE})",
        f"( {TREE} )",
        f"({TREE})",
        TREE.replace(" ", "\n  "),
        TREE.replace("(", "( ").replace(")", " )"),
        TREE.replace("(NP", "(NP-SBJ-1"),
        TREE.replace("(JJ old)", "(ADJP (NP (-NONE- *T*-1))) (JJ old) (-NONE- 0)"),
        TREE.replace("(VP", "(VP (NP (-NONE- *))"),
        f"*x* a banner *x*\n# a remark\n{TREE}\n(ROOT (-NONE- *))",
    ],
)
def test_spellings_of_one_tree(text, write, labels):
    path = write("a.txt", text)
    assert labels(path, "phrase-start") == [STARTS]
    assert labels(path, "phrase-end") == [ENDS]
    assert labels(path, "c-pos") == [["DET", "ADJ", "NOUN", "VERB", "PART", "PUNCT"]]


def test_a_trace_passes_its_bracket_to_the_next_word(write, labels):
    path = write("a.ptb", "(S (VB Try) (S (NP (-NONE- *)) (TO to) (VB go) (-NONE- *)) (RB now))")
    assert labels(path, "phrase-start") == [["yes", "yes", "no", "no"]]
    assert labels(path, "phrase-end") == [["no", "no", "yes", "yes"]]


def test_escapes_become_plain_marks(write, load):
    path = write("a.ptb", r"(S (-LRB- -LCB-) (NN cat-LRB-s-RRB-) (CD 1\/2) (-RRB- -RSB-) (. /?))")
    assert load(path).train[0].words == ["{", "cat(s)", "1/2", "]", "?"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{TREE}\n{TREE[:-1]}\n", "line 2: unbalanced brackets: this tree is never closed"),
        (f"{TREE}\n{TREE})\n", "line 2: unbalanced brackets: one ) too many"),
        (f"(ROOT {TREE}\n(ROOT {TREE}))\n", "line 1: unbalanced brackets: the next tree begins inside this one"),
        ("(S (NN owl) flew)", "line 1: the word 'flew' has no tag"),
        ("(S (NP the owl) (VBD flew))", "line 1: the words of this 'NP' have no tags"),
        ("(S owl (VBD flew))", "line 1: a bracket opens after the word 'owl'"),
        ("(S (NN owl) (VBD))", "line 1: the bracket 'VBD' holds no word"),
        ("(S " * (MAX_TREE_DEPTH + 1), "line 1: this tree is deeper than the limit"),
    ],
    ids=range(8),
)
def test_faulty_trees(text, message, write, refusal):
    assert message in refusal(write("a.ptb", text))


def test_a_tree_at_the_depth_limit(write, labels):
    depth = MAX_TREE_DEPTH - 1
    assert labels(write("a.ptb", "(S " * depth + "(NN a) (VB b)" + ")" * depth)) == [["NN", "VB"]]


def test_ontonotes(write, load, labels, notes):
    path = write("a.conll", ONTONOTES)
    assert [s.words for s in load(path).train] == [["The", "old", "owl", "flew", "off", "."], ["Ada", "-", "knew", "?"]]
    assert labels(path, "ner") == [["ANIMAL"] * 3 + ["O", "PLACE", "O"], ["PERSON", "O", "O", "O"]]
    assert labels(path, "f-pos")[1] == [None] * 4
    assert labels(path, "phrase-start") == [STARTS]
    assert labels(path, "phrase-end") == [ENDS]
    assert notes(path, "phrase-end")["no-parse"].count == 2


def test_ontonotes_folders_give_only_their_gold_files(write, load):
    write("data/a.v4_auto_conll", ONTONOTES)
    write("data/a.v4_gold_skel", ONTONOTES)
    assert len(load(write("data/a.v4_gold_conll", ONTONOTES).parent).train) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("JJ * - -", "JJ * -", "line 3: expected 13 columns, found 12"),
        (". *))", ". *)", "line 2: unbalanced brackets"),
        (". *))", ". *)))", "line 7: unbalanced brackets"),
        ("Ada *) *)", "Ada * *)", "line 6: unbalanced brackets around an entity"),
        ("(PERSON)", "(PERSON*", "line 12: unbalanced brackets: an entity is never closed"),
        ("0 1 old", "0 7 old", "line 3: expected word 1"),
        ("JJ *", "JJ NP", "line 3: 'NP' is not part of a parse"),
    ],
)
def test_faulty_ontonotes(old, new, message, write, refusal):
    assert message in refusal(write("a.gold_conll", ONTONOTES.replace(old, new)))
