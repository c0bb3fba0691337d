"""Interventions, and scoring a batch under several of them that share one unedited pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.projection import ByFold, Projection, carried
from lightning_amnesic.lightning.batches import Batch
from lightning_amnesic.lightning.heads import ConcatHead
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.kernels import FrozenLinear, row_chunks
from lightning_amnesic.models.hooks import Context, Edit, Edits, apply_edit
from lightning_amnesic.models.readout import Outputs, Readout
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.models.splits import in_groups
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.tasks.task import Task

# The most numbers spent on one eraser's effect on the logits.
_LARGEST_SHORTCUT = 2**25
_SHORTCUT_PARTS = 4
# About the most numbers in the conditions' vectors that are kept in memory at once.
_MOST_KEPT = {"cpu": 2**25, "cuda": 2**28}


@dataclass(frozen=True)
class Intervention:
    """What is done to the model in one draw of a condition.

    Attributes:
        edits: An edit for each site.
        decoder: Turns the output head's vectors into scores, in place of the model's own last layer.
        version: The slot of the counterfactual that the model is given, in place of each text and of any edit.
        patch: The text stays, and only its edited positions at this site take that counterfactual's vectors.
    """

    edits: Edits = field(default_factory=dict)
    decoder: Edit | None = None
    version: int | None = None
    patch: Site | None = None

    @classmethod
    def erasing(cls, erasers: Mapping[Site, Eraser]) -> "Intervention":
        return cls({site: Projection(eraser) for site, eraser in erasers.items()})

    @classmethod
    def restoring(cls, site: Site, projection: Projection, head: ConcatHead) -> "Intervention":
        """Erasure, and then the head that gives the label back."""
        if head.kind == "wide":
            return cls({site: projection}, head)
        return cls({site: lambda vectors, context: head(projection(vectors), context)})

    @property
    def inner(self) -> dict[Site, Edit]:
        """The edits that need a pass through the model. One at the output head can work on cached vectors."""
        return {site: edit for site, edit in self.edits.items() if not site.is_head}

    @property
    def erasers(self) -> dict[Site, Eraser]:
        """Its erasers by site, if it does nothing but erase. In a cross-fit they are the first fold's."""
        edits = {site: edit.edits[0] if isinstance(edit, ByFold) else edit for site, edit in self.edits.items()}
        erasers = {site: edit.eraser for site, edit in edits.items() if isinstance(edit, Projection)}
        return erasers if len(erasers) == len(self.edits) and self.decoder is None else {}

    def on_cached(self, batch: Batch, unedited: Tensor) -> Tensor:
        """The output head's vectors, where that is the only site."""
        if self.version is None:
            return self.at_head(unedited, batch.context)
        return batch.changed[self.version, bool(self.patch)].float()

    def at_head(self, vectors: Tensor, context: Context) -> Tensor:
        return apply_edit(self.edits[HEAD], vectors, context) if HEAD in self.edits else vectors

    def outputs(self, readout: Readout, vectors: Tensor, context: Context) -> Outputs:
        decoder = self.decoder
        return readout(vectors) if decoder is None else readout.of_scores(lambda: decoder(vectors, context))


NO_INTERVENTION = Intervention()


def head_vectors(backbone: Backbone, batch: Batch, interventions: Sequence[Intervention]) -> Iterator[Tensor]:
    """Float32 vectors [n, width] that enter the decoder: unedited first, then under each intervention."""
    if batch.paired is not None:
        asked = [(each.version, each.patch) for each in interventions if each.version is not None]
        assert len(asked) == len(interventions), "counterfactuals are scored apart from edits"
        yield from batch.paired.head_vectors(backbone, asked, batch.size)
        return
    conditions = [each.inner for each in interventions if each.inner]
    if batch.passes is None:
        assert batch.vectors is not None
        assert not conditions, "cached head vectors cannot be edited at an inner site"
        vectors = iter([batch.vectors.float()])
    else:
        vectors = (each[HEAD][batch.rows] for each in backbone.compare(batch.passes, [HEAD], conditions, batch.size))
    yield (unedited := next(vectors))
    for intervention in interventions:
        yield (
            intervention.at_head(next(vectors), batch.context)
            if intervention.inner
            else intervention.on_cached(batch, unedited)
        )


class RowValues(NamedTuple):
    """The columns [conditions, rows, columns] of all `measures`, of the `log_odds` and of the `predictions`."""

    measures: Tensor
    log_odds: Tensor
    predictions: Tensor


