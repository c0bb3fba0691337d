"""Running any model through its own `forward`, with hooks at the sites."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lightning_amnesic.models.anatomy import Anatomy, intercept
from lightning_amnesic.models.architectures import padding_id
from lightning_amnesic.models.engines.passes import Edits, Passes, States, apply_edit
from lightning_amnesic.models.loading.weights import computing_in, is_large
from lightning_amnesic.runtime.devices import sent
from lightning_amnesic.stored.results import Site


class _Reached(Exception):
    """Ends a forward pass at the last site that is needed, so no vocabulary logits are made."""


@contextmanager
def _computing(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Within the block, the module keeps its hooks and computes `forward`."""
    own = vars(module).get("forward")
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if own:
            module.forward = own


class Layout(NamedTuple):
    """A batch as the model's `inputs`. `real` [positions] is each position's place among padding, if there is any."""

    inputs: dict[str, Any]
    real: Tensor | None

    @classmethod
    def padded(cls, passes: Passes, padding: int) -> "Layout":
        present = np.arange(max(passes.lengths)) < np.array(passes.lengths)[:, None]
        real, mask = (sent(each, passes.ids.device) for each in (np.flatnonzero(present), present.astype(np.int64)))
        laid = cls({"attention_mask": mask}, real)
        laid.inputs["input_ids"] = laid.put(torch.full_like(mask, padding), passes.ids)
        if passes.types is not None:
            laid.inputs["token_type_ids"] = laid.put(torch.zeros_like(mask), passes.types)
        return laid

    def taken(self, states: Tensor, chosen: Tensor | slice = slice(None)) -> Tensor:
        """From [rows, length, ...], the `chosen` of the real positions."""
        return states.flatten(0, 1)[chosen if self.real is None else self.real[chosen]]

    def put(self, states: Tensor, new: Tensor) -> Tensor:
        return (new if self.real is None else states.flatten(0, 1).index_copy(0, self.real, new)).view(states.shape)


@dataclass(frozen=True)
class HookedEngine:
    """The plain path: padded batches, and gradients where an edit has parameters.

    Unless it `skips`, a pass that could resume from recorded states starts from the beginning. Without gradients,
    `kernels` stand in for their layers.
    """

    model: Any
    anatomy: Anatomy
    dtype: torch.dtype
    skips: bool = True
    kernels: Sequence[tuple[nn.Module, Callable[..., Tensor]]] = ()

    def __call__(
        self,
        passes: Passes,
        sites: Collection[Site],
        edits: Edits | None = None,
        record: States | None = None,
        resume: States | None = None,
    ) -> dict[Site, Tensor]:
        return self.run(Layout.padded(passes, padding_id(self.model.config) or 0), passes, sites, edits, record, resume)

    def run(
        self,
        laid: Layout,
        passes: Passes,
        sites: Collection[Site],
        edits: Edits | None,
        record: States | None,
        resume: States | None,
    ) -> dict[Site, Tensor]:
        changes = edits or {}
        first = min(changes) if resume and self.skips else 0
        last: Site = "head" if "head" in sites else max(map(int, sites))
        vectors: dict[Site, Tensor] = {}

        def at_layer(layer: int, states: Tensor) -> Tensor:
            if resume and layer == first:
                states = resume[layer]
            if record is not None:
                record[layer] = states
            if layer in changes:
                states = laid.put(states, apply_edit(changes[layer], laid.taken(states), passes.edited, passes.labels))
            if layer in sites:
                vectors[layer] = laid.taken(states, passes.read).float()
            if layer == last:
                raise _Reached
            return states

        def at_head(states: Tensor) -> Tensor:
            # A model that pools before its decoder has one vector for each pass already.
            vectors["head"] = (states if states.ndim == 2 else laid.taken(states, passes.outputs)).float()
            raise _Reached

        with ExitStack() as stack:
            for module, forward in self._stand_ins(first):
                stack.enter_context(_computing(module, forward))
            for layer in range(first, len(self.anatomy.blocks) + 1):
                stack.enter_context(intercept(self.model, self.anatomy, layer, partial(at_layer, layer)))
            stack.enter_context(intercept(self.model, self.anatomy, "head", at_head))
            with computing_in(self.model, self.dtype), suppress(_Reached):
                self.model(**laid.inputs)
        return vectors

    def _stand_ins(self, first: int) -> Iterator[tuple[nn.Module, Callable[..., Any]]]:
        """What blocks and their layers compute in a pass that begins at the layer `first`."""
        recomputes = torch.is_grad_enabled() and is_large(self.model)
        for path in dict.fromkeys(self.anatomy.blocks):
            block = self.model.get_submodule(path)
            forward = partial(self._recomputed, block.forward) if recomputes else block.forward
            skipped = [self.anatomy.returns[i] for i in range(first) if self.anatomy.blocks[i] == path]
            if skipped or recomputes:
                yield block, partial(_unless_skipped, skipped, forward)
        yield from () if torch.is_grad_enabled() else self.kernels

    def _recomputed(self, forward: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Keeps only the block's input for the gradient, where its inner states would outweigh the model."""

        def run(*args: Any) -> Any:
            with computing_in(self.model, self.dtype):
                return forward(*args, **keywords)

        return checkpoint(run, *args, use_reentrant=False)


def _unless_skipped(skipped: list[int | None], forward: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """A skipped block hands its input on; the model's own code still makes masks and rotary angles."""
    if not skipped:
        return forward(*args, **keywords)
    states, more = args[0] if args else keywords["hidden_states"], skipped.pop(0)
    return states if more is None else (states, *[None] * more)
