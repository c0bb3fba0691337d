"""Real W&B, against a server on loopback that answers, stalls or fails."""

import base64
import json
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest
import wandb
from pytorch_lightning.loggers import WandbLogger

import lightning_amnesic
from lightning_amnesic.lightning.callbacks import tracking, waiting
from tests.lightning.callbacks.server import Server
from tests.support import SAMPLE, finish, flags, results, start

KEY = "k" * 40
SMALL_STUDY = {"data.train": "small.conllu", "trainer.logger": True, "eraser.method": "mean", "out": "out"}
SHORT = {**SMALL_STUDY, "controls": [], "figures": []}


@pytest.fixture(autouse=True)
def _small_corpus(tmp_path):
    """Reading the whole sample corpus would take longer than the study."""
    sentences = (SAMPLE / "dev.conllu").read_text().split("\n\n")
    (tmp_path / "small.conllu").write_text("\n\n".join(sentences[:60]) + "\n\n")


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Starts a server, with a login to it in W&B's settings file alone."""
    servers = []

    def make(*arguments, more="", **options):
        servers.append(Server(*arguments, **options))
        (tmp_path / "settings").write_text(f"[default]\napi_key = {KEY}\n{more}")
        for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        places = {"WANDB_BASE_URL": servers[0].url, "WANDB_CONFIG_DIR": tmp_path, "NETRC": tmp_path / "netrc"}
        for name, value in places.items():
            monkeypatch.setenv(name, str(value))
        return servers[0]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tracking, "SERVER", waiting._ServerState())
    wandb.teardown()  # it reads its settings once
    yield make
    servers[0].state = "answers"
    servers[0].closing.set()
    wandb.teardown()
    servers[0].__exit__()


def sync(server, output):
    """Run the one command that was printed, once the server is back."""
    (command,) = re.findall(r"wandb sync .*", output)
    server.state = "answers"
    finish(start(shlex.split(command), [sys.executable, "-m"]))


def logged(server):
    return {key: value for row in server.history for key, value in row.items()}


def test_a_server_gets_the_figures_settings_and_files(serve, amnesic):
    server = serve()
    assert "wandb sync" not in amnesic("run", SHORT).err
    assert (list(server.runs.values()), server.exits) == (["out"], [0])
    assert f"Basic {base64.b64encode(f'api:{KEY}'.encode()).decode()}" in server.keys
    assert logged(server)["amnesic/accuracy"] == results("out")["conditions"]["amnesic"]["accuracy"]
    assert server.config["data.property"]["value"] == "c-pos"
    assert json.loads(server.files["results/results.json"]) == results("out")
    assert server.files["eraser/eraser.safetensors"] == Path("out/eraser.safetensors").read_bytes()
    assert {"eraser", "results"} <= set(server.committed)


def test_the_settings_files_mode_is_followed(serve, amnesic):
    server = serve(more="mode = disabled")
    amnesic("test", SMALL_STUDY)
    assert not server.runs
    assert not list(Path("out").glob("wandb/*run-*"))


def test_a_users_own_logger_keeps_its_settings_and_gets_the_limits(serve, tmp_path):
    server = serve()
    users_logger = WandbLogger(save_dir=tmp_path, settings=wandb.Settings(mode="offline", init_timeout=7))
    (logger,) = tracking.resolve_loggers(users_logger, tmp_path)
    with logger.finishing():
        settings = logger.experiment.settings
        assert (settings.init_timeout, settings.finish_timeout) == (7, tracking._SECONDS["finish"])
    assert not server.runs


def test_a_server_that_is_down_is_waited_for_once(serve, amnesic, monkeypatch):
    serve("fails")
    monkeypatch.setitem(tracking._SECONDS, "start", 0.5)
    monkeypatch.setattr("lightning_amnesic.reporting.figures.comparison_charts", lambda _: {})  # slow, and tested apart
    done = amnesic("run", {**SHORT, "audit": False, "each": {"a": {}, "b": {}}})
    assert (done.err.count("W&B cannot be reached"), done.err.count("wandb sync")) == (1, 2)


def test_the_result_comes_before_the_wait_and_sync_uploads_the_rest(serve, amnesic, monkeypatch):
    server, printed_at_timeouts = serve("stalls", after_start=True), []
    monkeypatch.setattr(tracking, "_SECONDS", {**tracking._SECONDS, "upload": 1, "finish": 0.5})

    def watched(seconds, work):
        ended = waiting.finishes_within(seconds, work)
        if not ended:
            printed_at_timeouts.append(sys.stdout.getvalue())
        return ended

    monkeypatch.setattr(tracking, "finishes_within", watched)
    done = amnesic("run", {**SHORT, "audit": False})
    assert "Report:" in printed_at_timeouts[0]
    assert not server.history
    sync(server, done.err)
    assert logged(server)["amnesic/accuracy"] == results("out")["conditions"]["amnesic"]["accuracy"]
    assert json.loads(server.files["results.json"]) == results("out")


@pytest.mark.large
def test_the_api_returns_and_keeps_what_is_left_to_upload(serve, small_bert, monkeypatch, caplog):
    server = serve("fails", after_start=True)
    monkeypatch.setattr(tracking, "_SECONDS", {**tracking._SECONDS, "upload": 1, "finish": 0.5})
    pairs = [(f"the {noun} ran {n}", ["D", "N", "V", "D"]) for noun in ("dog", "man", "city") for n in range(20)]
    result = lightning_amnesic.run(small_bert, pairs, method="mean", controls=[], trainer={"logger": True})
    sync(server, caplog.text)
    assert logged(server)["amnesic/accuracy"] == result.conditions["amnesic"].accuracy


def read_until(process, text):
    return next(line for line in process.stdout if text in line)


@pytest.mark.large
@pytest.mark.parametrize("after_start", [False, True], ids=["from the start", "from the middle"])
@pytest.mark.parametrize("state", ["stalls", "fails"])
def test_at_the_real_limits_a_command_ends_within_a_minute_of_its_result(serve, quick, state, after_start):
    server = serve(state, after_start)
    process = start(["run", *flags({**quick, **SHORT})])
    read_until(process, "Verdict:")
    printed = time.monotonic()
    output = process.stdout.read()
    print(f"seconds: {time.monotonic() - printed:.1f}", output)
    assert time.monotonic() - printed < 60
    assert process.wait() == 0
    assert " ".join(output.split()).startswith(results("out")["verdict"]["explanation"])
    sync(server, output)
    assert logged(server)["amnesic/accuracy"] == results("out")["conditions"]["amnesic"]["accuracy"]


@pytest.mark.large
@pytest.mark.parametrize("after_start", [False, True], ids=["starting", "uploading"])
def test_ctrl_c_does_not_wait_for_a_stalled_server(serve, quick, after_start):
    serve("stalls", after_start)
    process = start(["run", *flags({**quick, **SHORT})])
    while process.poll() is None and not list(Path("out").glob("results.json" if after_start else "wandb/run-*")):
        time.sleep(0.1)
    time.sleep(3)
    os.killpg(process.pid, signal.SIGINT)
    sent = time.monotonic()
    output = finish(process, code=130)
    print(f"seconds: {time.monotonic() - sent:.1f}", output[-400:])
    assert time.monotonic() - sent < 12
    assert output.endswith("--out out\n")
    assert "Traceback" not in output
