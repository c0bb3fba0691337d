"""A frozen pretrained model, seen as sites where one can read or intervene."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import torch
import xxhash
from torch import Tensor, nn

from lightning_amnesic.encoding import architectures, loading
from lightning_amnesic.encoding.hooked import HookedEngine
from lightning_amnesic.encoding.packed import PackedEngine, can_pack
from lightning_amnesic.encoding.passes import Edits, Pass, Passes, States, in_batches, in_padded_batches
from lightning_amnesic.encoding.pieces import Splitter
from lightning_amnesic.errors import require
from lightning_amnesic.kernels import FrozenLinear, has_native_bfloat16
from lightning_amnesic.results import Site

Precision = Literal["auto", "float32", "bfloat16", "float16"]

_HEAD: tuple[Site] = ("head",)
# Narrower models are quick anyway, and keep their exact float32 answer.
_WIDTH_WORTH_HALVING = 512
# Config entries that say where a model came from, not what it computes.
_INERT_CONFIG = ("_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache")


class Backbone(nn.Module):
    """The sites are 0 (the embeddings) to `depth` (the last block), and `head` (the decoder's input).

    Building one reads the config and the tokenizer only, so that settings are checked before `load` reads weights.
    """

    def __init__(self, name: str, revision: str | None = None, precision: Precision = "auto") -> None:
        super().__init__()
        self.name, self.revision, self.requested_precision = name, revision, precision
        self.config = loading.load_config(name, revision)
        self.causal = architectures.architecture_of(self.config).causal
        self.task = architectures.task_of(self.config)
        self.whole_texts = self.task == "sequence-classification"
        self.depth: int = self.config.num_hidden_layers
        self.width: int = self.config.hidden_size
        self.limit = architectures.position_limit(self.config)
        self.tokenizer = loading.load_tokenizer(name, revision)
        self.splitter = Splitter(self.tokenizer, self.task == "causal-lm")
        self.model: Any = None
        self._derived: dict[Any, Any] = {}

    @property
    def layers_read(self) -> range:
        """The layers whose words can reach the output. After the last, most classifiers read only a special token."""
        pools_words = self.causal or getattr(self.config, "classifier_pooling", None) == "mean"
        return range(self.depth + (pools_words or not self.whole_texts))

    def check(self, site: Site, masked: bool) -> None:
        """Refuse a site or a masking that this model cannot give."""
        require(
            site == "head" or 0 <= site <= self.depth,
            f"{self.name} has no layer {site}. Give --model.layer a number from 0 to {self.depth}, or head.",
        )
        require(
            not masked or (self.task == "masked-lm" and self.tokenizer.mask_token_id is not None),
            f"{self.name} is a {self.task} model, which does not predict a mask token. Use --data.masked false.",
        )

    def load(self) -> Self:
        if self.model is None:
            # A model first loaded during `test` must still be usable in a later `fit`.
            with torch.inference_mode(False):
                self.model = loading.load_model(self.name, self.revision, self.task)
            self.model.config.use_cache = False
        return self

    def train(self, mode: bool = True) -> Self:
        """A frozen model never gets dropout back."""
        return super().train(False)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def decoder(self) -> nn.Linear:
        return architectures.decoder_of(self.model)

    @property
    def mask_id(self) -> int | None:
        return self.tokenizer.mask_token_id

    def precision_on(self, device: torch.device) -> str:
        """The type the blocks compute in. Erasers, probes and the decoder never use less than float32."""
        if self.requested_precision != "auto":
            return self.requested_precision
        worthwhile = can_pack(self.model) and self.width >= _WIDTH_WORTH_HALVING
        return "bfloat16" if worthwhile and has_native_bfloat16(device) else "float32"

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision_on(self.device))

    def derived(self, name: Any, build: Callable[[], Any]) -> Any:
        """Something made once from the weights on their present device."""
        key = (name, self.device)
        if key not in self._derived:
            with torch.inference_mode(False):
                self._derived[key] = build()
        return self._derived[key]

    def digest(self, site: Site) -> str:
        inner = site != "head"
        return self.derived(("digest", inner), lambda: architectures.weights_digest(self.model, site))

    @cached_property
    def identity(self) -> str:
        """A digest of the weights and of the settings that decide what they compute."""
        config = {key: value for key, value in self.config.to_dict().items() if key not in _INERT_CONFIG}
        return xxhash.xxh3_128_hexdigest((self.digest("head") + json.dumps(config, sort_keys=True)).encode())

    def batches(self, passes: Sequence[Pass], positions: int) -> Iterator[slice]:
        """Cut passes into the batches that suit this model's engine."""
        return (in_batches if can_pack(self.model) else in_padded_batches)(passes, positions)

    def forward(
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

        A sequence classifier has one `head` vector for each pass. `record` is filled with the whole states; given
        back as `resume`, they spare the layers before the first edit. `plain` runs the model's own code, which
        gradients need.
        """
        engine: Callable[..., dict[Site, Tensor]]
        if plain or not can_pack(self.model):
            engine = HookedEngine(self.model, self.dtype, self.whole_texts)
        else:
            engine = self.derived("packed", lambda: PackedEngine(self.model, self.dtype))
        with torch.autocast(self.device.type, enabled=False):
            return engine(passes, sites, edits or {}, record, resume)

    def logits(self, vectors: Tensor) -> Tensor:
        """The float32 scores [n, outputs] for `head` vectors [n, width], with no gradient."""
        return self.derived("decoder", lambda: FrozenLinear(self.decoder.weight, self.decoder.bias))(vectors.float())

    def output_name(self, index: int) -> str:
        """The piece or the class behind one of the decoder's outputs."""
        if self.task.endswith("classification"):
            return str(self.config.id2label[index])
        return self.tokenizer.decode([index]).strip() or str(self.tokenizer.convert_ids_to_tokens(index))
