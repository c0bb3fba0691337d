"""The one type that every erasure method and every random control yields."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.record import plain_name
from lightning_amnesic.errors import require
from lightning_amnesic.models.sites import Site
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.stored import erasers
from lightning_amnesic.stored.results import SiteName

_SHARED_CLASSES = 0.66
Array = TypeVar("Array", Tensor, np.ndarray)


@dataclass(frozen=True)
class Origin:
    """What an eraser was fitted on, and what was `held`. `weights` is the model's digest.

    If `sparse`, some words had no label. With `as_written` the pieces were the running text's, and with `at_reply` the
    labels sat where a reply begins. `commit` is the hub's. `tokenizer`, `adapter`, `task` and `prompts` are the
    `--model` flags, if they were given. `fitted_at` is the `--data.edit_at` at whose positions it was fitted, unless
    that was on the labelled words as such.
    """

    backbone: str
    revision: str | None
    weights: str
    site: SiteName
    property: str
    labels: list[str]
    masked: bool
    sparse: bool = field(default=False, compare=False)
    held: list[str] = field(default_factory=list)
    as_written: bool = field(default=False, compare=False)
    at_reply: bool = field(default=False, compare=False)
    commit: str | None = field(default=None, compare=False)
    tokenizer: str | None = field(default=None, compare=False)
    adapter: str | None = field(default=None, compare=False)
    fitted_at: str | None = field(default=None, compare=False)
    task: str | None = field(default=None, compare=False)
    prompts: dict[str, str] | None = field(default=None, compare=False)

    def check(self, weights: str, site: Site, name: str, remedy: str = "") -> None:
        """Refuse any other model or site: the same directions mean nothing there."""
        require(
            site.name == self.site,
            f"The eraser was fitted at layer {self.site}, not {site}. Use --model.layer {self.site}, or fit a new one.",
        )
        require(
            weights == self.weights,
            f"The eraser was fitted on {self.backbone}, and the weights of {name} differ. "
            f"Load the same weights in float32, or fit a new eraser. {remedy}".strip(),
        )

    def check_question(self, asked: "Origin", name: str) -> None:
        """Refuse data that means something else by the property. Two corpora may differ in a few of its classes."""
        require(
            plain_name(self.property) == plain_name(asked.property),
            f"{name} erases {self.property}, not {asked.property}. Set --data.property to match.",
        )
        ours, theirs = set(self.labels), set(asked.labels)
        kinds = [f"the classes {', '.join(each.labels[:20])}" if each.labels else "a number" for each in (self, asked)]
        require(
            len(ours & theirs) >= _SHARED_CLASSES * max(len(ours), len(theirs)),
            f"{name} erases {kinds[0]}, and here {asked.property} has {kinds[1]}. Give data with the same labels, "
            "or fit a new eraser.",
        )
        require(
            self.masked == asked.masked,
            f"{name} was fitted on {'' if self.masked else 'non-'}masked tokens, whose vectors are unlike these. "
            f"Use --data.masked {'true' if self.masked else 'false without scoring masks at the output head'}, "
            "or fit a new eraser.",
        )


@dataclass(frozen=True, eq=False)
class Eraser:
    """The affine map `x - ((x - centre) @ read) @ write`.

    `read` is [width, rank], `write` is [rank, width] and `centre` is [width], all float64 on the CPU.
    """

    read: Tensor
    write: Tensor
    centre: Tensor
    origin: Origin | None = None

    @classmethod
    def orthogonal(cls, basis: Any, centre: Any = None) -> "Eraser":
        """Remove the span of orthonormal columns [width, rank]. With a `centre`, that point stays where it is."""
        basis = torch.as_tensor(basis).double().cpu()
        centre = basis.new_zeros(len(basis)) if centre is None else torch.as_tensor(centre).double().cpu()
        return cls(basis, basis.t(), centre)

    @property
    def width(self) -> int:
        return self.read.shape[0]

    @property
    def rank(self) -> int:
        """The number of directions removed."""
        return self.read.shape[1]

    @property
    def is_projection(self) -> bool:
        """Whether erasing twice is the same as erasing once."""
        return torch.allclose(self.write @ self.read, torch.eye(self.rank, dtype=torch.float64), atol=1e-3)

    def __call__(self, vectors: Array) -> Array:
        """Erase a tensor or an array [..., width], in float32 or better whatever its type."""
        if isinstance(vectors, np.ndarray):
            return self(torch.from_numpy(np.array(vectors, np.result_type(vectors, np.float32)))).numpy()
        x = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
        with torch.autocast(x.device.type, enabled=False):
            return (x - ((x - self.centre.to(x)) @ self.read.to(x)) @ self.write.to(x)).to(vectors.dtype)

    def prefix(self, rank: int) -> "Eraser":
        """Remove the first `rank` directions only. For INLP, these are its first rounds."""
        return replace(self, read=self.read[:, :rank], write=self.write[:rank])

    def complement(self) -> "Eraser":
        """Keep what this eraser removes, and remove all the rest."""
        left, values, right = torch.linalg.svd(torch.eye(self.width, dtype=torch.float64) - self.read @ self.write)
        rank = self.width - self.rank
        return replace(self, read=left[:, :rank] * values[:rank], write=right[:rank])

    def variance_removed(self, covariance: Tensor) -> float:
        """The variance of what is subtracted, as a share of the whole."""
        covariance = covariance.cpu()
        removed = ((self.read.T @ covariance @ self.read) * (self.write @ self.write.T)).sum()
        return float(removed / covariance.trace()) if removed else 0.0

    def to_bytes(self) -> bytes:
        tensors = {name: getattr(self, name).detach().cpu().numpy() for name in ("read", "write", "centre")}
        return erasers.to_bytes(tensors, asdict(self.origin) if self.origin else None)

    @classmethod
    def from_bytes(cls, content: bytes, name: object = "The eraser") -> "Eraser":
        with erasers.opened(content, name) as (arrays, origin):
            read, write, centre = (torch.from_numpy(arrays[name]) for name in ("read", "write", "centre"))
            return cls(read, write, centre, Origin(**origin) if origin else None)

    def shared(self, ranks: Ranks) -> "Eraser":
        """The first rank's, laid out in memory as if it were loaded, so that a resumed study rounds alike.

        Ranks round differently, and may choose opposite signs for an eigenvector.
        """
        return Eraser.from_bytes(ranks.from_first(self.to_bytes))

    def save(self, path: str | Path) -> None:
        write_atomically(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | Path) -> "Eraser":
        """Read an eraser from its file, or from the folder of the run that fitted it."""
        return cls.from_bytes(*erasers.read(path))


def orthonormal(columns: Tensor, beside: Tensor | None = None, tolerance: float = 1e-6) -> Tensor:
    """An orthonormal basis [width, true rank] of what `columns` add to the orthonormal columns `beside`."""
    lengths = columns.norm(dim=0)
    # Unit length first, so that a rare class's short column counts as much as any other.
    columns = columns / torch.where(lengths > 0, lengths, 1)
    if beside is not None:
        for _ in range(2):  # the second round removes the first one's rounding error
            columns = columns - beside @ (beside.T @ columns)
    left, values, _ = torch.linalg.svd(columns, full_matrices=False)
    return left[:, values > tolerance]
