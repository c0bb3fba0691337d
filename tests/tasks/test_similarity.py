"""Embedding models and cross-encoders. sentence-transformers and scikit-learn are the references."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sklearn.metrics import ndcg_score

import lightning_amnesic
from lightning_amnesic import AmnesicError, Eraser, Sentence, erasing
from lightning_amnesic.data.sample_items import profiles
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.loading.pretrained import ModelSpec
from tests import tiny
from tests.support import large_but

MINI, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
PROMPTS = {"query": "query: ", "document": "passage: "}
KINDS = {
    "mean": {},
    "prompts": {"include_prompt": False, "prompts": PROMPTS, "dense": True},
    "cls": {"pooling_mode": "cls", "truncate_dim": 12},
    "decoder": {"pooling_mode": "lasttoken", "prompts": PROMPTS},
    "t5": {"dense": True},
}


def embedder(folder, kind="mean", template=None):
    """A SentenceTransformer as its own library saves it."""
    options = dict(KINDS[kind])
    dense, own = options.pop("dense", False), {x: options.pop(x) for x in ("prompts", "truncate_dim") if x in options}
    body = {"decoder": lambda: tiny.model("llama"), "t5": tiny.two_stacks}.get(kind, lambda: tiny.bert("MaskedLM"))()
    tokenizer = tiny.tokenizer() if kind == "decoder" else tiny.word_pieces()
    tokenizer.pad_token, tokenizer.chat_template = tokenizer.pad_token or tokenizer.eos_token, template
    first = modules.Transformer(tiny.saved(folder / "body", body.base_model, tokenizer))
    parts = [first, modules.Pooling(16, **options), *[modules.Dense(16, 10)] * dense, modules.Normalize()]
    SentenceTransformer(modules=parts, device="cpu", **own).save(str(folder / "model"), create_model_card=False)
    return str(folder / "model")


@pytest.fixture(scope="module", params=large_but([*KINDS, MINI, E5], "prompts", "cls", "decoder"))
def model(request, tmp_path_factory):
    """Its name, the library's own copy, and the flags that it needs."""
    name = embedder(tmp_path_factory.mktemp("embedder"), request.param) if request.param in KINDS else request.param
    flags = {"prompts": PROMPTS} if name == E5 else {}
    return name, SentenceTransformer(name, device="cpu", **flags), flags


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return embedder(tmp_path_factory.mktemp("embedder"))


