"""A saved eraser does to a plain model what it did in its study, by hooks or folded into the weights."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

from lightning_amnesic import AmnesicError, Eraser, Sentence, erasing
from tests import tiny

TEXT = "The dog ran home at noon"


@pytest.fixture(scope="module")
def layer_one(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer-one")
    return folder, tiny.study(tiny.model(), layer=1, out=folder)


def logits(model, ids, **more):
    with torch.no_grad():
        return model(torch.tensor(ids), **more).logits


def test_erasing_gives_the_studys_figure(layer_one):
    (folder, result), model = layer_one, tiny.model()
    assert any(" " in map(tiny.tokenizer().decode, ids) for ids in tiny.tokenizer()(tiny.TEXTS[40:46]).input_ids)
    with erasing(model, folder, tiny.tokenizer()):
        assert tiny.log_likelihood(model) == pytest.approx(result.conditions["amnesic"].log_likelihood, abs=1e-5)


def test_with_no_begin_token_the_first_word_takes_its_place_even_after_padding(layer_one):
    model, reader = tiny.model("llama"), tiny.tokenizer()
    ids, eraser = reader(TEXT).input_ids, Eraser.load(layer_one[0])
    site = model.model.layers[0]
    with site.register_forward_hook(lambda _, __, out: torch.cat([out[:, :1], eraser(out[:, 1:])], 1)):
        expected = logits(model, [ids])
    with erasing(model, eraser, reader, positions="all", strict=False):
        torch.testing.assert_close(logits(model, [ids]), expected)
        padded = logits(model, [[0, 0, *ids]], attention_mask=torch.tensor([[0, 0, *[1] * len(ids)]]))
    torch.testing.assert_close(padded[:, 2:], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("positions", ["last", 2, [False, False, True, True, False]], ids=str)
def test_generation_is_the_same_with_and_without_the_cache(layer_one, positions):
    model, ids = tiny.model(), torch.tensor([[0, 101, 102, 103, 104]])
    chosen = torch.tensor(positions) if isinstance(positions, list) else 4 if positions == "last" else positions
    eraser, how = (
        Eraser.load(layer_one[0]),
        {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True},
    )
    with erasing(model, eraser, tiny.tokenizer(), positions=positions):
        cached, uncached = (model.generate(ids, use_cache=each, **how) for each in (True, False))

    def at_the_prompt(_module, _args, states):
        states[:, :5][:, chosen] = eraser(states[:, :5][:, chosen])

    with model.transformer.h[0].register_forward_hook(at_the_prompt):
        expected = logits(model, cached.sequences.tolist())[0, 4:-1]
    for made in (cached, uncached):
        torch.testing.assert_close(torch.cat(made.logits), expected, atol=1e-4, rtol=0)
    assert "generate" not in vars(model)


def test_each_rows_positions_follow_its_beams(layer_one):
    model, ids = tiny.model(), torch.tensor([[0, 101, 102, 103], [0, 201, 202, 203]])
    chosen = torch.tensor([[False, True, False, True], [False, False, True, False]])

    def scores(rows, repeats=1):
        with erasing(model, layer_one[0], tiny.tokenizer(), positions=chosen[rows].repeat_interleave(repeats, 0)):
            how = {"num_beams": 3, "max_new_tokens": 4, "output_scores": True, "return_dict_in_generate": True}
            return model.generate(ids[rows], attention_mask=torch.ones_like(ids[rows]), **how).sequences_scores

    torch.testing.assert_close(scores([0, 1]), torch.cat([scores([0]), scores([1])]))
    # Positions that the caller has already repeated for each beam.
    torch.testing.assert_close(scores([0, 1], repeats=3), scores([0, 1]))


def test_each_query_after_a_shared_cache_has_its_own_last_token(layer_one):
    model = tiny.model()

    def after_prefix(*queries):
        caches = [model(torch.tensor([[0, 101, 102]])).past_key_values for _ in queries]
        with erasing(model, layer_one[0], tiny.tokenizer(), positions="last"):
            return [logits(model, [ids], past_key_values=cache) for ids, cache in zip(queries, caches, strict=True)]

    torch.testing.assert_close(after_prefix([103], [201, 202, 203])[1], after_prefix([201, 202, 203])[0])


def test_a_chats_special_tokens_are_spared(layer_one):
    model, reader, eraser = tiny.model(), tiny.tokenizer(), Eraser.load(layer_one[0])
    ids = reader.apply_chat_template([{"role": "user", "content": TEXT}], add_generation_prompt=True).input_ids
    ordinary = torch.tensor([piece not in reader.all_special_ids for piece in ids])[:, None]
    with model.transformer.h[0].register_forward_hook(lambda _, __, out: torch.where(ordinary, eraser(out), out)):
        expected = logits(model, [ids])
    with erasing(model, eraser, reader, positions="all"):
        torch.testing.assert_close(logits(model, [ids]), expected)


def test_a_related_checkpoint_needs_strict_false_and_the_same_width(layer_one):
    with pytest.raises(AmnesicError, match="strict=False"), erasing(tiny.model(seed=1), layer_one[0]):
        pass
    with pytest.raises(AmnesicError, match="16 wide"), erasing(tiny.model(hidden_size=8), layer_one[0], strict=False):
        pass


def test_a_layer_studys_folder_erases_at_each_layer_and_a_list_in_its_order(amnesic):
    model, reader = tiny.model(), tiny.tokenizer()
    settings = {"eraser.method": "leace", "controls": [], "audit": False, "recovery": False, "layers": [1, 2]}
    amnesic("layers", {"model.backbone": tiny.saved("model", model, reader), "out": "out", **settings})
    first, second = (Eraser.load(f"out/erasers/layer-{layer}.safetensors") for layer in (1, 2))
    ids, blocks = [[0, *reader("The dog").input_ids]], model.transformer.h

    def hooked(block, change):
        return block.register_forward_hook(lambda _, __, out: torch.cat([out[:, :1], change(out[:, 1:])], 1))

    with hooked(blocks[0], first), hooked(blocks[1], second):
        expected = logits(model, ids)
    with erasing(model, "out", reader):
        torch.testing.assert_close(logits(model, ids), expected)
    moved = Eraser(second.read, second.write, second.centre, first.origin)
    with hooked(blocks[0], lambda states: moved(first(states))):
        expected = logits(model, ids)
    with erasing(model, [first, moved], reader):
        torch.testing.assert_close(logits(model, ids), expected)
    assert "residual stream" in amnesic("export", {"out": "x"}, "out", code=2).error


WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules["lightning_amnesic"] = None
import safetensors.torch, transformers
found = {}
for name, head in json.loads(sys.argv[1]).items():
    model = getattr(transformers, "AutoModelFor" + head).from_pretrained(name)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(sys.argv[2], return_tensors="pt")
    found[name] = model(**inputs).logits.detach()
safetensors.torch.save_file(found, "logits.safetensors")
"""
# A tied decoder with no bias after a layer norm, after a root-mean-square norm, and with a bias; and a classifier.
EXPORTED = {
    "gpt2": ("CausalLM", "leace"),
    "llama": ("CausalLM", "mean"),
    "bert": ("MaskedLM", "leace"),
    "roberta": ("SequenceClassification", "leace"),
}


