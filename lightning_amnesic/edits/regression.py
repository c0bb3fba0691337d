"""Finds a property's directions with covariates held fixed, by one regression of the vectors on both."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.edits.closed_form import whitening
from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.eraser import Eraser, orthonormal
from lightning_amnesic.edits.moments import Moments
from lightning_amnesic.edits.rows import Chunk, Rows
from lightning_amnesic.stats.thresholds import LEAST_FREE

FOLDS = 8

_ROWS_AT_ONCE = 8192
_ROUNDING = 1e-10
# In whitened space, a property's direction cannot be told from the covariates' if the sine of their angle is smaller.
_LEAST_SINE = 1e-4


@dataclass(frozen=True)
class Covariates:
    """The variables to hold fixed: each one's concept, and its `labels` [n], indexed by `Chunk.places`."""

    concepts: Sequence[Concept] = ()
    labels: Sequence[Tensor] = ()

    @property
    def columns(self) -> int:
        return sum(concept.columns for concept in self.concepts)

    def design(self, places: Tensor) -> Tensor:
        """The float64 design matrix [n, columns] of the rows at `places`. A missing number is replaced by the mean."""
        parts = [
            concept.design(labels[places.cpu()]) for concept, labels in zip(self.concepts, self.labels, strict=True)
        ]
        return torch.cat([torch.zeros(len(places), 0).double(), *parts], 1).nan_to_num().to(places.device)

    def appended_to(self, rows: Rows) -> Rows:
        """The rows with the covariates' design as extra coordinates, so that a probe can use their values."""

        def chunks() -> Iterator[Chunk]:
            for chunk in rows:
                yield chunk._replace(vectors=torch.cat([chunk.vectors, self.design(chunk.places).float()], 1))

        return replace(rows, chunks=chunks, width=rows.width + self.columns) if self.columns else rows


class Pairs(NamedTuple):
    """Each row's pair and label [n], indexed by `Chunk.places`.

    A regression within pairs sees only how the versions of one text differ, so nothing that they share can be taken for
    the property. Each value counts once in its pair, however many rows have it there.
    """

    numbers: Tensor
    labels: Tensor

    def weights(self) -> Tensor:
        cells = torch.stack([self.numbers, self.labels.unique(return_inverse=True)[1]]).unique(
            dim=1, return_inverse=True
        )
        return 1 / torch.bincount(cells[1]).double()[cells[1]]

    def means(self, concept: Concept, covariates: Covariates, weights: Tensor) -> Tensor:
        """Each pair's weighted mean [pairs, columns] of the design."""
        totals = torch.bincount(self.numbers, weights)
        sums = totals.new_zeros(len(totals), concept.columns + covariates.columns)
        for places in torch.arange(len(weights)).split(_ROWS_AT_ONCE):
            design = torch.cat([concept.design(self.labels[places]), covariates.design(places)], 1)
            sums.index_add_(0, self.numbers[places], design * weights[places, None])
        return sums / totals[:, None]


