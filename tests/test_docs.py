"""The manual's code runs: on small stand-ins always, and as it is written under the `large` marker."""

import os
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers

from lightning_amnesic import load_result
from lightning_amnesic.__main__ import main
from lightning_amnesic.runtime.private.jsonargparse import flags_of
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture(params=["small", pytest.param("as written", marks=pytest.mark.large)])
def replacements(request, small_bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if request.param == "as written":
        return {}
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_pretrained(small_bert).save_pretrained("classifier")
    transformers.AutoTokenizer.from_pretrained(small_bert).save_pretrained("classifier")
    quick = "--figures [] --trainer.logger false --data.max_train_tokens 2000 --data.max_eval_tokens 300"
    return {
        "amnesic run": f"amnesic run --model.backbone {small_bert} {quick}",
        'out="runs/upos"': 'out="runs/upos", figures=[], max_train_tokens=2000, max_eval_tokens=300',
        "google-bert/bert-base-uncased": small_bert,
        CLASSIFIER: "classifier",
    }


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(page, replacements):
    """Run a page's Python and shell blocks in order. A block that begins with a file's name is that file."""
    names = {}
    for language, code in blocks(page, "python|sh"):
        for old, new in replacements.items():
            code = code.replace(old, new)
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for program, *arguments in (shlex.split(x, comments=True) for x in code.replace("\\\n", " ").splitlines()):
                assert (make if program == "make" else main)(arguments) == 0, arguments
    return names


def make(targets):
    """Runs the last step of `make demo` as the Makefile has it. That of `make test` is what runs this test."""
    alone = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    steps = subprocess.check_output(["make", "--dry-run", *targets], cwd=ROOT, env=alone, text=True)
    if targets == ["test"]:
        return "bin/pytest" not in steps
    return main(shlex.split(steps.splitlines()[-1])[1:])


def assert_shown(page, printed):
    """The page's outputs were printed. Their figures may differ in the last digit, as between processors."""
    for _, shown in blocks(page, "text"):
        for part in filter(str.strip, shown.split("...\n")):
            pieces = re.split(r"(-?\d+\.\d+)", " ".join(part.split()))
            found = re.search(r"(-?\d+\.\d+)".join(map(re.escape, pieces[::2])), " ".join(printed.split()))
            assert found, part
            for figure, actual in zip(pieces[1::2], found.groups(), strict=True):
                assert float(actual) == pytest.approx(float(figure), abs=2.1 * 10 ** -len(figure.partition(".")[2]))


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_every_block_of_the_first_pages_is_run_or_compared(page):
    assert {language for language, _ in blocks(page, r"\w*")} == {"python", "sh", "text"}


def test_the_readme_as_it_is_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    result = follow("README.md", {})["result"]
    assert_shown("README.md", capsys.readouterr().out)
    (demo,) = tmp_path.glob("runs/*")
    assert load_result(demo).verdict == result.verdict


def test_the_tutorial(replacements, capsys):
    layers = follow("docs/tutorial.md", replacements)["layers"]
    assert {each.verdict.basis for each in (*layers.layers, load_result("runs/continent"))} == {"counterfactual"}
    if not replacements:
        assert_shown("docs/tutorial.md", capsys.readouterr().out)
        assert [round(layers.layers[i].conditions["patch"].log_odds, 2) for i in (0, 5)] == [0.73, 0.02]


def test_the_words_page(replacements):
    follow("docs/words.md", replacements)
    assert load_result("runs/tense").by_label.keys() == {"Past", "Pres"}


def test_the_erasers_page(replacements):
    names = follow("docs/erasers.md", replacements)
    before, after, result = names["before"], names["after"], names["result"]
    masks = names["inputs"].input_ids == names["tokenizer"].mask_token_id
    assert torch.equal(before[~masks], after[~masks])
    assert (before - after)[masks].abs().max() > 0.1
    assert torch.equal(names["model"](**names["inputs"]).logits, before)
    assert result == load_result("runs/upos")
    assert f"{100 * result.conditions['amnesic'].accuracy:.2f}" in result._repr_html_()
    assert names["checked"].passed
    assert load_result("runs/mine").erasure.method == "mine.class_means"


def test_the_api_page(replacements):
    smaller = {'property="c-pos"': 'property="c-pos", max_train_tokens=4000, max_eval_tokens=500'}
    scores = follow("docs/api.md", replacements and replacements | smaller)["scores"]
    assert scores["selectivity/accuracy"] > scores["amnesic/accuracy"]


def test_the_data_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        "1 [The cook] thanked the guest because [he] was glad.",
        "2 The cook paid [the clerk] and left [her] a note.",
    ]
    Path("pro_stereotyped_type1.txt.dev").write_text("\n".join(lines))
    follow("docs/data.md", {})
    assert Path("winobias.csv").read_text().splitlines()[1:] == [
        "The cook,he,The cook thanked the guest because he was glad.,she,male"
    ]


def test_the_matching_page(replacements, small_bert):
    if replacements:
        replacements["--out runs/profiles"] = (
            f"--out runs/profiles --model.backbone {small_bert} --model.task similarity"
        )
    follow("docs/matching.md", replacements)
    before, after = (load_result(f"runs/{name}") for name in ("profiles", "erased"))
    assert after.conditions["amnesic"].changed < 0.01 < before.conditions["amnesic"].changed
    if not replacements:
        assert before.verdict.outcome == "used" != after.verdict.outcome
        assert after.conditions["vanilla"].ndcg > 0.98 * before.conditions["vanilla"].ndcg


@pytest.mark.large
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_gives_the_verdict_that_it_shows(path, tmp_path):
    import nbformat
    from nbclient import NotebookClient

    book = nbformat.read(path, as_version=4)
    shown = re.search(r"Verdict: [a-z ]+", str(book))[0]
    NotebookClient(book, resources={"metadata": {"path": tmp_path}}).execute()
    (folder,) = tmp_path.glob("runs/*")
    assert shown == f"Verdict: {load_result(folder).verdict.outcome}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    assert set(re.findall(r"--(?:data|model|eraser|trainer)\.\w+", text)) <= every_flag()


@cache
def every_flag():
    from lightning_amnesic.cli.lightning_cli import AmnesicCLI

    return set(flags_of(AmnesicCLI("run", [], "").parser))
