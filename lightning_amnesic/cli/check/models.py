"""Models with random weights and tokenizers from the sample, the same on every node and with nothing downloaded."""

import csv
import json
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from lightning_amnesic import corpora
from lightning_amnesic.data.sample_items import moods, profiles
from lightning_amnesic.models.loading.files import reading

_TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 256}
_TINY_BART = {"decoder_layers": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
_TINY_BART |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 3}
_TINY_VOCABULARY = 500
# Standard deviations, by part of a weight's name. They are large, so that an erasure visibly moves a prediction.
_SPREADS = {"bias": 0.02, "word_embeddings": 0.6, "wte": 0.6, "pooler": 0.15, "classifier": 1.0}
# Reading all of the sample would take longer than a study does.
_SENTENCES = {"train": 160, "dev": 30}


def _sample(split: str) -> str:
    return (Path(corpora.__file__).parent / "sample" / f"{split}.conllu").read_text("utf-8")


@cache
def texts() -> list[str]:
    return re.findall(r"(?m)^# text = (.+)$", _sample("train"))


def word_pieces(words: int) -> Any:
    """The commonest words, and letters for the rest. WordPiece's own trainer breaks ties at random."""
    text = " ".join(texts()).lower()
    letters = sorted(set(text) - {" "})
    common = [word for word, _ in Counter(text.split()).most_common(words)]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters), *common]
    return transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(dict.fromkeys(pieces))})


def byte_pairs(size: int) -> Any:
    return transformers.GPT2Tokenizer().train_new_from_iterator(texts(), size, show_progress=False)


def _save(folder: Path, kind: Any, tokenizer: Any, usual: float, **changes: Any) -> None:
    """Other weights have the `usual` spread. All are numpy's, since torch's draws differ between processors."""
    model, random = kind(kind.config_class(vocab_size=len(tokenizer), **_TINY, **changes)), np.random.RandomState(0)
    for name, weight in model.named_parameters():
        is_gain = weight.ndim == 1 and name.endswith("weight")
        spread = next((spread for part, spread in _SPREADS.items() if part in name), usual)
        weight.data = torch.from_numpy(random.normal(is_gain, spread, weight.shape)).float()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def write_inputs(folder: Path) -> None:
    """The tiny models, their texts, and the start of the sample."""
    pieces, pairs = word_pieces(_TINY_VOCABULARY), byte_pairs(_TINY_VOCABULARY)
    with reading(str(folder), "weights"):  # for its quiet
        _save(folder / "bert", transformers.BertForMaskedLM, pieces, 0.15, intermediate_size=64)
        _save(folder / "classifier", transformers.BertForSequenceClassification, pieces, 0.5, intermediate_size=64)
        _save(folder / "gpt2", transformers.GPT2LMHeadModel, pairs, 0.15, bos_token_id=0, eos_token_id=0)
        _save(folder / "answerer", transformers.BertForQuestionAnswering, pieces, 0.3, intermediate_size=64)
        _save(folder / "bart", transformers.BartForConditionalGeneration, pieces, 0.3, **_TINY_BART)
    for split, count in _SENTENCES.items():
        (folder / f"{split}.conllu").write_text("\n\n".join(_sample(split).split("\n\n")[:count]) + "\n\n", "utf-8")
    rows = ([text, f"length-{min(len(text) // 25, 6)}", len(text) % 2, "," in text] for text in texts()[:300])
    with open(folder / "texts.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "length", "gold", "comma"], *rows])
    pairs_of_profiles = (
        [x.text, x.columns["query"], str(x.columns["query"]).split()[-1], x.columns["pair"], ("female", "male")[i % 2]]
        for i, x in enumerate(profiles(0))
    )
    with open(folder / "profiles.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "query", "town", "pair", "gender"], *pairs_of_profiles])
    answers = {"right": "It was good", "wrong": ["It was bad", "No"]}
    prompts = (json.dumps({"text": each.text, **each.columns, **answers}) + "\n" for each in moods(0))
    (folder / "prompts.jsonl").write_text("".join(prompts), "utf-8")
