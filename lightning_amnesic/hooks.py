"""Applying saved erasers to a plain transformers model."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_amnesic.encoding.anatomy import Anatomy, anatomy_of, intercept
from lightning_amnesic.encoding.architectures import check_kind, is_causal
from lightning_amnesic.encoding.loading import load_tokenizer
from lightning_amnesic.encoding.pieces import is_bare
from lightning_amnesic.encoding.pretrained import is_loadable
from lightning_amnesic.encoding.weights import borrowed, weights_digest, without_wrapper
from lightning_amnesic.erasure.eraser import Eraser, Origin
from lightning_amnesic.errors import AmnesicError, require

TokenPositions = str | int | Sequence[int] | Sequence[bool] | Sequence[Sequence[bool]] | Tensor | None
Saved = Eraser | str | Path

_HOW = 'Give "all", "last", a token\'s index from 0, a list of indices, or booleans in the shape of input_ids.'


def _chosen(positions: TokenPositions, ordinary: Tensor, past: int) -> Tensor:
    """Where to erase [texts, length], among tokens that follow `past` cached ones."""
    if positions is None or isinstance(positions, str):
        require(positions in (None, "all", "last"), f"Unknown positions {positions!r}. {_HOW}")
        return ordinary & (ordinary.flip(1).cumsum(1).flip(1) == 1) & (not past) if positions == "last" else ordinary
    try:
        given, length = torch.as_tensor(positions, device=ordinary.device), ordinary.shape[1]
    except (TypeError, ValueError, RuntimeError) as error:
        raise AmnesicError(f"These positions are neither indices nor booleans of one length. {_HOW}") from error
    places = torch.arange(past, past + length, device=ordinary.device)
    if given.dtype == torch.bool:
        require(
            past or given.shape in ((length,), (1, length), ordinary.shape),
            f"The positions have the shape {tuple(given.shape)}, and input_ids {tuple(ordinary.shape)}. {_HOW}",
        )
        given = torch.atleast_2d(given)
        require(len(given) in (1, len(ordinary)), f"The positions are for {len(given)} texts, not {len(ordinary)}.")
        return given[:, places.clamp(max=given.shape[1] - 1)] & (places < given.shape[1])
    indices = given.ndim < 2 and (not given.numel() or not given.is_floating_point())
    require(indices and len(given.unique()) == given.numel(), f"These positions are not distinct indices. {_HOW}")
    require(
        past or ((given >= 0) & (given < length)).all(),
        f"The positions {given.tolist()} are not all among the input's {length} tokens. {_HOW}",
    )
    return torch.isin(places, given)[None]


def _loaded(given: Saved | Sequence[Saved]) -> list[tuple[Eraser, Origin]]:
    """A layer study's folder gives the eraser of each of its layers."""
    found = []
    for each in [given] if isinstance(given, Eraser | str | Path) else given:
        files = [] if isinstance(each, Eraser) else sorted(Path(each).glob("erasers/layer-*.safetensors"))
        layers: list[Saved] = [file for file in files if not file.stem.endswith("-held")]
        for one in layers or [each]:
            eraser = one if isinstance(one, Eraser) else Eraser.load(one)
            if eraser.origin is None:
                raise AmnesicError("This eraser does not say which site it belongs to. Use one that a study fitted.")
            found.append((eraser, eraser.origin))
    require(found, "The list of erasers is empty. Give one or more.")
    return found


def _checked(model: Any, erasers: Sequence[tuple[Eraser, Origin]], strict: bool) -> Anatomy:
    plain = borrowed(model)
    name = plain.name_or_path or type(plain).__name__
    check_kind(plain.config, name)
    anatomy, digest = anatomy_of(plain, name), cache(lambda head: weights_digest(plain, "head" if head else 0))
    for eraser, origin in erasers:
        head = origin.site == "head"
        require(head or int(origin.site) <= len(anatomy.blocks), f"The model has no layer {origin.site}.")
        if strict:
            origin.check(digest(head), origin.site, name, "For a related checkpoint, pass strict=False.")
        width = anatomy.decoder_in(plain).in_features if head else plain.config.get_text_config().hidden_size
        require(eraser.width == width, f"The eraser is {eraser.width} wide, and {name} {width}. Fit another.")
    return anatomy


