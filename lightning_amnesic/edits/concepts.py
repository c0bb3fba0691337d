"""A concept is a property in numeric form: it turns labels [n] into a design matrix [n, columns]."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean, pstdev
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.no_label import NO_LABEL, labelled


class Concept(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """The class names. A numeric concept has none."""

    @property
    def columns(self) -> int:
        """The width of the design matrix."""

    @property
    def group_names(self) -> Sequence[str]:
        """The groups by which results are broken down: the classes, or a number's quartiles."""

    def encode(self, labels: Sequence[str | None]) -> np.ndarray:
        """A corpus's labels as an array [n]."""

    def name(self, label: float) -> str:
        """One encoded label, as a user would write it."""

    def groups(self, labels: np.ndarray) -> np.ndarray:
        """Each label's index [n] in `group_names`, or -1 where there is no label."""

    def design(self, labels: Tensor) -> Tensor:
        """The float64 matrix [n, columns] whose covariance with the vectors an eraser removes."""

    def spanning(self, sums: Tensor) -> Tensor:
        """A mask [columns] of enough columns to span the centred design matrix, given its column `sums`."""

    def slots(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The design in sparse form: each row's one column [n] and its value [n].

        A row with no label gets the extra column `columns`.
        """


@dataclass(frozen=True)
class Classes:
    """Labels are int64 indices into `names`, and the design is one-hot."""

    names: tuple[str, ...]

    @classmethod
    def numbered(cls, count: int) -> "Classes":
        return cls(tuple(map(str, range(count))))

    @property
    def columns(self) -> int:
        return len(self.names)

    @property
    def group_names(self) -> Sequence[str]:
        return self.names

    @cached_property
    def _indices(self) -> dict[str | None, int]:
        return {name: i for i, name in enumerate(self.names)}

    def encode(self, labels: Sequence[str | None]) -> np.ndarray:
        return np.array([self._indices.get(label, NO_LABEL) for label in labels], np.int64)

    def name(self, label: float) -> str:
        return self.names[int(label)]

    def groups(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def design(self, labels: Tensor) -> Tensor:
        return (labels[:, None] == torch.arange(self.columns, device=labels.device)).double()

    def spanning(self, sums: Tensor) -> Tensor:
        # Centred one-hot columns sum to zero, so the commonest class's column is redundant.
        needed = sums > 0
        needed[sums.argmax()] = False
        return needed

    def slots(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        known = (labels >= 0) & (labels < self.columns)
        return torch.where(known, labels, self.columns), torch.ones_like(labels, dtype=torch.float32)


@dataclass(frozen=True)
class Number:
    """Labels are float64 values, and the design is one column: `(value - mean) / scale`.

    `cuts` are the quartiles, which divide the values into groups.
    """

    mean: float
    scale: float
    cuts: tuple[float, ...]
    names = ()

    @classmethod
    def of(cls, values: Sequence[float]) -> "Number":
        quartiles = np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="lower"))
        return cls(fmean(values), pstdev(values) or 1.0, tuple(quartiles[quartiles < max(values)].tolist()))

    @property
    def columns(self) -> int:
        return 1

    @property
    def group_names(self) -> Sequence[str]:
        cuts = [self.name(cut) for cut in self.cuts]
        between = [f"over {low}, up to {high}" for low, high in pairwise(cuts)]
        return [f"up to {cuts[0]}", *between, f"over {cuts[-1]}"] if cuts else ["any value"]

    def encode(self, labels: Sequence[str | None]) -> np.ndarray:
        return np.array([np.nan if label is None else float(label) for label in labels], np.float64)

    def name(self, label: float) -> str:
        return f"{label:.10g}"

    def groups(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labelled(labels), np.searchsorted(self.cuts, labels), NO_LABEL)

    def design(self, labels: Tensor) -> Tensor:
        return ((labels.double() - self.mean) / self.scale)[:, None]

    def spanning(self, sums: Tensor) -> Tensor:
        return torch.ones_like(sums, dtype=torch.bool)

    def slots(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        return labels.isnan().long(), self.design(labels)[:, 0].nan_to_num(1.0).float()
