"""Every combination of task and positions, scored by a Trainer and by `plain.py`. As a script, it runs on two ranks."""

import json
import sys
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers

from lightning_amnesic import AmnesicDataModule, Eraser
from lightning_amnesic.edits.projection import Projection, Shift
from lightning_amnesic.lightning.evaluation import ConditionsModule
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.lightning.trainers import Trainers, quiet_lightning
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.sites import Site
from tests.support import SAMPLE
from tests.tasks.plain import CLASSES, Plain

WIDTH, LIMIT = 16, 24
# Each text, its subject and verb, and its foil. They differ in length, and the last two are past the models' limit.
TEXTS = [
    ("the man is here", 1, 2, "are"),
    ("The xylophones near the door were loud", 1, 5, "was"),
    ("a girl on the hill overestimates it", 1, 5, "overestimate"),
    ("the boys are", 1, 2, "quizzes"),
    ("the dogs in a car cannot go", 1, 5, "does not"),
    (
        "the key to all of the old red doors in the big hall by the sea by the old town is in the car with me",
        1,
        19,
        "are",
    ),
    ("the keys to it are in the car with all of the old red hats of the man in the big hall by the sea", 1, 4, "is"),
]
TASKS = {
    "non-masked": ("masked", {"masked": False}, Plain.language),
    "masked": ("masked", {"masked": True}, Plain.language),
    "causal": ("causal", {}, Plain.language),
    "causal-predicted": ("causal", {"label_of": "predicted"}, Plain.language),
    "words": ("words", {"target": "tags"}, Plain.word_class),
    "texts": ("texts", {"target": "gold"}, Plain.text_class),
    "prompts": ("causal", {"prompts": True}, Plain.continuation),
    "masked-word-choice": ("masked", {"foil": "wrong"}, Plain.margin),
    "causal-word-choice": ("causal", {"foil": "wrong"}, Plain.margin),
    "masked-text-choice": ("masked", {"foil": "bad"}, Plain.margin),
    "causal-text-choice": ("causal", {"foil": "bad"}, Plain.margin),
}
SCORE_AT = {
    "texts": ["labelled", "all"],
    "prompts": ["labelled"],
    **{name: ["verb", "last", "labelled"] for name in TASKS if "word-choice" in name},
    **{name: ["all"] for name in TASKS if "text-choice" in name},
}
COMBINATIONS = [
    (task, edit_at, score_at)
    for task in TASKS
    for score_at, edit_at in product(
        SCORE_AT.get(task, ["labelled", "verb", "all", "last"]), ["labelled", "all", "subject", "scored", "last"]
    )
]


def _items(prompts):
    for i, (text, subject, verb, wrong) in enumerate(TEXTS):
        words = text.split()
        at = len(words) - 1 if prompts else subject
        bad = [*words[:verb], wrong.split()[0], *words[verb + 1 :]]
        yield {
            "words": words,
            "number": [CLASSES[i % 2] if j == at else None for j in range(len(words))],
            **{"subject": [subject - 1, subject], "verb": [verb], "wrong": wrong, "bad": " ".join(bad)},
            **{"gold": i % 2, "tags": [len(word) % 2 for word in words]},
        }


def prepare(folder, bert):
    """Write the items, and four small models whose vocabularies split many words."""
    for name in ("items", "prompts"):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, _items(name == "prompts"))))
    texts = [line[9:] for line in (SAMPLE / "dev.conllu").read_text().splitlines() if line.startswith("# text")]
    bytewise = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").train_new_from_iterator(texts, 900)
    wordwise = transformers.AutoTokenizer.from_pretrained(bert)
    shape = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": LIMIT}
    encoder = transformers.BertConfig(vocab_size=len(wordwise), intermediate_size=WIDTH, initializer_range=0.3, **shape)
    decoder = transformers.GPT2Config(
        vocab_size=len(bytewise), bos_token_id=0, eos_token_id=0, initializer_range=0.3, **shape
    )
    torch.manual_seed(0)
    for name, kind, config, tokenizer in [
        ("masked", transformers.BertForMaskedLM, encoder, wordwise),
        ("words", transformers.BertForTokenClassification, encoder, wordwise),
        ("texts", transformers.BertForSequenceClassification, encoder, wordwise),
        ("causal", transformers.GPT2LMHeadModel, decoder, bytewise),
    ]:
        kind(config).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)


