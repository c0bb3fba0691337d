"""Running a batch under several interventions that share one unerased pass."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.encoding.passes import Edit, States
from lightning_amnesic.encoding.windows import AGREEMENT
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.kernels import FrozenLinear, argmax, product, row_chunks
from lightning_amnesic.modules.batches import Batch
from lightning_amnesic.modules.layers import FrozenProjection
from lightning_amnesic.results import Site

# The most numbers spent on one eraser's effect on the logits.
_LARGEST_SHORTCUT = 2**25


@dataclass
class Intervention:
    """Edits by site, and what turns `head` vectors and labels into logits if the model's decoder does not."""

    edits: Mapping[Site, Edit] = field(default_factory=dict)
    decoder: Callable[[Tensor, Tensor], Tensor] | None = None

    @classmethod
    def erasing(cls, erasers: Mapping[Site, Eraser], device: torch.device) -> "Intervention":
        return cls({site: FrozenProjection(eraser).to(device) for site, eraser in erasers.items()})

    @property
    def inner(self) -> dict[int, Edit]:
        return {site: edit for site, edit in self.edits.items() if site != "head"}


def resolved(targets: Tensor, unerased_logits: Tensor) -> Tensor:
    """The targets, with the unerased model's prediction where there is no gold label."""
    return torch.where(targets == AGREEMENT, argmax(unerased_logits), targets)


def head_vectors(backbone: Backbone, batch: Batch, interventions: Sequence[Intervention]) -> list[Tensor]:
    """Float32 vectors [n, width] that enter the decoder: unerased first, then under each intervention."""
    states: States = {}
    if batch.passes is None:
        assert batch.vectors is not None
        unerased = batch.vectors.float()
    else:
        unerased = backbone(batch.passes, record=states)["head"][batch.rows].float()
    found = [unerased]
    for intervention in interventions:
        vectors = unerased
        if intervention.inner:
            assert batch.passes is not None, "cached head vectors cannot be erased at an inner layer"
            vectors = backbone(batch.passes, edits=intervention.inner, resume=states)["head"][batch.rows].float()
        found.append(intervention.edits["head"](vectors, batch.labels) if "head" in intervention.edits else vectors)
    return found


def logit_shift(backbone: Backbone, write: Tensor) -> FrozenLinear:
    """Maps coordinates [n, rank] along the columns of `write` [width, rank] to their removal's effect on the logits."""
    return FrozenLinear(-product(backbone.decoder.weight, write.T.contiguous()))


class Comparison:
    """Scores interventions against the unerased model, which is condition 0."""

    def __init__(self, backbone: Backbone, interventions: Sequence[Intervention]) -> None:
        self.backbone, self.interventions = backbone, interventions
        # Erasing at the head changes the logits by a low-rank term, which is cheaper than decoding again.
        self.shortcuts: dict[int, tuple[FrozenProjection, FrozenLinear]] = {}
        for i, intervention in enumerate(interventions):
            edit = intervention.edits.get("head")
            if isinstance(edit, FrozenProjection) and not intervention.inner and intervention.decoder is None:
                rank = edit.eraser.rank
                if 0 < rank < 0.75 * backbone.width and rank * backbone.decoder.out_features <= _LARGEST_SHORTCUT:
                    self.shortcuts[i] = edit, logit_shift(backbone, edit.write)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Correctness, KL(unerased || condition) and the target's log-likelihood [conditions, n, 3]; predictions."""
        conditions, device = len(self.interventions) + 1, batch.places.device
        measures = torch.zeros(conditions, len(batch.places), 3, device=device)
        predictions = torch.zeros(conditions, len(batch.places), dtype=torch.long, device=device)
        if batch.empty:
            return measures, predictions
        plain = [Intervention() if i in self.shortcuts else each for i, each in enumerate(self.interventions)]
        unerased, *others = head_vectors(self.backbone, batch, plain)
        for rows in row_chunks(len(unerased), self.backbone.decoder.out_features, self.backbone.device):
            reference = self.backbone.logits(unerased[rows])
            targets = resolved(batch.targets[rows], reference)
            reference_logs = reference.log_softmax(1)
            weights = reference_logs.exp()
            for i in range(conditions):
                logits = self._logits(i - 1, others[i - 1][rows], batch.labels[rows], reference) if i else reference
                predictions[i, rows] = argmax(logits)
                logs = logits.log_softmax(1)
                measures[i, rows, 0] = (predictions[i, rows] == targets).float()
                measures[i, rows, 2] = logs.gather(1, targets[:, None])[:, 0]
                measures[i, rows, 1] = -logs.sub_(reference_logs).mul_(weights).sum(1)
        return measures, predictions

    def _logits(self, i: int, vectors: Tensor, labels: Tensor, reference: Tensor) -> Tensor:
        if i in self.shortcuts:
            projection, shift = self.shortcuts[i]
            return shift.plus(projection.coordinates(vectors), reference)
        decoder = self.interventions[i].decoder
        return self.backbone.logits(vectors) if decoder is None else decoder(vectors, labels)
