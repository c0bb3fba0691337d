"""Sites: the places in a model where vectors are read or edited. Only this module parses, prints and orders them."""

import re
from dataclasses import dataclass
from functools import total_ordering
from math import inf

from lightning_amnesic.errors import AmnesicError

_SPELLING = re.compile(r"(\d+)(?:\.([a-z_]+)(?:\.(\d+))?)?", re.ASCII)
ATTENTION, MLP = "attention", "mlp"
PART_KINDS = ("residual", "heads", ATTENTION, MLP)


@total_ordering
@dataclass(frozen=True)
class Site:
    """Sites sort in the order of a forward pass, and the parts of one block by name, each after its heads.

    Attributes:
        layer: 0 for the embeddings, and n for the output of the n-th block. None for the output head, which is the
            input of the model's last linear layer.
        part: Empty for the residual stream. Else a part of the next block: `attention`, `mlp`, or a name in
            `hooks.PARTS`. So `0.mlp` is in the first block, between the layers 0 and 1.
        attention_head: One head of the attention, before the heads are projected and added up.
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
            raise AmnesicError(
                f"There is no layer {name!r}. Give a whole number from 0, head, or a part of a block such as 9.mlp, "
                "9.attention or 9.attention.6."
            )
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
        if self.attention_head is not None:
            return f"attention head {self.layer}.{self.attention_head}"
        if self.part in (ATTENTION, MLP):
            return f"the {'MLP' if self.part == MLP else self.part} of block {self.layer}"
        return "the output head" if self.is_head else f"layer {self}"

    @property
    def kind(self) -> str:
        """For any site but the output head, its name in `--parts`."""
        return "heads" if self.attention_head is not None else self.part or "residual"

    def __lt__(self, other: "Site") -> bool:
        return self._order < other._order

    @property
    def _order(self) -> tuple[float, str, float]:
        layer, head = (inf if each is None else each for each in (self.layer, self.attention_head))
        return layer, self.part, head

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
