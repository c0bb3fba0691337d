"""The module and the callback in a stock Trainer."""

from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from transformers import AutoModelForMaskedLM

from lightning_amnesic import AmnesicDataModule, AmnesicError, AmnesicModule, ErasureCallback, INLPCallback
from lightning_amnesic.data import corpus_from_sentences
from lightning_amnesic.edits import controls
from lightning_amnesic.edits.fitters import fitter_of
from lightning_amnesic.edits.fitting import Method, fit_with
from lightning_amnesic.lightning.curves import CurvesModule
from lightning_amnesic.lightning.evaluation import ConditionsModule
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.models.sites import HEAD, Site
from tests.support import SHARED, TINY_BERT, cached_rows, trainer


def scores(module, data, *callbacks, **arguments):
    return trainer(*callbacks, **arguments).test(module, datamodule=data, verbose=False)[0]


def fitted(data, site, **method):
    train, dev, _ = data.fit_data(data.sample(site), site)
    return fit_with(fitter_of(Method(**method)), train, dev, 0)


def means(data, erasers, live):
    """Each measure's mean under each set of erasers by site, keyed as the module logs them."""
    module = ConditionsModule(data.task, {k: Intervention.erasing(v) for k, v in erasers.items()})
    trainer().test(module, data.batches(data.scored.dev, live), verbose=False)
    sums = {f"{name}/{key}": x for name, found in module.tallies.items() for key, x in found.by_sentence.items()}
    return {key: x.sum() / len(data.scored.dev) for key, x in sums.items()}


@pytest.mark.parametrize("method", ["inlp", "leace"])
def test_accuracy_kl_and_likelihood_match_a_direct_computation(bound, small_bert, method):
    module, data = bound(max_eval_tokens=400)
    found = scores(module, data, ErasureCallback(method=method, rounds=3))
    model, before, after, gold = AutoModelForMaskedLM.from_pretrained(small_bert).double(), [], [], []
    for part in data.bound.drawn.dev.parts:
        with torch.no_grad():
            states = [model.bert(torch.tensor(w.ids)[None])[0][0, 1:-1] for w in part.shard.windows]
            vectors = model.cls.predictions.transform(torch.cat(states))[part.rows]
            before.append(model.cls.predictions.decoder(vectors))
            after.append(model.cls.predictions.decoder(module.eraser(vectors)))
        gold.append(torch.cat([torch.tensor(w.ids[1:-1]) for w in part.shard.windows])[part.rows])
    before, after, gold = torch.cat(before), torch.cat(after), torch.cat(gold)
    kl = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (before, after)))
    assert found["tokens/eval"] == len(gold) == 400
    assert found["amnesic/kl"] == pytest.approx(kl.mean().item(), rel=1e-4)
    for name, logits in (("vanilla", before), ("amnesic", after)):
        assert found[f"{name}/accuracy"] == pytest.approx((logits.argmax(1) == gold).double().mean().item())
        likelihood = -torch.nn.functional.cross_entropy(logits, gold).item()
        assert found[f"{name}/log_likelihood"] == pytest.approx(likelihood, rel=1e-4)


@pytest.mark.parametrize("masked", [False, True])
def test_cached_and_live_paths_agree_at_any_batch_size(study_data, masked):
    found = []
    for live, size in ((False, 2048), (True, 2048), (True, 100)):
        data = study_data(masked=masked, batch_size=size, max_train_tokens=1000, max_eval_tokens=300)
        found.append(means(data, {"amnesic": {HEAD: fitted(data, HEAD, method="mean")[0]}}, live))
    assert found[1] == pytest.approx(found[0], rel=1e-4)
    assert found[2] == pytest.approx(found[0], rel=1e-4)


@pytest.mark.parametrize("layer", ["head", 1])
def test_curves_equal_evaluating_each_round_afresh(study_data, layer):
    data, layer = study_data(model={"layer": layer}), Site.parse(layer)
    eraser, fit = fitted(data, layer, rounds=4)
    ranks, erasers = [each.directions for each in fit.rounds], [eraser, controls.rand(eraser, 0)]
    curves = CurvesModule(data.task, layer, [(each, ranks) for each in erasers])
    trainer().test(curves, data.batches(data.scored.dev, not layer.is_head), verbose=False)
    each_round = {f"{i}-{rank}": {layer: each.prefix(rank)} for i, each in enumerate(erasers) for rank in ranks}
    afresh = means(data, each_round, live=True)
    assert curves.accuracies == pytest.approx([afresh[f"{name}/accuracy"] for name in ("vanilla", *each_round)])


