"""Applying saved erasers, and the swap's saved directions, to a plain transformers model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_amnesic.data.no_label import NO_LABEL
from lightning_amnesic.edits.directions import Push, SwapDirections
from lightning_amnesic.edits.erased_tokens import ErasedTokens, TokenPositions
from lightning_amnesic.edits.eraser import Eraser, Origin
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.anatomy import Anatomy, anatomies_of
from lightning_amnesic.models.architectures import depths_of, is_causal
from lightning_amnesic.models.hooks import Context, Edit, check_site, editing, is_traced, replacing, width_at
from lightning_amnesic.models.loading.files import load_tokenizer
from lightning_amnesic.models.loading.pretrained import is_loadable, without_prompts
from lightning_amnesic.models.loading.weights import borrowed, weights_digest, without_wrapper
from lightning_amnesic.models.parts import with_parts
from lightning_amnesic.models.sites import DECODER, ENCODER, HEAD, Site
from lightning_amnesic.stored.erasers import check_unambiguous

Saved = Eraser | str | Path


def _loaded(given: Saved | Sequence[Saved]) -> list[tuple[Eraser, Origin]]:
    """A layer study's folder gives the eraser of each of its layers."""
    erasers = []
    for each in [given] if isinstance(given, Eraser | str | Path) else given:
        files = [] if isinstance(each, Eraser) else sorted(Path(each).glob("erasers/layer-*.safetensors"))
        layers: list[Saved] = [file for file in files if not file.stem.endswith("-held")]
        for one in layers or [each]:
            if not isinstance(one, Eraser):
                check_unambiguous(one)
            eraser = one if isinstance(one, Eraser) else Eraser.load(one)
            if eraser.origin is None:
                raise AmnesicError("This eraser does not say which site it belongs to. Use one that a study fitted.")
            erasers.append((eraser, eraser.origin))
    require(erasers, "The list of erasers is empty. Give one or more.")
    return erasers


class _Saved(NamedTuple):
    edit: Edit
    width: int
    origin: Origin


def _checked(model: Any, edits: Sequence[_Saved], strict: bool) -> list[Anatomy]:
    """That of each edit's stack."""
    plain = without_wrapper(without_prompts(borrowed(model)))
    name, sites = plain.name_or_path or type(plain).__name__, [Site.parse(origin.site) for *_, origin in edits]
    require(
        not (hasattr(model, "encode_query") and HEAD in sites),
        "This eraser is for the finished embedding. `amnesic export` writes the SentenceTransformer with it built in.",
    )
    anatomies, digest = anatomies_of(plain, name), cache(partial(weights_digest, plain))
    if any(map(is_traced, sites)):
        anatomies = {stack: with_parts(plain, each, name) for stack, each in anatomies.items()}
    own = []
    for site, (_, own_width, origin) in zip(sites, edits, strict=True):
        check_site(site, depths_of(plain.config, name), name)
        if strict:
            origin.check(digest(site.is_head), site, name, "For a related checkpoint, pass strict=False.")
        own.append(anatomy := anatomies[[*anatomies][-1] if site.is_head else site.stack])
        width = width_at(plain, anatomy, site, name)
        require(own_width == width, f"The saved edit is {own_width} wide, and {name} {width}. Fit another.")
    return own


def _erase(eraser: Eraser, vectors: Tensor, _context: Context) -> Tensor:
    """In plain torch. A study's `Projection` is faster, but its kernel would drop a caller's forward-mode gradients."""
    return eraser(vectors)


@contextmanager
def erasing(
    model: Any,
    eraser: Saved | Sequence[Saved],
    tokenizer: Any = None,
    *,
    positions: TokenPositions = None,
    strict: bool = True,
) -> Iterator[None]:
    """Within the `with` block, a plain transformers model runs with the property erased.

    Args:
        model: The model that the eraser was fitted on, in float32 or in its stored type. It may be a PEFT model, or a
            compiled one, which runs uncompiled within the block.
        eraser: An eraser, its file, or the folder of the run or the layer study that fitted it; or a list of those.
            Several at one site apply in their order.
        tokenizer: Says which tokens are special, and so are left as they are. By default the one stored with the model.
        positions: The tokens to edit: `"all"` ordinary ones; the `"reply"`, which is the prompt's last token and every
            new one; the `"last"` of each input; an index into `input_ids` or a list of them; or booleans in its shape.
            In generation, all but the first two stay with the prompt's tokens. By default those of the kind that the
            eraser was fitted on.
        strict: Whether to refuse a model with other weights. Without it, only the site and the width must fit.
    """
    edits = [_Saved(partial(_erase, each), each.width, origin) for each, origin in _loaded(eraser)]
    with _applied(model, edits, tokenizer, positions, strict):
        yield


