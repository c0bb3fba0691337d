"""Suggesting a model for a mistyped name, without importing torch."""

from difflib import get_close_matches
from pathlib import Path

_WELL_KNOWN = (
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "albert/albert-base-v2",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
)


def suggestion(name: str) -> str:
    """A sentence that suggests a well-known model, with a space before it; or "" if no name is close."""
    nearest = [known for known in get_close_matches(name, _WELL_KNOWN, n=1, cutoff=0.6) if known != name]
    return f" Did you mean {nearest[0]!r}?" if nearest and not Path(name).exists() else ""
