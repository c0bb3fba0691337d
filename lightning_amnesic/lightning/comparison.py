"""Running a batch under several interventions that share one unerased pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import torch
from torch import Tensor

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.lightning.batches import Batch
from lightning_amnesic.lightning.heads import ConcatHead, FrozenProjection
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.kernels import FrozenLinear, row_chunks
from lightning_amnesic.models.engines.passes import Edit, apply_edit
from lightning_amnesic.models.readout import Outputs, Readout
from lightning_amnesic.models.splits import in_groups
from lightning_amnesic.stored.results import Site
from lightning_amnesic.tasks.task import Task

# The most numbers spent on one eraser's effect on the logits.
_LARGEST_SHORTCUT = 2**25
# About the most numbers in the conditions' vectors that are held at once.
_HELD = {"cpu": 2**25, "cuda": 2**28}


@dataclass(frozen=True)
class Intervention:
    """Edits by site, and what turns `head` vectors and labels into scores if the model's decoder does not."""

    edits: Mapping[Site, Edit] = field(default_factory=dict)
    decoder: Edit | None = None

    @classmethod
    def erasing(cls, erasers: Mapping[Site, Eraser]) -> "Intervention":
        return cls({site: FrozenProjection(eraser) for site, eraser in erasers.items()})

    @classmethod
    def restoring(cls, site: Site, projection: FrozenProjection, head: ConcatHead) -> "Intervention":
        """Erasure, and then the head that gives the label back."""
        if head.kind == "wide":
            return cls({site: projection}, head)
        return cls({site: lambda vectors, labels: head(projection(vectors), labels)})

    @property
    def inner(self) -> dict[int, Edit]:
        return {site: edit for site, edit in self.edits.items() if site != "head"}

    @property
    def erasers(self) -> dict[Site, Eraser]:
        """Its erasers by site, if it does nothing but erase."""
        found = {site: edit.eraser for site, edit in self.edits.items() if isinstance(edit, FrozenProjection)}
        return found if len(found) == len(self.edits) and self.decoder is None else {}

    def at_head(self, vectors: Tensor, batch: Batch) -> Tensor:
        return apply_edit(self.edits["head"], vectors, batch.edited, batch.labels) if "head" in self.edits else vectors

    def outputs(self, readout: Readout, vectors: Tensor, labels: Tensor) -> Outputs:
        decoder = self.decoder
        return readout(vectors) if decoder is None else readout.of_scores(lambda: decoder(vectors, labels))


NO_INTERVENTION = Intervention()


def head_vectors(backbone: Backbone, batch: Batch, interventions: Sequence[Intervention]) -> Iterator[Tensor]:
    """Float32 vectors [n, width] that enter the decoder: unerased first, then under each intervention."""
    conditions = [each.inner for each in interventions if each.inner]
    if batch.passes is None:
        assert batch.vectors is not None
        assert not conditions, "cached head vectors cannot be erased at an inner layer"
        found = iter([batch.vectors.float()])
    else:
        found = (each[batch.rows].float() for each in backbone.heads(batch.passes, conditions, batch.size))
    yield (unerased := next(found))
    for intervention in interventions:
        yield intervention.at_head(next(found) if intervention.inner else unerased, batch)


class Comparison:
    """Measures interventions against the unerased model, which is condition 0."""

    def __init__(self, task: Task, interventions: Sequence[Intervention]) -> None:
        self.task, self.backbone, self.interventions = task, task.backbone, interventions
        backbone, readout = task.backbone, task.backbone.readout
        width = backbone.width_at("head")
        self.answers = task.log_odds(readout(torch.zeros(1, width, device=backbone.device))).shape[1]
        # Erasing at the head changes the linear scores by a low-rank term, which is cheaper than decoding again.
        self.shortcuts: dict[int, tuple[FrozenProjection, FrozenLinear]] = {}
        for i, intervention in enumerate(interventions):
            edit = intervention.edits.get("head")
            if isinstance(edit, FrozenProjection) and not intervention.inner and intervention.decoder is None:
                rank = edit.eraser.rank
                if 0 < rank < 0.75 * width and rank * readout.size <= _LARGEST_SHORTCUT:
                    self.shortcuts[i] = edit, readout.shift(edit.directions(backbone.device))

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The task's measures and then its log-odds [conditions, n, columns], and the predictions [conditions, n]."""
        task, readout, device = self.task, self.backbone.readout, batch.places.device
        shape = len(self.interventions) + 1, len(batch.places)
        measures = torch.zeros(*shape, len(task.measures) + self.answers, device=device)
        predictions = torch.zeros(shape, dtype=torch.long, device=device)
        if batch.empty:
            return measures, predictions
        plain = [NO_INTERVENTION if i in self.shortcuts else each for i, each in enumerate(self.interventions)]
        found = head_vectors(self.backbone, batch, plain)
        first = next(found)
        # Each group decodes the unerased vectors again, which is cheaper than holding every condition's.
        for group in in_groups(enumerate(chain([first], found)), lambda each: each[1].numel(), _HELD[device.type]):
            for rows in row_chunks(len(batch.places), readout.size, device):
                unerased = readout(first[rows])
                targets = task.resolved(batch.targets[rows], lambda: unerased)  # noqa: B023 - called at once
                for i, vectors in group:
                    outputs = self._outputs(i - 1, vectors[rows], batch, rows, unerased) if i else unerased
                    measures[i, rows] = self._measured(outputs, unerased, targets)
                    predictions[i, rows] = task.predictions(outputs)
        return measures, predictions

    def _measured(self, outputs: Outputs, unerased: Outputs, targets: Tensor) -> Tensor:
        found = {"changed": self.task.changed(outputs, unerased), **self.task.measure(outputs, unerased, targets)}
        columns = [found[measure.name].float()[:, None] for measure in self.task.measures]
        return torch.cat([*columns, self.task.log_odds(outputs)], 1)

    def _outputs(self, i: int, vectors: Tensor, batch: Batch, rows: slice, unerased: Outputs) -> Outputs:
        readout = self.backbone.readout
        if i not in self.shortcuts:
            return self.interventions[i].outputs(readout, vectors, batch.labels[rows])
        projection, shift = self.shortcuts[i]
        coordinates = projection.coordinates(vectors) * batch.edited[rows, None]
        return readout.of_scores(lambda: shift.plus(coordinates, unerased.linear))
