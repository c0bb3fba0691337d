"""A site, an edit, a task, an eraser, a control and an architecture, each added by one file beside this one."""

import runpy
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from transformers import AutoModelForMaskedLM, AutoTokenizer

import lightning_amnesic
from lightning_amnesic import Eraser, ErasureCallback, erasing, load_result
from lightning_amnesic.models.architectures import ARCHITECTURES
from lightning_amnesic.models.hooks import PARTS
from lightning_amnesic.models.sites import Site
from lightning_amnesic.studies.conditions import CONTROLS, INTERVENTIONS
from lightning_amnesic.tasks import TASKS
from tests.extensions.own_eraser import ClassMeans, class_means
from tests.support import SAMPLE, results

HERE = Path(__file__).parent
LEACE = {"eraser.method": "leace", "out": "out"}


@pytest.fixture
def add():
    """Runs one of the files, and takes back what it registered."""
    tasks, tables = list(TASKS), [(table, dict(table)) for table in (CONTROLS, INTERVENTIONS, PARTS, ARCHITECTURES)]
    yield lambda name: runpy.run_path(str(HERE / name))
    TASKS[:] = tasks
    for table, old in tables:
        table.clear()
        table.update(old)


@pytest.fixture
def few_sentences(tmp_path):
    """The flags that evaluate on all of a short file."""
    (tmp_path / "dev.conllu").write_text("\n\n".join((SAMPLE / "dev.conllu").read_text().split("\n\n")[:30]) + "\n\n")
    return {"data.dev": str(tmp_path / "dev.conllu"), "data.max_eval_tokens": None}


def report():
    return Path("out/report.html").read_text()


def plain_log_likelihood(folder, data, hooked):
    """By plain transformers, a sentence at a time. `hooked` is given the model, and the pieces' words and labels."""
    model, tokenizer = (kind.from_pretrained(folder) for kind in (AutoModelForMaskedLM, AutoTokenizer))
    values = []
    for sentence in data.corpus.dev:
        encoded = tokenizer(list(sentence.words), is_split_into_words=True, return_tensors="pt")
        labels = [None if word is None else sentence.labels[word] for word in encoded.word_ids()]
        labelled = torch.tensor([label is not None for label in labels])
        with torch.no_grad(), hooked(model, labelled[:, None], labels):
            logits = model(**encoded).logits[0]
        values.append(logits.log_softmax(1).gather(1, encoded["input_ids"].T)[labelled])
    return float(torch.cat(values).mean())


def test_a_site_inside_a_block_is_erased_as_a_plain_hook_would(add, amnesic, small_bert, study_data, few_sentences):
    data = study_data(dev=few_sentences["data.dev"])
    settings = {**LEACE, "model.layer": "1.neurons", **few_sentences, "trainer.max_epochs": 1}
    assert "Unknown part of a block 'neurons'" in amnesic("run", settings, code=2).error
    add("own_site.py")
    amnesic("run", {**settings, "controls": ["selectivity"], "audit": False})
    result, eraser = load_result("out"), Eraser.load("out")
    assert (result.layer, eraser.width, result.sizes.width) == ("1.neurons", 512, 512)
    assert "at layer 1.neurons" in report()

    def at_the_neurons(model, labelled, _):
        module = model.bert.encoder.layer[1].intermediate
        return module.register_forward_hook(lambda _, __, states: torch.where(labelled, eraser(states), states))

    amnesic_, vanilla = (result.conditions[name].log_likelihood for name in ("amnesic", "vanilla"))
    assert abs(amnesic_ - vanilla) > 1e-3
    for hooked in (at_the_neurons, lambda model, *_: erasing(model, eraser)):
        assert amnesic_ == pytest.approx(plain_log_likelihood(small_bert, data, hooked), abs=1e-5)


def test_a_part_of_the_last_block_cannot_reach_a_classifiers_special_token(add, small_bert):
    add("own_site.py")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(small_bert)
    with pytest.raises(lightning_amnesic.AmnesicError, match=r"cannot reach the scored place from layer 1\.neurons"):
        lightning_amnesic.run(model, "sample", property="upos", layer="1.neurons")


def test_sites_inside_blocks_are_ordered_among_the_layers(add, amnesic):
    add("own_site.py")
    settings = {**LEACE, "layers": [1, "0.neurons", 0, "0.attention.0"], "controls": [], "audit": False}
    amnesic("layers", settings)
    findings = load_result("out").layers
    assert [(x.layer, x.sizes.width) for x in findings] == [
        (0, 128),
        ("0.attention.0", 64),
        ("0.neurons", 512),
        (1, 128),
    ]
    assert all(finding.conditions["amnesic"].kl > 0 for finding in findings)


