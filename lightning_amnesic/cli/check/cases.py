"""The studies that are compared: every command with a Trainer, and each main path through them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lightning_amnesic.errors import unknown
from lightning_amnesic.studies.runner import STUDIES

CHECKPOINT = Path("fit.ckpt")
# The numbers of rounds, epochs and draws are fixed, since rounding could tip a rule that stops them.
_COMMON = {
    "data.train": Path("train.conllu"),
    "data.dev": Path("dev.conllu"),
    "data.masked": False,
    "data.max_train_tokens": 2400,
    "data.max_eval_tokens": 500,
    "eraser.method": "leace",
    "model.patience": 2,
    "trainer.max_epochs": 2,
    "trainer.logger": False,
    "trainer.enable_progress_bar": False,
    "trainer.default_root_dir": None,
}
_STUDY = {"controls": [], "control_seeds": 1, "max_control_seeds": 4, "audit": False, "resamples": 100, "figures": []}
_NAMED = {"data.train": None, "data.dev": None}
# So that eight ranks all have some to fit on, and three have some to score.
_MANY_SHARDS = {**_NAMED, "data.max_train_tokens": 16_000, "data.max_eval_tokens": 4500}
_INLP = {"data.property": "feats:Number", "eraser.method": "inlp", "eraser.rounds": 2}
_TEXTS = {**_NAMED, "data.train": Path("texts.csv"), "data.property": "length", "data.target": "gold"}
_WHOLE = {"data.max_train_tokens": None, "data.max_eval_tokens": None}
_CHOICE: dict[str, Any] = {"data.property": "feats:Number@NOUN", "data.dev": "sample-agreement"}
_CHOICE |= {"data.dev_property": "number", "data.score_at": "verb", "data.foil": "wrong", "interventions": ["swap"]}
_MAP = {**_CHOICE, "layers": [0, 1], "positions": ["subject", "all"], "recovery": False, "data.max_eval_tokens": 40}
_PAIRS: dict[str, Any] = {**_NAMED, "data.corpus": "sample-pairs", "data.property": "number", "data.pair": "pair"}
_PAIRS |= {"data.score_at": "verb", "data.foil": "wrong", "layers": [1], "positions": ["subject", "scored"]}
_PARTS: dict[str, Any] = {"layers": None, "positions": ["attractor", "scored"], "parts": ["heads", "mlp"], "top": 12}
_LISTS = {"data.property": "article", "data.substitute": {"definite": ["the", "this"], "other": ["a", "one", "any"]}}
_PROMPTS: dict[str, Any] = {**_NAMED, "data.train": Path("prompts.jsonl"), "data.property": "mood", "data.pair": "pair"}
_PROMPTS |= {"data.dev_fraction": 0.5}
_REPLIES = {"model.layer": 1, "max_new_tokens": 3, "data.max_train_tokens": None}
_PROFILES: dict[str, Any] = {**_NAMED, "data.train": Path("profiles.csv"), "data.property": "gender", **_WHOLE}
_PROFILES |= {"data.pair": "pair", "data.dev_fraction": 0.5}
_QUESTIONS = {"data.text_column": ["query", "text"], "data.answer": "town"}
_SEARCHES = {"data.query": "query", "model.task": "similarity"}
_HELD = {"data.property": "feats:Number", "data.hold": ["c-pos"], "controls": ["rand"], "audit": True}


class Case(NamedTuple):
    """`precision` is the devices'. The CPU's is always float32. `extra` is an optional module that it needs."""

    command: str
    model: str
    flags: dict[str, Any]
    precision: str = "float32"
    extra: str | None = None

    @property
    def needs_checkpoint(self) -> bool:
        return self.command not in (*STUDIES, "fit")

    def settings(self, inputs: Path) -> dict[str, Any]:
        """By flag, given the folder that `write_inputs` filled."""
        flags = {**_COMMON, **(_STUDY if self.command in STUDIES else {}), **self.flags}
        flags |= {flag: inputs / value for flag, value in flags.items() if isinstance(value, Path)}
        return flags | {"model.backbone": inputs / self.model, "model.precision": self.precision}


CASES = {
    "inlp": Case("run", "bert", {**_INLP, "controls": ["rand", "matched", "selectivity"], "audit": True}),
    "leace": Case("run", "bert", {**_MANY_SHARDS, "model.layer": 1}),
    "masked": Case("run", "bert", {"data.masked": True, "data.max_train_tokens": 400, "data.max_eval_tokens": 250}),
    "causal": Case("run", "gpt2", {"model.layer": 1, "controls": ["selectivity"]}),
    "choice": Case("run", "bert", {**_CHOICE, "data.edit_at": "scored", "controls": ["rand"]}),
    "held": Case("run", "bert", _HELD),
    "scrub": Case("run", "gpt2", {"interventions": ["scrub"], "examples": 0}),
    "classifier": Case("run", "classifier", {**_TEXTS, **_WHOLE}),
    "labels": Case("labels", "bert", {"labels": ["NOUN", "DET"], "eraser.method": "mean", "controls": ["dropout"]}),
    "layers": Case("layers", "bert", {**_INLP, "eraser.probe": "ridge", "layers": [0, 2]}),
    "map": Case("layers", "gpt2", _MAP),
    "pairs": Case("layers", "gpt2", {**_PAIRS, "recovery": False}),
    # Every cell is estimated and then measured, since rounding could change which are largest.
    "heads": Case("layers", "gpt2", {**_PAIRS, **_PARTS}),
    "scan": Case("scan", "classifier", {**_TEXTS, **_WHOLE}),
    "options": Case("run", "gpt2", {**_PROMPTS, "data.answer": "right", "data.foil": "wrong", "model.layer": 1}),
    "replies": Case("run", "gpt2", {**_PROMPTS, **_REPLIES}),
    "steering": Case("run", "gpt2", {**_PROMPTS, **_REPLIES, "judge": Path("classifier"), "strengths": [2]}),
    "seq2seq": Case("run", "bart", {**_PROMPTS, **_REPLIES, "model.layer": "encoder.1"}),
    "span": Case("run", "answerer", {**_PROFILES, **_QUESTIONS, "model.layer": 1}),
    "similarity": Case("run", "bert", {**_PROFILES, **_SEARCHES}, extra="sentence_transformers"),
    "word-lists": Case("run", "classifier", {**_TEXTS, **_LISTS}),
    # A checkpoint holds the name of its training file, which must then be the same on every rank.
    "fit": Case("fit", "bert", _NAMED),
    **{name: Case(name, "bert", {**_NAMED, "ckpt_path": CHECKPOINT}) for name in ("validate", "test", "predict")},
    **{f"{model}-bfloat16": Case("run", model, {"examples": 0}, "bfloat16") for model in ("bert", "gpt2")},
}


def chosen(only: Sequence[str] | None) -> dict[str, Case]:
    """The named cases, with `fit` if one of them reads its checkpoint."""
    names = list(CASES if only is None else only)
    for name in names:
        if name not in CASES:
            raise unknown("comparison", name, CASES)
    names += ["fit"] * any(CASES[name].needs_checkpoint for name in names)
    return {name: case for name, case in CASES.items() if name in names}
