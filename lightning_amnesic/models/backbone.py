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

from lightning_amnesic.errors import require
from lightning_amnesic.models import architectures
from lightning_amnesic.models.anatomy import Anatomy, anatomies_of, failure
from lightning_amnesic.models.engines import decoding, rounding
from lightning_amnesic.models.engines.decoding import Decoding, Reply, ReplyEdits
from lightning_amnesic.models.engines.end_to_end import CausalEngine, end_to_end_engine
from lightning_amnesic.models.engines.hooked import HookedEngine
from lightning_amnesic.models.engines.kernels import faster_layers, has_native_bfloat16, lay_out_by_rows
from lightning_amnesic.models.engines.passes import Pass, Passes, Vectors, in_batches, in_padded_batches
from lightning_amnesic.models.hooks import Edits, check_site, is_traced, width_at
from lightning_amnesic.models.loading import placement, weights
from lightning_amnesic.models.loading.adapted_layers import adapted_layers
from lightning_amnesic.models.loading.embedders import source_of
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.parts import with_parts
from lightning_amnesic.models.readout import Readout
from lightning_amnesic.models.self_check import SelfCheck
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.models.wrappers import Wrapper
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

    An encoder-decoder has layers and parts in each of its stacks, and its `depth` is the decoder's.

    Building one reads the config and the tokenizer only, so that settings are checked before `load` reads weights.
    It is no torch module, so that a Trainer neither moves it, broadcasts it nor saves it.
    """

    def __init__(self, given: ModelSpec | str, precision: Precision = "auto") -> None:
        self.source = source = source_of(given if isinstance(given, ModelSpec) else ModelSpec(given))
        self.name, self.config, self.tokenizer = source.name, source.config, source.tokenizer
        self.objective, self.requested_precision = source.objective, precision
        self.causal = architectures.is_causal(self.config)
        self.depths, self.limit = architectures.depths_of(self.config, self.name), source.limit
        *_, (self._last_stack, self.depth) = self.depths.items()
        self.width, self.vocabulary = (
            architectures.size_of(self.config, self.name, what) for what in ("hidden_size", "vocab_size")
        )
        self.model: Any = None
        self.device = CPU
        self._checks: dict[str, SelfCheck] = {}
        self._derived: dict[object, Any] = {}
        self._digests: dict[bool, str] = {}
        self._fast_inside = False

    def stack_of(self, site: Site) -> str:
        return self._last_stack if site.is_head else site.stack

    def resolved(self, site: Site) -> Site:
        """A question answerer's head reads each position of the last layer, so that layer stands for it."""
        return Site(self.depth) if site.is_head and self.objective.finds_spans else site

    @property
    def anatomy(self) -> Anatomy:
        """That of the last stack."""
        return self._checks[self._last_stack].anatomy

    def width_at(self, site: Site) -> int:
        if site.is_residual:
            return self.width
        self.load()._trace_for([site])
        return self._once(
            site, lambda: width_at(self.model, self._checks[self.stack_of(site)].anatomy, site, self.name)
        )

    @cached_property
    def parts(self) -> list[Site]:
        """The sites inside its blocks that pass their checks. They are looked for only when one is wanted."""
        with torch.inference_mode(False), full_precision(self.load().device):
            for stack, check in self._checks.items():
                self._checks[stack] = replace(check, anatomy=with_parts(self.model, check.anatomy, self.name))
            if (parts := list(self.anatomy.parts)) and self._has_kernels:
                fastest = self._built(self._end_to_end or HookedEngine, torch.float32, self.dtype == torch.float32)
                self._fast_inside = self._checks[self._last_stack].trusts(fastest, [*parts[:2], *parts[-2:]])
        return [site for check in self._checks.values() for site in check.anatomy.parts]

    def _trace_for(self, sites: Iterable[Site]) -> None:
        if any(map(is_traced, sites)):
            _ = self.parts

    def check(self, site: Site) -> None:
        check_site(site, self.depths, self.name)

    def load(self, device: torch.device = CPU) -> Self:
        """Read the weights straight to `device` and check the model, unless that is done."""
        if self.model is None:
            # A model first loaded during `test` must still be usable in a later `fit`.
            with torch.inference_mode(False), full_precision(device):
                self._adopt(self.source.load(self.requested_precision, device), device)
        return self

    def _adopt(self, wrapped: Any, device: torch.device) -> None:
        model = weights.without_wrapper(wrapped)
        self._dispatched, self._quantised = placement.is_dispatched(model), placement.is_quantised(self.config)
        self.device = device if self._dispatched else placement.device_of(model)
        if not (self._dispatched or self._quantised):
            lay_out_by_rows(model)
        model.config.use_cache = model.config.get_text_config(decoder=True).use_cache = False
        with weights.computing_in(model, torch.float32):
            for stack, anatomy in anatomies_of(model, self.name).items():
                self._checks[stack] = SelfCheck(self.name, model, wrapped, anatomy, self.causal, self.objective.pools)
        if self.anatomy.decoder is None:
            raise failure(self.name, "logits", "no linear layer follows its blocks, as a task's head has")
        self._after, self.model = self._checks[self._last_stack].finish(), model
        try:
            for check in self._checks.values():
                check.run(self._readout(torch.float32, placement.device_of(model)))
            self._choose_engine(self._checks[self._last_stack])
        except BaseException:
            self.model, self._derived = None, {}
            raise

    def _choose_engine(self, check: SelfCheck) -> None:
        """Take each shortcut only if the model gives the same vectors with it."""
        self._skips = {stack: each.can_skip() for stack, each in self._checks.items()}
        plain = not (self._dispatched or self._quantised)
        self._has_kernels = plain and check.trusts(self._built(HookedEngine, torch.float32))
        kind = end_to_end_engine(self.config) if self._has_kernels and not isinstance(self.model, Wrapper) else None
        self._end_to_end = kind if kind and check.trusts(self._built(kind, torch.float32)) else None
        if not self._has_kernels or self.dtype != torch.float32:
            self._derived.pop(torch.float32, None)  # the kernels' copy of the weights

    def check_ranks(self, ranks: int) -> None:
        given = self.source.given
        split = given.device_map or (isinstance(given.model, nn.Module) and placement.is_dispatched(given.model))
        require(
            ranks == 1 or not split,
            "A device map spreads one copy of the model over the devices, and each rank would need its own. Give "
            "--trainer.devices 1, or leave out the map.",
        )

    def place(self, device: torch.device) -> Self:
        """Load the weights or move them to `device`, unless they are there. A dispatched model's never move."""
        if self.load(device).device != device:
            require(
                self._dispatched or not self.source.given.device_map,
                f"--model.device_map puts all of {self.name} on {self.device}, and the Trainer works on {device}. "
                "Leave out the map, or change --trainer.accelerator.",
            )
            self._derived.clear()
            with torch.inference_mode(False):
                self.device = device if self._dispatched else placement.device_of(self.model.to(device))
        return self

    @property
    def readout(self) -> Readout:
        return self._once("readout", lambda: self._readout(self.dtype, self.device))

    def _readout(self, dtype: torch.dtype, device: torch.device) -> Readout:
        return Readout(placement.plain_linear(self.anatomy.decoder_in(self.model), device), self._after, dtype)

    @property
    def mask_id(self) -> int | None:
        return self.tokenizer.mask_token_id

    @property
    def precision(self) -> str:
        """The type the blocks compute in. Erasers, probes and the decoder never use less than float32."""
        if self.model is not None and self._quantised:
            return str(self.model.dtype).removeprefix("torch.")
        if self.requested_precision != "auto":
            return self.requested_precision
        return "bfloat16" if self._once("halves", self._halves) else "float32"

    def _halves(self) -> bool:
        if self.width < _WIDTH_WORTH_HALVING or not has_native_bfloat16(self.device) or self._last_stack:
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
                self._readout(torch.float32, self.device),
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
        config = {key: value for key, value in self.source.settings.items() if key not in _INERT_CONFIG}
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
        sites = list(sites)
        self._trace_for(inside := [site for site in sites if site.part])
        checked = all(self._fast_inside and is_traced(site) for site in inside)
        fast = self._has_kernels and not torch.is_grad_enabled() and checked
        return self._built(
            self._end_to_end if fast and self._end_to_end else HookedEngine, self.dtype, fast, min(sites, default=HEAD)
        )

    def _built(
        self, kind: type[HookedEngine], dtype: torch.dtype, fast: bool = True, site: Site = HEAD
    ) -> HookedEngine:
        """For the stack that has the `site`."""
        kernels = self._once(dtype, lambda: self._kernels(dtype)) if fast else ()
        stack = self.stack_of(site)
        return kind(self.model, self._checks[stack].anatomy, dtype, self._skips[stack], kernels)

    def _kernels(self, dtype: torch.dtype) -> list[Any]:
        blocks = nn.ModuleList(
            self.model.get_submodule(x) for each in self._checks.values() for x in each.anatomy.blocks
        )
        small = dtype.itemsize * sum(weight.numel() for weight in blocks.parameters()) <= _BYTES_WORTH_COPYING
        return faster_layers(blocks, dtype, small) if self.model.dtype == torch.float32 else []

    @cached_property
    def end_tokens(self) -> set[int]:
        """Those that end a reply."""
        ends = self.model.generation_config.eos_token_id
        return set(ends if isinstance(ends, list | tuple) else [ends]) - {None}

    @cached_property
    def decoder_start(self) -> list[int]:
        """What an encoder-decoder's decoder is given first, with any token that is forced, such as a language."""
        own = self.model.generation_config
        start = own.bos_token_id if own.decoder_start_token_id is None else own.decoder_start_token_id
        require(start is not None, f"{self.name} has no decoder_start_token_id. Put one in its generation_config.json.")
        return [token for token in (start, own.forced_bos_token_id) if token is not None]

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
