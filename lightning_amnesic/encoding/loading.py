"""Loading a pretrained model, with no pickle, no remote code and no weights left random."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import torch
from safetensors import SafetensorError

from lightning_amnesic.encoding.architectures import Objective
from lightning_amnesic.errors import AmnesicError, require

_WELL_KNOWN = (
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "openai-community/gpt2",
)


@contextmanager
def _loading(name: str, part: str) -> Iterator[Any]:
    # Imported here because it takes seconds, which `--help` should not wait for.
    import transformers

    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    # Its report on unused pre-training weights alarms users; `load_model` checks what matters.
    transformers.logging.set_verbosity_error()
    if part == "weights":
        transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, SafetensorError) as error:
        nearest = [known for known in get_close_matches(name, _WELL_KNOWN, n=1, cutoff=0.6) if known != name]
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise AmnesicError(
            f"Cannot load the {part} of the model {name!r}: {cause}{hint} "
            "Give --model.backbone a hub name, or a folder with config.json, a tokenizer and safetensors weights."
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def load_config(name: str, revision: str | None) -> Any:
    with _loading(name, "config") as transformers:
        return transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


def load_tokenizer(name: str, revision: str | None) -> Any:
    with _loading(name, "tokenizer") as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    # A folder without tokenizer files yields a tokenizer that knows only its special tokens.
    require(
        len(tokenizer) > len(tokenizer.all_special_ids),
        f"The model {name!r} has no tokenizer files. Save its tokenizer into the same folder.",
    )
    return tokenizer


def load_model(name: str, revision: str | None, objective: Objective) -> Any:
    with _loading(name, "weights") as transformers:
        model, report = getattr(transformers, f"AutoModel{objective.suffix}").from_pretrained(
            name,
            revision=revision,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    missing = sorted(report["missing_keys"])
    require(
        not missing,
        f"The model {name!r} lacks weights that a {objective.name} model needs ({', '.join(missing[:3])}), so its "
        "predictions would be random. Use a checkpoint saved with its language-model or classification head.",
    )
    return model.eval().requires_grad_(False)
