"""What a config says of a model before its weights are read: its task, its direction and its size."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from lightning_amnesic.errors import AmnesicError, require, unknown
from lightning_amnesic.models.sites import DECODER, ENCODER

# For a model whose config and tokenizer state no limit, as with recurrent ones.
_UNSTATED_LIMIT = 2048
_NO_REAL_LIMIT = 10**7


@dataclass(frozen=True)
class Architecture:
    """Known facts about a model type. Any that is None is worked out from the model itself.

    `blocks` is the path to the list of transformer blocks, under `base_model`. `after(config, scores)` is what the
    model does to its last linear layer's scores, if that is more than a scale, a soft cap and a bias.
    """

    blocks: str | None = None
    causal: bool | None = None
    counts_from_padding: bool | None = None
    after: Callable[[Any, Tensor], Tensor] | None = None


class Objective(NamedTuple):
    """What a checkpoint was trained to do. `suffix` is the end of its transformers class name."""

    name: str
    suffix: str
    generates: bool = False
    finds_spans: bool = False
    stacks: tuple[int, ...] = (1,)
    pools: bool = False


MASKED_LM = Objective("masked-lm", "ForMaskedLM")
CAUSAL_LM = Objective("causal-lm", "ForCausalLM", generates=True)
TEXT_CLASSIFIER = Objective("sequence-classification", "ForSequenceClassification", pools=True, stacks=(1, 2))
WORD_CLASSIFIER = Objective("token-classification", "ForTokenClassification")
SEQ2SEQ = Objective("seq2seq", "ForSeq2SeqLM", generates=True, stacks=(2,))
SPAN = Objective("span", "ForQuestionAnswering", pools=True, finds_spans=True)
SIMILARITY = Objective("similarity", "", pools=True)
OBJECTIVES = {x.name: x for x in (MASKED_LM, CAUSAL_LM, SEQ2SEQ, TEXT_CLASSIFIER, WORD_CLASSIFIER, SPAN, SIMILARITY)}
_OF_LANGUAGE_MODELS = ("MaskedLM", "CausalLM", "PreTraining", "ConditionalGeneration", "Generation", "TextToText")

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


def has_two_stacks(config: Any) -> bool:
    return bool(getattr(config, "is_encoder_decoder", False))


def depths_of(config: Any, name: str) -> dict[str, int]:
    """The number of blocks in each stack, in the order that they run. A model with one stack has no name for it."""
    if not has_two_stacks(config):
        return {"": size_of(config, name, "num_hidden_layers")}
    own = config if hasattr(config, "num_hidden_layers") else config.get_text_config(encoder=True)
    stated = (getattr(config, key, None) for key in ("num_decoder_layers", "decoder_layers"))
    last = next(filter(None, stated), None) or size_of(config, name, "num_hidden_layers")
    return {ENCODER: getattr(own, "num_hidden_layers", last), DECODER: last}


def _language_models(config: Any) -> tuple[bool, bool]:
    """Whether transformers has a masked and a causal language model for the config."""
    import transformers

    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return masked, causal


def is_causal(config: Any) -> bool:
    """An encoder-decoder is, in that nothing depends on the decoder's later tokens."""
    if has_two_stacks(config):
        return True
    if (known := architecture_of(config).causal) is not None:
        return known
    masked, causal = _language_models(config)
    return causal and (not masked or bool(getattr(config, "is_decoder", False) or getattr(config, "causal", False)))


def objective_of(config: Any, name: str, asked: str | None = None) -> Objective:
    """Unless it is `asked` for, a classifier or a question answerer is known by the class that it was saved from.

    A language model is known by whether it is causal, since pre-training classes have many names.
    """
    import transformers

    if asked is not None and asked not in OBJECTIVES:
        raise unknown("task", asked, OBJECTIVES)
    saved_for = re.findall(r"For([A-Z]\w*)", " ".join(config.architectures or ()))
    heads = (
        each
        for each in (TEXT_CLASSIFIER, WORD_CLASSIFIER, SPAN)
        if any(f"For{x}".startswith(each.suffix) for x in saved_for)
    )
    objective = OBJECTIVES[asked] if asked else next(heads, None)
    supported = (
        f"These tasks are: {', '.join(OBJECTIVES)}. If its weights serve one of them, name that in --model.task."
    )
    if not objective:
        other = next((x for x in saved_for if not x.startswith(_OF_LANGUAGE_MODELS)), "")
        task = re.sub("(?<=[a-z])(?=[A-Z])", " ", other).lower()
        require(not task, f"{name} was saved for {task}, which is not supported. {supported}")
        writes = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        require(
            writes if has_two_stacks(config) else any(_language_models(config)),
            f"{name} is a {config.model_type} model, which is no language model or classifier of text. {supported}",
        )
        objective = SEQ2SEQ if has_two_stacks(config) else CAUSAL_LM if is_causal(config) else MASKED_LM
    require(
        1 + has_two_stacks(config) in objective.stacks,
        f"The task {objective.name} is not supported for {name}, which is {'an' if has_two_stacks(config) else 'no'} "
        "encoder-decoder. Use another model, or another --model.task.",
    )
    return objective


def size_of(config: Any, name: str, what: str) -> int:
    """The config's integer attribute `what`, such as "vocab_size". `name` is the model's, for the error."""
    size = getattr(config.get_text_config(decoder=True), what, None)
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
    """The most tokens that the model can take in one input."""
    text_config = config.get_text_config(decoder=True)
    stated = [getattr(text_config, key, None) for key in ("max_position_embeddings", "max_seq_len")]
    limits = (limit for limit in (*stated, tokenizer.model_max_length) if limit and 0 < limit < _NO_REAL_LIMIT)
    unused = (padding_id(config) or 1) + 1 if counts_from_padding(config, skeleton) else 0
    return int(next(limits, _UNSTATED_LIMIT)) - unused


def padding_id(config: Any) -> int | None:
    text_config = config.get_text_config(decoder=True)
    token = getattr(text_config, "pad_token_id", None)
    return token if isinstance(token, int) and 0 <= token < text_config.vocab_size else None
