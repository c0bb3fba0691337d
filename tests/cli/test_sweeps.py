"""The sweep files, expanded by W&B's `sweeps` package and turned into commands by W&B's own agent."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from wandb import wandb_agent

from lightning_amnesic.__main__ import main
from lightning_amnesic.cli.flags import with_names_as_text
from lightning_amnesic.cli.lightning_cli import AmnesicCLI
from tests.support import ROOT, finish, flags, large_but, results, start, wandb_history, wandb_records

FILES = sorted((ROOT / "configs" / "sweeps").glob("*.yaml"))
# `sweeps` needs an old numpy, so `make test` gives it an environment of its own.
SWEEPS_PYTHON = ROOT / ".venv-sweeps" / "bin" / "python"
EXPAND = """
import json, sys, numpy, sweeps, yaml
numpy.random.seed(0)
found = {}
for path in sys.argv[1:]:
    sweep = yaml.safe_load(open(path))
    runs = sweeps.next_runs(sweep, [], validate=True, n=100 if sweep["method"] == "grid" else 2)
    found[path] = [sweeps.schema_violations_from_proposed_config(sweep), [run.config for run in runs if run]]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def expanded():
    if not SWEEPS_PYTHON.exists():
        pytest.skip("run `make test`, which installs W&B's sweeps package")
    return json.loads(subprocess.run([SWEEPS_PYTHON, "-c", EXPAND, *FILES], capture_output=True, check=True).stdout)


@pytest.fixture
def agent(monkeypatch, tmp_path):
    """Gives the command line and the environment with which `wandb agent` would start a trial."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(wandb_agent, "AgentProcess", SimpleNamespace)

    def command(sweep, trial, run_id):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {**os.environ, "WANDB_SWEEP_ID": "abc"})
            real = wandb_agent.Agent(None, None)
            real._sweep_command = sweep["command"]
            real._command_run({"run_id": run_id, "program": sweep["program"], "args": trial})
        process = real._run_processes[run_id]
        assert process.command[:2] == ["amnesic", "run"]
        return process.command[1:], {k: v for k, v in process.env.items() if os.environ.get(k) != v}

    return command


@pytest.fixture
def tiny(quick):
    return flags({**quick, "data.corpus": "sample", "trainer.logger": True, "eraser.rounds": 2, "figures": []})


def test_every_sweep_is_valid_and_its_trials_flags_arrive(expanded, agent):
    parser = AmnesicCLI("run", [], "").parser
    for path, (violations, trials) in expanded.items():
        assert (violations, len(trials) > 1) == ([], True), path
        sweep = yaml.safe_load(Path(path).read_text())
        for trial in trials[:: 1 + len(trials) // 3]:
            config = parser.parse_args(with_names_as_text(agent(sweep, trial, "trial")[0][1:]))
            assert {name: config[name] for name in trial} == {name: value["value"] for name, value in trial.items()}


@pytest.mark.parametrize("path", large_but(FILES, FILES[0]), ids=lambda path: path.stem)
def test_a_trial_runs_and_logs_its_sweeps_metric(expanded, agent, tiny, monkeypatch, path):
    sweep, trial = yaml.safe_load(path.read_text()), expanded[str(path)][1][-1]
    arguments, environment = agent(sweep, trial, "trial")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    if "data.dev" in trial:
        tiny += flags({"data.dev": "sample-agreement", "model.layer": 1})
    import wandb

    wandb.teardown()  # it reads the environment once
    try:
        assert main([*arguments, *tiny]) == 0
    finally:
        wandb.teardown()
    assert results("runs/sweep-abc/trial")["study"] == "run"
    assert any(sweep["metric"]["name"] in row for row in wandb_history(wandb_records(".")))


@pytest.mark.large
def test_agents_at_once_share_a_cache_and_each_has_its_own_folder(expanded, agent, tiny, tmp_path):
    (path,) = (path for path in FILES if path.stem == "properties")
    trials = [trial for trial in expanded[str(path)][1] if not trial["data.masked"]["value"]][:2]
    program, started = [Path(sys.executable).with_name("amnesic")], []
    for number, trial in enumerate(trials):
        arguments, environment = agent(yaml.safe_load(path.read_text()), trial, f"trial{number}")
        started.append(start([*arguments, *tiny], program, AMNESIC_CACHE_DIR=tmp_path / "cache", **environment))
    finish(*started)
    first, second = (results(f"runs/sweep-abc/trial{number}") for number in range(2))
    assert [first["property"], second["property"]] == [trial["data.property"]["value"] for trial in trials]
    assert first["conditions"]["vanilla"] == second["conditions"]["vanilla"]
    assert len(list(tmp_path.glob("cache/vectors/*/*.safetensors"))) == 3
