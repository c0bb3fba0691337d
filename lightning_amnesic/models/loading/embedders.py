"""Embedding models, loaded by sentence-transformers with their own pooling, normalisation and prompts."""

import json
from collections.abc import Mapping
from copy import deepcopy
from importlib.util import find_spec
from typing import Any

import torch

from lightning_amnesic.errors import require
from lightning_amnesic.models import architectures
from lightning_amnesic.models.loading import files, placement, weights
from lightning_amnesic.models.loading.pretrained import ModelSpec, Pretrained, is_loadable, name_of
from lightning_amnesic.models.wrappers import Embedder
from lightning_amnesic.runtime.private.bitsandbytes import prevent_repacking

QUERY, DOCUMENT = "query", "document"
_PROMPT_NAMES = {QUERY: [QUERY], DOCUMENT: [DOCUMENT, "passage", "corpus"]}
_LIBRARY = "sentence_transformers"


def source_of(spec: ModelSpec) -> Pretrained:
    """A checkpoint that sentence-transformers saved is an embedding model, unless it is a cross-encoder."""
    if spec.task is not None:
        embeds = spec.task == architectures.SIMILARITY.name
    elif not isinstance(spec.model, torch.nn.Module) and is_loadable(name := name_of(spec.model)):
        embeds = _saved_to_embed(name, spec.revision)
    else:
        embeds = hasattr(spec.model, "encode_query")
    require(embeds or not spec.prompts, "--model.prompts is for embedding models. Leave it out.")
    return PretrainedEmbedder(spec) if embeds else Pretrained(spec)


def _saved_to_embed(name: str, revision: str | None) -> bool:
    if not _saved(name, "modules.json", revision, []):
        return False
    kind = _saved(name, "config_sentence_transformers.json", revision, {}).get("model_type")
    require(
        kind in (None, "SentenceTransformer", "CrossEncoder"),
        f"{name} is a {kind} of sentence-transformers, which is not supported. Use a dense embedding model.",
    )
    return kind != "CrossEncoder"


def _saved(name: str, file: str, revision: str | None, otherwise: Any) -> Any:
    path = files.file_of(name, file, revision)
    with files.reading(name, "config"):
        return json.loads(path.read_bytes()) if path else otherwise


class PretrainedEmbedder(Pretrained):
    """The library reads the weights along with the config and the tokenizer."""

    def _read(self) -> None:
        spec, self.objective = self.given, architectures.SIMILARITY
        require(
            find_spec(_LIBRARY), f'{self.name} is an embedding model. Run pip install "lightning-amnesic[similarity]".'
        )
        require(
            not (spec.adapter or spec.tokenizer),
            "sentence-transformers finds an embedding model's tokenizer and adapter by itself. Leave those flags out.",
        )
        require(
            set(spec.prompts or ()) <= set(_PROMPT_NAMES),
            f"--model.prompts is {spec.prompts}. Give a prompt for query, for document, or for both.",
        )
        self.library = weights.borrowed(spec.model) if isinstance(spec.model, torch.nn.Module) else self._whole()
        require(
            hasattr(self.library, "encode_query") and type(self.library[0]).__name__ == "Transformer",
            f"{self.name} is no SentenceTransformer that begins with one transformer. Give one, or its name or folder.",
        )
        self.library.prompts = {**self.library.prompts, **(spec.prompts or {})}
        self.config, self.tokenizer = deepcopy(self.library[0].config), deepcopy(self.library.tokenizer)

    def _whole(self) -> Any:
        """The library fills missing weights at random. That is harmless in a part that it never runs, as a pooler."""
        with torch.random.fork_rng([]):
            state, library = torch.get_rng_state(), self._from_files()
            if not torch.equal(state, torch.get_rng_state()):
                first, again = (x.encode("a text", convert_to_tensor=True) for x in (library, self._from_files()))
                require(
                    torch.allclose(first, again, atol=1e-5),
                    f"{self.name} lacks some weights, so its embeddings would be random. Use a whole checkpoint.",
                )
        return library

    def _has_only_a_pickle(self, folder: str) -> bool:
        safe, pickled = f"{folder}/model.safetensors", f"{folder}/pytorch_model.bin"
        return not files.file_of(self.name, safe, self.commit) and bool(files.file_of(self.name, pickled, self.commit))

    def _from_files(self) -> Any:
        spec = self.given
        self.commit = files.commit_of(self.name, "config.json", spec.revision)
        for module in _saved(self.name, "modules.json", self.commit, []):
            require(
                module["type"].startswith(f"{_LIBRARY}."),
                f"{self.name} needs the code {module['type']}, which is never run. Load it, and pass the object.",
            )
            require(
                spec.allow_pickle or not (module["path"] and self._has_only_a_pickle(module["path"])),
                f"{self.name} keeps {module['path']} as a pickle. To read it, give --model.allow_pickle true.",
            )
        keywords = {"use_safetensors": None if spec.allow_pickle else True, "dtype": torch.float32}
        with files.reading(self.name, "weights", bool(spec.device_map)):
            from sentence_transformers import SentenceTransformer

            library = SentenceTransformer(
                self.name,
                revision=self.commit,
                device=None if spec.device_map else "cpu",
                trust_remote_code=False,
                model_kwargs=keywords | self._dispatching(),
            )
        prevent_repacking(library)
        return library

    @property
    def settings(self) -> dict[str, Any]:
        library = self.library
        later = [(type(module).__name__, module.get_config_dict()) for module in list(library)[1:]]
        return super().settings | {_LIBRARY: [later, self.prompts, library.truncate_dim, library.similarity_fn_name]}

    @property
    def limit(self) -> int:
        return int(self.library.max_seq_length)

    @property
    def prompts(self) -> Mapping[str, str]:
        """For queries and for documents, as `encode_query` and `encode_document` choose them."""
        own, usual = self.library.prompts, self.library.default_prompt_name
        return {
            side: own.get(next((x for x in names if x in own), usual)) or "" for side, names in _PROMPT_NAMES.items()
        }

    @property
    def averages(self) -> bool:
        """Whether the embedding is made of more than one token's vector."""
        modes = [module.pooling_mode for module in self.library if hasattr(module, "pooling_mode")]
        return modes != ["lasttoken" if architectures.is_causal(self.config) else "cls"]

    def load(self, precision: str, device: torch.device) -> Any:
        model = Embedder(self.library.eval().requires_grad_(False))
        return model if placement.is_dispatched(model) else model.to(device)
