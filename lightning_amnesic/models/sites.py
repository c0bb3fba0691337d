"""Sites: the places in a model where vectors are read or edited. Only this module parses, prints and orders them."""

import re
from dataclasses import dataclass
from functools import total_ordering
from math import inf

from lightning_amnesic.errors import AmnesicError

_SPELLING = re.compile(r"(\d+)(?:\.([a-z_]+)(?:\.(\d+))?)?", re.ASCII)


@total_ordering
@dataclass(frozen=True)
class Site:
    """Sites sort in the order of a forward pass, and the parts of one block by name.

    Attributes:
        layer: 0 for the embeddings, and n for the output of the n-th block. None for the output head, which is the
            input of the model's last linear layer.
        part: Empty for the residual stream. Else a part of the next block, by its name in `hooks.PARTS`: so `0.mlp` is
            in the first block, between the layers 0 and 1.
        attention_head: Which one, for a part that is divided among heads.
    """

    layer: int | None
    part: str = ""
    attention_head: int | None = None

    @classmethod
    def parse(cls, name: object) -> "Site":
        """The site that a flag or a stored file names: `head`, `6`, or a part such as `6.mlp`."""
        if name == "head":
            return HEAD
        if not (match := _SPELLING.fullmatch(str(name))):
            raise AmnesicError(f"There is no layer {name!r}. Give a whole number from 0, or head.")
        layer, part, head = match.groups()
        return cls(int(layer), part or "", None if head is None else int(head))

    @property
    def name(self) -> int | str:
        """The reverse of `parse`. A layer of the residual stream is stored as a number."""
        if self.layer is None:
            return "head"
        return (
            f"{self.layer}.{self.part}{'' if self.attention_head is None else f'.{self.attention_head}'}"
            if self.part
            else self.layer
        )

    def __str__(self) -> str:
        return str(self.name)

    @property
    def in_words(self) -> str:
        return "the head" if self.is_head else f"layer {self}"

    def __lt__(self, other: "Site") -> bool:
        return self._order < other._order

    @property
    def _order(self) -> tuple[float, str, int]:
        return inf if self.layer is None else self.layer, self.part, self.attention_head or 0

    @property
    def is_head(self) -> bool:
        """Whether this is the output head."""
        return self.layer is None

    @property
    def is_residual(self) -> bool:
        """Whether it lies between two blocks, or before the first or after the last."""
        return self.layer is not None and not self.part

    @property
    def residual(self) -> "Site":
        """The site itself or, for a part of a block, that block's input."""
        return Site(self.layer)

    @property
    def next_residual(self) -> "Site":
        """The site itself or, for a part of a block, that block's output. No attention lies between the two."""
        return Site(self.layer + 1) if self.layer is not None and self.part else self

    def is_final(self, depth: int) -> bool:
        """Whether no attention follows in a model of `depth` blocks, so that an edit stays at its own position."""
        return self.next_residual.layer in (None, depth)


HEAD = Site(None)
EMBEDDINGS = Site(0)


def residual_sites(depth: int) -> list[Site]:
    """The embeddings, and the output of each of `depth` blocks."""
    return [Site(layer) for layer in range(depth + 1)]