@contextmanager
def steering(
    model: Any,
    run: str | Path,
    tokenizer: Any = None,
    *,
    toward: object,
    strength: float = 1.0,
    positions: TokenPositions = None,
    strict: bool = True,
) -> Iterator[None]:
    """Within the `with` block, a plain transformers model has the swap's move toward one value added at a run's site.

    Args:
        model: The model of that run, as for `erasing`.
        run: The run's folder, or its `directions.safetensors`.
        tokenizer: As for `erasing`.
        toward: One of the property's classes. For a number, `"higher"` or `"lower"`.
        strength: How many times the move is added. At 1 it is the difference between that class's mean and the other
            classes', or one standard deviation of a number. Below 0 it leads away.
        positions: As for `erasing`. By default the `"reply"` of a model that generates, and else `"all"`.
        strict: As for `erasing`.
    """
    require(isinstance(strength, Real) and isfinite(strength), f"The strength is {strength!r}. Give a number.")
    directions = SwapDirections.load(run)
    move = float(strength) * directions.toward(toward)
    if positions is None:
        writes = without_wrapper(model).can_generate() and Site.parse(directions.origin.site).stack != ENCODER
        positions = "reply" if writes else "all"
    with _applied(model, [_Saved(Push(move), len(move), directions.origin)], tokenizer, positions, strict):
        yield


@contextmanager
def _applied(
    model: Any, edits: Sequence[_Saved], tokenizer: Any, positions: TokenPositions, strict: bool
) -> Iterator[None]:
    anatomies, origin, model = _checked(model, edits, strict), edits[0].origin, without_wrapper(model)
    if tokenizer is None:
        name = origin.tokenizer or model.name_or_path or origin.backbone
        require(is_loadable(name), "The study had a tokenizer in memory. Pass that here too.")
        tokenizer = load_tokenizer(name, origin.commit or origin.revision if name == origin.backbone else None)

    def context_of(tokens: ErasedTokens, origin: Origin, states: Tensor) -> Context:
        if states.ndim == 2:
            require(
                positions is None or (isinstance(positions, str) and positions == "all"),
                "At the output head, a classifier has one vector for each text. Leave out positions.",
            )
            edited = torch.ones(len(states), dtype=torch.bool, device=states.device)
        else:
            # While generating, the decoder sees the last positions only.
            edited = tokens(origin)[:, -states.shape[1] :].flatten()
        return Context(edited, torch.full(edited.shape, NO_LABEL, device=edited.device))

    with ExitStack() as stack:
        # A graph that torch.compile has cached would not see the hooks.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stacks = {anatomy.stack: anatomy for anatomy in anatomies}
        tokens = {name: stack.enter_context(_watched(model, x, tokenizer, positions)) for name, x in stacks.items()}
        # Each hook goes before those that are there already.
        for (edit, _, origin), anatomy in reversed(list(zip(edits, anatomies, strict=True))):
            context = partial(context_of, tokens[anatomy.stack], origin)
            stack.enter_context(editing(model, anatomy, Site.parse(origin.site), edit, context))
        yield


@contextmanager
def _watched(model: Any, anatomy: Anatomy, tokenizer: Any, positions: TokenPositions) -> Iterator[ErasedTokens]:
    """Follows what the stack is given. All that a decoder is given, after its start, is the reply."""
    body, replies = model.get_submodule(anatomy.body), anatomy.stack == DECODER and model.can_generate()
    start = int(model.generation_config.forced_bos_token_id is not None) if replies else None
    causal = is_causal(model.config) and not anatomy.stack
    tokens = ErasedTokens(tokenizer, positions, causal, len(anatomy.blocks), start)
    embeddings = body.embed_tokens if hasattr(body, "embed_tokens") else model.get_input_embeddings()
    with ExitStack() as stack:
        if model.can_generate() and not anatomy.stack:
            stack.enter_context(replacing(model, "generate", partial(tokens.generate, model.generate)))
        # sentence-transformers calls `forward` itself, which no hook would see.
        stack.enter_context(replacing(body, "forward", wraps(body.forward)(partial(tokens.forward, body.forward))))
        stack.enter_context(embeddings.register_forward_pre_hook(tokens.note_tokens))
        yield tokens
