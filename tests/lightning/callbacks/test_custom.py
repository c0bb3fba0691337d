"""Users' Lightning callbacks beside the package's own."""

import csv
import json
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

import lightning_amnesic
from lightning_amnesic import Eraser, ErasureCallback, INLPCallback
from lightning_amnesic.__main__ import main
from lightning_amnesic.models.sites import Site
from tests.support import numbers, results

SMALL = {"data.max_train_tokens": 1000, "data.max_eval_tokens": 300}
MEAN = {"eraser.method": "mean", "out": "out"}
HEADS = {**MEAN, **SMALL, "controls": ["selectivity"], "audit": False}
CSV = {"trainer.logger": {"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}}}


def made(name, **arguments):
    return {"class_path": name, "init_args": arguments}


@pytest.mark.parametrize("layer", ["head", 1])
def test_norm_lost_logs_what_it_says(amnesic, study_data, layer):
    amnesic("test", {**MEAN, "model.layer": layer, "trainer.callbacks": "callbacks.NormLost"})
    data = study_data()
    vectors = data.fit_data(data.drawn, Site.parse(layer)).dev.vectors
    expected = 1 - Eraser.load("out")(vectors).norm(dim=1).sum() / vectors.norm(dim=1).sum()
    logged = json.loads(Path("out/metrics.json").read_text())["metrics"]
    assert logged["amnesic/norm_lost"] == pytest.approx(float(expected), rel=1e-3)


@pytest.mark.parametrize("layer", ["head", 1])
def test_label_weight_logs_what_it_says(amnesic, layer):
    both = ["callbacks.LabelWeight", "callbacks.NormLost"]
    amnesic("run", {**HEADS, **CSV, "model.layer": layer, "trainer.max_epochs": 1, "trainer.callbacks": both})
    rows = list(csv.DictReader(next(Path("logs").rglob("metrics.csv")).read_text().splitlines()))
    for key, head in (("given", "selectivity"), ("withheld", "selectivity_withheld")):
        (logged,) = (float(row[f"label_weight/{key}"]) for row in rows if row[f"label_weight/{key}"])
        assert logged == pytest.approx(
            float(torch.load(f"out/checkpoints/{head}.ckpt")["state_dict"]["concat.new"].norm())
        )


def test_an_erasure_callback_stands_for_the_eraser_flags(amnesic):
    short = {**SMALL, "controls": ["selectivity"], "audit": False}
    given = {**short, "trainer.callbacks": made("callbacks.INLPCallback", rounds=2, probe="ridge")}
    amnesic("run", {**given, "out": "callback"})
    amnesic("run", {**short, "eraser.rounds": 2, "eraser.probe": "ridge", "out": "flags"})
    assert main(["run", "--config", "callback/config.yaml", "--out", "again"]) == 0
    assert numbers("callback") == numbers("flags") == numbers("again")
    assert results("callback")["settings"]["eraser.rounds"] == 2
    for flag in ({"eraser.rounds": 3}, {"eraser.probe": "svm"}):  # the second is the default
        assert "one of the two places" in amnesic("run", {**given, **flag}, code=2).error
    assert "Keep one" in amnesic("run", {"trainer.callbacks": ["INLPCallback", "ErasureCallback"]}, code=2).error


@pytest.mark.parametrize("command", ["run", "labels", "layers", "fit", "test"])
def test_every_command_takes_stock_callbacks(amnesic, command):
    settings = {"labels": {"labels": ["NOUN"]}, "layers": {"layers": [1]}}.get(command, {})
    settings |= {"audit": False, "data.max_eval_tokens": 300} if command in ("run", "labels", "layers") else {}
    callbacks = [made("callbacks.INLPCallback", rounds=1), made("EarlyStopping", monitor="heldout/loss")]
    listed = ["--trainer.callbacks", json.dumps(callbacks), "--trainer.callbacks+=ModelCheckpoint"]
    amnesic(command, {**settings, "trainer.max_epochs": 1, "out": "out"}, *listed)
    assert len(list(Path("out").rglob("epoch=0*.ckpt"))) == {"run": 2, "fit": 1}.get(command, 0)
    assert [Eraser.load(path).rank for path in Path("out").rglob("*.safetensors") if "eraser" in str(path)] == [
        1 if command == "labels" else 12
    ]


def test_each_head_is_stopped_by_its_own_scores(small_bert, study_data):
    stopping = pl.callbacks.EarlyStopping("heldout/loss", min_delta=100, patience=1)
    corpus = study_data().corpus
    trainer = {"callbacks": [stopping, ErasureCallback(method="mean")], "accelerator": "cpu"}
    settings = {"controls": ["selectivity"], "patience": 10, "max_train_tokens": 2000, "max_eval_tokens": 300}
    result = lightning_amnesic.run(small_bert, corpus.train, corpus.dev, trainer=trainer, **settings)
    assert [result.conditions[name].epochs for name in ("selectivity", "selectivity_withheld")] == [2, 2]
    assert result.erasure.method == "mean"
    assert "head-unconverged" not in {note.code for note in result.notes}


@pytest.mark.parametrize("command", ["run", "fit"])
@pytest.mark.parametrize("kind", ["EarlyStopping", "ModelCheckpoint"])
@pytest.mark.parametrize("beside", [[], ["callbacks.LabelWeight"]], ids=["alone", "beside one that logs"])
def test_a_key_that_is_not_logged_gets_one_line(amnesic, command, kind, beside):
    refused = amnesic(command, {**MEAN, "trainer.callbacks": [made(kind, monitor="val_loss"), *beside]}, code=2)
    assert all(part in refused.error for part in ("error: ", "val_loss", "heldout/loss"))
    assert Path("out").exists() == bool(beside)


def test_one_heads_key_cannot_stop_both(amnesic):
    stopping = made("EarlyStopping", monitor="selectivity/epoch_loss")
    assert "heldout/loss" in amnesic("run", {**HEADS, "trainer.callbacks": stopping}, code=2).error
    assert not Path("out").exists()


def test_a_callback_in_the_current_folder_sees_every_eraser_fitted(amnesic):
    Path("watching.py").write_text(
        "import pytorch_lightning as pl\n"
        "class Sites(pl.Callback):\n"
        "    def on_fit_start(self, trainer, module):\n"
        "        print('fitted', module.eraser.origin.site, *module.eraser.origin.labels[:2])\n"
    )
    watched = {"eraser.method": "mean", "trainer.callbacks": "watching.Sites", "controls": [], "audit": False, **SMALL}

    def seen(command, settings):
        return [line for line in amnesic(command, {**watched, **settings}).out.splitlines() if line[:6] == "fitted"]

    assert seen("layers", {"layers": [0, 2]}) == ["fitted 0 ADJ ADP", "fitted 2 ADJ ADP"]
    assert seen("labels", {"labels": ["NOUN", "DET"]}) == ["fitted head rest NOUN", "fitted head rest DET"]
    assert len(seen("run", {"controls": ["control_task"], "interventions": ["scrub"]})) == 1 + 1 + 3


def test_the_short_paths_are_the_packages_own_classes():
    import callbacks

    assert (callbacks.INLPCallback, callbacks.ErasureCallback) == (INLPCallback, ErasureCallback)
