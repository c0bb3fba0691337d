import pytest

WORDS = ["Ada", "Byron", "left", "Paris", "Rome"]
TYPES = ["PER", "PER", "O", "LOC", "LOC"]
SCHEMES = {
    "iob1": "I-PER I-PER O I-LOC B-LOC",
    "iob2": "B-PER I-PER O B-LOC B-LOC",
    "bioes": "B-PER E-PER O S-LOC S-LOC",
    "bilou": "B-PER L-PER O U-LOC U-LOC",
}
LAYOUTS = {
    "two": "{word} {tag}",
    "tabs": "{word}\t{tag}",
    "trailing-tab": "{word}\t{tag}\t",
    "aligned": "{word:12}{tag}",
    "conll2003": "{word} NNP I-NP {tag}",
    "uner": "{number}\t{word}\t{tag}\t-\tsomeone",
    "nested": "{number}\t{word}\t{tag}\tO",
}


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_schemes_and_layouts(scheme, layout, write, load):
    rows = enumerate(zip(WORDS, scheme.split(), strict=True), 1)
    sentence = "".join(layout.format(number=n, word=word, tag=tag) + "\n" for n, (word, tag) in rows)
    text = f"-DOCSTART- -X- -X- O\n\n# sent_id = 1\n# a remark\n{sentence}\n-DOCSTART- -X- -X- O\n{sentence}"
    train = load(write("a.txt", text), "ner", target="ner").train
    assert [(s.words, s.labels, s.targets) for s in train] == [(WORDS, TYPES, scheme.split())] * 2


def test_chunks_are_not_taken_for_entities(write, labels, refusal):
    path = write("a.txt", "Owls NNS B-NP\nhunt VBP B-VP\n. . O\n")
    assert "no labels for the property 'ner'" in refusal(path, "ner")
    assert labels(path, "chunk") == labels(path, "column3") == [["B-NP", "B-VP", "O"]]
    assert labels(path, "c-pos") == [["NOUN", "VERB", "PUNCT"]]


def test_a_bracket_as_the_first_word_is_no_tree(write, pairs):
    assert pairs(write("a.txt", "( O\nAda B-PER\n) O\n"), "ner") == [[("(", "O"), ("Ada", "PER"), (")", "O")]]


@pytest.mark.parametrize("text", ["Word NER\nAda B-PER\nleft O\n", "1-2 Adaleft _\n1 Ada B-PER\n2 left O\n2.1 it O\n"])
def test_headers_and_ranges_are_not_words(text, write, pairs):
    assert pairs(write("a.iob2", text), "ner") == [[("Ada", "PER"), ("left", "O")]]


def test_own_labels_and_empty_cells(write, labels):
    assert labels(write("a.txt", "owls\talive\nand\t\n\nkettles\t dead \n"), "label") == [["alive", None], ["dead"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ada NNP B-PER\nleft O\nus PRP O\n", "line 2: expected 3 columns, found 2"),
        ("Ada B-PER\n26 000 O\nus O\n", "line 2: expected 2 columns, found 3"),
        ("Ada\tB-PER\n26 000\nus\tO\n", "line 2: expected 2 columns, found no tab"),
        ("1\tAda\tB-PER\n2\tleft\tO\n1\tWe\tO\n", "line 3: expected word 3"),
    ],
)
def test_faults_name_their_line(text, message, write, refusal):
    assert message in refusal(write("a.txt", text), "ner")


def test_labels_with_a_space_beside_a_word_on_each_line(write, labels):
    path = write("a.txt", "Owls\tNOUN\tnom pl\nhunt\tVERB\tpres pl\n\nGo\tVERB\timp sg\n")
    assert labels(path, "column3") == [["nom pl", "pres pl"], ["imp sg"]]


def test_two_columns_of_entity_tags_are_not_chosen_between(write, labels, refusal):
    path = write("a.txt", "Ada B-PER B-LOC\nleft O O\n")
    assert "--data.property ner:column2 or --data.property ner:column3" in refusal(path, "ner")
    assert labels(path, "ner:column2") == [["PER", "O"]]
