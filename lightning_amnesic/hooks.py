"""Applying a saved eraser to a plain transformers model."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_amnesic.encoding.architectures import blocks_of, intercept, weights_digest
from lightning_amnesic.encoding.loading import load_tokenizer
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.errors import AmnesicError, require

TokenPositions = str | int | Sequence[int] | Sequence[bool] | Sequence[Sequence[bool]] | Tensor | None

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


@contextmanager
def erasing(
    model: Any, eraser: Eraser | str | Path, tokenizer: Any = None, *, positions: TokenPositions = None
) -> Iterator[None]:
    """Within the `with` block, a plain transformers model runs with the property erased.

    Args:
        model: The model that the eraser was fitted on, in float32. Any other is refused.
        eraser: An eraser, its file, or the folder of the run that fitted it.
        tokenizer: Says which tokens are special, and so are left as they are. By default the one stored with the model.
        positions: The tokens to edit: `"all"` ordinary ones, which is the default; the `"last"` of each input; an
            index into `input_ids` or a list of them; or booleans in its shape. In generation with a cache, all but
            `"all"` stay with the prompt's tokens.
    """
    eraser = eraser if isinstance(eraser, Eraser) else Eraser.load(eraser)
    origin = eraser.origin
    if origin is None:
        raise AmnesicError("This eraser does not say which site it belongs to. Use one that a study fitted.")
    require(origin.site == "head" or origin.site <= len(blocks_of(model)), f"The model has no layer {origin.site}.")
    origin.check(weights_digest(model, origin.site), origin.site, model.name_or_path or type(model).__name__)
    if origin.sparse and positions is None:
        warnings.warn(
            f"This eraser was fitted only on the words that have {origin.property}, and may throw others far off. "
            'Name those words with positions, or say positions="all".',
            stacklevel=3,
        )
    tokenizer = tokenizer or load_tokenizer(model.name_or_path or origin.backbone, origin.revision)
    # The mask and unknown tokens stand where words do, and were fitted on like them.
    framing = {tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id, tokenizer.bos_token_id}
    special = torch.tensor(sorted((framing | {tokenizer.eos_token_id}) - {None}), dtype=torch.long)
    chosen: list[Tensor] = []
    past = 0

    def note_past(_module: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        nonlocal past
        # Versions of transformers differ in what they call the cache.
        caches = [each for each in (*args, *keywords.values()) if hasattr(each, "get_seq_length")]
        past = int(caches[0].get_seq_length()) if caches else 0

    def note_tokens(_module: Any, args: tuple[Tensor, ...]) -> None:
        chosen[:] = [_chosen(positions, ~torch.isin(args[0], special.to(args[0].device)), past)]

    def erase(states: Tensor) -> Tensor:
        if states.ndim == 2 and origin.site == "head":
            require(
                positions is None or (isinstance(positions, str) and positions == "all"),
                "At the head, a classifier has one vector for each text. Leave out positions.",
            )
            return eraser(states)
        require(chosen, "Erasure must know which tokens are special. Call the model with input_ids.")
        # While generating, the decoder sees the last positions only.
        return torch.where(chosen.pop()[:, -states.shape[1] :, None], eraser(states), states)

    with (
        model.base_model.register_forward_pre_hook(note_past, with_kwargs=True),
        model.get_input_embeddings().register_forward_pre_hook(note_tokens),
        intercept(model, origin.site, erase),
    ):
        yield
