"""Whether a causal model bears bfloat16. Some do not: their attention rests on small differences of large numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data import Source, load_corpus
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.readout import Readout
from lightning_amnesic.runtime.files import cache_folder

MOST_DIVERGENCE = 0.003
"""In nats a token: a tenth of what bfloat16 may move a study's KL by."""

_SENTENCES, _LONGEST = 32, 128


def trial_passes(tokenizer: Any, limit: int) -> Passes:
    """Some of the built-in sample's English, as single sentences and as one longer text."""
    texts = [
        " ".join(sentence.words)
        for sentence in load_corpus(Source(), seed=0, cache_dir=cache_folder()).dev[:_SENTENCES]
    ]
    begin = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
    pieces = tokenizer([*texts, " ".join(texts)], add_special_tokens=False, verbose=False)["input_ids"]
    inputs = (np.array([*begin, *ids][: min(limit, _LONGEST)]) for ids in sorted(pieces, key=len) if ids)
    return Passes.of(list(map(Pass.whole, inputs)))


def divergence(head: Callable[[torch.dtype], Tensor], readout: Readout) -> float:
    """The mean KL from float32 to bfloat16, given the `head` vectors in each."""
    with torch.no_grad():
        exact, rounded = (readout(head(dtype)) for dtype in (torch.float32, torch.bfloat16))
        return float(rounded.divergence_from(exact).mean())
