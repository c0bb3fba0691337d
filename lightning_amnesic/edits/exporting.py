"""Folding an eraser at the output head into a model's last linear layer, so that no hook is needed."""

import gc
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.anatomy import Anatomy, anatomies_of, inputs_of, ordinary_ids
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.kernels import row_chunks
from lightning_amnesic.models.hooks import intercept
from lightning_amnesic.models.loading import files
from lightning_amnesic.models.loading.adapted_layers import adapted_layers, merged
from lightning_amnesic.models.loading.placement import is_quantised
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.loading.weights import computing_in
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.models.wrappers import Embedder
from lightning_amnesic.runtime.files import new_folder_atomically
from lightning_amnesic.stored.erasers import check_unambiguous

# Of the logits' size, for weights that are rounded to 32 bits and to 16.
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 2e-2


def export(path: str, out: Path, flags: dict[str, Any]) -> None:
    """`flags` are the `--model` ones, which stand in for what the eraser says of its model."""
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out} exists. Give --out a new folder.")
    check_unambiguous(path)
    inner = any(Path(path).glob("erasers/layer-*.safetensors"))
    eraser = None if inner else Eraser.load(path)
    if eraser is None or (origin := eraser.origin) is None or not Site.parse(origin.site).is_head:
        raise AmnesicError(
            f"{path} does not erase at the output head. Between blocks, the vectors go on along the residual stream, "
            "which has no weight that could hold the eraser, and special tokens must be spared. Apply it with "
            "lightning_amnesic.erasing, or run the study with --model.layer head."
        )
    own = not flags["backbone"]
    given = ModelSpec(
        flags["backbone"] or origin.backbone,
        flags["revision"] or (origin.commit or origin.revision if own else None),
        flags["tokenizer"] or (origin.tokenizer if own else None),
        flags["adapter"] or (origin.adapter if own else None),
        flags["allow_pickle"],
        origin.task,
        origin.prompts,
    )
    backbone = Backbone(given, "float32").load()
    origin.check(backbone.digest(HEAD), HEAD, backbone.name)
    require(
        not is_quantised(backbone.config),
        f"{backbone.name} is quantised, so no eraser can be folded into it. Apply it with lightning_amnesic.erasing.",
    )
    if isinstance(backbone.model, Embedder):
        return _export_embedder(backbone.model, eraser, out)
    model, objective = backbone.model, backbone.objective
    with intercept(model, backbone.anatomy, HEAD, eraser):
        expected = _logits(model)
    with torch.no_grad():
        _fold(model, _merge_adapter(backbone), eraser, backbone.name)
    model.config.use_cache = getattr(backbone.config, "use_cache", True)
    with new_folder_atomically(out) as folder:
        with files.reading(backbone.name, "weights"):
            for part in (model, backbone.tokenizer):
                part.save_pretrained(folder)
        dtype = model.dtype
        del model, backbone
        gc.collect()
        config = files.load_config(str(folder), None)
        saved, _ = files.load_weights(str(folder), None, config, objective, False, dtype=dtype)
        _check_saved(_logits(saved.eval()), expected, _TOLERANCE if dtype == torch.float32 else _HALF_TOLERANCE)


