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

CALIBRATION_FACTORS = (0.0, 0.03, 0.06, 0.12, 0.25, 0.35, 0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0)
_MLP_OPTIONS: dict[str, Any] = {"hidden_layer_sizes": (256,), "alpha": 0.01, "max_iter": 20}


class Prediction(NamedTuple):
    """A probe's output as the sum of the `constant` predictor's and what the probe `added`; both [n, columns]."""

    constant: Tensor
    added: Tensor


class ProbeProblem(ABC):
    """How to train and score probes for one kind of concept.

    For reports, `measure` names what `figure` returns (None for accuracy), and `quick_probe` names the kind of probe
    that `from_moments` fits.
    """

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
        """A probe's accuracy or explained variance, from its summed `tally`."""

    @abstractmethod
    def baseline(self, rows: Rows) -> float:
        """The `figure` of the best constant predictor."""

    @abstractmethod
    def predict(self, probe: Probe, trained_on: Moments, vectors: Tensor) -> Prediction: ...

    @abstractmethod
    def predict_with_mlp(self, train: Chunk, vectors: Tensor, seed: int) -> Prediction: ...

    @abstractmethod
    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """Each row's loss [n]."""

    @abstractmethod
    def _score(self, prediction: Prediction, labels: Tensor, loss: float) -> ProbeScore: ...

    def figure_on(self, probe: Probe, rows: Rows) -> float:
        tally = torch.zeros(TALLY_SIZE, dtype=torch.float64, device=rows.ranks.device)
        for vectors, labels, _ in rows:
            tally += self.tally(probe.scores(vectors), labels)
        return self.figure(rows.ranks.total(tally))

    def score(self, prediction: Prediction, labels: Tensor) -> ProbeScore:
        prediction = self.calibrated(prediction, labels)
        return self._score(prediction, labels, self._loss(prediction.constant + prediction.added, labels))

    def _loss(self, output: Tensor, labels: Tensor) -> float:
        return float(self.losses(output, labels).mean())

    def calibrated(self, prediction: Prediction, labels: Tensor) -> Prediction:
        """The prediction with the probe's part scaled by the factor that gives the lowest loss.

        An overconfident probe can have a higher loss than a constant although it reads the property. Scaling shows that
        it does.
        """
        losses = [self._loss(prediction.constant + factor * prediction.added, labels) for factor in CALIBRATION_FACTORS]
        return Prediction(prediction.constant, CALIBRATION_FACTORS[int(np.argmin(losses))] * prediction.added)


def _fit_mlp(mlp: Any, vectors: Tensor, targets: Tensor) -> Any:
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

    def predict(self, probe: Probe, trained_on: Moments, vectors: Tensor) -> Prediction:
        counts, log_probabilities = trained_on.counts.cpu(), probe.scores(vectors).log_softmax(1)
        added = torch.where(counts > 0, log_probabilities - (counts / counts.sum()).log(), 0)
        return Prediction(log_priors(counts).expand(len(vectors), -1), added)

    def predict_with_mlp(self, train: Chunk, vectors: Tensor, seed: int) -> Prediction:
        from sklearn.neural_network import MLPClassifier

        counts = torch.bincount(train.labels, minlength=self.concept.columns).double()
        priors = log_priors(counts).expand(len(vectors), -1)
        mlp = _fit_mlp(MLPClassifier(**_MLP_OPTIONS, random_state=seed), train.vectors, train.labels)
        log_probabilities = torch.from_numpy(mlp.predict_proba(vectors.numpy())).double().clamp(min=1e-12).log()
        added = torch.zeros_like(priors)
        added[:, counts > 0] = log_probabilities - priors[:, counts > 0]
        return Prediction(priors, added)

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(output, labels, reduction="none")

    def _score(self, prediction: Prediction, labels: Tensor, loss: float) -> ProbeScore:
        # Balanced accuracy weighs classes alike, so its predictions leave the priors out.
        counts = torch.bincount(labels)
        hits = torch.bincount(labels, (prediction.added + 1e-6 * prediction.constant).argmax(1).eq(labels).double())
        return ProbeScore(
            accuracy=float((prediction.constant + prediction.added).argmax(1).eq(labels).double().mean()),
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
        design = self.concept.design(labels)
        return torch.cat([torch.ones_like(design), design, design.square(), (scores - design).square()], 1).sum(0)

    def figure(self, tally: Tensor) -> float:
        _, mean, square, error = (tally / tally[0]).tolist()
        return _explained_variance(error, square - mean**2)

    def baseline(self, rows: Rows) -> float:
        return 0.0

    def predict(self, probe: Probe, trained_on: Moments, vectors: Tensor) -> Prediction:
        mean = trained_on.priors.cpu().expand(len(vectors), -1)
        return Prediction(mean, probe.scores(vectors) - mean)

    def predict_with_mlp(self, train: Chunk, vectors: Tensor, seed: int) -> Prediction:
        from sklearn.neural_network import MLPRegressor

        design = self.concept.design(train.labels)
        mean = design.mean(0).expand(len(vectors), -1)
        mlp = _fit_mlp(MLPRegressor(**_MLP_OPTIONS, random_state=seed), train.vectors, design[:, 0].float())
        return Prediction(mean, torch.from_numpy(mlp.predict(vectors.numpy()))[:, None] - mean)

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return (output - self.concept.design(labels))[:, 0].square()

    def _score(self, prediction: Prediction, labels: Tensor, loss: float) -> ProbeScore:
        return ProbeScore(
            explained_variance=_explained_variance(loss, self._loss(prediction.constant, labels)), loss=loss
        )


def _explained_variance(error: float, variance: float) -> float:
    return 1 - error / variance if variance > 1e-12 else 0.0


_PROBLEMS: dict[type, type[ProbeProblem]] = {Classes: Classification, Number: LeastSquares}


def problem_of(concept: Concept) -> ProbeProblem:
    return _PROBLEMS[type(concept)](concept)
