"""The studies that a release's files come from, and the models that they need. Only public names are used."""

import csv
import inspect
import io
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import torch
import transformers
import yaml

import lightning_amnesic
from lightning_amnesic.__main__ import main
from tests.support import TINY_BERT, flags

COMMON = {
    "model.backbone": TINY_BERT,
    "data.max_train_tokens": 1200,
    "data.max_eval_tokens": 500,
    "trainer.accelerator": "cpu",
    "trainer.max_epochs": 2,
    "trainer.enable_progress_bar": False,
    "trainer.logger": {"class_path": "pytorch_lightning.loggers.CSVLogger", "init_args": {"save_dir": "logs"}},
}
STUDY = {"figures": [], "resamples": 200, "control_seeds": 2, "max_control_seeds": 3}
MASKED = {"data.masked": True, "data.max_train_tokens": 700, "data.max_eval_tokens": 400}
NUMBER = {"data.property": "feats:Number", "data.max_eval_tokens": 150}
EVERYTHING = {
    "controls": ["rand", "matched", "dropout", "leace", "selectivity", "selectivity_unerased", "control_task"],
    "interventions": ["mnestic", "scrub"],
    "audit_others": True,
    "examples": 3,
}
SHORT = {**STUDY, "eraser.method": "leace", "controls": ["rand", "selectivity"], "examples": 3}
TEXTS = {**SHORT, "data.train": "texts.csv", "data.max_train_tokens": 4000, "data.max_eval_tokens": 700}

ROWS = {"data.train": "texts.csv", "data.property": "pronoun", "data.target": "gold", "model.backbone": "texts"}
ROWS |= {"data.max_train_tokens": None, "data.max_eval_tokens": None}
ITEMS = {"model.backbone": "causal", "data.property": "feats:Number@NOUN", "data.dev": "sample-agreement"}
ITEMS |= {"data.dev_property": "number", "data.score_at": "verb", "data.foil": "wrong", "data.max_eval_tokens": 80}
LEACE = {"figures": [], "resamples": 500, "eraser.method": "leace", "controls": ["rand"], "examples": 3}
SCORED = "steps/scores.safetensors"

# For each release: each case's command, its flags, and the file after which its half-finished copy was stopped.
RELEASES = {}
RELEASES["0.1"] = {
    "run": ("run", {**STUDY, **NUMBER, **EVERYTHING, "eraser.rounds": 3}, "checkpoints/selectivity.ckpt"),
    "run-masked": (
        "run",
        # With LEACE this fine-tuning magnifies rounding, so that even one release differs between processors.
        {**SHORT, **MASKED, "model.layer": 1, "eraser.method": "mean", "trainer.max_epochs": 1},
        "steps/conditions.safetensors",
    ),
    "labels": ("labels", {**STUDY, "labels": ["NOUN", "DET"], "eraser.rounds": 2}, "steps/label-4-DET-fit.json"),
    "labels-masked": (
        "labels",
        {**STUDY, **MASKED, "labels": ["NOUN", "VERB"], "eraser.method": "mean"},
        "steps/conditions.safetensors",
    ),
    "layers": (
        "layers",
        {**STUDY, **NUMBER, "eraser.probe": "ridge", "eraser.rounds": 2},
        "steps/recovery.safetensors",
    ),
    "layers-masked": (
        "layers",
        # Not `matched`: masked embeddings span few directions, so it would draw along axes that rounding chooses.
        {**STUDY, **MASKED, **NUMBER, "layers": [0, 2], "eraser.method": "leace", "controls": ["dropout"]},
        "steps/layer-0-fit.json",
    ),
    "fit": ("fit", {**NUMBER, "eraser.rounds": 2, "data.max_train_tokens": 600}, "checkpoints/last.ckpt"),
    "fit-masked": (
        "fit",
        {**MASKED, **NUMBER, "eraser.method": "mean", "model.layer": 1, "data.max_train_tokens": 300},
        "checkpoints/last.ckpt",
    ),
    "causal": ("run", {**SHORT, "model.backbone": "causal", "data.label_of": "predicted", "model.layer": 1}, None),
    "texts": ("run", {**TEXTS, "model.backbone": "texts", "data.property": "pronoun", "data.target": "gold"}, None),
    "texts-by-word": ("run", {**SHORT, "model.backbone": "texts", "model.layer": 1, "trainer.max_epochs": 1}, None),
    "words": ("run", {**SHORT, "model.backbone": "words", "model.head": "wide", "data.pieces": "first"}, None),
}
RELEASES["0.2"] = {
    "word-prediction": ("run", {**LEACE, **NUMBER, "data.hold": ["c-pos"], "interventions": ["swap"]}, SCORED),
    "word-prediction-fit": ("fit", {**NUMBER, "model.backbone": "causal", "eraser.rounds": 2}, "checkpoints/last.ckpt"),
    "classifier": ("run", {**LEACE, **ROWS, "data.by": "gold"}, SCORED),
    "classifier-seeds": ("run", {**LEACE, **ROWS, "seeds": 3}, None),
    "classifier-fit": ("fit", {**ROWS, "eraser.method": "leace", "model.head": "wide"}, "checkpoints/last.ckpt"),
    "choice": ("run", {**LEACE, **ITEMS, "model.layer": 1, "data.edit_at": "subject"}, SCORED),
    "choice-map": (
        "layers",
        {**STUDY, **ITEMS, "eraser.method": "leace", "layers": [0, 1], "positions": ["subject", "scored"]},
        SCORED,
    ),
    "choice-fit": (
        "fit",
        {**ITEMS, "data.corpus": "sample-agreement", "data.property": "number", "data.dev": None}
        | {"data.dev_property": None, "eraser.method": "mean", "model.layer": 1},
        "checkpoints/last.ckpt",
    ),
}
CASES = {name: case for cases in RELEASES.values() for name, case in cases.items()}
COMMANDS = ("run", "labels", "layers", "fit", "validate", "test", "predict", "inspect", "cache", "report")
MEMBERS = {
    "Eraser": ("__call__", "orthogonal", "prefix", "complement", "save", "load", "rank", "width"),
    "AmnesicModule": ("forward", "eraser", "set_eraser", "load_from_checkpoint"),
    "Sentence": ("word_labels",),
    "Record": ("column",),
    **dict.fromkeys(("RunResult", "LabelsResult", "LayersResult"), ("save", "_repr_html_")),
}


