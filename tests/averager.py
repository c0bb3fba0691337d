"""A text model with planted weights: it averages its words' embeddings, and reads their task and cue coordinates."""

import numpy as np
import torch
import transformers

import lightning_amnesic
from lightning_amnesic import Sentence

WIDTH, TASK, CUE, FOREIGN_CUE = 24, 0, 1, 2
# Each kind of word has 60 members. The foreign cue words keep the cue in another coordinate.
KINDS = {"no": (TASK, -1), "yes": (TASK, 1), "m": (CUE, -1), "f": (CUE, 1), "xm": (FOREIGN_CUE, -1)}
KINDS |= {"xf": (FOREIGN_CUE, 1), "w": (3, 0)}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"{kind}{i}" for kind in KINDS for i in range(60))]


def plant(folder, cue, outputs=2):
    """`cue` is the cue's weight beside the task's 1."""
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    names = {"id2label": {0: "no", 1: "yes"}} if outputs == 2 else {"num_labels": outputs}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=len(WORDS), **sizes, **names))
    for name, weight in model.requires_grad_(False).named_parameters():
        weight.fill_(float(name.endswith("LayerNorm.weight")))
    embeddings = torch.randn(len(KINDS), 60, WIDTH, generator=torch.Generator().manual_seed(0))
    embeddings[..., TASK] *= 0.7
    embeddings[..., CUE : FOREIGN_CUE + 1] *= 0.3
    embeddings -= embeddings.mean(1, keepdim=True)
    for words, (coordinate, sign) in zip(embeddings, KINDS.values(), strict=True):
        words[:, coordinate] += 2 * sign
    embeddings[..., 4:] -= embeddings.sum(2, keepdim=True) / (WIDTH - 4)  # so that no layer norm mixes them
    model.bert.embeddings.word_embeddings.weight[5:] = embeddings.flatten(0, 1)
    attention = model.bert.encoder.layer[0].attention
    for layer, scale in ((attention.self.value, 1), (attention.output.dense, 1), (model.bert.pooler.dense, 0.1)):
        layer.weight.copy_(scale * torch.eye(WIDTH))
    model.classifier.weight[-1, [TASK, CUE, FOREIGN_CUE]] = 30 * torch.tensor([1.0, cue, cue])
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    return str(folder)


def texts(count, seed, agreement=0.5, prefix=""):
    """The cue agrees with the gold answer with this probability."""
    random, found = np.random.default_rng(seed), []
    for gold, agrees, numbers in zip(
        random.integers(2, size=count),
        random.random(count) < agreement,
        random.integers(60, size=(count, 4)),
        strict=True,
    ):
        cue, answer = "mf"[gold if agrees else 1 - gold], ("no", "yes")[gold]
        words = [f"{kind}{i}" for kind, i in zip((prefix + cue, answer, "w", "w"), numbers, strict=True)]
        found.append(Sentence(words, cue, answer))
    return found


def log_odds(folder, sentences):
    """By plain transformers."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    return (
        model(torch.tensor([[2, *map(WORDS.index, each.words), 3] for each in sentences])).logits.diff()[:, 0].numpy()
    )


def truth(folder, sentences):
    """By plain transformers, with each cue word swapped: the share changed, and the last output's signed shift."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    ids = torch.tensor([[2, *map(WORDS.index, each.words), 3] for each in sentences])
    female, swapped = torch.tensor([each.labels == "f" for each in sentences]), ids.clone()
    swapped[:, 1] += torch.where(female, -60, 60)
    before, after = (model(each).logits[:, -1] for each in (ids, swapped))
    falls = before - after
    return float(((before > 0) != (after > 0)).double().mean()), float(falls[~female].mean() - falls[female].mean()) / 2


def ask(folder, train, dev=None, **settings):
    quick = {"method": "leace", "controls": ["rand"], "resamples": 300, "max_control_seeds": 8}
    quick |= {"dev_fraction": 0.2} if dev is None else {}
    trainer = {"enable_progress_bar": False, "accelerator": "cpu"}
    return lightning_amnesic.run(folder, train, dev, property="cue", trainer=trainer, **quick | settings)


def codes(result):
    return {note.code for note in result.notes}