def table(count=48):
    """Each query has two documents, one of them more relevant."""
    rows = [{"document": each.text, "query": each.columns["query"]} for each in profiles(0)][::5][:count]
    found = pd.DataFrame(rows).assign(kind=["a", "b"] * (count // 2), relevance=[1, 2, 2, 1] * (count // 4))
    return found.assign(query=found["query"][::2].repeat(2).to_numpy())


def study(name, data, command="run", **settings):
    base = {**tiny.QUICK, "property": "kind", "hold": [], "group": None}
    return getattr(lightning_amnesic, command)(name, data, data, **base | settings)


def erased(library, side, layer, eraser):
    """A function that encodes one text, with a plain hook on its own words or on the embedding."""
    encode, prompt = getattr(library, f"encode_{side}"), library.prompts.get(side) or ""

    def edited(text):
        if layer == "head":
            last = library[-1]
            hook = last.register_forward_pre_hook(
                lambda _, x: x[0].update(sentence_embedding=eraser(x[0]["sentence_embedding"]))
            )
        else:
            encoded = library.tokenizer(prompt + text, return_offsets_mapping=True)
            shown = (library.tokenizer.decode(x).strip() for x in encoded.input_ids)
            words = [high > len(prompt) and bool(x) for x, (_, high) in zip(shown, encoded.offset_mapping, strict=True)]
            blocks = next(x for x in library.modules() if isinstance(x, torch.nn.ModuleList))
            hook = blocks[layer].register_forward_pre_hook(
                lambda _, x: (torch.where(torch.tensor(words)[:, None], eraser(x[0]), x[0]), *x[1:])
            )
        with hook:
            return encode(text)

    return edited if eraser else encode


def ranked(scores, relevance):
    """nDCG and MRR in the first ten, from [queries, documents]."""
    first = np.take_along_axis(relevance, np.argsort(-scores), 1).astype(bool).argmax(1) + 1
    return ndcg_score(relevance, scores, k=10), np.mean((first <= 10) / first)


@pytest.mark.parametrize(("side", "layer"), [("document", "head"), ("document", 1), ("query", "head"), ("query", 1)])
def test_scores_and_ranks_are_the_librarys_own_unedited_and_erased(model, side, layer, tmp_path):
    (name, library, flags), data, other = model, table(), {"query": "document", "document": "query"}[side]
    data["kind"] = data.kind if side == "document" else np.repeat(["a", "b"] * 12, 2)
    result = study(
        name, data, text_column=side, target="relevance", layer=layer, out=tmp_path, **{other: other}, **flags
    )
    relevance = data.pivot(index="query", columns="document", values="relevance").fillna(0)
    for condition, eraser in (("vanilla", None), ("amnesic", Eraser.load(tmp_path))):
        encode = {side: erased(library, side, layer, eraser), other: getattr(library, f"encode_{other}")}
        queries, documents = (
            np.stack(list(map(encode[x], texts))) for x, texts in zip(PROMPTS, relevance.axes, strict=True)
        )
        scores, ours = library.similarity(queries, documents).numpy(), result.conditions[condition]
        assert ours.score == pytest.approx(scores[relevance > 0].mean(), abs=1e-5)
        assert (ours.ndcg, ours.mrr) == pytest.approx(ranked(scores, relevance.to_numpy()), abs=1e-5)
    assert ours.score != pytest.approx(result.conditions["vanilla"].score, abs=1e-5)


def test_the_exported_model_is_the_erased_one(model, amnesic):
    (name, library, flags), data = model, table()
    study(name, data, text_column="document", query="query", out="study", **flags)
    amnesic("export", {"out": "erased"}, "study")
    exported = SentenceTransformer("erased", device="cpu")
    for side in PROMPTS:
        expected = erased(library, side, "head", Eraser.load("study"))(data[side][0])
        assert getattr(exported, f"encode_{side}")(data[side][0]) == pytest.approx(expected, abs=1e-5)


def test_pairs_are_scored_by_cosine_however_they_are_given(plain):
    library, data = SentenceTransformer(plain, device="cpu"), table().assign(relevance=np.linspace(0.1, 4.9, 48))
    expected = library.similarity_pairwise(library.encode(list(data.document)), library.encode(list(data["query"])))
    sentences = [Sentence(x.document, x.kind, references=[x.query]) for x in data.itertuples()]
    for result in (
        study(plain, data, text_column=["document", "query"], target="relevance"),
        study(library, data, text_column="document", document="query", target="relevance"),
        study(plain, sentences),
    ):
        assert result.conditions["vanilla"].score == pytest.approx(float(expected.mean()), abs=1e-5)
        assert hasattr(result.conditions["vanilla"], "ndcg") == (result.settings["data.target"] is None)


def test_an_unjudged_row_is_irrelevant_and_a_slip_among_grades_is_refused(plain):
    def ndcg(first):
        data = table().astype({"relevance": object})
        data.loc[[0, 6, 12, 18], "relevance"] = first
        return study(plain, data, text_column="document", query="query", target="relevance").conditions["vanilla"].ndcg

    assert ndcg(0) == ndcg(None) == ndcg(-1) != ndcg(2)
    with pytest.raises(AmnesicError, match="'about 1' is no whole number"):
        ndcg("about 1")


def test_erasing_edits_the_librarys_own_model_at_a_layer(plain, tmp_path):
    library, texts = SentenceTransformer(plain, device="cpu"), ["Mary lives in Leeds", "No", "It is", "We all left"]
    study(plain, table(), text_column="document", query="query", layer=1, out=tmp_path)
    with erasing(library, tmp_path):
        ours = library.encode(texts, batch_size=2)
    expected = np.stack(list(map(erased(library, "document", 1, Eraser.load(tmp_path)), texts)))
    assert ours == pytest.approx(expected, abs=1e-6)


def test_any_encoder_embeds_if_asked_to_and_every_command_runs(small_bert):
    settings = {"text_column": "document", "query": "query", "task": "similarity"}
    controls = ["rand", "selectivity"]
    result = study(small_bert, table(), **settings, method="inlp", rounds=2, controls=controls, audit=True)
    assert result.curves["amnesic"].accuracy[0] == 1
    assert [each.layer for each in study(small_bert, table(), "layers", **settings).layers] == [0, 1, 2]
    scanned = study(small_bert, table(), "scan", **settings, property=None, properties=["kind", "relevance"])
    assert set(scanned.properties) == {"kind", "relevance"}


@pytest.mark.parametrize("name", large_but(["tiny", "cross-encoder/ms-marco-MiniLM-L6-v2"], "tiny"))
def test_a_cross_encoder_ranks_the_documents_that_are_listed_with_each_query(name, tmp_path):
    if name == "tiny":
        saved = tiny.saved(tmp_path / "plain", tiny.bert("SequenceClassification", num_labels=1), tiny.word_pieces())
        CrossEncoder(saved, device="cpu").save(name := str(tmp_path / "model"), create_model_card=False)
    data = table().assign(query=lambda x: x["query"][::6].repeat(6).to_numpy(), relevance=[2, 1, 0, 0, 0, 0] * 8)
    result = study(name, data, text_column=["query", "document"], target="relevance", out=tmp_path / "out")
    library, eraser = CrossEncoder(name, device="cpu", activation_fn=torch.nn.Identity()), Eraser.load(tmp_path / "out")
    last = library.transformers_model.classifier
    for condition in ("vanilla", "amnesic"):
        with last.register_forward_pre_hook(lambda _, x: eraser(x[0])) if condition == "amnesic" else nullcontext():
            scores = library.predict(list(zip(data["query"], data.document, strict=True))).reshape(8, 6)
        ours, expected = result.conditions[condition], ranked(scores, data.relevance.to_numpy().reshape(8, 6))
        assert (ours.score, ours.ndcg, ours.mrr) == pytest.approx((scores.mean(), *expected), abs=1e-4)


def test_a_querys_list_is_never_cut_and_each_subgroup_has_its_own_queries_mean(tmp_path):
    name = tiny.saved(tmp_path, tiny.bert("SequenceClassification", num_labels=1), tiny.word_pieces())
    rows = [(i, j, size) for i, size in enumerate([4, 12] * 30) for j in range(size)]
    data = pd.DataFrame(
        {
            "query": tiny.TEXTS[i],
            "document": f"{i} {j}",
            "relevance": int(j < 2),
            "kind": "ab"[j % 2],
            "size": f"of {n}",
        }
        for i, j, n in rows
    )
    data["score"] = CrossEncoder(name).predict(list(zip(data["query"], data.document, strict=True)))
    lists = data.groupby(["size", "query"]).apply(lambda x: ndcg_score([x.relevance], [x.score], k=10))
    settings = {**tiny.QUICK, "property": "kind", "text_column": ["query", "document"], "target": "relevance"}
    whole = lightning_amnesic.run(name, data.drop(columns="score"), by="size", hold=[], **settings)
    assert whole.conditions["vanilla"].ndcg == pytest.approx(lists.mean(), abs=1e-4)
    for size, own in whole.by.items():
        assert own.conditions["vanilla"].ndcg == pytest.approx(lists[size].mean(), abs=1e-4)
    part = lightning_amnesic.run(name, data, dev_fraction=0.5, max_eval_tokens=101, out=tmp_path / "out", **settings)
    assert part.tokens.eval in (104, 108, 112)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({}, "the other in --data.document or --data.query"),
        ({"query": "query", "prompts": {"qery": "q: "}}, "a prompt for query, for document"),
        ({"query": "question"}, "no column 'question'.*--data.query"),
        ({"query": "query", "task": "ranking"}, "task 'ranking'"),
    ],
)
def test_flags_that_do_not_fit_are_refused(plain, settings, remedy):
    with pytest.raises(AmnesicError, match=remedy):
        study(plain, table(), text_column="document", **settings)


