"""The edits that a study fits: the frozen projection, which erases, and the shifts, which swap."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_amnesic.data.no_label import NO_LABEL
from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.models.engines.kernels import product
from lightning_amnesic.models.hooks import Context, Edit


class Projection(nn.Module):
    """An eraser as a frozen layer. It has no parameters or buffers, so a Trainer has nothing to move or broadcast."""

    def __init__(self, eraser: Eraser) -> None:
        super().__init__()
        self.eraser = eraser
        self._copies: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}

    def _parts(self, device: torch.device, dtype: torch.dtype = torch.float32) -> list[Tensor]:
        if (device, dtype) not in self._copies:
            with torch.inference_mode(False):  # a later `fit` may need them
                parts = self.eraser.read.T, self.eraser.write.T, self.eraser.centre
                self._copies[device, dtype] = [part.to(device, dtype).contiguous().clone() for part in parts]
        return self._copies[device, dtype]

    def directions(self, device: torch.device) -> Tensor:
        """The directions [width, rank] along which vectors are moved."""
        return self._parts(device)[1]

    def coordinates(self, vectors: Tensor) -> Tensor:
        """How much [n, rank] of each removed direction the vectors [n, width] hold."""
        read, _, centre = self._parts(vectors.device, vectors.dtype)
        return product(vectors - centre, read)

    def forward(self, vectors: Tensor, _context: Context | None = None) -> Tensor:
        return vectors - product(self.coordinates(vectors), self._parts(vectors.device, vectors.dtype)[1])


class Shift:
    """Adds to each vector its label's row of `moves` [columns, width]. One with no label stays where it is."""

    def __init__(self, moves: Tensor, concept: Concept) -> None:
        self.moves, self.concept = functional.pad(moves.float(), (0, 0, 0, 1)), concept

    def __call__(self, vectors: Tensor, context: Context) -> Tensor:
        self.moves = self.moves.to(vectors.device)
        rows, values = self.concept.slots(context.labels)
        return vectors + values[:, None] * self.moves[rows]


class Toward:
    """Moves each labelled vector to the value in `destinations` [sentences] that its sentence's counterfactual has.

    `offsets` [columns, width] are the property's directions. A value that is not `seen` [columns] moves nothing.
    """

    def __init__(self, offsets: Tensor, seen: Tensor, concept: Concept, destinations: Tensor) -> None:
        self.shift, self.seen, self.destinations = Shift(offsets, concept), functional.pad(seen, (0, 1)), destinations

    def __call__(self, vectors: Tensor, context: Context) -> Tensor:
        self.seen, self.destinations = self.seen.to(vectors.device), self.destinations.to(vectors.device)
        there, origin = replace(context, labels=self.destinations[context.sentences]), torch.zeros_like(vectors)
        known = (
            self.seen[self.shift.concept.slots(context.labels)[0]]
            & self.seen[self.shift.concept.slots(there.labels)[0]]
        )
        return vectors + known[:, None] * (self.shift(origin, there) - self.shift(origin, context))


class Relabelled:
    """An edit that is given other `labels` [keys], wherever there is a real one.

    A sentence's `keys` begin at its entry of `starts`. It has one for each word, and then one for any other position.
    """

    def __init__(self, edit: Edit, labels: Tensor, keys: Tensor, starts: Tensor) -> None:
        self.edit, self.labels, self.keys, self.starts = edit, labels, keys, starts

    def __call__(self, vectors: Tensor, context: Context) -> Tensor:
        assert context.sentences is not None
        assert context.words is not None
        self.labels, self.keys, self.starts = (x.to(vectors.device) for x in (self.labels, self.keys, self.starts))
        last = self.starts[context.sentences + 1] - 1
        places = torch.where(context.words < 0, last, (self.starts[context.sentences] + context.words).minimum(last))
        real = ~context.labels.isnan() if context.labels.is_floating_point() else context.labels != NO_LABEL
        relabelled = replace(context, labels=self.labels[self.keys[places]])
        return torch.where(real[:, None], self.edit(vectors, relabelled), vectors)


class ByFold:
    """Each sentence gets the one of `edits` that its entry of `folds` names."""

    def __init__(self, edits: Sequence[Edit], folds: Tensor) -> None:
        self.edits, self.folds = edits, folds

    def __call__(self, vectors: Tensor, context: Context) -> Tensor:
        self.folds, edited = self.folds.to(vectors.device), vectors
        for fold, edit in enumerate(self.edits):
            edited = torch.where((self.folds[context.sentences] == fold)[:, None], edit(vectors, context), edited)
        return edited


def carried(edit: Edit, linear: Callable[[Tensor], Tensor]) -> Edit | None:
    """The edit that has the same effect after a `linear` map of the vectors. None unless it only adds fixed moves."""
    if isinstance(edit, Shift):
        return Shift(linear(edit.moves[:-1]), edit.concept)
    if isinstance(edit, Relabelled) and (inner := carried(edit.edit, linear)):
        return Relabelled(inner, edit.labels, edit.keys, edit.starts)
    if isinstance(edit, ByFold) and all(edits := [carried(each, linear) for each in edit.edits]):
        return ByFold(list(filter(None, edits)), edit.folds)
    return None
