"""`amnesic run`, through the real entry point."""

import csv
import json
from dataclasses import replace

import pytest
import torch
import yaml

from lightning_amnesic import Eraser, load_result
from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback
from lightning_amnesic.models.sites import Site
from tests.support import SAMPLE, TINY_BERT, numbers, results

LEACE = {"eraser.method": "leace", "controls": ["rand"], "audit": False, "out": "out"}


def test_the_whole_protocol(amnesic, tmp_path):
    everything = ["rand", "matched", "dropout", "leace", "selectivity", "selectivity_unerased", "control_task"]
    settings = {"controls": everything, "interventions": ["mnestic", "scrub"], "audit_mlp": True, "audit_others": True}
    printed = amnesic("run", {**settings, "eraser.rounds": 4, "figures": ["pdf", "png"]}, "--verbose").out
    (folder,) = (tmp_path / "runs").iterdir()
    found, result = results(folder), load_result(folder)
    assert (found["format_version"], found["property"], found["masked"], found["layer"]) == (1, "c-pos", False, "head")
    assert (found["tokens"]["train"], found["tokens"]["eval"], found["classes"]) == (3000, 1000, 12)
    assert found["directions"] == Eraser.load(folder).rank == result.curves["amnesic"].directions[-1]
    assert found["demonstration"]
    assert result.probe.before > result.probe.after > result.probe.majority

    extra = {"vanilla", "amnesic", "selectivity_withheld", "mnestic", "mnestic_rand", "scrubbed", "scrubbed_rand"}
    assert set(result.conditions) == {*everything, *extra, "placebo"}
    for name, condition in result.conditions.items():
        assert condition.accuracy_interval[0] <= condition.accuracy <= condition.accuracy_interval[1]
        weighted = sum(row.tokens * row.accuracy[name] for row in result.by_label.values())
        assert weighted / 1000 == pytest.approx(condition.accuracy)
    accuracy = {name: condition.accuracy for name, condition in result.conditions.items()}
    assert accuracy["vanilla"] > accuracy["amnesic"] > accuracy["scrubbed"]
    assert result.effects["rand"].accuracy == pytest.approx(accuracy["rand"] - accuracy["amnesic"])
    assert result.curves["amnesic"].accuracy[-1] == pytest.approx(accuracy["amnesic"])
    assert result.curves["rand"].accuracy[-1] == pytest.approx(result.conditions["rand"].seed_accuracies[0])
    assert result.curves["control_task"].probe[0] < result.curves["amnesic"].probe[0]
    assert result.conditions["mnestic"].directions == 128 - result.directions
    assert result.audit.other_properties["f-pos"].after.loss > result.audit.other_properties["f-pos"].before.loss
    assert result.audit.mlp.before.accuracy > 0.5
    assert (result.deciding.condition, result.audit.passed) == ("leace", False)
    assert {"erasure-incomplete", "head-unconverged"} <= {note.code for note in result.notes}
    assert all(example.before != example.after for example in result.examples)
    assert f"{100 * accuracy['amnesic']:.2f}" in printed
    assert (folder / "figures" / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert "Erasure is incomplete" in (folder / "report.html").read_text()


def test_the_same_seed_and_the_saved_config_give_the_same_result(amnesic):
    from lightning_amnesic.__main__ import main

    settings = {"eraser.probe": "sgd", "eraser.rounds": 2, "trainer.max_epochs": 1, "data.max_train_tokens": 1000}
    amnesic("run", {**settings, "seed_everything": 5, "out": "a"})
    assert main(["run", "--config", "a/config.yaml", "--out", "b"]) == 0
    amnesic("run", {**settings, "seed_everything": 6, "controls": [], "audit": False, "out": "c"})
    assert numbers("a") == numbers("b")
    assert results("a")["conditions"]["amnesic"] != results("c")["conditions"]["amnesic"]


def test_an_interrupted_run_goes_on_from_its_finished_steps(amnesic, monkeypatch):
    amnesic("run", {"eraser.rounds": 2, "out": "whole"})
    with monkeypatch.context() as patch:
        patch.setattr("lightning_amnesic.studies.runner.notes_on", None)
        with pytest.raises(TypeError):
            amnesic("run", {"eraser.rounds": 2, "out": "cut"})
    monkeypatch.setattr("pytorch_lightning.Trainer._run", None)
    amnesic("run", {"eraser.rounds": 2, "out": "cut", "data.batch_size": 512})
    assert numbers("cut") == numbers("whole")


def test_a_used_folder_is_never_overwritten(amnesic, tmp_path):
    corpus = tmp_path / "my corpus.conllu"
    corpus.write_text((SAMPLE / "dev.conllu").read_text())
    settings = {**LEACE, "data.train": corpus}
    amnesic("run", settings)
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert "already holds this study" in amnesic("run", settings).err
    assert (
        "eraser.method is leace there, not mean" in amnesic("run", {**settings, "eraser.method": "mean"}, code=2).error
    )
    assert "the command is run there" in amnesic("labels", settings, code=2).error
    corpus.write_text(corpus.read_text().replace("\tADV\t", "\tADJ\t"))
    assert "the data's digest" in amnesic("run", settings, code=2).error
    assert {path: path.read_bytes() for path in before} == before
    assert "holds other files" in amnesic("run", {**settings, "out": tmp_path}, code=2).error


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"data.propety": "dep"}, "Did you mean --data.property?"),
        ({"masked": True}, "Did you mean --data.masked?"),
        ({"data.property": "c-pso"}, "c-pos"),
        ({"data.corpus": "ud-english"}, "Did you mean 'ud-english-ewt'?"),
        ({"data.train": "absent.conllu"}, "absent.conllu"),
        ({"data.max_train_tokens": 0}, "1 or more"),
        ({"data.max_train_tokens": 1}, "fewer than two sentences"),
        ({"data.masked": "perhaps"}, "data.masked"),
        ({"data.label_of": "predicted"}, "needs a causal"),
        ({"data.target": "upos"}, "Leave out --data.target"),
        ({"model.layer": 3}, "from 0 to 2"),
        ({"model.layer": -1}, "a whole number from 0, head, or a part"),
        ({"model.layer": 1, "model.head": "wide"}, "--model.head mix"),
        ({"model.head": "none"}, "Selectivity needs a head"),
        ({"model.backbone": "./bert-base-uncasd"}, "Did you mean 'google-bert/bert-base-uncased'?"),
        ({"model.backbone": "openai-community/gpt2", "data.masked": True}, "--data.masked false"),
        ({"eraser.method": "laece"}, "leace"),
        ({"eraser.probe": "smv"}, "Did you mean 'svm'?"),
        ({"eraser.path": "absent"}, "eraser.safetensors"),
        ({"controls": ["random"]}, "Did you mean 'rand'?"),
        ({"config": "paper/table9"}, "Did you mean 'paper/table"),
        ({"format_version": 2}, "Upgrade"),
        ({"trainer.precision": "bf16-true"}, "bf16-mixed"),
        ({"trainer.fast_dev_run": True}, "would skip tokens"),
        # Not 1: by the order of imports, Lightning's `int | float` may read that as 1.0, which is every batch.
        ({"trainer.limit_test_batches": 2}, "would skip tokens"),
        ({"eraser.probe": "sgd", "eraser.probe_options": {"alpha": -1}}, "alpha"),
        ({"trainer.accelerator": "abacus"}, "abacus"),
        ({"each": {"a": {}, "b": {"data.maskd": True}}}, "Did you mean --data.masked?"),
    ],
)
def test_bad_settings_get_one_line_before_any_weights_load(amnesic, monkeypatch, tmp_path, settings, remedy):
    monkeypatch.setattr("lightning_amnesic.models.loading.files.load_weights", None)
    refused = amnesic("run", settings, code=2)
    assert refused.error.startswith("error: ")
    assert remedy in refused.error
    assert not list(tmp_path.iterdir())