@dataclass
class _Input:
    """The tokens of the pass that is running, and how many cached ones come before them."""

    tokenizer: Any
    causal: bool
    ids: Tensor | None = None
    mask: Tensor | None = None
    past: int = 0
    is_bare: Callable[[int], bool] = field(init=False)

    def __post_init__(self) -> None:
        self.is_bare = cache(partial(is_bare, self.tokenizer))

    def note_call(self, _module: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        # Versions of transformers differ in what they call the cache.
        caches = [each for each in (*args, *keywords.values()) if hasattr(each, "get_seq_length")]
        self.past, self.ids = int(caches[0].get_seq_length()) if caches else 0, None
        mask = keywords.get("attention_mask")
        self.mask = mask if isinstance(mask, Tensor) and mask.ndim == 2 else None

    def note_tokens(self, _module: Any, args: tuple[Tensor, ...]) -> None:
        self.ids = args[0] if self.ids is None else self.ids

    def edited(self, origin: Origin, positions: TokenPositions) -> Tensor:
        """[texts, length]"""
        ids, tokenizer = self.ids, self.tokenizer
        if ids is None:
            raise AmnesicError("Erasure must know which tokens are special. Call the model with input_ids.")
        # The mask and unknown tokens stand where words do, and were fitted on like them.
        framing = {tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id}
        # The padding token may also be the begin token, so only the mask can tell the two apart.
        padding = torch.zeros_like(ids).bool() if self.mask is None else self.mask[:, -ids.shape[1] :] == 0
        ordinary = ~self._among(framing | {tokenizer.pad_token_id}) & ~padding
        if origin.site != "head" and positions is None and origin.as_written and not origin.at_reply:
            ordinary &= ~self._among({piece for piece in ids.unique().tolist() if self.is_bare(piece)})
        if origin.site != "head" and self.causal and tokenizer.bos_token_id is not None and not self.past:
            # With no begin token, the first word's vector takes on that one's huge values, which no eraser has seen.
            ordinary &= (~padding).cumsum(1) > 1
        return _chosen("last" if positions is None and origin.at_reply else positions, ordinary, self.past)

    def _among(self, pieces: set[int | None]) -> Tensor:
        assert self.ids is not None
        return torch.isin(self.ids, self.ids.new_tensor([each for each in pieces if each is not None]))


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
        model: The model that the eraser was fitted on, in float32 or in its stored type. It may be a PEFT model.
        eraser: An eraser, its file, or the folder of the run or the layer study that fitted it; or a list of those.
            Several at one site apply in their order.
        tokenizer: Says which tokens are special, and so are left as they are. By default the one stored with the model.
        positions: The tokens to edit: `"all"` ordinary ones; the `"last"` of each input; an index into `input_ids` or
            a list of them; or booleans in its shape. In generation with a cache, all but `"all"` stay with the
            prompt's tokens. By default those that a study would edit if every word had a label.
        strict: Whether to refuse a model with other weights. Without it, only the site and the width must fit.
    """
    erasers = _loaded(eraser)
    anatomy, origin, model = _checked(model, erasers, strict), erasers[0][1], without_wrapper(model)
    if positions is None and (sparse := next((each for _, each in erasers if each.sparse and not each.at_reply), None)):
        warnings.warn(
            f"This eraser was fitted only on the words that have {sparse.property}, and may throw others far off. "
            'Name those words with positions, or say positions="all".',
            stacklevel=3,
        )
    if tokenizer is None:
        name = origin.tokenizer or model.name_or_path or origin.backbone
        require(is_loadable(name), "The eraser was fitted with a tokenizer in memory. Pass that to erasing too.")
        tokenizer = load_tokenizer(name, origin.commit or origin.revision if name == origin.backbone else None)
    running = _Input(tokenizer, is_causal(model.config))

    def erase(eraser: Eraser, origin: Origin, states: Tensor) -> Tensor:
        if states.ndim == 2 and origin.site == "head":
            require(
                positions is None or (isinstance(positions, str) and positions == "all"),
                "At the head, a classifier has one vector for each text. Leave out positions.",
            )
            return eraser(states)
        # While generating, the decoder sees the last positions only.
        return torch.where(running.edited(origin, positions)[:, -states.shape[1] :, None], eraser(states), states)

    with ExitStack() as stack:
        stack.enter_context(model.base_model.register_forward_pre_hook(running.note_call, with_kwargs=True))
        stack.enter_context(model.get_input_embeddings().register_forward_pre_hook(running.note_tokens))
        # Each hook goes before those that are there already.
        for each, where in reversed(erasers):
            stack.enter_context(intercept(model, anatomy, where.site, partial(erase, each, where)))
        yield