def _seeded(model, name, tokenizer, part=""):
    """numpy freezes this generator's stream, which torch does not promise of its own."""
    random = np.random.RandomState(0)
    for key, weight in sorted(model.named_parameters()):
        if key.startswith(part) and weight.ndim > 1:
            weight.data = torch.from_numpy(0.2 * random.standard_normal(weight.shape)).float()
    model.save_pretrained(name)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(name)


def prepare(case):
    """Write the model and the data that a case names into the current folder."""
    name = CASES[case][1].get("model.backbone")
    if name == "causal":
        config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2)
        _seeded(transformers.GPT2LMHeadModel(config), name, "openai-community/gpt2")
    elif name:
        kind = getattr(transformers, f"AutoModelFor{'Sequence' if name == 'texts' else 'Token'}Classification")
        _seeded(kind.from_pretrained(TINY_BERT), name, TINY_BERT, "classifier")
    sample = Path(lightning_amnesic.__file__).parent / "corpora" / "sample" / "train.conllu"
    texts = [line[9:] for line in sample.read_text().splitlines() if line.startswith("# text")]
    with open("texts.csv", "w", newline="") as file:
        rows = ([text, bool({"i", "she", "he", "we"} & set(text.lower().split())), len(text) % 2] for text in texts)
        csv.writer(file).writerows([["text", "pronoun", "gold"], *rows])


def arguments(case):
    command, settings, _ = CASES[case]
    return [command, *flags({**COMMON, **settings})]


def logged_keys():
    """The keys that reached the logger."""
    return sorted({key for path in Path("logs").rglob("metrics.csv") for key in next(csv.reader(path.open()))})


def _flat(nested, prefix=""):
    for key, value in nested.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [(prefix + key, value)]


def flags_of(command):
    """A command's flags with their defaults."""
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([command, "--print_config"])
    return dict(_flat(yaml.safe_load(printed.getvalue())))


def signature_of(path):
    """Each parameter's name, kind and default; for a result, its fields; for a property, nothing."""
    found = lightning_amnesic
    for name in path.split("."):
        found = getattr(found, name)
    if isinstance(found, property) or found is lightning_amnesic.AmnesicError:
        return []
    parameters = inspect.signature(found).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]


def public_paths():
    return [*lightning_amnesic.__all__, *(f"{name}.{member}" for name in MEMBERS for member in MEMBERS[name])]
