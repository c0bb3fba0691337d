"""Classifiers on changed texts, where planted weights and plain transformers give the truth."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import lightning_amnesic
from lightning_amnesic import Eraser, Sentence, load_result
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.models.backbone import Backbone
from tests import tiny
from tests.averager import CUE, TASK, ask, codes, texts, truth
from tests.support import numbers, wandb_history, wandb_records

LISTS = {kind: [f"{kind}{i}" for i in range(60)] for kind in "fm"}
QUICK = {"controls": [], "audit": False}
COUNTS = {"few": ["one", "two", "a few"], "some": ["six", "ten", "a dozen"], "many": ["ninety", "lots of", "all the"]}


def flipped(words):
    return " ".join([{"f": "m", "m": "f"}[words[0][0]] + words[0][1:], *words[1:]])


def table(sentences):
    return pd.DataFrame([{"text": " ".join(x.words), "cue": x.labels, "gold": x.targets} for x in sentences])


def given_as(source, sentences):
    """The same counterfactuals, in each form that a user can give them."""
    rows, changed = table(sentences), [flipped(each.words) for each in sentences]
    if source == "pair":
        other = rows.assign(text=changed, cue=rows.cue.map({"f": "m", "m": "f"}))
        return pd.concat([rows, other]).reset_index(names="id"), {"pair": "id", "target": "gold"}
    return {
        "column": (rows.assign(new=changed), {"counterfactual": "new", "target": "gold"}),
        "function": (rows, {"counterfactual": lambda record: flipped(record.words), "target": "gold"}),
        "lists": (list(rows.text), {"substitute": LISTS}),
        "field": ([replace(x, counterfactual=new) for x, new in zip(sentences, changed, strict=True)], {}),
    }[source]


@pytest.mark.parametrize("source", ["pair", "column", "function", "lists", "field"])
def test_every_source_gives_the_true_effect_and_a_swap_that_needs_nothing_held(averager, source):
    """The cue always agrees with the gold answer, so no regression on the texts alone could tell the two apart."""
    dev = texts(100, 1, agreement=1)
    (train, flags), (rows, _) = given_as(source, texts(100, 0, agreement=1)), given_as(source, dev)
    result, (changed, shift) = ask(averager(0.8), train, rows, **flags), truth(averager(0.8), dev)
    if source == "pair":  # each text is also its counterfactual's
        shift = (
            shift + truth(averager(0.8), [Sentence(flipped(x.words).split(), flipped(x.words)[0]) for x in dev])[1]
        ) / 2
    for name in ("counterfactual", "patch"):
        assert result.conditions[name].log_odds == pytest.approx(shift, abs=0.02 if source == "pair" else 1e-4)
        assert result.conditions[name].changed == pytest.approx(changed)
    low, high = result.shares["swap"].share_interval
    assert 0.8 < low < 1 < high < 1.2
    assert (result.holding, result.verdict.outcome, result.verdict.basis) == (None, "used", "counterfactual")
    assert result.shares["patch"].share == pytest.approx(1)


def test_the_eraser_removes_the_cue_and_spares_the_task_that_goes_with_it(averager, tmp_path):
    """Each pair has three rows with one value, which is the one that goes with its gold answer."""
    rows = [
        Sentence([cue + str(number), *each.words[1:]], cue, each.targets, pair=str(i))
        for i, each in enumerate(texts(150, 0, agreement=1))
        for number, cue in enumerate([each.labels] * 3 + [flipped(each.words)[0]], i % 50)
    ]
    result = ask(averager(0), rows, out=tmp_path)
    (direction,) = Eraser.load(tmp_path).write
    assert abs(direction[CUE]) > 0.95 * direction.norm() > 10 * abs(direction[TASK])
    assert result.conditions["amnesic"].accuracy == pytest.approx(result.conditions["vanilla"].accuracy, abs=0.02)
    assert result.verdict.outcome != "used"
    assert ask(averager(0), rows, hold=["targets"]).holding.names == ["targets"]


@pytest.mark.parametrize("cue", [0.5, 0])
def test_labelled_words_are_changed_unasked_beside_words_of_their_own_class(averager, cue):
    """Any other cue word changes some predictions, whatever its class."""
    train, dev = ([replace(x, labels=[x.labels, None, None, None]) for x in texts(300, seed, 0.9)] for seed in (0, 1))
    result = ask(averager(cue), train, dev, layer=0)
    shifts = {name: each.log_odds for name, each in result.conditions.items()}
    assert (result.counterfactuals, result.verdict.outcome == "used", result.holding) == ("auto", bool(cue), None)
    assert shifts["patch"] == pytest.approx(truth(averager(cue), texts(300, 1, 0.9))[1], abs=0.3)
    assert (shifts["patch_rand"], shifts["counterfactual_rand"]) == pytest.approx((0, 0), abs=0.3)
    assert result.conditions["counterfactual_rand"].changed > 0.03
    assert "patch" not in ask(averager(cue), train, dev, layer=0, counterfactual="none").conditions


def test_words_that_carry_the_gold_label_too_are_drawn_among_texts_with_the_same_one(averager):
    """The task's word has a class that goes with the gold answer, and that the model cannot see."""

    def marked(sentence):
        gold, number = sentence.targets == "yes", int(sentence.words[1].lstrip("yesno"))
        return replace(sentence, labels=[None, "AB"[gold ^ (number % 5 == 0)], None, None])

    result = ask(averager(0), *(list(map(marked, texts(400, seed))) for seed in (0, 1)), layer=0)
    assert (result.counterfactuals, result.verdict.outcome != "used") == ("auto", True)
    assert abs(result.conditions["patch"].log_odds) < 0.5