def test_a_saved_eraser_is_used_on_its_own_model_and_site_only(amnesic):
    amnesic("run", LEACE)
    again = {"eraser.path": "out", "controls": ["rand"], "audit": False, "out": "again"}
    amnesic("run", again)
    assert results("again")["conditions"].items() >= results("out")["conditions"].items()
    assert "fitted at layer head" in amnesic("run", {**again, "model.layer": 1, "out": "a"}, code=2).error
    assert "differ" in amnesic("run", {**again, "model.backbone": TINY_BERT, "out": "b"}, code=2).error
    assert "erases c-pos, not dep" in amnesic("run", {**again, "data.property": "dep", "out": "c"}, code=2).error
    assert "--data.masked false" in amnesic("run", {**again, "data.masked": True, "out": "d"}, code=2).error
    stored = Eraser.load("out")
    replace(stored, origin=replace(stored.origin, labels=["NOUN", "OTHER"])).save("other.safetensors")
    refused = amnesic("run", {**again, "eraser.path": "other.safetensors", "out": "e"}, code=2)
    assert "erases the classes NOUN, OTHER, and here c-pos has" in refused.error


def test_each_runs_a_table_and_skips_what_has_finished(amnesic, monkeypatch, tmp_path):
    table = {**LEACE, "each": {"pos": {}, "a/../b": {"data.property": "dep"}}}
    amnesic("run", {**table, "only": ["pos"]})
    fitted, fit = [], ErasureCallback._fit
    monkeypatch.setattr(ErasureCallback, "_fit", lambda *a: fitted.append(a[1].origin.property) or fit(*a))
    amnesic("run", table)
    assert fitted == ["dep"]
    assert len(list((tmp_path / "out").glob("*/results.json"))) == 2
    rows = list(csv.reader(amnesic("report", {"format": "csv", "out": "side"}, "out").out.splitlines()))
    assert set(rows[0][1:]) == {"c-pos", "dep"}
    assert f"{100 * results('out/pos')['conditions']['amnesic']['accuracy']:.2f}" in {c for row in rows for c in row}
    assert "own report" in amnesic("report", {"out": "out/pos"}, "out", code=2).error


