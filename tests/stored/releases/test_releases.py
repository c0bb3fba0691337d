"""What each release computed, stored and offered still holds. `record.py` wrote these files; never rewrite them.

A figure may move only to correct a wrong one. Then give its case, in `OLD_BEHAVIOUR`, the flags that bring the old
figure back, and say so in docs/upgrading.md.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers

from lightning_amnesic import Eraser, load_result
from lightning_amnesic.__main__ import main
from lightning_amnesic.lightning.checkpoints import CheckpointState
from lightning_amnesic.stats.estimates import estimate
from lightning_amnesic.stats.pooling import pool
from lightning_amnesic.stored.results import Terms
from lightning_amnesic.studies.comparisons import FinishedStudy
from tests.stored.releases import cases
from tests.support import flags, large_but

HERE = Path(__file__).parent
FOLDERS = {case: HERE / release / case for release, own in cases.RELEASES.items() for case in own}
SURFACES = {release: json.loads((HERE / release / "surface.json").read_text()) for release in cases.RELEASES}
OLD_BEHAVIOUR = {
    case: {"data.edit_at": "all"} for case in ("run", "run-masked", "layers", "layers-masked", "fit-masked")
}
OLD_BEHAVIOUR["causal"] = {"data.spacing": "words"}
OLD_BEHAVIOUR |= {case: {"data.counterfactual": "none"} for case in ("choice", "choice-map")}
for case in ("run-masked", "layers-masked", "fit-masked"):
    OLD_BEHAVIOUR[case] = {**OLD_BEHAVIOUR[case], "data.mask_every": None}
# Release 0.1 fitted these erasers on a balanced sample, which overstated the harm. No flag brings that back.
NOT_REPEATED = ["labels-masked"]
# With None, a config's value applies, and else the default that these had.
NEW_DEFAULTS = {"max_train_tokens": "auto", "run.property": None, "run.seed": None, "dev_fraction": None}
NEW_DEFAULTS |= {"AmnesicDataModule.masked": "auto", "max_eval_tokens": "auto"}
NEW_FLAG_DEFAULTS = {**NEW_DEFAULTS, "masked": "auto", "group": "auto", "max_control_seeds": 20}
NEW_DEFAULTS["terms"] = Terms(aim="for its task", measure="task accuracy")
# Pooled intervals and those of rates come from other resamples. With 500, this share of the width is 3.5 of the
# standard errors of the difference.
RESAMPLING_ERROR = 0.15
# One word has a held value that its fold's probe never saw. Release 0.2 scored it by rounding, so that these figures
# differed between processors. tests/edits/test_probes.py has the correction.
LEFT_TO_ROUNDING = {"word-prediction": ("/holding/audit/fresh/", "/holding/audit/left ")}
# A choice now also has each label's shift, and its intervals are corrected for one more test.
WIDER_SHIFTS = dict.fromkeys(("choice", "choice-map"), ("log_odds_interval", "/contrast/"))
# These tell of the machine or are prose. They must still be there.
UNCOMPARED = {"seconds", "hardware", "versions", "explanation", "message", "ckpt_path"}
# A repeated study is judged by today's rule, so these differ too. A stored one keeps its own.
UNCOMPARED |= {"verdict", "verdicts"}
RETIRED_NOTES = ("more-draws", "side-effects-unchecked", "diluted-edit", "consider-group")
REPEATED = [case for case in cases.CASES if case not in NOT_REPEATED]
STOPPED = [case for case in REPEATED if cases.CASES[case][2]]
FITTED = [case for case in REPEATED if cases.CASES[case][0] == "fit"]
# Each command, task and format once.
QUICK_REPEATS = "run", "labels", "word-prediction", "classifier", "classifier-seeds", "choice-map"
QUICK_RESUMES = "fit", "word-prediction", "classifier", "choice"


def differences(old, new, path="", pooled=False):
    """Where `new` lacks a key of `old` or has another value. It may have more keys, and more notes."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}/{key} is missing"
            elif key == "notes":
                yield from differences(
                    *({x["code"]: x for x in each if x["code"] not in RETIRED_NOTES} for each in (value, new[key])),
                    f"{path}/notes",
                )
            elif key not in UNCOMPARED:
                yield from differences(value, new[key], f"{path}/{key}", pooled)
    elif path.endswith("_interval") and old and (pooled or "_rate/" in path):
        if new != pytest.approx(old, abs=RESAMPLING_ERROR * (old[1] - old[0]) + 3e-4):
            yield f"{path} was {old}, and is {new}"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for i, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}/{i}")
    # Processors round differently. One token predicted otherwise moves an accuracy by several times this much.
    elif new != (pytest.approx(old, rel=3e-4, abs=3e-4) if isinstance(old, float) else old):
        yield f"{path} was {old}, and is {new}"


