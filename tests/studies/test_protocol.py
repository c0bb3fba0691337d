"""A study's conditions are listed before anything runs, and are those that its result has."""

import re
from pathlib import Path

import pytest

from lightning_amnesic.lightning.study_data import StudyData
from tests.averager import ask, texts
from tests.support import results


def listed(folder):
    return dict(re.findall(r"(?m)^(\w+): (.*)$", Path(folder, "protocol.txt").read_text()))


def test_a_classifier_is_held_and_swapped_unasked_and_the_protocol_says_why(averager, tmp_path, monkeypatch):
    data, settings = (texts(300, 0), texts(60, 1)), {"controls": ["rand", "leace"], "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(StudyData, "encode", None)
        with pytest.raises(TypeError, match="not callable"):
            ask(averager(0.8), *data, **settings)
    reasons = listed(tmp_path)
    assert list(reasons) == [
        "vanilla",
        "amnesic",
        "rand",
        "held",
        "held_rand",
        "swap",
        "swap_rand",
        "swap_total",
        "placebo",
    ]
    assert [name for name, reason in reasons.items() if "It decides" in reason] == ["swap"]
    assert "few answers" in reasons["swap"]
    assert list(ask(averager(0.8), *data, **settings).conditions) == list(reasons)


def test_word_prediction_decides_on_the_least_change(amnesic):
    amnesic("run", {"eraser.rounds": 1, "controls": ["rand"], "audit": False, "out": "out"})
    reasons = listed("out")
    assert list(reasons) == list(results("out")["conditions"]) == ["vanilla", "amnesic", "rand", "leace", "placebo"]
    assert [name for name, reason in reasons.items() if "It decides, by the log-likelihood" in reason] == ["leace"]