def _export_embedder(model: Embedder, eraser: Eraser, out: Path) -> None:
    """The eraser becomes one of the library's own dense layers, before any normalisation."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    library, texts = model.inner, ["The eraser is checked on this text.", "And on another."]
    pooled = SentenceTransformer(modules=list(library)[: model.before_norm], device="cpu")
    expected = model.finished(eraser(pooled.encode(texts, convert_to_tensor=True)))
    keep, shift = (each.float().contiguous() for each in _affine(eraser))
    modules = list(library)
    modules.insert(
        model.before_norm, Dense(eraser.width, eraser.width, True, nn.Identity(), keep.T.contiguous(), shift)
    )
    settings = {name: getattr(library, name) for name in ("prompts", "default_prompt_name", "similarity_fn_name")}
    erased = SentenceTransformer(modules=modules, device="cpu", truncate_dim=library.truncate_dim, **settings)
    with new_folder_atomically(out) as folder, files.reading(str(out), "weights"):
        erased.save(str(folder), create_model_card=False)
        saved = SentenceTransformer(str(folder), device="cpu").encode(texts, prompt="", convert_to_tensor=True)
        _check_saved(saved, expected, _TOLERANCE)


def _check_saved(outputs: Tensor, expected: Tensor, tolerance: float) -> None:
    error = float((outputs - expected).norm() / expected.norm())
    require(
        error <= tolerance,
        f"Saved and loaded again, the model's outputs are {error:.2%} off the erased ones, so nothing was written. "
        "Apply the eraser with lightning_amnesic.erasing.",
    )


def _affine(eraser: Eraser) -> tuple[Tensor, Tensor]:
    """The eraser is `x -> x @ keep + shift`."""
    removed = eraser.read @ eraser.write
    return torch.eye(eraser.width, dtype=torch.float64) - removed, eraser.centre @ removed


def _logits(model: Any) -> Tensor:
    with torch.no_grad(), computing_in(model, torch.float32):
        return model(**inputs_of(model, ordinary_ids(model, 1, 9)), return_dict=True).logits.double().clamp(min=-1e6)


def _merge_adapter(backbone: Backbone) -> Anatomy:
    """Turn any adapter into plain weights, all in float32, since 16 bits would round much of it away."""
    model = backbone.model
    if not (layers := list(adapted_layers(model))):
        return backbone.anatomy
    for path, layer in layers:
        model.set_submodule(path, merged(layer))
    return [*anatomies_of(model.float(), backbone.name).values()][-1]


def _fold(model: Any, anatomy: Anatomy, eraser: Eraser, name: str) -> None:
    """The decoder takes the eraser's `keep` into its weight, and its `shift` into its bias."""
    decoder: Any = anatomy.decoder_in(model)
    (keep, shift), bias = _affine(eraser), decoder.bias
    if bias is None and shift.any():
        keep, shift = _through_norm(anatomy.norm and model.get_submodule(anatomy.norm), keep, shift, name), shift * 0
    weight = torch.empty_like(decoder.weight)
    for rows in row_chunks(len(weight), weight.shape[1], weight.device):
        old = decoder.weight[rows].double()
        weight[rows] = old @ keep.T
        if bias is not None:
            bias[rows] += (old @ shift).to(bias.dtype)
    # The decoder's weight is often the input embeddings' too, and its bias a second module's.
    model.config.tie_word_embeddings = model.config.get_text_config(decoder=True).tie_word_embeddings = False
    decoder.weight = nn.Parameter(weight, requires_grad=False)
    seen: set[int] = set()
    for module in model.modules():
        for key, shared in list(module.named_parameters(recurse=False)):
            if id(shared) in seen:
                setattr(module, key, nn.Parameter(shared.clone(), requires_grad=False))
            seen.add(id(shared))


def _through_norm(norm: Any, keep: Tensor, shift: Tensor, name: str) -> Tensor:
    """For a decoder with no bias: one matrix for the layer norm's gain and bias and the eraser.

    The norm's gain and bias become 1. Its output then averages to 1 over the width, which stands in for a bias.
    """
    if not norm or norm.bias is None or norm.weight is None:
        raise AmnesicError(
            f"This eraser keeps the mean vector in place, which takes a bias, and neither the last layer of "
            f"{name} nor the norm before it has one. Run the study with --eraser.method inlp or mean, "
            "without --eraser.keep_mean, or apply this eraser with lightning_amnesic.erasing."
        )
    scaled, constant = norm.weight.double()[:, None] * keep, norm.bias.double() @ keep + shift
    norm.weight.fill_(1)
    norm.bias.fill_(1)
    return scaled - scaled.mean(0) + constant / len(keep)
