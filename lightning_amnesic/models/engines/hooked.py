"""The engine that serves any model and any site: the model's own `forward` on padded batches, with hooks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lightning_amnesic.models.anatomy import STATES_KEYWORD, Anatomy
from lightning_amnesic.models.architectures import padding_id
from lightning_amnesic.models.engines.passes import Passes, States, Vectors
from lightning_amnesic.models.hooks import Context, Edits, editing, intercept, replacing
from lightning_amnesic.models.loading.weights import computing_in, is_large
from lightning_amnesic.models.sites import ENCODER, Site
from lightning_amnesic.runtime.devices import to_device


class Finished(Exception):
    """Ends a forward pass once all that is wanted has been read, so that no logits are made."""


class Start(NamedTuple):
    """The whole `states` at a `site` of the residual stream, for a pass to go on from."""

    site: Site
    states: Tensor


class Layout(NamedTuple):
    """A batch in the shape that the model takes.

    Attributes:
        inputs: The arguments of `forward`.
        context: For every position, padding included.
        real: Where each of the passes' positions lies among the padding. None if there is no padding.
        outputs: The same at the output head, where that differs.
    """

    inputs: dict[str, Any]
    context: Context
    real: Tensor | None = None
    outputs: Tensor | None = None

    @classmethod
    def padded(cls, passes: Passes, padding: int, among: np.ndarray | None = None) -> "Layout":
        """Of the positions that are true in `among`, or of all. Any other is said to lie first."""
        among = np.ones(len(passes.ids), bool) if among is None else among
        lengths = np.add.reduceat(among, np.cumsum([0, *passes.lengths[:-1]]))
        present, places = np.arange(lengths.max()) < lengths[:, None], np.zeros(len(among), np.int64)
        places[among] = np.flatnonzero(present)
        # Padding repeats the position before it, and is then masked.
        arrays = present, places, np.flatnonzero(among)[present.cumsum() - 1]
        mask, real, source = (to_device(array, passes.ids.device) for array in arrays)
        inputs = {"input_ids": passes.ids[source].view(mask.shape).where(mask, padding), "attention_mask": mask.long()}
        if passes.types is not None:
            inputs["token_type_ids"] = passes.types[source].view(mask.shape) * mask
        context = passes.context[source]
        return cls(inputs, replace(context, edited=context.edited & mask.flatten()), real)

    @classmethod
    def of_two_stacks(cls, passes: Passes, padding: int, stack: str, generates: bool) -> "Layout":
        """For the sites in `stack`. A model that does not generate makes its decoder's input by itself."""
        sides = passes.in_decoder
        encoder, decoder = (cls.padded(replace(passes, types=None), padding, each) for each in (~sides, sides))
        inputs = encoder.inputs | {f"decoder_{name}": x for name, x in decoder.inputs.items() if generates}
        return (encoder if stack == ENCODER else decoder)._replace(inputs=inputs, outputs=decoder.real)

    def pick(self, states: Tensor, positions: Tensor, at_head: bool = False) -> Tensor:
        """From states [rows, length, width], those at some of the passes' positions."""
        real = self.outputs if at_head and self.outputs is not None else self.real
        return states.flatten(0, 1)[(positions if real is None else real[positions]).to(states.device)]


