"""The LightningDataModule: a corpus, its seeded sample, and their cached vectors."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
import pytorch_lightning as pl
import torch
import xxhash

from lightning_amnesic.corpora import Corpus, Source, load_corpus
from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.encoding.cache import VectorCache
from lightning_amnesic.encoding.splits import Split
from lightning_amnesic.encoding.windows import NOT_SCORED, Windower
from lightning_amnesic.erasure.eraser import Origin
from lightning_amnesic.erasure.rows import Chunk, Rows
from lightning_amnesic.errors import require
from lightning_amnesic.files import cache_folder
from lightning_amnesic.modules.batches import EvaluationBatches, TrainingBatches
from lightning_amnesic.modules.context import global_seed, ranks_of, shows_progress
from lightning_amnesic.modules.sampling import Sample, labels_in, take_sample
from lightning_amnesic.private.transformers import commit_of
from lightning_amnesic.progress import bar
from lightning_amnesic.ranks import Ranks
from lightning_amnesic.results import Note, Site

log = logging.getLogger(__name__)

# Ranks meet this often while encoding: enough to notice a dead one, and never to meet a collective's time-out.
_SHARDS_BETWEEN_MEETINGS = 8
_TOKENS_PER_DIMENSION = 5


class AmnesicDataModule(pl.LightningDataModule):
    """The data.

    Args:
        masked: Replace each token by the mask token and read its position, one pass a token.
        max_train_tokens: How many labelled word pieces to sample for training, held-out part included.
        max_eval_tokens: How many to evaluate on; all by default.
        seed: The seed of the training sample. By default the run's; fix it to share one encoding between seeds.
        pieces: Whether `all` pieces of a word take its label, or only the `first`.
        label_of: In a causal model, whether a position has the `current` token's label or the `predicted` one's.
        batch_size: Positions in one pass through the model. It changes speed and memory, not results.
        train_batch_size: Tokens in one fine-tuning step, over all devices together.
        cache_dir: Where vectors and downloaded corpora are kept. By default $AMNESIC_CACHE_DIR or the user's cache.
    """

    def __init__(
        self,
        masked: bool = False,
        max_train_tokens: int | None = 100_000,
        max_eval_tokens: int | None = None,
        seed: int | None = None,
        pieces: Literal["all", "first"] = "all",
        label_of: Literal["current", "predicted"] = "current",
        batch_size: int = 4096,
        train_batch_size: int = 512,
        cache_dir: str | None = None,
        **source: Any,
    ) -> None:
        super().__init__()
        self.source = Source(**source)
        sizes = {
            "max_train_tokens": max_train_tokens,
            "max_eval_tokens": max_eval_tokens,
            "batch_size": batch_size,
            "train_batch_size": train_batch_size,
        }
        for name, size in sizes.items():
            require(size is None or size > 0, f"--data.{name} is {size}. Give 1 or more.")
        require(pieces in ("all", "first"), f"--data.pieces is {pieces!r}. Give all or first.")
        require(label_of in ("current", "predicted"), f"--data.label_of is {label_of!r}. Give current or predicted.")
        require(seed is None or 0 <= seed < 2**32, f"--data.seed is {seed}. Give a number from 0 to 2**32 - 1.")
        choices = {"masked": masked, "seed": seed, "pieces": pieces, "label_of": label_of, "cache_dir": cache_dir}
        self.settings: dict[str, Any] = {**asdict(self.source), **sizes, **choices}
        self.masked, self.pieces, self.label_of = masked, pieces, label_of
        self.notes: list[Note] = []
        self.ranks, self.progress = Ranks(), False
        self._corpus: Corpus | None = None
        self._bound: tuple[object, ...] = ()
        self._rows: dict[tuple[Split, Site], Rows] = {}

    @classmethod
    def from_corpus(cls, corpus: Corpus, **settings: Any) -> "AmnesicDataModule":
        """For sentences in memory. Here `property` only names the labels."""
        data = cls(**{"property": "label", **settings})
        data._corpus = corpus
        return data

    @property
    def seed(self) -> int:
        return global_seed() if self.settings["seed"] is None else self.settings["seed"]

    def read(self, others: bool = False) -> Corpus:
        """The corpus, read once. With `others`, its other properties are read too."""
        if self._corpus is None:
            cache = cache_folder(self.settings["cache_dir"])
            self._corpus = load_corpus(self.source, seed=self.seed, cache_dir=cache, others=others)
        return self._corpus

    @property
    def labels_whole_texts(self) -> bool:
        return any(isinstance(sentence.labels, str) for sentence in self.read().train)

    @property
    def has_gold(self) -> bool:
        return any(sentence.targets is not None for sentence in self.read().dev)

    def check(self, backbone: Backbone, site: Site) -> None:
        """Refuse settings that this model and this data cannot serve together."""
        backbone.check(site, self.masked)
        require(
            self.label_of == "current" or backbone.task == "causal-lm",
            f"--data.label_of predicted needs a causal language model, and {backbone.name} is not one. Leave it out.",
        )
        require(
            not self.has_gold or backbone.task.endswith("classification"),
            f"Gold labels are for classifiers, and {backbone.name} predicts words. Leave out --data.target.",
        )
        if backbone.whole_texts:
            require(
                site != "head" or self.labels_whole_texts,
                f"At the head, {backbone.name} has one vector for a text, but {self.source.property} labels words. "
                f"Give --model.layer a number from 0 to {backbone.depth - 1}.",
            )
            require(
                site == "head" or site in backbone.layers_read,
                f"After layer {site}, {backbone.name} reads only its special token, so erasing words there does "
                f"nothing. Give --model.layer a number from 0 to {backbone.depth - 1}, or head.",
            )

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        self.read()
        self.bind(module.backbone, module.site, ranks_of(self.trainer))
        self.progress = shows_progress(self.trainer)

    def bind(self, backbone: Backbone, site: Site, ranks: Ranks) -> None:
        """Draw the sample for a model. Nothing is encoded yet."""
        self.check(backbone, site)
        self.site = site
        if self._bound == (backbone, ranks):
            return
        corpus, settings = self.read(), self.settings
        self.train_classes = labels_in(corpus.train)
        # Labels met only in dev come last, so that another dev file leaves a trained head's classes as they are.
        classes = [*self.train_classes, *sorted(set(labels_in(corpus.dev)) - set(self.train_classes))]
        windower = Windower(backbone, classes, self.pieces, self.label_of, self.has_gold)
        mask_id = backbone.mask_id if self.masked else None
        self._sample, notes = take_sample(
            corpus, windower, mask_id, settings["max_train_tokens"], settings["max_eval_tokens"], self.seed, ranks.size
        )
        self._texts = self._sample.map(Split.texts) if backbone.whole_texts else self._sample
        self.backbone, self.ranks, self._bound, self._rows = backbone.load(), ranks, (backbone, ranks), {}
        self.cache = VectorCache(cache_folder(settings["cache_dir"]), backbone, settings["batch_size"], ranks.device)
        require(len(self.scored(self._sample.dev)), "No evaluation text has a gold label. Check --data.target.")
        if (fitted := len(self.sample(site).train)) < _TOKENS_PER_DIMENSION * backbone.width:
            message = f"{fitted:,} training vectors are few for {backbone.width} dimensions, so erasure may not hold."
            notes.append(Note(code="few-tokens-for-width", message=message, count=fitted))
        self.notes = [*corpus.notes, *notes]
        if ranks.first:
            for note in self.notes:
                log.warning(note.message)
        own = torch.tensor([int(self.digest()[:14], 16), int(backbone.identity[:14], 16)])
        require(
            not ranks.total((ranks.share(own) != own).long()).any(),
            "The ranks read different data or weights. Give every node the same files and the same settings.",
        )

    def digest(self) -> str:
        """Stands for the sample: its text, labels and targets."""
        digest = xxhash.xxh3_128(json.dumps(self._sample.classes).encode())
        for split in self._sample.splits:
            for part in split.parts:
                digest.update(part.shard.digest.encode())
                digest.update(np.concatenate([part.rows, part.tokens.labels, part.tokens.targets]).data)
        return digest.hexdigest()

    def sample(self, site: Site) -> Sample:
        """The labelled tokens that have a vector at `site`; at a sequence classifier's head they are texts."""
        return self._texts if site == "head" else self._sample

    def scored(self, split: Split) -> Split:
        """The part of a split on which the task is scored."""
        split = split.texts() if self.backbone.whole_texts else split
        return split.where(split.tokens.targets != NOT_SCORED)

    def origin(self, site: Site, classes: Sequence[str]) -> Origin:
        backbone, revision = (
            self.backbone,
            self.backbone.revision or commit_of(self.backbone.config),
        )
        labels = list(classes)
        return Origin(backbone.name, revision, backbone.digest(site), site, self.source.property, labels, self.masked)

    def encode(self, sites: Sequence[Site], splits: Sequence[Split] | None = None) -> None:
        """Fill the cache at all `sites` in one pass, each rank with its own shards. Every rank must call this."""
        parts = {part.shard.digest: part for split in splits or self._sample.splits for part in split.parts}
        todo = [p.shard for p in parts.values() if p.owner == self.ranks.rank and self.cache.lacks(p.shard, sites)]
        counts = self.ranks.join(torch.tensor([[len(todo), sum(len(shard.tokens) for shard in todo)]]))
        if not counts.any():
            return
        with bar("Encoding", int(counts[:, 1].sum()), "token", self.progress) as progress:
            for start in range(0, int(counts[:, 0].max()), _SHARDS_BETWEEN_MEETINGS):
                done = 0
                for shard in todo[start : start + _SHARDS_BETWEEN_MEETINGS]:
                    self.cache.fill(shard, sites)
                    done += len(shard.tokens)
                    progress.update(len(shard.tokens))
                progress.update(int(self.ranks.total(torch.tensor(done))) - done)

    def rows(self, split: Split, site: Site, classes: int) -> Rows:
        """A split's vectors at `site`, streamed from the cache. Its moments are computed once."""

        def chunks() -> Iterator[Chunk]:
            device = self.ranks.device
            for part, places in split.owned_by(self.ranks):
                vectors = self.cache.get(part.shard, site)[part.rows].to(device).float()
                labels = torch.from_numpy(part.tokens.labels).to(device)
                yield Chunk(vectors, labels, torch.arange(places.start, places.stop, device=device))

        if (split, site) not in self._rows:
            self._rows[split, site] = Rows(chunks, self.backbone.width, classes, self.ranks)
        return self._rows[split, site]

    def batches(self, split: Split, live: bool) -> EvaluationBatches:
        """A split's tokens as model inputs if `live`, and else as cached `head` vectors."""
        return EvaluationBatches(split, self.cache, self.ranks, live)

    def train_dataloader(self) -> TrainingBatches:
        def seed() -> int:
            return (global_seed() + 7919 * (1 + (self.trainer.current_epoch if self.trainer else 0))) % 2**32

        split = self.scored(self._sample.train)
        require(len(split), "No training text has a gold label to fine-tune on. Check --data.target.")
        size = self.settings["train_batch_size"]
        return TrainingBatches(split, self.cache, self.ranks, self.site != "head", size, seed)

    def val_dataloader(self) -> EvaluationBatches:
        """The held-out part of the training sample, never the tokens that are reported on."""
        return self.batches(self.scored(self._sample.heldout), self.site != "head")

    def test_dataloader(self) -> EvaluationBatches:
        return self.batches(self.scored(self._sample.dev), self.site != "head")

    def predict_dataloader(self) -> EvaluationBatches:
        return self.test_dataloader()
