"""Did the erasure work? Probes that owe nothing to the eraser's own, scored on held-out tokens."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.probes.problems import Guess, ProbeProblem, problem_of
from lightning_amnesic.edits.rows import Chunk, Rows
from lightning_amnesic.stored.results import Audit, EvaluationAudit, Interval, ProbeCheck

MOST_LEFT = 0.05
"""Erasure passes if no more than this share of a linear probe's advantage survives it."""
LEAST_ENCODED = 0.02
"""A property counts as encoded if a linear probe saves this share of the constant predictor's loss."""
LEAST_AUDITED = 50
"""An audit needs this many labelled units: in a study, outside the commonest class."""

_FOLDS = 3
_STANDARD_ERRORS = 1.96


class AuditRows(NamedTuple):
    """Rows to score probes on, and the `groups` [n] that no fold may cut."""

    rows: Chunk
    groups: Tensor


class _Reader:
    """A converged linear probe. If the last `held` coordinates are held variables, it must beat one that sees those."""

    def __init__(self, train: Rows, held: int) -> None:
        self.probing, self.moments, self.held = problem_of(train.concept), train.moments, held
        self.probe = self.probing.fit(train)
        self.told = _Reader(train.last(held).in_memory(), 0) if held else None

    def __call__(self, vectors: Tensor) -> Guess:
        own = self.probing.guess(self.probe, self.moments, vectors)
        if self.told is None:
            return own
        known = torch.add(*self.told(vectors[:, -self.held :].contiguous()))
        return Guess(known, own.constant + own.added - known)


class LinearProbes:
    """Linear probes on `train`, before and after erasure. Coordinates past the eraser's width are held variables."""

    def __init__(self, eraser: Eraser, train: Rows) -> None:
        self.probing, self.held = problem_of(train.concept), train.width - eraser.width
        read, write, centre = (functional.pad(x, (0, self.held)) for x in (eraser.read.T, eraser.write, eraser.centre))
        self.eraser = Eraser(read.T, write, centre)
        self.before, self.after = _Reader(train, self.held), _Reader(train.map(self.eraser).in_memory(), self.held)

    def guesses(self, vectors: Tensor) -> list[Guess]:
        return [self.before(vectors), self.after(self.eraser(vectors))]

    def check(self, heldout: Chunk) -> ProbeCheck:
        return _check(self.probing, self.guesses(heldout.vectors), heldout.labels)

    def fresh_guesses(self, tested: AuditRows) -> list[Guess]:
        """Those of new probes, cross-validated by group within the tested rows.

        LEACE and mean projection leave nothing to learn from their own tokens, by construction. These can still find
        what they missed.
        """
        folds, concept = tested.groups.unique(return_inverse=True)[1] % _FOLDS, self.probing.concept

        def guess(vectors: Tensor) -> Guess:
            found = torch.zeros(2, len(vectors), concept.columns, dtype=torch.float64)
            for fold in range(_FOLDS):
                if (aside := folds == fold).any() and not aside.all():
                    reader = _Reader(Rows.of(vectors[~aside], tested.rows.labels[~aside], concept), self.held)
                    found[:, aside] = torch.stack(reader(vectors[aside]))
            return Guess(*found)

        return [guess(tested.rows.vectors), guess(self.eraser(tested.rows.vectors))]


def _check(probing: ProbeProblem, guesses: Sequence[Guess], labels: Tensor) -> ProbeCheck:
    before, after = guesses
    nothing = Guess(before.constant, torch.zeros_like(before.added))
    return ProbeCheck(
        constant=probing.score(nothing, labels),
        before=probing.score(before, labels),
        after=probing.score(after, labels),
    )


def mlp_check(probing: ProbeProblem, eraser: Eraser, train: Chunk, heldout: Chunk, seed: int) -> ProbeCheck:
    """A probe with one hidden layer. Linear erasure promises nothing about it."""

    def guess(change: Callable[[Tensor], Tensor]) -> Guess:
        return probing.mlp_guess(train._replace(vectors=change(train.vectors)), change(heldout.vectors), seed)

    return _check(probing, [guess(lambda vectors: vectors), guess(eraser)], heldout.labels)


class _Saved(NamedTuple):
    """The `share` of the constant predictor's loss that a probe saves, and its standard `error` over groups."""

    share: float
    error: float

    @classmethod
    def of(cls, probing: ProbeProblem, guess: Guess, tested: AuditRows) -> "_Saved":
        labels, groups = tested.rows.labels, tested.groups.unique(return_inverse=True)[1]
        constant, added = probing.tempered(guess, labels)
        whole, rest = (torch.bincount(groups, probing.losses(each, labels)) for each in (constant, constant + added))
        total = whole.sum().clamp(min=1e-12)
        share = (whole - rest).sum() / total
        return cls(max(0.0, float(share)), float((whole - rest - share * whole).norm() / total))

    def interval(self, of: float = 1.0) -> Interval:
        reach = _STANDARD_ERRORS * self.error
        return min(1.0, max(0.0, (self.share - reach) / of)), min(1.0, (self.share + reach) / of)


def audit_with(probes: LinearProbes, heldout: AuditRows, evaluation: AuditRows | None = None) -> Audit:
    """Judge the erasure by the stronger of two linear probes, and by a third within the `evaluation` data."""
    probing, labels = probes.probing, heldout.rows.labels
    linear, fresh = probes.guesses(heldout.rows.vectors), probes.fresh_guesses(heldout)
    before, after = (
        max(_Saved.of(probing, each, heldout) for each in pair) for pair in zip(linear, fresh, strict=True)
    )
    left = min(1.0, after.share / max(before.share, LEAST_ENCODED))
    there = None if evaluation is None else _in_evaluation(probes, evaluation)
    if there and not there.passed and left <= MOST_LEFT:
        left = there.left
    return Audit(
        tokens=len(labels),
        linear=_check(probing, linear, labels),
        fresh=_check(probing, fresh, labels),
        evaluation=there,
        encoded=before.share,
        encoded_interval=before.interval(),
        left=left,
        passed=left <= MOST_LEFT,
    )


def _in_evaluation(probes: LinearProbes, tested: AuditRows) -> EvaluationAudit:
    guesses = probes.fresh_guesses(tested)
    before, after = (_Saved.of(probes.probing, each, tested) for each in guesses)
    advantage = max(before.share, LEAST_ENCODED)
    # The evaluation data can be of any size, so only what is beyond chance counts against the eraser.
    interval = after.interval(advantage)
    return EvaluationAudit(
        tokens=len(tested.groups),
        fresh=_check(probes.probing, guesses, tested.rows.labels),
        encoded=before.share,
        left=min(1.0, after.share / advantage),
        left_interval=interval,
        carried=min(1.0, _Saved.of(probes.probing, probes.before(tested.rows.vectors), tested).share / advantage),
        passed=interval[0] <= MOST_LEFT,
    )
