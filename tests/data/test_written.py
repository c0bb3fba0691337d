"""Every reader keeps the text as it was written, and pairs and chats keep their parts."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_amnesic import AmnesicError, Sentence
from lightning_amnesic.data import Source, corpus_from_sentences, load_corpus
from lightning_amnesic.data.values import as_text
from lightning_amnesic.data.written import Passage, rewritten, with_spans

JOINED = "SpaceAfter=No"


def treebank(text, *rows):
    lines = [
        f"{number}\t{form}\t_\t{'XY'[i % 2]}\t_\t_\t0\tdep\t_\t{misc}" for i, (number, form, misc) in enumerate(rows)
    ]
    return "\n".join([f"# text = {text}"] * bool(text) + lines) + "\n\n"


@pytest.fixture
def first(tmp_path):
    def read(name, content, property="upos", **flags):
        (tmp_path / name).write_text(content)
        path = str(tmp_path / name)
        return load_corpus(Source(train=path, dev=path, property=property, **flags), seed=0, cache_dir=tmp_path).dev[0]

    return read


def shown(sentence):
    """Each passage's text, and what each of its words covers there."""
    passages = with_spans(sentence.words, sentence.written())
    return [(passage.text, [passage.text[a:b] for a, b in spans]) for passage, spans in passages]


WORDS = [(1, "Oh", JOINED), (2, ",", "_"), ("3-4", "don't", JOINED), (3, "do", "_"), (4, "n't", "_"), (5, "!", "_")]


@pytest.mark.parametrize(
    ("given", "expected"), [("Oh,  don't !", "Oh,  don't !"), (None, "Oh, don't!"), ("Another text", "Oh, don't!")]
)
def test_a_treebank_has_its_text_line_or_else_its_space_marks(first, given, expected):
    assert shown(first("a.conllu", treebank(given, *WORDS))) == [(expected, ["Oh", ",", "do", "n't", "!"])]


@pytest.mark.parametrize("text", ["Voy al mar.", None])
def test_the_words_of_a_contraction_share_it(first, text):
    rows = [(1, "Voy", "_"), ("2-3", "al", "_"), (2, "a", "_"), (3, "el", "_"), (4, "mar", JOINED), (5, ".", "_")]
    assert shown(first("a.conllu", treebank(text, *rows))) == [("Voy al mar.", ["Voy", "al", "al", "mar", "."])]


@pytest.mark.parametrize(
    "row",
    [
        {"tokens": ["Go", "!", "Now"], "text": "Go! Now"},
        {"tokens": ["Go", "!", "Now"], "misc": [JOINED, None, None]},
    ],
)
def test_a_list_of_words_takes_its_spacing_from_the_row(first, row):
    sentence = first("a.jsonl", json.dumps(row | {"upos": list("XYX")}))
    assert shown(sentence) == [("Go! Now", ["Go", "!", "Now"])]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_string_keeps_its_inner_spacing(first, ending):
    content = 'text,kind\n" Q:  why?\n\nA: so ",x\nno,y\n'.replace("\n", ending)
    assert shown(first("a.csv", content, "kind")) == [("Q:  why?\n\nA: so", ["Q:", "why?", "A:", "so"])]


def test_two_columns_are_a_pair(first):
    content = "Premise\tHypothesis\tneg\nIt  rains.\tIt is dry.\t1\nA\tB\t0\n"
    sentence = first("a.tsv", content, "neg", text_column=["premise", "hypothesis"])
    assert shown(sentence) == [("It  rains.", ["It", "rains."]), ("It is dry.", ["It", "is", "dry."])]
    with pytest.raises(AmnesicError, match=r"--data\.text_column"):
        first("a.tsv", content, "neg")
    with pytest.raises(AmnesicError, match="no column named 'claim'"):
        first("a.tsv", content, "neg", text_column=["premise", "claim"])
    with pytest.raises(AmnesicError, match=r"a.tsv.*3: one text of the pair is empty"):
        first("a.tsv", content.replace("B", ""), "neg", text_column=["premise", "hypothesis"])
    with pytest.raises(AmnesicError, match="one column, or two"):
        Source(text_column=["a", "b", "c"])


def test_a_messages_column_is_a_chat(first):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    content = "\n".join(json.dumps({"messages": messages, "kind": kind}) for kind in "xy")
    sentence = first("a.jsonl", content, "kind", chat_template=True)
    assert [(each.role, each.text) for each in sentence.written()] == [("system", "Be brief."), ("user", "Why?")]
    with pytest.raises(AmnesicError, match="which is not text"):
        first("a.jsonl", content.replace('"Why?"', '[{"type": "image"}]'), "kind", chat_template=True)


def test_a_text_in_memory_must_hold_its_words():
    with pytest.raises(AmnesicError, match=r"train\[0\]: the text 'a c' is not its words"):
        corpus_from_sentences([Sentence(["a", "b"], ["x", "y"], text="a c")] * 2, seed=0)


WORD = st.text("ab,", min_size=1, max_size=3)


@given(st.lists(st.tuples(WORD, st.sampled_from(["", " ", "\n "])), min_size=1, max_size=6), st.lists(WORD), st.data())
def test_new_words_leave_the_others_and_their_spacing(parts, new, data):
    words, text = [word for word, _ in parts], "".join(word + gap for word, gap in parts).strip()
    start = data.draw(st.integers(0, len(words)))
    stop = data.draw(st.integers(start + (not new and start < len(words)), len(words)))
    if new or start < stop:
        (passage,) = rewritten(words, [Passage(text, len(words))], start, stop, new)
        assert [passage.text[a:b] for a, b in passage.spans] == [*words[:start], *new, *words[stop:]]
        assert passage.text.startswith("".join(word + gap for word, gap in parts[:start]).strip())
        assert passage.text.endswith("".join(word + gap for word, gap in parts[stop:]).strip())
        assert passage.text == passage.text.strip()


def test_a_usual_role_is_known_in_any_case_and_another_is_kept():
    _, passages = as_text([{"role": role, "content": "Hi"} for role in ("User ", "ASSISTANT", "Narrator")], "here")
    assert [each.role for each in passages] == ["user", "assistant", "Narrator"]