def test_report_redraws_from_results_alone(amnesic, tmp_path):
    amnesic("run", LEACE)
    (tmp_path / "alone").mkdir()
    (tmp_path / "out" / "results.json").rename(tmp_path / "alone" / "results.json")
    assert "Verdict" in amnesic("report", {}, "alone").out
    assert {"report.html", "table.tex", "table.md", "table.csv", "figures"} < {p.name for p in tmp_path.glob("alone/*")}
    assert "finished study" in amnesic("report", {}, "out", code=2).error


def test_inspect_reads_a_studys_config(amnesic, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"data": {"property": "upos", "masked": True}, "controls": []}))
    found = json.loads(amnesic("inspect", {"config": "c.yaml", "data.train": SAMPLE / "dev.conllu", "json": True}).out)
    rows = [line.split("\t") for line in (SAMPLE / "dev.conllu").read_text().splitlines() if line[:1].isdigit()]
    assert (found["words"], found["labels"]["PROPN"]) == (len(rows), sum(row[3] == "PROPN" for row in rows))
    assert found["sentences"] == sum(row[0] == "1" for row in rows)


def test_scrubbing_fits_each_eraser_on_already_erased_states(amnesic, study_data):
    from lightning_amnesic.models.cache import encode

    amnesic("run", {**LEACE, "interventions": ["scrub"]})
    data = study_data()
    erasers = [Eraser.load(f"out/erasers/scrub-{layer}.safetensors") for layer in range(3)]
    edits = {Site(layer): lambda x, _, eraser=eraser: eraser(x) for layer, eraser in enumerate(erasers)}
    train = data.sample(Site(0)).train
    labels = torch.from_numpy(train.tokens.labels)
    states = [encode(data.backbone, [part.shard], list(edits), 2048, edits) for part in train.parts]
    for layer in edits:
        x = torch.cat([found[layer][part.rows] for found, part in zip(states, train.parts, strict=True)])
        assert torch.stack([x[labels == label].mean(0) for label in labels.unique()]).std(0).max() < 1e-3
