"""`layers --parts`: each cell against plain hooks, and each estimate against a finite difference."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from scipy import stats

import lightning_amnesic
from lightning_amnesic import AmnesicError, Sentence, load_result
from lightning_amnesic.data import sample_items
from lightning_amnesic.models.sites import Site
from tests import tiny
from tests.models import families
from tests.models.test_parts import plain_hook
from tests.support import numbers

# Wang et al. (2022)
PUBLISHED = (
    "0.1 0.10 2.2 3.0 4.11 5.5 5.8 5.9 6.9 7.3 7.9 8.6 8.10 9.0 9.6 9.7 9.9 10.0 10.1 10.2 10.6 10.7 10.10 11.2 "
)
PUBLISHED += "11.9 11.10"
CHOICE = {"property": "cue", "counterfactual": "changed", "score_at": "answer", "foil": "wrong"}
QUICK = {"resamples": 100, "trainer": {"accelerator": "cpu", "enable_progress_bar": False}}


def tiny_llama():
    return families.tiny("llama:CausalLM", num_key_value_heads=2, num_hidden_layers=2)


@pytest.fixture(scope="module")
def model():
    return tiny_llama()


@cache
def items(count=32):
    """The third word is the cue. The answer and the foil are the words that its change lowers and raises most."""
    model, random, rows = tiny_llama(), np.random.RandomState(0), []
    for i in range(count):
        ids = random.choice(np.arange(7, 120), 6, replace=False)
        text, changed = ids[:5], [*ids[:2], ids[5], *ids[3:5]]
        falls = torch.sub(*(families.plain(model, [1, *x]).logits[0, -1, 7:] for x in (text, changed)))
        words = [" ".join(f"w{x}" for x in [*own, 7 + int(falls.argmax())]) for own in (text, changed)]
        rows.append({"text": words[0], "changed": words[1], "wrong": f"w{7 + int(falls.argmin())}", "cue": "ab"[i % 2]})
    return pd.DataFrame(rows).assign(answer=5)


def mapped(model, data=None, **settings):
    data = items() if data is None else data
    return lightning_amnesic.layers(model, data, tokenizer=families.tokenizer(), **CHOICE | QUICK | settings)


@torch.no_grad()
def by_hooks(model, tokenizer, rows, site, at=slice(None), step=1.0):
    """The mean margin that is lost where `site` goes so far toward the changed text's vectors, for each such step."""
    lost = []
    for text, changed, wrong in zip(rows.text, rows.changed, rows.wrong, strict=True):
        ids, other = ([tokenizer.bos_token_id, *tokenizer(x).input_ids] for x in (text, changed))
        foil, kept = tokenizer(f" {wrong}").input_ids[0], []

        def margin(ids=ids, foil=foil):
            logits = model(torch.tensor([ids[:-1]])).logits[0, -1]
            return float(logits[ids[-1]] - logits[foil])

        def patch(vectors, kept=kept):
            vectors = vectors.clone()
            vectors[at] += step * (kept[0] - vectors)[at]
            return vectors

        with plain_hook(model, site, lambda x, kept=kept: kept.append(x.clone()) or x):
            margin(other)
        before = margin()
        with plain_hook(model, site, patch):
            lost.append((before - margin()) / step)
    return np.mean(lost)


def test_a_map_of_patches_fits_nothing_and_equals_plain_hooks(model, tmp_path):
    places = {"out": tmp_path / "out", "cache_dir": tmp_path / "cache", "figures": []}
    result = mapped(model, parts=["heads", "attention", "mlp"], positions=["all", "scored"], **places)
    assert (result.tokens.train, result.tokens.eval, len(result.layers)) == (0, 32, 2 * 2 * (4 + 2))
    assert not list(tmp_path.glob("out/erasers/*")) + list(tmp_path.glob("cache/vectors/*/*.safetensors"))
    for finding in result.layers[::5]:
        assert (finding.deciding.tests, finding.erasure, finding.verdict.basis) == (24, None, "counterfactual")
        assert finding.contrast.label == ""
        at = slice(None) if finding.edit_at == "all" else -1
        expected = by_hooks(model, families.tokenizer(), items(), Site.parse(finding.layer), at)
        assert finding.conditions["patch"].log_odds == pytest.approx(expected, abs=1e-4)


