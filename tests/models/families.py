"""Every language-model family of the installed transformers, made tiny, and held to that library's own outputs.

`python -m tests.models.families` prints what becomes of each, with `classifiers` of each classifier, and with `seq2seq`
of each encoder-decoder. With `parts`, it prints which sites each has inside its blocks.
"""

import sys
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers.models.auto import modeling_auto

from lightning_amnesic import AmnesicError
from lightning_amnesic.models.anatomy import anatomies_of
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.parts import with_parts
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.models.tokenising.windows import Window

VOCABULARY, WIDTH, DEPTH, LIMIT = 120, 32, 4, 64
_SEQ2SEQ = [
    kind
    for kind in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    if getattr(transformers.CONFIG_MAPPING[kind], "is_encoder_decoder", False)
]
SEQ2SEQ = [f"{kind}:Seq2SeqLM" for kind in _SEQ2SEQ]
FAMILIES = [
    *(f"{kind}:MaskedLM" for kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES if kind not in _SEQ2SEQ),
    *(f"{kind}:CausalLM" for kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
]
CLASSIFIERS = [
    *(f"{kind}:SequenceClassification" for kind in modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES),
    *(f"{kind}:TokenClassification" for kind in modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES),
]
_SIZES = {
    VOCABULARY: "vocab_size src_vocab_size tgt_vocab_size vocab_size_per_layer_input",
    WIDTH: "hidden_size d_model n_embd emb_dim dim word_embed_proj_dim pooler_hidden_size attention_hidden_size",
    LIMIT: "max_position_embeddings n_positions max_seq_len",
    48: "intermediate_size ffn_dim d_ff n_inner hidden_dim ffn_hidden_size d_inner dff encoder_ffn_dim decoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp",
    4: "num_attention_heads n_head n_heads num_heads num_key_value_heads encoder_attention_heads num_experts "
    "decoder_attention_heads num_local_experts n_routed_experts moe_num_experts rotary_dim",
    8: "head_dim d_kv qk_rope_head_dim qk_nope_head_dim v_head_dim kv_channels hidden_size_per_layer_input",
    16: "embedding_size true_hidden_size intra_bottleneck_size q_lora_rank kv_lora_rank",
    6: "sliding_window",
    2: "num_experts_per_tok moe_k moe_topk",
    1: "n_group topk_group first_k_dense_replace",
    0: "num_kv_shared_layers",
}
SIZES = {key: size for size, keys in _SIZES.items() for key in keys.split()}
_DEPTHS = "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_encoder_layers"
SIZES |= dict.fromkeys(_DEPTHS.split(), DEPTH) | {"num_decoder_layers": DEPTH - 1}
_TWO_STACKS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_chunk_size": 8}
_BERT = {"model_type": "bert", "vocab_size": VOCABULARY, "hidden_size": WIDTH, "num_hidden_layers": DEPTH}
_BERT |= {"num_attention_heads": 4, "intermediate_size": 48, "initializer_range": 0.15}
# What some families need besides.
PECULIAR = {
    "encoder-decoder": {"decoder": {**_BERT, "is_decoder": True, "add_cross_attention": True}, "encoder": _BERT},
    "esm": {"pad_token_id": 1, "mask_token_id": 4},
    "luke": {"entity_vocab_size": 10},
    "neomme": {"head_dim": 16},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * DEPTH},
    "squeezebert": {"embedding_size": WIDTH},
    "xmod": {"default_language": "en_XX"},
    "bamba": {**_MAMBA, "attn_layer_indices": [1]},
    "granitemoehybrid": {**_MAMBA, "layer_types": ["mamba", "attention"] * 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "mamba2": {"num_heads": 8, "n_groups": 1, "chunk_size": 8},
    "dots1": {"n_shared_experts": 1},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 6},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mimo_v2_flash": {"num_key_value_heads": 2},
    "zaya": {"num_experts_per_tok": 1},
    **{kind: {"unpadded_vocab_size": 110} for kind in ("inkling2_text", "inkling2_loop_text")},
}
# Their `hidden_states` begin after the first block.
_WITHOUT_EMBEDDINGS = ("mamba", "falcon_mamba", "rwkv")
_MOST_PARAMETERS = 20_000_000


