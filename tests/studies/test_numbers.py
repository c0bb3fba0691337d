"""Properties that are numbers, from the file to the report."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import lightning_amnesic
from lightning_amnesic import Eraser, load_result
from lightning_amnesic.__main__ import main
from tests.support import cached_rows, numbers

POSITION = {"data.property": "position", "data.numeric": True, "out": "out"}


@pytest.mark.large
def test_the_whole_protocol_on_a_words_position(amnesic, study_data):
    controls = ["rand", "matched", "selectivity", "control_task"]
    extras = {"interventions": ["mnestic", "scrub"], "audit_mlp": True, "audit_others": True, "figures": ["svg"]}
    printed = amnesic("run", {**POSITION, **extras, "controls": controls, "verbose": True}).out
    result, data = load_result("out"), study_data(property="position", numeric=True)
    (x, z, _), _, (dev_x, dev_z, _) = (cached_rows(data, split) for split in data.drawn.splits)
    assert z.tolist() == data.drawn.train.tokens.words.tolist()

    x, z, dev_x, dev_z = map(np.asarray, (x, z, dev_x, dev_z))
    before, after = (LinearRegression().fit(f(x), z).score(f(dev_x), dev_z) for f in (np.asarray, Eraser.load("out")))
    assert (result.erasure.method, result.directions, result.classes) == ("leace", 1, 0)
    assert result.probe.before == pytest.approx(before, abs=0.02)
    assert before > 0.2 > 0.01 > max(after, result.probe.after)
    assert result.audit.mlp.before.explained_variance > 0.2
    assert result.audit.other_properties["c-pos"].before.accuracy > 0.5
    assert sum(row.tokens for row in result.by_label.values()) == 1000
    (lowest,) = (name for name in result.by_label if name.startswith("up to"))
    assert result.by_label[lowest].tokens == (dev_z <= float(lowest.split()[-1])).sum() == pytest.approx(300, abs=80)
    assert "Probe explained variance went from" in " ".join(printed.split())
    assert "Explained variance" in Path("out/report.html").read_text()
    assert main(["run", "--config", "out/config.yaml", "--out", "again"]) == 0
    assert numbers("again") == numbers("out")


def test_a_layer_study_of_a_number(amnesic):
    amnesic("layers", {**POSITION, "layers": [0, 2], "figures": ["svg"]})
    result = load_result("out")
    assert result.recovery.unerased == pytest.approx([finding.probe.before for finding in result.layers], abs=0.01)
    assert result.recovery.unerased[0] > 0.5 > 0.01 > result.recovery.erased[0][0]
    assert "Explained variance in percent" in Path("out/report.html").read_text()


def test_a_checkpoint_keeps_its_number(amnesic):
    amnesic("fit", {**POSITION, "data.property": "word-length"})
    amnesic("predict", {"ckpt_path": "out/checkpoints/last.ckpt", "out": "predicted"})
    rows = list(csv.DictReader(Path("predicted/predictions.csv").read_text().splitlines()))
    assert [row["label"] for row in rows if row["word"].isalpha()] == [
        str(len(r["word"])) for r in rows if r["word"].isalpha()
    ]
    assert len(rows) == 1000


def test_the_default_method_follows_each_entry_and_a_given_one_wins(amnesic):
    number = {"data.property": "position", "data.numeric": True}
    each = {"number": number, "classes": {"eraser.rounds": 1}, "given": {**number, "eraser.method": "mean"}}
    amnesic("run", {"each": each, "controls": [], "out": "out"})
    assert [load_result(f"out/{name}").erasure.method for name in each] == ["leace", "inlp", "mean"]


def test_a_score_for_each_text_in_memory(small_bert, study_data):
    sentences = [(each.words, len(each.words) / 7) for each in study_data().corpus.train]
    result = lightning_amnesic.run(small_bert, sentences, numeric=True, controls=[], max_train_tokens=4000)
    assert (result.erasure.method, result.probe.measure) == ("leace", "explained variance")
    assert result.probe.before > 0.05 > result.probe.after


@pytest.mark.parametrize(
    ("command", "settings", "remedy"),
    [
        ("run", {"eraser.method": "inlp"}, "Use --eraser.method leace"),
        ("labels", {}, "drop --data.numeric"),
        ("run", {"data.property": "upos"}, "not a finite number"),
    ],
)
def test_what_a_number_cannot_do_is_refused_before_any_weights_load(amnesic, monkeypatch, command, settings, remedy):
    monkeypatch.setattr("lightning_amnesic.models.loading.files.load_weights", None)
    assert remedy in amnesic(command, {**POSITION, **settings}, code=2).error


def inspected(amnesic, cells, numeric=True, code=0):
    with open("scores.csv", "w", newline="") as file:
        csv.writer(file).writerows([["text", "score"], *([f"text number {i}", cell] for i, cell in enumerate(cells))])
    settings = {"data.train": "scores.csv", "data.property": "score", "data.numeric": numeric, "json": True}
    found = amnesic("inspect", settings, code=code)
    return found.error if code else json.loads(found.out)


def test_numbers_as_people_write_them(amnesic):
    found = inspected(amnesic, ["1", "1.0", "+1e0", " -.5 ", "-0", "0", "", "NA", "nan", "#N/A"])
    assert found["labels"] == {"1": 3, "0": 2, "-0.5": 1}
    assert [(note["code"], note["count"]) for note in found["notes"]] == [("unlabelled", 4)]
    shown = amnesic("inspect", {"data.train": "scores.csv", "data.property": "score", "data.numeric": True}).out
    assert "6 values from -0.5 to 1, mean 0.416667" in shown


@pytest.mark.parametrize("cell", ["1,5", "1_000", "inf", "1e999", "5%", "true"])
def test_what_is_no_number_names_its_row(amnesic, cell):
    assert f"scores.csv, line 4: 'score' holds '{cell}'" in inspected(amnesic, ["1", "2", cell], code=2)


def test_a_row_of_totals_is_refused(amnesic):
    assert [note["code"] for note in inspected(amnesic, range(30))["notes"]] == []
    assert "holds 435 in 1 of 31 places" in inspected(amnesic, [*range(30), sum(range(30))], code=2)


def test_many_numbers_as_classes_point_to_the_flag(amnesic):
    assert "--data.property column:score" in inspected(amnesic, range(21), numeric=False, code=2)
    assert "--data.numeric true" in inspected(amnesic, range(1001), numeric=False, code=2)
    assert "only one value" in inspected(amnesic, ["2", "2.0"], code=2)
