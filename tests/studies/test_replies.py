"""Whole replies: scored token by token, generated for a judge, and steered. Plain transformers is the reference."""

import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from pytorch_lightning.loggers import WandbLogger

import lightning_amnesic
from lightning_amnesic import AmnesicError, Eraser, erasing, load_result, steering
from lightning_amnesic.lightning.replies import RepliesModule
from tests import tiny
from tests.support import wandb_history, wandb_records

NEW = 6
KINDS = ["gpt2", "llama", "gemma"]  # the last has no engine of its own


def model_of(kind):
    """It often ends a reply early."""
    model = tiny.model(kind, **{} if kind == "gpt2" else {"num_key_value_heads": 1})
    model.generation_config.eos_token_id = list(range(3, 600, 14))
    return model


def prompts(count=12):
    """In pairs, whose two sides have different numbers of tokens."""
    endings = {"calm": "is fine.", "cross": "is an outrage!"}
    rows = [
        {"text": f"<b> {x[:30].strip()} {end}", "mood": mood, "pair": i}
        for i, x in enumerate(tiny.TEXTS[:count])
        for mood, end in endings.items()
    ]
    return pd.DataFrame(rows)


def study(model, train=None, command="run", **settings):
    train = prompts() if train is None else train
    base = {"tokenizer": tiny.tokenizer(), "property": "mood", "chat_template": True, "max_new_tokens": NEW}
    base |= {"hold": [], "group": None, "control_seeds": 2}
    return getattr(lightning_amnesic, command)(model, train, settings.pop("dev", train), **tiny.QUICK | base | settings)


def vowels(reply):
    return sum(map(reply.count, "aeiou"))


def ids_of(text):
    messages = [{"role": "user", "content": text}]
    return tiny._trained().apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def site_of(model, layer):
    return (
        model.lm_head
        if layer == "head"
        else (model.transformer.h if hasattr(model, "transformer") else model.model.layers)[layer]
    )


def hooked(model, layer, change):
    return site_of(model, layer).register_forward_pre_hook(
        lambda _, given: (change(given[0][0].clone())[None], *given[1:])
    )


def from_position(start, change):
    return lambda states: torch.cat([states[:start], change(states[start:])])


@torch.no_grad()
def states_at(model, layer, ids):
    kept = []
    with hooked(model, layer, lambda states: kept.append(states) or states):
        model(torch.tensor([ids]))
    return kept[0]


@torch.no_grad()
def greedy(model, ids, edit=lambda reply: nullcontext()):
    """A whole pass for each token, with no cache."""
    reply = []
    while len(reply) < NEW and not set(reply) & set(model.generation_config.eos_token_id):
        with edit(reply):
            reply.append(int(model(torch.tensor([ids + reply])).logits[0, -1].argmax()))
    return reply


def text_of(model, reply):
    return tiny._trained().decode(
        [x for x in reply if x not in model.generation_config.eos_token_id], skip_special_tokens=True
    )


@torch.no_grad()
def log_probabilities(model, ids, reply):
    return model(torch.tensor([ids + reply[:-1]])).logits[0, len(ids) - 1 :].log_softmax(1)


def written(folder, condition, draw=0):
    rows = map(json.loads, (folder / "generations.jsonl").read_text().split("\n")[:-1])
    return [row for row in rows if (row["condition"], row["draw"]) == (condition, draw)]


