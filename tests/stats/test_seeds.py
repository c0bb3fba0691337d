"""Pooled seeds, paired models, and comparisons that must not mix data."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from scipy import stats

from benchmarks.coverage import coverage, study
from lightning_amnesic import load_result
from lightning_amnesic.stats.pooling import pool
from lightning_amnesic.stats.verdict import judge
from lightning_amnesic.stored.results import Evidence
from lightning_amnesic.studies.comparisons import FinishedStudy, pairs, repeats
from tests.averager import WORDS, ask, codes, texts, truth
from tests.support import ROOT, numbers, wandb_history, wandb_records


def write(name, sentences):
    with open(name, "w", newline="") as file:
        rows = [(" ".join(x.words), x.labels, x.targets, len(x.words[2])) for x in sentences]
        csv.writer(file).writerows([("text", "cue", "gold", "other"), *rows])


@pytest.fixture
def settings(averager, amnesic):
    write("train.csv", texts(1200, 0))
    write("dev.csv", texts(200, 1))
    data = {"train": "train.csv", "dev": "dev.csv", "property": "cue", "target": "gold", "max_train_tokens": 2400}
    chosen = {"model.backbone": averager(0.8), "eraser.method": "leace", "controls": ["rand"], "resamples": 500}
    return {f"data.{name}": value for name, value in data.items()} | chosen | {"data.max_eval_tokens": None}


def test_pooled_intervals_cover_the_truth_where_one_seeds_do_not():
    found = coverage(60, 4, 0.3, False, 0)
    assert found["one seed"] < 0.6
    assert min(found["pooled"], found["paired"]) > 0.85


@pytest.mark.large
@pytest.mark.parametrize("resplit", [False, True])
@pytest.mark.parametrize("spread", [0, 0.1, 0.3])
def test_they_do_so_about_95_times_in_100(spread, resplit):
    assert 0.925 < coverage(600, 5, spread, resplit, 1)["pooled"] < 0.985


def test_where_seeds_scatter_far_the_interval_is_students():
    (results, runs), *_ = study(np.random.default_rng(0), 6, 0.6, False)
    for each in results:
        each.settings["resamples"] = 5000
    drops, found = [each.effects["vanilla"].accuracy for each in results], pool(results, runs)
    assert found.effects["vanilla"].accuracy == pytest.approx(np.mean(drops))
    expected = stats.ttest_1samp(drops, 0).confidence_interval()
    assert found.effects["vanilla"].accuracy_interval == pytest.approx(tuple(expected), rel=0.12)


def test_seeds_are_single_runs_and_a_report_pools_those_alike(amnesic, settings):
    done = amnesic("run", settings | {"seeds": 3, "data.by": "cue", "out": "all", "trainer.logger": True})
    pooled, parts = load_result("all"), [load_result(f"all/seed-{seed}") for seed in range(3)]
    assert (pooled.seeds, pooled.verdicts, pooled.verdict.outcome) == ([0, 1, 2], {"used": 3}, "used")
    assert "Of 3 seeds: 3 used." in " ".join(done.out.split())
    shifts = [each.conditions["swap"].log_odds for each in parts]
    assert len(set(shifts)) == 3
    assert pooled.conditions["swap"].log_odds == pytest.approx(np.mean(shifts))
    low, high = pooled.conditions["swap"].log_odds_interval
    assert low < truth(settings["model.backbone"], texts(200, 1))[1] < high < 0
    gaps = [each.by["m"].positive_rate["yes"]["held"].gap for each in (pooled, *parts)]
    assert gaps[0] == pytest.approx(np.mean(gaps[1:]))
    # The unerased model is the same under every seed, and more seeds are no more evidence about it.
    widths = [np.diff(each.conditions["vanilla"].accuracy_interval) for each in (pooled, parts[0])]
    assert widths[0] == pytest.approx(widths[1], rel=0.2)
    assert judge(Evidence(**{name: getattr(pooled, name) for name in Evidence.model_fields})) == pooled.verdict
    assert wandb_history(wandb_records("all"))[0]["verdicts/used"] == 1

    amnesic("run", settings | {"seed_everything": 1, "data.by": "cue", "out": "one"})
    assert numbers("one") == numbers("all/seed-1")
    table = amnesic("report", {"format": "csv"}, "all/seed-0", "one", "all/seed-2", "all/seed-1").out
    assert table.splitlines()[0].endswith("mean of 3 seeds")
    assert numbers("runs/comparison/pooled") == numbers("all")
    only = amnesic("report", {"pool": "only", "out": "only"}, "all/seed-0", "one").out
    assert "the mean over 2 seeds" in " ".join(only.split())
    assert "mean of" not in amnesic("report", {"pool": "none", "format": "csv"}, "all/seed-0", "one").out

    assert "other settings" in amnesic("run", settings | {"seeds": 3, "out": "all"}, code=2).error
    assert "one seed" in amnesic("run", settings | {"seeds": 3, "out": "one"}, code=2).error
    assert load_result("all") == pooled


@pytest.mark.parametrize("seeds", [1, [3, 3], [-1, 0]])
def test_bad_seeds(amnesic, seeds):
    assert "Give a count of 2 or more" in amnesic("run", {"seeds": seeds}, code=2).error


def test_a_pooled_verdict_reads_the_seeds_effects_and_placebos(averager):
    train, dev = texts(900, 0), texts(200, 1)
    found = ask(averager(0.8), iter(train), iter(dev), seeds=[4, 7, 9])
    assert ([each.seed for each in found.repeats], found.verdict.outcome) == ([4, 7, 9], "used")
    assert "one-sample" in codes(found)
    assert found.placebo.interval[0] < 0 < found.placebo.interval[1] < found.verdict.effect_interval[0]
    assert found.verdict.effect == pytest.approx(np.mean([each.verdict.effect for each in found.repeats]), abs=0.1)


def test_runs_without_their_sums_are_shown_side_by_side_and_not_pooled(amnesic):
    for seed in range(2):
        result = load_result(ROOT / "tests/stored/releases/0.1/run/finished")
        result.seed = seed
        result.save(Path(f"old/seed-{seed}/results.json"))
    said = amnesic("report", {"format": "csv"}, "old")
    assert "seed-1 is not pooled with its other seeds, since it lacks its sums.safetensors" in said.err
    assert not Path("runs/comparison/pooled").exists()
    assert said.out.count(f"{100 * result.conditions['amnesic'].accuracy:.2f}") >= 2


@pytest.mark.parametrize(
    ("change", "pooled", "paired"),
    [
        ({"seed": 5}, True, False),
        ({"settings": {"data.seed": 5}}, False, False),
        ({"seed": 5, "labels_digest": "other"}, False, False),
        ({"seed": 5, "eraser_digest": "other"}, False, False),
        ({"model_digest": "other", "settings": {"data.max_train_tokens": 9}}, False, True),
        ({"model_digest": "other", "settings": {"eraser.rounds": 9}}, False, False),
        ({"model_digest": "other", "settings": {"data.hold": ["x"]}}, False, False),
        ({"model_digest": "other", "data_digest": "other"}, False, False),
        ({"model_digest": "other", "versions": {"lightning-amnesic": "9.0.0"}}, False, False),
        ({"seed": 5, "versions": {"lightning-amnesic": "9.0.0"}}, False, False),
    ],
)
def test_which_runs_are_pooled_and_which_are_paired(change, pooled, paired):
    first = FinishedStudy.at(ROOT / "tests/stored/formats/v1/seeds/results.json")
    first.result.seeds = None
    settings = first.result.settings | change.get("settings", {})
    studies = {
        "a": first,
        "b": FinishedStudy(first.result.model_copy(update=change | {"settings": settings}), first.files),
    }
    assert (bool(repeats(studies)), bool(list(pairs(studies)))) == (pooled, paired)


def test_two_models_are_paired_on_their_sentences(amnesic, settings, averager):
    models, dev = {"a": averager(0.8), "b": averager(0.6)}, texts(200, 1)
    each = {name: {"model.backbone": folder} for name, folder in models.items()}
    amnesic("run", settings | {"each": each, "resamples": 4000, "out": "both"})
    ids, gold = torch.tensor([[2, *map(WORDS.index, x.words), 3] for x in dev]), [x.targets == "yes" for x in dev]
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    first, second = ((load(models[name])(ids).logits.argmax(1).numpy() == gold) * 100.0 for name in "ab")
    expected = stats.bootstrap((second - first,), np.mean, method="percentile", random_state=0).confidence_interval
    row = next(csv.DictReader(Path("both/paired.csv").read_text().splitlines()))
    assert (row["Quantity"], row["First run"], float(row["Difference"])) == ("Vanilla", "b", np.mean(second - first))
    # The bootstrap's, which moves in steps of half a point, and Bonett and Price's.
    gained, lost = ((second > first).sum() + 1) / 202, ((second < first).sum() + 1) / 202
    half = 1.96 * ((gained + lost - (gained - lost) ** 2) / 202) ** 0.5
    both = [min(expected.low, 100 * (gained - lost - half)), max(expected.high, 100 * (gained - lost + half))]
    assert json.loads(row["Difference CI"]) == pytest.approx(both, abs=0.51)
    assert expected.low > 0
    shifts = {name: load_result(f"both/{name}").conditions["swap"].log_odds for name in models}
    assert f"Shift, Swap,{shifts['b'] - shifts['a']:.3f}," in Path("both/paired.csv").read_text().replace('"', "")
    assert f"Shift, Swap | {shifts['a']:.3f} | {shifts['b']:.3f}" in Path("both/table.md").read_text()
    assert "Difference" in amnesic("report", {"format": "latex"}, "both").out
    Path("both/a/sums.safetensors").write_bytes(b"cut")
    assert "sums.safetensors is damaged" in amnesic("report", None, "both", code=2).error


def test_a_file_that_was_edited_between_two_runs_is_not_compared_in_silence(amnesic, settings):
    both = settings | {"each": {"a": {"seed_everything": 0}, "b": {"seed_everything": 1}}, "out": "both"}
    assert "different data" not in amnesic("run", both | {"only": ["a"]}).out
    shutil.copy("train.csv", "moved.csv")
    assert "already holds this study" in amnesic("run", both | {"only": ["a"], "data.train": "moved.csv"}).err
    # No word and no label changes, but only a column that the associations read.
    Path("dev.csv").write_text(Path("dev.csv").read_text().replace(",3\n", ",4\n", 1))
    assert "on different data, all named train.csv" in " ".join(amnesic("run", both | {"only": ["b"]}).out.split())
    for name in ("report.html", "table.md", "table.tex"):
        assert "on different data" in Path("both", name).read_text()
    assert "\nData," in Path("both/table.csv").read_text()
    assert "mean of" not in amnesic("report", {"format": "csv"}, "both").out
    assert "digest of the data's columns" in amnesic("run", both | {"only": ["a"]}, code=2).error


def test_a_study_is_not_resumed_once_a_column_that_it_audits_has_changed(amnesic):
    text = (ROOT / "lightning_amnesic/corpora/sample/dev.conllu").read_text()
    Path("own.conllu").write_text(text)
    settings = {"data.train": "own.conllu", "eraser.method": "leace", "controls": [], "audit_others": True}
    settings |= {"data.max_train_tokens": 800, "data.max_eval_tokens": 200, "out": "out"}
    amnesic("run", settings)
    Path("own.conllu").write_text(text.replace("\tnsubj\t", "\tobj\t"))
    assert "digest of the data's columns" in amnesic("run", settings, code=2).error
