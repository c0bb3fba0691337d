"""Linear probes in torch. They sum their statistics over ranks, so no rank needs all the vectors."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_amnesic.edits.moments import Moments
from lightning_amnesic.edits.probes.lbfgs import minimise
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.models.engines.kernels import product

# A solver stops when its next step would gain less than this share of its loss.
_TOLERANCE = 1e-4
_MAX_STEPS = 500
# The logistic probe's prior: scores with this standard deviation. It keeps separable classes' weights finite.
_PRIOR_SCORE_STD = 5.0


@dataclass(frozen=True)
class Probe:
    """Float64 `weights` [columns, width] and `bias` [columns]. A class with no examples has a bias of -inf."""

    weights: Tensor
    bias: Tensor
    converged: bool = True

    def scores(self, vectors: Tensor) -> Tensor:
        return product(vectors.float(), self.weights.to(vectors.device, torch.float32)) + self.bias.to(vectors.device)

    @classmethod
    def of(cls, weights: Tensor, bias: Tensor, classes: Tensor, count: int, converged: bool = True) -> "Probe":
        """From one row for each of `classes`, or from one row that scores the second of two against the first."""
        if len(weights) == 1 and len(classes) == 2:
            weights, bias = torch.cat([-weights, weights]), torch.cat([-bias, bias])
        all_weights, all_bias = weights.new_zeros(count, weights.shape[1]), bias.new_full((count,), -torch.inf)
        all_weights[classes], all_bias[classes] = weights, bias
        return cls(all_weights, all_bias, converged)


def _loss_and_gradient(
    rows: Rows, parameters: Tensor, mean: Tensor, loss: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """One pass over the data: the summed loss [k, 1] and its gradient for `parameters` [k, width + 1].

    The last parameter is the score at the `mean`, which keeps it independent of the weights. `loss` maps scores
    [n, k] and labels to summed losses [k] and slopes [n, k]. Each chunk is multiplied twice while it is in cache.
    """
    weights = parameters[:, :-1].float().contiguous()
    bias = (parameters[:, -1] - parameters[:, :-1] @ mean).float()
    sums = parameters.new_zeros(len(parameters), parameters.shape[1] + 1)
    for vectors, labels, _ in rows:
        losses, slopes = loss(product(vectors, weights).add_(bias), labels)
        sums[:, :-2] += product(slopes.T.contiguous(), vectors.T)
        sums[:, -2] += slopes.sum(0)
        sums[:, -1] += losses
    sums = rows.ranks.total(sums)
    sums[:, :-2] -= sums[:, -2].outer(mean)
    return sums[:, -1:], sums[:, :-1]


class RidgeTrainer:
    """One-against-rest least squares, in the nullspace of the directions removed so far. It needs only moments."""

    def __init__(self, rows: Rows) -> None:
        self.moments = rows.moments
        self.classes = self.moments.counts.nonzero()[:, 0]
        self.scored = self.classes[1:] if len(self.classes) == 2 else self.classes
        # The summed loss is weighed against the total variance times the squared weights. With a weaker penalty a
        # small sample is separable in many ways, and each round magnifies the last one's rounding error tenfold.
        self.ridge = max(self.moments.ridge, float(self.moments.covariance.trace()) / self.moments.total)
        self.inverse = self.moments.inverse(self.ridge)

    def remove(self, directions: Tensor) -> None:
        """Confine later probes to the nullspace of `directions` [width, k], without touching the data."""
        solved = self.inverse @ directions
        inverse = self.inverse - solved @ torch.linalg.solve(directions.T @ solved, solved.T)
        self.inverse = (inverse + inverse.T) / 2

    def fit(self) -> Probe:
        return self._probe(self._least_squares())

    def _least_squares(self) -> Tensor:
        """Parameters [k, width + 1] for targets of -1 and 1."""
        weights = 2 * self.moments.cross[:, self.scored].T @ self.inverse
        return torch.cat([weights, 2 * self.moments.priors[self.scored, None] - 1], 1)

    def _probe(self, parameters: Tensor, converged: bool = True) -> Probe:
        weights = parameters[:, :-1]
        bias = parameters[:, -1] - weights @ self.moments.mean
        return Probe.of(weights, bias, self.classes, len(self.moments.counts), converged)


class SvmTrainer(RidgeTrainer):
    """One-against-rest squared hinge for all classes at once, begun at the ridge solution."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self.rows = rows.in_memory()

    def fit(self) -> Probe:
        moments = self.moments
        signs = torch.where(torch.arange(len(moments.counts)).to(self.scored)[:, None] == self.scored, 1.0, -1.0)

        def hinge(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            sign = signs.index_select(0, labels)
            shortfall = scores.mul_(sign).sub_(1).clamp_(max=0)
            return shortfall.square().sum(0), sign.mul_(shortfall)

        def objective(parameters: Tensor) -> tuple[Tensor, Tensor]:
            loss, gradient = _loss_and_gradient(self.rows, parameters, moments.mean, hinge)
            weights = torch.nn.functional.pad(parameters[:, :-1], (0, 1))
            penalty = self.ridge * weights.square().sum(1, keepdim=True)
            return loss / moments.total + penalty, 2 * (gradient / moments.total + self.ridge * weights)

        def precondition(gradient: Tensor) -> Tensor:
            # The inverse is zero on the removed directions, so no step leaves the nullspace.
            return torch.cat([gradient[:, :-1] @ self.inverse, gradient[:, -1:]], 1) / 2

        return self._probe(*minimise(objective, self._least_squares(), precondition, _TOLERANCE, _MAX_STEPS))


def logistic(rows: Rows) -> Probe:
    """A converged multinomial logistic probe.

    Its penalty is in whitened space, so that it can also read a direction of low variance.
    """
    moments, rows = rows.moments, rows.in_memory()
    classes = moments.counts.nonzero()[:, 0]
    priors = moments.priors[classes, None]
    index = torch.zeros_like(moments.counts, dtype=torch.long).index_copy(0, classes, classes.argsort())
    metric, inverse = moments.regularised(), moments.inverse()
    strength = rows.width / (_PRIOR_SCORE_STD**2 * moments.total)

    def cross_entropy(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        gold = index[labels, None]
        log_probabilities = scores.log_softmax(1)
        loss = -log_probabilities.gather(1, gold).sum() / len(classes)
        return loss, log_probabilities.exp_().scatter_add_(1, gold, log_probabilities.new_full(gold.shape, -1.0))

    def objective(flat: Tensor) -> tuple[Tensor, Tensor]:
        parameters = flat.view(len(classes), -1)
        loss, gradient = _loss_and_gradient(rows, parameters, moments.mean, cross_entropy)
        penalty_gradient = torch.nn.functional.pad(strength * parameters[:, :-1] @ metric, (0, 1))
        total = loss.sum() / moments.total + (penalty_gradient * parameters).sum() / 2
        return total.view(1, 1), (gradient / moments.total + penalty_gradient).view(1, -1)

    def precondition(flat: Tensor) -> Tensor:
        gradient = flat.view(len(classes), -1)
        return (torch.cat([gradient[:, :-1] @ inverse, gradient[:, -1:]], 1) / (priors + 10 * strength)).view(1, -1)

    start = torch.nn.functional.pad(priors.log(), (rows.width, 0)).view(1, -1)
    flat, converged = minimise(objective, start, precondition, _TOLERANCE / 10, _MAX_STEPS)
    weights, at_mean = flat.view(len(classes), -1).split([rows.width, 1], 1)
    return Probe.of(weights, at_mean[:, 0] - weights @ moments.mean, classes, rows.concept.columns, converged)


def discriminant(moments: Moments) -> Probe:
    """Linear discriminant analysis: a many-class probe from moments alone, for vectors that are never stored."""
    classes = moments.counts.nonzero()[:, 0]
    priors = moments.priors[classes]
    offsets = moments.cross[:, classes] / priors
    within = moments.regularised() - (offsets * priors) @ offsets.T
    weights = torch.linalg.solve(within, offsets)
    bias = priors.log() - (weights * (offsets / 2 + moments.mean[:, None])).sum(0)
    return Probe.of(weights.T, bias, classes, len(moments.counts))


def regression(moments: Moments) -> Probe:
    """Ridge regression on a number, with the penalty chosen by generalised cross-validation.

    No fixed penalty would do: a strong one misses directions of low variance, and a weak one overfits a small sample.
    """
    variances, axes = torch.linalg.eigh(moments.covariance)
    variances, cross = variances.clamp(min=0), axes.T @ moments.cross[:, 0]
    penalties = moments.ridge * torch.logspace(0, 8, 17).to(cross)[:, None]
    weights = cross / (variances + penalties)
    errors = moments.design_variance - 2 * weights @ cross + weights.square() @ variances
    degrees_of_freedom = moments.total - 1 - (variances / (variances + penalties)).sum(1)
    best = axes @ weights[torch.where(degrees_of_freedom > 1, errors / degrees_of_freedom.square(), torch.inf).argmin()]
    return Probe(best[None], moments.priors - best @ moments.mean)
