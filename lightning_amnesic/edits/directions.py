"""The swap's directions as a study saves them, and the move toward one value of the property."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from lightning_amnesic.data.record import listed, shown
from lightning_amnesic.edits.eraser import Origin
from lightning_amnesic.errors import require
from lightning_amnesic.models.hooks import Context
from lightning_amnesic.stored import erasers

OF_A_NUMBER = ("higher", "lower")


@dataclass(frozen=True)
class SwapDirections:
    """`offsets` [columns, width] differ as the classes' means do, and `shares` [columns] are the training data's.

    A number has one column, which is the move for a standard deviation.
    """

    offsets: Tensor
    shares: Tensor
    origin: Origin

    @property
    def values(self) -> list[str]:
        """What one can steer toward."""
        return [name for name, share in zip(self.origin.labels, self.shares, strict=False) if share] or [*OF_A_NUMBER]

    def toward(self, value: object) -> Tensor:
        """The move [width] from the mean of the other classes to that of `value`. Of two, it is the swap's."""
        name = str(value).lower() if isinstance(value, bool) else str(value)
        require(
            name in self.values,
            f"{self.origin.property} has no value {shown(name)} to steer toward. Give one of {listed(self.values)}.",
        )
        if not self.origin.labels:
            return self.offsets[0] * (1 if name == OF_A_NUMBER[0] else -1)
        own = self.origin.labels.index(name)
        others = self.shares * (torch.arange(len(self.shares)) != own)
        return self.offsets[own] - others @ self.offsets / others.sum()

    def to_bytes(self) -> bytes:
        arrays = {"offsets": self.offsets.numpy(), "shares": self.shares.numpy()}
        return erasers.to_bytes(arrays, asdict(self.origin), erasers.DIRECTIONS)

    @classmethod
    def load(cls, path: str | Path) -> "SwapDirections":
        """From their file, or from the folder of the run that fitted them."""
        with erasers.opened(*erasers.read(path, erasers.DIRECTIONS), erasers.DIRECTIONS) as (arrays, origin):
            offsets, shares = (torch.from_numpy(arrays[name].copy()) for name in ("offsets", "shares"))
            return cls(offsets, shares, Origin(**origin))  # type: ignore[arg-type]


class Push:
    """Adds the same `move` [width] to every vector."""

    def __init__(self, move: Tensor) -> None:
        self.move = move

    def __call__(self, vectors: Tensor, _context: Context) -> Tensor:
        self.move = self.move.to(vectors.device, vectors.dtype)
        return vectors + self.move