def with_possible_intervals(result):
    """Release 0.1 let a log-likelihood's interval reach above 0."""
    for condition in result.get("conditions", {}).values():
        condition["log_likelihood_interval"][1] = min(condition["log_likelihood_interval"][1], 0.0)
    return result


def vectors_for(case, width):
    """The basis vectors, or a classifier's own pooled vectors.

    Those hardly vary in some directions. There LEACE has entries in the thousands, which processors round differently.
    """
    if cases.CASES[case][1].get("model.backbone") != "texts":
        return torch.eye(width, dtype=torch.float64)
    texts = [row["text"] for row in csv.DictReader(Path("texts.csv").read_text().splitlines())][:width]
    batch = transformers.AutoTokenizer.from_pretrained("texts")(texts, padding=True, return_tensors="pt")
    return transformers.AutoModel.from_pretrained("texts")(**batch).pooler_output.detach().double()


def assert_same_files(case, part, new, given=()):
    old = FOLDERS[case] / part
    for path in [*old.glob("results.json"), *old.glob("metrics.json")]:
        found = json.loads((new / path.name).read_text())
        expected = with_possible_intervals(json.loads(path.read_text()))
        expected["settings"].update(given)
        moved = differences(expected, found, pooled="seeds" in found)
        moved = (line for line in moved if not any(key in line for key in WIDER_SHIFTS.get(case, ())))
        assert [line for line in moved if not line.startswith(LEFT_TO_ROUNDING.get(case, ()))] == []
    for path in old.glob("predictions.csv"):
        assert (new / path.name).read_text() == path.read_text()
    for path in [*old.glob("eraser.safetensors"), *old.glob("erasers/*")]:
        theirs, ours = Eraser.load(path), Eraser.load(new / path.relative_to(old))
        assert (ours.rank, ours.origin) == (theirs.rank, theirs.origin)
        vectors = vectors_for(case, theirs.width)
        assert (theirs(vectors) - vectors).abs().max() > 1e-2
        torch.testing.assert_close(ours(vectors), theirs(vectors), atol=2e-3, rtol=0)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # These releases gave the bootstrap's own interval for a share with few texts on one side, which was too narrow.
    # tests/stats has the correction, and without it the old intervals must come back.
    monkeypatch.setattr("lightning_amnesic.stats.estimates.widen_shares", lambda *_: None)


def repeat(case):
    cases.prepare(case)
    config = ["--config", str(FOLDERS[case] / "finished" / "config.yaml"), *flags(OLD_BEHAVIOUR.get(case, {}))]
    assert main([cases.CASES[case][0], *config, "--out", "out"]) == 0
    assert_same_files(case, "finished", Path("out"), OLD_BEHAVIOUR.get(case, {}))


@pytest.mark.parametrize("case", large_but(REPEATED, *QUICK_REPEATS))
def test_a_stored_config_gives_the_same_figures_erasers_and_logged_keys(case):
    repeat(case)
    assert set(json.loads((FOLDERS[case] / "logged.json").read_text())) <= set(cases.logged_keys())


@pytest.mark.parametrize("case", large_but(STOPPED, *QUICK_RESUMES))
def test_a_half_finished_folder_resumes_and_keeps_its_erasers(case):
    shutil.copytree(FOLDERS[case] / "stopped", "out")
    # A held eraser comes from the regression that the swap needs too, and so is not read back.
    fitted = {path: path.stat().st_mtime_ns for path in Path("out").glob("eraser*/*") if "held" not in path.name}
    fitted |= {path: path.stat().st_mtime_ns for path in Path("out").glob("eraser.*")}
    repeat(case)
    assert {path: path.stat().st_mtime_ns for path in fitted} == fitted


def test_every_stored_eraser_checkpoint_and_sums_file_opens():
    assert all(Eraser.load(path).rank for path in HERE.glob("*/*/*/**/*.safetensors") if "eraser" in str(path))
    assert [CheckpointState.of(torch.load(path)).eraser.rank > 0 for path in HERE.rglob("*.ckpt")] == [True] * 6
    assert [bool(FinishedStudy.at(x.with_name("results.json")).runs) for x in HERE.rglob("sums.*")] == [True] * 5


@pytest.mark.parametrize(("flag", "value"), [("data.edit_at", "labelled"), ("interventions", ["swap"])])
def test_a_folder_is_not_resumed_under_a_setting_that_its_release_lacked(flag, value, capsys):
    shutil.copytree(FOLDERS["layers"] / "stopped", "out")
    config = ["--config", str(FOLDERS["layers"] / "finished" / "config.yaml")]
    assert main(["layers", *config, *flags({**OLD_BEHAVIOUR["layers"], flag: value, "out": "out"})]) == 2
    assert f"{flag} is " in capsys.readouterr().err