def test_a_cells_interval_is_that_of_one_study_widened_for_their_number(model):
    alone = mapped(model, layers=["1.attention.2"], edit_at="all", controls=[], method="leace", audit=False)
    assert alone.recovery is None
    cells = {x.layer: x for x in mapped(model, parts="heads", edit_at="all").layers}
    widths = [np.ptp(x.conditions["patch"].log_odds_interval) for x in (alone.layers[0], cells["1.attention.2"])]
    # Each has two contrasts: the margin, and its difference between the labels.
    assert widths[1] / widths[0] == pytest.approx(stats.t.isf(0.025 / 16, 31) / stats.t.isf(0.025 / 2, 31))


def test_top_measures_the_largest_estimates_and_the_rest_have_no_verdict(model, tmp_path):
    result = mapped(model, parts=["residual", "heads", "mlp"], edit_at="all", top=3, out=tmp_path, figures=["svg"])
    estimates = {each.layer: each.estimate for each in result.estimates}
    assert (len(estimates), result.layers[0].deciding.tests) == (10, 13)
    assert {x.layer for x in result.layers} == {0, 1, 2, *sorted(estimates, key=lambda name: -abs(estimates[name]))[:3]}
    double = tiny_llama().double()
    for name in ("0.attention.1", "1.mlp"):
        slope = by_hooks(double, families.tokenizer(), items(), Site.parse(name), step=1e-3)
        assert estimates[name] == pytest.approx(slope, abs=2e-3)
    exact = next(x for x in result.layers if x.layer in estimates)
    expected = by_hooks(model, families.tokenizer(), items(), Site.parse(exact.layer))
    assert exact.conditions["patch"].log_odds == pytest.approx(expected, abs=1e-4)
    page, frame = (tmp_path / "report.html").read_text(), result.to_frame()
    assert (
        page.count("It was not measured, and has no verdict.") == page.count('<td tabindex="0" class="estimated') == 7
    )
    assert frame[frame.measure == "estimate"].verdict.isna().all()
    assert (tmp_path / "figures" / "parts.svg").exists()


def test_a_file_to_evaluate_on_is_enough_and_a_finished_map_is_not_taken_for_another(model, amnesic, tmp_path):
    items().to_csv("items.csv", index=False)
    folder = tiny.saved(tmp_path / "model", model, families.tokenizer())
    settings = {f"data.{key}": x for key, x in CHOICE.items()} | {"data.dev": "items.csv", "data.edit_at": "all"}
    settings |= {"model.backbone": folder, "parts": "mlp", "out": "out"}
    assert "32 items and no training data" in " ".join(amnesic("layers", settings, "--verbose").out.split())
    first = numbers("out")
    for name in ("results.json", "steps/done"):
        Path("out", name).unlink()
    amnesic("layers", settings)
    assert numbers("out") == first
    assert "top is None there" in amnesic("layers", settings | {"top": 1}, code=2).error
    assert "1.mlp" in amnesic("report", None, "out", "--format", "latex").out


def test_a_change_of_length_is_left_out_of_a_patch_inside_a_block(model):
    rows = items(36).copy()
    rows.loc[:3, "changed"] = "w9 " + rows.changed[:4]
    result = mapped(model, rows, parts="mlp", edit_at="all")
    assert [x.count for x in result.notes if "more or fewer pieces" in x.message] == [4]
    expected = by_hooks(model, families.tokenizer(), rows[4:], Site(0, "mlp"))
    assert result.layers[0].conditions["patch"].log_odds == pytest.approx(expected, abs=1e-4)
    rows.loc[4:, "changed"] = "w9 " + rows.changed[4:]
    assert mapped(model, rows, parts="mlp", positions=["scored"]).tokens.eval == 36


