"""Greedy decoding of some prompts under several conditions at once, so that each step reads the weights only once."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.engines.end_to_end import CausalEngine
from lightning_amnesic.models.engines.hooked import HookedEngine
from lightning_amnesic.models.engines.passes import Passes
from lightning_amnesic.models.hooks import Context, Edit, Edits, editing, replacing
from lightning_amnesic.models.loading.weights import computing_in
from lightning_amnesic.models.readout import Readout
from lightning_amnesic.models.sites import ENCODER, HEAD, Site
from lightning_amnesic.runtime.devices import to_device

Reply = tuple[int, ...]
"""The tokens that a model wrote. The last is an end token, unless it ran out of room."""


class ReplyEdits(NamedTuple):
    """One condition: its edits at the `prompt`'s edited positions, and those at every `new` token."""

    prompt: Edits
    new: Edits


UNEDITED = ReplyEdits({}, {})


@dataclass(frozen=True)
class Decoding:
    """A row is one of the `prompts` under one of the `conditions`, with all of the first condition's rows first.

    A new token has the context of its prompt's last. If the prompts are `paired`, each in the first half takes the
    tokens that its partner in the second half chooses.
    """

    prompts: Passes
    conditions: Sequence[ReplyEdits]
    new_tokens: int
    ends: Collection[int]
    paired: bool = False

    @property
    def last(self) -> np.ndarray:
        """Each prompt's last position."""
        return np.cumsum(self.prompts.lengths) - 1

    def edits(self, rows: np.ndarray, new: bool) -> dict[Site, Edit]:
        """For vectors that belong to `rows` [n], which rise."""
        sizes = np.bincount(rows // len(self.last), minlength=len(self.conditions)).tolist()
        own = [each.new if new else each.prompt for each in self.conditions]
        return {site: partial(_by_condition, [x.get(site) for x in own], sizes) for edits in own for site in edits}

    def context(self, positions: np.ndarray, new: bool) -> Context:
        context = self.prompts.context[to_device(positions, self.prompts.ids.device)]
        return replace(context, edited=torch.ones_like(context.edited)) if new else context

    def replies(self, tokens: Sequence[Sequence[int]]) -> list[list[Reply]]:
        """By condition and by prompt, from each row's tokens, which may go on past its end."""
        lengths = [next((i + 1 for i, token in enumerate(own) if token in self.ends), len(own)) for own in tokens]
        cut, count = [tuple(own[:length]) for own, length in zip(tokens, lengths, strict=True)], len(self.last)
        return [cut[start : start + count] for start in range(0, len(cut), count)]


def _by_condition(edits: Sequence[Edit | None], sizes: list[int], vectors: Tensor, context: Context) -> Tensor:
    spans = (slice(end - size, end) for end, size in zip(np.cumsum(sizes).tolist(), sizes, strict=True))
    pairs = zip(edits, spans, strict=True)
    return torch.cat(
        [edit(vectors[at], context[at]) if edit and at.stop > at.start else vectors[at] for edit, at in pairs]
    )


@dataclass
class _Memory:
    """Each block's keys and values [rows, heads, size, width]. A row also attends to its prompt's `shared` ones."""

    rows: int
    size: int
    shared: "_Memory | None" = None
    blocks: dict[int, list[Tensor]] = field(default_factory=dict)
    filled: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.filled = np.zeros(self.rows, np.int64)

    def attending(self, rows: np.ndarray, device: torch.device) -> "partial[Tensor]":
        """Attention for tokens that go on from where their `rows` [n], which rise, have got to."""
        turns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        reach = self.filled[:, None] + np.arange(turns.max() + 1)
        places = rows, turns, reach[rows, turns]
        self.filled = self.filled + np.bincount(rows, minlength=self.rows)
        hidden = np.arange(self.filled.max()) > reach[..., None]
        if self.shared:
            lengths = np.tile(self.shared.filled, self.rows // self.shared.rows)
            beyond = np.arange(self.shared.size) >= lengths[:, None]
            hidden = np.concatenate([hidden, np.repeat(beyond[:, None], reach.shape[1], 1)], 2)
        return partial(self._attend, [to_device(each, device) for each in places], to_device(hidden, device))

    def _attend(
        self,
        places: Sequence[Tensor],
        hidden: Tensor,
        block: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
    ) -> Tensor:
        (rows, turns, slots), (heads, width), used = places, key.shape[1:], int(self.filled.max())
        if block not in self.blocks:
            self.blocks[block] = [value.new_zeros(self.rows, heads, self.size, width) for _ in range(2)]
        for stored, new in zip(self.blocks[block], (key, value), strict=True):
            stored[rows, :, slots] = new.to(value.dtype)
        keys, values = (stored[:, :, :used] for stored in self.blocks[block])
        # With grouped queries, those that share a head of keys lie side by side: [rows, heads, turns * group, width].
        queries = value.new_zeros(self.rows, heads, hidden.shape[1], query.shape[1] // heads, width)
        queries[rows, :, turns] = (query * (scale or width**-0.5)).to(value.dtype).unflatten(1, (heads, -1))
        flat = queries.flatten(2, 3)
        shared = self.shared.blocks[block] if self.shared else None
        scores = torch.cat([flat @ keys.mT, _by_prompt(flat, shared[0].mT)], 3) if shared else flat @ keys.mT
        scores = scores.float().unflatten(2, queries.shape[2:4]).masked_fill_(hidden[:, None, :, None], -torch.inf)
        weights = scores.softmax(-1).flatten(2, 3).to(value.dtype)
        mixed = weights[..., :used] @ values
        if shared:
            mixed += _by_prompt(weights[..., used:], shared[1])
        return mixed.view_as(queries)[rows, :, turns].flatten(1, 2)


def _by_prompt(by_row: Tensor, by_prompt: Tensor) -> Tensor:
    """The product of each row's matrices [rows, heads, i, j] with its prompt's [prompts, heads, j, k]."""
    return torch.einsum("cphij,phjk->cphik", by_row.unflatten(0, (-1, len(by_prompt))), by_prompt).flatten(0, 1)


def end_to_end(engine: CausalEngine, readout: Readout, job: Decoding) -> list[list[Reply]]:
    """What lies before a prompt's first edit is computed once for all conditions, and a finished row is dropped."""
    prompts, count, device = job.prompts, len(job.conditions), job.prompts.ids.device
    lengths = np.array(prompts.lengths)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    edits_prompts = any(each.prompt for each in job.conditions)
    common = np.minimum(prompts.first_edits if edits_prompts else lengths, lengths - 1)
    is_common = np.arange(len(owners)) < (job.last + 1 - lengths + common)[owners]

    def head(memory: _Memory, rows: np.ndarray, passes: Passes, edits: Edits) -> Tensor:
        """The output head's vector for the last of each row's tokens."""
        passes = replace(passes, outputs=to_device(np.flatnonzero(np.diff(rows, append=-1)), device))
        return engine.forward(engine.layout(passes, memory.attending(rows, device)), passes, [HEAD], edits)[HEAD]

    shared = _Memory(len(lengths), int(common.max())) if common.any() else None
    if shared:
        head(shared, owners[is_common], prompts.only(to_device(np.flatnonzero(is_common), device)), {})
    memory = _Memory(count * len(lengths), int((lengths - common).max()) + job.new_tokens, shared)
    rest = np.flatnonzero(~is_common)
    rows = (owners[rest] + len(lengths) * np.arange(count)[:, None]).ravel()
    vectors = head(memory, rows, prompts.only(to_device(np.tile(rest, count), device)), job.edits(rows, new=False))
    rows, written = np.arange(memory.rows), np.zeros((memory.rows, job.new_tokens), np.int64)
    for step in range(job.new_tokens):
        chosen = readout(vectors[len(rows) // 2 * job.paired :]).predictions.cpu().numpy()
        written[rows, step] = np.tile(chosen, 1 + job.paired)
        rows = rows[~np.isin(written[rows, step], list(job.ends))]
        if not len(rows) or step + 1 == job.new_tokens:
            break
        last = job.last[rows % len(lengths)]
        before = prompts.only(to_device(last, device))
        ids, context = to_device(written[rows, step], device), job.context(last, new=True)
        passes = replace(before, ids=ids, positions=before.positions + step + 1, context=context)
        vectors = head(memory, rows, passes, job.edits(rows, new=True))
    return job.replies(written.tolist())


def hooked(engine: HookedEngine, job: Decoding) -> list[list[Reply]]:
    """Any model's own `generate`. Not every decoder bears padding, so prompts of one length are decoded together."""
    written: dict[int, list[int]] = {}
    for prompts in [np.arange(len(job.last))] if engine.anatomy.stack else _of_one_length(job):
        rows = (prompts + len(job.last) * np.arange(len(job.conditions))[:, None]).ravel()
        written |= zip(rows.tolist(), _generated(engine, job, rows), strict=True)
    return job.replies([written[row] for row in sorted(written)])


def _of_one_length(job: Decoding) -> Iterator[np.ndarray]:
    """Partners stay together, whatever their two lengths."""
    lengths = np.array(job.prompts.lengths).reshape(1 + job.paired, -1)
    kinds = np.tile(np.unique(lengths, axis=1, return_inverse=True)[1].ravel(), len(lengths))
    return (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))


def _generated(engine: HookedEngine, job: Decoding, rows: np.ndarray) -> list[list[int]]:
    from transformers import GenerationConfig, LogitsProcessorList

    device, prompts = job.prompts.ids.device, rows % len(job.last)
    lengths = np.array(job.prompts.lengths)[prompts]
    own_lengths = np.full_like(lengths, job.prompts.in_decoder[: lengths[0]].sum()) if engine.anatomy.stack else lengths
    back = np.arange(own_lengths.max())[::-1]
    real = back < own_lengths[:, None]
    decoded = encoded = job.last[prompts, None] - back * real
    if engine.anatomy.stack:  # an encoder is padded on the right
        real = np.arange((lengths - own_lengths).max()) < (lengths - own_lengths)[:, None]
        encoded = (job.last[prompts] + 1 - lengths)[:, None] + np.arange(real.shape[1]) * real
    # The same layers, with none of the checkpoint's penalties or bans, which `generate` would otherwise apply.
    model, ends = copy(engine.model), sorted(job.ends) or None
    model.generation_config = GenerationConfig(do_sample=False, use_cache=True, eos_token_id=ends, pad_token_id=0)
    steps = 0

    def after_a_step(_ids: Tensor, scores: Tensor) -> Tensor:
        nonlocal steps
        steps += 1
        return scores.chunk(2)[1].repeat(2, 1) if job.paired else scores

    def edit(site: Site, vectors: Tensor, _context: Context) -> Tensor:
        """With a cache, and at the output head, a step has only the last positions."""
        states = vectors.unflatten(0, (len(rows), -1)).clone()
        new, positions = min(steps, states.shape[1]), encoded if site.stack == ENCODER else decoded
        spans = {False: slice(states.shape[1] - new), True: slice(states.shape[1] - new, None)}
        for is_new, span in spans.items():
            own, size = states[:, span], states[:, span].shape[1]
            at = positions[:, -1:].repeat(size, 1) if is_new else positions[:, positions.shape[1] - size :]
            if size and (change := job.edits(rows.repeat(size), is_new).get(site)):
                context = job.context(at.ravel(), is_new).to(vectors.device)
                changed = torch.where(context.edited[:, None], change(own.flatten(0, 1), context), own.flatten(0, 1))
                states[:, span] = changed.view_as(own)
        return states.flatten(0, 1)

    def everywhere(states: Tensor) -> Context:
        return Context(*[torch.ones(states.shape[:-1].numel(), dtype=torch.bool, device=states.device)] * 2)

    with ExitStack() as stack:
        for module, forward in engine.kernels:
            stack.enter_context(replacing(module, "forward", forward))
        for site in {site for each in job.conditions for edits in each for site in edits}:
            stack.enter_context(editing(model, engine.anatomy, site, partial(edit, site), everywhere))
        ids, start = (job.prompts.ids[to_device(each, device)] for each in (encoded, decoded))
        inputs = {"attention_mask": to_device(real, device).long(), "max_new_tokens": job.new_tokens}
        if engine.anatomy.stack:
            inputs |= {"decoder_input_ids": start, "decoder_start_token_id": int(start[0, 0])}
        with computing_in(model, engine.dtype):
            written = model.generate(ids, **inputs, logits_processor=LogitsProcessorList([after_a_step]))
    return written[:, start.shape[1] :].tolist()