def test_balanced_closed_form_erasers_open_but_their_folder_does_not_go_on_without_them(capsys):
    shutil.copytree(FOLDERS["labels-masked"] / "stopped", "out")
    assert [Eraser.load(path).rank for path in Path("out/erasers").iterdir()] == [1, 1]
    assert main(["labels", "--config", "out/config.yaml", "--out", "out"]) == 2
    assert "balance is True there" in capsys.readouterr().err
    assert main(["labels", "--config", "out/config.yaml", "--balance", "always"]) == 2
    assert "Give true or false" in capsys.readouterr().err


def test_stored_sums_pool_to_the_result_that_they_gave():
    folder = FOLDERS["classifier-seeds"] / "finished"
    stored = FinishedStudy.at(folder / "results.json")
    effects = {name: effect.second for name, effect in stored.result.effects.items()}
    again = estimate([run[""] for run in stored.runs], effects, 500, 0, agreement=False)
    for kind in ("conditions", "effects"):
        for name, old in stored.result.model_dump(exclude_none=True)[kind].items():
            figures = {key: x for key, x in old.items() if key.startswith(("accuracy", "log_odds", "kl"))}
            assert list(differences(figures, json.loads(json.dumps(again[kind][name])), pooled=True)) == []


def test_stored_runs_with_no_placebo_pool_to_the_verdict_that_they_share():
    stored = FinishedStudy.at(FOLDERS["classifier"] / "finished" / "results.json")
    other = stored.result.model_copy(update={"seed": 1})
    assert pool([stored.result, other], 2 * stored.runs).verdict.outcome == stored.result.verdict.outcome
    other.verdict = other.verdict.model_copy(update={"outcome": "inconclusive", "reason": "not checked"})
    assert "have no placebo" in pool([stored.result, other], 2 * stored.runs).verdict.explanation


@pytest.mark.parametrize(
    ("case", "measure"),
    [("run", "word-prediction accuracy"), ("texts", "task accuracy"), ("words", "agreement with the unerased model")],
)
def test_a_result_without_its_tasks_words_gets_them(case, measure):
    assert load_result(FOLDERS[case] / "finished").terms.measure == measure


@pytest.mark.parametrize("case", large_but(FITTED, "classifier-fit", "choice-fit"))
def test_a_stored_checkpoint_gives_the_same_metrics_and_predictions(case):
    cases.prepare(case)
    stored = ["--ckpt_path", str(FOLDERS[case] / "stopped" / "checkpoints" / "last.ckpt")]
    quiet = flags({"trainer.logger": False, "trainer.accelerator": "cpu"})
    for command in ("validate", "test", "predict"):
        assert main([command, *stored, *quiet, "--out", command]) == 0
        assert_same_files(case, command, Path(command))


@pytest.mark.parametrize("path", sorted(HERE.glob("*/*/finished/results.json")), ids=lambda path: path.parts[-3])
def test_stored_results_open_whole_and_are_shown(path):
    result = load_result(path)
    loaded = result.model_dump(mode="json", exclude_none=True)
    assert loaded == {"terms": loaded["terms"], **json.loads(path.read_text())}
    assert "Verdict" in result._repr_html_()


@pytest.mark.parametrize(("release", "path"), [(key, path) for key, x in SURFACES.items() for path in x["signatures"]])
def test_a_public_name_takes_the_calls_that_it_took(release, path):
    def by_position(parameters):
        return [name for name, kind, _ in parameters if kind == "POSITIONAL_OR_KEYWORD"]

    old, new = SURFACES[release]["signatures"][path], cases.signature_of(path)
    assert by_position(new)[: len(by_position(old))] == by_position(old)
    changed = {name.removeprefix(f"{path}."): repr(default) for name, default in NEW_DEFAULTS.items()}
    old = [[name, kind, changed.get(name, default)] for name, kind, default in old]
    # A parameter that was required may gain a default.
    kept = [*new, *([name, kind, None] for name, kind, _ in new)]
    assert [parameter for parameter in old if parameter not in kept] == []
    assert [p for p in new if p not in old and p[2] is None and not p[1].startswith("VAR_")] == []


@pytest.mark.parametrize("command", cases.COMMANDS)
def test_a_command_has_its_flags_and_their_defaults(command):
    new = cases.flags_of(command)
    for surface in SURFACES.values():
        old = {
            flag: NEW_FLAG_DEFAULTS.get(flag.removeprefix("data."), x) for flag, x in surface["flags"][command].items()
        }
        old |= {"controls": ["auto"]} if command == "run" else {}
        assert list(differences(old, new)) == []


def test_the_comparison_sees_a_moved_figure_a_lost_key_and_a_lost_note():
    old = {"a": [0.5, 1], "b": {"c": None}, "notes": [{"code": "x", "count": 1}]}
    assert not list(differences(old, {**old, "more": 1}))
    assert len(list(differences(old, {"a": [0.502, 1], "b": {}, "notes": []}))) == 3
