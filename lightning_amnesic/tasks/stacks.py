"""An encoder-decoder's input as one window: the encoder's positions, and then the decoder's, which have the type 1."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightning_amnesic.models.sites import ENCODER
from lightning_amnesic.models.tokenising.windows import Window

_BY_POSITION = ("ids", "words", "labels", "targets", "fit", "edit", "score", "own_label", "bare")


def joined(encoder: Window, decoder: Window, stack: str) -> Window:
    """Only the positions in the site's `stack` are fitted on and edited. `read` is left to the caller."""
    arrays: dict[str, Any] = {name: np.concatenate([vars(encoder)[name], vars(decoder)[name]]) for name in _BY_POSITION}
    types = np.repeat([0, 1], [len(encoder.ids), len(decoder.ids)])
    at_site = types == (stack != ENCODER)
    arrays |= {name: arrays[name] & at_site for name in ("fit", "edit")}
    return replace(encoder, **arrays, types=types, at_site=at_site)


def read_twice(window: Window, stack: str) -> Window:
    """For a classifier, whose decoder is given the encoder's text again, one position later."""
    later: dict[str, Any] = {name: np.roll(vars(window)[name], 1) for name in _BY_POSITION}
    size = len(window.ids)
    read = window.read if stack == ENCODER else size + np.sort((window.read + 1) % size)
    return replace(joined(window, replace(window, **later), stack), read=read)
