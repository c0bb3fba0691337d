"""Iterative nullspace projection (Ravfogel et al. 2020): train a probe, remove its directions, and repeat."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Protocol

import torch
from pydantic import BaseModel
from torch import Tensor

from lightning_amnesic.erasure.eraser import orthonormal
from lightning_amnesic.erasure.probes import Probe
from lightning_amnesic.erasure.probing import probing_of
from lightning_amnesic.erasure.rows import Rows

Stop = Literal["majority", "no rank left", "stall", "cap", "fixed rounds"]

# INLP has stalled when this many rounds in a row bring the probe no lower.
_PATIENCE = 20


class Probes(Protocol):
    def fit(self) -> Probe: ...
    def remove(self, directions: Tensor) -> None: ...


class Round(BaseModel):
    """A probe's dev accuracy, and the number of directions that are gone once its own are."""

    accuracy: float
    directions: int
    converged: bool = True


def inlp(
    probes: Probes,
    dev: Rows,
    good_enough: float,
    max_rounds: int,
    *,
    fixed: bool = False,
    progress: Callable[[list[Round]], None] = lambda _: None,
) -> tuple[Tensor, list[Round], Stop]:
    """An orthonormal float64 basis [width, rank] to remove, the rounds that found it, and why they ended.

    The last round is the first whose accuracy is `good_enough` or lower. With `fixed`, all `max_rounds` are run.
    """
    basis = torch.zeros(dev.width, 0, dtype=torch.float64, device=dev.ranks.device)
    rounds: list[Round] = []
    while True:
        probe = probes.fit()
        # Projecting the weights scores the unprojected dev vectors as if they had been projected.
        weights = dev.ranks.share(probe.weights - (probe.weights @ basis) @ basis.T)
        directions = orthonormal(weights.T, basis)[:, : dev.width - basis.shape[1]]
        basis = torch.cat([basis, directions], 1)
        accuracy = probing_of(dev.concept).figure_on(replace(probe, weights=weights), dev)
        rounds.append(Round(accuracy=accuracy, directions=basis.shape[1], converged=probe.converged))
        progress(rounds)

        lowest = min(range(len(rounds)), key=lambda i: rounds[i].accuracy)
        if not fixed and accuracy <= good_enough:
            return basis, rounds, "majority"
        if basis.shape[1] == dev.width:
            return basis, rounds, "no rank left"
        if len(rounds) == max_rounds:
            return basis, rounds, "fixed rounds" if fixed else "cap"
        if not directions.shape[1] or (not fixed and len(rounds) - lowest > _PATIENCE):
            return basis, rounds, "stall"
        probes.remove(directions)