def test_random_lists_of_words_that_the_model_tells_apart_are_seldom_used(averager):
    raw, outcomes = [f"f{i % 16} yes{i % 60} w{i // 16}" for i in range(240)], []
    for seed in range(4):
        names = np.random.default_rng(seed).permutation([f"f{i}" for i in range(16)]).tolist()
        outcomes.append(ask(averager(0), raw, raw, substitute={"a": names[:8], "b": names[8:]}, **QUICK).verdict)
    assert [each.outcome for each in outcomes] == ["inconclusive"] * 4
    assert "Label more different words." in outcomes[0].explanation


def test_a_text_that_comes_back_unchanged_is_no_counterfactual(averager):
    train, dev = texts(100, 0), texts(100, 1)
    males = [each for each in dev if each.labels == "m"]
    result = ask(averager(0.8), train, dev, counterfactual=lambda record: record.text.replace("m", "f"), **QUICK)
    whole = ask(averager(0.8), train, males, counterfactual=lambda record: flipped(record.words), **QUICK)
    assert (result.tokens.eval, "no-counterfactual" in codes(result)) == (len(males), True)
    assert result.conditions["patch"].log_odds == pytest.approx(whole.conditions["patch"].log_odds, abs=1e-5)
    for same in (lambda record: record.text, lambda record: record.text.upper()):
        result = ask(averager(0.8), train, dev, counterfactual=same, **QUICK)
        assert (result.conditions["patch"].kl, result.verdict.reason) == (pytest.approx(0, abs=1e-6), "out of reach")


@pytest.mark.parametrize("steps", [[1], [1, -1], [None]])
def test_a_number_that_is_changed_alike_in_every_text_does_not_cancel(averager, steps):
    def text(amount, i):
        return " ".join([*[f"f{i % 60}"] * amount, *[f"m{i % 60}"] * (5 - amount), f"w{i // 2}"])

    def changes(record):
        amount, i = int(record.column("cue")), int(record.column("i"))
        return [(text(amount + (step or 1), i), step and amount + step) for step in steps]

    rows = pd.DataFrame([{"text": text(1 + i % 3, i), "cue": 1 + i % 3, "i": i} for i in range(120)])
    result = ask(averager(0.5), rows, rows, numeric=True, counterfactual=changes, **QUICK)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(averager(0.5)).requires_grad_(False)
    reader = transformers.AutoTokenizer.from_pretrained(averager(0.5))
    before, after = (
        model(**reader([text(x.cue + step, x.i) for x in rows.itertuples()], return_tensors="pt")).logits.diff().mean()
        for step in (0, 1)
    )
    assert (result.conditions["patch"].log_odds, result.verdict.outcome) == (
        pytest.approx(float(before - after), abs=1e-4),
        "used",
    )


