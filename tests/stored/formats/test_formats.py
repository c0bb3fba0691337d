"""Files that a release wrote keep opening. Never rewrite them: a new version of a format gets a new folder."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from lightning_amnesic import AmnesicError, Eraser, load_result
from lightning_amnesic.__main__ import main
from lightning_amnesic.edits.directions import SwapDirections
from lightning_amnesic.stats.scores import Scores
from lightning_amnesic.stored import sums
from tests.studies.test_replies import model_of, prompts, study, vowels, written

V1 = Path(__file__).parent / "v1"


@pytest.mark.parametrize("kind", ["run", "labels", "layers", "seeds", "replies"])
def test_results_open_whole_and_a_later_version_is_refused(kind, tmp_path):
    stored = json.loads((V1 / kind / "results.json").read_text())
    loaded = load_result(V1 / kind).model_dump(mode="json", exclude_none=True)
    assert loaded == {"terms": loaded["terms"], **stored}
    (tmp_path / "results.json").write_text(json.dumps({**stored, "format_version": 2}))
    with pytest.raises(AmnesicError, match="Upgrade"):
        load_result(tmp_path)


def test_sums_give_their_results_figures_and_a_later_version_is_refused(tmp_path):
    runs, result = sums.load(V1 / "seeds" / "results.json", Scores.from_stored), load_result(V1 / "seeds")
    accuracies = [run[""].sums["amnesic"][0, :, 0].sum() / run[""].sizes.sum() for run in runs]
    assert accuracies == [repeat.accuracy["amnesic"] for repeat in result.repeats]
    assert (runs[0][""].values, runs[0][""].classes) == (["f", "m"], ["yes"])
    (tmp_path / sums.FILE).write_bytes((V1 / "seeds" / sums.FILE).read_bytes().replace(b'version": 1', b'version": 2'))
    with pytest.raises(AmnesicError, match="Upgrade"):
        sums.load(tmp_path / "results.json", Scores.from_stored)


def test_an_eraser_opens_and_a_later_version_is_refused():
    eraser = Eraser.load(V1 / "run")
    assert (eraser.rank, eraser.origin.site, eraser.origin.labels) == (1, "head", ["Plur", "Sing"])
    torch.testing.assert_close(eraser(eraser.read.T), torch.zeros(1, 128, dtype=torch.float64))
    later = (V1 / "run" / "eraser.safetensors").read_bytes().replace(b'version\\": 1', b'version\\": 2')
    with pytest.raises(AmnesicError, match="Upgrade"):
        Eraser.from_bytes(later)


def test_directions_open_and_a_later_version_is_refused(tmp_path):
    directions, stored = SwapDirections.load(V1 / "replies"), (V1 / "replies/directions.safetensors").read_bytes()
    calm, cross = safetensors.torch.load(stored)["offsets"]
    assert (directions.values, directions.origin.site) == (["calm", "cross"], 1)
    torch.testing.assert_close(directions.toward("cross"), cross - calm)
    (tmp_path / "directions.safetensors").write_bytes(stored.replace(b'version\\": 1', b'version\\": 2'))
    with pytest.raises(AmnesicError, match="Upgrade"):
        SwapDirections.load(tmp_path)


def test_generations_keep_their_keys(tmp_path):
    study(model_of("llama"), prompts(2), layer=1, judge=vowels, strengths=[1], control_seeds=1, out=tmp_path)
    again, stored = (written(folder, "steering 1") for folder in (tmp_path, V1 / "replies"))
    assert [list(row) for row in again] == [list(row) for row in stored] != []
    assert [(row["format_version"], row["prompt"]) for row in again] == [(1, row["prompt"]) for row in stored]


def test_a_config_repeats_its_study_in_the_folder_that_it_began(tmp_path):
    for name in ("config.yaml", "study.json"):
        shutil.copy(V1 / "run" / name, tmp_path)
    assert main(["run", "--config", str(tmp_path / "config.yaml"), "--out", str(tmp_path)]) == 0
    again, stored = load_result(tmp_path), load_result(V1 / "run")
    assert again.tokens == stored.tokens
    assert again.conditions["amnesic"].kl == pytest.approx(stored.conditions["amnesic"].kl, rel=1e-3)


def test_a_checkpoint_gives_its_stored_metrics_and_a_later_version_is_refused(tmp_path, capsys):
    quiet = ["--trainer.logger", "false", "--trainer.accelerator", "cpu", "--out", str(tmp_path / "out")]
    assert main(["validate", "--ckpt_path", str(V1 / "fit" / "last.ckpt"), *quiet]) == 0
    again, stored = (json.loads((folder / "metrics.json").read_text()) for folder in (tmp_path / "out", V1 / "fit"))
    assert again["metrics"]["heldout/loss"] == pytest.approx(stored["metrics"]["heldout/loss"], rel=1e-3)
    assert stored.keys() <= again.keys()
    checkpoint = torch.load(V1 / "fit" / "last.ckpt", weights_only=True)
    checkpoint["amnesic"]["format_version"] = 2
    torch.save(checkpoint, tmp_path / "later.ckpt")
    assert main(["validate", "--ckpt_path", str(tmp_path / "later.ckpt"), *quiet]) == 2
    assert "Upgrade" in capsys.readouterr().err
