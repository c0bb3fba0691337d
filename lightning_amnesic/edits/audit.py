"""Checks that an erasure worked, by training new probes and scoring them on held-out tokens."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.probes.problems import Prediction, ProbeProblem, problem_of
from lightning_amnesic.edits.rows import Chunk, Rows
from lightning_amnesic.stats.thresholds import LEAST_ENCODED, MOST_LEFT
from lightning_amnesic.stored.results import Audit, EvaluationAudit, Interval, ProbeCheck

_FOLDS = 3
_STANDARD_ERRORS = 1.96
_ROUNDING = 1e-10


class AuditRows(NamedTuple):
    """Rows to score probes on, and each one's group [n]. Cross-validation keeps a group within one fold."""

    rows: Chunk
    groups: Tensor


class _AuditProbe:
    """A linear probe, trained to convergence.

    If the last `covariate_width` coordinates are covariates, its baseline is a probe that sees only those, in place of
    the constant predictor.
    """

    def __init__(self, train: Rows, covariate_width: int) -> None:
        self.problem, self.moments, self.covariate_width = problem_of(train.concept), train.moments, covariate_width
        self.probe = self.problem.fit(train)
        self.covariates_only = _AuditProbe(train.last(covariate_width).in_memory(), 0) if covariate_width else None

    @cached_property
    def varied(self) -> Tensor:
        """The projection onto the directions in which the training rows vary."""
        covariance = self.moments.covariance
        return covariance @ torch.linalg.pinv(covariance, rtol=_ROUNDING, hermitian=True)

    def __call__(self, vectors: Tensor) -> Prediction:
        if self.covariates_only is None:
            return self.problem.predict(self.probe, self.moments, vectors)
        # Where the training rows' covariates never varied, as for a value that they lack, rounding set the weights.
        seen, first = self.covariates_only, vectors.shape[1] - self.covariate_width
        mean = seen.moments.mean.to(vectors)
        covariates = (vectors[:, first:] - mean) @ seen.varied.to(vectors) + mean
        prediction = self.problem.predict(self.probe, self.moments, torch.cat([vectors[:, :first], covariates], 1))
        baseline = torch.add(*self.covariates_only(covariates))
        return Prediction(baseline, prediction.constant + prediction.added - baseline)


class LinearProbes:
    """Linear probes trained on `train` before and after erasure. Coordinates past the eraser's width are covariates."""

    def __init__(self, eraser: Eraser, train: Rows) -> None:
        self.problem, self.covariate_width = problem_of(train.concept), train.width - eraser.width
        # Padded with zeros, the eraser passes the covariates through unchanged.
        pad = partial(functional.pad, pad=(0, self.covariate_width))
        self.eraser = Eraser(pad(eraser.read.T).T, pad(eraser.write), pad(eraser.centre))
        self.before = _AuditProbe(train, self.covariate_width)
        self.after = _AuditProbe(train.map(self.eraser).in_memory(), self.covariate_width)

    def predictions(self, vectors: Tensor) -> list[Prediction]:
        return [self.before(vectors), self.after(self.eraser(vectors))]

    def check(self, heldout: Chunk) -> ProbeCheck:
        return _probe_check(self.problem, self.predictions(heldout.vectors), heldout.labels)

    def cross_validated(self, audited: AuditRows) -> list[Prediction]:
        """Predictions before and after erasure by new probes, cross-validated by group within the audited rows.

        LEACE and mean projection leave nothing to learn from their own training tokens, by construction. Only a probe
        trained on other tokens can find what they missed.
        """
        folds, concept = audited.groups.unique(return_inverse=True)[1] % _FOLDS, self.problem.concept

        def predict(vectors: Tensor) -> Prediction:
            outputs = torch.zeros(2, len(vectors), concept.columns, dtype=torch.float64)
            for fold in range(_FOLDS):
                if (in_fold := folds == fold).any() and not in_fold.all():
                    train = Rows.of(vectors[~in_fold], audited.rows.labels[~in_fold], concept)
                    outputs[:, in_fold] = torch.stack(_AuditProbe(train, self.covariate_width)(vectors[in_fold]))
            return Prediction(*outputs)

        return [predict(audited.rows.vectors), predict(self.eraser(audited.rows.vectors))]


