"""Every shipped config runs, at a tiny size, on stand-ins for its corpora."""

import re

import conllu
import pytest
import pytorch_lightning as pl
import torch
import yaml

from lightning_amnesic import load_result
from lightning_amnesic.cli.lightning_cli import AmnesicCLI
from lightning_amnesic.data import sample_items
from lightning_amnesic.stored import configs
from tests import tiny as models
from tests.support import SAMPLE, generated_tab

STUDIES = [name for name in configs.names() if not name.startswith(("sweeps/", "trainer/"))]
# Quicker configs run the same commands.
LARGE = ("paper/table2", "paper/figures2-5-6", "paper/figures3-4")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The sample's first sentences, in the files and formats of the three named corpora."""
    root = tmp_path_factory.mktemp("corpora")

    def write(name, parts):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(parts))

    def tree(sentence):
        leaves = [f"({word['xpos']} {word['form']})" for word in sentence if word["form"] not in "()"]
        return f"(ROOT (S (NP {' '.join(leaves[:2])}) {' '.join(leaves[2:])}))\n"

    for split in ("train", "dev"):
        sentences = conllu.parse((SAMPLE / f"{split}.conllu").read_text())[:120]
        write(f"ud-english-ewt/en_ewt-ud-{split}.conllu", (sentence.serialize() for sentence in sentences))
        tagged = ("".join(f"{w['id']}\t{w['form']}\t{w['misc']['NER']}\t-\t-\n" for w in s) + "\n" for s in sentences)
        write(f"uner-english-ewt/en_ewt-ud-{split}.iob2", tagged)
        write(f"gum/const/GUM_news_{split}.ptb", map(tree, sentences))
    write("gum/splits.md", (f"## {split}\n\n  * GUM_news_{split}\n\n" for split in ("train", "dev")))
    write("agreement/generated.tab", [generated_tab(sample_items.agreement())])
    return root


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.large] * (x in LARGE)) for x in STUDIES])
def test_a_shipped_study_runs_as_its_header_says(amnesic, root, tmp_path, monkeypatch, name):
    monkeypatch.setattr("lightning_amnesic.reporting.figures.comparison_charts", lambda _: {})  # slow, and tested apart
    path = configs.FOLDER / f"{name}.yaml"
    config, command = (
        yaml.safe_load(path.read_text()),
        re.search(rf"amnesic (\w+) --config {name} ", path.read_text())[1],
    )
    tiny = {"data.max_train_tokens": 600, "data.max_eval_tokens": 100, "eraser.rounds": 1, "trainer.max_epochs": 1}
    tiny |= {"audit": False, "control_seeds": 1, "resamples": 100, "out": "out"}
    if not config.get("data", {}).get("corpus", "sample").startswith("sample"):
        tiny["data.root"] = root
    if name.startswith("behaviours/") or command == "layers":  # the stand-in has two layers
        tiny |= {"layers": [1]} if command == "layers" else {"model.layer": 1}
    if "parts" in config:  # and it cuts names into letters
        tiny["data.edit_at"] = "scored"
    if "query" in config.get("data", {}):
        tiny["model.task"] = "similarity"
    if "judge" in config:
        tiny |= {"model.backbone": models.saved(tmp_path / "chat", models.model("llama"), models.tokenizer())}
        tiny |= {"judge": "tests.studies.test_replies.vowels", "max_new_tokens": 2}
    amnesic(command, tiny, "--config", name)
    for entry, changes in config.get("each", {"": {}}).items():
        settings = load_result(tmp_path / "out" / entry).settings
        assert changes.items() <= settings.items()
        assert settings["controls"] == config.get("controls", ["rand", "leace"] if command == "layers" else ["auto"])
        assert not name.startswith("paper/") or settings["eraser.probe"] == "sgd"


@pytest.mark.parametrize("name", [name for name in configs.names() if name.startswith("trainer/")])
def test_a_trainer_config_runs_or_is_refused_for_want_of_a_gpu(amnesic, name):
    config = AmnesicCLI("run", ["--config", configs.resolve(name)], "").config.trainer
    settings = {"trainer.accelerator": config.accelerator, "controls": [], "eraser.method": "mean"}
    if config.accelerator == "cpu":
        assert "Verdict" in amnesic("run", settings, "--config", name).out
    elif not torch.cuda.is_available():
        assert "gpu" in amnesic("run", settings, "--config", name, code=2).error
    # The CPU can stand in for the GPUs as far as building the Trainer.
    trainer = pl.Trainer(
        accelerator="cpu", devices=abs(int(config.devices)), num_nodes=config.num_nodes, strategy=config.strategy
    )
    assert (type(trainer.strategy).__name__ == "DDPStrategy") == ("multi" in name)
