"""In a masked model, a scored word is hidden, and an eraser meets only the kind of vector that it was fitted on."""

from contextlib import nullcontext

import pytest
import torch
import transformers

from lightning_amnesic import AmnesicError, Eraser, Sentence, erasing
from lightning_amnesic.data import corpus_from_sentences
from lightning_amnesic.models.sites import Site
from tests import tiny

TRAIN = tiny.by_length(tiny.TEXTS[:12])
TEXTS = ["the man is in the house", "she has a good day"]
DEV = [Sentence(each.words, each.labels, positions={"verb": [2]}) for each in tiny.by_length(TEXTS)]


@pytest.fixture(scope="module")
def bert(small_bert):
    model = transformers.AutoModelForMaskedLM.from_pretrained(small_bert).requires_grad_(False)
    return model, transformers.AutoTokenizer.from_pretrained(small_bert)


def log_likelihood(bert, places=None, eraser=None, edited=None):
    """Of each word at `places` under the mask, with the eraser at layer 1 wherever `edited(is_mask)` says."""
    (model, reader), found = bert, []
    for text in TEXTS:
        ids = reader(text, return_tensors="pt").input_ids[0]
        for place in places or range(1, len(ids) - 1):
            is_mask = torch.arange(len(ids)) == place

            def erase(_module, _args, states, is_mask=is_mask):
                states[:, 1:-1] = torch.where(edited(is_mask)[1:-1, None], eraser(states[:, 1:-1]), states[:, 1:-1])

            with model.bert.encoder.layer[0].register_forward_hook(erase) if eraser else nullcontext():
                logits = model(torch.where(is_mask, reader.mask_token_id, ids)[None]).logits[0, place]
            found.append(logits.log_softmax(0)[ids[place]])
    return pytest.approx(torch.stack(found).mean().item(), abs=1e-4)


def test_a_word_that_is_picked_out_for_scoring_is_masked(bert, small_bert, tmp_path):
    inner = tiny.study(small_bert, TRAIN, DEV, score_at="verb", layer=1, out=tmp_path)
    assert inner.conditions["vanilla"].log_likelihood == log_likelihood(bert, [3])
    assert inner.conditions["amnesic"].log_likelihood == log_likelihood(
        bert, [3], Eraser.load(tmp_path), torch.logical_not
    )
    # At the output head only the mask's vector counts, so that is what is fitted on.
    at_head, masked = (tiny.study(small_bert, TRAIN, DEV, score_at="verb", masked=each) for each in (False, True))
    assert (at_head.masked, at_head.conditions) == (True, masked.conditions)


def test_an_eraser_from_masks_edits_only_masks_unless_the_papers_protocol_is_asked_for(bert, small_bert, tmp_path):
    for edit_at, edited in (("labelled", lambda is_mask: is_mask), ("all", torch.ones_like)):
        result = tiny.study(small_bert, TRAIN, DEV, masked=True, layer=1, edit_at=edit_at, out=tmp_path / edit_at)
        eraser = Eraser.load(tmp_path / edit_at)
        assert result.conditions["amnesic"].log_likelihood == log_likelihood(bert, None, eraser, edited)
        assert (result.movement is None) == (edit_at == "labelled")
    expected = log_likelihood(bert, None, eraser, lambda is_mask: is_mask)
    with erasing(bert[0], eraser):
        assert log_likelihood(bert).expected == expected
        with pytest.raises(AmnesicError, match="fitted at the mask token, and the input has none"):
            bert[0](**bert[1](TEXTS[0], return_tensors="pt"))
    with pytest.raises(AmnesicError, match="edit_at is all there, not masks"):
        tiny.study(small_bert, TRAIN, DEV, masked=True, layer=1, out=tmp_path / "all")


def test_an_eraser_from_unmasked_words_is_not_put_on_a_mask_at_the_head(bert, small_bert, tmp_path):
    tiny.study(small_bert, TRAIN, DEV, out=tmp_path)
    with erasing(bert[0], tmp_path), pytest.raises(AmnesicError, match="Fit one with masked=True"):
        log_likelihood(bert)


@pytest.mark.parametrize("every", [3, None])
def test_training_pieces_are_masked_several_at_a_time_and_evaluated_ones_alone(bert, study_data, every):
    model, reader = bert
    rows = tiny.by_length(["the man is in the house and she has a good day", *TEXTS])
    data = study_data(corpus=corpus_from_sentences(rows, rows[:1], seed=0), masked="auto", mask_every=every)
    for split, step in ((data.drawn.train, every), (data.drawn.heldout, every), (data.drawn.dev, None)):
        vectors, tokens = data.rows(split, Site(1), data.drawn.concept).vectors, split.tokens
        assert len(tokens) == sum(len(split.sentences[i].words) for i in set(tokens.sentences))
        for vector, number, word in zip(vectors, tokens.sentences, tokens.words, strict=True):
            words = split.sentences[number].words
            hidden = ["[MASK]" if (i - word) % (step or 99) == 0 else x for i, x in enumerate(words)]
            states = model(**reader(" ".join(hidden), return_tensors="pt"), output_hidden_states=True).hidden_states
            torch.testing.assert_close(vector, states[1][0, 1 + word], atol=1e-4, rtol=0)


def test_masking_is_the_default_where_a_masked_model_predicts_the_labelled_words(small_bert, tmp_path):
    auto = {"masked": "auto", "max_train_tokens": "auto"}
    assert tiny.study(small_bert, TRAIN, DEV, **auto).masked
    assert not tiny.study(small_bert, TRAIN, DEV, score_at="verb", layer=1, **auto).masked
    assert not tiny.study(tiny.model(), TRAIN, DEV, **auto).masked
    tiny.study(small_bert, TRAIN, DEV, masked=False, out=tmp_path)
    saved = {"path": tmp_path / "eraser.safetensors", "method": "inlp"}
    assert not tiny.study(small_bert, TRAIN, DEV, **saved, **auto).masked


def test_the_default_masked_evaluation_is_spread_over_enough_long_texts(study_data):
    rows = tiny.by_length([" ".join(tiny.TEXTS[i : i + 5]) for i in range(80)])
    corpus = corpus_from_sentences(rows[:4], rows, seed=0)
    spread, asked = (study_data(corpus=corpus, masked="auto", max_eval_tokens=each).units for each in ("auto", 2000))
    assert (len(spread), len(asked), len(set(spread.tokens.sentences))) == (2000, 2000, 50)
    assert len(set(asked.tokens.sentences)) < 30
