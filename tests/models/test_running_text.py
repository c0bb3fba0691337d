"""The model gets the pieces of the text as written, and no label lands on another word's."""

from functools import cache
from itertools import groupby

import numpy as np
import pytest
import torch
import transformers
from hypothesis import example, given
from hypothesis import strategies as st

from lightning_amnesic import AmnesicError, Sentence
from lightning_amnesic.data import corpus_from_sentences
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.loading.pretrained import ModelSpec
from tests import tiny
from tests.models.windowing import aligner, task_of, windows_of
from tests.support import SHARED, TINY_BERT, results

BYTE_LEVEL, SENTENCEPIECE, WORDPIECE = KINDS = ("openai-community/gpt2", "albert/albert-base-v2", TINY_BERT)
# Each class has letters of its own, so a piece's text says which classes it holds, whatever the offsets say.
LETTERS = {"a": "aeiot-", "b": "nsrlh.", None: "dcu1,"}
WORD = st.sampled_from(list(LETTERS)).flatmap(lambda kind: st.tuples(st.just(kind), st.text(LETTERS[kind], min_size=1)))
GAP = st.sampled_from(["", "", " ", " ", "  ", "\n", " \n\n", "\t", "\xa0"])
backbone_of = cache(Backbone)


def sentence(words, labels, text=None):
    example = Sentence(words, labels, text=text)
    others = [Sentence(["x", "y"], ["a", "b"])]
    return corpus_from_sentences([example, *others], others, seed=0).train[0]


@pytest.mark.parametrize("name", KINDS)
@given(parts=st.lists(st.tuples(WORD, GAP), min_size=1, max_size=12))
@example(parts=[(("a", "t"), ""), (("b", "h"), ""), (("a", "e"), "  "), ((None, "1"), "")])
def test_a_piece_has_the_label_of_the_letters_in_it(name, parts):
    backbone, text = backbone_of(name), "".join(word + gap for (_, word), gap in parts).strip()
    labels, words = zip(*(word for word, _ in parts), strict=True)
    align = aligner(backbone, "ab", spacing="text")
    pieces, tokenizer = align(0, sentence(list(words), list(labels), text)), backbone.tokenizer
    assert pieces.ids.tolist() == tokenizer(text, add_special_tokens=False).input_ids
    held = [{kind for kind in LETTERS if set(tokenizer.decode([x])) & set(LETTERS[kind])} for x in pieces.ids.tolist()]
    known = pieces.ids != tokenizer.unk_token_id
    expected = np.array([0 if each == {"a"} else 1 if each == {"b"} else -1 for each in held])
    assert pieces.labels[known].tolist() == expected[known].tolist()
    assert align.counts["mixed"] == sum(len(each) > 1 for each in held) or not known.all()


@pytest.mark.parametrize("name", KINDS)
@given(words=st.lists(st.text(st.characters(categories="LNPS"), min_size=1, max_size=5), min_size=1, max_size=8))
@example(words=["日本語", "🙂", "[MASK]", "<|endoftext|>", "ﬁne", "İ", "e\u0301"])
def test_in_any_script_a_words_pieces_are_those_that_it_has_alone(name, words):
    backbone, classes = backbone_of(name), [str(i) for i in range(len(words))]
    pieces, tokenizer = aligner(backbone, classes, spacing="text")(0, Sentence(words, classes)), backbone.tokenizer
    for i, word in enumerate(words):
        alone = tokenizer(" " * bool(i) + word, add_special_tokens=False, split_special_tokens=True).input_ids
        assert pieces.ids[pieces.labels == i].tolist() == [
            piece for piece in alone if tokenizer.decode([piece]).strip()
        ]


@pytest.mark.parametrize(("pieces", "kept"), [("first", ["("]), ("last", [")"]), ("all", ["(", "x", ")"])])
def test_a_bare_marker_never_stands_for_a_word(pieces, kept):
    backbone = backbone_of(SENTENCEPIECE)
    (window,) = windows_of(backbone, Sentence(["(x)"], ["a"]), "a", pieces)
    assert backbone.tokenizer.convert_ids_to_tokens(window.ids.tolist())[1] == "▁"
    assert backbone.tokenizer.convert_ids_to_tokens(window.ids[window.fit].tolist()) == kept