class Comparer:
    def __init__(self, folder, devices=1):
        arguments = {"accelerator": "cpu", "devices": devices, "logger": False, "enable_progress_bar": False}
        self.folder, self.trainers, self.models = folder, Trainers(lambda: arguments), {}
        self.ranks = self.trainers.ranks
        read, write, self.moves = torch.randn(3, 2, WIDTH, generator=torch.Generator().manual_seed(1)).double()
        self.eraser = Eraser(read.T / 4, write / 2, torch.ones(WIDTH).double())

    def _loaded(self, name):
        if name not in self.models:
            backbone = Backbone(str(self.folder / name))
            model = getattr(transformers, backbone.config.architectures[0]).from_pretrained(self.folder / name)
            self.models[name] = backbone, model.eval()
        return self.models[name]

    def check(self, task, edit_at, score_at, sites):
        name, settings, plain_score = TASKS[task]
        backbone, model = self._loaded(name)
        settings = {**settings, "edit_at": edit_at, "score_at": score_at}
        file = str(self.folder / ("prompts.jsonl" if "prompts" in settings else "items.jsonl"))
        given = {key: value for key, value in settings.items() if key != "prompts"}
        module = AmnesicDataModule(
            train=file, dev=file, property="number", cache_dir=str(self.folder / "cache"), **given
        )
        # Small shards, so that each rank has some.
        with mock.patch.multiple("lightning_amnesic.models.splits", _SHARD_POSITIONS=40, _MASKED_SHARD_POSITIONS=90):
            data = module.bind(backbone, Site(0), self.ranks)
        edits = {
            "erase": (Projection(self.eraser), lambda x, _: self.eraser(x)),
            "swap": (
                Shift(self.moves, data.drawn.concept),
                lambda x, label: x + (self.moves[CLASSES.index(label)].float() if label else 0),
            ),
        }
        items, measure = list(_items("prompts" in settings)), "margin" if "foil" in settings else "log_likelihood"
        for site in (site for site in sites if site in (0, 1) or task != "texts"):
            # At the output head a study would fit on masks, as the task "masked" does.
            if module.task(backbone, Site.parse(site)).request.masked != data.request.masked:
                continue
            ours = {key: Intervention({Site.parse(site): edit}) for key, (edit, _) in edits.items()}
            scoring = ConditionsModule(data.task, ours)
            self.trainers.test("", scoring, data.batches(data.scored.dev, live=site != "head"))
            found = {key: scores.by_sentence[measure] for key, scores in scoring.tallies.items()}
            for key, (_, edit) in edits.items():
                plain = Plain(model, backbone.tokenizer, settings, site, edit)
                expected = np.array([float(plain_score(plain, item)) for item in items])
                where = f"{task}, edited at {edit_at}, scored at {score_at}, site {site}, {key}"
                np.testing.assert_allclose(found[key], expected, rtol=0, atol=1e-4, err_msg=where)
                if "foil" in settings:
                    assert scoring.tallies[key].by_sentence["accuracy"].tolist() == (expected > 0).tolist(), where
            # An edit is said to reach a sentence just where it moves the score.
            moved = np.abs(found["erase"] - found["vanilla"]) > 1e-5
            assert moved.mean() == data.reached(Site.parse(site)), where


if __name__ == "__main__":
    with quiet_lightning():
        comparer = Comparer(Path(sys.argv[1]), devices=2)
        for combination in COMBINATIONS:
            comparer.check(*combination, sites=(1, "head"))
    print(f"{len(COMBINATIONS)} agree on rank {comparer.ranks.rank} of {comparer.ranks.size}")
