"""Can later layers rebuild an erased property? Probes for every pair of layers, from states that are never stored."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.moments import MomentSums
from lightning_amnesic.edits.probes.linear import Probe
from lightning_amnesic.edits.probes.problems import TALLY_SIZE, problem_of
from lightning_amnesic.edits.projection import Projection
from lightning_amnesic.lightning.batches import Batch
from lightning_amnesic.lightning.context import ranks_of
from lightning_amnesic.lightning.evaluation import OnBackbone
from lightning_amnesic.lightning.metrics import Totals
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.sites import Site

Pair = tuple[Site | None, Site]
"""The layer erased at, or None, and the layer probed."""

# Masked batches have few rows, and a scatter matrix costs almost as much for few as for many.
_ROWS_AT_ONCE = 512
# The bytes that one pass's probes may take. All pairs of 32 layers of 4,096 would take 80 GB.
_MOST_BYTES = 10**9


def in_groups(layers: Sequence[Site], width: int) -> list[list[Pair]]:
    """Every pair, in groups whose sums fit in the bound. Each group costs its own passes through the model."""
    pairs: list[Pair] = [(i, j) for i in (None, *layers) for j in layers if i is None or j >= i]
    size = max(1, _MOST_BYTES // (8 * width * width + 4 * width * _ROWS_AT_ONCE))
    return [pairs[start : start + size] for start in range(0, len(pairs), size)]


class RecoveryModule(OnBackbone):
    """`validate` fits the probes on its data, and `test` leaves their `figures` on its own."""

    def __init__(
        self, backbone: Backbone, erasers: Mapping[Site, Eraser], concept: Concept, pairs: Sequence[Pair]
    ) -> None:
        super().__init__()
        self.backbone, self.concept, self.pairs = backbone, concept, pairs
        self.problem = problem_of(concept)
        self.projections = {layer: Projection(erasers[layer]) for layer, _ in pairs if layer is not None}
        self.probes: list[Probe] = []
        self.figures: dict[Pair, float] = {}

    def _vectors(self, batch: Batch) -> Iterator[Tensor]:
        """Vectors [n, width] for each of `pairs`. Each erased pass resumes from the unerased one's states."""
        assert batch.passes is not None
        sites = {site for pair in self.pairs for site in pair if site is not None}
        conditions = [{site: projection} for site, projection in self.projections.items()]
        passes = self.backbone.compare(batch.passes, sites, conditions, batch.size)
        for erased, vectors in zip([None, *self.projections], passes, strict=True):
            yield from (vectors[probed][batch.rows] for site, probed in self.pairs if site == erased)

    def on_validation_epoch_start(self) -> None:
        self.sums = [MomentSums(self.backbone.width, self.concept, self.device, rough=True) for _ in self.pairs]
        # One buffer, since hundreds of small tensors kept between passes would fragment the heap by gigabytes.
        self.waiting = torch.empty(len(self.pairs), _ROWS_AT_ONCE, self.backbone.width, device=self.device)
        self.waiting_labels = torch.from_numpy(self.concept.encode([])).to(self.device)
        self.seen = Totals(self.trainer.val_dataloaders.split).to(self.device)  # type: ignore[union-attr]

    def validation_step(self, batch: Batch, _index: int) -> None:
        self.seen.update(len(batch.places))
        if batch.empty:
            return
        rows = len(batch.context.labels)
        with self.full_precision():
            if len(self.waiting_labels) + rows > _ROWS_AT_ONCE:
                self._add_waiting()
            start = len(self.waiting_labels)
            for sums, waiting, vectors in zip(self.sums, self.waiting, self._vectors(batch), strict=True):
                if rows > _ROWS_AT_ONCE:
                    sums.add(vectors, batch.context.labels)
                else:
                    waiting[start : start + rows] = vectors
        if rows <= _ROWS_AT_ONCE:
            self.waiting_labels = torch.cat([self.waiting_labels, batch.context.labels])

    def _add_waiting(self) -> None:
        for sums, waiting in zip(self.sums, self.waiting, strict=True):
            sums.add(waiting[: len(self.waiting_labels)], self.waiting_labels)
        self.waiting_labels = self.waiting_labels[:0]

    def on_validation_epoch_end(self) -> None:
        self.seen.compute()
        self._add_waiting()
        self.probes = [self.problem.from_moments(sums.over(ranks_of(self.trainer))) for sums in self.sums]
        del self.sums, self.waiting

    def on_test_epoch_start(self) -> None:
        self.tallies = Totals(self.tested, len(self.pairs), TALLY_SIZE).to(self.device)

    def test_step(self, batch: Batch, _index: int) -> None:
        self.tallies.update(len(batch.places))
        if not batch.empty:
            with self.full_precision():
                pairs = zip(self.probes, self._vectors(batch), strict=True)
                self.tallies.update(
                    0, torch.stack([self.problem.tally(p.scores(x), batch.context.labels) for p, x in pairs])
                )

    def on_test_epoch_end(self) -> None:
        figures = map(self.problem.figure, torch.from_numpy(self.tallies.compute()))
        self.figures = dict(zip(self.pairs, figures, strict=True))