def test_other_models_take_no_queries_or_prompts(small_bert):
    with pytest.raises(AmnesicError, match="are for embedding models"):
        study(small_bert, table(), text_column="document", query="query")
    with pytest.raises(AmnesicError, match="prompts is for embedding models"):
        study(small_bert, table(), text_column="document", prompts=PROMPTS)


def test_a_model_whose_library_reads_other_tokens_is_refused(tmp_path):
    with pytest.raises(AmnesicError, match="fails the check 'embedding'"):
        study(embedder(tmp_path, "decoder", tiny.TEMPLATE), table(), text_column="document", query="query")


def test_two_poolings_of_the_same_weights_share_no_cache(tmp_path):
    names = [embedder(tmp_path / kind, kind) for kind in ("mean", "cls")]
    assert len({Backbone(name).load().identity for name in names}) == 2


def test_missing_weights_are_refused_unless_they_are_never_run(small_bert, tmp_path):
    assert len({Backbone(ModelSpec(small_bert, task="similarity")).load().identity for _ in range(2)}) == 1
    weights = load_file(path := Path(name := embedder(tmp_path), "model.safetensors"))
    save_file({key: x for key, x in weights.items() if "layer.1.output.dense" not in key}, path)
    with pytest.raises(AmnesicError, match="its embeddings would be random"):
        Backbone(name)


def test_a_sparse_model_is_refused_by_its_kind(tmp_path):
    Path(name := embedder(tmp_path), "config_sentence_transformers.json").write_text('{"model_type": "SparseEncoder"}')
    with pytest.raises(AmnesicError, match="is a SparseEncoder"):
        Backbone(name)


def test_a_missing_extra_is_named(plain, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(AmnesicError, match=r"lightning-amnesic\[similarity\]"):
        study(plain, table(), text_column="document", query="query")


def test_no_pickle_is_read_and_no_code_is_run_unasked(tmp_path):
    name, settings = embedder(tmp_path, "prompts"), {"text_column": "document", "query": "query"}
    dense = tmp_path / "model" / "2_Dense"
    torch.save(SentenceTransformer(name)[2].state_dict(), dense / "pytorch_model.bin")
    (dense / "model.safetensors").unlink()
    with pytest.raises(AmnesicError, match="2_Dense as a pickle"):
        study(name, table(), **settings)
    assert study(name, table(), **settings, allow_pickle=True).task == "similarity"
    listed = json.loads((path := tmp_path / "model" / "modules.json").read_text())
    path.write_text(json.dumps([listed[0], {**listed[1], "type": "their_code.Pooling"}]))
    with pytest.raises(AmnesicError, match=r"their_code\.Pooling, which is never run"):
        study(name, table(), **settings)
