"""A frozen pretrained model, seen as sites where one can read or intervene."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self

import torch
import xxhash
from torch import Tensor

from lightning_amnesic.encoding import architectures, loading
from lightning_amnesic.encoding.hooked import HookedEngine
from lightning_amnesic.encoding.packed import PackedEngine, can_pack
from lightning_amnesic.encoding.passes import Edits, Pass, Passes, States, in_batches, in_padded_batches
from lightning_amnesic.encoding.pieces import Splitter
from lightning_amnesic.encoding.readout import Readout
from lightning_amnesic.errors import require
from lightning_amnesic.kernels import has_native_bfloat16, lay_out_by_rows
from lightning_amnesic.results import Site

Precision = Literal["auto", "float32", "bfloat16", "float16"]

_HEAD: tuple[Site] = ("head",)
# Narrower models are quick anyway, and keep their exact float32 answer.
_WIDTH_WORTH_HALVING = 512
# Config entries that say where a model came from, not what it computes.
_INERT_CONFIG = ("_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache")


class Backbone:
    """The sites are 0 (the embeddings) to `depth` (the last block), and `head` (the decoder's input).

    Building one reads the config and the tokenizer only, so that settings are checked before `load` reads weights.
    It is no torch module, so that a Trainer neither moves it, broadcasts it nor saves it.
    """

    def __init__(self, name: str, revision: str | None = None, precision: Precision = "auto") -> None:
        self.name, self.revision, self.requested_precision = name, revision, precision
        self.config = loading.load_config(name, revision)
        self.causal = architectures.architecture_of(self.config).causal
        self.objective = architectures.objective_of(self.config, self.config.architectures)
        self.depth: int = self.config.num_hidden_layers
        self.width: int = self.config.hidden_size
        self.limit = architectures.position_limit(self.config)
        self.tokenizer = loading.load_tokenizer(name, revision)
        self.splitter = Splitter(self.tokenizer, self.objective.needs_begin_token)
        self.model: Any = None
        self._derived: dict[str, Any] = {}
        self._digests: dict[bool, str] = {}

    @property
    def room(self) -> int:
        """The most pieces of text in one input."""
        return self.limit - len(self.splitter.prefix) - len(self.splitter.suffix)

    def check(self, site: Site) -> None:
        require(
            site == "head" or 0 <= site <= self.depth,
            f"{self.name} has no layer {site}. Give --model.layer a number from 0 to {self.depth}, or head.",
        )

    def load(self) -> Self:
        if self.model is None:
            # A model first loaded during `test` must still be usable in a later `fit`.
            with torch.inference_mode(False):
                self.model = loading.load_model(self.name, self.revision, self.objective)
                lay_out_by_rows(self.model)
            self.model.config.use_cache = False
        return self

    def place(self, device: torch.device) -> Self:
        """Load the weights and move them to `device`, unless they are there."""
        if self.load().device != device:
            self._derived.clear()
            with torch.inference_mode(False):
                self.model.to(device)
        return self

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def readout(self) -> Readout:
        def build() -> Readout:
            after = architectures.architecture_of(self.config).after
            return Readout(architectures.decoder_of(self.model), after and partial(after, self.config), self.dtype)

        return self._once("readout", build)

    @property
    def mask_id(self) -> int | None:
        return self.tokenizer.mask_token_id

    @property
    def precision(self) -> str:
        """The type the blocks compute in. Erasers, probes and the decoder never use less than float32."""
        if self.requested_precision != "auto":
            return self.requested_precision
        worthwhile = can_pack(self.model) and self.width >= _WIDTH_WORTH_HALVING
        return "bfloat16" if worthwhile and has_native_bfloat16(self.device) else "float32"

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
            self._digests[inner] = architectures.weights_digest(self.model, site)
        return self._digests[inner]

    @cached_property
    def identity(self) -> str:
        """A digest of the weights and of the settings that decide what they compute."""
        config = {key: value for key, value in self.config.to_dict().items() if key not in _INERT_CONFIG}
        return xxhash.xxh3_128_hexdigest((self.digest("head") + json.dumps(config, sort_keys=True)).encode())

    def batches(self, passes: Sequence[Pass], positions: int) -> Iterator[slice]:
        """Cut passes into the batches that suit this model's engine."""
        return (in_batches if can_pack(self.model) else in_padded_batches)(passes, positions)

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
        engine: Callable[..., dict[Site, Tensor]]
        if plain or not can_pack(self.model):
            engine = HookedEngine(self.model, self.dtype)
        else:
            engine = self._once("packed", lambda: PackedEngine(self.model, self.dtype))
        with torch.autocast(self.device.type, enabled=False):
            return engine(passes, sites, edits or {}, record, resume)
