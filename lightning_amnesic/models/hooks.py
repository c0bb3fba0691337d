"""Edits, and the hooks that apply one at a site. Studies, generation and `erasing` all edit through `editing`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_amnesic.errors import require, unknown
from lightning_amnesic.models.anatomy import STATES_KEYWORD, Anatomy, checking, failure, inputs_of, ordinary_ids
from lightning_amnesic.models.architectures import size_of
from lightning_amnesic.models.loading.adapted_layers import base_of
from lightning_amnesic.models.sites import ATTENTION, MLP, Site
from lightning_amnesic.runtime.devices import to_device


@dataclass(frozen=True)
class Context:
    """What an edit knows of n positions beside their vectors. Every field has n rows, or is None.

    Attributes:
        edited: Whether the edit applies there. `apply_edit` leaves the other positions as they were.
        labels: The property's value, as its `Concept` encodes it.
        sentences: In a study, the number of the position's sentence.
        words: And that of its word there, or -1.
        sources: In a patch, the position whose vector it takes.
        passes: Where effects are estimated by gradient, the number of the position's pass in its batch.
    """

    edited: Tensor
    labels: Tensor
    sentences: Tensor | None = None
    words: Tensor | None = None
    sources: Tensor | None = None
    passes: Tensor | None = None

    @classmethod
    def of(cls, *arrays: np.ndarray) -> "Context":
        return cls(*map(torch.from_numpy, arrays))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Context":
        return Context(**{name: change(values) for name, values in vars(self).items() if values is not None})

    def __getitem__(self, rows: Tensor | slice) -> "Context":
        return self._map(lambda values: values[rows])

    def to(self, device: torch.device) -> "Context":
        return self._map(lambda values: to_device(values, device))


Edit = Callable[[Tensor, Context], Tensor]
"""Maps vectors [n, width], in float32 or better, to new ones."""
Edits = Mapping[Site, Edit]


class BlockPart(NamedTuple):
    """A further site inside a block. It must not lie before the point where attention mixes positions.

    Attributes:
        module: Given a block, the module whose output its vectors are.
        at_input: They are that module's input instead.
    """

    module: Callable[[Any], nn.Module]
    at_input: bool = False


PARTS: dict[str, BlockPart] = {}
"""Sites beside those that tracing finds. An entry `neurons` allows `--model.layer 6.neurons`."""


def is_traced(site: Site) -> bool:
    return bool(site.part) and site.part not in PARTS


def check_site(site: Site, depths: Mapping[str, int], name: str) -> None:
    """Refuse a site that no model has whose stacks have these `depths`."""
    if site.is_head:
        return
    require(
        site.stack in depths,
        f"{name} has one stack of layers. Give --model.layer {replace(site, stack='')}."
        if site.stack
        else f"{name} is an encoder-decoder. Give --model.layer encoder.{site} or decoder.{site}.",
    )
    last = depths[site.stack] - bool(site.part)
    require(
        site.residual <= Site(last, stack=site.stack),
        f"{name} has no layer {site}. Give --model.layer a number from 0 to {last}, or head.",
    )
    if site.part and site.part not in (known := [ATTENTION, MLP, *PARTS]):
        raise unknown("part of a block", site.part, known)
    require(
        site.attention_head is None or site.part == ATTENTION,
        f"There is no layer {site}, since only attention has heads. Give {site.layer}.{site.part}.",
    )


def _check_traced(anatomy: Anatomy, site: Site, name: str) -> None:
    heads = sum(each.layer == site.layer and each.attention_head is not None for each in anatomy.parts)
    require(
        site.attention_head is None or not heads or site.attention_head < heads,
        f"{name} has no layer {site}: that block has {heads} heads. Give one from 0 to {heads - 1}.",
    )
    require(
        site in anatomy.parts,
        f"{name} fails the check 'parts' at {site}: tracing that block did not show heads that add up to the "
        "attention's output, and an MLP that is the rest of the block. Give a whole layer, which needs no such check.",
    )


def width_at(model: Any, anatomy: Anatomy, site: Site, name: str) -> int:
    """ALBERT and a few others narrow their vectors before the decoder. One of `PARTS` is seen by running the model."""
    if site.is_head:
        return base_of(anatomy.decoder_in(model)).in_features
    if site.is_residual:
        return size_of(model.config, name, "hidden_size")
    if is_traced(site):
        _check_traced(anatomy, site, name)
        return anatomy.parts[site].width
    ids, shapes = ordinary_ids(model, 2, 5), []

    def note(states: Tensor) -> Tensor:
        shapes.append(states.shape)
        return states

    with checking(name, "site"), torch.no_grad(), intercept(model, anatomy, site, note):
        model(**inputs_of(model, ids))
    if [shape[:-1] for shape in shapes] != [ids.shape]:
        raise failure(name, "site", f"{site.in_words} does not hold one vector for each token")
    return shapes[0][-1]


@contextmanager
def replacing(module: nn.Module, method: str, function: Callable[..., Any]) -> Iterator[None]:
    """Within the block, the module keeps its hooks, and `function` stands for one of its methods."""
    original = vars(module).get(method)
    setattr(module, method, function)
    try:
        yield
    finally:
        delattr(module, method)
        if original:
            setattr(module, method, original)


def apply_edit(edit: Edit, states: Tensor, context: Context) -> Tensor:
    """Edit states [..., width]. The context has a row for each of their positions, in order.

    The edit is made on the states' own device, which in a dispatched model need not be the batch's.
    """
    vectors = states.flatten(0, -2)
    context = context if context.edited.device == states.device else context.to(states.device)
    with torch.autocast(states.device.type, enabled=False):
        new = edit(vectors.to(torch.promote_types(vectors.dtype, torch.float32)), context)
        return torch.where(context.edited[:, None], new.to(states), vectors).view(states.shape)


def editing(
    model: Any, anatomy: Anatomy, site: Site, edit: Edit, context_of: Callable[[Tensor], Context]
) -> AbstractContextManager[None]:
    """Within the block, the model runs with `edit` at `site`. `context_of` is given each pass's states there."""
    return intercept(model, anatomy, site, lambda states: apply_edit(edit, states, context_of(states)))