class BatchScorer:
    """Measures a batch under the unedited model, which is condition 0, and then under each intervention."""

    def __init__(self, task: Task, answers: Answers | None, interventions: Sequence[Intervention]) -> None:
        self.task, self.answers, self.interventions = task, answers, interventions
        self.measures = [measure for measure in task.measures.values() if measure.of_means is None]
        # Measures that differ only in what they make of the sums share their columns.
        self.distinct = {measure.of_rows: measure for measure in self.measures}
        ends = list(accumulate((measure.columns for measure in self.distinct.values()), initial=0))
        spans = dict(zip(self.distinct, pairwise(ends), strict=True))
        self.columns = {measure.name: slice(*spans[measure.of_rows]) for measure in self.measures}
        self.widths = (
            ends[-1],
            answers.columns if answers else 0,
            task.prediction.columns if task.prediction else 1,
        )
        backbone, readout = task.backbone, task.backbone.readout
        # Erasing at the output head changes the linear scores by a low-rank term, which is cheaper than decoding again.
        self.shortcuts: dict[int, tuple[Projection, FrozenLinear]] = {}
        # A classifier has far fewer scores than its vectors are wide, so a swap there moves the scores themselves.
        self.on_scores: dict[int, Edit] = {}
        weight = readout.decoder.weight.detach().T.cpu().float() if readout.size < backbone.width_at(HEAD) else None
        for i, intervention in enumerate(interventions):
            if (edit := intervention.edits.get(HEAD)) is None or intervention.inner or intervention.decoder:
                continue
            if weight is not None and (moved := carried(edit, lambda moves: moves.cpu() @ weight)):
                self.on_scores[i] = moved
            elif isinstance(edit, Projection):
                rank = edit.eraser.rank
                if 0 < rank < 0.75 * backbone.width_at(HEAD) and rank * readout.size <= _LARGEST_SHORTCUT:
                    self.shortcuts[i] = edit, readout.shift(edit.directions(backbone.device))

    def zeros(self, batch: Batch) -> RowValues:
        shape, device = (len(self.interventions) + 1, len(batch.places)), batch.places.device
        measures, log_odds, predictions = (torch.zeros(*shape, width, device=device) for width in self.widths)
        return RowValues(measures, log_odds, predictions.double())

    def __call__(self, batch: Batch) -> RowValues:
        task, readout, device, values = self.task, self.task.backbone.readout, batch.places.device, self.zeros(batch)
        if batch.empty:
            return values
        spared = self.shortcuts.keys() | self.on_scores.keys()
        without_shortcuts = [NO_INTERVENTION if i in spared else x for i, x in enumerate(self.interventions)]
        edited = head_vectors(task.backbone, batch, without_shortcuts)
        first = next(edited)
        # Each group decodes the unedited vectors again, which is cheaper than keeping every condition's.
        for group in in_groups(enumerate(chain([first], edited)), lambda x: x[1].numel(), _MOST_KEPT[device.type]):
            quick = [
                (i, self.shortcuts[i - 1][0].coordinates(vectors) * batch.context.edited[:, None])
                for i, vectors in group
                if i - 1 in self.shortcuts
            ]
            for rows in row_chunks(len(batch.places), readout.size, device):
                unedited = readout(first[rows])
                self._measure(values, batch, rows, unedited, [x for x in group if x[0] - 1 not in self.shortcuts])
                # A shortcut has no large weights to read, so on a CPU it is quickest on rows that stay in the cache.
                narrow = readout.size * (_SHORTCUT_PARTS if device.type == "cpu" else 1)
                for part in row_chunks(len(unedited.linear), narrow, device) if quick else ():
                    within = range(len(batch.places))[rows][part]
                    self._measure(values, batch, slice(within.start, within.stop), unedited[part], quick)
        return values

    def _measure(
        self, values: RowValues, batch: Batch, rows: slice, unedited: Outputs, conditions: Sequence[tuple[int, Tensor]]
    ) -> None:
        """Fill in some `rows` of some conditions, given each one's number and its vectors for the whole batch.

        A shortcut is given its eraser's coordinates in place of the vectors.
        """
        task, context = self.task, batch.context[rows]
        targets = task.resolve(batch.targets[rows], lambda: unedited)
        for i, vectors in conditions:
            outputs = self._outputs(i - 1, vectors[rows], context, unedited) if i else unedited
            scored = outputs, unedited, targets
            values.measures[i, rows] = torch.cat([x.at_rows(*scored).float() for x in self.distinct.values()], 1)
            if self.answers:
                values.log_odds[i, rows] = self.answers.log_odds.at_rows(*scored)
            if task.prediction:
                values.predictions[i, rows] = task.prediction.at_rows(*scored)

    def _outputs(self, i: int, vectors: Tensor, context: Context, unedited: Outputs) -> Outputs:
        readout = self.task.backbone.readout
        if i in self.on_scores:
            return readout.of_scores(lambda: apply_edit(self.on_scores[i], unedited.linear, context))
        if i not in self.shortcuts:
            return self.interventions[i].outputs(readout, vectors, context)
        return readout.of_scores(lambda: self.shortcuts[i][1].plus(vectors, unedited.linear))
