"""A user's eraser that goes wrong gets one line that names it, and costs no finished work."""

from pathlib import Path

import pytest
import torch

from lightning_amnesic import Eraser, Fitter
from tests.support import results

HERE = "tests.extensions.test_bad_erasers"
not_callable = 3


def raises(vectors, labels):
    raise KeyError("two\nlines")


def one_argument(vectors):
    return vectors


def matrix(vectors, labels):
    return torch.eye(vectors.shape[1])


def narrow(vectors, labels):
    return Eraser.orthogonal(torch.eye(5)[:, :1])


def infinite(vectors, labels):
    return Eraser.orthogonal(torch.full((vectors.shape[1], 1), torch.inf))


def nothing(vectors, labels):
    return Eraser.orthogonal(torch.zeros(vectors.shape[1], 3))


def halving(vectors, labels):
    axis = torch.eye(vectors.shape[1])[:, :1]
    return Eraser(axis / 2, axis.T, torch.zeros(len(axis)))


class Unfinished(Fitter):
    pass


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("raises", "raised KeyError"),
        ("one_argument", "raised TypeError"),
        ("matrix", "returned Tensor, not an Eraser"),
        ("narrow", "vectors of width 128"),
        ("infinite", "not finite"),
        ("Unfinished", "must define fit"),
        ("not_callable", "cannot be called"),
        ("absent", "cannot be loaded"),
    ],
)
def test_one_line_names_the_eraser_and_the_cause(amnesic, name, cause):
    refused = amnesic("run", {"eraser.method": f"{HERE}.{name}", "out": "out"}, code=2)
    assert refused.error.startswith(f"error: The eraser {HERE}.{name} ")
    assert cause in refused.error
    assert not Path("out/eraser.safetensors").exists()


def test_an_eraser_that_removes_nothing_fails_its_audit(amnesic):
    amnesic("run", {"eraser.method": f"{HERE}.nothing", "controls": ["rand", "matched", "dropout"], "out": "out"})
    assert (results("out")["directions"], results("out")["audit"]["passed"]) == (0, False)


def test_a_map_that_is_no_projection_is_noted_and_has_no_complement(amnesic):
    settings = {"eraser.method": f"{HERE}.halving", "controls": ["rand"]}
    amnesic("run", {**settings, "out": "out"})
    assert "not-a-projection" in {note["code"] for note in results("out")["notes"]}
    assert "--interventions" in amnesic("run", {**settings, "interventions": ["mnestic"]}, code=2).error
