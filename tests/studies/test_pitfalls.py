"""Set-ups in which a plain drop in accuracy, or a plain audit, gives a wrong or an empty answer."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from lightning_amnesic import Eraser, Sentence, audit, fit_eraser, load_result
from lightning_amnesic.data import corpus_from_sentences
from tests import tiny
from tests.averager import ask, codes, texts, truth
from tests.support import SHARED, blobs, cached_rows, large_but


def test_an_eraser_that_misses_the_evaluation_language_fails_the_audit(averager):
    found = ask(averager(0), texts(2000, 0, 0.8), texts(400, 1, 0.8, prefix="x"), smallest_effect=1)
    assert found.audit.fresh.after.loss > 0.95 * found.audit.fresh.constant.loss
    assert found.audit.evaluation.left > 0.8
    assert (found.audit.passed, found.verdict.reason) == (False, "edit can miss")
    assert "evaluation data" in found.verdict.explanation


@pytest.mark.parametrize(("cue", "outcome"), [(0.4, "used"), (0, "no evidence of use")])
def test_a_regression_head_is_judged_by_its_score(averager, cue, outcome):
    train, dev = (
        [replace(x, targets=str(0.5 + (x.targets == "yes"))) for x in texts(*part)] for part in ((2000, 2), (600, 3))
    )
    found = ask(
        averager(cue, outputs=1), train, dev, controls=["rand", "selectivity"] if cue else ["rand"], smallest_effect=0.5
    )
    assert (found.task, found.verdict.outcome) == ("sequence-regression", outcome)
    assert found.conditions["swap"].log_odds == pytest.approx(truth(averager(cue, outputs=1), dev)[1], abs=0.3)
    assert (found.conditions["amnesic"].accuracy < 0.1) == bool(cue)
    assert re.match('Swapping cue from "m" .* the score by', found.verdict.explanation)


def test_gold_labels_numbered_the_other_way_round(averager):
    found = ask(averager(0), [replace(x, targets=str(int(x.targets == "no"))) for x in texts(800, 0)])
    assert codes(found) & {"gold-permuted", "at-chance"} == {"gold-permuted"}
    assert found.competence.renamed == {"no": "yes", "yes": "no"}
    assert found.competence.renamed_accuracy == pytest.approx(1 - found.conditions["vanilla"].accuracy)


def test_gold_labels_that_the_model_only_guesses(averager):
    guessed = [replace(x, targets=other.targets) for x, other in zip(texts(800, 0), texts(800, 1), strict=True)]
    found = ask(averager(0.4), guessed)
    assert codes(found) & {"gold-permuted", "at-chance"} == {"at-chance"}


def test_flips_that_cancel_in_accuracy_still_count(averager):
    dev = texts(600, 1)
    found, (changed, _) = ask(averager(0.4), texts(800, 0), dev), truth(averager(0.4), dev)
    assert found.conditions["swap"].changed == pytest.approx(changed, abs=0.03)
    assert abs(found.effects["swap"].accuracy) < changed / 4
    assert found.verdict.outcome == "used"


def test_flips_count_where_a_text_has_no_one_label_to_swap(averager):
    train, dev = ([replace(x, labels=[x.labels, None, "w", None]) for x in texts(800, i, 0.68)] for i in (0, 1))
    found = ask(averager(0.4), train, dev, layer=0)
    assert (found.contrast, found.verdict.outcome, found.verdict.measure) == (None, "used", "kl")


def in_documents(count, seed):
    """Ten texts to a document, which share two words and a random label."""
    random, own = np.random.default_rng(seed), texts(10 * count, seed)
    shared = [(texts(1, 1000 * seed + i)[0].words, random.choice(["a", "b"])) for i in range(count)]
    return [
        Sentence([*3 * shared[i // 10][0], *x.words[2:]], str(shared[i // 10][1]), group=f"{seed}-{i // 10}")
        for i, x in enumerate(own)
    ]


def test_a_probe_cannot_read_a_documents_random_label_by_recognising_it(averager):
    train, dev = in_documents(40, 1), in_documents(32, 2)
    cut = ask(averager(0), *([replace(x, group=None) for x in part] for part in (train, dev)))
    whole = ask(averager(0), train, dev, hold=[])
    assert cut.audit.encoded_interval[0] > 0.05
    assert whole.audit.encoded_interval[0] == 0
    assert (whole.verdict.reason, whole.sizes.sentences) == ("too little data", 32)
    assert whole.sizes.audited <= 4


def test_no_split_cuts_a_group(averager, study_data):
    drawn = study_data(averager(0), corpus=corpus_from_sentences(in_documents(30, 1), seed=0)).drawn
    groups = [{split.sentences[i].group for i in split.tokens.sentences} for split in drawn.splits]
    assert all(groups)
    assert sum(map(len, groups)) == len(set().union(*groups))


def coin_flips(count, seed):
    flips = np.random.default_rng([seed, 1]).choice(["a", "b"], count).tolist()
    return [Sentence(x.words, flip) for x, flip in zip(texts(count, seed), flips, strict=True)]


def test_no_copy_of_a_sentence_is_audited(averager):
    found = ask(averager(0), 12 * coin_flips(30, 0) + coin_flips(40, 1), coin_flips(100, 2))
    assert found.audit.tokens + found.sizes.copies == found.tokens.heldout
    assert found.audit.tokens + found.sizes.fitted == 70
    assert found.verdict.outcome == "inconclusive"


def test_a_coin_flip_for_each_sentence_is_not_encoded(averager):
    found = ask(averager(0), coin_flips(600, 0), coin_flips(100, 1), layer=0)
    assert (found.verdict.outcome, found.sizes.fitted, found.audit.tokens) == ("inconclusive", 480, 480)
    assert 50 <= found.sizes.audited <= 60
    assert ask(averager(0), coin_flips(5000, 0), coin_flips(100, 1)).verdict.outcome == "not encoded"
    random, groups, lows = np.random.default_rng(0), np.arange(900) // 10, []
    for _ in range(30):
        x, y = random.normal(size=(90, 4))[groups] + 0.1 * random.normal(size=(900, 4)), random.integers(2, size=90)
        checked = audit(Eraser.orthogonal(torch.zeros(4, 0)), x, y[groups], groups=groups)
        lows.append((checked.encoded >= 0.02, checked.encoded_interval[0] > 0))
    by_threshold, by_interval = np.sum(lows, 0)
    assert by_interval <= 2 < by_threshold


def test_leace_of_one_label_is_fitted_on_every_token(amnesic, study_data):
    amnesic("labels", {"eraser.method": "leace", "labels": ["NUM"], "controls": [], "audit": False, "out": "out"})
    data = study_data()
    x, y, _ = cached_rows(data, data.drawn.train)
    label = data.drawn.concept.names.index("NUM")
    erased = Eraser.load(f"out/erasers/label-{label}-NUM.safetensors")(x.double())
    assert (erased[y == label].mean(0) - erased[y != label].mean(0)).abs().max() < 1e-4
    assert (erased.mean(0) - x.mean(0)).abs().max() < 1e-4


def test_a_rare_class_gets_enough_heldout_words(averager, study_data):
    random = np.random.default_rng(0)
    labels = np.where(random.random((600, 100)) < 0.004, "rare", "rest").tolist()
    sentences = [Sentence([f"w{i}" for i in random.integers(60, size=100)], each) for each in labels]
    corpus = corpus_from_sentences(sentences, sentences[:5], seed=0)
    drawn = study_data(averager(0), {"layer": 0}, corpus, max_train_tokens=None).drawn
    train, heldout = (int((split.tokens.labels == 0).sum()) for split in drawn.splits[:2])
    assert 100 <= heldout < 105 < train == np.sum(np.array(labels) == "rare") - heldout
    assert not set(drawn.train.tokens.sentences) & set(drawn.heldout.tokens.sentences)


@pytest.mark.parametrize("probe", ["svm", "ridge"])
def test_inlp_goes_on_past_a_large_majority(probe):
    x, y = blobs(0, rows=16000, width=48, classes=12, spread=1.2)
    fitted, fresh = ((x[rows], y[rows] == 0) for rows in (slice(10000), slice(10000, None)))
    assert audit(fit_eraser(*fitted, "inlp", probe=probe), *fresh).passed
    assert not audit(fit_eraser(*fitted, "inlp", probe=probe, stop="majority"), *fresh).passed


@pytest.mark.large
@pytest.mark.skipif(not SHARED.exists(), reason="the treebanks are not beside the checkout")
@pytest.mark.parametrize(("corpus", "name"), [("uner-english-ewt", "ner"), ("ud-english-ewt", "feats:Number")])
def test_default_inlp_passes_the_audit_on_bert_base(amnesic, corpus, name):
    data = {"data.corpus": corpus, "data.root": SHARED, "data.property": name, "data.max_train_tokens": 50000}
    settings = {"model.backbone": "google-bert/bert-base-uncased", "data.max_eval_tokens": 5000, "controls": []}
    amnesic("run", {**data, **settings, "curve_tokens": 0, "out": "out"})
    assert load_result("out").audit.passed


@pytest.mark.parametrize("masked", [False, True])
def test_a_model_that_sees_the_word_it_predicts_gets_a_warning(amnesic, masked):
    sizes = {"data.max_train_tokens": 300, "data.max_eval_tokens": 200}
    shown = amnesic("run", {**sizes, "data.masked": masked, "eraser.method": "mean", "controls": [], "out": "out"})
    assert ("copying" in codes(load_result("out"))) == ("--data.masked true" in shown.err) == (not masked)


@pytest.mark.parametrize("method", large_but(["leace", "inlp", "mean"], "inlp"))
def test_a_label_on_the_first_word_of_a_template_has_nothing_to_erase_in_a_causal_model(method):
    rows = [Sentence(["a", "b", str(i)], ["xy"[i % 2], None, None]) for i in range(750)]
    settings = {"method": method, "layer": 1, "controls": ["rand", "matched"], "audit": True}
    found = tiny.study(tiny.model(), rows[50:], rows[:50], **settings)
    assert (found.audit.encoded, found.verdict.effect) == pytest.approx((0, 0), abs=1e-6)
