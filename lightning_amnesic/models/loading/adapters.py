"""PEFT adapters in files. `peft` is an optional dependency."""

import json
import warnings
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.architectures import TEXT_CLASSIFIER, WORD_CLASSIFIER
from lightning_amnesic.models.loading.files import commit_of, file_of, load_config, reading

CONFIG_FILE = "adapter_config.json"
_CLASSIFIERS = {"SEQ_CLS": TEXT_CLASSIFIER, "TOKEN_CLS": WORD_CLASSIFIER}
_SAVED_UNDER = "base_model.model."
_EMBEDDINGS = ("weight", "base_layer.weight", "token_adapter.base_layer.weight")


class Adapter:
    """An adapter by its hub name or folder. `base` is the model that it says it was trained on."""

    def __init__(self, name: str, revision: str | None, allow_pickle: bool) -> None:
        file = file_of(name, CONFIG_FILE, revision)
        if file is None:
            raise AmnesicError(f"{name!r} has no {CONFIG_FILE}. Give --model.adapter a PEFT adapter's name or folder.")
        require(find_spec("peft"), f"The adapter {name!r} needs peft. Install lightning-amnesic[peft].")
        self.name, self.commit = name, commit_of(name, CONFIG_FILE, revision)
        require(
            allow_pickle or file_of(name, "adapter_model.safetensors", self.commit),
            f"The adapter {name!r} has no safetensors weights. For .bin weights, give --model.allow_pickle true.",
        )
        with reading(name, "adapter"):
            settings = json.loads(file.read_bytes())
        self.base: str | None = settings.get("base_model_name_or_path")
        self.base_revision: str | None = settings.get("revision")
        self._classifier = _CLASSIFIERS.get(settings.get("task_type"))

    def has(self, file: str) -> bool:
        return file_of(self.name, file, self.commit) is not None

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        with reading(self.name, "adapter"):
            import peft

            saved = peft.load_peft_weights(self.name, "cpu", revision=self.commit)
        return {key.removeprefix(_SAVED_UNDER): weight for key, weight in saved.items()}

    def configured(self, config: Any) -> Any:
        """The base model's config, with the head that the adapter brings."""
        if self.has("config.json"):
            config = load_config(self.name, self.commit)
        if self._classifier is None:
            return config
        config.architectures = [self._classifier.suffix]
        heads = (weight for key, weight in self._weights.items() if key.startswith(("classifier.", "score.")))
        classes = min(map(len, heads), default=config.num_labels)
        if classes != config.num_labels:
            config.num_labels, config.problem_type = classes, None
        return config

    def supplies(self, weight: str) -> bool:
        return weight in self._weights

    def vocabulary(self, model: Any) -> int | None:
        """The size of the adapter's own embedding table, which it has if it adds tokens; else None."""
        path = next(path for path, module in model.named_modules() if module is model.get_input_embeddings())
        saved = (self._weights.get(f"{path}.{key}") for key in _EMBEDDINGS)
        return next((len(weight) for weight in saved if weight is not None), None)

    def put_on(self, model: Any) -> Any:
        """A PEFT model around `model`, which gains the adapter's layers."""
        with reading(self.name, "adapter"), warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
            import peft

            if (size := self.vocabulary(model)) is not None:
                model.resize_token_embeddings(size, mean_resizing=False)
            wrapped = peft.PeftModel.from_pretrained(model, self.name, revision=self.commit, torch_device="cpu")
            needed, allowed = (
                {key.removeprefix(_SAVED_UNDER) for key in peft.get_peft_model_state_dict(wrapped, **options)}
                for options in ({"save_embedding_layers": False}, {"save_embedding_layers": True})
            )
        # peft only warns of these, and goes on with the base model's behaviour.
        mismatched = sorted((needed - self._weights.keys()) | (self._weights.keys() - allowed))
        require(
            not mismatched,
            f"The adapter {self.name!r} and its model differ in {', '.join(mismatched[:2])}. Give --model.backbone the "
            "model that it was trained on, with the same head.",
        )
        return wrapped
