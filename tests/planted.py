"""Token classifiers whose truth is known.

Each model is a real BERT token classifier with planted weights. A word's embedding holds two three-way attributes in
random directions, plus noise. The blocks pass it through, and the classifier reads only the first attribute.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import lightning_amnesic

CASES = ("encoded and used", "encoded and unused", "not encoded", "unused but correlated")
WIDTH, WORDS, CLASSES, SIGNAL = 64, 16_000, 3, 3.0
SHARED_WITH_TASK = 0.5
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def plant(case: str, seed: int, folder: Path) -> list[lightning_amnesic.Sentence]:
    """Save a model into `folder`, and return sentences labelled with the case's property."""
    import transformers

    transformers.logging.disable_progress_bar()
    random = np.random.default_rng([seed, CASES.index(case)])
    task, bystander, absent = random.integers(CLASSES, size=(3, WORDS))
    if case == "unused but correlated":
        bystander = np.where(random.random(WORDS) < SHARED_WITH_TASK, task, bystander)
    # Centred, or the layer norm would mix the two attributes, and the classifier would read a little of the second.
    drawn = random.normal(size=(WIDTH, 2 * CLASSES))
    directions = np.linalg.qr(drawn - drawn.mean(0)).Q.T
    embeddings = SIGNAL * (directions[task] + directions[CLASSES + bystander]) + random.normal(size=(WORDS, WIDTH))

    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = transformers.BertConfig(vocab_size=len(SPECIAL) + WORDS, num_labels=CLASSES, **sizes)
    model = transformers.BertForTokenClassification(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_(float(name.endswith("LayerNorm.weight")))
    model.bert.embeddings.word_embeddings.weight[len(SPECIAL) :] = torch.from_numpy(embeddings)
    model.classifier.weight.copy_(torch.from_numpy(SIGNAL * directions[:CLASSES]))
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join([*SPECIAL, *(f"w{i}" for i in range(WORDS))]) + "\n")

    labels = {"encoded and used": task, "not encoded": absent}.get(case, bystander)
    return [
        lightning_amnesic.Sentence([f"w{i}" for i in ids], [str(x) for x in labels[ids]], [str(x) for x in task[ids]])
        for ids in random.integers(WORDS, size=(400, 20))
    ]


def study(case: str, seed: int, **settings: Any) -> lightning_amnesic.RunResult:
    with TemporaryDirectory() as folder:
        sentences = plant(case, seed, Path(folder))
        return lightning_amnesic.run(
            folder,
            sentences,
            seed=seed,
            curve_tokens=0,
            cache_dir=folder,
            trainer={"enable_progress_bar": False, "accelerator": "cpu"},
            **{"controls": [], "dev_fraction": 0.2, **settings},
        )


def verdict(case: str, seed: int, **settings: Any) -> str:
    judged = study(case, seed, **settings).verdict
    return ": ".join(filter(None, (judged.outcome, judged.reason)))