@pytest.mark.parametrize("layer", ["head", 1])
def test_an_edit_is_given_each_vectors_label(add, amnesic, small_bert, study_data, few_sentences, layer):
    add("own_edit.py")
    settings = {"data.property": "feats:Number", **few_sentences, "model.layer": layer}
    amnesic("run", {**LEACE, **settings, "controls": [], "interventions": ["class_mean"]})
    data, result = study_data(property="feats:Number", dev=few_sentences["data.dev"]), load_result("out")
    vectors, labels, _ = data.fit_data(data.drawn, Site.parse(layer)).train.gathered()
    means = {None: vectors[0], **{name: vectors[labels == i].mean(0) for i, name in enumerate(["Plur", "Sing"])}}

    def hooked(model, labelled, labels):
        module = model.cls.predictions.transform if layer == "head" else model.bert.encoder.layer[0]
        new = torch.stack([means[label] for label in labels])
        return module.register_forward_hook(lambda _, __, states: torch.where(labelled, new, states))

    expected = plain_log_likelihood(small_bert, data, hooked)
    assert result.conditions["class_mean"].log_likelihood == pytest.approx(expected, abs=1e-4)
    assert result.effects["class_mean"].accuracy_interval[1] < 0
    assert "class_mean: only the label&#39;s mean is left" in report()


def test_a_task_with_its_own_positions_and_measure(add, amnesic, small_bert, study_data):
    add("own_task.py")
    settings = {"data.property": "feats:Number", "data.max_eval_tokens": None}
    assert "cannot reach the scored place from the output head" in amnesic("run", settings, code=2).error
    settings["model.layer"] = 1
    amnesic("run", {**LEACE, **settings, "controls": ["rand", "selectivity"], "trainer.max_epochs": 1})
    found, eraser = results("out"), Eraser.load("out")

    model = transformers.AutoModelForMaskedLM.from_pretrained(small_bert)
    tokenizer, ranks = transformers.AutoTokenizer.from_pretrained(small_bert), {"vanilla": [], "amnesic": []}
    site = model.bert.encoder.layer[0]
    for sentence in study_data(property="feats:Number").corpus.dev:
        encoded = tokenizer(list(sentence.words), is_split_into_words=True, return_tensors="pt")
        ids, words = encoded["input_ids"][0], encoded.word_ids()
        edited = torch.tensor([word is not None and sentence.labels[word] is not None for word in words])
        scored = edited.roll(1) & ~edited & torch.tensor([word is not None for word in words])
        for name, where in (("vanilla", torch.zeros_like(edited)), ("amnesic", edited)):
            hook = site.register_forward_hook(lambda _, __, x, where=where: torch.where(where[:, None], eraser(x), x))
            with torch.no_grad(), hook:
                logits = model(**encoded).logits[0, scored]
            ranks[name] += (logits >= logits.gather(1, ids[scored, None])).sum(1).tolist()

    assert (found["task"], found["tokens"]["eval"]) == ("following-word", len(ranks["vanilla"]))
    assert ranks["vanilla"] != ranks["amnesic"]
    for name, each in ranks.items():
        assert found["conditions"][name]["accuracy"] == pytest.approx(each.count(1) / len(each))
        assert found["conditions"][name]["reciprocal_rank"] == pytest.approx(sum(1 / r for r in each) / len(each), 1e-4)
    assert "reciprocal_rank_interval" in found["effects"]["selectivity"]
    shown = ["use feats:Number to predict the following word?", "Reciprocal rank"]
    assert all(text in report() for text in [*shown, f"{found['conditions']['amnesic']['reciprocal_rank']:.3f}"])


@pytest.mark.parametrize("name", ["own_eraser.class_means", "own_eraser.ClassMeans"])
def test_an_eraser_goes_through_the_whole_protocol(amnesic, monkeypatch, name):
    shutil.copy(HERE / "own_eraser.py", ".")
    monkeypatch.delitem(sys.modules, "own_eraser", raising=False)
    controls = ["rand", "matched", "leace", "selectivity", "control_task"]
    settings = {"controls": controls, "interventions": ["mnestic", "scrub"], "trainer.max_epochs": 1}
    settings |= {"audit": False, "data.max_eval_tokens": 300, "control_seeds": 1}
    amnesic("run", {**settings, "eraser.method": name, "out": "out"})
    amnesic("run", {**settings, "eraser.method": "mean", "out": "built-in"})
    ours, theirs = load_result("built-in"), load_result("out")
    assert (theirs.erasure.method, theirs.directions) == (name, ours.directions)
    assert theirs.deciding.condition == "leace"
    for key, condition in ours.conditions.items():
        assert theirs.conditions[key].log_likelihood == pytest.approx(condition.log_likelihood, rel=0.01), key
    assert name in report()

    with open("own_eraser.py", "a") as file:
        file.write("# edited\n")
    assert "the eraser's code" in amnesic("run", {**settings, "eraser.method": name, "out": "out"}, code=2).error


