"""A model as its user has it: on the hub, in a folder or in memory, with a tokenizer and perhaps an adapter."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from lightning_amnesic.errors import require
from lightning_amnesic.models import architectures
from lightning_amnesic.models.anatomy import checking
from lightning_amnesic.models.loading import adapters, files, placement, weights
from lightning_amnesic.models.loading.adapted_layers import adapted_layers, unmergeable
from lightning_amnesic.models.loading.adapters import Adapter
from lightning_amnesic.models.wrappers import SpanReader
from lightning_amnesic.runtime.private.bitsandbytes import prevent_repacking
from lightning_amnesic.runtime.resources import check_memory

_IN_MEMORY = " (in memory)"
# Embeddings are padded to a round number, but not by this much.
_LEAST_VOCABULARY_SHARE = 0.9
# A question answerer's outputs are kept for this many positions, whatever a text's length.
_LONGEST_CONTEXT = 512


def name_of(source: Any) -> str:
    """The name of a model or tokenizer. An object's name is marked, so that a saved config cannot load another."""
    if isinstance(source, str | PathLike):
        return str(source)
    return f"{getattr(source, 'name_or_path', '') or type(source).__name__}{_IN_MEMORY}"


def is_loadable(name: str) -> bool:
    return not name.endswith(_IN_MEMORY)


def without_prompts(model: Any) -> Any:
    """Refuse an adapter that adds positions of its own, which no word could be matched with."""
    for settings in getattr(model, "peft_config", {}).values():
        if settings.is_prompt_learning:
            raise unmergeable(settings.peft_type.value)
    return model


def _check_adaptable(model: nn.Module, name: str) -> None:
    require(
        not any(weight.is_meta for weight in model.parameters()),
        f"The device map offloads some weights of {name}, which then take no adapter. Merge the adapter and save the "
        "model, or give it more room.",
    )


@dataclass(frozen=True)
class ModelSpec:
    """The `--model` flags that say which model it is. `model` and `tokenizer` may be objects."""

    model: Any
    revision: str | None = None
    tokenizer: Any = None
    adapter: str | None = None
    allow_pickle: bool = False
    task: str | None = None
    prompts: Mapping[str, str] | None = None
    device_map: Mapping[str, Any] | str | None = None
    max_memory: Mapping[str, Any] | None = None


