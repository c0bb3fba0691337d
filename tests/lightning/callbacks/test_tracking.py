"""W&B in its real offline mode."""

import csv
import json

import pytest

from tests.support import finish, flags, results, start, wandb_history, wandb_records


def test_with_no_login_a_study_is_one_offline_run_with_everything_in_it(quick, tmp_path, monkeypatch):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    settings = {k: v for k, v in quick.items() if not k.startswith("trainer.")}
    arguments = [
        "run",
        *flags(
            {**settings, "trainer.max_epochs": 2, "trainer.devices": 1, "eraser.rounds": 3, "out": tmp_path / "out"}
        ),
    ]
    # The address is a closed port on loopback, in case the run were not offline.
    output = finish(start(arguments, HOME=tmp_path, NETRC=tmp_path / "none", WANDB_BASE_URL="http://127.0.0.1:9"))
    assert "wandb" not in output.lower().replace(str(tmp_path).lower(), "")
    assert "W&B" not in output
    found, records = results(tmp_path / "out"), wandb_records(tmp_path / "out")
    history = wandb_history(records)
    last = {key: value for row in history for key, value in row.items()}
    for name, condition in found["conditions"].items():
        assert last[f"{name}/accuracy"] == condition["accuracy"]
    assert (last["amnesic/kl"], last["effect/rand"]) == (
        found["conditions"]["amnesic"]["kl"],
        found["effects"]["rand"]["accuracy"],
    )
    assert [row["inlp/probe"] for row in history if "inlp/probe" in row] == found["curves"]["amnesic"]["probe"]
    assert sum("selectivity/epoch_loss" in row for row in history) == 2
    config = {item.key or item.nested_key[0]: item.value_json for record in records for item in record.config.update}
    assert json.loads(config["data.property"]) == "c-pos"
    assert {"eraser", "results"} <= {record.artifact.type for record in records}
    (table,) = tmp_path.glob("out/wandb/offline-run-*/files/media/table/tables/examples*.json")
    assert len(json.loads(table.read_text())["data"]) == len(found["examples"]) == 20
    assert list(tmp_path.glob("out/wandb/offline-run-*/files/media/images/figures/curves*.png"))


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log", "wandb.Run.log_artifact"])
def test_a_wandb_failure_loses_no_result(amnesic, monkeypatch, tmp_path, broken):
    def fail(*_args, **_kwargs):
        raise ConnectionError("the server went away")

    monkeypatch.setattr(broken, fail)
    done = amnesic(
        "run", {"trainer.logger": True, "eraser.rounds": 1, "controls": ["rand"], "audit": False, "out": "out"}
    )
    assert done.err.count("Logging to W&B failed") == 1
    assert "rand" in results("out")["conditions"]
    assert (tmp_path / "out" / "report.html").exists()


def test_any_lightning_logger_will_do(amnesic, tmp_path):
    logger = {"class_path": "pytorch_lightning.loggers.CSVLogger", "init_args": {"save_dir": "logs"}}
    amnesic("run", {"trainer.logger": logger, "eraser.rounds": 2, "controls": [], "audit": False, "out": "out"})
    (path,) = tmp_path.glob("logs/**/metrics.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert float(rows[-1]["amnesic/accuracy"]) == results("out")["conditions"]["amnesic"]["accuracy"]
    assert not (tmp_path / "out" / "wandb").exists()
