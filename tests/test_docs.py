"""The manual's code runs: on small stand-ins always, and as it is written under the `large` marker."""

import re
import shlex
import sys

import pytest
import torch
import transformers

from lightning_amnesic import load_result
from lightning_amnesic.__main__ import main
from lightning_amnesic.runtime.private.jsonargparse import flags_of
from tests.support import ROOT, SHARED

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture(params=["small", pytest.param("as written", marks=pytest.mark.large)])
def replacements(request, small_bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if request.param == "as written":
        if not SHARED.exists():
            pytest.skip("the UD English EWT treebank is not beside the checkout")
        return {"corpus ud-english-ewt": f"corpus ud-english-ewt --data.root {SHARED}"}
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_pretrained(small_bert).save_pretrained("classifier")
    transformers.AutoTokenizer.from_pretrained(small_bert).save_pretrained("classifier")
    return {
        "amnesic run": f"amnesic run --model.backbone {small_bert} --figures [] --trainer.logger false",
        "google-bert/bert-base-uncased": small_bert,
        CLASSIFIER: "classifier",
        "corpus ud-english-ewt": "corpus sample",
    }


def follow(page, replacements):
    """Run a page's Python and shell blocks in order. A block that begins with a file's name is that file."""
    names = {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        for old, new in replacements.items():
            code = code.replace(old, new)
        if file := re.match(r"# (\w+\.py)\n", code):
            with open(file[1], "w") as out:
                out.write(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                assert main(shlex.split(line)[1:]) == 0, line
    return names


def test_the_api_page(replacements):
    names = follow("api.md", replacements)
    before, after, result = names["before"], names["after"], names["result"]
    masks = names["inputs"].input_ids == names["tokenizer"].mask_token_id
    assert torch.equal(before[~masks], after[~masks])
    assert (before - after)[masks].abs().max() > 0.1
    assert torch.equal(names["model"](**names["inputs"]).logits, before)
    assert result == load_result("runs/upos")
    assert f"{100 * result.conditions['amnesic'].accuracy:.2f}" in result._repr_html_()
    assert names["checked"].passed
    assert set(names["by_length"].to_frame()["by"].dropna()) == {"long", "short"}
    assert names["scores"]["selectivity/accuracy"] > names["scores"]["amnesic/accuracy"]


def test_the_erasers_page(replacements):
    follow("erasers.md", replacements)
    assert load_result("runs/mine").erasure.method == "mine.class_means"


def test_the_counterfactuals_page(replacements):
    follow("counterfactuals.md", replacements)
    result = load_result("runs/names")
    assert (result.verdict.basis, result.property, len(result.pairs)) == ("counterfactual", "gender", 20)


def test_the_matching_page(replacements, small_bert):
    if CLASSIFIER in replacements:
        replacements["--out runs/profiles"] = (
            f"--out runs/profiles --model.backbone {small_bert} --model.task similarity"
        )
    follow("matching.md", replacements)
    before, after = (load_result(f"runs/{name}") for name in ("profiles", "erased"))
    assert after.conditions["amnesic"].changed < 0.01 < before.conditions["amnesic"].changed
    if CLASSIFIER not in replacements:
        assert before.verdict.outcome == "used" != after.verdict.outcome
        assert after.conditions["vanilla"].ndcg > 0.98 * before.conditions["vanilla"].ndcg


@pytest.mark.large
def test_the_examples_page(replacements):
    follow("examples.md", replacements)
    found = {name: load_result(f"runs/{name}") for name in ("reviews/region", "kind")}
    assert [result.task for result in found.values()] == ["sequence-classification", "masked-lm"]
    assert found["kind"].probe.before > 0.8
    assert found["reviews/region"].verdict.beyond == ["gold"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    from lightning_amnesic.cli.lightning_cli import AmnesicCLI

    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    named = set(re.findall(r"--(?:data|model|eraser|trainer)\.\w+", text))
    assert named <= set(flags_of(AmnesicCLI("run", [], "").parser))


def test_the_check_page_names_every_study():
    from lightning_amnesic.cli.check.cases import CASES

    table = (ROOT / "docs" / "check.md").read_text().partition("## Studies")[2].partition("##")[0]
    assert re.findall(r"`([\w-]+)`", table) == list(CASES)