def test_an_independent_probe_fails_on_erased_bert_vectors(bound):
    module, data = bound(max_train_tokens=8000)
    scores(module, data, INLPCallback())
    (x, y, _), _, (dev_x, dev_y, _) = (cached_rows(data.bound, split) for split in data.bound.drawn.splits)
    before, after = (
        LogisticRegression(max_iter=150, tol=1e-3).fit(erase(x), y).score(erase(dev_x), dev_y)
        for erase in (lambda vectors: vectors, module.eraser)
    )
    assert before > 0.65
    assert after < module.fitted.majority + 0.03


@pytest.mark.parametrize(("head", "layer"), [("mix", "head"), ("wide", "head"), ("mix", 1)])
def test_fit_changes_only_the_head_and_restores_accuracy(bound, head, layer):
    module, data = bound(model={"head": head, "layer": layer, "learning_rate": 0.005})
    callback = INLPCallback(rounds=5)
    # `validate` and `test` first: their inference tensors must not break `fit`.
    trainer(callback).validate(module, datamodule=data, verbose=False)
    before = scores(module, data, callback)

    def state():
        return {**module.state_dict(), **module.backbone.model.state_dict()}

    weights, eraser = {name: weight.clone() for name, weight in state().items()}, module.eraser
    trainer(callback, max_epochs=2).fit(module, datamodule=data)
    changed = {name for name, weight in state().items() if not torch.equal(weight, weights[name])}
    assert changed == {f"concat.{name}" for name in ("embedding", "old", "new", "bias")}
    assert module.eraser is eraser
    assert not any(part.training for part in module.train().backbone.model.modules())
    after = scores(module, data, callback)
    assert "selectivity/accuracy" not in before
    assert after["amnesic/accuracy"] == before["amnesic/accuracy"]
    assert after["selectivity/log_likelihood"] > after["amnesic/log_likelihood"]


@pytest.mark.parametrize("withheld", [False, True])
def test_a_withheld_label_never_reaches_the_head(bound, withheld):
    module, data = bound(model={"withhold_label": withheld})
    trainer(INLPCallback(rounds=1)).fit(module, datamodule=data)
    batch = next(iter(data.test_dataloader()))
    logits = module(batch)
    batch.context = replace(batch.context, labels=batch.context.labels.flip(0))
    assert torch.equal(module(batch), logits) == withheld


def test_the_hand_written_decoder_gradient_is_autograds(bound):
    backbone = bound()[0].backbone
    vectors, targets = torch.randn(20, backbone.width, requires_grad=True), torch.arange(20) * 7
    ours = backbone.readout.for_training(vectors).cross_entropy(targets)
    theirs = torch.nn.functional.cross_entropy(backbone.readout.decoder(vectors), targets, reduction="sum")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, vectors), torch.autograd.grad(theirs, vectors))


def test_fine_tuning_stops_on_training_sentences_it_never_fits_and_keeps_its_best(bound):
    module, data = bound(model={"learning_rate": 0.01}, masked=True)  # where a head soon overfits
    fitting = trainer(INLPCallback(rounds=2), max_epochs=50)
    fitting.fit(module, datamodule=data)
    fitted_on, stopped_on = fitting.train_dataloader.split, fitting.val_dataloaders.split
    assert stopped_on.sentences is fitted_on.sentences is data.read().train
    assert not set(fitted_on.tokens.sentences) & set(stopped_on.tokens.sentences)
    assert len(fitted_on) + len(stopped_on) == 3000
    assert module.progress.epochs < 50
    assert fitting.callback_metrics["heldout/loss"] > module.progress.loss
    (validated,) = trainer().validate(module, datamodule=data, verbose=False)
    assert validated["heldout/loss"] == pytest.approx(module.progress.loss)


