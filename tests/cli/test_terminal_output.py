"""What a user sees: one progress line, plain errors, and a short finding."""

import io
import re

import pytest

from lightning_amnesic import load_result
from lightning_amnesic.runtime import progress
from lightning_amnesic.runtime.progress import Step, heading

LOUD = {"trainer.enable_progress_bar": True, "trainer.logger": True, "eraser.rounds": 2, "out": "out"}
LOUD |= {"controls": ["rand", "selectivity"], "data.max_train_tokens": 1000, "data.max_eval_tokens": 300}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_study_leaves_its_notes_and_its_result_and_nothing_else(amnesic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr", terminal := Terminal())
        done = amnesic("run", LOUD)
    result, shown = load_result("out"), terminal.getvalue()
    assert all(step in shown for step in ("INLP", "epoch 2", "Evaluating", "Auditing"))
    assert "\x1b[A" not in shown  # as a second line of progress would need
    left = [line.rpartition("\r")[2].strip() for line in shown.split("\n")]
    assert "needs 30 different texts" in left.pop(next(i for i, x in enumerate(left) if "no use can be shown" in x))
    assert set(filter(None, left)) == {f"Note: {note.message}" for note in result.notes}
    assert result.verdict.explanation in " ".join(done.out.split())
    assert done.out.endswith("Report: out/report.html\n")
    assert not re.search("Vanilla|Amnesic|Rand|INLP|KL", done.out)
    verbose = amnesic("run", LOUD, "--verbose").out
    assert verbose.endswith(done.out)
    assert all(word in verbose for word in ("Vanilla", "Amnesic", "Rand", "INLP", "Audit"))


def test_a_log_file_gets_a_plain_line_now_and_then(capsys, monkeypatch):
    now = iter(range(1, 1000, 10))
    monkeypatch.setattr(progress, "_DISPLAY", progress._Display())
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(now))
    with heading("seed 1 of 2"), Step("Auditing", 2):
        for epoch in range(10):
            with Step(f"Epoch {epoch}", 1) as step:
                step.update()
    monkeypatch.undo()
    assert re.fullmatch(r"seed 1 of 2: Epoch \d: 100% done\n", capsys.readouterr().err)


@pytest.mark.parametrize(("given", "names"), [("[yes]", "'yes'"), ("[0,1]", "'0'"), ("[007]", "'007'")])
def test_labels_are_taken_as_they_are_typed(amnesic, given, names):
    assert f"Unknown label {names}" in amnesic("labels", None, "--labels", given, code=2).error


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("data.max_train_tokens", "1000.0", "cannot be 1000.0. Give a whole number such as 1000, or auto."),
        ("trainer.logger", "CSVLogger", "needs its save_dir. Add --trainer.logger.save_dir and a value after it."),
        ("data.max_train_tokens", "top", "cannot be top. Give a whole number such as 1000, or auto."),
        ("data.masked", "maybe", "cannot be maybe. Give true or false, or auto."),
    ],
)
def test_a_wrong_value_gets_one_plain_line(amnesic, flag, value, message):
    assert amnesic("run", {flag: value}, code=2).err == f"error: --{flag} {message}\n"
