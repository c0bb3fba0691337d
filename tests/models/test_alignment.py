"""No label ever shifts, and every piece is read exactly once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from lightning_amnesic import AmnesicDataModule, AmnesicModule, Sentence
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.models.splits import draw
from lightning_amnesic.models.tokenising.windows import spans
from lightning_amnesic.tasks.sampling import Budget, take_sample
from tests.models.windowing import aligner, task_of, windows_of
from tests.support import TINY_BERT

GPT2 = "openai-community/gpt2"
ODD = ["\u200b", "\xad", "[MASK]", "[SEP]", "<|endoftext|>", "26 000", "_", "#", "unwrapping", "\u2028", "日本語", "🙂"]
WORDS = st.lists(st.sampled_from(ODD) | st.text(min_size=1, max_size=8), min_size=1, max_size=25)


@pytest.fixture(scope="module")
def models():
    """Backbones with no weights loaded and a short limit, each beside a tokenizer of its own."""
    found = {}
    for name in (TINY_BERT, GPT2, "FacebookAI/roberta-base"):
        found[name] = Backbone(name), AutoTokenizer.from_pretrained(name)
        found[name][0].limit = 16
    return found


def read(windows, field):
    return [value for window in windows for value in getattr(window, field)[window.read].tolist()]


@given(words=WORDS, data=st.data())
def test_word_by_word_each_piece_keeps_its_words_label(models, words, data):
    classes = [str(i) for i in range(len(words))]
    labels = [data.draw(st.sampled_from([label, None])) for label in classes]
    for backbone, tokenizer in models.values():
        # Offsets into running text say independently which word each piece came from.
        text = "".join(" " + word for word in words)
        encoded = tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
        windows = windows_of(backbone, Sentence(words, labels), classes, spacing="words")
        owners = read(windows, "words")
        assert read(windows, "labels") == [-1 if labels[owner] is None else owner for owner in owners]
        assert all(len(window.ids) <= 16 for window in windows)
        assert not set(read(windows, "ids")) & (set(tokenizer.all_special_ids) - {tokenizer.unk_token_id})
        if not any(character.isspace() for word in words for character in word[0] + word[-1]):
            ends = np.cumsum([len(word) + 1 for word in words])
            last = len(encoded["input_ids"]) - backbone.causal
            assert read(windows, "ids") == encoded["input_ids"][:last]
            assert owners == [int(np.searchsorted(ends, end)) for _, end in encoded["offset_mapping"]][:last]


@given(length=st.integers(0, 300), room=st.integers(2, 60), causal=st.booleans())
def test_windows_tile_a_sentence_with_context(length, room, causal):
    windows = spans(length, room, causal)
    assert [i for _, low, high, _ in windows for i in range(low, high)] == list(range(length))
    for start, low, high, end in windows:
        assert 0 <= start <= low < high <= end <= min(length, start + room)
        assert low == 0 or low - start >= room // 4


def test_a_word_without_pieces_is_counted_and_shifts_nothing(models):
    align = aligner(models[TINY_BERT][0], "abc")
    assert align(0, Sentence(["dog", "\u200b", "ran"], ["a", "b", "c"])).labels.tolist() == [0, 2]
    assert align.counts["pieceless"] == 1


def test_first_piece_only(models):
    windows = windows_of(models[TINY_BERT][0], Sentence(["dog's", "ran"], ["a", "b"]), "ab", pieces="first")
    assert read(windows, "labels") == [0, -1, -1, 1]


@pytest.mark.parametrize(("label_of", "labels"), [("current", [0, 1]), ("predicted", [1, 2])])
def test_a_causal_position_predicts_the_next_piece(models, label_of, labels):
    backbone, tokenizer = models[GPT2]
    windows = windows_of(backbone, Sentence(["the", "dog", "ran"], list("abc")), "abc", label_of=label_of)
    assert tokenizer.decode(read(windows, "ids")) == "the dog"
    assert tokenizer.decode(read(windows, "targets")) == " dog ran"
    assert read(windows, "labels") == labels


@given(budget=st.integers(1, 5000), seed=st.integers(0, 100), ranks=st.integers(1, 4))
@settings(max_examples=15)
def test_a_sample_has_its_exact_size_and_a_larger_ones_shards(models, budget, seed, ranks):
    sentences = [Sentence(["the", "dog", "ran"] * (1 + i % 4), ["a", None, "b"] * (1 + i % 4)) for i in range(800)]
    how = aligner(models[TINY_BERT][0], "ab"), task_of(models[TINY_BERT][0]).windows
    small, whole = (draw(sentences, *how, None, size, seed).dealt_to(ranks) for size in (budget, None))
    assert len(small) == min(budget, 4000) == len(set(zip(small.tokens.sentences, small.tokens.words, strict=True)))
    assert [p.shard.digest for p in small.parts] == [p.shard.digest for p in whole.parts][: len(small.parts)]
    loads = np.bincount([p.owner for p in whole.parts], [p.shard.cost for p in whole.parts], minlength=ranks)
    assert np.ptp(loads) <= max(p.shard.cost for p in whole.parts)


def test_a_rare_property_is_encoded_only_where_it_is_labelled(models):
    sentences = [Sentence(["the"] * 12, ["a" if i % 2 else None, *[None] * 11]) for i in range(20)]
    split = draw(sentences, aligner(models[TINY_BERT][0], "a"), task_of(models[TINY_BERT][0]).windows, 103, None, 0)
    assert len(split) == sum(len(part.shard.passes) for part in split.parts) == 10


def test_train_and_dev_shards_are_dealt_together(small_bert):

    data, budget = AmnesicDataModule(masked=False), Budget(3000, 0, 1000, False, 1000)
    sample, _ = take_sample(data.read(), data.task(AmnesicModule(small_bert).backbone, HEAD), "all", budget, None, 0, 3)
    owners = {part.shard.digest: part.owner for split in sample.splits for part in split.parts}
    assert sorted(owners.values()) == [0, 1, 2]
