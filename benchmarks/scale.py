"""One step at one size, in a process of its own so that its peak memory is its own. Prints seconds and gigabytes."""

import argparse
from collections.abc import Callable, Iterator
from tempfile import TemporaryDirectory

import pytorch_lightning as pl
import torch

from benchmarks.measuring import measure
from lightning_amnesic import AmnesicDataModule, AmnesicModule, Eraser
from lightning_amnesic.__main__ import keep_freed_memory
from lightning_amnesic.data import Corpus
from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.edits.fitters import fitter_of
from lightning_amnesic.edits.fitting import Method, fit_with
from lightning_amnesic.edits.rows import Chunk, Rows
from lightning_amnesic.lightning.evaluation import ConditionsModule
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.runtime.ranks import Ranks

WIDTH, CLASSES, CHUNK, ROUNDS = 768, 12, 2000, 3
METHODS = {
    "leace": Method("leace"),
    "mean": Method("mean"),
    "ridge": Method(probe="ridge", rounds=ROUNDS),
    "svm": Method(probe="svm", rounds=ROUNDS),
}


def synthetic(tokens: int) -> Rows:
    """A stream of new tensors, as the cache gives. They are drawn from a pool, since making noise is slow."""
    torch.manual_seed(0)
    labels = torch.randint(CLASSES, (25 * CHUNK,))
    pool = torch.randn(len(labels), WIDTH) + 0.1 * torch.randn(CLASSES, WIDTH)[labels]

    def chunks() -> Iterator[Chunk]:
        for places in torch.arange(tokens).split(CHUNK):
            yield Chunk(pool[places % len(pool)], labels[places % len(pool)], places)

    return Rows(chunks, WIDTH, Classes.numbered(CLASSES))


def evaluation(tokens: int, cache: str) -> Callable[[], object]:
    """Vanilla and one eraser with the two-layer BERT, on the sample corpus repeated."""
    sample, backbone = AmnesicDataModule().read(), AmnesicModule("google/bert_uncased_L-2_H-128_A-2").backbone
    corpus = Corpus("repeated", sample.dev, list(sample.train) * (1 + tokens // 10_000))
    data = AmnesicDataModule.from_corpus(corpus, masked=False, max_eval_tokens=tokens, cache_dir=cache).bind(
        backbone, HEAD, Ranks()
    )
    data.encode([HEAD])
    eraser = Eraser.orthogonal(torch.linalg.qr(torch.randn(backbone.width, CLASSES)).Q)
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    module = ConditionsModule(data.task, {"amnesic": Intervention.erasing({HEAD: eraser})})
    return lambda: trainer.test(module, data.batches(data.scored.dev, live=False), verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=[*METHODS, "evaluation"])
    parser.add_argument("tokens", type=int)
    parser.add_argument("repeats", type=int)
    chosen = parser.parse_args()
    keep_freed_memory()
    if chosen.step == "evaluation":
        with TemporaryDirectory() as cache:
            found = measure(evaluation(chosen.tokens, cache), chosen.repeats)
    else:
        stream, dev = synthetic(chosen.tokens).chunks, synthetic(CHUNK).in_memory()
        fitter = fitter_of(METHODS[chosen.step])
        found = measure(lambda: fit_with(fitter, Rows(stream, WIDTH, dev.concept), dev, 0), chosen.repeats)
    print(found.seconds, found.gigabytes)


if __name__ == "__main__":
    main()