def test_an_erasers_arguments_are_part_of_its_identity():
    def closure(rank):
        return lambda vectors, labels: class_means(vectors, labels).prefix(rank)

    def instance(rank):
        fitter = ClassMeans()
        fitter.rank = rank
        return fitter

    for make in (closure, instance, lambda rank: partial(class_means, rank=rank)):
        first, again, other = (ErasureCallback(method=make(rank)).fitter.source_digest for rank in (1, 1, 2))
        assert first == again != other


def test_a_checkpoint_opens_without_its_erasers_code(amnesic):
    shutil.copy(HERE / "own_eraser.py", "gone.py")
    path = list(sys.path)
    amnesic("fit", {"eraser.method": "gone.class_means", "model.head": "none", "out": "out"})
    Path("gone.py").unlink()
    del sys.modules["gone"]
    assert "amnesic/accuracy" in amnesic("test", {"ckpt_path": "out/checkpoints/last.ckpt"}).out
    assert sys.path == path


@pytest.mark.parametrize(("command", "settings"), [("labels", {"labels": ["NOUN"]}), ("layers", {"layers": [1]})])
def test_an_eraser_and_a_control_serve_the_other_studies(add, amnesic, command, settings):
    add("own_control.py")
    method = "tests.extensions.own_eraser.class_means"
    amnesic(command, {**settings, "eraser.method": method, "controls": ["shuffled"], "out": "out"})
    assert method in report()
    assert "shuffled minus Amnesic" in report()


def test_a_control_reaches_the_results_and_the_report(add, amnesic):
    add("own_control.py")
    printed = amnesic("run", {**LEACE, "controls": ["shuffled"], "figures": ["svg"]}, "--verbose").out
    result = load_result("out")
    control, effect = result.conditions["shuffled"], result.effects["shuffled"]
    assert (control.directions, len(set(control.seed_accuracies)) > 1) == (result.directions, True)
    assert effect.accuracy == pytest.approx(control.accuracy - result.conditions["amnesic"].accuracy)
    assert "shuffled: the eraser with its coordinates shuffled" in report()
    assert f"{100 * control.accuracy:.2f}" in printed


def test_an_architecture_with_its_own_way_to_logits(add, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 8, "intermediate_size": 48}
    torch.manual_seed(0)
    config = transformers.Gemma2Config(
        vocab_size=len(tokenizer), final_logit_softcapping=2.0, initializer_range=0.5, **size
    )
    model = transformers.Gemma2ForCausalLM(config).eval()
    # No scale, cap or bias gives this, so the model is refused until the table knows it.
    model.register_forward_hook(lambda _, __, output: replace(output, logits=output.logits.asinh()))
    pool = ["the", "dog", "saw", "a", "cat", "and", "ran"]
    texts = [[pool[i] for i in torch.randint(len(pool), (9,))] for _ in range(60)]
    sentences = [(words, [str(len(word) == 3) for word in words]) for words in texts]
    settings = {"rounds": 2, "controls": [], "figures": [], "out": tmp_path / "out"}
    with pytest.raises(lightning_amnesic.AmnesicError, match="fails the check 'logits'"):
        lightning_amnesic.run(model, sentences, sentences[:10], tokenizer=tokenizer, **settings)
    add("own_architecture.py")
    result = lightning_amnesic.run(model, sentences, sentences[:10], tokenizer=tokenizer, **settings)

    eraser = Eraser.load(tmp_path / "out")
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(" ".join(words))] for words in texts[:10]])
    with torch.no_grad(), model.lm_head.register_forward_pre_hook(lambda _, args: (eraser(args[0]),)):
        logits = model(ids).logits[:, 1:-1]
    expected = -torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 2:].flatten())
    assert 1.4 < logits.max() < 1.45
    assert result.conditions["amnesic"].log_likelihood == pytest.approx(float(expected), abs=1e-4)
