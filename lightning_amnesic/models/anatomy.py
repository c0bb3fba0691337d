"""Finding a model's blocks and its decoder by watching it run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lightning_amnesic.errors import AmnesicError, one_line
from lightning_amnesic.models.architectures import architecture_of, depths_of, has_two_stacks, size_of
from lightning_amnesic.models.loading.adapted_layers import base_of
from lightning_amnesic.models.loading.placement import device_of
from lightning_amnesic.models.sites import ENCODER, Site, residual_sites

STATES_KEYWORD = "hidden_states"
TRACED_POSITIONS = 7


class Place(NamedTuple):
    """A site inside a block is the output of the module at `path`, or one of the `heads` that make up its input."""

    path: str
    width: int
    heads: int = 0


@dataclass(frozen=True)
class Anatomy:
    """Paths in one stack of a model, so that they serve for a copy of it too.

    Attributes:
        body: The outermost module that a pass enters within the base model. OPT never calls its base model itself.
            In an encoder-decoder it is the stack.
        blocks: In the order that they run. ALBERT has one block many times.
        returns: For each, how many more values it returns beside the states, or None if it returns them alone.
        decoder: The last linear layer, whose input is the output head's site. A model with no head has none.
        norm: The layer norm that gives the decoder its input, if one does.
        parts: The sites inside its blocks, once `parts.with_parts` has looked for them.
        stack: Its name in sites.
        encoder: The body of the stack that runs before it, if one does.
    """

    body: str
    blocks: tuple[str, ...]
    returns: tuple[int | None, ...]
    decoder: str | None
    norm: str | None
    parts: Mapping[Site, Place] = field(default_factory=dict)
    stack: str = ""
    encoder: str | None = None

    @property
    def layers(self) -> list[Site]:
        return residual_sites(len(self.blocks), self.stack)

    def decoder_in(self, model: Any) -> nn.Module:
        if self.decoder is None:
            kind = type(model).__name__
            raise AmnesicError(f"{kind} has no head, so it has no site 'head'. Load the model with its task's class.")
        return model.get_submodule(self.decoder)


class Call(NamedTuple):
    path: str
    module: nn.Module
    given: Any
    returned: Any

    @property
    def states(self) -> Any:
        return self.returned[0] if isinstance(self.returned, tuple | list) and self.returned else self.returned


def failure(name: str, check: str, cause: str) -> AmnesicError:
    return AmnesicError(
        f"{name} fails the check {check!r}: {cause}. Its results could not be trusted, so use another model."
    )


@contextmanager
def checking(name: str, check: str) -> Iterator[None]:
    """Whatever a model's own code raises, it fails the check."""
    try:
        yield
    except (AmnesicError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise failure(name, check, f"it raised {type(error).__name__} ({one_line(error)})") from error


def ordinary_ids(model: Any, *shape: int) -> Tensor:
    """Seeded ids from the middle of the vocabulary, since special ones lie at its ends."""
    size = model.config.get_text_config(decoder=True).vocab_size
    ids = torch.randint(size // 8, size // 2 + 1, shape, generator=torch.Generator().manual_seed(0))
    return ids.to(device_of(model))


def inputs_of(model: Any, ids: Tensor) -> dict[str, Tensor]:
    """The arguments of `forward`. Two stacks both get the `ids`, and the encoder's end as a text's do."""
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if has_two_stacks(model.config):
        inputs |= {"decoder_input_ids": ids} if model.can_generate() else {}
        if isinstance(end := getattr(model.config, "eos_token_id", None), int):
            inputs["input_ids"] = torch.cat([ids[:, :-1], torch.full_like(ids[:, :1], end)], 1)
    return inputs


def _calls(model: Any) -> list[Call]:
    calls: list[Call] = []

    def noting(path: str) -> Callable[..., None]:
        def note(module: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any], returned: Any) -> None:
            calls.append(Call(path, module, args[0] if args else keywords.get(STATES_KEYWORD), returned))

        return note

    ids = ordinary_ids(model, 1, TRACED_POSITIONS)
    with ExitStack() as stack, torch.no_grad():
        for path, module in model.named_modules():
            stack.enter_context(module.register_forward_hook(noting(path), with_kwargs=True))
        model(**inputs_of(model, ids))
    return calls


def _same(first: Any, second: Any) -> bool:
    return (
        isinstance(first, Tensor)
        and isinstance(second, Tensor)
        and torch.equal(first.float(), second.to(first.device).float())
    )


def anatomies_of(model: Any, name: str) -> dict[str, Anatomy]:
    """That of each stack, in the order that they run."""
    with checking(name, "runs"):
        calls = _calls(model)
    anatomies: dict[str, Anatomy] = {}
    for stack, depth in depths_of(model.config, name).items():
        anatomy = _anatomy(model, name, calls, stack, depth)
        anatomies[stack] = replace(anatomy, encoder=next((each.body for each in anatomies.values()), None))
    return anatomies


def _anatomy(model: Any, name: str, calls: list[Call], stack: str, depth: int) -> Anatomy:
    """The blocks are the outermost list whose members hand the states [texts, positions, width] on, once a layer."""
    config = model.config
    shape = 1, TRACED_POSITIONS, size_of(config, name, "hidden_size")
    lists = [each for each in model.modules() if isinstance(each, nn.ModuleList)]
    if stack:
        with checking(name, "blocks"):
            own = model.base_model.get_encoder() if stack == ENCODER else model.base_model.get_decoder()
        lists = [each for each in own.modules() if isinstance(each, nn.ModuleList)]
    elif path := architecture_of(config).blocks:
        lists = [model.base_model.get_submodule(path)]

    def is_stack(run: list[Call]) -> bool:
        shapes = {getattr(each, "shape", None) for call in run for each in (call.given, call.states)}
        return len(run) == depth and shapes == {shape} and all(_same(a.states, b.given) for a, b in pairwise(run))

    runs = ([call for call in calls if any(call.module is member for member in each)] for each in lists)
    blocks = next(filter(is_stack, runs), None)
    if blocks is None:
        raise failure(name, "blocks", f"no list of {depth} layers hands on one vector for each token")
    later = calls[next(i for i, call in enumerate(calls) if call is blocks[-1]) + 1 :]
    # One with no head may still have a pooler.
    headless = model.base_model is model and "For" not in type(model).__name__ and not model.can_generate()
    # A layer returns after its parts, so one with an adapter counts, and not the adapter's own linear layers.
    linear = [call for call in later if isinstance(base_of(call.module), nn.Linear) and not headless]
    norms = [call for call in later if linear and isinstance(call.module, nn.LayerNorm)]
    inside = set((own if stack else model.base_model).modules())
    bodies = (x.path for x in reversed(later) if x.module in inside and blocks[0].module in x.module.modules())
    return Anatomy(
        body=next(bodies, ""),
        blocks=tuple(call.path for call in blocks),
        returns=tuple(None if isinstance(call.returned, Tensor) else len(call.returned) - 1 for call in blocks),
        decoder=linear[-1].path if linear else None,
        norm=norms[-1].path if norms and _same(norms[-1].states, linear[-1].given) else None,
        stack=stack,
    )
