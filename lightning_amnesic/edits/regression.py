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
    + width] holds ZᵀZ beside ZᵀX. In a scan, only the `chosen` columns count, and the property's come first there.
    """

    sums: Tensor
    columns: int
    chosen: Sequence[int] = ()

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

    def on(self, own: Sequence[int], held: Sequence[int]) -> "Regression":
        """The regression on some of the columns, of which those in `own` are the property's. It copies no sums."""
        return replace(self, columns=len(own), chosen=[*own, *held, self.sums.shape[1] - 1])

    @cached_property
    def _kept(self) -> Tensor:
        return torch.tensor(self.chosen or range(self.sums.shape[1]))

    def _gram(self, sums: Tensor) -> Tensor:
        return sums[..., : self.sums.shape[1]].index_select(-2, self._kept).index_select(-1, self._kept)

    @cached_property
    def _total(self) -> Tensor:
        total = self.sums.sum(0)
        return torch.cat([self._gram(total), total[self._kept, len(total) :]], 1)

    @cached_property
    def directions(self) -> Directions:
        return _solve(self._total[None], self.columns)[0]

    def refits(self) -> list[Tensor]:
        """Jackknife estimates of `directions.own`, rescaled to vary about it as fits on new samples would."""
        (count, size, _), (gram, products) = self.sums.shape, self._total.tensor_split([len(self._kept)], 1)
        weights = _weights(gram - self._gram(self.sums), self.columns).own
        of_all_columns = weights.new_zeros(count, self.columns, size).index_copy_(2, self._kept, weights)
        leave_one_out = weights @ products - of_all_columns @ self.sums[:, :, size:]
        return list(self.directions.own + (leave_one_out - leave_one_out.mean(0)) * (count - 1) / count**0.5)

    def relabelled(self, rows: Rows, held: Callable[[Tensor], Tensor], labels: Tensor) -> Tensor:
        """`directions.own` [draws, columns, width] for each row of `labels` [draws, n] in place of the `rows`' own.

        `held` gives the covariates' design at some of their places. Only the property's own sums are made again.
        """
        total, own, size, device = self._total, self.columns, len(self._total), rows.ranks.device
        new, labels = total.new_zeros(len(labels), own, total.shape[1], device=device), labels.to(device)
        for vectors, _, places in rows:
            design = rows.concept.design(labels[:, places].flatten()).unflatten(0, (len(labels), -1))
            rest = torch.cat([functional.pad(held(places), (0, 1), value=1), vectors.double()], 1)
            new += torch.cat([design.mT @ design, (design.mT.flatten(0, 1) @ rest).unflatten(0, (-1, own))], 2)
        new, grams = rows.ranks.total(new).cpu(), total[:, :size].repeat(len(labels), 1, 1)
        grams[:, :own], grams[:, :, :own] = new[:, :, :size], new[:, :, :size].mT
        weights = _weights(grams, own).own
        return weights[:, :, :own] @ new[:, :, size:] + weights[:, :, own:] @ total[own:, size:]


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
        sums[:, :, size:] += (weighted.mT.flatten(0, 1) @ vectors.double()).unflatten(0, (len(labels), size))
    return _solve(rows.ranks.total(sums).cpu(), rows.concept.columns)


class _Weights(NamedTuple):
    """Maps [count, columns, p] from ZᵀX to `Directions.own`, and to a row for each contrast with its `free` share."""

    own: Tensor
    contrasts: Tensor
    free: Tensor


def _centring(grams: Tensor) -> Tensor:
    """The maps [count, p - 1, p] from the sums ZᵀY to the covariances of Z with Y."""
    totals, ones = grams[:, -1:, -1:].clamp(min=1), torch.eye(grams.shape[1] - 1).to(grams).expand(len(grams), -1, -1)
    return torch.cat([ones, -grams[:, :-1, -1:] / totals], 2) / totals


def _weights(grams: Tensor, columns: int) -> _Weights:
    """For several regressions, from their ZᵀZ [count, p, p] alone."""
    centring, own, held = _centring(grams), slice(columns), slice(columns, None)
    covariance = centring @ grams[:, :, :-1]
    # Frisch–Waugh theorem: take out what the covariates explain, and regress on the residual. One-hot covariates are
    # collinear, and the slight ridge costs far less than a pseudo-inverse.
    ridge = _ROUNDING * torch.eye(covariance.shape[1] - columns).to(grams)
    explained = torch.linalg.solve(covariance[:, held, held] + ridge, covariance[:, held, own]).mT
    residual = centring[:, own] - explained @ centring[:, held]
    variances, axes = torch.linalg.eigh(covariance[:, own, own])
    whiten = axes * torch.where(variances > _ROUNDING, variances.rsqrt(), 0)[:, None]
    free, rotation = torch.linalg.eigh(whiten.mT @ residual @ grams[:, :, own] @ whiten)
    contrasts = whiten @ rotation
    separable = contrasts.mT @ residual * torch.where(free >= LEAST_FREE, 1 / free, 0)[:, :, None]
    return _Weights(contrasts @ separable, separable, free)


def _solve(sums: Tensor, columns: int) -> list[Directions]:
    """For each of several regressions' `sums` [count, p, p + width]."""
    grams, products = sums.tensor_split([sums.shape[1]], 2)
    weights, of_held = _weights(grams, columns), _centring(grams)[:, columns:]
    own, covariance = weights.own @ products, of_held @ grams
    unexplained = of_held @ products - covariance[:, :, :columns] @ own
    held = torch.linalg.pinv(covariance[:, :, columns:-1], atol=_ROUNDING, hermitian=True) @ unexplained
    return [
        Directions(own[i], weights.contrasts[i, free >= LEAST_FREE] @ products[i], held[i], max(0.0, *free.tolist()))
        for i, free in enumerate(weights.free)
    ]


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
