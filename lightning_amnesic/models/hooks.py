"""Edits, and the hooks that apply one at a site. Studies, generation and `erasing` all edit through `editing`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_amnesic.errors import require, unknown
from lightning_amnesic.models.anatomy import STATES_KEYWORD, Anatomy, checking, failure, ordinary_ids
from lightning_amnesic.models.architectures import size_of
from lightning_amnesic.models.loading.adapted_layers import base_of
from lightning_amnesic.models.sites import Site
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
    """

    edited: Tensor
    labels: Tensor
    sentences: Tensor | None = None
    words: Tensor | None = None
    sources: Tensor | None = None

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
    """Where a site inside a block has its vectors. It must not lie before the point where attention mixes positions.

    Attributes:
        module: Given a block, the module whose output they are.
        at_input: They are that module's input instead.
        heads: Given the model's config, the number of attention heads that share their width equally, if any do.
    """

    module: Callable[[Any], nn.Module]
    at_input: bool = False
    heads: Callable[[Any], int] | None = None


PARTS: dict[str, BlockPart] = {}
"""Sites inside a block, by name. An entry `mlp` allows `--model.layer 6.mlp`, between the layers 6 and 7."""


def check_site(site: Site, config: Any, depth: int, name: str) -> None:
    """Refuse a site that the model `name`, of `depth` blocks, does not have."""
    last = depth - bool(site.part)
    require(
        site.is_head or site.residual <= Site(last),
        f"{name} has no {site.in_words}. Give --model.layer a number from 0 to {last}, or head.",
    )
    if site.part:
        require(PARTS, f"{name} has no {site.in_words}. Give --model.layer a number from 0 to {depth}, or head.")
        if site.part not in PARTS:
            raise unknown("part of a block", site.part, PARTS)
        count = PARTS[site.part].heads
        heads = count(config) if count else 0
        require(
            site.attention_head is None or site.attention_head < heads,
            f"{name} has no {site.in_words}: that part has {heads} heads.",
        )


def width_at(model: Any, anatomy: Anatomy, site: Site, name: str) -> int:
    """ALBERT and a few others narrow their vectors before the decoder. A part's width is seen by running the model."""
    if site.is_head:
        return base_of(anatomy.decoder_in(model)).in_features
    if site.is_residual:
        return size_of(model.config, name, "hidden_size")
    ids, shapes = ordinary_ids(model, 2, 5), []

    def note(states: Tensor) -> Tensor:
        shapes.append(states.shape)
        return states

    with checking(name, "site"), torch.no_grad(), intercept(model, anatomy, site, note):
        model(input_ids=ids, attention_mask=torch.ones_like(ids))
    if [shape[:-1] for shape in shapes] != [ids.shape]:
        raise failure(name, "site", f"{site.in_words} does not hold one vector for each token")
    return shapes[0][-1]


def apply_edit(edit: Edit, states: Tensor, context: Context) -> Tensor:
    """Edit states [..., width]. The context has a row for each of their positions, in order."""
    vectors = states.flatten(0, -2)
    with torch.autocast(states.device.type, enabled=False):
        new = edit(vectors.to(torch.promote_types(vectors.dtype, torch.float32)), context)
        return torch.where(context.edited[:, None], new.to(states.dtype), vectors).view(states.shape)


def editing(
    model: Any, anatomy: Anatomy, site: Site, edit: Edit, context_of: Callable[[Tensor], Context]
) -> AbstractContextManager[None]:
    """Within the block, the model runs with `edit` at `site`. `context_of` is given each pass's states there."""
    return intercept(model, anatomy, site, lambda states: apply_edit(edit, states, context_of(states)))


@contextmanager
def intercept(model: Any, anatomy: Anatomy, site: Site, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Within the block, the states at `site` are replaced by `change(states)`, before any earlier hook sees them."""
    with ExitStack() as stack:
        is_active: Callable[[], bool] = lambda: True  # noqa: E731

        def before(_module: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if not is_active():
                return None
            if args:
                return (change(args[0]), *args[1:]), keywords
            return args, {**keywords, STATES_KEYWORD: change(keywords[STATES_KEYWORD])}

        def after(_module: nn.Module, _args: tuple[Any, ...], output: Any) -> Any:
            if not is_active():
                return None
            return change(output) if isinstance(output, Tensor) else (change(output[0]), *output[1:])

        block, module, at_input = _locate(model, anatomy, site)
        if site.attention_head is not None:
            change = _at_one_head(change, site.attention_head, PARTS[site.part], model.config)
        # Going first also lets `output_hidden_states`, which uses hooks too, record the changed states.
        if at_input:
            stack.enter_context(module.register_forward_pre_hook(before, prepend=True, with_kwargs=True))
        else:
            stack.enter_context(module.register_forward_hook(after, prepend=True))
        if block is not None and anatomy.blocks.count(anatomy.blocks[block]) > 1:
            is_active = stack.enter_context(_counting_calls(model, anatomy, block))
        yield


def _locate(model: Any, anatomy: Anatomy, site: Site) -> tuple[int | None, nn.Module, bool]:
    """The number of the site's block, the module to hook, and whether the site is that module's input."""
    if site.layer is None:
        return None, anatomy.decoder_in(model), True
    block = site.layer if site.part else max(site.layer - 1, 0)
    module = model.get_submodule(anatomy.blocks[block])
    if site.part:
        return block, PARTS[site.part].module(module), PARTS[site.part].at_input
    return block, module, site.layer == 0


def _at_one_head(
    change: Callable[[Tensor], Tensor], head: int, part: BlockPart, config: Any
) -> Callable[[Tensor], Tensor]:
    assert part.heads is not None, "`check_site` refuses a head of a part that has none"
    count = part.heads(config)

    def change_head(states: Tensor) -> Tensor:
        heads = list(states.chunk(count, -1))
        heads[head] = change(heads[head])
        return torch.cat(heads, -1)

    return change_head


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
        model.base_model.register_forward_pre_hook(reset),
    ):
        yield lambda: (calls - 1) % turns == turn
