"""Models with random weights and a real byte-level tokenizer of 600 pieces, on which a study takes under a second."""

from copy import deepcopy
from functools import cache

import torch
import transformers

import lightning_amnesic
from lightning_amnesic import Sentence
from lightning_amnesic.cli.check import models as check_models
from tests.support import SAMPLE

TEXTS = [line[9:] for line in (SAMPLE / "dev.conllu").read_text().splitlines() if line.startswith("# text")]
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
QUICK = {
    "method": "leace",
    "masked": False,
    "controls": [],
    "max_control_seeds": 4,
    "audit": False,
    "resamples": 100,
    "figures": [],
    "trainer": {"accelerator": "cpu", "enable_progress_bar": False, "max_epochs": 1},
}


@cache
def _trained():
    found = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").train_new_from_iterator(TEXTS, 600)
    found.add_special_tokens({"additional_special_tokens": ["<|start|>", "<|end|>"]})
    found.chat_template, found.name_or_path = TEMPLATE, ""
    return found


def tokenizer():
    return deepcopy(_trained())


def model(kind="gpt2", head="CausalLM", seed=0, **changes):
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 256}
    shape |= {} if kind == "gpt2" else {"intermediate_size": 24, "num_key_value_heads": 2}
    shape |= {"vocab_size": len(_trained()), "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.3}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **shape | changes)
    found = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    with torch.no_grad():
        for weight in found.parameters():
            weight += 0.2 * torch.randn_like(weight) * (weight.ndim == 1)
    return found


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def by_length(texts):
    """Each word's label says whether it is long."""
    return [Sentence(text, [str(len(word) > 3) for word in text.split()]) for text in texts]


def study(backbone, train=None, dev=None, **settings):
    settings = {**({} if isinstance(backbone, str) else {"tokenizer": tokenizer()}), **QUICK, **settings}
    train, dev = by_length(TEXTS[:40]) if train is None else train, by_length(TEXTS[40:46]) if dev is None else dev
    return lightning_amnesic.run(backbone, train, dev, **settings)


def log_likelihood(model, texts=TEXTS[40:46], begin=(0,)):
    """By plain transformers: the mean over each piece that follows one of a word."""
    found, reader = [], _trained()
    for text in texts:
        own = reader(text).input_ids
        with torch.no_grad():
            logits = model(input_ids=torch.tensor([[*begin, *own]])).logits[0, len(begin) :].float().log_softmax(1)
        found += [logits[i, after] for i, after in enumerate(own[1:]) if reader.decode(own[i]) != " "]
    return float(torch.stack(found).mean())


@cache
def word_pieces():
    """A BERT tokenizer of the sample's commonest words. Its last token, [SEP], is number 3."""
    return check_models.word_pieces(400)


def bert(head, seed=0, **changes):
    sizes = {"vocab_size": len(word_pieces()), "intermediate_size": 24, "pad_token_id": 0}
    return model("bert", head, seed, **sizes | changes)


def two_stacks(kind="t5", head="Seq2SeqLM", **changes):
    """It goes with `word_pieces`."""
    shape = {"d_model": 16, "vocab_size": len(word_pieces()), "pad_token_id": 0, "eos_token_id": 3}
    if kind == "t5":
        shape |= {"num_layers": 3, "num_decoder_layers": 2, "num_heads": 2, "d_kv": 8, "d_ff": 24}
        shape |= {"decoder_start_token_id": 0, "tie_word_embeddings": False}
    else:
        shape |= {f"{stack}_{x}": 2 for stack in ("encoder", "decoder") for x in ("layers", "attention_heads")}
        shape |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "init_std": 0.3, "max_position_embeddings": 256}
        shape |= {"decoder_start_token_id": 3, "bos_token_id": 2, "forced_eos_token_id": None}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **shape | changes)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
