"""Following a study's advice helps."""

from dataclasses import replace

import numpy as np
import pytest

from lightning_amnesic import AmnesicError, Sentence, load_result
from tests import tiny
from tests.averager import ask, codes, texts


def long_texts(count):
    """Of 400 words, nearly all of which are the cue."""
    return [replace(each, words=[*each.words, *each.words[:1] * 396]) for each in texts(count, 0)]


def test_a_texts_label_is_sampled_in_texts(averager):
    result = ask(averager(0.8), long_texts(600), long_texts(640)[600:], controls=[])
    assert (result.tokens.train, result.tokens.heldout) == (600, 120)
    assert result.verdict.reason != "too little data"


def test_a_sample_that_was_capped_says_so_and_asks_for_no_labels(averager):
    explanation = ask(averager(0), texts(800, 0), max_train_tokens=400).verdict.explanation
    assert "raise --data.max_train_tokens" in explanation
    assert "that lack one" not in explanation
    sparse = [replace(each, targets=each.targets if i % 8 == 0 else None) for i, each in enumerate(texts(800, 0))]
    explanation = ask(averager(0), sparse, texts(100, 1)).verdict.explanation
    assert "that lack one" in explanation
    assert "max_train_tokens" not in explanation


def test_a_finer_tag_set_is_not_suggested_for_holding(amnesic):
    amnesic("run", {"eraser.method": "leace", "controls": [], "audit": False, "out": "out"})
    result = load_result("out")
    assert {each.name: each.strength for each in result.associations}["f-pos"] > 0.9
    assert not any("f-pos" in note.message or "xpos" in note.message for note in result.notes)


def test_only_a_column_that_bears_on_the_answers_is_suggested_for_holding(averager):
    random = np.random.default_rng(0)

    def with_columns(each):
        annotator = each.labels if random.random() < 0.85 else random.choice(["f", "m"])
        return Sentence(
            each.words, each.labels, others={"annotator": annotator + " team", "topic": each.targets + " topic"}
        )

    result = ask(averager(0), list(map(with_columns, texts(800, 0, agreement=0.75))), audit=False)
    assert [each.name for each in result.associations if not each.is_task] == ["annotator", "topic"]
    (note,) = (each for each in result.notes if each.code == "consider-holding")
    assert '--data.hold "[topic]"' in note.message
    assert "annotator" not in note.message


def test_seeds_of_another_model_are_refused_and_the_pooled_result_stays(averager, tmp_path):
    settings = {"audit": False, "controls": [], "figures": [], "out": tmp_path}
    ask(averager(0.8), texts(100, 0), seeds=[0, 1], **settings)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(AmnesicError, match=r"holds a study with other settings \(the model's digest"):
        ask(averager(0), texts(100, 0), seeds=[2, 3], **settings)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    assert ask(averager(0.8), texts(100, 0), seeds=[1, 2], **settings).seeds == [1, 2]


def test_so_are_seeds_with_a_further_key_in_a_flag(tmp_path):
    reader, chats = tiny.tokenizer(), [Sentence(text, "ab"[i % 2]) for i, text in enumerate(tiny.TEXTS[:20])]
    reader.chat_template += "{% if think %}Hm{% endif %}"
    settings = {"tokenizer": reader, "chat_template": True, "examples": 0, "out": tmp_path}
    tiny.study(tiny.model(), chats, chats[:4], seeds=[0, 1], **settings)
    with pytest.raises(AmnesicError, match=r"template_args is None there, not \{'think': True\}"):
        tiny.study(tiny.model(), chats, chats[:4], seeds=[2, 3], template_args={"think": True}, **settings)


def test_another_models_tokenizer_is_refused_and_a_models_own_is_not(tmp_path):
    model = tiny.model(vocab_size=2000)
    with pytest.raises(AmnesicError, match="save both in one folder"):
        tiny.study(model)
    assert "tokenizer-smaller" not in codes(tiny.study(tiny.saved(tmp_path, model, tiny.tokenizer())))
