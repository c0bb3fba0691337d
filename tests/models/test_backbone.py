"""Every engine against plain transformers, for every architecture."""

import pytest
import torch
import transformers

from lightning_amnesic import AmnesicError, Sentence
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.projection import Projection
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Passes, passes_of
from lightning_amnesic.models.sites import HEAD, Site
from tests.models.windowing import task_of, windows_of
from tests.support import TINY_BERT, large_but

TEXTS = ["Rain", "The dogs ran home", "She unwrapped three parcels quickly", "The cats ran home"]
GPT2, ROBERTA = "openai-community/gpt2", "FacebookAI/roberta-base"
SIZE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "initializer_range": 0.2}
DECODER = {"intermediate_size": 48, "num_key_value_heads": 2, "bos_token_id": 50256, "eos_token_id": 50256}
MODERN = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2}
# Small models with random weights, and the model whose tokenizer each borrows.
RANDOM = {
    "bert": (TINY_BERT, {"intermediate_size": 48}),
    "distilbert": (TINY_BERT, {"hidden_dim": 48}),
    "roberta": (ROBERTA, {"intermediate_size": 48}),
    "xlm-roberta": (ROBERTA, {"intermediate_size": 48}),
    "modernbert": (ROBERTA, {"intermediate_size": 48, **MODERN}),
    "gpt2": (GPT2, {}),
    "llama": (GPT2, DECODER),
    "mistral": (GPT2, DECODER),
    "qwen2": (GPT2, DECODER),
    "qwen3": (GPT2, DECODER),
}
LARGE = [
    "google-bert/bert-base-uncased",
    "distilbert/distilbert-base-uncased",
    ROBERTA,
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    GPT2,
    "HuggingFaceTB/SmolLM2-135M",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
]
MODELS = [
    TINY_BERT,
    *(f"{kind}:{'CausalLM' if source == GPT2 else 'MaskedLM'}" for kind, (source, _) in RANDOM.items()),
    *(f"{kind}:SequenceClassification" for kind in ("bert", "distilbert", "roberta", "modernbert", "gpt2", "llama")),
    *(f"{kind}:TokenClassification" for kind in ("bert", "modernbert", "gpt2", "llama")),
    *LARGE,
]
# Each engine and each kind of head.
QUICK = TINY_BERT, "roberta:MaskedLM", "modernbert:MaskedLM", "gpt2:CausalLM", "bert:TokenClassification"
QUICK += "bert:SequenceClassification", "llama:SequenceClassification"


@pytest.fixture(scope="module", params=large_but(MODELS, *QUICK))
def backbone(request, tmp_path_factory):
    name = request.param
    if ":" in name:
        kind, task = name.split(":")
        tokenizer = transformers.AutoTokenizer.from_pretrained(RANDOM[kind][0])
        config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SIZE, **RANDOM[kind][1])
        torch.manual_seed(0)
        name = str(tmp_path_factory.mktemp(kind))
        getattr(transformers, f"AutoModelFor{task}").from_config(config).save_pretrained(name)
        tokenizer.save_pretrained(name)
    return Backbone(name, precision="float32").load()


@pytest.fixture(autouse=True)
def _as_in_evaluation():
    with torch.no_grad():
        yield


def passes_for(backbone, masked):
    windows = [window for text in TEXTS for window in windows_of(backbone, Sentence(text.split(), "x"), "x")]
    return passes_of(windows, backbone.mask_id if masked else None)


def plain_logits(backbone, passes, site=None, change=None):
    """One unpadded pass at a time, with a hook that knows nothing of the package's own."""
    model = backbone.model
    (blocks,) = [m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == backbone.depth]
    found = []
    for one in passes:
        ids = torch.tensor(one.window.ids)
        if one.mask_id is not None:
            ids[one.read] = one.mask_id
        words = ~torch.isin(torch.tensor(one.window.ids), torch.tensor(backbone.tokenizer.all_special_ids))

        def erase(states, words=words):
            states = states.clone()
            states[:, words] = change(states[:, words])
            return states

        handle = None
        if site == 0:
            handle = blocks[0].register_forward_pre_hook(lambda _, args: (erase(args[0]), *args[1:]))
        elif site is not None:
            handle = blocks[site - 1].register_forward_hook(lambda _, __, output: erase(output))
        logits = model(input_ids=ids[None]).logits[0]
        found.append(logits[None] if logits.ndim == 1 else logits[one.read])
        if handle:
            handle.remove()
    return torch.cat(found)


def our_logits(backbone, vectors):
    return backbone.readout(vectors).logits


def maskings(backbone):
    return [False, True] if backbone.objective.name == "masked-lm" else [False]


def test_erasing_nothing_gives_plain_logits_at_every_site(backbone):
    nothing = Projection(Eraser.orthogonal(torch.zeros(backbone.width, 0)))
    for masked in maskings(backbone):
        passes = passes_for(backbone, masked)
        expected, batch = plain_logits(backbone, passes), Passes.of(passes)
        torch.testing.assert_close(
            our_logits(backbone, nothing(backbone.run(batch)[HEAD])), expected, atol=2e-3, rtol=1e-4
        )
        for layer in range(backbone.depth + 1):
            found = our_logits(backbone, backbone.run(batch, edits={Site(layer): nothing})[HEAD])
            torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-4)


