"""Which tokens of a plain model's input `erasing` and `steering` edit."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.data.positions import SCORED
from lightning_amnesic.edits.eraser import Origin
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.tokenising.pieces import is_bare

TokenPositions = str | int | Sequence[int] | Sequence[bool] | Sequence[Sequence[bool]] | Tensor | None

_HOW = 'Give "all", "last", "reply", a token\'s index from 0, a list of indices, or booleans in the shape of input_ids.'


class _Input(NamedTuple):
    """Token `ids` [texts, length] that follow `past` cached ones, and where they are `real` and no padding."""

    ids: Tensor
    real: Tensor
    past: int = 0

    @classmethod
    def of(cls, ids: Tensor, mask: object, past: int = 0) -> "_Input":
        given = mask[:, -ids.shape[1] :] if isinstance(mask, Tensor) and mask.ndim == 2 else torch.ones_like(ids)
        return cls(ids, given != 0, past)

    @property
    def end(self) -> int:
        return self.past + self.ids.shape[1]

    def among(self, pieces: set[int | None]) -> Tensor:
        return torch.isin(self.ids, self.ids.new_tensor([each for each in pieces if each is not None]))


def _special_ids(tokenizer: Any) -> set[int | None]:
    """Those that frame a text or a chat. The mask and unknown tokens stand where words do, and so are ordinary."""
    template = str(tokenizer.chat_template or "")
    markers = {
        piece
        for piece, token in tokenizer.added_tokens_decoder.items()
        if token.special or (token.content.strip() and token.content in template)
    }
    framing = {getattr(tokenizer, f"{name}_token_id") for name in ("cls", "sep", "bos", "eos", "pad")}
    return framing | markers - {tokenizer.mask_token_id, tokenizer.unk_token_id}


def _last(among: Tensor) -> Tensor:
    """Each row's last true entry [texts, length]."""
    return among & (among.flip(1).cumsum(1).flip(1) == 1)


def _named(positions: TokenPositions, prompt: Tensor) -> Tensor:
    """Indices or booleans, as booleans [1 or texts, length] for the `prompt` [texts, length]."""
    require(not isinstance(positions, str), f"Unknown positions {positions!r}. {_HOW}")
    try:
        given, length = torch.as_tensor(positions, device=prompt.device), prompt.shape[1]
    except (TypeError, ValueError, RuntimeError) as error:
        raise AmnesicError(f"These positions are neither indices nor booleans of one length. {_HOW}") from error
    if given.dtype == torch.bool:
        require(
            given.shape[-1:] == (length,) and given.ndim < 3,
            f"The positions have the shape {tuple(given.shape)}, and input_ids {tuple(prompt.shape)}. {_HOW}",
        )
        return torch.atleast_2d(given)
    indices = given.ndim < 2 and (not given.numel() or not given.is_floating_point())
    require(indices and len(given.unique()) == given.numel(), f"These positions are not distinct indices. {_HOW}")
    require(
        ((given >= 0) & (given < length)).all(),
        f"The positions {given.tolist()} are not all among the input's {length} tokens. {_HOW}",
    )
    return torch.isin(torch.arange(length, device=prompt.device), given)[None]


