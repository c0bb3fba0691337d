"""Where each supported architecture keeps its blocks and its decoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.results import Site, Task


@dataclass(frozen=True)
class Architecture:
    """Paths to the blocks (under `base_model`) and to a sequence classifier's last linear layer."""

    blocks: str
    causal: bool = False
    text_decoder: str = "classifier"
    word_decoder: str = "classifier"
    counts_from_padding: bool = False


_ROBERTA = Architecture("encoder.layer", text_decoder="classifier.out_proj", counts_from_padding=True)
_LLAMA = Architecture("layers", causal=True, text_decoder="score", word_decoder="score")
ARCHITECTURES = {
    "bert": Architecture("encoder.layer"),
    "distilbert": Architecture("transformer.layer"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "modernbert": Architecture("layers"),
    "gpt2": Architecture("h", causal=True, text_decoder="score"),
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
}


def architecture_of(config: Any) -> Architecture:
    if config.model_type not in ARCHITECTURES:
        raise AmnesicError(
            f"The architecture {config.model_type!r} is not supported. Use a model of type {', '.join(ARCHITECTURES)}."
        )
    return ARCHITECTURES[config.model_type]


def task_of(config: Any) -> Task:
    """What the checkpoint was saved to do."""
    saved_as = " ".join(config.architectures or ())
    if "ForSequenceClassification" in saved_as:
        return "sequence-classification"
    if "ForTokenClassification" in saved_as:
        return "token-classification"
    return "causal-lm" if architecture_of(config).causal else "masked-lm"


def position_limit(config: Any) -> int:
    """The longest input. RoBERTa numbers positions from one past its padding id, so it has two fewer than it says."""
    unused = config.pad_token_id + 1 if architecture_of(config).counts_from_padding else 0
    return int(config.max_position_embeddings - unused)


def blocks_of(model: Any) -> nn.ModuleList:
    return model.base_model.get_submodule(architecture_of(model.config).blocks)


def decoder_of(model: Any) -> nn.Linear:
    """The last linear layer, whose input is the site `head`."""
    architecture, kind = architecture_of(model.config), type(model).__name__
    if kind.endswith("ForSequenceClassification"):
        return model.get_submodule(architecture.text_decoder)
    if kind.endswith("ForTokenClassification"):
        return model.get_submodule(architecture.word_decoder)
    decoder = model.get_output_embeddings()
    if decoder is None:
        raise AmnesicError(f"{kind} has no head, so it has no site 'head'. Load the model with its task's class.")
    return decoder


def weights_digest(model: Any, site: Site) -> str:
    """A digest of the weights that can decide the vectors at `site`; an inner site ignores the task's head."""
    digest = xxhash.xxh3_128()
    for name, weight in sorted((model if site == "head" else model.base_model).named_parameters()):
        if site == "head" or not name.startswith("pooler."):
            digest.update(weight.detach().to("cpu", torch.float32).contiguous().numpy())
    return digest.hexdigest()


@contextmanager
def intercept(model: Any, site: Site, change: Any) -> Iterator[None]:
    """Within the block, replace the states at `site` by `change(states)`."""

    def before(_module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return (change(args[0]), *args[1:])

    def after(_module: nn.Module, _args: tuple[Any, ...], output: Any) -> Any:
        return change(output) if isinstance(output, Tensor) else (change(output[0]), *output[1:])

    # Going first lets `output_hidden_states`, which also uses hooks, record the changed states.
    if site == "head":
        handle = decoder_of(model).register_forward_pre_hook(before, prepend=True)
    elif site == 0:
        handle = blocks_of(model)[0].register_forward_pre_hook(before, prepend=True)
    else:
        handle = blocks_of(model)[site - 1].register_forward_hook(after, prepend=True)
    try:
        yield
    finally:
        handle.remove()
