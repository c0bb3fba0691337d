"""Lightning's own subcommands."""

import csv
import json
from pathlib import Path

import pytest
import torch

from lightning_amnesic.__main__ import main


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())["metrics"]


def test_fit_then_validate_test_and_predict_from_its_checkpoint(amnesic, monkeypatch):
    amnesic("fit", {"eraser.rounds": 2, "model.layer": 1, "data.property": "upos", "seed_everything": 3, "out": "fit"})
    monkeypatch.setattr("lightning_amnesic.ErasureCallback._fit", None)
    resume = ["--ckpt_path", "fit/checkpoints/last.ckpt", "--trainer.logger", "false"]
    for command in ("validate", "test", "predict"):
        assert main([command, *resume, "--out", command]) == 0
    assert metrics("validate")["heldout/loss"] == pytest.approx(metrics("fit")["heldout/loss"])
    tested = metrics("test")
    assert min(tested["vanilla/accuracy"], tested["selectivity/accuracy"]) > tested["amnesic/accuracy"]

    with open("predict/predictions.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == tested["tokens/eval"] == 1000
    for column, name in (("before", "vanilla"), ("after", "amnesic")):
        assert sum(row[column] == row["gold"] for row in rows) / 1000 == pytest.approx(tested[f"{name}/accuracy"])
    assert {row["label"] for row in rows if row["word"] == "the"} == {"DET"}
    order = [(int(row["sentence"]), int(row["position"])) for row in rows]
    assert order == sorted(order)

    assert main(["test", *resume, "--data.max_eval_tokens", "200", "--out", "fewer"]) == 0
    assert metrics("fewer")["tokens/eval"] == 200
    assert main(["fit", *resume, "--trainer.max_epochs", "3", "--out", "longer"]) == 0
    assert metrics("longer")["epochs"] == 3
    Path("longer/checkpoints/last.ckpt").replace("fit/checkpoints/last.ckpt")
    assert main(["test", *resume, "--out", "test"]) == 2  # the same name, but no longer the same checkpoint
    for flag in ({"model.layer": 2}, {"eraser.probe": "sgd"}, {"data.property": "dep"}, {"model.learning_rate": 0.1}):
        assert "cannot be honoured" in amnesic("test", flag, *resume, code=2).error


def test_fit_without_a_head_only_fits_the_eraser(amnesic):
    amnesic("fit", {"model.head": "none", "eraser.method": "leace", "out": "fit"})
    amnesic("test", {"eraser.method": "leace", "out": "fresh"})
    amnesic("test", {"ckpt_path": "fit/checkpoints/last.ckpt", "out": "stored"})
    assert metrics("fresh") == metrics("stored")
    assert "selectivity/accuracy" not in metrics("stored")


def test_a_breakdown_is_refused_and_not_ignored(amnesic):
    assert "leave out --data.by" in amnesic("test", {"data.by": "sentence-length"}, code=2).error


def test_a_checkpoint_that_holds_code_is_not_loaded(amnesic, tmp_path):
    class Planted:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"amnesic": Planted()}, tmp_path / "bad.ckpt")
    assert "more than tensors" in amnesic("test", {"ckpt_path": "bad.ckpt"}, code=2).error
    assert not (tmp_path / "ran").exists()
