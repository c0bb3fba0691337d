"""Proving on a few short inputs that a model has been understood, before any number is taken from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.models.anatomy import Anatomy, checking, failure, inputs_of, ordinary_ids
from lightning_amnesic.models.architectures import architecture_of
from lightning_amnesic.models.engines.hooked import HookedEngine
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.hooks import Context, Edits
from lightning_amnesic.models.loading.placement import device_of, is_quantised
from lightning_amnesic.models.loading.weights import computing_in
from lightning_amnesic.models.readout import After, Finish, Readout
from lightning_amnesic.models.sites import ENCODER, HEAD, Site

_LONG, _SHORT = 13, 5
# Relative errors: of the same arithmetic, and of sums taken in another order.
_SAME, _REORDERED = 1e-5, 1e-3
# A quantised model rounds its activations too, in ways that depend on its batch.
_REQUANTISED = 0.05
# Scores that any soft cap bends, and scores so far out that it has flattened them.
_LARGE_SCORES, _HUGE_SCORES = 50.0, 2.0**20


def _distance(ours: Tensor, theirs: Tensor) -> float:
    if ours.shape != theirs.shape:
        return np.inf
    # A model may rule out some outputs with the lowest number there is.
    ours, theirs = (each.double().clamp(min=-_HUGE_SCORES) for each in (ours, theirs.to(ours.device)))
    return float(
        ((ours - theirs).norm() / (theirs * (theirs > -_HUGE_SCORES)).norm().clamp(min=1e-12)).nan_to_num(np.inf)
    )


def _shaken(states: Tensor, _context: Context) -> Tensor:
    return states + states.std(1, keepdim=True) * torch.arange(states.shape[1], device=states.device).cos()


@dataclass
class SelfCheck:
    """Everything runs in float32, so that rounding cannot hide a fault. A model that `pools` has one output a text.

    `wrapped` is the `model` as its user would call it, such as a PEFT model. Its logits are the ones to match.
    """

    name: str
    model: Any
    wrapped: Any
    anatomy: Anatomy
    causal: bool
    pools: bool

    @cached_property
    def _engine(self) -> HookedEngine:
        return HookedEngine(self.model, self.anatomy, torch.float32, skips=False)

    @cached_property
    def _ids(self) -> np.ndarray:
        return ordinary_ids(self.model, 2, _LONG).cpu().numpy()

    @property
    def _reordered(self) -> float:
        return _REQUANTISED if is_quantised(self.model.config) else _REORDERED

    def _pass(self, ids: np.ndarray) -> Pass:
        """What an encoder is given depends only on the length, unless the model classifies it."""
        if not self.anatomy.stack:
            return Pass.whole(ids, (len(ids) - 1) * self.causal if self.pools else None)
        text = torch.from_numpy(ids if self.pools else self._ids[0, : len(ids)])
        return Pass.of_two_stacks(inputs_of(self.model, text[None])["input_ids"][0].numpy(), ids, self.pools)

    def _passes(self, *inputs: np.ndarray) -> Passes:
        return Passes.of(list(map(self._pass, inputs))).to(device_of(self.model))

    def _head(self, *inputs: np.ndarray, edits: Edits | None = None) -> Tensor:
        return self._engine.run(self._passes(*inputs), [HEAD], edits or {})[HEAD]

    @cached_property
    def _unedited(self) -> Tensor:
        return self._head(self._ids[0])

    def _own_logits(self, scores: Callable[[Tensor], Tensor] | None = None, length: int = _LONG) -> Tensor:
        """The model's own [outputs, classes], if its decoder gave `scores` in place of its own."""
        ids = torch.from_numpy(self._ids[:1, :length]).to(device_of(self.model))
        decoder = self.anatomy.decoder_in(self.model)
        with (
            decoder.register_forward_hook(lambda _, __, output: scores and scores(output).to(output)),
            computing_in(self.model, torch.float32),
        ):
            logits = self.wrapped(**inputs_of(self.model, ids), return_dict=True).logits
        return logits.reshape(-1, logits.shape[-1]).float()

    def _require(self, check: str, ours: Tensor, theirs: Tensor, tolerance: float, cause: str) -> None:
        if (distance := _distance(ours, theirs)) > tolerance:
            size = f" by {distance:.2%}" if distance < np.inf else ""
            raise failure(self.name, check, cause + size)

    def finish(self) -> After | None:
        """What the model does to its decoder's scores, measured by handing it known ones."""
        if given := architecture_of(self.model.config).after:
            return partial(given, self.model.config)
        with checking(self.name, "logits"), torch.no_grad():
            spread = self._own_logits(lambda scores: self._spread(scores.shape), _SHORT)
            if not _distance(spread, self._spread(spread.shape)):
                return None
            bias, small, huge, larger = (
                self._own_logits(partial(torch.full_like, fill_value=each), _SHORT)[0]
                for each in (0.0, 1.0, _HUGE_SCORES, 2 * _HUGE_SCORES)
            )
        at = int(bias.abs().argmin())
        small_rise, rise, larger_rise = (float(each[at].double() - bias[at]) for each in (small, huge, larger))
        if rise and rise == larger_rise:
            return Finish(rise * float(np.arctanh(np.clip(small_rise / rise, -0.999999, 0.999999))), rise, bias)
        return Finish(rise / _HUGE_SCORES, None, bias)

    def _spread(self, shape: torch.Size) -> Tensor:
        """The same large scores at every position."""
        return (_LARGE_SCORES * torch.arange(shape[-1], device=device_of(self.model)).cos()).expand(shape).clone()

    def run(self, readout: Readout) -> None:
        """Refuse the model unless it passes every check."""
        checks: dict[str, Callable[[], None]] = {
            "logits": partial(self._logits, readout),
            "padding": self._padding,
            "edit": self._edit,
            "direction": self._direction,
        }
        for check, work in checks.items():
            with checking(self.name, check), torch.no_grad():
                work()

    def _logits(self, readout: Readout) -> None:
        cause = "what is read from its last linear layer differs from its own logits"
        self._require("logits", readout(self._unedited).logits, self._own_logits(), self._reordered, cause)
        if readout.after:
            theirs = self._own_logits(lambda scores: self._spread(scores.shape), _SHORT)
            ours = readout.after(self._spread(torch.Size([len(theirs), readout.size])))
            self._require("logits", ours, theirs, _SAME, cause)

    def _padding(self) -> None:
        short = self._ids[1, :_SHORT]
        alone, together = self._head(short), self._head(short, self._ids[0])
        cause = "padding changes its vectors"
        self._require("padding", together[: len(alone)], alone, self._reordered, cause)
        self._require("padding", together[len(alone) :], self._unedited, self._reordered, cause)

    def _edit(self) -> None:
        for site in (self.anatomy.layers[0], self.anatomy.layers[-1]):
            if _distance(self._head(self._ids[0], edits={site: _shaken}), self._unedited) < _REORDERED:
                raise failure(self.name, "edit", f"an edit at {site.in_words} does not reach its output")

    def _direction(self) -> None:
        if self.causal and self.anatomy.stack != ENCODER and not (self.anatomy.stack and self.pools):
            last, changed = self.anatomy.layers[-1], np.append(self._ids[0, :_SHORT], self._ids[1, _SHORT:])
            both = self._engine.run(self._passes(self._ids[0], changed), [last], {})[last]
            cause = "it is saved as a causal model, but later tokens change its earlier vectors"
            self._require("direction", both[_LONG : _LONG + _SHORT], both[:_SHORT], self._reordered, cause)

    def can_skip(self) -> bool:
        """Whether a pass can go on from a layer's states alone. In some models, later blocks also read earlier ones."""
        edits = {self.anatomy.layers[max(len(self.anatomy.blocks) - 1, 1)]: _shaken}
        return self._agrees(replace(self._engine, skips=True), self._passes(self._ids[0]), [edits], _SAME)

    def trusts(self, engine: HookedEngine, sites: Sequence[Site] = ()) -> bool:
        """Whether a faster float32 engine gives the model's own vectors, also under edits that spare a beginning.

        Those are at any `sites`. It may not, where the model's code has changed or its user has put a hook on it.
        """
        short, long = self._pass(self._ids[1, :_SHORT]), self._pass(self._ids[0])
        edit = np.arange(len(long.window.ids)) % _LONG == _SHORT
        late = replace(long, window=replace(long.window, edit=edit), read=long.read[_SHORT:][:2])
        conditions = [
            {site: _shaken} for site in sites or [self.anatomy.layers[min(1, len(self.anatomy.blocks) - 1)]] * 2
        ]
        return self._agrees(engine, Passes.of([short, late]).to(device_of(self.model)), conditions, _REORDERED)

    def _agrees(self, engine: HookedEngine, passes: Passes, conditions: Sequence[Edits], tolerance: float) -> bool:
        with torch.no_grad():
            expected = [self._engine.run(passes, [HEAD], edits)[HEAD] for edits in ({}, *conditions)]
            try:
                actual = [vectors[HEAD] for vectors in engine.compare(passes, [HEAD], conditions, 4 * _LONG)]
            except Exception:  # the model's own code does not bear this shortcut
                return False
        return max(map(_distance, actual, expected)) <= tolerance