@dataclass(frozen=True)
class HookedEngine:
    """It keeps gradients where an edit has parameters.

    Attributes:
        skips: Whether a pass may resume from recorded states. If not, it starts from the embeddings.
        kernels: Layers, each with a faster function that stands in for it while no gradient is needed.
    """

    model: Any
    anatomy: Anatomy
    dtype: torch.dtype
    skips: bool = True
    kernels: Sequence[tuple[nn.Module, Callable[..., Tensor]]] = ()

    def run(self, passes: Passes, sites: Collection[Site], edits: Edits) -> Vectors:
        return self.forward(self.layout(passes), passes, sites, edits)

    def compare(
        self, passes: Passes, sites: Collection[Site], conditions: Sequence[Edits], batch_size: int
    ) -> Iterator[Vectors]:
        """See `Backbone.compare`."""
        layout, states = self.layout(passes), States()
        with ExitStack() as stack:
            if self.anatomy.encoder:  # no edit in the decoder changes what the encoder gives
                encoder = self.model.get_submodule(self.anatomy.encoder)
                stack.enter_context(
                    encoder.register_forward_hook(lambda *x: layout.inputs.update(encoder_outputs=x[2]))
                )
            unedited = self.forward(layout, passes, sites, {}, record=states if conditions else None)
        yield unedited
        for edits in conditions:
            later, first = [site for site in sites if site >= min(edits)], min(edits).residual
            yield self.forward(layout, passes, later, edits, resume=Start(first, states[first]) if self.skips else None)

    def layout(self, passes: Passes) -> Layout:
        padding = padding_id(self.model.config) or 0
        if self.anatomy.stack:
            return Layout.of_two_stacks(passes, padding, self.anatomy.stack, self.model.can_generate())
        return Layout.padded(passes, padding)

    def forward(
        self,
        layout: Layout,
        passes: Passes,
        sites: Collection[Site],
        edits: Edits,
        record: States | None = None,
        resume: Start | None = None,
    ) -> Vectors:
        """One call of the model. `record` gains the states that it lacks, and `resume` skips the earlier blocks."""
        first = resume.site if resume else self.anatomy.layers[0]
        model, anatomy, vectors = self.model, self.anatomy, Vectors()

        def read(site: Site, states: Tensor) -> Tensor:
            # A model that pools before its decoder has one vector for each pass already.
            rows = passes.outputs if site.is_head else passes.read
            own = states if states.ndim == 2 else layout.pick(states, rows, site.is_head)
            vectors[site] = own.to(passes.ids.device, torch.float32)
            if len(vectors) == len(set(sites)):
                raise Finished
            return states

        with ExitStack() as stack:
            for module, forward in self._stand_ins(first, hooked_inside=any(site.part for site in edits)):
                stack.enter_context(replacing(module, "forward", forward))
            # The last hook to be added runs first, so a site's states are resumed or recorded, edited, and then read.
            for site in sites:
                stack.enter_context(intercept(model, anatomy, site, partial(read, site)))
            for site, edit in edits.items():
                stack.enter_context(editing(model, anatomy, site, edit, lambda _: layout.context))
            if resume:
                stack.enter_context(intercept(model, anatomy, first, lambda _: resume.states))
            if record is not None:
                for site in anatomy.layers:
                    stack.enter_context(intercept(model, anatomy, site, partial(_recorded, record, site)))
            with computing_in(model, self.dtype), suppress(Finished):
                model(**layout.inputs)
        return vectors

    def _stand_ins(self, first: Site, hooked_inside: bool) -> Iterator[tuple[nn.Module, Callable[..., Any]]]:
        """What blocks and their layers compute in a pass that begins at `first`."""
        # The backward pass would recompute a block after the hooks inside it had come off.
        recomputes = torch.is_grad_enabled() and is_large(self.model) and not hooked_inside
        before = list(zip(self.anatomy.blocks, self.anatomy.returns, strict=True))[: first.layer]
        for path in dict.fromkeys(self.anatomy.blocks):
            block = self.model.get_submodule(path)
            forward = partial(self._recomputed, block.forward) if recomputes else block.forward
            skipped = [returns for earlier, returns in before if earlier == path]
            if skipped or recomputes:
                yield block, partial(_unless_skipped, skipped, forward)
        yield from () if torch.is_grad_enabled() else self.kernels

    def _recomputed(self, forward: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Keeps only the block's input for the gradient, where its inner states would outweigh the model."""

        def run(*args: Any) -> Any:
            with computing_in(self.model, self.dtype):
                return forward(*args, **keywords)

        return checkpoint(run, *args, use_reentrant=False)


def _recorded(record: States, site: Site, states: Tensor) -> Tensor:
    record.setdefault(site, states)
    return states


def _unless_skipped(skipped: list[int | None], forward: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """A skipped block hands its input on; the model's own code still makes masks and rotary angles."""
    if not skipped:
        return forward(*args, **keywords)
    states, more = args[0] if args else keywords[STATES_KEYWORD], skipped.pop(0)
    return states if more is None else (states, *[None] * more)