@pytest.mark.large
def test_chinese_labels_sit_on_their_words_text():
    backbone, words = Backbone("FacebookAI/xlm-roberta-base"), ["老師", "買", "了", "茶", "。"]
    (window,) = windows_of(backbone, sentence(words, list("abcde"), "".join(words)), "abcde", "first")
    assert window.ids.tolist() == backbone.tokenizer("".join(words)).input_ids
    assert window.fit.sum() >= 3
    for piece, label in zip(window.ids[window.fit].tolist(), window.labels[window.fit], strict=True):
        assert words[label].startswith(backbone.tokenizer.decode([piece]) or "a bare marker")


def test_auto_is_word_by_word_for_wordpiece_alone():
    text = sentence(["did", "n't"], ["a", "b"], "didn't")
    for name, spacing, decoded in [(WORDPIECE, "words", "did n ' t"), (BYTE_LEVEL, "text", "didn 't")]:
        splitter = task_of(backbone_of(name)).splitter
        assert splitter.spacing == spacing
        assert " ".join(splitter.tokenizer.convert_ids_to_tokens(splitter(text).ids.tolist())) == decoded
    assert task_of(backbone_of(BYTE_LEVEL), spacing="words").splitter.spacing == "words"


def test_an_id_past_the_embeddings_is_one_line():
    backbone = Backbone(ModelSpec(tiny.model(vocab_size=300), tokenizer=tiny.tokenizer()))
    with pytest.raises(AmnesicError, match=r"has only 300 embeddings. Give --model.tokenizer"):
        windows_of(backbone, Sentence(tiny.TEXTS[0].split(), "a"), "a")


def test_a_foil_is_spaced_like_the_word_and_scored_with_the_pieces_that_it_changes():
    model, tokenizer = tiny.model(), tiny.tokenizer()
    # "th" and "e" make one piece, so the choice is between " the" and all the pieces of " oe".
    item = Sentence(
        ["So", ",", "th", "e", "end"], ["True", *[None] * 4], text="So,  the\nend", foil=["o"], positions={"at": [2]}
    )
    assert tokenizer.tokenize(" the") == ["Ġthe"]

    def score(text):
        ids = torch.tensor([[0, *tokenizer(text).input_ids]])
        return -model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)

    result = tiny.study(model, dev=[item], score_at="at", layer=1)
    assert result.conditions["vanilla"].margin == pytest.approx(score("So,  the") - score("So,  oe"), abs=1e-4)


@pytest.mark.large
@pytest.mark.skipif(not SHARED.exists(), reason="needs the treebank")
@pytest.mark.parametrize("name", [BYTE_LEVEL, "EleutherAI/pythia-70m"])
def test_vanilla_log_likelihood_on_a_treebank_is_that_of_its_running_text(amnesic, name):
    lines = (SHARED / "ud-english-ewt" / "en_ewt-ud-dev.conllu").read_text().splitlines()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model, total, count = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), 0.0, 0
    texts = [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]
    for _, alike in groupby(sorted(tokenizer(texts).input_ids, key=len), len):
        for ids in torch.tensor([[tokenizer.bos_token_id, *each] for each in alike]).split(16):
            with torch.no_grad():
                total -= float(model(ids, labels=ids).loss) * ids[:, 1:].numel()
            count += ids[:, 1:].numel()
    data = {"data.corpus": "ud-english-ewt", "data.root": SHARED, "data.score_at": "all", "data.max_eval_tokens": None}
    study = {"eraser.method": "mean", "controls": [], "audit": False, "model.backbone": name, "out": "out"}
    amnesic("run", data | study)
    found = results("out")
    print(name, found["tokens"]["eval"], count, found["conditions"]["vanilla"]["log_likelihood"], total / count)
    assert found["tokens"]["eval"] == count
    assert found["conditions"]["vanilla"]["log_likelihood"] == pytest.approx(total / count, abs=1e-4)