class _Design:
    """Makes the design [n, p] of some rows, and the same with each row's weight."""

    def __init__(self, concept: Concept, covariates: Covariates, pairs: Pairs | None) -> None:
        self.concept, self.covariates, self.pairs = concept, covariates, pairs
        if pairs is not None:
            self.weights = pairs.weights()
            self.means = pairs.means(concept, covariates, self.weights)

    def __call__(self, labels: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        design = torch.cat([self.concept.design(labels), self.covariates.design(places)], 1)
        design = functional.pad(design, (0, 1), value=1)
        if self.pairs is None:
            return design, design
        design[:, :-1] -= self.means[self.pairs.numbers[places.cpu()]].to(design)
        return design, design * self.weights[places.cpu(), None].to(design)


class Directions(NamedTuple):
    """Regression coefficients: `own` [columns, width] for the property and `held` [m, width] for the covariates.

    `separable` [k, width] spans `own`, with a row for each contrast between the property's values that can be told
    apart from the covariates. `free` is the largest share of a contrast's variance that they leave unexplained.
    """

    own: Tensor
    separable: Tensor
    held: Tensor
    free: float


@dataclass(frozen=True)
class Regression:
    """The sufficient statistics of the regression, for each fold.

    With Z [n, p] the property's `columns`, the covariates' and a column of ones, and X the vectors, `sums` [folds, p, p
    + width] holds ZᵀZ beside ZᵀX.
    """

    sums: Tensor
    columns: int

    @classmethod
    def of(
        cls, rows: Rows, covariates: Covariates, folds: Tensor, pairs: Pairs | None = None, count: int = FOLDS
    ) -> "Regression":
        """One pass over the rows, on any ranks. `folds` [n], under `count`, is indexed by `Chunk.places`."""
        size = rows.concept.columns + covariates.columns + 1
        sums = torch.zeros(count, size, size + rows.width, dtype=torch.float64, device=rows.ranks.device)
        design_of = _Design(rows.concept, covariates, pairs)
        for vectors, labels, places in rows:
            order = folds[places.cpu()].sort()
            counts = torch.bincount(order.values, minlength=count).tolist()
            design, weighted = design_of(labels, places)
            for fold, in_fold in enumerate(order.indices.to(places.device).split(counts)):
                fold_design = weighted.index_select(0, in_fold)
                sums[fold, :, :size] += fold_design.T @ design.index_select(0, in_fold)
                sums[fold, :, size:] += fold_design.T @ vectors.index_select(0, in_fold).double()
        return cls(rows.ranks.total(sums).cpu(), rows.concept.columns)

    @cached_property
    def directions(self) -> Directions:
        return _solve(self.sums.sum(0, keepdim=True), self.columns)[0]

    def on(self, own: Sequence[int], held: Sequence[int]) -> "Regression":
        """The regression on some of the columns, of which those in `own` are the property's."""
        size = self.sums.shape[1]
        rows = self.sums[:, kept := [*own, *held, size - 1]]
        return Regression(torch.cat([rows[:, :, kept], rows[:, :, size:]], 2), len(own))

    def relabelled(self, rows: Rows, held: Callable[[Tensor], Tensor], labels: Tensor) -> list[Directions]:
        """The directions for each row of `labels` [draws, n] in place of the property's, which only the `rows` have.

        `held` gives the covariates' design at some of their places.
        """
        total, own, device = self.sums.sum(0), self.columns, rows.ranks.device
        new = torch.zeros(len(labels), own, total.shape[1], dtype=torch.float64, device=device)
        labels = labels.to(device)
        for vectors, _, places in rows:
            design = rows.concept.design(labels[:, places].flatten()).unflatten(0, (len(labels), -1))
            rest = torch.cat([functional.pad(held(places), (0, 1), value=1), vectors.double()], 1)
            new += torch.cat([design.mT @ design, design.mT @ rest], 2)
        sums = total.repeat(len(labels), 1, 1)
        sums[:, :own] = rows.ranks.total(new).cpu()
        sums[:, :, :own] = sums[:, :own, : len(total)].mT.clone()
        return _solve(sums, own)

    def refits(self) -> list[Tensor]:
        """Jackknife estimates of `directions.own`, rescaled to vary about it as fits on new samples would."""
        total, count = self.sums.sum(0), len(self.sums)
        leave_one_out = torch.stack([each.own for each in _solve(total - self.sums, self.columns)])
        return list(self.directions.own + (leave_one_out - leave_one_out.mean(0)) * (count - 1) / count**0.5)


def directions_for(rows: Rows, covariates: Covariates, labels: Tensor, pairs: Tensor | None) -> list[Directions]:
    """For each row of `labels` [draws, n] in place of the rows' own, in one pass. `pairs` [n] numbers any pairs."""
    size, device = rows.concept.columns + covariates.columns + 1, rows.ranks.device
    sums = torch.zeros(len(labels), size, size + rows.width, dtype=torch.float64, device=device)
    makers = [_Design(rows.concept, covariates, None if pairs is None else Pairs(pairs, each)) for each in labels]
    labels = labels.to(device)
    for vectors, _, places in rows:
        made = (make(own, places) for make, own in zip(makers, labels[:, places], strict=True))
        design, weighted = map(torch.stack, zip(*made, strict=True))
        sums[:, :, :size] += weighted.mT @ design
        sums[:, :, size:] += weighted.mT @ vectors.double()
    return _solve(rows.ranks.total(sums).cpu(), rows.concept.columns)


def _solve(sums: Tensor, columns: int) -> list[Directions]:
    """For each of several regressions' `sums` [count, p, p + width]."""
    size = sums.shape[1] - 1
    products = sums / sums[:, -1:, size, None].clamp(min=1)
    covariance = products[:, :-1].baddbmm(products[:, :-1, size, None], products[:, -1:], alpha=-1)
    own, held, vectors = slice(columns), slice(columns, size), slice(size + 1, None)
    # Frisch–Waugh theorem: take out what the covariates explain, and regress on the residual.
    explained = torch.linalg.pinv(covariance[:, held, held], atol=_ROUNDING, hermitian=True) @ covariance[:, held]
    residuals = covariance[:, own] - covariance[:, own, held] @ explained

    def directions(variances: Tensor, axes: Tensor, residual: Tensor, explained: Tensor) -> Directions:
        whiten = axes[:, variances > _ROUNDING] / variances[variances > _ROUNDING].sqrt()
        free, rotation = torch.linalg.eigh(whiten.T @ residual[:, own] @ whiten)
        contrasts = whiten @ rotation[:, free >= LEAST_FREE]
        separable = contrasts.T @ residual[:, vectors] / free[free >= LEAST_FREE, None]
        coefficients = contrasts @ separable
        held_coefficients = explained[:, vectors] - explained[:, own] @ coefficients
        return Directions(coefficients, separable, held_coefficients, max([0.0, *free.tolist()]))

    return list(map(directions, *torch.linalg.eigh(covariance[:, own, own]), residuals, explained))


def within_pairs(rows: Rows, pairs: Pairs) -> Rows:
    """The rows, for an eraser that removes only the directions in which the versions of a text differ."""
    regression = Regression.of(rows.measuring(), Covariates(), torch.zeros_like(pairs.numbers), pairs)
    directions, moments = regression.directions.separable, rows.moments
    # Before the changed words, or at a mask's embedding, the two sides differ by rounding alone.
    size = (moments.covariance.trace() + moments.mean.square().sum()).cpu()
    return rows.encoded_along(directions[directions.square().sum(1) > _ROUNDING * size].T)


def held_erasers(moments: Moments, fitted: Sequence[Directions]) -> list[Eraser]:
    """For each of `fitted`, an eraser that removes the property's directions and leaves the covariates' alone.

    It estimates a vector's coefficients by generalised least squares, so it needs no label when it is applied. With no
    covariates it is LEACE.
    """
    whiten, unwhiten = (matrix.cpu() for matrix in whitening(moments))

    def eraser(directions: Directions) -> Eraser:
        own, held = (orthonormal((rows @ whiten).T) for rows in (directions.separable, directions.held))
        left, sines, right = torch.linalg.svd(own - held @ (held.T @ own), full_matrices=False)
        kept = sines > _LEAST_SINE
        return Eraser(whiten @ (left[:, kept] / sines[kept]), (unwhiten @ own @ right[kept].T).T, moments.mean.cpu())

    return list(map(eraser, fitted))
