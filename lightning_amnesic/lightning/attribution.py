"""First-order estimates of many edits' effects, from one backward pass: the gradient at a site times its change."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.lightning.batches import Batch
from lightning_amnesic.lightning.evaluation import ConditionsModule
from lightning_amnesic.lightning.interventions import BatchScorer, RowValues
from lightning_amnesic.models.engines.kernels import row_chunks
from lightning_amnesic.models.engines.passes import Passes
from lightning_amnesic.models.hooks import Context, Edit
from lightning_amnesic.models.patching import patch
from lightning_amnesic.models.sites import Site
from lightning_amnesic.runtime.devices import to_device
from lightning_amnesic.stats.measures import LOG_LIKELIHOOD

_Rows = Mapping[int | None, Tensor]
"""For each slot of the counterfactuals, or for None, the scored rows [n] among some passes' outputs, or below 0."""


class FirstOrderScorer(BatchScorer):
    """Gives each intervention's estimated *change* in the log-odds or, where there are none, in the log-likelihood.

    Every other value is 0. An intervention has one inner site, and a pass's change is shared among its scored rows.
    """

    def __call__(self, batch: Batch) -> RowValues:
        values, backbone, device = self.zeros(batch), self.task.backbone, batch.places.device
        if self.answers and self.answers.log_odds.of_sums:  # these do not add up, so a change needs where it starts
            values.log_odds[:] = BatchScorer(self.task, self.answers, [])(batch).log_odds
        passes, rows, edits = self._asked(batch)
        if passes is None:
            return values
        count = len(passes.lengths)
        owners = to_device(np.repeat(np.arange(count), passes.lengths), device)
        passes = replace(passes, context=replace(passes.context, passes=owners))
        seen: dict[Site, tuple[Tensor, Context, Tensor]] = {}

        def watch(site: Site, vectors: Tensor, context: Context) -> Tensor:
            seen[site] = vectors.detach(), context, torch.zeros_like(vectors, requires_grad=True)
            return vectors + seen[site][2]

        def by_pass(numbers: Tensor | None, terms: Tensor) -> Tensor:
            assert numbers is not None
            return torch.zeros(count, device=device).index_put_(
                (numbers.to(device),), terms.float().to(device), accumulate=True
            )

        head = backbone.differentiable(passes, {site: partial(watch, site) for site, _ in edits})
        if not head.requires_grad:  # no position of this batch is edited
            return values
        passes_of = {slot: owners[passes.outputs[own.clamp(min=0)]] for slot, own in rows.items()}
        sizes = {slot: by_pass(own, rows[slot] >= 0).clamp(min=1) for slot, own in passes_of.items()}
        changes = values.log_odds if self.answers else values.measures[..., self.columns[LOG_LIKELIHOOD.name]]
        for column, at_head in enumerate(self._at_head(head.detach(), rows, batch.targets)):
            nudges = [nudge for *_, nudge in seen.values()]
            found = torch.autograd.grad(head, nudges, at_head, retain_graph=True, materialize_grads=True)
            gradients = dict(zip(seen, found, strict=True))
            for i, ((site, edit), intervention) in enumerate(zip(edits, self.interventions, strict=True), 1):
                if (slot := intervention.version) in rows:
                    vectors, context, _ = seen[site]
                    sums = by_pass(context.passes, ((edit(vectors, context) - vectors) * gradients[site]).sum(1))
                    changes[i, :, column] += (sums / sizes[slot])[passes_of[slot]] * (rows[slot] >= 0)
        return values

    def _asked(self, batch: Batch) -> tuple[Passes | None, _Rows, list[tuple[Site, Edit]]]:
        """The passes to differentiate, their scored rows, and each intervention's site and edit."""
        if (paired := batch.paired) is None:
            rows: _Rows = {} if batch.rows is None else {None: batch.rows}
            return batch.passes, rows, [each for x in self.interventions for each in x.edits.items()]
        sites, slots = [x.patch for x in self.interventions if x.patch], {x.version for x in self.interventions}
        states = self.task.backbone.run(paired.both, set(sites))
        rows = {slot: own - len(paired.both.outputs) for slot, own in paired.after_patch.items() if slot in slots}
        return paired.patched, rows, [(site, partial(patch, states[site])) for site in sites]

    def _at_head(self, head: Tensor, rows: _Rows, targets: Tensor) -> Iterator[Tensor]:
        """For each answer, the gradient of all scored rows' sum with respect to the output head's vectors."""
        task, readout = self.task, self.task.backbone.readout
        measure = self.answers.log_odds if self.answers else task.measures[LOG_LIKELIHOOD.name]
        for column in range(self.answers.columns if self.answers else 1):
            total = torch.zeros_like(head)
            for own, chunk in ((x, y) for x in rows.values() for y in row_chunks(len(x), readout.size, x.device)):
                with torch.enable_grad():
                    outputs = readout(vectors := head[own[chunk].clamp(min=0)].requires_grad_())
                    scores = measure.at_rows(outputs, outputs, task.resolve(targets[chunk], lambda: outputs))  # noqa: B023
                    objective = (scores[:, column] * (own[chunk] >= 0)).sum()
                (gradient,) = torch.autograd.grad(objective, vectors)
                total.index_put_((own[chunk].clamp(min=0),), gradient, accumulate=True)
            yield total


class FirstOrderModule(ConditionsModule):
    """Only its tallies' differences from vanilla's mean anything. It needs a Trainer that is not in inference mode."""

    scorer = FirstOrderScorer
