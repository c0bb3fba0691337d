"""Sites: the places in a model where vectors are read or edited. Only this module parses, prints and orders them."""

import re
from dataclasses import dataclass, replace
from functools import total_ordering
from math import inf

from lightning_amnesic.errors import AmnesicError

_SPELLING = re.compile(r"(?:(encoder|decoder)\.)?(\d+)(?:\.([a-z_]+)(?:\.(\d+))?)?", re.ASCII)
ATTENTION, MLP = "attention", "mlp"
ENCODER, DECODER = "encoder", "decoder"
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
        stack: In an encoder-decoder, `encoder` or `decoder`. Each has its own layers from 0.
    """

    layer: int | None
    part: str = ""
    attention_head: int | None = None
    stack: str = ""

    @classmethod
    def parse(cls, name: object) -> "Site":
        """The site that a flag or a stored file names: `head`, `6`, `6.mlp` or `encoder.6`."""
        if name == "head":
            return HEAD
        if not (match := _SPELLING.fullmatch(str(name))):
            raise AmnesicError(
                f"There is no layer {name!r}. Give a whole number from 0, head, or a part of a block such as 9.mlp, "
                "9.attention or 9.attention.6. In an encoder-decoder, put encoder. or decoder. before it."
            )
        stack, layer, part, head = match.groups()
        return cls(int(layer), part or "", None if head is None else int(head), stack or "")

    @property
    def name(self) -> int | str:
        """The reverse of `parse`. A layer of the residual stream is stored as a number."""
        if self.layer is None:
            return "head"
        parts = [
            str(each) for each in (self.stack, self.layer, self.part, self.attention_head) if each not in ("", None)
        ]
        return ".".join(parts) if parts[1:] else self.layer

    def __str__(self) -> str:
        return str(self.name)

    @property
    def in_words(self) -> str:
        if self.stack:
            return f"{replace(self, stack='').in_words} of the {self.stack}"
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
    def _order(self) -> tuple[bool, float, str, float]:
        layer, head = (inf if each is None else each for each in (self.layer, self.attention_head))
        return self.stack != ENCODER, layer, self.part, head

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
        return Site(self.layer, stack=self.stack)

    @property
    def next_residual(self) -> "Site":
        """The site itself or, for a part of a block, that block's output. No attention lies between the two."""
        return Site(self.layer + 1, stack=self.stack) if self.layer is not None and self.part else self

    def is_final(self, depth: int) -> bool:
        """Whether no attention follows, so that an edit stays at its position. The last stack has `depth` blocks."""
        return self.stack != ENCODER and self.next_residual.layer in (None, depth)


HEAD = Site(None)
EMBEDDINGS = Site(0)


def residual_sites(depth: int, stack: str = "") -> list[Site]:
    """The embeddings, and the output of each of `depth` blocks."""
    return [Site(layer, stack=stack) for layer in range(depth + 1)]