def counted(count):
    return [(f"We saw {{}} on day {i}", list(COUNTS)[i % 3], i // 3 % 3) for i in range(count)]


@pytest.mark.parametrize(("outputs", "layer"), [(3, "head"), (1, "head"), (2, 0)])
def test_several_classes_on_a_classifier_or_a_score(outputs, layer):
    """The words differ in length, and a causal classifier reads its last token."""
    model, reader = tiny.model(head="SequenceClassification", num_labels=outputs), tiny.tokenizer()
    rows, flags = counted(45), {"tokenizer": reader, "substitute": COUNTS, **tiny.QUICK}
    raw = [frame.format(COUNTS[kind][i]) for frame, kind, i in rows]
    result = lightning_amnesic.run(model, raw, raw, layer=layer, **flags)

    @torch.no_grad()
    def logits(text):
        return model(**reader(text, return_tensors="pt")).logits[0]

    def odds(text):
        own = logits(text)
        return float(own[0] if outputs == 1 else torch.logit(own.softmax(0)[int(result.contrast.output[-1])]))

    falls, changed = {kind: [] for kind in COUNTS}, []
    for text, (frame, kind, i) in zip(raw, rows, strict=True):
        others = [frame.format(COUNTS[other][i]) for other in COUNTS if other != kind]
        falls[kind].append(odds(text) - np.mean(list(map(odds, others))))
        changed += [logits(text).argmax() != logits(other).argmax() for other in others]
    means = {kind: np.mean(each) for kind, each in falls.items()}
    found = result.conditions["counterfactual"]
    assert found.log_odds == pytest.approx(means[result.contrast.label] - np.mean(list(means.values())), abs=1e-4)
    assert outputs == 1 or found.changed == pytest.approx(np.mean(changed))
    assert layer != "head" or result.conditions["patch"] == found.model_copy(update={"role": "patch"})


def test_a_number_is_swapped_to_its_counterfactuals_value(averager):
    def rows(seed, value_column=True):
        amounts = np.random.default_rng(seed).permuted(np.tile(np.arange(5), (120, 1)), axis=1)[:, :2]
        words = [
            [" ".join([*[f"f{i % 60}"] * n, *[f"m{i % 60}"] * (4 - n), f"w{i // 2}"]) for n in pair]
            for i, pair in enumerate(amounts)
        ]
        frame = pd.DataFrame(words, columns=["text", "new"]).assign(cue=amounts[:, 0])
        return frame.assign(new_cue=amounts[:, 1]) if value_column else frame

    result = ask(averager(0.5), rows(0), rows(1), numeric=True, counterfactual="new")
    assert abs(result.conditions["counterfactual"].log_odds) > 1
    assert result.shares["swap"].share == pytest.approx(1, abs=0.1)
    unknown = ask(averager(0.5), rows(0, False), rows(1, False), numeric=True, counterfactual="new")
    assert unknown.conditions["patch"].kl == pytest.approx(result.conditions["patch"].kl, abs=1e-5)
    assert (list(unknown.shares), "counterfactual-values-unknown" in codes(unknown)) == (["patch"], True)


def test_each_label_against_the_rest_counts_only_counterfactuals_that_cross_that_line(averager):
    lists = {**LISTS, "xm": [f"xm{i}" for i in range(60)]}
    raw = [f"{kind}{i} yes{i} w{j}" for j, kind in enumerate(lists) for i in range(60)]
    found = lightning_amnesic.labels(averager(0.5), raw, raw, substitute=lists, labels=["f"], **tiny.QUICK).labels["f"]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(averager(0.5)).requires_grad_(False)
    reader = transformers.AutoTokenizer.from_pretrained(averager(0.5))

    def odds(kind, j):
        return model(**reader([f"{kind}{i} yes{i} w{j}" for i in range(60)], return_tensors="pt")).logits.diff().mean()

    own = odds("f", 0) - (odds("m", 0) + odds("xm", 0)) / 2
    rest = (odds("m", 1) - odds("f", 1) + odds("xm", 2) - odds("f", 2)) / 2
    assert found.conditions["counterfactual"].log_odds == pytest.approx(float(own - rest) / 2, abs=1e-4)
    assert found.shares["swap"].share == pytest.approx(1, abs=0.1)


def test_a_token_classifier_is_scored_at_the_first_piece_of_each_name():
    model, reader = tiny.model(head="TokenClassification", num_labels=2), tiny.tokenizer()
    lists = {"f": ["Wilhelmina"], "m": ["Al"]}
    frames = [" ".join(text.split()[:3]) for text in tiny.TEXTS[:30]]
    raw = [f"{frame} {lists['fm'[i % 2]][0]}, too" for i, frame in enumerate(frames)]
    result = lightning_amnesic.run(model, raw, raw, tokenizer=reader, substitute=lists, **tiny.QUICK)

    def odds(frame, name):
        ids = reader(f"{frame} {name}").input_ids
        first = next(i for i in range(len(reader(frame).input_ids), len(ids)) if reader.decode(ids[i]).strip())
        return model(torch.tensor([ids])).logits[0, first].diff().item()

    expected = np.mean([odds(frame, "Al") - odds(frame, "Wilhelmina") for frame in frames])
    assert result.conditions["counterfactual"].log_odds == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def raw_file(amnesic, averager):
    with open("raw.csv", "w", newline="") as file:
        csv.writer(file).writerows([["text"], *([" ".join(x.words) + " <b>"] for x in texts(120, 0))])
    settings = {"model.backbone": averager(0.8), "data.train": "raw.csv", "data.substitute": LISTS}
    return settings | {"data.max_eval_tokens": None, "eraser.method": "leace", "controls": ["rand"], "resamples": 200}


def test_the_report_opens_with_the_chain_and_marks_the_changed_words(amnesic, raw_file):
    printed = amnesic("run", {**raw_file, "figures": ["png"], "trainer.logger": True, "examples": 3, "out": "out"}).out
    result, page = load_result("out"), Path("out/report.html").read_text()
    assert "changed in the text" in printed
    assert re.findall("<h2>(.*)</h2>", page)[:2] == ["Summary", "Counterfactuals"]
    assert page.index('<img alt="The effect of changing the text') < page.index("<table")
    pair, moves = result.pairs[0], [abs(each.after - each.before) for each in result.pairs]
    assert (len(moves), moves) == (3, sorted(moves, reverse=True))
    assert moves[-1] > abs(result.conditions["counterfactual"].log_odds)
    assert flipped("".join(pair.text).split()) == "".join(pair.changed)
    assert f"<mark>{pair.changed[1]}</mark>{pair.changed[2].replace('<b>', '&lt;b&gt;')}" in page
    logged = {key: value for row in wandb_history(wandb_records("out")) for key, value in row.items()}
    assert logged["counterfactual/log_odds"] == logged["patch/log_odds"] == result.conditions["patch"].log_odds
    assert logged["share/swap"] == result.shares["swap"].share
    assert {key.split(".")[0] for key in logged} >= {"figures/chain", "tables/chain", "tables/pairs"}
    assert result.to_frame().query("measure == 'share'").value.tolist() == [1, result.shares["swap"].share]
    assert {"Shift, Patch", "Share, Swap"} <= set(pd.read_csv("out/table.csv").Quantity)
    assert "Counterfactuals: 120 texts" in amnesic("inspect", {}, "--config", "out/config.yaml").out
    amnesic("run", {**raw_file, "examples": 0, "out": "private"})
    assert "<b>" not in Path("private/results.json").read_text()


def test_a_second_study_at_the_head_runs_no_text_or_counterfactual_again(amnesic, raw_file, monkeypatch):
    amnesic("run", {**raw_file, "out": "first"})
    monkeypatch.setattr(Backbone, "run", None)
    amnesic("run", {**raw_file, "out": "second"})
    assert numbers("second") == numbers("first")


def test_a_stopped_study_goes_on_and_other_counterfactuals_are_refused(amnesic, raw_file, monkeypatch):
    settings, test, calls = {**raw_file, "model.layer": 0}, Trainers.test, []
    amnesic("run", {**settings, "out": "whole"})

    def stopping(self, title, module, batches):
        calls.append(bool(batches.slots))
        assert calls != [False, True], "stopped before the counterfactuals"
        return test(self, title, module, batches)

    monkeypatch.setattr(Trainers, "test", stopping)
    with pytest.raises(AssertionError, match="stopped before"):
        amnesic("run", {**settings, "out": "out"})
    amnesic("run", {**settings, "out": "out"})
    assert (calls, numbers("out")) == ([False, True, True], numbers("whole"))
    Path("lists.csv").write_text("f,m\n" + "".join(f"f{i},m{i}\n" for i in range(60)))
    amnesic("run", {**settings, "data.substitute": "lists.csv", "out": "table"})
    assert numbers("table")["conditions"] == numbers("whole")["conditions"]
    Path("lists.csv").write_text("f,m\n" + "".join(f"f{i},m{59 - i}\n" for i in range(60)))
    assert (
        "the data's digest"
        in amnesic("run", {**settings, "data.substitute": "lists.csv", "out": "table"}, code=2).error
    )


def test_seeds_are_pooled_with_their_shares(amnesic, raw_file):
    amnesic("run", {**raw_file, "seeds": 2, "out": "out"})
    pooled, seeds = load_result("out"), [load_result(f"out/seed-{seed}") for seed in (0, 1)]
    patch, swap = (np.mean([each.conditions[name].log_odds for each in seeds]) for name in ("patch", "swap"))
    assert (pooled.shares["swap"].share, pooled.verdict.basis) == (pytest.approx(swap / patch), "counterfactual")
    assert json.loads(Path("out/results.json").read_text())["counterfactuals"] == "substitute"