def test_a_checkpoint_holds_the_eraser_and_no_backbone_and_is_not_refitted(bound, tmp_path, monkeypatch):
    module, data = bound()
    first = trainer(INLPCallback(rounds=2))
    first.fit(module, datamodule=data)
    first.save_checkpoint(path := tmp_path / "a.ckpt")
    assert all(name.startswith("concat.") for name in torch.load(path, weights_only=True)["state_dict"])
    assert scores(AmnesicModule.load_from_checkpoint(path), bound()[1]) == scores(module, data)

    straight, data = bound()
    trainer(INLPCallback(rounds=2), max_epochs=3).fit(straight, datamodule=data)
    monkeypatch.setattr(ErasureCallback, "_fit", None)
    resumed, data = bound()
    trainer(INLPCallback(rounds=2), max_epochs=3).fit(resumed, datamodule=data, ckpt_path=path)
    assert resumed.progress.epochs == 3
    assert torch.equal(resumed.concat.old, straight.concat.old)
    with pytest.raises(AmnesicError, match="other settings"):
        trainer(INLPCallback(rounds=3)).test(bound()[0], datamodule=data, ckpt_path=path)
    with pytest.raises(AmnesicError, match="fitted at layer head, not 1"):
        trainer().test(bound(model={"layer": 1})[0], datamodule=data, ckpt_path=path)
    with pytest.raises(AmnesicError, match=r"weights of .* differ"):
        trainer().test(bound(TINY_BERT)[0], datamodule=data, ckpt_path=path)


def test_the_trainers_mixed_precision_reaches_the_backbone_only(small_bert):
    def run(trainer_precision, model_precision):
        module = AmnesicModule(small_bert, precision=model_precision)
        data = AmnesicDataModule(max_train_tokens=2000, max_eval_tokens=500)
        return scores(module, data, INLPCallback(rounds=2), precision=trainer_precision)

    assert run("bf16-mixed", "float32") == run("32-true", "float32")
    assert run("bf16-mixed", "auto") == run("32-true", "bfloat16") != run("32-true", "float32")


def test_a_partial_evaluation_gives_no_figure(bound):
    with pytest.raises(AmnesicError, match=r"of \d+ tokens"):
        scores(*bound(max_eval_tokens=None), INLPCallback(rounds=1), limit_test_batches=1)


def test_what_the_model_cannot_take_in_is_counted(study_data):
    words = [["the", "dog", "\xad", "ran"], ["the", "dog"] * 400, ["☃"] * 200, ["a", "dog"]]
    sentences = [(each, [word[0] if word in ("the", "a") else "other" for word in each]) for each in words]
    data = study_data(corpus=corpus_from_sentences(sentences, sentences[:2], seed=0), max_eval_tokens=None)
    counts = {note.code: note.count for note in data.notes}
    assert counts["words-without-pieces"] == counts["long-sentences"] == 2
    assert counts["unknown-pieces"] == 200
    assert counts["fewer-train-tokens"] == 3 + 800 + 200 + 2
    assert len(data.sample(HEAD).dev) == 803
    assert "few-tokens-for-width" in {note.code for note in study_data(max_train_tokens=200).notes}


@pytest.mark.skipif(not SHARED.exists(), reason="the UD English EWT treebank is not beside the checkout")
@pytest.mark.large
@pytest.mark.parametrize(("masked", "accuracy"), [(False, 0.9634), (True, 0.2844)])
def test_vanilla_accuracy_on_the_treebank(study_data, masked, accuracy):
    dev = str(SHARED / "ud-english-ewt" / "en_ewt-ud-dev.conllu")
    data = study_data(TINY_BERT, masked=masked, max_eval_tokens=None, train=dev, dev=dev)
    curve = CurvesModule(data.task, HEAD, [])
    trainer().test(curve, data.batches(data.scored.dev, live=False), verbose=False)
    assert len(data.sample(HEAD).dev) == 30012
    assert curve.accuracies == [pytest.approx(accuracy, abs=1e-4)]


def test_batch_size_leaves_fine_tuning_at_an_inner_layer_as_it_is(bound):
    def places(size):
        module, data = bound(model={"layer": 1}, batch_size=size)
        trainer(ErasureCallback(method="mean"), max_epochs=0).fit(module, datamodule=data)
        return [batch.places.tolist() for batch in data.train_dataloader()]

    small, large = places(100), places(4096)
    assert small == large
