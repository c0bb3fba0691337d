"""Iterative nullspace projection (Ravfogel et al. 2020): train a probe, remove its directions, and repeat."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Protocol

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.edits.eraser import orthonormal
from lightning_amnesic.edits.moments import Moments
from lightning_amnesic.edits.probes.linear import Probe
from lightning_amnesic.edits.probes.problems import CALIBRATION_FACTORS, log_priors, problem_of
from lightning_amnesic.edits.rows import Rows

Stop = Literal["majority", "loss", "no rank left", "stall", "cap", "fixed rounds"]

# INLP has stalled when this many rounds in a row bring the probe no lower.
_PATIENCE = 20
# If the first probe saves less than this share of the loss, the tolerance shrinks in proportion, because the audit's
# limit is relative to the first probe's advantage.
_WELL_ENCODED = 0.4
# A linear model of a probability can go below zero. It is kept above this share of the class's prior.
_LEAST_RATIO = 0.02


class ProbeTrainer(Protocol):
    """Trains one probe after another, each in the nullspace of all the directions removed so far."""

    def fit(self) -> Probe: ...
    def remove(self, directions: Tensor) -> None: ...


class Round(BaseModel):
    """One round of INLP: its probe's dev accuracy, and the number of directions removed by its end.

    If INLP stops on the loss, `saved` is the share of the constant predictor's loss that the probe saves.
    """

    accuracy: float
    directions: int
    converged: bool = True
    saved: float | None = None

    @property
    def watched(self) -> float:
        """The score that the stopping rule follows."""
        return self.accuracy if self.saved is None else self.saved


def goal(rounds: list[Round], majority: float, tolerance: float) -> float:
    """The value of `Round.watched` that INLP must get down to."""
    first_saved = rounds[0].saved
    return majority + tolerance if first_saved is None else tolerance * min(1, first_saved / _WELL_ENCODED)


def has_reached_goal(rounds: list[Round], majority: float, tolerance: float) -> bool:
    """Whether the last probe is no better than the constant predictor: in accuracy, and in loss if it is measured."""
    return rounds[-1].accuracy <= majority + tolerance and rounds[-1].watched <= goal(rounds, majority, tolerance)


def loss_saved(weights: Tensor, train: Moments, dev: Rows) -> float:
    """The share of the constant predictor's log loss on `dev` that scores with `weights` [classes, width] save.

    A margin has no scale, so each class's score is first regressed on that class, from the training moments.
    """
    scaled_variance = (weights @ train.covariance * weights).sum(1) * train.priors
    slopes = torch.where(scaled_variance > 0, (weights * train.cross.T).sum(1) / scaled_variance, 0)[:, None] * weights
    relative_gain, priors = Probe(slopes, -slopes @ train.mean), log_priors(train.counts)
    losses = priors.new_zeros(len(CALIBRATION_FACTORS))
    for vectors, labels, _ in dev:
        gains = relative_gain.scores(vectors)
        for i, factor in enumerate(CALIBRATION_FACTORS):
            log_scores = priors + (1 + factor * gains).clamp_(min=_LEAST_RATIO).log_()
            losses[i] += functional.cross_entropy(log_scores, labels, reduction="sum")
    losses = dev.ranks.total(losses)
    return float(1 - losses.min() / losses[0].clamp(min=1e-12))


def inlp(
    trainer: ProbeTrainer,
    dev: Rows,
    is_done: Callable[[list[Round]], bool],
    max_rounds: int,
    *,
    train_moments: Moments | None = None,
    fixed: bool = False,
    progress: Callable[[list[Round]], None] = lambda _: None,
) -> tuple[Tensor, list[Round], Stop]:
    """An orthonormal float64 basis [width, rank] to remove, the rounds that found it, and why they ended.

    With `train_moments`, each round also measures the loss that its probe saves. With `fixed`, all `max_rounds` run.
    """
    basis = torch.zeros(dev.width, 0, dtype=torch.float64, device=dev.ranks.device)
    rounds: list[Round] = []
    while True:
        probe = trainer.fit()
        # Projecting the weights scores the unprojected dev vectors as if they had been projected.
        weights = dev.ranks.share(probe.weights - (probe.weights @ basis) @ basis.T)
        directions = orthonormal(weights.T, basis)[:, : dev.width - basis.shape[1]]
        basis = torch.cat([basis, directions], 1)
        accuracy = problem_of(dev.concept).figure_on(replace(probe, weights=weights), dev)
        saved = None if train_moments is None else loss_saved(weights, train_moments, dev)
        rounds.append(Round(accuracy=accuracy, directions=basis.shape[1], converged=probe.converged, saved=saved))
        progress(rounds)

        best_round = min(range(len(rounds)), key=lambda i: rounds[i].watched)
        if not fixed and is_done(rounds):
            return basis, rounds, "majority" if train_moments is None else "loss"
        if basis.shape[1] == dev.width:
            return basis, rounds, "no rank left"
        if len(rounds) == max_rounds:
            return basis, rounds, "fixed rounds" if fixed else "cap"
        if not directions.shape[1] or (not fixed and len(rounds) - best_round > _PATIENCE):
            return basis, rounds, "stall"
        trainer.remove(directions)
