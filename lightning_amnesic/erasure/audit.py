"""Did the erasure work? Probes that owe nothing to the eraser's own, scored on held-out tokens."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.probes import Probe, logistic
from lightning_amnesic.erasure.rows import Chunk, Rows
from lightning_amnesic.results import Audit, ProbeCheck, ProbeScore

MOST_LEFT = 0.05
"""Erasure passes if no more than this share of a linear probe's advantage survives it."""
LEAST_ENCODED = 0.02
"""A property counts as encoded if a linear probe saves this share of the constant predictor's loss."""

_FOLDS = 3
_CONFIDENCES = (0.0, 0.03, 0.06, 0.12, 0.25, 0.35, 0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0)


def _log_priors(counts: Tensor) -> Tensor:
    """Smoothed, so that a label first met in the held-out tokens has a finite loss."""
    return ((counts + 0.5) / (counts + 0.5).sum()).log().cpu()


def _score(evidence: Tensor, priors: Tensor, labels: Tensor) -> ProbeScore:
    """Score log `priors` plus `evidence` [n, classes], the latter scaled by the one factor that suits it best.

    An overconfident probe can lose to a constant and still read the property. The factor lets it show what it reads.
    """
    losses = [float(torch.nn.functional.cross_entropy(priors + c * evidence, labels)) for c in _CONFIDENCES]
    evidence = evidence * _CONFIDENCES[int(np.argmin(losses))]
    # Balanced accuracy weighs classes alike, so its predictions leave the priors out.
    counts = torch.bincount(labels)
    hits = torch.bincount(labels, (evidence + 1e-6 * priors).argmax(1).eq(labels).double())
    return ProbeScore(
        accuracy=float((priors + evidence).argmax(1).eq(labels).double().mean()),
        balanced_accuracy=float((hits / counts)[counts > 0].mean()),
        loss=min(losses),
    )


def _evidence(probe: Probe, counts: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """What a probe adds to the log priors for `vectors`, and those priors; both [n, classes]."""
    counts = counts.cpu()
    logs = probe.scores(vectors).log_softmax(1)
    added = torch.where(counts > 0, logs - (counts / counts.sum()).log(), 0)
    return added, _log_priors(counts).expand(len(vectors), -1)


def _check(evidence: Callable[[Eraser | None], tuple[Tensor, Tensor]], eraser: Eraser, labels: Tensor) -> ProbeCheck:
    (before, priors), (after, _) = evidence(None), evidence(eraser)
    return ProbeCheck(
        constant=_score(torch.zeros_like(before), priors, labels),
        before=_score(before, priors, labels),
        after=_score(after, priors, labels),
    )


class LinearProbes:
    """Converged logistic probes on `train`, before and after erasure."""

    def __init__(self, eraser: Eraser, train: Rows) -> None:
        self.eraser, self.counts = eraser, train.moments.counts
        self.before, self.after = logistic(train), logistic(train.map(eraser).held())

    def check(self, heldout: Chunk) -> ProbeCheck:
        def evidence(erase: Eraser | None) -> tuple[Tensor, Tensor]:
            if erase is None:
                return _evidence(self.before, self.counts, heldout.vectors)
            return _evidence(self.after, self.counts, erase(heldout.vectors))

        return _check(evidence, self.eraser, heldout.labels)


def fresh_check(eraser: Eraser, heldout: Chunk, sentences: Tensor, classes: int) -> ProbeCheck:
    """A logistic probe cross-validated by sentence within the held-out tokens.

    LEACE and mean projection leave nothing to learn from their own tokens, by construction. This probe can still
    find what they missed.
    """
    folds = sentences.unique(return_inverse=True)[1] % _FOLDS

    def evidence(erase: Eraser | None) -> tuple[Tensor, Tensor]:
        vectors = heldout.vectors if erase is None else erase(heldout.vectors)
        found = torch.zeros(2, len(vectors), classes, dtype=torch.float64)
        for fold in range(_FOLDS):
            if (tested := folds == fold).any() and not tested.all():
                train = Rows.of(vectors[~tested], heldout.labels[~tested], classes)
                found[:, tested] = torch.stack(_evidence(logistic(train), train.moments.counts, vectors[tested]))
        return found[0], found[1]

    return _check(evidence, eraser, heldout.labels)


def mlp_check(eraser: Eraser, train: Chunk, heldout: Chunk, classes: int, seed: int) -> ProbeCheck:
    """A probe with one hidden layer. Linear erasure promises nothing about it."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    counts = torch.bincount(train.labels, minlength=classes).double()
    priors = _log_priors(counts).expand(len(heldout.labels), -1)

    def evidence(erase: Eraser | None) -> tuple[Tensor, Tensor]:
        seen, unseen = (rows.vectors if erase is None else erase(rows.vectors) for rows in (train, heldout))
        probe = make_pipeline(StandardScaler(), MLPClassifier((256,), alpha=0.01, max_iter=20, random_state=seed))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            probe.fit(seen.numpy(), train.labels.numpy())
        logs = torch.from_numpy(probe.predict_proba(unseen.numpy())).double().clamp(min=1e-12).log()
        found = torch.zeros_like(priors)
        found[:, counts > 0] = logs - priors[:, counts > 0]
        return found, priors

    return _check(evidence, eraser, heldout.labels)


def _saved(check: ProbeCheck, score: ProbeScore) -> float:
    return 1 - score.loss / max(check.constant.loss, 1e-12) if score.loss < check.constant.loss else 0.0


def audit(probes: LinearProbes, heldout: Chunk, sentences: Tensor) -> Audit:
    """Judge the erasure by the stronger of two linear probes. `sentences` [n] numbers the held-out rows' sentences."""
    checks = probes.check(heldout), fresh_check(probes.eraser, heldout, sentences, len(probes.counts))
    encoded = max(_saved(check, check.before) for check in checks)
    left = min(1.0, max(_saved(check, check.after) for check in checks) / max(encoded, LEAST_ENCODED))
    return Audit(
        tokens=len(sentences), linear=checks[0], fresh=checks[1], encoded=encoded, left=left, passed=left <= MOST_LEFT
    )