def changing_input(module: nn.Module, change: Callable[[Tensor], Tensor]) -> AbstractContextManager[Any]:
    def before(_module: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if args:
            return (change(args[0]), *args[1:]), keywords
        return args, {**keywords, STATES_KEYWORD: change(keywords[STATES_KEYWORD])}

    return module.register_forward_pre_hook(before, prepend=True, with_kwargs=True)


def changing_output(module: nn.Module, change: Callable[[Tensor], Tensor]) -> AbstractContextManager[Any]:
    def after(_module: nn.Module, _args: tuple[Any, ...], output: Any) -> Any:
        if isinstance(output, tuple | list) and output and isinstance(output[0], Tensor):
            return output if (new := change(output[0])) is output[0] else (new, *output[1:])
        return change(output) if isinstance(output, Tensor) else output

    # Going first also lets `output_hidden_states`, which uses hooks too, record the changed states.
    return module.register_forward_hook(after, prepend=True)


@contextmanager
def intercept(model: Any, anatomy: Anatomy, site: Site, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Within the block, the states at `site` are replaced by `change(states)`, before any earlier hook sees them."""
    with ExitStack() as stack:
        block, module, at_input = _locate(model, anatomy, site)
        if site.attention_head is not None:
            change = partial(_at_one_head, change, site.attention_head, anatomy.parts[site].heads)
        if block is not None and site.part:
            change = stack.enter_context(_by_text(model.get_submodule(anatomy.blocks[block]), change))
        if block is not None and anatomy.blocks.count(anatomy.blocks[block]) > 1:
            is_active: Callable[[], bool]
            hook = partial(lambda change, states: change(states) if is_active() else states, change)
            stack.enter_context((changing_input if at_input else changing_output)(module, hook))
            is_active = stack.enter_context(_counting_calls(model, anatomy, block))
        else:
            stack.enter_context((changing_input if at_input else changing_output)(module, change))
        yield


def _locate(model: Any, anatomy: Anatomy, site: Site) -> tuple[int | None, nn.Module, bool]:
    """The number of the site's block, the module to hook, and whether the site is that module's input."""
    if site.layer is None:
        return None, anatomy.decoder_in(model), True
    if is_traced(site):
        return site.layer, model.get_submodule(anatomy.parts[site].path), site.attention_head is not None
    block = site.layer if site.part else max(site.layer - 1, 0)
    module = model.get_submodule(anatomy.blocks[block])
    if site.part:
        return block, PARTS[site.part].module(module), PARTS[site.part].at_input
    return block, module, site.layer == 0


def _at_one_head(change: Callable[[Tensor], Tensor], head: int, count: int, states: Tensor) -> Tensor:
    heads = states.chunk(count, -1)
    new = change(heads[head])
    return states if new is heads[head] else torch.cat([*heads[:head], new, *heads[head + 1 :]], -1)


@contextmanager
def _by_text(block: nn.Module, change: Callable[[Tensor], Tensor]) -> Iterator[Callable[[Tensor], Tensor]]:
    """Some blocks lay their tokens end to end. This gives a `change` that sees them as [texts, positions, width]."""
    shape: Sequence[int] = ()

    def note(states: Tensor) -> Tensor:
        nonlocal shape
        shape = states.shape[:-1]
        return states

    with changing_input(block, note):
        yield lambda states: change(states.unflatten(0, shape)).flatten(0, 1) if states.ndim == 2 else change(states)


@contextmanager
def _counting_calls(model: Any, anatomy: Anatomy, block: int) -> Iterator[Callable[[], bool]]:
    """ALBERT runs one module as every block. This gives a function that says whether it is now running as `block`."""
    path, calls = anatomy.blocks[block], 0
    turn, turns = anatomy.blocks[:block].count(path), anatomy.blocks.count(path)

    def count(*_: Any) -> None:
        nonlocal calls
        calls += 1

    def reset(*_: Any) -> None:
        nonlocal calls
        calls = 0  # the last pass may have been broken off

    with (
        model.get_submodule(path).register_forward_pre_hook(count, prepend=True),
        model.get_submodule(anatomy.body).register_forward_pre_hook(reset),
    ):
        yield lambda: (calls - 1) % turns == turn