def test_inner_erasure_matches_a_plain_hook_that_spares_special_tokens(backbone):
    torch.manual_seed(1)
    basis = torch.linalg.qr(torch.randn(backbone.width, backbone.width // 4)).Q
    projection = Projection(Eraser.orthogonal(basis))
    for masked in maskings(backbone):
        passes = passes_for(backbone, masked)
        batch, unerased = Passes.of(passes), plain_logits(backbone, passes)
        for site in {Site(0), Site(1), task_of(backbone).sites[-1]}:
            expected = plain_logits(backbone, passes, site.layer, lambda x: x - x @ basis @ basis.T)
            assert (expected - unerased).abs().max() > 0.01
            for with_gradients in (False, True):  # which only the hooks can give
                with torch.set_grad_enabled(with_gradients):
                    _, resumed = backbone.compare(batch, [HEAD], [{site: projection}], 4096)
                    for vectors in (resumed, backbone.run(batch, edits={site: projection})):
                        torch.testing.assert_close(our_logits(backbone, vectors[HEAD]), expected, atol=5e-3, rtol=1e-4)


def test_layers_are_transformers_hidden_states(backbone):
    passes = passes_for(backbone, False)[-1:]
    hidden = backbone.model(input_ids=torch.tensor(passes[0].window.ids)[None], output_hidden_states=True).hidden_states
    # The last of these has had the final norm in some architectures, and the site has not.
    for layer in range(backbone.depth):
        found = backbone.run(Passes.of(passes), [Site(layer)])[Site(layer)]
        torch.testing.assert_close(found, hidden[layer][0, passes[0].read], atol=1e-3, rtol=1e-4)


def test_words_get_the_pieces_of_running_text(backbone):
    words = ["She", "unwrapped", "three", "parcels"]
    for spacing, before in (("words", "and "), ("text", "")):
        ids, owners, *_ = task_of(backbone, spacing=spacing).splitter(Sentence(words, "x"))
        running = backbone.tokenizer(before + " ".join(words), add_special_tokens=False)["input_ids"]
        assert ids.tolist() == running[-len(ids) :]
        found = [backbone.tokenizer.decode(ids[owners == i]).strip().lower() for i in range(4)]
        assert found == [word.lower() for word in words]


def test_a_window_of_the_full_length_fits(backbone):
    if backbone.limit > 1024:
        pytest.skip("rotary positions have no table to overrun")
    windows = windows_of(backbone, Sentence(["the"] * (backbone.limit + 5), "x"), "x")
    assert max(len(window.ids) for window in windows) == backbone.limit
    assert backbone.run(Passes.of(passes_of(windows[:1], None)), [Site(1)])[Site(1)].isfinite().all()


@pytest.mark.large
def test_a_real_study_runs_on_each_pretrained_model(amnesic, backbone):
    from tests.support import results

    if not backbone.name.startswith(tuple(LARGE)):
        pytest.skip("not a pretrained full-size model")
    layer = 3 if backbone.objective.name == "sequence-classification" else "head"
    amnesic("run", {"model.backbone": backbone.name, "model.layer": layer, "eraser.method": "leace", "out": "out",
                    "controls": ["rand"], "control_seeds": 1})  # fmt: skip
    found = results("out")
    assert found["probe"]["before"] > found["probe"]["majority"] + 0.15
    assert found["conditions"]["amnesic"]["kl"] > 0


def test_bfloat16_stays_near_float32():
    exact, half = (Backbone(TINY_BERT, precision=precision).load() for precision in ("float32", "bfloat16"))
    batch = Passes.of(passes_for(exact, True))
    for with_gradients in (False, True):
        with torch.set_grad_enabled(with_gradients):
            ours, theirs = half.run(batch)[HEAD], exact.run(batch)[HEAD]
        assert 0 < (ours - theirs).norm() / theirs.norm() < 0.03


def test_an_unknown_activation_keeps_its_own_code(tmp_path):
    transformers.AutoModelForMaskedLM.from_pretrained(TINY_BERT, hidden_act="relu").save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(TINY_BERT).save_pretrained(tmp_path)
    backbone = Backbone(str(tmp_path)).load()
    passes = passes_for(backbone, False)
    found = our_logits(backbone, backbone.run(Passes.of(passes))[HEAD])
    torch.testing.assert_close(found, plain_logits(backbone, passes), atol=1e-3, rtol=1e-4)


def test_a_checkpoint_without_its_head_is_refused(tmp_path):
    transformers.AutoModel.from_pretrained(TINY_BERT).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(TINY_BERT).save_pretrained(tmp_path)
    with pytest.raises(AmnesicError, match="would be random"):
        Backbone(str(tmp_path)).load()
