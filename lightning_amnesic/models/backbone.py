"""A frozen pretrained model, seen as sites where one can read or intervene."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import torch
import xxhash
from torch import Tensor, nn

from lightning_amnesic.errors import require
from lightning_amnesic.models import architectures
from lightning_amnesic.models.anatomy import anatomy_of, failure
from lightning_amnesic.models.engines import rounding
from lightning_amnesic.models.engines.causal import CausalEngine, has_plain_attention
from lightning_amnesic.models.engines.hooked import HookedEngine
from lightning_amnesic.models.engines.kernels import has_native_bfloat16, lay_out_by_rows, quicker_layers
from lightning_amnesic.models.engines.packed import PackedEngine, can_pack
from lightning_amnesic.models.engines.passes import Edits, Pass, Passes, States, in_batches, in_padded_batches
from lightning_amnesic.models.loading import weights
from lightning_amnesic.models.loading.adapted_layers import merged
from lightning_amnesic.models.loading.pretrained import ModelSpec, Pretrained
from lightning_amnesic.models.readout import Readout
from lightning_amnesic.models.self_check import SelfCheck
from lightning_amnesic.runtime.devices import exactly
from lightning_amnesic.runtime.ranks import CPU
from lightning_amnesic.stored.results import Site

Precision = Literal["auto", "float32", "bfloat16", "float16"]

_HEAD: tuple[Site] = ("head",)
# Narrower models are quick anyway, and keep their exact float32 answer.
_WIDTH_WORTH_HALVING = 512
# Cut evenly, this many batches' worth leaves each at least four fifths full.
_BATCHES_AT_ONCE = 4
_WEIGHTS_WORTH_COPYING = 2**27
# Config entries that say where a model came from, not what it computes.
_INERT_CONFIG = ("_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache")


class Backbone:
    """The sites are 0 (the embeddings) to `depth` (the last block), and `head` (the decoder's input).

    Building one reads the config and the tokenizer only, so that settings are checked before `load` reads weights.
    It is no torch module, so that a Trainer neither moves it, broadcasts it nor saves it.
    """

    def __init__(self, given: ModelSpec | str, precision: Precision = "auto") -> None:
        self.source = source = Pretrained(given if isinstance(given, ModelSpec) else ModelSpec(given))
        self.name, self.config, self.tokenizer = source.name, source.config, source.tokenizer
        self.objective, self.requested_precision = source.objective, precision
        self.causal = architectures.is_causal(self.config)
        self.depth, self.width, self.vocabulary = (
            architectures.size_of(self.config, self.name, what)
            for what in ("num_hidden_layers", "hidden_size", "vocab_size")
        )
        self.limit = architectures.position_limit(self.config, self.tokenizer, lambda: source.skeleton)
        self.model: Any = None
        self._derived: dict[str, Any] = {}
        self._digests: dict[bool, str] = {}

    def width_at(self, site: Site) -> int:
        """ALBERT and a few others narrow their vectors before the decoder."""
        return self.load().readout.decoder.in_features if site == "head" else self.width

    def check(self, site: Site) -> None:
        require(
            site == "head" or 0 <= site <= self.depth,
            f"{self.name} has no layer {site}. Give --model.layer a number from 0 to {self.depth}, or head.",
        )

    def load(self, device: torch.device = CPU) -> Self:
        """Read the weights straight to `device` and check the model, unless that is done."""
        if self.model is None:
            # A model first loaded during `test` must still be usable in a later `fit`.
            with torch.inference_mode(False), exactly(device):
                self._adopt(self.source.load(self.requested_precision, device))
        return self

    def _adopt(self, wrapped: Any) -> None:
        model = weights.without_wrapper(wrapped)
        lay_out_by_rows(model)
        model.config.use_cache = model.config.get_text_config(decoder=True).use_cache = False
        with weights.computing_in(model, torch.float32):
            self.anatomy = anatomy_of(model, self.name)
        if self.anatomy.decoder is None:
            raise failure(self.name, "logits", "no linear layer follows its blocks, as a task's head has")
        check = SelfCheck(self.name, model, wrapped, self.anatomy, self.causal, self.objective.pools)
        self._after, self.model = check.finish(), model
        try:
            check.run(self._readout(torch.float32))
            self._choose_engine(check)
        except BaseException:
            self.model, self._derived = None, {}
            raise

    def _choose_engine(self, check: SelfCheck) -> None:
        """The quickest that computes what the model does."""
        self._skips, self._has_kernels, self.packed = check.can_skip(), True, can_pack(self.model)
        self.end_to_end = self.packed or (has_plain_attention(self.model) and check.can_lay_end_to_end())
        if not check.agrees(self._engine(False, torch.float32)):
            self._has_kernels = self.packed = self.end_to_end = False
            self._derived.clear()
        if self.packed and self.dtype != torch.float32:
            self._derived.clear()  # the float32 engine's copy of the weights

    def place(self, device: torch.device) -> Self:
        """Load the weights or move them to `device`, unless they are there."""
        if self.load(device).device != device:
            self._derived.clear()
            with torch.inference_mode(False):
                self.model.to(device)
        return self

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def readout(self) -> Readout:
        return self._once("readout", lambda: self._readout(self.dtype))

    def _readout(self, dtype: torch.dtype) -> Readout:
        return Readout(merged(self.anatomy.decoder_in(self.model)), self._after, dtype)

    @property
    def mask_id(self) -> int | None:
        return self.tokenizer.mask_token_id

    @property
    def precision(self) -> str:
        """The type the blocks compute in. Erasers, probes and the decoder never use less than float32."""
        if self.requested_precision != "auto":
            return self.requested_precision
        return "bfloat16" if self._once("halves", self._halves) else "float32"

    def _halves(self) -> bool:
        if self.width < _WIDTH_WORTH_HALVING or not has_native_bfloat16(self.device):
            return False
        tried = self.objective.generates and self.device.type == "cuda"
        return self.packed or (tried and self.rounding() <= rounding.MOST_DIVERGENCE)

    def rounding(self) -> float:
        """How far bfloat16 moves a causal language model's predictions, in nats a token."""
        passes = rounding.trial_passes(self.tokenizer, self.limit).to(self.device)
        with exactly(self.device):
            return rounding.divergence(
                lambda dtype: self._engine(False, dtype)(passes, _HEAD, {}, None, None)["head"],
                self._readout(torch.float32),
            )

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def _once(self, name: str, build: Callable[[], Any]) -> Any:
        """Something made once from the weights on their present device."""
        if name not in self._derived:
            with torch.inference_mode(False):
                self._derived[name] = build()
        return self._derived[name]

    def digest(self, site: Site) -> str:
        inner = site != "head"
        if inner not in self._digests:
            self._digests[inner] = weights.weights_digest(self.model, site)
        return self._digests[inner]

    @cached_property
    def identity(self) -> str:
        """A digest of the weights and of the settings that decide what they compute."""
        config = {key: value for key, value in self.config.to_dict().items() if key not in _INERT_CONFIG}
        return xxhash.xxh3_128_hexdigest((self.digest("head") + json.dumps(config, sort_keys=True)).encode())

    def batches(self, passes: Sequence[Pass], positions: int) -> Iterator[slice]:
        """Cut passes into the batches that suit this model's engine."""
        return (
            in_batches(passes, positions) if self.end_to_end else in_padded_batches(passes, positions, self.device.type)
        )

    def at_once(self, batch_size: int) -> int:
        """How many positions' worth of shards to cut into batches together. A CPU is quick on one, unless it pads."""
        return 1 if self.end_to_end and self.device.type == "cpu" else _BATCHES_AT_ONCE * batch_size

    def __call__(
        self,
        passes: Passes,
        sites: Collection[Site] = _HEAD,
        edits: Edits | None = None,
        *,
        record: States | None = None,
        resume: States | None = None,
        plain: bool = False,
    ) -> dict[Site, Tensor]:
        """The vectors [read positions, width] at each of `sites`, after `edits` at inner layers.

        At `head` there is a row for each of the passes' `outputs`. `record` is filled with the whole states; given
        back as `resume`, they spare the layers before the first edit. `plain` runs the model's own code, which
        gradients need.
        """
        with exactly(self.device):
            return self._engine(plain)(passes, sites, edits or {}, record, resume)

    def heads(self, passes: Passes, conditions: Sequence[Edits], batch_size: int) -> Iterator[Tensor]:
        """The `head` vectors, unedited and then under each of some conditions' edits. Call it within `exactly`."""
        if isinstance(engine := self._engine(plain=False), CausalEngine):
            yield from engine.heads(passes, conditions, batch_size)
            return
        states = States()
        yield self(passes, record=states if conditions else None)["head"]
        for edits in conditions:
            yield self(passes, edits=edits, resume=states)["head"]

    def _engine(self, plain: bool, dtype: torch.dtype | None = None) -> Callable[..., dict[Site, Tensor]]:
        dtype = dtype or self.dtype
        if self.packed and not plain:
            return self._once(f"packed in {dtype}", lambda: PackedEngine(self.model, self.anatomy, dtype))
        quick = self._has_kernels and not plain
        kernels = self._once(f"kernels in {dtype}", lambda: self._kernels(dtype)) if quick else ()
        hooked = HookedEngine(self.model, self.anatomy, dtype, self._skips, kernels)
        return CausalEngine(hooked) if self.end_to_end and not plain else hooked

    def _kernels(self, dtype: torch.dtype) -> list[Any]:
        blocks = nn.ModuleList(map(self.model.get_submodule, self.anatomy.blocks))
        small = sum(weight.numel() for weight in blocks.parameters()) <= _WEIGHTS_WORTH_COPYING
        return quicker_layers(blocks, dtype, small) if self.model.dtype == torch.float32 else []
