"""Each private API that `lightning_amnesic/private` leans on still does what it is used for."""

import platform
import signal

import pytest
import pytorch_lightning as pl
import torch
from jsonargparse import ArgumentParser
from pytorch_lightning.demos.boring_classes import BoringModel
from sklearn.svm import LinearSVC

from lightning_amnesic.runtime.private import lightning
from lightning_amnesic.runtime.private import torch as onednn
from lightning_amnesic.runtime.private.jsonargparse import flags_of
from lightning_amnesic.runtime.private.sklearn import check_arguments
from tests.support import trainer


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="oneDNN is used on x86 only")
def test_onednn_multiplies():
    assert onednn.HAS_ONEDNN
    assert onednn.cpu_has_bfloat16() in (True, False)
    x, weight, bias = torch.ones(2, 3), onednn.laid_out(torch.ones(4, 3)), torch.ones(4)
    assert torch.equal(onednn.linear(x, weight, bias), torch.full((2, 4), 4.0))
    assert torch.equal(onednn.linear_plus(x, weight, bias, torch.ones(2, 4)), torch.full((2, 4), 5.0))


@pytest.mark.filterwarnings("ignore")
def test_a_trainer_can_be_kept_from_handling_sigterm():
    handlers = []

    class Watching(pl.Callback):
        def on_test_start(self, *_):
            handlers.append(signal.getsignal(signal.SIGTERM))

    stock, ours = trainer(Watching(), limit_test_batches=1), trainer(Watching(), limit_test_batches=1)
    lightning.leave_signals_alone(ours)
    for each in (stock, ours):
        each.test(BoringModel(), verbose=False)
    assert handlers[0] != handlers[1] == signal.getsignal(signal.SIGTERM)
    assert callable(stock.fit_loop.epoch_loop._broadcast_sigterm_tensor)


@pytest.mark.parametrize(("strategy", "outlives"), [("ddp", True), ("ddp_spawn", False)])
def test_launchers_are_told_apart(strategy, outlives):
    assert lightning.outlives_a_run(trainer(devices=2, strategy=strategy).strategy.launcher) == outlives


def test_a_launchers_children_can_be_taken_from_its_observer(monkeypatch):
    watched, launcher = [], trainer(devices=2, strategy="ddp").strategy.launcher
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: "child")
    module = "pytorch_lightning.strategies.launchers.subprocess_script"
    monkeypatch.setattr(f"{module}._launch_process_observer", watched.append)
    monkeypatch.setattr(f"{module}._set_num_threads_if_needed", lambda **_: None)
    launcher.launch(lambda: None)
    assert (lightning.take_children(launcher), watched) == (["child"], [[]])


@pytest.mark.filterwarnings("ignore")
def test_the_cli_does_not_seed():
    torch.manual_seed(1)
    quiet = {"logger": False, "accelerator": "cpu"}
    lightning.UnseededCLI(BoringModel, args=["--seed_everything=7"], run=False, trainer_defaults=quiet)
    assert torch.initial_seed() == 1


def test_the_wandb_loggers_state_shows(tmp_path):
    logger = lightning.OpenWandbLogger(project="p", save_dir=tmp_path, offline=True)
    assert (logger.started_run, logger.asked_offline, logger.init_arguments["project"]) == (None, True, "p")
    assert lightning.OpenWandbLogger(experiment=lightning.IDLE_RUN).started_run is lightning.IDLE_RUN
    assert lightning.IDLE_RUN.log({"a": 1}) is None


def test_a_parser_lists_its_flags():
    parser = ArgumentParser()
    parser.add_argument("-a", "--group.name")
    assert flags_of(parser) == ["--help", "--group.name"]


def test_an_estimators_arguments_are_checked_before_it_is_fitted():
    with pytest.raises(ValueError, match="'C'"):
        check_arguments(LinearSVC(C=-1))
