"""Finding each block's attention heads, its attention's output and its MLP's output, and proving what was found.

Every pass hands each block the input that it had in the first, so one pass tests all blocks apart from each other.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.models.anatomy import TRACED_POSITIONS, Anatomy, Call, Place, checking, inputs_of, ordinary_ids
from lightning_amnesic.models.hooks import changing_input, changing_output
from lightning_amnesic.models.loading.adapted_layers import base_of
from lightning_amnesic.models.loading.weights import computing_in
from lightning_amnesic.models.sites import ATTENTION, DECODER, MLP, Site

_TOLERANCE = 1e-3
_MLP_CANDIDATES = 3

_Change = Callable[[int, str, Tensor], Tensor]
"""Maps a block's number, the path of a module in it, and that module's output, to another output."""


def _close(ours: Tensor, theirs: Tensor) -> bool:
    return ours.shape == theirs.shape and bool((ours - theirs).norm() <= _TOLERANCE * theirs.norm())


def _has_matrix(module: nn.Module) -> bool:
    return any(weight.ndim > 1 for weight in module.parameters(recurse=False))


def _is_linear(module: nn.Module) -> bool:
    return isinstance(base_of(module), nn.Linear) or type(base_of(module)).__name__ == "Conv1D"


def _by_token(states: Any) -> bool:
    """Some MLPs, and most mixtures of experts, lay a batch's tokens end to end."""
    return isinstance(states, Tensor) and states.shape[:-1] in ((1, TRACED_POSITIONS), (TRACED_POSITIONS,))


def _factors(heads: int, device: torch.device) -> Tensor:
    return 2 + torch.arange(heads, device=device) / heads


class _ScalingHeads(TorchFunctionMode):
    """Multiplies each head of a block's attention number `turn` by its own factor, and counts the `heads`."""

    def __init__(self, block: Callable[[], int], turn: int) -> None:
        super().__init__()
        self.block, self.turn, self.heads, self.calls = block, turn, dict[int, int](), Counter[int]()

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), keywords: Any = None) -> Any:
        output, name = function(*args, **(keywords or {})), getattr(function, "__name__", "")
        # Attention weights may have one more column, for a sink.
        weights = name == "softmax" and output.shape[-1] - TRACED_POSITIONS in (0, 1)
        attends = (weights or name == "scaled_dot_product_attention") and output.shape[-2:-1] == (TRACED_POSITIONS,)
        self.calls[self.block()] += attends and self.block() >= 0  # an encoder runs before the decoder's first block
        if not attends or self.calls[self.block()] != self.turn:
            return output
        count = self.heads[self.block()] = output.shape[:-2].numel()
        return output * _factors(count, output.device).view(*output.shape[:-2], 1, 1)


class _Tracer:
    """`calls` has each block's in an unchanged pass, in the order that they returned. The last is the block's own."""

    def __init__(self, model: Any, blocks: Sequence[str]) -> None:
        self.model, self.blocks, self.block = model, blocks, -1
        self.inputs: dict[int, Tensor] = {}
        self.calls = self.run()

    def run(self, change: _Change = lambda _block, _path, states: states, mode: Any = None) -> list[list[Call]]:
        calls: list[list[Call]] = [[] for _ in self.blocks]

        def entering(states: Tensor) -> Tensor:
            self.block += 1
            return self.inputs.setdefault(self.block, states).clone()

        def note(path: str, module: nn.Module, args: tuple[Any, ...], returned: Any) -> None:
            own = (args[0] if args else None), Call(path, module, None, returned).states
            calls[self.block].append(Call(path, module, *(x.clone() if isinstance(x, Tensor) else None for x in own)))

        self.block, ids = -1, ordinary_ids(self.model, 1, TRACED_POSITIONS)
        with ExitStack() as stack:
            for prefix in dict.fromkeys(self.blocks):
                block = self.model.get_submodule(prefix)
                stack.enter_context(changing_input(block, entering))
                for path, module in block.named_modules(prefix=prefix):
                    stack.enter_context(changing_output(module, lambda x, path=path: change(self.block, path, x)))  # type: ignore[misc]
                    stack.enter_context(module.register_forward_hook(partial(note, path)))
            with mode or nullcontext():
                self.model(**inputs_of(self.model, ids))
        return calls

    def outputs(self, change: Callable[[Tensor], Tensor], *paths: Mapping[int, str]) -> list[Tensor]:
        """Each block's [positions, width], with a `change` to the output of its module in each of `paths`."""
        changed = self.run(lambda block, path, x: change(x) if any(own.get(block) == path for own in paths) else x)
        return [calls[-1].states[0] for calls in changed]


