"""Running any supported model through its own `forward`, with hooks at the sites."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lightning_amnesic.encoding.architectures import blocks_of, intercept
from lightning_amnesic.encoding.passes import Edits, Passes, States, apply_edit
from lightning_amnesic.kernels import quicker_layers
from lightning_amnesic.results import Site


class _Reached(Exception):
    """Ends a forward pass at the last site that is needed, so no vocabulary logits are made."""


@contextmanager
def _computing(module: nn.Module, forward: Callable[..., Tensor]) -> Iterator[None]:
    """Within the block, the module keeps its hooks and computes `forward`."""
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


class HookedEngine:
    """The plain path: padded batches, and gradients where an edit has parameters."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model, self.dtype = model, dtype

    def __call__(
        self, passes: Passes, sites: Collection[Site], edits: Edits, record: States | None, resume: States | None
    ) -> dict[Site, Tensor]:
        device, blocks = passes.ids.device, blocks_of(self.model)
        lengths = torch.tensor(passes.lengths, device=device)
        real = torch.arange(max(passes.lengths), device=device) < lengths[:, None]
        padding = self.model.config.pad_token_id or 0
        ids = torch.full_like(real, padding, dtype=torch.long).masked_scatter(real, passes.ids)
        first = min(edits) if resume else 0
        last: Site = "head" if "head" in sites else max(map(int, sites))
        vectors: dict[Site, Tensor] = {}

        def at_layer(layer: int, states: Tensor) -> Tensor:
            if resume and layer == first:
                states = resume[layer]
            if record is not None:
                record[layer] = states
            if layer in edits:
                edited = apply_edit(edits[layer], states[real], passes.edited, passes.labels)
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
            # Skipped blocks hand their input on; the model's own code still makes masks and rotary angles.
            for block in list(blocks)[:first]:
                stack.enter_context(_computing(block, lambda states, *_args, **_kwargs: states))
            for linear, quicker in quicker_layers(blocks, self.dtype):
                stack.enter_context(_computing(linear, quicker))
            for layer in range(first, len(blocks) + 1):
                stack.enter_context(intercept(self.model, layer, partial(at_layer, layer)))
            stack.enter_context(intercept(self.model, "head", at_head))
            stack.enter_context(torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32))
            with suppress(_Reached):
                self.model(input_ids=ids, attention_mask=real.long())
        return vectors
