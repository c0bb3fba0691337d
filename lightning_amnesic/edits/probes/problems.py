"""How each kind of concept is probed and scored: classes by accuracy and log loss, a number by squared error."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.edits.concepts import Classes, Concept, Number
from lightning_amnesic.edits.moments import Moments
from lightning_amnesic.edits.probes.linear import Probe, discriminant, logistic, regression
from lightning_amnesic.edits.rows import Chunk, Rows
from lightning_amnesic.stored.results import ProbeMeasure, ProbeScore

TALLY_SIZE = 4

CONFIDENCES = (0.0, 0.03, 0.06, 0.12, 0.25, 0.35, 0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0)
_MLP: dict[str, Any] = {"hidden_layer_sizes": (256,), "alpha": 0.01, "max_iter": 20}


class Guess(NamedTuple):
    """The `constant` predictor's output, and what a probe has `added` to it; both [n, columns]."""

    constant: Tensor
    added: Tensor


class ProbeProblem(ABC):
    """`measure` names `figure` where that is not accuracy, and `quick_probe` names what `from_moments` gives."""

    measure: ClassVar[ProbeMeasure]
    quick_probe: ClassVar[str]

    def __init__(self, concept: Concept) -> None:
        self.concept = concept

    @abstractmethod
    def fit(self, rows: Rows) -> Probe:
        """A converged linear probe."""

    @abstractmethod
    def from_moments(self, moments: Moments) -> Probe:
        """A linear probe for vectors that are never stored."""

    @abstractmethod
    def tally(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Float64 sums [TALLY_SIZE] over rows, which chunks and ranks can add up. The first counts the rows."""

    @abstractmethod
    def figure(self, tally: Tensor) -> float:
        """How well a probe did, where 1 is perfect."""

    @abstractmethod
    def baseline(self, rows: Rows) -> float:
        """The best constant's figure."""

    @abstractmethod
    def guess(self, probe: Probe, trained_on: Moments, vectors: Tensor) -> Guess: ...

    @abstractmethod
    def mlp_guess(self, train: Chunk, vectors: Tensor, seed: int) -> Guess: ...

    @abstractmethod
    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """Each row's loss [n]."""

    @abstractmethod
    def _score(self, guess: Guess, labels: Tensor, loss: float) -> ProbeScore: ...

    def figure_on(self, probe: Probe, rows: Rows) -> float:
        tally = torch.zeros(TALLY_SIZE, dtype=torch.float64, device=rows.ranks.device)
        for vectors, labels, _ in rows:
            tally += self.tally(probe.scores(vectors), labels)
        return self.figure(rows.ranks.total(tally))

    def score(self, guess: Guess, labels: Tensor) -> ProbeScore:
        guess = self.tempered(guess, labels)
        return self._score(guess, labels, self._loss(guess.constant + guess.added, labels))

    def _loss(self, output: Tensor, labels: Tensor) -> float:
        return float(self.losses(output, labels).mean())

    def tempered(self, guess: Guess, labels: Tensor) -> Guess:
        """The guess with what the probe added scaled by the one factor that suits it best.

        An overconfident probe can lose to a constant and still read the property. The factor lets it show that.
        """
        losses = [self._loss(guess.constant + factor * guess.added, labels) for factor in CONFIDENCES]
        return Guess(guess.constant, CONFIDENCES[int(np.argmin(losses))] * guess.added)


def _trained(mlp: Any, vectors: Tensor, targets: Tensor) -> Any:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(StandardScaler(), mlp).fit(vectors.numpy(), targets.numpy())


def log_priors(counts: Tensor) -> Tensor:
    """Smoothed, so that a label first met in the held-out tokens has a finite loss."""
    return ((counts + 0.5) / (counts + 0.5).sum()).log()


class Classification(ProbeProblem):
    measure, quick_probe = None, "linear discriminant"

    def fit(self, rows: Rows) -> Probe:
        return logistic(rows)

    def from_moments(self, moments: Moments) -> Probe:
        return discriminant(moments)

    def tally(self, scores: Tensor, labels: Tensor) -> Tensor:
        tally = scores.new_zeros(TALLY_SIZE, dtype=torch.float64)
        tally[0], tally[1] = len(labels), (scores.argmax(1) == labels).sum()
        return tally

    def figure(self, tally: Tensor) -> float:
        return float(tally[1] / tally[0])

    def baseline(self, rows: Rows) -> float:
        counts = torch.zeros(self.concept.columns, dtype=torch.long, device=rows.ranks.device)
        for chunk in rows:
            counts += torch.bincount(chunk.labels, minlength=len(counts))
        counts = rows.ranks.total(counts)
        return int(counts.max()) / int(counts.sum())

    def guess(self, probe: Probe, trained_on: Moments, vectors: Tensor) -> Guess:
        counts, logs = trained_on.counts.cpu(), probe.scores(vectors).log_softmax(1)
        added = torch.where(counts > 0, logs - (counts / counts.sum()).log(), 0)
        return Guess(log_priors(counts).expand(len(vectors), -1), added)

    def mlp_guess(self, train: Chunk, vectors: Tensor, seed: int) -> Guess:
        from sklearn.neural_network import MLPClassifier

        counts = torch.bincount(train.labels, minlength=self.concept.columns).double()
        priors = log_priors(counts).expand(len(vectors), -1)
        mlp = _trained(MLPClassifier(**_MLP, random_state=seed), train.vectors, train.labels)
        logs = torch.from_numpy(mlp.predict_proba(vectors.numpy())).double().clamp(min=1e-12).log()
        added = torch.zeros_like(priors)
        added[:, counts > 0] = logs - priors[:, counts > 0]
        return Guess(priors, added)

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(output, labels, reduction="none")

    def _score(self, guess: Guess, labels: Tensor, loss: float) -> ProbeScore:
        # Balanced accuracy weighs classes alike, so its predictions leave the priors out.
        counts = torch.bincount(labels)
        hits = torch.bincount(labels, (guess.added + 1e-6 * guess.constant).argmax(1).eq(labels).double())
        return ProbeScore(
            accuracy=float((guess.constant + guess.added).argmax(1).eq(labels).double().mean()),
            balanced_accuracy=float((hits / counts)[counts > 0].mean()),
            loss=loss,
        )


class LeastSquares(ProbeProblem):
    measure, quick_probe = "explained variance", "ridge regression"

    def fit(self, rows: Rows) -> Probe:
        return regression(rows.moments)

    def from_moments(self, moments: Moments) -> Probe:
        return regression(moments)

    def tally(self, scores: Tensor, labels: Tensor) -> Tensor:
        z = self.concept.design(labels)
        return torch.cat([torch.ones_like(z), z, z.square(), (scores - z).square()], 1).sum(0)

    def figure(self, tally: Tensor) -> float:
        _, mean, square, error = (tally / tally[0]).tolist()
        return _explained(error, square - mean**2)

    def baseline(self, rows: Rows) -> float:
        return 0.0

    def guess(self, probe: Probe, trained_on: Moments, vectors: Tensor) -> Guess:
        mean = trained_on.priors.cpu().expand(len(vectors), -1)
        return Guess(mean, probe.scores(vectors) - mean)

    def mlp_guess(self, train: Chunk, vectors: Tensor, seed: int) -> Guess:
        from sklearn.neural_network import MLPRegressor

        z = self.concept.design(train.labels)
        mean = z.mean(0).expand(len(vectors), -1)
        mlp = _trained(MLPRegressor(**_MLP, random_state=seed), train.vectors, z[:, 0].float())
        return Guess(mean, torch.from_numpy(mlp.predict(vectors.numpy()))[:, None] - mean)

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return (output - self.concept.design(labels))[:, 0].square()

    def _score(self, guess: Guess, labels: Tensor, loss: float) -> ProbeScore:
        return ProbeScore(explained_variance=_explained(loss, self._loss(guess.constant, labels)), loss=loss)


def _explained(error: float, variance: float) -> float:
    return 1 - error / variance if variance > 1e-12 else 0.0


_PROBINGS: dict[type, type[ProbeProblem]] = {Classes: Classification, Number: LeastSquares}


def problem_of(concept: Concept) -> ProbeProblem:
    return _PROBINGS[type(concept)](concept)
