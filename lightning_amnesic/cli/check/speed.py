"""Encoding with full-size models, timed beside plain transformers on the same device."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

import torch
import transformers
from torch import Tensor

from lightning_amnesic.cli.check import models
from lightning_amnesic.cli.check.differences import Difference
from lightning_amnesic.cli.check.sides import quiet
from lightning_amnesic.data import Corpus, Sentence, corpus_from_sentences
from lightning_amnesic.lightning.datamodule import AmnesicDataModule
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.kernels import has_native_bfloat16
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.models.splits import Shard
from lightning_amnesic.runtime.ranks import Ranks

T = TypeVar("T")

_CPU_WORDS, _GPU_BATCHES = 1000, 8
_WARM_UP_SHARE = 0.15
# The baseline's rate does not depend on the amount of text, so it gets only about this many shards.
_BASELINE_SHARDS = 6
_VOCABULARY = 5000
_LIMITS = {"float32": 1e-4, "bfloat16": 0.05, "float16": 0.05}


class Timing(NamedTuple):
    """Our `rate` and the `plain` one are in tokens a second."""

    name: str
    rate: float
    plain: float
    difference: Difference

    def __str__(self) -> str:
        rates = f"{self.rate:,.0f} tokens/s, plain {self.plain:,.0f}, {self.rate / self.plain:.1f}x"
        return f"{rates}; {self.difference}"


def _full_size() -> Iterator[tuple[str, Any, Any]]:
    torch.manual_seed(0)
    yield "bert-base", transformers.BertForMaskedLM(transformers.BertConfig()), models.word_pieces(_VOCABULARY)
    yield "gpt2", transformers.GPT2LMHeadModel(transformers.GPT2Config()), models.byte_pairs(_VOCABULARY)


def _corpus(words: float) -> Corpus:
    """The sample's sentences with their words shuffled, so that no two are alike however many are needed."""
    sentences, draws = list[Sentence](), random.Random(0)
    while words > 0 or len(sentences) < 10:
        text = draws.choice(models.texts()).split()
        sentences.append(Sentence(draws.sample(text, len(text)), [str(i % 2) for i in range(len(text))]))
        words -= len(text)
    return corpus_from_sentences(sentences, seed=0)


def _timed(work: Callable[[], T], device: torch.device) -> tuple[T, float]:
    """A GPU's calls return before its work is done."""
    wait = partial(torch.get_device_module(device).synchronize, device)
    wait()
    start, value = time.perf_counter(), work()
    wait()
    return value, time.perf_counter() - start


def _encoded(backbone: Backbone, corpus: Corpus, ranks: Ranks, size: int) -> tuple[list[Shard], Tensor, float]:
    """Some of the shards with their vectors, and the rate over all of them, from an empty cache."""
    with TemporaryDirectory() as cache, quiet():
        module = AmnesicDataModule.from_corpus(
            corpus, masked=False, max_train_tokens=None, batch_size=size, cache_dir=cache
        )
        data = module.bind(backbone, HEAD, ranks)
        _, seconds = _timed(partial(data.encode, [HEAD]), ranks.device)
        shards = list({part.shard.digest: part.shard for split in data.drawn.splits for part in split.parts}.values())
        some = shards[:: math.ceil(len(shards) / _BASELINE_SHARDS)]
        vectors = torch.cat([data.cache.get(shard, HEAD).cpu().float() for shard in some])
    return some, vectors, sum(len(shard.tokens) for shard in shards) / seconds


@torch.no_grad()
def _plain(model: Any, shards: Sequence[Shard]) -> Tensor:
    """Float32, a sentence a pass, with logits at every position. The vectors are the decoder's input."""
    seen: list[Tensor] = []
    vectors = []
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
        for window in (window for shard in shards for window in shard.windows):
            model(torch.from_numpy(window.ids)[None].to(model.device))
            vectors.append(seen.pop()[window.read])
    return torch.cat(vectors).cpu()


def timings(device: torch.device, batch_size: int) -> Iterator[Timing]:
    """For each model, in each precision that the device has natively."""
    on_gpu, ranks = device.type == "cuda", Ranks(device=device)
    precisions = ["float32", *["bfloat16"] * has_native_bfloat16(device), *["float16"] * on_gpu]
    words = _GPU_BATCHES * batch_size if on_gpu else _CPU_WORDS
    warm_up, corpus = _corpus(_WARM_UP_SHARE * words), _corpus(words)
    for name, model, tokenizer in _full_size():
        model, expected = model.eval().to(device), None
        # The sample is too small to fill the model's vocabulary, and a much smaller tokenizer would be refused.
        tokenizer.add_tokens([f"<unused{i}>" for i in range(model.config.vocab_size - len(tokenizer))])
        for precision in precisions:
            backbone = Backbone(ModelSpec(model, tokenizer=tokenizer), precision)  # type: ignore[arg-type]
            few, *_ = _encoded(backbone, warm_up, ranks, batch_size)
            shards, vectors, rate = _encoded(backbone, corpus, ranks, batch_size)
            if expected is None:
                _plain(model, few[:1])
                expected, seconds = _timed(partial(_plain, model, shards), device)
            error = float(((vectors - expected).norm(dim=1) / expected.norm(dim=1)).max())
            difference = Difference("the vectors", error, _LIMITS[precision])
            yield Timing(f"{name} {precision}", rate, len(expected) / seconds, difference)
