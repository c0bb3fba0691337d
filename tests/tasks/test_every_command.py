"""Embeddings, spans and encoder-decoders go through every command, as the older tasks do."""

from pathlib import Path

import pandas as pd
import pytest

from lightning_amnesic import load_result
from lightning_amnesic.cli.check.cases import CASES
from lightning_amnesic.cli.check.models import write_inputs
from tests.support import large_but, wandb_records

TASKS = ["similarity", "span", "seq2seq"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.mark.parametrize("task", large_but(TASKS, "span"))
def test_seeds_labels_and_the_report(amnesic, inputs, task, tmp_path):
    settings = CASES[task].settings(inputs)
    logger = {"class_path": "WandbLogger", "init_args": {"save_dir": str(tmp_path), "offline": True}}
    amnesic("run", settings | {"out": "one", "figures": ["svg"], "trainer.logger": logger})
    assert any(record.HasField("summary") or record.HasField("history") for record in wandb_records(tmp_path))
    amnesic("run", settings | {"out": "two", "seeds": 2})
    assert [load_result(name).verdict.basis for name in ("one", "two")] == [
        "erasure" if task == "seq2seq" else "counterfactual"
    ] * 2
    assert "Verdict" in amnesic("report", {"out": "both"}, "one", "two").out
    amnesic("labels", settings | {"out": "labels"})
    assert len(load_result("labels").labels) == 2


@pytest.mark.parametrize("task", TASKS)
def test_lightnings_own_commands(amnesic, inputs, task):
    settings = CASES[task]._replace(command="fit").settings(inputs)
    settings.pop("max_new_tokens", None)
    settings |= {"data.label_at": "last"} if task == "seq2seq" else {}
    amnesic("fit", settings | {"out": "fit"})
    settings["ckpt_path"] = min(Path("fit").rglob("*.ckpt"))
    assert "amnesic/accuracy" in amnesic("test", settings | {"out": "test"}).out
    if task == "seq2seq":
        amnesic("predict", settings | {"out": "predict"})
        assert len(pd.read_csv("predict/predictions.csv")) == 40
    else:
        assert "cannot list" in amnesic("predict", settings | {"out": "predict"}, code=2).error