@pytest.mark.parametrize("layer", [1, "head"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_models_own_reply_is_scored_token_by_token(kind, layer, tmp_path):
    model = model_of(kind)
    result, rows, lost = study(model, layer=layer, out=tmp_path), [], {}
    eraser = Eraser.load(tmp_path)
    for text in prompts().text:
        reply = greedy(model, ids := ids_of(text))
        before = log_probabilities(model, ids, reply)
        with hooked(model, layer, from_position(len(ids) - 1, eraser)):
            after, lost[text] = log_probabilities(model, ids, reply), greedy(model, ids)
        agrees, kl = (after.argmax(1) == torch.tensor(reply)).float().mean(), (before.exp() * (before - after)).sum()
        rows.append([agrees, lost[text] != reply, kl, after[range(len(reply)), reply].sum(), len(reply)])
    *expected, length = np.mean(np.array(rows, float), 0)
    amnesic = result.conditions["amnesic"]
    assert 1 < length < NEW
    assert [amnesic.accuracy, amnesic.changed, amnesic.kl, amnesic.log_likelihood] == pytest.approx(expected, abs=1e-3)
    assert (result.edit_at, result.scored_on, result.tokens.eval, len(result.generations)) == (
        "scored",
        "agreement",
        24,
        8,
    )
    for each in result.generations:
        ids = torch.tensor([ids_of(each.prompt)])
        with erasing(model, tmp_path, tiny.tokenizer()):
            by_erasing = model.generate(ids, max_new_tokens=NEW, do_sample=False)[0, ids.shape[1] :].tolist()
        assert each.after == text_of(model, lost[each.prompt]) == text_of(model, by_erasing)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt; " in page
    assert "<b> " not in page


@pytest.mark.parametrize(("layer", "edit_at"), [(1, "scored"), (1, "all"), (1, "last"), (1, "cue"), ("head", "scored")])
@pytest.mark.parametrize("kind", KINDS)
def test_a_judge_scores_what_plain_hooks_generate(kind, layer, edit_at, tmp_path):
    model, data = model_of(kind), prompts(10)
    data["cue"] = [
        list(range(len(text.split()) - 1 - (mood == "cross"), len(text.split())))
        for text, mood in zip(data.text, data.mood, strict=True)
    ]
    result = study(model, data, layer=layer, edit_at=edit_at, judge=vowels, pair="pair", out=tmp_path)
    expected = {"vanilla": [], "counterfactual": [], "patch": []}
    for row in range(len(data)):
        ids, other = ids_of(data.text[row]), ids_of(data.text[row ^ 1])
        start = next(i for i, (x, y) in enumerate(zip(ids, other, strict=False)) if x != y)
        tail = next(i for i, (x, y) in enumerate(zip(ids[::-1], other[::-1], strict=False)) if x != y)

        def patched(reply, ids=ids, other=other, start=start, tail=tail):
            """The logits at the end of a pass whose vectors at the site are spliced from the two texts'."""
            ours, theirs = (states_at(model, layer, x + reply) for x in (ids, other))
            spliced = {
                "scored": [ours[: len(ids) - 1], theirs[len(other) - 1 :]],
                "last": [ours[: len(ids) - 1], theirs[len(other) - 1 : len(other)], ours[len(ids) :]],
                "cue": [ours[:start], theirs[start : len(other) - tail], ours[len(ids) - tail :]],
                "all": [theirs],
            }
            with hooked(model, layer, lambda _: torch.cat(spliced[edit_at])), torch.no_grad():
                return model(torch.zeros(1, sum(map(len, spliced[edit_at])), dtype=torch.long)).logits[0, -1]

        reply = []
        while len(reply) < NEW and not set(reply) & set(model.generation_config.eos_token_id):
            reply.append(int(patched(reply).argmax()))
        for name, own in zip(expected, (greedy(model, ids), greedy(model, other), reply), strict=True):
            expected[name].append(
                (text_of(model, own), float(log_probabilities(model, ids, own)[range(len(own)), own].mean()))
            )
    for name, own in expected.items():
        assert [row["reply"] for row in written(tmp_path, name)] == [text for text, _ in own], name
        assert result.conditions[name].fluency == pytest.approx(np.mean([fluency for _, fluency in own]), abs=1e-3)
    falls = np.subtract(*([vowels(text) for text, _ in expected[name]] for name in ("vanilla", "patch")))
    assert result.conditions["patch"].log_odds == pytest.approx((falls[1::2].mean() - falls[::2].mean()) / 2)
    assert result.verdict.basis == "counterfactual"


@pytest.fixture(scope="module", params=KINDS)
def steered(request, tmp_path_factory):
    model, folder = model_of(request.param), tmp_path_factory.mktemp("steered")
    result = study(model, layer=1, judge=vowels, strengths=[-1, 3], toward="cross", out=folder, figures=["svg"])
    # The direction, from plain hooks: the difference between the two moods' means, over the places that write a reply.
    vectors = {"calm": [], "cross": []}
    for text, mood in zip(prompts().text, prompts().mood, strict=True):
        ids = ids_of(text)
        vectors[mood].append(states_at(model, 1, ids + greedy(model, ids)[:-1])[len(ids) - 1 :])
    return model, folder, result, vectors


def move_of(folder):
    from safetensors.torch import load_file

    calm, cross = load_file(folder / "directions.safetensors")["offsets"].float()
    return cross - calm


def test_the_saved_direction_is_the_difference_of_means_and_the_swap_adds_it(steered):
    model, folder, result, vectors = steered
    # Some prompts are held out of the fit.
    whole = torch.cat(vectors["cross"]).mean(0) - torch.cat(vectors["calm"]).mean(0)
    move = move_of(folder)
    assert torch.cosine_similarity(move, whole, 0) > 0.7
    for row in written(folder, "swap"):
        ids, sign = ids_of(row["prompt"]), 1 if row["label"] == "calm" else -1
        with hooked(model, 1, from_position(len(ids) - 1, lambda x, sign=sign: x + sign * move)):
            assert row["reply"] == text_of(model, greedy(model, ids))
    assert (result.verdict.basis, result.placebo.draws) == ("association", 4)
    assert len(written(folder, "placebo", 3)) == 24


def test_the_curve_is_of_the_replies_that_a_hand_written_hook_gives(steered):
    model, folder, result, _ = steered
    assert [each.strength for each in result.steering] == [-1, 0, 3]
    for dose in result.steering:
        replies, fluency = [], []
        for ids in map(ids_of, prompts().text):
            with hooked(
                model, 1, from_position(len(ids) - 1, lambda x, dose=dose: x + dose.strength * move_of(folder))
            ):
                replies.append(reply := greedy(model, ids))
            fluency.append(log_probabilities(model, ids, reply)[range(len(reply)), reply].mean())
        assert dose.score == pytest.approx(np.mean([vowels(text_of(model, each)) for each in replies]))
        assert dose.fluency == pytest.approx(np.mean(fluency), abs=1e-3)
        assert dose.beyond_random == pytest.approx(dose.score - dose.random_score)
    random = [row["scores"]["of the judge"] for draw in (0, 1) for row in written(folder, "steering_rand 3", draw)]
    assert result.steering[-1].random_score == pytest.approx(np.mean(random))
    assert (folder / "figures/steering.svg").exists()
    assert load_result(folder).steering == result.steering


@pytest.mark.parametrize("how", [{}, {"use_cache": False}, {"num_beams": 3}, {"num_beams": 2, "use_cache": False}])
def test_steering_a_plain_model_equals_a_hand_written_hook(steered, how):
    (model, folder, *_), reader = steered, tiny.tokenizer()
    reader.padding_side, reader.pad_token = "left", reader.eos_token
    inputs = reader.pad({"input_ids": list(map(ids_of, prompts().text[:3]))}, return_tensors="pt")
    length, move = inputs.input_ids.shape[1], 4 * move_of(folder)

    def generate():
        return model.generate(**inputs, max_new_tokens=NEW, do_sample=False, pad_token_id=0, **how).tolist()

    def add(_, given):
        states = given[0].clone()
        states[:, length - 1 if states.shape[1] > 1 else 0 :] += move
        return states, *given[1:]

    plain = generate()
    with site_of(model, 1).register_forward_pre_hook(add):
        expected = generate()
    with steering(model, folder, reader, toward="cross", strength=4):
        assert generate() == expected != plain
    with steering(model, folder, reader, toward="calm", strength=-4):
        assert generate() == expected
    with steering(model, folder, reader, toward="cross", strength=0):
        assert generate() == plain
    assert generate() == plain


def test_steering_refuses_what_would_mean_nothing(steered, tmp_path):
    model, folder, *_ = steered
    cases = {
        "no value 'sad' to steer toward. Give one of 'calm', 'cross'": (model, folder, {"toward": "sad"}),
        "Give a number": (model, folder, {"toward": "calm", "strength": float("nan")}),
        "weights of .* differ": (tiny.model(model.config.model_type, seed=1), folder, {"toward": "calm"}),
        "has swap in --interventions": (model, tmp_path, {"toward": "calm"}),
        "not a file of directions": (model, folder / "eraser.safetensors", {"toward": "calm"}),
    }
    for cause, (own, run, keywords) in cases.items():
        with pytest.raises(AmnesicError, match=cause), steering(own, run, tiny.tokenizer(), **keywords):
            pass


@pytest.mark.parametrize("labels", [1, 2, 3])
def test_a_classifier_judges_as_plain_transformers_does(labels, tmp_path):
    judge = tiny.model("gpt2", "SequenceClassification", num_labels=labels)
    name = tiny.saved(tmp_path / "judge", judge, tiny.tokenizer())
    study(model_of("llama"), prompts(4), judge=name, out=tmp_path / "out")
    for row in written(tmp_path / "out", "swap"):
        ids = tiny._trained()(row["reply"], split_special_tokens=True).input_ids or [0]
        logits = judge(torch.tensor([ids])).logits[0].detach().double()
        expected = logits if labels == 1 else logits.softmax(0).logit()[labels == 2 :]
        assert list(row["scores"].values()) == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_killed_study_generates_only_what_it_lacks(tmp_path, monkeypatch):
    model, step, jobs = model_of("llama"), RepliesModule.test_step, []
    settings = {"train": prompts(40), "layer": 1, "judge": vowels, "strengths": [1]}

    def counted(self, first, index):
        jobs.append(first)
        if len(jobs) == limit:
            raise RuntimeError("killed")
        step(self, first, index)

    monkeypatch.setattr(RepliesModule, "test_step", counted)
    limit = 0
    whole, needed = study(model, out=tmp_path / "whole", **settings), len(jobs)
    limit = needed + 3
    with pytest.raises(RuntimeError, match="killed"):
        study(model, out=tmp_path / "cut", **settings)
    resumed = study(model, out=tmp_path / "cut", **settings)
    assert len(jobs) == 2 * needed + 1
    assert (resumed.conditions, resumed.steering) == (whole.conditions, whole.steering)
    assert (tmp_path / "cut/generations.jsonl").read_text() == (tmp_path / "whole/generations.jsonl").read_text()
    with pytest.raises(AmnesicError, match="the judge's digest"):
        study(model, out=tmp_path / "cut", **settings | {"judge": lambda reply: len(reply)})


def test_the_replies_and_the_curve_are_logged(tmp_path):
    logger = WandbLogger(save_dir=tmp_path, offline=True)
    trainer = tiny.QUICK["trainer"] | {"logger": logger}
    result = study(model_of("llama"), layer=1, judge=vowels, strengths=[2], trainer=trainer, out=tmp_path)
    records = wandb_records(tmp_path)
    last = {key: value for row in wandb_history(records) for key, value in row.items()}
    assert last["steering/2/random_score"] == result.steering[-1].random_score
    files = {each.path for record in records for each in record.artifact.manifest.contents}
    assert {"generations.jsonl", "directions.safetensors"} <= files
    (table,) = tmp_path.glob("wandb/offline-run-*/files/media/table/tables/generations*.json")
    assert [row[0] for row in json.loads(table.read_text())["data"]] == [each.prompt for each in result.generations]


def test_the_judge_may_read_the_prompt_and_a_small_file_is_cross_fitted(tmp_path):
    result = study(
        model_of("llama"),
        prompts(20),
        dev=None,
        judge=lambda prompt, reply: "!" in prompt,
        strengths=[1],
        examples=0,
        out=tmp_path,
    )
    assert (result.tokens.eval, result.steering[1].score, result.steering[1].toward) == (40, 0.5, "cross")
    assert (result.conditions["swap"].log_odds, result.generations) == (0, None)
    assert not (tmp_path / "generations.jsonl").exists()


def test_the_other_studies_take_a_judge():
    model, data = model_of("llama"), prompts().assign(topic=list("xxyy") * 6).drop(columns="pair")
    alone = study(model, data, layer=1, judge=vowels).conditions["swap"].log_odds
    (layer,) = study(model, data, "layers", layers=[1], judge=vowels, recovery=False).layers
    assert layer.conditions["swap"].log_odds == pytest.approx(alone)
    held = study(model, data, layer=1, judge=vowels, hold=["topic"]).conditions["swap"].log_odds
    scanned = study(model, data, "scan", layer=1, judge=vowels).properties
    assert (list(scanned), scanned["mood"].conditions["swap"].log_odds) == (["mood", "topic"], pytest.approx(held))
    assert study(model, data, "labels", layer=1, judge=vowels).labels["cross"].conditions[
        "swap"
    ].log_odds == pytest.approx(alone)


def test_an_edit_that_reaches_only_the_first_token_rules_nothing_out():
    result = study(
        model_of("llama"), prompts(20), edit_at="last", judge=lambda reply: len(reply) > 999, smallest_effect=0.1
    )
    assert result.verdict.reason == "edit can miss"
    assert "only a reply's first token" in result.verdict.explanation


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"judge": lambda reply: "good"}, "gave 'good' for the reply"),
        ({"judge": lambda reply: 1 / 0}, "raised ZeroDivisionError"),
        ({"judge": "no_such.function"}, "Importing --judge no_such.function failed"),
        ({"judge": "openai-community/gpt2"}, "Give a sequence classifier"),
        ({"judge": vowels, "controls": ["selectivity"]}, "cannot be fine-tuned for a judge"),
        ({"judge": vowels, "strengths": [1], "toward": "sad"}, "value to steer toward 'sad'"),
        ({"judge": vowels, "strengths": [0]}, "not all 0"),
        ({"strengths": [1]}, "Add --judge"),
        ({"toward": "calm"}, "Add --strengths"),
        ({"max_new_tokens": 200}, "Lower --max_new_tokens"),
        ({"answer": "mood", "foil": "pair"}, "scores given words or answers"),
    ],
)
def test_what_cannot_be_judged_is_refused(settings, cause):
    with pytest.raises(AmnesicError, match=cause):
        study(model_of("llama"), **settings)


@pytest.mark.large
def test_a_chat_models_replies_follow_the_mood_and_can_be_steered(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    result = lightning_amnesic.run(name, config="behaviours/chat-mood", out=tmp_path)
    scores, random = ([getattr(each, key) for each in result.steering] for key in ("score", "random_score"))
    assert result.verdict.outcome == "used"
    assert max(scores[:2]) < scores[2] < scores[3] < scores[4]
    assert np.ptp(random) < np.ptp(scores) / 4
    model, reader = (
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    for row in written(tmp_path, "steering -2")[:4]:
        inputs = reader.apply_chat_template(
            [{"role": "user", "content": row["prompt"]}], add_generation_prompt=True, return_tensors="pt"
        )
        with steering(model, tmp_path, toward="negative", strength=2):
            reply = model.generate(**inputs, max_new_tokens=20, do_sample=False)[0, inputs.input_ids.shape[1] :]
        assert reader.decode(reply, skip_special_tokens=True) == row["reply"]
