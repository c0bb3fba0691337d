import json

import pytest

from lightning_amnesic import Eraser


def test_the_worked_callback_logs_what_it_says(amnesic, bound, tmp_path):
    amnesic("test", {"trainer.callbacks": "callbacks.NormLost", "eraser.method": "mean", "out": "out"})
    _, data = bound()
    vectors = data.rows(data.sample("head").dev, "head", 12).gathered().vectors
    expected = 1 - Eraser.load("out")(vectors).norm(dim=1).sum() / vectors.norm(dim=1).sum()
    logged = json.loads((tmp_path / "out" / "metrics.json").read_text())["metrics"]
    assert logged["amnesic/norm_lost"] == pytest.approx(float(expected), rel=1e-4)