def _projections(tracer: _Tracer, turn: int = 1) -> Iterator[tuple[int, Place]]:
    """The first linear layer that scaled heads reach. Its input must be those heads side by side."""
    scaling = _ScalingHeads(lambda: tracer.block, turn)
    for block, (before, after) in enumerate(zip(tracer.calls, tracer.run(mode=scaling), strict=True)):
        # An adapter's own layers lie inside the one that it adapts.
        linear = [x.path for x in before if _is_linear(x.module)]
        outermost = {path for path in linear if not any(path.startswith(f"{other}.") for other in linear)}
        pairs = ((x, y) for x, y in zip(before, after, strict=False) if x.path in outermost and x.given is not None)
        call, scaled = next(((x, y) for x, y in pairs if not _close(y.given, x.given)), (None, None))
        count = scaling.heads.get(block)
        if call and scaled and count and _by_token(call.given) and call.given.shape[-1] % count == 0:
            heads = call.given.unflatten(-1, (count, -1))
            expected = (heads * _factors(count, heads.device)[:, None]).flatten(-2)
            fills_block = call.states.shape[-1] == before[-1].states.shape[-1]
            if fills_block and _close(scaled.given, expected) and _heads_add_up(call, heads):
                yield block, Place(call.path, heads.shape[-1], count)


def _heads_add_up(projection: Call, heads: Tensor) -> bool:
    """Whether the attention's output is a bias, and a term for each of `heads` [..., count, size]."""
    alone = torch.eye(heads.shape[-2], device=heads.device)[:, None, :, None] * heads.flatten(0, -3)
    bias = projection.module(torch.zeros_like(projection.given))
    return _close((projection.module(alone.flatten(-2)) - bias).sum(0).view_as(bias) + bias, projection.states)


def _mlps(tracer: _Tracer, attention: Mapping[int, str], cross: Mapping[int, str]) -> dict[int, str]:
    """Without its attention, any `cross`-attention and its MLP, a block must act as with no weight matrix at all."""
    matrices = {call.path for calls in tracer.calls for call in calls if _has_matrix(call.module)}
    bare = [calls[-1].states[0] for calls in tracer.run(lambda _, path, x: x * 0 if path in matrices else x)]

    def candidates(block: int) -> list[str]:
        calls = tracer.calls[block]
        later = calls[[call.path for call in calls].index(attention[block]) + 1 :]
        return [
            call.path
            for call in reversed(later)
            if _by_token(call.states)
            and call.states.shape[-1] == bare[block].shape[-1]
            and not attention[block].startswith(f"{call.path}.")
            and any(map(_has_matrix, call.module.modules()))
        ]

    by_block, found = {block: candidates(block) for block in attention}, dict[int, str]()
    for turn in range(_MLP_CANDIDATES):
        if tried := {block: own[turn] for block, own in by_block.items() if own[turn:] and block not in found}:
            outputs = tracer.outputs(torch.zeros_like, attention, cross, tried)
            found |= {block: path for block, path in tried.items() if _close(outputs[block], bare[block])}
    return found


def _staying_in_place(tracer: _Tracer, paths: Mapping[int, str]) -> set[int]:
    """The blocks in which an edit to the first token at these modules changes the output there, and nowhere else."""

    def shaken(states: Tensor) -> Tensor:
        rows = states.flatten(0, -2).clone()
        rows[0] += (1 + rows.std()) * torch.arange(rows.shape[1], device=rows.device).cos()
        return rows.view_as(states)

    new, old = tracer.outputs(shaken, paths), [calls[-1].states[0] for calls in tracer.calls]
    return {i for i in paths if not torch.equal(new[i][0], old[i][0]) and _close(new[i][1:], old[i][1:])}


def _places(model: Any, anatomy: Anatomy) -> Iterator[tuple[Site, Place]]:
    tracer = _Tracer(model, anatomy.blocks)
    projections, width = dict(_projections(tracer)), tracer.inputs[0].shape[-1]
    attention = {block: place.path for block, place in projections.items()}
    attention = {block: attention[block] for block in _staying_in_place(tracer, attention)}
    for block in attention:
        yield Site(block, ATTENTION), Place(attention[block], width)
        yield from ((Site(block, ATTENTION, head), projections[block]) for head in range(projections[block].heads))
    cross = {block: place.path for block, place in _projections(tracer, 2)} if anatomy.stack == DECODER else {}
    mlps = _mlps(tracer, attention, cross)
    yield from ((Site(block, MLP), Place(mlps[block], width)) for block in _staying_in_place(tracer, mlps))


def with_parts(model: Any, anatomy: Anatomy, name: str) -> Anatomy:
    """With the `parts` that pass their checks. A model that cannot be traced inside its blocks has none."""
    try:
        with checking(name, "parts"), torch.no_grad(), computing_in(model, torch.float32):
            return replace(
                anatomy, parts={replace(x, stack=anatomy.stack): at for x, at in sorted(_places(model, anatomy))}
            )
    except AmnesicError:
        return anatomy
