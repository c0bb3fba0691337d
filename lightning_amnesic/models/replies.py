"""A model's replies to prompts: unedited, under edits, or with a patch; and how fluent they are."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.cache import VectorCache
from lightning_amnesic.models.engines.decoding import UNEDITED, Reply, ReplyEdits
from lightning_amnesic.models.engines.kernels import row_chunks
from lightning_amnesic.models.engines.passes import Pass, Passes, in_batches
from lightning_amnesic.models.hooks import Context
from lightning_amnesic.models.patching import counterpart_of, patch, patched
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.models.splits import in_groups
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.runtime.devices import full_precision, to_device
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.runtime.ranks import Ranks

PROMPTS_AT_ONCE = 64
# A position in decoding keeps only its keys and values, so more fit than in a pass.
_TIMES_A_BATCH = 2


def prompt_of(window: Window) -> Window:
    """A reply's window up to its first scored place, where the reply begins. So are its counterparts."""
    prompt = window.first(window.read[0] + 1)
    counterparts = []
    for each in window.counterparts:
        other = prompt_of(each.window)
        ours, theirs = each.patched
        kept = [ours[: len(prompt.ids)], theirs[: len(other.ids)]]
        counterparts.append(each._replace(window=other, outputs=each.outputs[:1], patched=kept))
    return replace(prompt, counterparts=counterparts)


def _passes(prompts: Sequence[Window]) -> list[Pass]:
    return [Pass(prompt, prompt.read) for prompt in prompts]


def under_edits(
    backbone: Backbone, prompts: Sequence[Window], conditions: Sequence[ReplyEdits], new_tokens: int, batch_size: int
) -> list[list[Reply]]:
    """By condition and by prompt. As many conditions share a batch as `batch_size` has room for."""
    replies: list[list[Reply]] = [[] for _ in conditions]
    passes = _passes(prompts)
    for run in in_batches(passes, batch_size):
        batch = Passes.of(passes[run])
        own = len(batch.lengths) * (new_tokens + max(1, (batch.lengths - batch.first_edits).max()))
        groups = min(len(conditions), -(-own * len(conditions) // (_TIMES_A_BATCH * batch_size)))
        for group in np.array_split(np.arange(len(conditions)), groups):
            written = backbone.generate(batch.to(backbone.device), [conditions[i] for i in group], new_tokens)
            for i, each in zip(group, written, strict=True):
                replies[i] += each
    return replies


def with_patch(
    backbone: Backbone, prompts: Sequence[Window], site: Site, goes_on: bool, new_tokens: int, batch_size: int
) -> list[Reply]:
    """Each prompt has one counterpart. A second row reads the same new tokens, and lends them its vectors at `site`.

    That row has the changed prompt if the patch `goes_on` through the reply, and else the prompt itself. So a reply is
    what patching a whole pass again for each token would give.
    """
    passes, replies = _passes(prompts), list[Reply]()
    for run in in_batches(passes, max(1, batch_size // 2)):
        pairs = [(one, counterpart_of(one, one.window.counterparts[0])[0]) for one in passes[run]]
        both = Passes.of([one for pair in pairs for one in pair])
        every = torch.arange(len(both.ids))
        states = backbone.run(replace(both, read=every, outputs=every).to(backbone.device), [site])[site]
        patches = [made for one, _ in pairs if (made := patched(one, one.window.counterparts[0]))]
        lenders = [replace(x[goes_on], window=replace(x[goes_on].window, edit=x[goes_on].edit & False)) for x in pairs]
        batch, starts = Passes.of([*lenders, *(made.one for made in patches)]), np.cumsum([0, *both.lengths])[:-1:2]
        sources = np.concatenate([start + made.sources for start, made in zip(starts, patches, strict=True)])
        sources = np.pad(sources, (len(batch.ids) - len(sources), 0))
        batch = replace(batch, context=replace(batch.context, sources=torch.from_numpy(sources)))
        edits = ReplyEdits({site: partial(patch, states)}, {site: _lent})
        replies += backbone.generate(batch.to(backbone.device), [edits], new_tokens, paired=True)[0][len(pairs) :]
    return replies


def _lent(vectors: Tensor, _context: Context) -> Tensor:
    return vectors.chunk(2)[0].repeat(2, 1)


def unedited(cache: VectorCache, ranks: Ranks, prompts: Sequence[Window], new_tokens: int) -> list[Reply]:
    """The ranks take batches in turn, and keep them in the cache. Every rank must call this."""
    batches = list(in_groups(prompts, lambda _: 1, PROMPTS_AT_ONCE))
    own = (
        json.dumps([i, _cached(cache, x, new_tokens)]) for i, x in enumerate(batches) if i % ranks.size == ranks.rank
    )
    written = dict(map(json.loads, ranks.join_bytes("".join(f"{line}\n" for line in own).encode()).splitlines()))
    return [tuple(reply) for number in sorted(written) for reply in written[number]]


def _cached(cache: VectorCache, prompts: Sequence[Window], new_tokens: int) -> list[Reply]:
    asked = [new_tokens, sorted(cache.backbone.end_tokens), [prompt.ids.tolist() for prompt in prompts]]
    path = cache.home / f"replies-{xxh3_128_hexdigest(json.dumps(asked).encode())}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    plain = [replace(prompt, edit=prompt.edit & False) for prompt in prompts]  # so that the batches depend on no flag
    (replies,) = under_edits(cache.backbone, plain, [UNEDITED], new_tokens, cache.batch_size)
    write_atomically(path, json.dumps(replies))
    return replies


def fluency(backbone: Backbone, texts: Sequence[tuple[Window, Reply]], batch_size: int) -> Iterator[float]:
    """For each prompt with a reply, the mean log-probability of the reply's tokens."""

    def whole(prompt: Window, reply: Reply) -> Pass:
        ids = np.array([*prompt.ids, *reply[:-1]])
        if prompt.types is None:
            return Pass.whole(ids)
        encoded, decoded = np.split(ids, [prompt.types.argmax()])
        return Pass.of_two_stacks(encoded, decoded)

    passes = list(starmap(whole, texts))
    passes = [replace(one, read=one.read[-len(reply) :]) for one, (_, reply) in zip(passes, texts, strict=True)]
    for run in backbone.batches(passes, batch_size):
        replies, device = [reply for _, reply in texts[run]], backbone.device
        tokens = to_device(np.concatenate(replies), device)[:, None]
        with torch.no_grad(), full_precision(device):
            vectors = backbone.run(Passes.of(passes[run]).to(device))[HEAD]
            chunks = row_chunks(len(vectors), backbone.readout.size, device)
            scores = torch.cat([backbone.readout(vectors[x]).log_probabilities.gather(1, tokens[x]) for x in chunks])
        yield from (float(each.mean()) for each in scores.cpu().split(list(map(len, replies))))


def repetition(reply: Reply) -> float:
    """The share of its pairs of neighbouring tokens that it has had before. A loop is likely, and so seems fluent."""
    pairs = list(pairwise(reply))
    return 1 - len(set(pairs)) / len(pairs) if pairs else 0.0
