import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from lightning_amnesic.reporting import print_comparison, print_result
from lightning_amnesic.stored import migrations
from tests.reporting import made_up


def printed(show, what, encoding="utf-8", **more):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    show(what, Console(file=file, width=80, force_terminal=False), **more)
    file.seek(0)
    return file.read()


def test_a_run_has_its_table_audit_verdict_and_mark():
    text = printed(print_result, made_up.run(passed=False, demonstration=True), in_full=True)
    assert re.search(r"\nAmnesic +64\.90 +\[64\.30, 65\.60\] +-[\d.]+ +2\.820\n", text)
    assert "Audit failed: after erasure, a new probe recovers 21.0% of what it could before." in " ".join(text.split())
    assert "this study fitted is incomplete" in printed(print_result, made_up.run(passed=False))
    assert "Verdict: inconclusive (erasure incomplete)\nA probe still reads it." in text
    assert "Demonstration" in text
    assert "Demonstration" not in printed(print_result, made_up.run())


@pytest.mark.parametrize(
    ("task", "scored_on", "expected"),
    [
        ("causal-lm", "words", "Next-token accuracy"),
        ("token-classification", "gold labels", "Task accuracy"),
        ("sequence-classification", "agreement", "Agreement with the unerased model"),
    ],
)
def test_wording_follows_the_task(task, scored_on, expected):
    terms = migrations.result({"task": task, "scored_on": scored_on})["terms"]
    text = printed(print_result, made_up.bare(task=task, scored_on=scored_on, terms=terms), in_full=True)
    assert expected in text
    assert not re.search("word|masked", text, re.IGNORECASE)


def test_layers_are_summed_up():
    text = " ".join(printed(print_result, made_up.layers()).split())
    assert "used at 7 of 13 layers" in text
    assert "1 3.70 inconclusive (erasure incomplete)" in text
    assert "11 33.50 used" in text
    assert "the fall in accuracy (points)" in text


def test_corpus_text_is_neither_markup_nor_control():
    text = printed(print_result, made_up.labels(made_up.AWKWARD, property="[bold]:smile:"))
    assert "\x1b" not in text
    assert "[bold]:smile:" in text
    assert all(f"\n{tag} " in text for tag in made_up.AWKWARD[:-1])


def test_a_console_that_lacks_a_script_shows_code_points():
    assert r"\u540d\u8a5e" in printed(print_result, made_up.labels(["名詞"]), encoding="ascii")


def test_a_wide_comparison_fits_80_columns_and_breaks_no_number():
    results = {str(i): made_up.run(property=f"property-{i}", amnesic=(i + 1) / 10) for i in range(8)}
    text = printed(
        print_comparison, results | {"labels": made_up.labels(["x" * 200]), "layers": made_up.layers(2)}, in_full=True
    )
    assert max(map(cell_len, text.splitlines())) <= 80
    assert all(f"[{10 * i + 9}.40, {10 * i + 10}.70]" in text for i in range(8))
    assert "Erasing at each layer" in text
