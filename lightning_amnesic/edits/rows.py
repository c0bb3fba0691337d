"""Labelled vectors that arrive in chunks, spread over ranks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_amnesic.edits.concepts import Classes, Concept
from lightning_amnesic.edits.moments import Moments, MomentSums
from lightning_amnesic.runtime.ranks import Ranks


class Chunk(NamedTuple):
    """Float32 `vectors` [n, width], their `labels` [n], and their indices `places` [n] in the whole data set."""

    vectors: Tensor
    labels: Tensor
    places: Tensor


@dataclass(frozen=True)
class Rows:
    """This rank's share of a data set. `chunks` starts a fresh pass over it, so it need not fit in memory."""

    chunks: Callable[[], Iterable[Chunk]]
    width: int
    concept: Concept
    ranks: Ranks = field(default_factory=Ranks)

    @classmethod
    def of(cls, vectors: Tensor, labels: Tensor, concept: Concept | None = None, chunk: int = 2048) -> "Rows":
        """Rows that are all in this process's memory. By default the labels are classes, numbered from 0."""
        places = torch.arange(len(labels), device=labels.device)
        chunks = list(map(Chunk, vectors.float().split(chunk), labels.split(chunk), places.split(chunk)))
        concept = concept or Classes.numbered(int(labels.max()) + 1)
        return cls(lambda: chunks, vectors.shape[1], concept, Ranks(device=vectors.device))

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.chunks())

    def map(self, transform: Callable[[Tensor], Tensor]) -> "Rows":
        return replace(self, chunks=lambda: (chunk._replace(vectors=transform(chunk.vectors)) for chunk in self))

    def last(self, count: int) -> "Rows":
        """The same rows, with only their last `count` coordinates."""
        return replace(self.map(lambda vectors: vectors[:, -count:].contiguous()), width=count)

    def in_memory(self) -> "Rows":
        """The same rows, read once and kept in memory."""
        chunks = list(self)
        return replace(self, chunks=lambda: chunks)

    @cached_property
    def moments(self) -> Moments:
        for _ in self.measuring():
            pass
        return vars(self)["moments"]

    def encoded_along(self, directions: Tensor) -> "Rows":
        """The same rows, from which a closed-form eraser removes these `directions` [width, k]."""
        rows = replace(self)
        vars(rows)["moments"] = replace(self.moments, within=directions.to(self.ranks.device))
        return rows

    def measuring(self) -> "Rows":
        """The same rows. A full pass over them also computes and caches `moments`, which saves a second pass."""

        def chunks() -> Iterator[Chunk]:
            sums = MomentSums(self.width, self.concept, self.ranks.device)
            for chunk in self:
                sums.add(chunk.vectors, chunk.labels)
                yield chunk
            vars(self)["moments"] = sums.over(self.ranks)

        return self if "moments" in vars(self) else replace(self, chunks=chunks)

    @cached_property
    def vectors(self) -> Tensor:
        return self.gathered().vectors

    @cached_property
    def labels(self) -> Tensor:
        return self.gathered().labels

    def gathered(self, *, first_only: bool = False) -> Chunk:
        """All ranks' rows in the data set's order, on the CPU. With `first_only`, only the first rank gets them."""
        empty = Chunk(torch.empty(0, self.width), torch.from_numpy(self.concept.encode([])), torch.arange(0))
        local_chunks = iter([Chunk(*(part.cpu() for part in chunk)) for chunk in self])
        received = [empty]
        # Each rank in turn broadcasts its chunks, and then an empty one to say that it has no more.
        for source in range(self.ranks.size):
            while True:
                chunk = next(local_chunks, empty) if source == self.ranks.rank else empty
                chunk = Chunk(*(self.ranks.share(part, source) for part in chunk))
                if not len(chunk.labels):
                    break
                if self.ranks.first or not first_only:
                    received.append(chunk)
        joined = Chunk(*map(torch.cat, zip(*received, strict=True)))
        return joined if self.ranks.size == 1 else Chunk(*(part[joined.places.argsort()] for part in joined))
