"""Did the erasure work? Probes that owe nothing to the eraser's own, scored on held-out tokens."""

from collections.abc import Callable

import torch
from torch import Tensor

from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.probing import Guess, Probing, probing_of
from lightning_amnesic.erasure.rows import Chunk, Rows
from lightning_amnesic.results import Audit, ProbeCheck, ProbeScore

MOST_LEFT = 0.05
"""Erasure passes if no more than this share of a linear probe's advantage survives it."""
LEAST_ENCODED = 0.02
"""A property counts as encoded if a linear probe saves this share of the constant predictor's loss."""

_FOLDS = 3


def _check(probing: Probing, before: Guess, after: Guess, labels: Tensor) -> ProbeCheck:
    nothing = Guess(before.constant, torch.zeros_like(before.added))
    return ProbeCheck(
        constant=probing.score(nothing, labels),
        before=probing.score(before, labels),
        after=probing.score(after, labels),
    )


class LinearProbes:
    """Converged linear probes on `train`, before and after erasure."""

    def __init__(self, eraser: Eraser, train: Rows) -> None:
        self.eraser, self.moments, self.probing = eraser, train.moments, probing_of(train.concept)
        self.before, self.after = self.probing.fit(train), self.probing.fit(train.map(eraser).in_memory())

    def check(self, heldout: Chunk) -> ProbeCheck:
        before = self.probing.guess(self.before, self.moments, heldout.vectors)
        after = self.probing.guess(self.after, self.moments, self.eraser(heldout.vectors))
        return _check(self.probing, before, after, heldout.labels)


def fresh_check(probing: Probing, eraser: Eraser, heldout: Chunk, sentences: Tensor) -> ProbeCheck:
    """A linear probe cross-validated by sentence within the held-out tokens.

    LEACE and mean projection leave nothing to learn from their own tokens, by construction. This probe can still
    find what they missed.
    """
    folds = sentences.unique(return_inverse=True)[1] % _FOLDS

    def guess(vectors: Tensor) -> Guess:
        found = torch.zeros(2, len(vectors), probing.concept.columns, dtype=torch.float64)
        for fold in range(_FOLDS):
            if (tested := folds == fold).any() and not tested.all():
                train = Rows.of(vectors[~tested], heldout.labels[~tested], probing.concept)
                found[:, tested] = torch.stack(probing.guess(probing.fit(train), train.moments, vectors[tested]))
        return Guess(*found)

    return _check(probing, guess(heldout.vectors), guess(eraser(heldout.vectors)), heldout.labels)


def mlp_check(probing: Probing, eraser: Eraser, train: Chunk, heldout: Chunk, seed: int) -> ProbeCheck:
    """A probe with one hidden layer. Linear erasure promises nothing about it."""

    def guess(change: Callable[[Tensor], Tensor]) -> Guess:
        return probing.mlp_guess(train._replace(vectors=change(train.vectors)), change(heldout.vectors), seed)

    return _check(probing, guess(lambda vectors: vectors), guess(eraser), heldout.labels)


def _saved(check: ProbeCheck, score: ProbeScore) -> float:
    return 1 - score.loss / max(check.constant.loss, 1e-12) if score.loss < check.constant.loss else 0.0


def audit_with(probes: LinearProbes, heldout: Chunk, sentences: Tensor) -> Audit:
    """Judge the erasure by the stronger of two linear probes. `sentences` [n] numbers the held-out rows' sentences."""
    checks = probes.check(heldout), fresh_check(probes.probing, probes.eraser, heldout, sentences)
    encoded = max(_saved(check, check.before) for check in checks)
    left = min(1.0, max(_saved(check, check.after) for check in checks) / max(encoded, LEAST_ENCODED))
    return Audit(
        tokens=len(sentences), linear=checks[0], fresh=checks[1], encoded=encoded, left=left, passed=left <= MOST_LEFT
    )
