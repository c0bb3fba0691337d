"""A frozen pretrained model, seen as sites at which vectors can be read or edited."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, Self

import torch
import xxhash
from torch import Tensor, nn

from lightning_amnesic.models import architectures
from lightning_amnesic.models.anatomy import Anatomy, anatomy_of, failure
from lightning_amnesic.models.engines import decoding, rounding
from lightning_amnesic.models.engines.decoding import Decoding, Reply, ReplyEdits
from lightning_amnesic.models.engines.end_to_end import CausalEngine, end_to_end_engine
from lightning_amnesic.models.engines.hooked import HookedEngine
from lightning_amnesic.models.engines.kernels import faster_layers, has_native_bfloat16, lay_out_by_rows
from lightning_amnesic.models.engines.passes import Pass, Passes, Vectors, in_batches, in_padded_batches
from lightning_amnesic.models.hooks import Edits, check_site, is_traced, width_at
from lightning_amnesic.models.loading import weights
from lightning_amnesic.models.loading.adapted_layers import adapted_layers, merged
from lightning_amnesic.models.loading.pretrained import ModelSpec, Pretrained
from lightning_amnesic.models.parts import with_parts
from lightning_amnesic.models.readout import Readout
from lightning_amnesic.models.self_check import SelfCheck
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.runtime.devices import full_precision
from lightning_amnesic.runtime.ranks import CPU

Precision = Literal["auto", "float32", "bfloat16", "float16"]

# Narrower models are quick anyway, and keep their exact float32 answer.
_WIDTH_WORTH_HALVING = 512
# These are known to bear bfloat16. A causal model is tried, and any other stays in float32.
_BEAR_BFLOAT16 = ("BertForMaskedLM", "RobertaForMaskedLM", "XLMRobertaForMaskedLM", "DistilBertForMaskedLM")
# Cut evenly, this many batches' worth leaves each at least four fifths full.
_BATCHES_AT_ONCE = 4
_BYTES_WORTH_COPYING = 650 * 2**20  # BERT-base in float32, or BERT-large in 16 bits
# Config entries that say where a model came from, not what it computes.
_INERT_CONFIG = ("_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache")


class Backbone:
    """Its sites are the layers from 0 to `depth`, the output head, and the `parts` of its blocks.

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
        self.anatomy: Anatomy
        self._check: SelfCheck
        self._derived: dict[object, Any] = {}
        self._digests: dict[bool, str] = {}
        self._fast_inside = False

    def width_at(self, site: Site) -> int:
        if site.is_residual:
            return self.width
        self.load()._trace_for([site])
        return self._once(site, lambda: width_at(self.model, self.anatomy, site, self.name))

    @cached_property
    def parts(self) -> list[Site]:
        """The sites inside its blocks that pass their checks. They are looked for only when one is wanted."""
        with torch.inference_mode(False), full_precision(self.load().device):
            self.anatomy = with_parts(self.model, self.anatomy, self.name)
            if self.anatomy.parts and self._has_kernels:
                check, parts = replace(self._check, anatomy=self.anatomy), list(self.anatomy.parts)
                fastest = self._built(self._end_to_end or HookedEngine, torch.float32, self.dtype == torch.float32)
                self._fast_inside = check.trusts(fastest, [*parts[:2], *parts[-2:]])
        return list(self.anatomy.parts)

    def _trace_for(self, sites: Iterable[Site]) -> None:
        if any(map(is_traced, sites)):
            _ = self.parts

    def check(self, site: Site) -> None:
        check_site(site, self.depth, self.name)

    def load(self, device: torch.device = CPU) -> Self:
        """Read the weights straight to `device` and check the model, unless that is done."""
        if self.model is None:
            # A model first loaded during `test` must still be usable in a later `fit`.
            with torch.inference_mode(False), full_precision(device):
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
        self._check = check = SelfCheck(self.name, model, wrapped, self.anatomy, self.causal, self.objective.pools)
        self._after, self.model = check.finish(), model
        try:
            check.run(self._readout(torch.float32))
            self._choose_engine(check)
        except BaseException:
            self.model, self._derived = None, {}
            raise

    def _choose_engine(self, check: SelfCheck) -> None:
        """Take each shortcut only if the model gives the same vectors with it."""
        self._skips = check.can_skip()
        self._has_kernels = check.trusts(self._built(HookedEngine, torch.float32))
        kind = end_to_end_engine(self.config) if self._has_kernels else None
        self._end_to_end = kind if kind and check.trusts(self._built(kind, torch.float32)) else None
        if not self._has_kernels or self.dtype != torch.float32:
            del self._derived[torch.float32]  # the kernels' copy of the weights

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
        if self.objective.generates:
            return self.device.type == "cuda" and self.rounding() <= rounding.MOST_DIVERGENCE
        plain = self.model.dtype == torch.float32 and not any(adapted_layers(self.model))
        return plain and type(self.model).__name__ in _BEAR_BFLOAT16

    def rounding(self) -> float:
        """How far bfloat16 moves a causal language model's predictions, in nats a token."""
        passes = rounding.trial_passes(self.tokenizer, self.limit).to(self.device)
        with full_precision(self.device):
            return rounding.divergence(
                lambda dtype: self._built(HookedEngine, dtype, fast=False).run(passes, [HEAD], {})[HEAD],
                self._readout(torch.float32),
            )

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def _once(self, name: object, build: Callable[[], Any]) -> Any:
        """Something made once from the weights on their present device."""
        if name not in self._derived:
            with torch.inference_mode(False):
                self._derived[name] = build()
        return self._derived[name]

    def digest(self, site: Site) -> str:
        """Of the weights that can decide the vectors at `site`."""
        if site.is_head not in self._digests:
            self._digests[site.is_head] = weights.weights_digest(self.model, site.is_head)
        return self._digests[site.is_head]

    @cached_property
    def identity(self) -> str:
        """A digest of the weights and of the settings that decide what they compute."""
        config = {key: value for key, value in self.config.to_dict().items() if key not in _INERT_CONFIG}
        return xxhash.xxh3_128_hexdigest((self.digest(HEAD) + json.dumps(config, sort_keys=True)).encode())

    def batches(self, passes: Sequence[Pass], positions: int) -> Iterator[slice]:
        """Cut passes, which come shortest first, into the batches that suit this model's engine."""
        if self._end_to_end:
            return in_batches(passes, positions)
        return in_padded_batches(passes, positions, self.device.type)

    def at_once(self, batch_size: int) -> int:
        """How many positions' worth of shards to cut into batches together. A CPU is quick on one, unless it pads."""
        return 1 if self._end_to_end and self.device.type == "cpu" else _BATCHES_AT_ONCE * batch_size

    def run(self, passes: Passes, sites: Collection[Site] = (HEAD,), edits: Edits | None = None) -> Vectors:
        """The vectors at each of `sites`, after `edits` at inner sites.

        An inner site has a row for each position that the passes `read`, and the output head for their `outputs`.
        """
        with full_precision(self.device):
            return self._engine([*sites, *(edits or ())]).run(passes, sites, edits or {})

    def differentiable(self, passes: Passes, edits: Edits) -> Tensor:
        """The output head's vectors, with a graph back to whatever the `edits` add.

        A causal engine keeps none for the positions before the first edit, and does not give those to the edits.
        """
        with torch.no_grad():
            engine = self._engine(edits)
        with torch.enable_grad(), full_precision(self.device):
            if not isinstance(engine, CausalEngine):
                return self.run(passes, [HEAD], edits)[HEAD]
            _, edited = engine.compare(passes, [HEAD], [edits], len(passes.ids))
            return edited[HEAD]

    def compare(
        self, passes: Passes, sites: Collection[Site], conditions: Sequence[Edits], batch_size: int
    ) -> Iterator[Vectors]:
        """What `run` gives with no edit, and then under each condition, with shared work done once.

        A condition may lack the sites before its first edit. Iterate within `full_precision`.
        """
        return self._engine(chain(sites, *conditions)).compare(passes, sites, conditions, batch_size)

    def _engine(self, sites: Iterable[Site]) -> HookedEngine:
        """The shortcuts keep no gradient, and serve only the sites where they were checked. Others get hooks."""
        self._trace_for(inside := [site for site in sites if site.part])
        checked = all(self._fast_inside and is_traced(site) for site in inside)
        fast = self._has_kernels and not torch.is_grad_enabled() and checked
        return self._built(self._end_to_end if fast and self._end_to_end else HookedEngine, self.dtype, fast)

    def _built(self, kind: type[HookedEngine], dtype: torch.dtype, fast: bool = True) -> HookedEngine:
        kernels = self._once(dtype, lambda: self._kernels(dtype)) if fast else ()
        return kind(self.model, self.anatomy, dtype, self._skips, kernels)

    def _kernels(self, dtype: torch.dtype) -> list[Any]:
        blocks = nn.ModuleList(map(self.model.get_submodule, self.anatomy.blocks))
        small = dtype.itemsize * sum(weight.numel() for weight in blocks.parameters()) <= _BYTES_WORTH_COPYING
        return faster_layers(blocks, dtype, small) if self.model.dtype == torch.float32 else []

    @cached_property
    def end_tokens(self) -> set[int]:
        """Those that end a reply."""
        ends = self.model.generation_config.eos_token_id
        return set(ends if isinstance(ends, list | tuple) else [ends]) - {None}

    def text_of(self, reply: Reply) -> str:
        return self.tokenizer.decode(
            [token for token in reply if token not in self.end_tokens], skip_special_tokens=True
        )

    def generate(
        self, prompts: Passes, conditions: Sequence[ReplyEdits], new_tokens: int, paired: bool = False
    ) -> list[list[Reply]]:
        """The greedy replies under each condition, with none of the checkpoint's penalties. See `Decoding`."""
        job = Decoding(prompts, conditions, new_tokens, self.end_tokens, paired)
        with torch.no_grad(), full_precision(self.device):
            engine = self._engine(site for each in conditions for edits in each for site in edits)
            if isinstance(engine, CausalEngine):
                return decoding.end_to_end(engine, self.readout, job)
            return decoding.hooked(engine, job)