class ErasedTokens:
    """Follows a model's calls. `positions` speak of the prompt: what `generate` was given, or else the input itself.

    The decoder of an encoder-decoder has no prompt, and writes its reply from the position `start`.
    """

    def __init__(self, tokenizer: Any, positions: TokenPositions, causal: bool, depth: int, start: int | None) -> None:
        self.start = start
        self.tokenizer, self.positions, self.causal, self.depth = tokenizer, positions, causal, depth
        self._special, self._is_bare = _special_ids(tokenizer), cache(partial(is_bare, tokenizer))
        self._running: _Input | None = None
        self._prompt: _Input | None = None
        self._mask: object = None
        self._past, self._generating = 0, False

    def generate(self, generate: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Without a cache, a step of generation looks like any other input, so the prompt is noted here."""
        ids = args[0] if args else keywords.get("inputs", keywords.get("input_ids"))
        self._prompt = None if ids is None else _Input.of(ids, keywords.get("attention_mask"))
        self._generating = True
        try:
            return generate(*args, **keywords)
        finally:
            self._generating = False

    def forward(self, forward: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        # Versions of transformers differ in what they call the cache.
        caches = [each for each in (*args, *keywords.values()) if hasattr(each, "get_seq_length")]
        self._past = int(caches[0].get_seq_length()) if caches else 0
        self._running, self._mask = None, keywords.get("attention_mask")
        return forward(*args, **keywords)

    def note_tokens(self, _module: Any, args: tuple[Tensor, ...]) -> None:
        if self._running is None:
            self._running = _Input.of(args[0], self._mask, self._past)
            if self._prompt is None or not (self._generating or self._past >= self._prompt.end):
                self._prompt = self._running

    def __call__(self, origin: Origin) -> Tensor:
        """Where an eraser applies [texts, length] in the pass that is running."""
        running, prompt, positions = self._running, self._prompt, self.positions
        if running is None or prompt is None:
            raise AmnesicError("An edit must know which tokens are special. Call the model with input_ids.")
        word = positions if isinstance(positions, str) else None
        if self.start is not None and (positions is None or word == "reply"):
            return running.real & (torch.arange(running.past, running.end, device=running.ids.device) >= self.start)
        if word == "all":
            return self._ordinary(running, origin)
        goes_on = word == "reply" or (positions is None and origin.at_reply and origin.fitted_at == SCORED)
        if goes_on or (origin.at_reply and (positions is None or word == "last")):
            chosen = functional.pad(_last(prompt.real), (prompt.past, 0))  # it may be a special token
        elif positions is None:
            return self._like_the_fitted(running, origin)
        elif word == "last":
            chosen = functional.pad(_last(self._ordinary(prompt, origin)), (prompt.past, 0))
        else:
            chosen = _named(positions, functional.pad(prompt.ids, (prompt.past, 0)))
        texts, length = running.ids.shape
        require(texts % len(chosen) == 0, f"The positions are for {len(chosen)} texts, not {texts}. {_HOW}")
        # Each text's beams or samples follow one another.
        chosen = chosen.to(running.ids.device).repeat_interleave(texts // len(chosen), 0)
        return functional.pad(chosen, (0, running.past + length), value=goes_on)[
            :, running.past : running.past + length
        ]

    def _ordinary(self, given: _Input, origin: Origin) -> Tensor:
        ordinary = given.real & ~given.among(self._special)
        if (
            not Site.parse(origin.site).is_head
            and self.causal
            and self.tokenizer.bos_token_id is not None
            and not given.past
        ):
            # With no begin token, the first word's vector takes on that one's huge values, which no eraser has seen.
            ordinary &= given.real.cumsum(1) > 1
        return ordinary

    def _like_the_fitted(self, given: _Input, origin: Origin) -> Tensor:
        """An eraser can throw any other kind of vector far off."""
        masks = given.among({None if self.causal else self.tokenizer.mask_token_id})
        anyway = 'To edit every word even so, give positions="all".'
        if origin.masked:
            cause = "This eraser was fitted at the mask token, and the input has none."
            require(masks.any(), f"{cause} Fit one with masked=False. {anyway}")
            return masks
        require(
            not origin.sparse,
            f"This eraser was fitted only on the words that have {origin.property}. Name them in positions. {anyway}",
        )
        require(
            not (masks.any() and Site.parse(origin.site).is_final(self.depth)),
            f"This eraser was fitted on unmasked words, and the input has a mask. Fit one with masked=True. {anyway}",
        )
        chosen = self._ordinary(given, origin) & ~masks
        if not Site.parse(origin.site).is_head and origin.as_written:
            chosen &= ~given.among({piece for piece in given.ids.unique().tolist() if self._is_bare(piece)})
        return chosen
