"""Where each supported architecture keeps its blocks and its decoder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor, nn

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.results import Site


@dataclass(frozen=True)
class Architecture:
    """Paths to the blocks (under `base_model`) and to a classifier's last linear layer.

    `after(config, scores)` is what the model does to that layer's scores, such as a soft cap.
    """

    blocks: str
    causal: bool = False
    text_decoder: str = "classifier"
    word_decoder: str = "classifier"
    counts_from_padding: bool = False
    after: Callable[[Any, Tensor], Tensor] | None = None


class Objective(NamedTuple):
    """What a checkpoint was saved to do. `suffix` ends its transformers class's name, and `decoder` gives a path."""

    name: str
    suffix: str
    decoder: Callable[[Architecture], str] | None = None
    needs_begin_token: bool = False


MASKED_LM = Objective("masked-lm", "ForMaskedLM")
CAUSAL_LM = Objective("causal-lm", "ForCausalLM", needs_begin_token=True)
TEXT_CLASSIFIER = Objective("sequence-classification", "ForSequenceClassification", attrgetter("text_decoder"))
WORD_CLASSIFIER = Objective("token-classification", "ForTokenClassification", attrgetter("word_decoder"))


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


def objective_of(config: Any, classes: list[str] | None) -> Objective:
    """`classes` names the model's class. A language model's says little, since pre-training has many."""
    language_model = CAUSAL_LM if architecture_of(config).causal else MASKED_LM
    saved_as = " ".join(classes or ())
    return next((each for each in (TEXT_CLASSIFIER, WORD_CLASSIFIER) if each.suffix in saved_as), language_model)


def position_limit(config: Any) -> int:
    """The longest input. RoBERTa numbers positions from one past its padding id, so it has two fewer than it says."""
    unused = config.pad_token_id + 1 if architecture_of(config).counts_from_padding else 0
    return int(config.max_position_embeddings - unused)


def blocks_of(model: Any) -> nn.ModuleList:
    return model.base_model.get_submodule(architecture_of(model.config).blocks)


def decoder_of(model: Any) -> nn.Linear:
    """The last linear layer, whose input is the site `head`."""
    kind = type(model).__name__
    if path := objective_of(model.config, [kind]).decoder:
        return model.get_submodule(path(architecture_of(model.config)))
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
