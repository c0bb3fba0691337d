"""Erasers beyond the main one: Hewitt and Liang's control task, mnestic probing and concept scrubbing."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import xxhash
from safetensors.torch import load_file, save_file

from lightning_amnesic.callbacks.erasure import ErasureCallback
from lightning_amnesic.encoding.cache import encode
from lightning_amnesic.encoding.splits import Split
from lightning_amnesic.erasure import controls
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.fitting import Fit
from lightning_amnesic.erasure.rows import Chunk, Rows
from lightning_amnesic.modules.conditions import Intervention
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.progress import bar
from lightning_amnesic.results import Site
from lightning_amnesic.studies.questions import Question, control_seeds
from lightning_amnesic.studies.session import Session
from lightning_amnesic.studies.settings import StudySettings


def random_labels(split: Split, priors: np.ndarray, seed: int) -> np.ndarray:
    """A fixed label for each word type (or each whole text), drawn from the property's own distribution."""
    tokens = split.tokens
    words = (split.sentences[number].words for number in tokens.sentences)
    types = (" ".join(text) if split.of_texts else text[at] for text, at in zip(words, tokens.words, strict=True))
    draws = [xxhash.xxh3_64_intdigest(word.casefold().encode(), seed) / 2**64 for word in types]
    return np.searchsorted(np.cumsum(priors)[:-1], draws, side="right")


def add_control_task(session: Session, question: Question) -> tuple[Eraser, Fit]:
    """Erase the random labels, for as many rounds as the property took."""
    counts = np.bincount(question.sample.train.tokens.labels)
    labels = partial(random_labels, priors=counts / counts.sum(), seed=global_seed())
    sample = question.sample.relabelled(labels, question.sample.classes)
    same = ErasureCallback(**{**asdict(session.eraser.method), "rounds": len(question.fit.rounds) or None})
    eraser, fit = session.fitted("erasers/control-task", lambda: same.fit_at(session.data, sample, question.site))
    question.conditions["control_task"] = [{question.site: eraser}]
    return eraser, fit


def add_mnestic(question: Question, settings: StudySettings) -> None:
    """Keep only the eraser's directions, beside keeping as many random ones."""
    drawn = [controls.rand(question.eraser, seed) for seed in control_seeds(settings.control_seeds)]
    question.conditions["mnestic"] = [{question.site: question.eraser.complement()}]
    question.conditions["mnestic_rand"] = [{question.site: eraser.complement()} for eraser in drawn]


def add_scrubbing(session: Session, question: Question, settings: StudySettings) -> None:
    """Erase at every layer, each eraser fitted on states that the earlier ones have already erased."""
    erasers: dict[Site, Eraser] = {}
    layers = session.backbone.layers_read
    with bar("Scrubbing", len(layers), "layer", session.data.progress) as progress:
        for layer in layers:
            erasers[layer], _ = session.fitted(f"erasers/scrub-{layer}", partial(_fit_after, session, erasers, layer))
            progress.update()
    question.conditions["scrubbed"] = [erasers]
    question.conditions["scrubbed_rand"] = [
        {layer: controls.rand(erasers[layer], (seed + 7919 * (layer + 1)) % 2**32) for layer in layers}
        for seed in control_seeds(settings.control_seeds)
    ]


def _fit_after(session: Session, earlier: dict[Site, Eraser], layer: int) -> tuple[Eraser, Fit]:
    data, device = session.data, session.data.ranks.device
    sample, edits = data.sample(layer), Intervention.erasing(earlier, device).inner
    data.cache.folder.mkdir(parents=True, exist_ok=True)
    # These vectors depend on the erasers, so they are no use to another study and stay out of the cache.
    with TemporaryDirectory(dir=data.cache.folder, prefix="scrubbing-") as scratch:

        def rows(split: Split, name: str) -> Rows:
            def chunks() -> Iterator[Chunk]:
                for part, places in split.owned_by(data.ranks):
                    path = Path(scratch, f"{name}-{places.start}")
                    if not path.exists():
                        found = encode(data.backbone.to(device), part.shard, [layer], data.cache.batch_size, edits)
                        save_file({"vectors": found[layer][part.rows].cpu()}, path)
                    vectors, labels = load_file(path)["vectors"].float(), torch.from_numpy(part.tokens.labels)
                    yield Chunk(*(x.to(device) for x in (vectors, labels, torch.arange(places.start, places.stop))))

            return Rows(chunks, data.backbone.width, len(sample.classes), data.ranks)

        fresh = ErasureCallback(**asdict(session.eraser.method))
        return fresh.fit_at(data, sample, layer, rows=(rows(sample.train, "train"), rows(sample.dev, "dev")))