class Pretrained:
    """Reads the config and the tokenizer when it is made, and the weights only in `load`.

    `commit` is the hub commit that all three come from.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self.given, self.name = spec, name_of(spec.model)
        self.adapter: Adapter | None = None
        self.commit: str | None = None
        self._model_object: Any = None
        self._base_name = self.name
        self._base_vocabulary: int | None = None
        self._read()

    def _read(self) -> None:
        spec = self.given
        in_files = isinstance(spec.model, str | PathLike)
        self.config = self._config_from_files() if in_files else self._config_from_object()
        self.objective = architectures.objective_of(self.config, self.name, spec.task)
        if self.adapter and (size := self.adapter.vocabulary(self.skeleton)):
            self.config.get_text_config(decoder=True).vocab_size = size
        self.tokenizer = self._load_tokenizer()
        if spec.tokenizer is not None:
            self._check_tokenizer()

    def _config_from_files(self) -> Any:
        spec, revision = self.given, self.given.revision
        require(is_loadable(self.name), f"The model was {self.name}. Save it, and give --model.backbone its folder.")
        if spec.adapter:
            self.adapter = Adapter(str(spec.adapter), None, spec.allow_pickle)
        if files.file_of(self.name, adapters.CONFIG_FILE, revision):
            require(not spec.adapter, f"{self.name} is an adapter itself. Give --model.backbone the base model.")
            self.adapter = Adapter(self.name, revision, spec.allow_pickle)
            require(self.adapter.base, f"{self.name} names no base model. Give that, with this as --model.adapter.")
            self._base_name, revision = str(self.adapter.base), self.adapter.base_revision
        config = files.load_config(self._base_name, revision)
        self.commit = files.commit_of(self._base_name, "config.json", revision)
        require(
            self.commit or not revision,
            f"{self._base_name} is a folder, which has no revision {revision}. Leave out --model.revision.",
        )
        self._base_vocabulary = getattr(config.get_text_config(decoder=True), "vocab_size", None)
        return self.adapter.configured(config) if self.adapter else config

    def _config_from_object(self) -> Any:
        spec = self.given
        require(
            isinstance(spec.model, nn.Module) and hasattr(spec.model, "save_pretrained"),
            f"The backbone is a {type(spec.model).__name__}. Give a transformers model, or its hub name or folder.",
        )
        require(
            not (spec.revision or spec.adapter or spec.device_map),
            "A model in memory takes no revision, adapter or device map. Load it with them before you pass it.",
        )
        require(
            placement.is_dispatched(spec.model) or not any(weight.is_meta for weight in spec.model.parameters()),
            f"Some weights of {self.name} were never loaded. Load it whole, or with a device map.",
        )
        self._model_object = without_prompts(weights.borrowed(spec.model))
        inner = weights.without_wrapper(self._model_object)
        if any(adapted_layers(inner)):
            _check_adaptable(inner, self.name)
        config = deepcopy(inner.config)
        config.architectures = [
            base_class.__name__ for base_class in type(inner).__mro__ if base_class.__name__ != "object"
        ][:2]
        config.dtype = inner.dtype
        return config

    def _load_tokenizer(self) -> Any:
        requested = self.given.tokenizer
        if isinstance(requested, str | PathLike):
            return files.load_tokenizer(str(requested), None)
        if requested is not None:
            require(
                hasattr(requested, "all_special_ids"),
                f"The tokenizer is a {type(requested).__name__}, not transformers'.",
            )
            return deepcopy(requested)  # each call sets a tokenizer's padding, truncation and special tokens
        if self._model_object is not None:
            require(self._model_object.name_or_path, f"{self.name} has no tokenizer. Pass it as tokenizer=.")
            return files.load_tokenizer(self._model_object.name_or_path, None)
        if self.adapter and self.adapter.has("tokenizer_config.json"):
            return files.load_tokenizer(self.adapter.name, self.adapter.commit)
        return files.load_tokenizer(self._base_name, self.commit)

    def _check_tokenizer(self) -> None:
        """Refuse a tokenizer that is much smaller than the model's vocabulary, unless it was saved with the model."""
        tokenizer_size, model_size = len(self.tokenizer), architectures.size_of(self.config, self.name, "vocab_size")
        origin = self._base_name if self._model_object is None else self._model_object.name_or_path
        require(
            tokenizer_size >= _LEAST_VOCABULARY_SHARE * model_size
            or (origin and self.tokenizer.name_or_path == origin),
            f"The tokenizer has {tokenizer_size:,} pieces, and {self.name} has {model_size:,}, so it is probably "
            "another model's. Give --model.tokenizer the one that it was trained with. If this is that one, save both "
            "in one folder, and give only that.",
        )

    @property
    def revision(self) -> str | None:
        """The commit of what `--model.backbone` names, which may be an adapter."""
        return self.commit if self._base_name == self.name or self.adapter is None else self.adapter.commit

    @property
    def settings(self) -> dict[str, Any]:
        """All but the weights that decides what it computes."""
        return self.config.to_dict()

    @property
    def limit(self) -> int:
        """The most tokens in one input."""
        limit = architectures.position_limit(self.config, self.tokenizer, lambda: self.skeleton)
        return min(limit, _LONGEST_CONTEXT) if self.objective.finds_spans else limit

    @property
    def averages(self) -> bool:
        """Whether a text's one output is made of every position's last vector."""
        return self.objective.finds_spans or getattr(self.config, "classifier_pooling", None) == "mean"

    @cached_property
    def skeleton(self) -> nn.Module:
        """The model's modules and shapes, with no weights read."""
        if self._model_object is not None:
            return weights.without_wrapper(self._model_object)
        with (
            checking(self.name, "runs"),
            files.reading(self.name, "config") as transformers,
            warnings.catch_warnings(action="ignore"),
            torch.device("meta"),
        ):
            auto_class = getattr(transformers, f"AutoModel{self.objective.suffix}")
            return auto_class.from_config(deepcopy(self.config), trust_remote_code=False)

    def _dispatching(self) -> dict[str, Any]:
        """The arguments of `from_pretrained` for a device map, if there is one."""
        if not self.given.device_map:
            return {}
        # Only weights that cannot be read from the checkpoint's own files are written there.
        self._offloaded = TemporaryDirectory(prefix="amnesic-offload-")
        limits = {int(key) if str(key).isdecimal() else key: x for key, x in (self.given.max_memory or {}).items()}
        return {
            "device_map": self.given.device_map,
            "max_memory": limits or None,
            "offload_folder": self._offloaded.name,
        }

    def load(self, precision: str, device: torch.device) -> Any:
        """The frozen model as its user would call it: inside its PEFT wrapper, if it has one.

        It is on `device`, unless it has a device map.
        """
        model = self._loaded(precision, device)
        if self.objective.finds_spans:
            return SpanReader(model, weights.without_wrapper(model), self.limit)
        return model

    def _loaded(self, precision: str, device: torch.device) -> Any:
        given, quantised = self._model_object, placement.is_quantised(self.config)
        if given is not None and (quantised or placement.is_dispatched(given)):
            return given if placement.is_dispatched(given) else given.to(device)
        dtype = weights.held_type(self.config.dtype, precision, self.skeleton)
        if quantised:  # it can compute only in the type that it is loaded in
            dtype = getattr(torch, precision, dtype)
        elif not self.given.device_map and (given is None or (given.dtype, given.device) != (dtype, device)):
            size = dtype.itemsize * sum(weight.numel() for weight in self.skeleton.parameters())
            halved = "save it in bfloat16, " if dtype == torch.float32 else ""
            remedy = f"Give --model.device_map auto, {halved}or use a smaller model."
            check_memory(size, device, f"The weights of {self.name}", remedy)
        if given is not None:
            return (given if given.dtype == dtype else given.to(dtype)).to(device)
        config = deepcopy(self.config)
        if self.adapter:  # it may add tokens, which the base model's weights do not have
            config.get_text_config(decoder=True).vocab_size = self._base_vocabulary
        model, missing = files.load_weights(
            self._base_name,
            self.commit,
            config,
            self.objective,
            self.given.allow_pickle,
            dtype=dtype,
            **self._dispatching() or {"device_map": device},
        )
        missing = [name for name in missing if not (self.adapter and self.adapter.supplies(name))]
        require(
            not missing,
            f"The model {self.name!r} lacks weights that a {self.objective.name} model needs "
            f"({', '.join(missing[:3])}), so its predictions would be random. Use a checkpoint saved with its "
            "head or, to compare its embeddings of texts, give --model.task similarity.",
        )
        prevent_repacking(model)
        if self.adapter:
            _check_adaptable(model, self.name)
            model = without_prompts(self.adapter.put_on(model))
        return model.eval().requires_grad_(False)
