"""A corpus as one model sees it: the sample, and its vectors."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from lightning_amnesic.data import Corpus
from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.positions import ALL, LABELLED, SCORED
from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.eraser import Origin
from lightning_amnesic.edits.regression import within_pairs
from lightning_amnesic.edits.rows import Chunk, Rows
from lightning_amnesic.lightning.batches import EvaluationBatches, Slot, blocks, rows_at_once
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.cache import VectorCache
from lightning_amnesic.models.loading.pretrained import name_of
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Shard, Split, in_groups
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.runtime.devices import to_device
from lightning_amnesic.runtime.progress import Step
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stored.results import Note
from lightning_amnesic.tasks.folds import Folds
from lightning_amnesic.tasks.placebos import Placebos
from lightning_amnesic.tasks.reach import out_of_reach, share_reached
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.sampling import Sample, training_concept
from lightning_amnesic.tasks.task import Task
from lightning_amnesic.tasks.units import pairs_in
from lightning_amnesic.tasks.versions import Versions

# Ranks meet this often while encoding: enough to notice a dead one, and never to meet a collective's time-out.
_LOADS_BETWEEN_MEETINGS = 8


class FitData(NamedTuple):
    """What one eraser is fitted on, and the `origin` that it will record."""

    train: Rows
    dev: Rows
    origin: Origin


@dataclass(frozen=True, eq=False)
class StudyData:
    """`drawn` is the sample of positions to fit on, as inner layers have them. `progress` shows bars.

    `apart` holds the windows to score, where they are not the drawn ones. `fitted_at` is the `edit_at` at whose
    positions the sample was taken, unless it has the training data's labelled words. There are `folds` in a cross-fit.
    Unless it `fits`, the study only patches, and the training sample is never encoded.
    """

    task: Task
    corpus: Corpus
    drawn: Sample
    cache: VectorCache
    ranks: Ranks
    progress: bool
    notes: Sequence[Note]
    apart: Sample | None = None
    fitted_at: str | None = None
    folds: Folds | None = None
    most_evaluated: int | None = None
    fits: bool = True
    _reached: dict[tuple[bool, bool], float] = field(init=False, default_factory=dict, repr=False)
    _rows: dict[tuple[Split, Site, bool], Rows] = field(default_factory=dict, repr=False)

    @property
    def backbone(self) -> Backbone:
        return self.task.backbone

    @property
    def request(self) -> Request:
        return self.task.request

    @cached_property
    def training_concept(self) -> Concept:
        """The property as far as the training data shows it, which is what a head can learn."""
        return training_concept(self.corpus)

    @cached_property
    def _at_head(self) -> Sample:
        return self.drawn.map(Split.at_head)

    def sample(self, site: Site) -> Sample:
        """The labelled rows that have a vector at `site`."""
        return self._at_head if site.is_head else self.drawn

    @cached_property
    def scored(self) -> Sample:
        """The rows at the output head on which the task is scored."""
        return (self.apart or self.drawn).map(Split.scored)

    @cached_property
    def units(self) -> Split:
        """The evaluation's tokens, texts or items."""
        return self.task.units(self.scored.dev)

    @cached_property
    def answers(self) -> Answers | None:
        return self.task.answers(self.units)

    @cached_property
    def scored_windows(self) -> list[Window]:
        """The evaluation's model inputs."""
        sentences = set(self.scored.dev.tokens.sentences.tolist())
        windows = (each for part in self.scored.dev.parts for each in part.shard.windows)
        return [each for each in windows if each.sentence in sentences and not each.changed]

    @cached_property
    def versions(self) -> Versions:
        """The evaluation's counterfactuals, if the request has any."""
        return Versions(self.scored_windows, self.corpus.dev, self.drawn.concept)

    @cached_property
    def swaps_by_default(self) -> bool:
        """For a classifier or a choice, where most units have a label to swap."""
        return self.answers is not None and bool(labelled(self.units.tokens.labels).mean() > 0.5)

    @property
    def has_shift(self) -> bool:
        """A shift in log-odds needs few answers, and texts with one label each unless a fall means the same for all."""
        one_way = self.request.counterfactuals and self.versions.one_way
        return self.swaps_by_default or (self.answers is not None and (one_way or not self.answers.by_label))

    @property
    def is_brief(self) -> bool:
        """Whether selectivity is left out unless it is asked for."""
        return self.answers is not None or self.folds is not None

    @cached_property
    def placebos(self) -> Placebos:
        one_answer = self.answers is not None and len(self.units) == len(np.unique(self.units.tokens.sentences))
        return Placebos(self.corpus, self.drawn.train, self.request.edit_at, one_answer)

    @property
    def fitted_here(self) -> bool:
        return self.fitted_at == self.request.edit_at

    @property
    def borrowed(self) -> bool:
        """Whether the edits are at named positions, and their directions come from other words."""
        return self.fits and not self.fitted_here and self.request.edit_at not in (LABELLED, ALL)

    @cached_property
    def all_labelled(self) -> bool:
        return all(None not in each.word_labels() for each in (*self.corpus.train, *self.corpus.dev))

    def reached(self, site: Site) -> float:
        """The share of the evaluation's sentences in which an edit at `site` can change a score."""
        if (kind := (site.is_head, site.is_final(self.backbone.depth))) not in self._reached:
            self._reached[kind] = share_reached(self.scored_windows, site, self.backbone, patched=not self.fits)
        return self._reached[kind]

    def check_reach(self, site: Site) -> None:
        if not self.reached(site):
            place = self.corpus.dev[self.scored.dev.tokens.sentences.min()].place
            raise out_of_reach(self.scored_windows, site, self.backbone, self.request.edit_at, place)

    @cached_property
    def digest(self) -> str:
        """Stands for the sample: its text, labels and targets, and any groups and held values."""
        digest = xxhash.xxh3_128(json.dumps(self.drawn.concept.names).encode())
        for split in self.drawn.splits:
            for part in split.parts:
                digest.update(part.shard.digest.encode())
                digest.update(np.concatenate([part.rows, part.tokens.labels, part.tokens.targets]).data)
            for sentence in map(split.sentences.__getitem__, np.unique(split.tokens.sentences)):
                if self.corpus.held or sentence.group is not None:
                    held = [sentence.others[each.name] for each in self.corpus.held]
                    digest.update(json.dumps([sentence.group, held]).encode())
        for split in self.apart.splits if self.apart else ():
            for window in (window for part in split.parts for window in part.shard.windows):
                columns = window.ids, window.labels, window.targets.ravel(), window.edit, window.read
                digest.update(np.concatenate(columns).data)
                digest.update("".join(f"{x.slot} {x.version.value}" for x in window.counterparts).encode())
        return digest.hexdigest()

    def loads(self, splits: Sequence[Split]) -> list[list[Shard]]:
        """This rank's shards, as they are encoded together."""
        parts = {part.shard.digest: part for split in splits for part in split.parts}
        own = (part.shard for part in parts.values() if part.owner == self.ranks.rank)
        return list(in_groups(own, lambda shard: shard.cost, self.backbone.at_once(self.cache.batch_size)))

    def encode(self, sites: Sequence[Site], splits: Sequence[Split] | None = None) -> None:
        """Fill the cache at all `sites` in one pass, each rank with its own shards. Every rank must call this."""
        loads = self.loads(splits or self.drawn.splits)
        todo = [load for load in loads if any(self.cache.lacks(shard, sites) for shard in load)]
        sizes = [sum(len(shard.tokens) for shard in load) for load in todo]
        counts = self.ranks.join(torch.tensor([[len(todo), sum(sizes)]]))
        if not counts.any():
            return
        with Step("Encoding", int(counts[:, 1].sum()), self.progress) as progress:
            for start in range(0, int(counts[:, 0].max()), _LOADS_BETWEEN_MEETINGS):
                turn = slice(start, start + _LOADS_BETWEEN_MEETINGS)
                for load, size in zip(todo[turn], sizes[turn], strict=True):
                    self.cache.fill(load, sites)
                    progress.update(size)
                progress.update(int(self.ranks.total(torch.tensor(sum(sizes[turn])))) - sum(sizes[turn]))

    def streamed(self, split: Split, site: Site, concept: Concept, vectors_of: Callable[[Shard], Tensor]) -> Rows:
        """A split's rows, from the shards' vectors on the device."""
        width, device = self.backbone.width_at(site), self.ranks.device

        def chunks() -> Iterator[Chunk]:
            for vectors, places in blocks(split, self.ranks, vectors_of, rows_at_once(split, width, device)):
                yield Chunk(vectors.float(), to_device(split.tokens.labels[places], device), to_device(places, device))

        return Rows(chunks, width, concept, self.ranks)

    def rows(self, split: Split, site: Site, concept: Concept) -> Rows:
        """A split's cached vectors at `site`. Their moments are computed once."""
        if (key := (split, site, False)) not in self._rows:
            self._rows[key] = self.streamed(split, site, concept, lambda shard: self.cache.get(shard, site))
        return self._rows[key]

    def within_pairs(self, rows: Rows, split: Split) -> Rows:
        return within_pairs(rows, pairs_in(split)) if self.request.paired else rows

    def training_rows(self, sample: Sample, site: Site) -> Rows:
        """What an eraser is fitted on. Every rank must call this."""
        if (key := (sample.train, site, True)) not in self._rows:
            self._rows[key] = self.within_pairs(self.rows(sample.train, site, sample.concept), sample.train)
        return self._rows[key]

    def origin(self, site: Site, concept: Concept) -> Origin:
        backbone, request = self.backbone, self.request
        given, train = backbone.source.given, self.corpus.train
        unlabelled = not request.labels_texts and any(None in each.word_labels() for each in train)
        unlabelled = (unlabelled or self.fitted_at not in (None, LABELLED, ALL)) and not self.sample(site).train.pooled
        at_masks = self.fitted_at == SCORED and self.task.scoring_mask is not None
        return Origin(
            backbone.name,
            given.revision,
            backbone.digest(site),
            site.name,
            request.property,
            list(concept.names),
            request.masked if self.fitted_at in (None, LABELLED) else at_masks,
            sparse=unlabelled or request.chat_template,
            as_written=self.task.splitter.spacing == "text",
            at_reply=(self.fitted_at == SCORED and request.continues)
            or (request.awaits_reply and not any(any(each.word_labels()[:-1]) for each in train)),
            commit=backbone.source.revision,
            tokenizer=None if given.tokenizer is None else name_of(given.tokenizer),
            adapter=given.adapter,
            fitted_at=self.fitted_at,
            task=given.task,
            prompts=dict(given.prompts) if given.prompts else None,
        )

    def fit_data(self, sample: Sample, site: Site) -> FitData:
        dev = self.rows(sample.dev, site, sample.concept)
        return FitData(self.training_rows(sample, site), dev, self.origin(site, sample.concept))

    def batches(self, split: Split, live: bool, slots: Collection[Slot] = (), size: int = 0) -> EvaluationBatches:
        """A split's tokens as model inputs if `live`, and else as the output head's cached vectors."""
        return EvaluationBatches(split, self.cache, self.ranks, live, slots, size)
