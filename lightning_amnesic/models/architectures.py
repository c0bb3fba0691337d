"""What a config says of a model before its weights are read: its task, its direction and its size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from lightning_amnesic.errors import AmnesicError, require

# For a model whose config and tokenizer state no limit, as with recurrent ones.
_UNSTATED_LIMIT = 2048
_NO_REAL_LIMIT = 10**7


@dataclass(frozen=True)
class Architecture:
    """Overrides what would be found by watching the model run.

    `blocks` is the path to their list, under `base_model`. `after(config, scores)` is what the model does to its last
    linear layer's scores, if that is more than a scale, a soft cap and a bias.
    """

    blocks: str | None = None
    causal: bool | None = None
    counts_from_padding: bool | None = None
    after: Callable[[Any, Tensor], Tensor] | None = None


class Objective(NamedTuple):
    """What a checkpoint was saved to do. `suffix` ends its transformers class's name."""

    name: str
    suffix: str
    generates: bool = False
    pools: bool = False


MASKED_LM = Objective("masked-lm", "ForMaskedLM")
CAUSAL_LM = Objective("causal-lm", "ForCausalLM", generates=True)
TEXT_CLASSIFIER = Objective("sequence-classification", "ForSequenceClassification", pools=True)
WORD_CLASSIFIER = Objective("token-classification", "ForTokenClassification")

_ROBERTA = Architecture("encoder.layer", counts_from_padding=True)
_LLAMA = Architecture("layers", causal=True, counts_from_padding=False)
ARCHITECTURES = {
    "bert": Architecture("encoder.layer", counts_from_padding=False),
    "distilbert": Architecture("transformer.layer", counts_from_padding=False),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "modernbert": Architecture("layers", counts_from_padding=False),
    "gpt2": Architecture("h", causal=True, counts_from_padding=False),
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
}


def architecture_of(config: Any) -> Architecture:
    return ARCHITECTURES.get(config.model_type, Architecture())


def check_kind(config: Any, name: str) -> None:
    require(
        not getattr(config, "is_encoder_decoder", False),
        f"{name} is an encoder-decoder model ({config.model_type}), which has two stacks of layers and no one place "
        "to erase at. Use an encoder-only or a decoder-only model.",
    )
    require(
        not getattr(config, "quantization_config", None),
        f"{name} is quantised, so its weights cannot be read as they compute. Use its unquantised checkpoint.",
    )


def _language_models(config: Any) -> tuple[bool, bool]:
    """Whether transformers has a masked and a causal language model for the config."""
    import transformers

    return type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING, (
        type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    )


def is_causal(config: Any) -> bool:
    if (known := architecture_of(config).causal) is not None:
        return known
    masked, causal = _language_models(config)
    return causal and (not masked or bool(getattr(config, "is_decoder", False) or getattr(config, "causal", False)))


def objective_of(config: Any, name: str) -> Objective:
    """By the class that it was saved from. A language model's says little, since pre-training has many."""
    saved_as = " ".join(config.architectures or ())
    if found := next((each for each in (TEXT_CLASSIFIER, WORD_CLASSIFIER) if each.suffix in saved_as), None):
        return found
    require(
        any(_language_models(config)),
        f"{name} ({config.model_type}) is no language model or classifier of text. Give --model.backbone one.",
    )
    return CAUSAL_LM if is_causal(config) else MASKED_LM


def size_of(config: Any, name: str, what: str) -> int:
    """`what` is transformers' usual name for it."""
    text = config.get_text_config(decoder=True)
    size = getattr(text, what, None)
    if not isinstance(size, int):
        raise AmnesicError(f"{name} fails the check 'blocks': its config has no one {what}. Use another model.")
    return size


def counts_from_padding(config: Any, skeleton: Callable[[], nn.Module]) -> bool:
    """Whether positions are numbered from one past the padding id, as in RoBERTa."""
    if (known := architecture_of(config).counts_from_padding) is not None:
        return known
    tables = (table for name, table in skeleton().named_modules() if name.endswith("position_embeddings"))
    return any(getattr(table, "padding_idx", None) is not None for table in tables)


def position_limit(config: Any, tokenizer: Any, skeleton: Callable[[], nn.Module]) -> int:
    """The longest input."""
    text = config.get_text_config(decoder=True)
    stated = [getattr(text, key, None) for key in ("max_position_embeddings", "max_seq_len")]
    limits = (each for each in (*stated, tokenizer.model_max_length) if each and 0 < each < _NO_REAL_LIMIT)
    unused = (padding_id(config) or 1) + 1 if counts_from_padding(config, skeleton) else 0
    return int(next(limits, _UNSTATED_LIMIT)) - unused


def padding_id(config: Any) -> int | None:
    text = config.get_text_config(decoder=True)
    found = getattr(text, "pad_token_id", None)
    return found if isinstance(found, int) and 0 <= found < text.vocab_size else None