def _probe_check(problem: ProbeProblem, predictions: Sequence[Prediction], labels: Tensor) -> ProbeCheck:
    before, after = predictions
    constant = Prediction(before.constant, torch.zeros_like(before.added))
    return ProbeCheck(
        constant=problem.score(constant, labels),
        before=problem.score(before, labels),
        after=problem.score(after, labels),
    )


def mlp_check(problem: ProbeProblem, eraser: Eraser, train: Chunk, heldout: Chunk, seed: int) -> ProbeCheck:
    """Scores a probe with one hidden layer before and after erasure. Linear erasure promises nothing about it."""

    def predict(transform: Callable[[Tensor], Tensor]) -> Prediction:
        transformed = train._replace(vectors=transform(train.vectors))
        return problem.predict_with_mlp(transformed, transform(heldout.vectors), seed)

    return _probe_check(problem, [predict(lambda vectors: vectors), predict(eraser)], heldout.labels)


class _Advantage(NamedTuple):
    """The `share` of the constant predictor's loss that a probe saves, and its standard `error` over groups."""

    share: float
    error: float

    @classmethod
    def of(cls, problem: ProbeProblem, prediction: Prediction, audited: AuditRows) -> "_Advantage":
        labels, groups = audited.rows.labels, audited.groups.unique(return_inverse=True)[1]
        constant, added = problem.calibrated(prediction, labels)
        constant_loss = torch.bincount(groups, problem.losses(constant, labels))
        saved = constant_loss - torch.bincount(groups, problem.losses(constant + added, labels))
        total = constant_loss.sum().clamp(min=1e-12)
        share = saved.sum() / total
        return cls(max(0.0, float(share)), float((saved - share * constant_loss).norm() / total))

    def interval(self, relative_to: float = 1.0) -> Interval:
        margin = _STANDARD_ERRORS * self.error
        return min(1.0, max(0.0, (self.share - margin) / relative_to)), min(1.0, (self.share + margin) / relative_to)


def audit_with(probes: LinearProbes, heldout: AuditRows, evaluation: AuditRows | None = None) -> Audit:
    """Judge an erasure by the stronger of the trained and the cross-validated probes on `heldout`.

    With `evaluation`, a probe cross-validated within that data can fail the erasure too.
    """
    problem, labels = probes.problem, heldout.rows.labels
    linear, fresh = probes.predictions(heldout.rows.vectors), probes.cross_validated(heldout)
    before = max(_Advantage.of(problem, prediction, heldout) for prediction in (linear[0], fresh[0]))
    after = max(_Advantage.of(problem, prediction, heldout) for prediction in (linear[1], fresh[1]))
    left = min(1.0, after.share / max(before.share, LEAST_ENCODED))
    evaluation_audit = None if evaluation is None else _in_evaluation(probes, evaluation)
    if evaluation_audit and not evaluation_audit.passed and left <= MOST_LEFT:
        left = evaluation_audit.left
    return Audit(
        tokens=len(labels),
        linear=_probe_check(problem, linear, labels),
        fresh=_probe_check(problem, fresh, labels),
        evaluation=evaluation_audit,
        encoded=before.share,
        encoded_interval=before.interval(),
        left=left,
        passed=left <= MOST_LEFT,
    )


def _in_evaluation(probes: LinearProbes, audited: AuditRows) -> EvaluationAudit:
    predictions = probes.cross_validated(audited)
    before, after = (_Advantage.of(probes.problem, prediction, audited) for prediction in predictions)
    advantage = max(before.share, LEAST_ENCODED)
    # The evaluation data can be of any size, so only what is beyond chance counts against the eraser.
    interval = after.interval(advantage)
    carried = _Advantage.of(probes.problem, probes.before(audited.rows.vectors), audited)
    return EvaluationAudit(
        tokens=len(audited.groups),
        fresh=_probe_check(probes.problem, predictions, audited.rows.labels),
        encoded=before.share,
        left=min(1.0, after.share / advantage),
        left_interval=interval,
        carried=min(1.0, carried.share / advantage),
        passed=interval[0] <= MOST_LEFT,
    )