def test_the_last_blocks_heads_reach_a_classifier_through_its_special_token(averager):
    from tests import averager as planted

    def changed(record):
        return [{"m": "f", "f": "m"}[record.words[0][0]] + record.words[0][1:], *record.words[1:]]

    folder, texts = averager(0.5), planted.texts(60, 0)
    result = lightning_amnesic.layers(folder, texts, counterfactual=changed, parts=["heads", "mlp"], **QUICK)
    head, mlp = result.layers
    assert (head.verdict.outcome, mlp.verdict.outcome) == ("used", "no evidence of use")
    assert head.conditions["patch"].log_odds == pytest.approx(planted.truth(folder, texts)[1], abs=1e-3)


def test_a_small_swap_is_estimated_closely():
    model = tiny.model("bert", "SequenceClassification", initializer_range=0.15)
    texts = [Sentence(text, str(len(text) > 60)) for text in tiny.TEXTS[:80]]
    settings = {**tiny.QUICK, "tokenizer": tiny.tokenizer(), "parts": "heads", "layers": [0], "top": 2}
    result = lightning_amnesic.layers(model, texts, **settings)
    exact = [finding.conditions["swap"].log_odds for finding in result.layers]
    assert [each.estimate for each in result.estimates] == pytest.approx(exact, rel=0.1)


def test_among_several_classes_an_estimate_is_of_the_one_that_the_changed_text_moves():
    model = families.tiny("bert:SequenceClassification", num_labels=3, initializer_range=0.08)
    result = mapped(model, parts="heads", layers=[1], top=4, score_at="labelled", foil=None)
    exact = [finding.conditions["patch"].log_odds for finding in result.layers]
    assert [each.estimate for each in result.estimates] == pytest.approx(exact, abs=0.05 * max(map(abs, exact)))


def test_without_counterfactuals_the_cells_are_erased_and_estimated_by_the_log_likelihood():
    train, dev, model = tiny.by_length(tiny.TEXTS[:40]), tiny.by_length(tiny.TEXTS[40:46]), tiny.model()
    settings = {**tiny.QUICK, "tokenizer": tiny.tokenizer(), "parts": "heads", "layers": [1]}
    result = lightning_amnesic.layers(model, train, dev, top=1, **settings)
    (finding,) = result.layers
    alone = tiny.study(model, layer=finding.layer)
    assert finding.conditions["amnesic"].log_likelihood == pytest.approx(alone.conditions["amnesic"].log_likelihood)
    assert [x.layer for x in result.estimates] == ["1.attention.0", "1.attention.1"]
    lost = alone.effects["vanilla"]
    assert np.ptp(finding.effects["vanilla"].log_likelihood_interval) > np.ptp(lost.log_likelihood_interval)
    assert {x.layer: x.estimate for x in result.estimates}[finding.layer] == pytest.approx(
        lost.log_likelihood, abs=0.01
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"top": 3}, "--top chooses among the parts of blocks"),
        ({"parts": ["head"]}, "Did you mean 'heads'"),
        ({"parts": "mlp", "top": 0}, "--top is 0"),
        ({"parts": "mlp", "layers": ["0.mlp"]}, "names whole blocks"),
        ({"parts": "mlp", "layers": [2]}, "has no mlp in those blocks"),
    ],
)
def test_a_map_that_cannot_be_made_is_refused(model, settings, cause):
    with pytest.raises(AmnesicError, match=cause):
        mapped(model, **settings)


@pytest.mark.large
def test_gpt2s_largest_heads_are_the_published_ones(amnesic):
    def largest(**settings):
        name, flags = "openai-community/gpt2", {"data.max_eval_tokens": None, "data.max_train_tokens": None}
        amnesic("layers", {"model.backbone": name, **flags, **settings}, "--config", "behaviours/indirect-objects")
        effects = {x.layer: x.conditions["patch"].log_odds for x in load_result(settings["out"]).layers}
        return dict(sorted(effects.items(), key=lambda item: -abs(item[1]))[:10])

    exact = largest(out="exact")
    assert largest(out="top", top=20) == pytest.approx(exact, abs=1e-4)
    assert len({name.replace(".attention", "") for name in exact} & set(PUBLISHED.split())) >= 9
    rows = pd.DataFrame({"text": x.text, **x.columns} for x in sample_items.indirect_objects())
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    assert exact == pytest.approx({x: by_hooks(model, tokenizer, rows, Site.parse(x)) for x in exact}, abs=1e-3)
