"""Running any model through its own `forward`, with hooks at the sites."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lightning_amnesic.encoding.anatomy import Anatomy, intercept
from lightning_amnesic.encoding.architectures import padding_id
from lightning_amnesic.encoding.passes import Edits, Passes, States, apply_edit
from lightning_amnesic.encoding.weights import computing_in, is_large
from lightning_amnesic.kernels import quicker_layers
from lightning_amnesic.results import Site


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


@dataclass(frozen=True)
class HookedEngine:
    """The plain path: padded batches, and gradients where an edit has parameters.

    Unless it `skips`, a pass that could resume from recorded states starts from the beginning.
    """

    model: Any
    anatomy: Anatomy
    dtype: torch.dtype
    skips: bool = True

    def __call__(
        self,
        passes: Passes,
        sites: Collection[Site],
        edits: Edits | None = None,
        record: States | None = None,
        resume: States | None = None,
    ) -> dict[Site, Tensor]:
        device, changes = passes.ids.device, edits or {}
        lengths = torch.tensor(passes.lengths, device=device)
        real = torch.arange(max(passes.lengths), device=device) < lengths[:, None]
        padding = torch.full_like(real, padding_id(self.model.config) or 0, dtype=torch.long)
        inputs = {"input_ids": padding.masked_scatter(real, passes.ids), "attention_mask": real.long()}
        if passes.types is not None:
            inputs["token_type_ids"] = torch.zeros_like(padding).masked_scatter(real, passes.types)
        first = min(changes) if resume and self.skips else 0
        last: Site = "head" if "head" in sites else max(map(int, sites))
        vectors: dict[Site, Tensor] = {}

        def at_layer(layer: int, states: Tensor) -> Tensor:
            if resume and layer == first:
                states = resume[layer]
            if record is not None:
                record[layer] = states
            if layer in changes:
                edited = apply_edit(changes[layer], states[real], passes.edited, passes.labels)
                states = states.masked_scatter(real[..., None], edited)
            if layer in sites:
                vectors[layer] = states[real][passes.read].float()
            if layer == last:
                raise _Reached
            return states

        def at_head(states: Tensor) -> Tensor:
            # A model that pools before its decoder has one vector for each pass already.
            vectors["head"] = (states if states.ndim == 2 else states[real][passes.outputs]).float()
            raise _Reached

        with ExitStack() as stack:
            for module, forward in self._stand_ins(first):
                stack.enter_context(_computing(module, forward))
            for layer in range(first, len(self.anatomy.blocks) + 1):
                stack.enter_context(intercept(self.model, self.anatomy, layer, partial(at_layer, layer)))
            stack.enter_context(intercept(self.model, self.anatomy, "head", at_head))
            with computing_in(self.model, self.dtype), suppress(_Reached):
                self.model(**inputs)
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
            if self.model.dtype == torch.float32:
                yield from quicker_layers(block, self.dtype)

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
