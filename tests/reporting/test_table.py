import csv
import io

import pytest

from lightning_amnesic.reporting.table import Table, to_csv, to_latex, to_markdown
from lightning_amnesic.reporting.text import percent


def holding(cell: str) -> Table:
    return Table("Title", ["Label", "Value"], [[cell, "1.00"]])


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "@SUM(A1)", "-LRB-", " =A1", "-1+A1", "-1,000"])
def test_csv_guards_formulas_in_cells_and_headings(cell):
    rows = list(csv.reader(io.StringIO(to_csv(Table("Title", [cell], [[cell]])))))
    assert rows == [[f"'{cell}"], [f"'{cell}"]]


@pytest.mark.parametrize("cell", ["-0.50", "-3", "[-1.30, 0.40]", "''", 'say "a, b"', "PRP$", "名詞"])
def test_csv_leaves_numbers_and_other_text_alone(cell):
    assert list(csv.reader(io.StringIO(to_csv(holding(cell)))))[1] == [cell, "1.00"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("PRP$", r"PRP\$"),
        ("''", "'{}'"),
        ("---", "-{}-{}-"),
        ("<", r"\textless{}"),
        ("[red]", "{[}red{]}"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("a_b&c%#", r"a\_b\&c\%\#"),
        ("-0.50", "$-$0.50"),
        ("[-1.30, 0.40]", "{[$-$1.30, 0.40]}"),
    ],
)
def test_latex_keeps_text_as_text(cell, expected):
    assert rf"{expected} & 1.00 \\" in to_latex(holding(cell)).splitlines()


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("a|b", r"a\|b"), ("<b>", r"\<b\>"), ("[a](b)", r"\[a\](b)"), ("$*", r"\$\*"), ("[1.0, 2.0]", "[1.0, 2.0]")],
)
def test_markdown_keeps_text_as_text(cell, expected):
    assert to_markdown(holding(cell)).splitlines()[2:] == [
        "| Label | Value |",
        "| --- | ---: |",
        f"| {expected} | 1.00 |",
    ]


def test_control_characters_are_spelt_out_but_joiners_are_kept():
    assert holding("\x1b[2J\n\u202e\udcff").rows[0][0] == r"\x1b[2J\n\u202e\udcff"
    assert holding("می\u200cروم").rows[0][0] == "می\u200cروم"


def test_a_tiny_negative_difference_has_no_sign():
    assert percent(-1e-9) == "0.00"