def test_an_exported_model_gives_erasings_logits_in_a_process_without_the_package(amnesic):
    reader, expected = tiny.tokenizer(), {}
    texts = [Sentence(text, str(len(text) % 2)) for text in tiny.TEXTS[:40]]
    for kind, (head, method) in EXPORTED.items():
        model = tiny.model(kind, head, tie_word_embeddings=True)
        tiny.study(tiny.saved(f"{kind}-base", model, reader), texts, texts[:4], method=method, out=f"{kind}-run")
        amnesic("export", {"out": kind}, f"{kind}-run")
        ids = [reader(TEXT).input_ids]
        with erasing(model, f"{kind}-run", reader):
            expected[kind] = logits(model, ids)
        assert (expected[kind] - logits(model, ids)).abs().max() > 0.01
    heads = json.dumps({kind: head for kind, (head, _) in EXPORTED.items()})
    subprocess.run([sys.executable, "-c", WITHOUT_THE_PACKAGE, heads, TEXT], check=True)
    torch.testing.assert_close(load_file("logits.safetensors"), expected, atol=1e-4, rtol=0)
    assert transformers.AutoConfig.from_pretrained("gpt2").use_cache
    assert "exists" in amnesic("export", {"out": "gpt2"}, "gpt2-run", code=2).error


def test_what_cannot_be_exported_says_why_and_writes_nothing(amnesic, layer_one):
    assert "residual stream" in amnesic("export", {"out": "x"}, str(layer_one[0]), code=2).error
    tiny.study(tiny.saved("llama", tiny.model("llama"), tiny.tokenizer()), out="run")
    assert "--eraser.method inlp or mean" in amnesic("export", {"out": "x"}, "run", code=2).error
    other = tiny.saved("other", tiny.model("llama", seed=1), tiny.tokenizer())
    assert "weights of other differ" in amnesic("export", {"out": "x", "model.backbone": other}, "run", code=2).error
    assert sorted(path.name for path in Path().iterdir()) == ["llama", "other", "run"]


def test_forward_and_reverse_derivatives_agree_under_erasing(tmp_path):
    model, ids = tiny.model(attn_implementation="eager").requires_grad_(False), torch.arange(20, 26)[None]
    tiny.study(model, layer=1, out=tmp_path)

    def logit(scale):
        with model.get_input_embeddings().register_forward_hook(lambda _, __, embedded: embedded * scale):
            return model(input_ids=ids).logits[0, -1, 7]

    one = torch.tensor(1.0)
    with erasing(model, tmp_path, tiny.tokenizer(), positions="all"):
        torch.testing.assert_close(
            torch.func.jvp(logit, (one,), (one,))[1], torch.func.grad(logit)(one), atol=1e-4, rtol=1e-3
        )