@cache
def tokenizer():
    words = ["<pad>", "<s>", "</s>", "<unk>", "<mask>", "the", "cat"]
    vocabulary = {word: i for i, word in enumerate([*words, *(f"w{i}" for i in range(len(words), VOCABULARY))])}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = dict(zip(("pad_token", "bos_token", "eos_token", "unk_token", "mask_token"), words, strict=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)


def _small(config):
    """The arguments that shrink a default config."""
    stated = config.to_dict()
    found = {key: size for key, size in SIZES.items() if isinstance(stated.get(key, ""), int | None)}
    found |= {key: 1 for key, value in stated.items() if key.endswith("token_id") and isinstance(value, int | list)}
    found |= {key: 0.15 for key in ("initializer_range", "init_std") if key in stated}
    for key in config.sub_configs:
        if isinstance(inner := getattr(config, key, None), transformers.PreTrainedConfig):
            found[key] = {"model_type": inner.model_type, **_small(inner)}
    return found


def tiny(family, **changes):
    """A model with random weights that plain transformers can run, or None."""
    kind, head = family.split(":")
    auto = getattr(transformers, f"AutoModelFor{head}")
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        default = transformers.AutoConfig.for_model(kind)
        decoder = {"is_decoder": True} if head == "CausalLM" and hasattr(default, "is_decoder") else {}
        decoder = decoder or (_TWO_STACKS if head != "CausalLM" and default.is_encoder_decoder else {})
        config = transformers.AutoConfig.for_model(
            kind, **{**_small(default), **decoder, **PECULIAR.get(kind, {}), **changes}
        )
        with torch.device("meta"):
            if auto.from_config(config).num_parameters() > _MOST_PARAMETERS:
                return None
        torch.manual_seed(0)
        model = auto.from_config(config, dtype=torch.float32).eval().requires_grad_(False)
        # Biases and gains start at 0 and 1, where leaving one out would not show.
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
        if plain(model, np.arange(7, 19)).logits.isfinite().all():
            return model
    return None


def _encoded(ids):
    """What an encoder-decoder's encoder is given, when its decoder is given `ids` or it classifies them."""
    return np.append(ids[:-1], _TWO_STACKS["eos_token_id"])


def _source(model, ids):
    return _encoded(ids[::-1][: len(ids) // 2 + 3] if model.can_generate() else ids)


def plain(model, ids, **more):
    if model.config.is_encoder_decoder:
        more |= {"decoder_input_ids": torch.tensor(ids)[None]} if model.can_generate() else {}
        ids = _source(model, ids)
    ids = torch.tensor(ids)[None]
    with torch.no_grad():
        return model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, **more)


def _passes(backbone, inputs):
    def two_stacks(ids):
        source = _source(backbone.model, ids)
        whole = Pass.of_two_stacks(source, ids, backbone.objective.pools)
        odd = np.concatenate([np.arange(len(each)) % 2 == 1 for each in (source, ids)])
        return replace(whole, window=replace(whole.window, edit=odd))

    def one(ids):
        read, every = np.arange(len(ids)), np.ones(len(ids), bool)
        pooled_at = (len(ids) - 1) * backbone.causal if backbone.objective.pools else None
        return Pass(Window(0, ids, read, read, read, every, read % 2 == 1, every, read, pooled_at), read)

    return Passes.of(list(map(one if "" in backbone.depths else two_stacks, inputs)))


def _edited_logits(model, ids, layer, stack):
    """With the odd positions of transformers' own `hidden_states[layer]` doubled and reversed, wherever a module of
    one of the model's lists is first handed those."""
    layer -= model.config.model_type in _WITHOUT_EMBEDDINGS
    outputs, done = plain(model, ids, output_hidden_states=True), []
    wanted = outputs[f"{stack}_hidden_states".lstrip("_")][layer].clone()

    def hook(_, args, keywords):
        given = args[0] if args else keywords.get("hidden_states")
        if not done and isinstance(given, torch.Tensor) and torch.equal(given, wanted):
            given[:, 1::2] = 2 * given[:, 1::2].flip(-1)
            done.append(True)

    members = {member for each in model.modules() if isinstance(each, torch.nn.ModuleList) for member in each}
    handles = [member.register_forward_pre_hook(hook, with_kwargs=True) for member in members]
    logits = plain(model, ids).logits
    for handle in handles:
        handle.remove()
    assert done, "no layer takes those hidden states"
    return logits


def _assert_same(backbone, vectors, logits):
    expected = torch.cat([each.reshape(-1, each.shape[-1]) for each in logits]).clamp(min=-1e6)
    size = expected[expected > -1e6].std()
    torch.testing.assert_close(backbone.readout(vectors).logits.clamp(min=-1e6), expected, rtol=0, atol=2e-3 * size)


def compare(backbone, model):
    """On other inputs than the self-check's, in one padded batch, up to the longest that is allowed."""
    random = np.random.RandomState(1)
    inputs = [random.randint(7, VOCABULARY, length) for length in (3, 9, min(backbone.limit, LIMIT))]

    assert_same = partial(_assert_same, backbone)
    for stack in backbone.depths:
        batch, edits = _passes(backbone, inputs), {Site(2, stack=stack): lambda vectors, _: 2 * vectors.flip(-1)}
        with torch.no_grad():
            unedited, resumed = backbone.compare(batch, [HEAD], [edits], 4096)
            assert_same(unedited[HEAD], [plain(model, ids).logits for ids in inputs])
            expected = [_edited_logits(model, ids, 2, stack) for ids in inputs]
            for vectors in (resumed, backbone.run(batch, edits=edits)):
                assert_same(vectors[HEAD], expected)


def parts(backbone, model):
    """Which kinds it has, with * where some blocks lack one. An edit at one of each must match a hook on its module."""
    inputs = [np.random.RandomState(length).randint(7, VOCABULARY, length) for length in (3, 9)]
    by_kind = {(site.stack, site.kind): site for site in reversed(backbone.parts)}
    anatomies = anatomies_of(backbone.model, backbone.name)
    for site in by_kind.values():
        place, calls = with_parts(backbone.model, anatomies[site.stack], backbone.name).parts[site], []

        def edit(states, place=place, site=site):
            states = states.clone()
            own = states.flatten(0, -2).chunk(place.heads or 1, -1)[site.attention_head or 0]
            own[1::2] = 2 * own[1::2].flip(-1)
            return states

        def after(_, __, output, edit=edit, calls=calls):
            calls.append(None)  # ALBERT calls one module for every block
            if len(calls) == 1:
                return edit(output) if isinstance(output, torch.Tensor) else (edit(output[0]), *output[1:])

        def logits(ids, place=place, calls=calls, after=after):
            calls.clear()
            module = model.get_submodule(place.path)
            before = lambda _, given: after(None, None, given)  # noqa: E731
            with module.register_forward_pre_hook(before) if place.heads else module.register_forward_hook(after):
                return plain(model, ids).logits

        with torch.no_grad():
            edits = {site: lambda vectors, _: 2 * vectors.flip(-1)}
            _, edited = backbone.compare(_passes(backbone, inputs), [HEAD], [edits], 4096)
            _assert_same(backbone, edited[HEAD], list(map(logits, inputs)))
    blocks = Counter((stack, kind) for stack, kind, _ in {(x.stack, x.kind, x.layer) for x in backbone.parts})
    names = (".".join(filter(None, key)) + "*" * (blocks[key] < backbone.depths[key[0]]) for key in sorted(blocks))
    return " ".join(names) or "no parts"


def outcome(family, inside=False):
    """ "matches", "not tiny", or the refusal. Anything else is an AssertionError."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if (model := tiny(family)) is None:
        return "not tiny"
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        model.save_pretrained(folder)
        try:
            backbone = Backbone(ModelSpec(folder, tokenizer=tokenizer())).load()
        except AmnesicError as error:
            return "refused:" + str(error).replace(folder, "")
        compare(backbone, model)
        return parts(backbone, model) if inside else "matches"


if __name__ == "__main__":
    counts, names = Counter(), [name for name in sys.argv[1:] if name != "parts"]
    for family in {"classifiers": CLASSIFIERS, "seq2seq": SEQ2SEQ, "": FAMILIES}.get(" ".join(names), names):
        try:
            found = outcome(family, inside="parts" in sys.argv)
        except Exception as error:
            found = f"WRONG: {type(error).__name__} {' '.join(str(error).split())[:200]}"
        counts[found.partition(":")[0]] += 1
        print(f"{family:<36} {found}", flush=True)
    print(dict(counts))
