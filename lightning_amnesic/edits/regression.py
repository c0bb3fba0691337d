"""A property's directions while other variables stay fixed, from one regression of the vectors on all of them."""

from collections.abc import Iterator, Sequence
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

LEAST_FREE = 0.02
"""A contrast between the property's values is separable if the held variables leave this share of its variance."""
FOLDS = 8

_ROUNDING = 1e-10
# Whitened, the sine of the least angle between a property's direction and the held ones that a reader can tell.
_LEAST_SINE = 1e-4


@dataclass(frozen=True)
class Covariates:
    """Each held variable's concept, and its `labels` [n] by the rows' places."""

    concepts: Sequence[Concept] = ()
    labels: Sequence[Tensor] = ()

    @property
    def columns(self) -> int:
        return sum(concept.columns for concept in self.concepts)

    def design(self, places: Tensor) -> Tensor:
        """The float64 matrix [n, columns]. A missing number stands at its mean."""
        parts = [concept.design(each[places.cpu()]) for concept, each in zip(self.concepts, self.labels, strict=True)]
        return torch.cat([torch.zeros(len(places), 0).double(), *parts], 1).nan_to_num().to(places.device)

    def beside(self, rows: Rows) -> Rows:
        """The rows with their design as further coordinates, for a probe that is told the held values."""

        def chunks() -> Iterator[Chunk]:
            for chunk in rows:
                yield chunk._replace(vectors=torch.cat([chunk.vectors, self.design(chunk.places).float()], 1))

        return replace(rows, chunks=chunks, width=rows.width + self.columns) if self.columns else rows


class Directions(NamedTuple):
    """What a unit of each design column adds to a vector: `own` [columns, width] and `held` [held columns, width].

    `separable` [k, width] spans `own`. `free` is the largest share of a contrast's variance that holding leaves.
    """

    own: Tensor
    separable: Tensor
    held: Tensor
    free: float


@dataclass(frozen=True)
class Regression:
    """`sums` [folds, p, p + width]: the design (property, held, ones) times itself and the vectors, in each fold."""

    sums: Tensor
    columns: int

    @classmethod
    def of(cls, rows: Rows, held: Covariates, folds: Tensor) -> "Regression":
        """One pass, on any number of ranks. `folds` [n] gives each place's fold."""
        size = rows.concept.columns + held.columns + 1
        sums = torch.zeros(FOLDS, size, size + rows.width, dtype=torch.float64, device=rows.ranks.device)
        for vectors, labels, places in rows:
            order = folds[places.cpu()].sort()
            counts = torch.bincount(order.values, minlength=FOLDS).tolist()
            design = functional.pad(torch.cat([rows.concept.design(labels), held.design(places)], 1), (0, 1), value=1)
            for fold, chosen in enumerate(order.indices.to(places.device).split(counts)):
                own = design.index_select(0, chosen)
                sums[fold, :, :size] += own.T @ own
                sums[fold, :, size:] += own.T @ vectors.index_select(0, chosen).double()
        return cls(rows.ranks.total(sums).cpu(), rows.concept.columns)

    @cached_property
    def directions(self) -> Directions:
        return _solved(self.sums.sum(0), self.columns)

    def refits(self) -> list[Tensor]:
        """A jackknife of `directions.own`, stretched to scatter about it as fits on fresh samples would."""
        whole = self.sums.sum(0)
        without = torch.stack([_solved(whole - fold, self.columns).own for fold in self.sums])
        return list(self.directions.own + (without - without.mean(0)) * (FOLDS - 1) / FOLDS**0.5)


def _solved(sums: Tensor, columns: int) -> Directions:
    size = len(sums) - 1
    products = sums / sums[-1, size].clamp(min=1)
    covariance = (products - products[:, size].outer(products[-1]))[:-1]
    own, held, vectors = slice(columns), slice(columns, size), slice(size + 1, None)
    # By Frisch and Waugh, take out what the held design explains, and regress on the rest.
    explained = torch.linalg.pinv(covariance[held, held], atol=_ROUNDING, hermitian=True) @ covariance[held]
    rest = covariance[own] - covariance[own, held] @ explained
    variances, axes = torch.linalg.eigh(covariance[own, own])
    unit = axes[:, variances > _ROUNDING] / variances[variances > _ROUNDING].sqrt()
    free, turns = torch.linalg.eigh(unit.T @ rest[:, own] @ unit)
    contrasts = unit @ turns[:, free >= LEAST_FREE]
    separable = contrasts.T @ rest[:, vectors] / free[free >= LEAST_FREE, None]
    found = contrasts @ separable
    return Directions(found, separable, explained[:, vectors] - explained[:, own] @ found, max([0.0, *free.tolist()]))


def held_eraser(moments: Moments, directions: Directions) -> Eraser:
    """Reads the property's coefficients by generalised least squares, and removes that much of its directions.

    It needs no label when applied, leaves the held directions alone, and is LEACE where nothing is held.
    """
    whiten, unwhiten = (each.cpu() for each in whitening(moments))
    own, held = (orthonormal((each @ whiten).T) for each in (directions.separable, directions.held))
    left, sines, right = torch.linalg.svd(own - held @ (held.T @ own), full_matrices=False)
    kept = sines > _LEAST_SINE
    return Eraser(whiten @ (left[:, kept] / sines[kept]), (unwhiten @ own @ right[kept].T).T, moments.mean.cpu())
