"""`run`, `labels` and `layers` from Python, against the command line."""

from dataclasses import fields, replace

import datasets
import pandas as pd
import pytest

import lightning_amnesic
from lightning_amnesic import AmnesicError, load_result
from lightning_amnesic.stored.settings import flattened
from lightning_amnesic.studies.keywords import as_flags
from lightning_amnesic.studies.settings import SETTINGS
from tests.averager import ask, plant, texts
from tests.stored.releases.cases import flags_of

QUICK = {
    "eraser.method": "leace",
    "controls": ["rand"],
    "resamples": 200,
    "max_control_seeds": 4,
    "data.dev_fraction": 0.2,
    "data.property": "cue",
    "data.target": "gold",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("averager"), 0.8)


@pytest.fixture(scope="module")
def table():
    # A data frame's gold answers are floats as soon as one is missing.
    rows = [{"text": " ".join(x.words), "cue": x.labels, "gold": float(x.targets == "yes")} for x in texts(400, 0)]
    return pd.DataFrame([*rows, {"text": "w1 w2", "cue": "m"}])


@pytest.mark.parametrize(("command", "more"), [("run", {}), ("labels", {"labels": ["f"]}), ("layers", {"layers": [0]})])
def test_a_frame_a_dataset_and_a_path_give_the_commands_figures(command, more, model, table, amnesic, tmp_path):
    table.to_csv("table.csv", index=False)
    sizes = {"data.max_train_tokens": None, "data.max_eval_tokens": None}
    amnesic(command, {**QUICK, **more, **sizes, "model.backbone": model, "data.train": "table.csv", "out": "out"})
    expected = load_result("out").to_frame()
    assert {"accuracy", "changed", "log_odds"} <= set(expected.measure)
    forms = [table, datasets.Dataset.from_pandas(table), tmp_path / "table.csv"]
    for data in forms if command == "run" else forms[:1]:
        found = getattr(lightning_amnesic, command)(model, data, **QUICK, **more, enable_progress_bar=False)
        pd.testing.assert_frame_equal(found.to_frame(), expected)


def test_a_saved_eraser_by_its_flags_name_and_tidy_rows(model, table, tmp_path):
    first = ask(model, table, target="gold", dev_fraction=0.2, out=tmp_path, figures=[])
    again = ask(model, table, config=tmp_path / "config.yaml", path=tmp_path / "eraser.safetensors")
    assert (again.erasure.stopped, again.conditions["amnesic"]) == ("loaded", first.conditions["amnesic"])
    rows = first.to_frame()
    assert not rows.duplicated(["condition", "against", "measure"]).any()
    (drop,) = rows.query("condition == 'vanilla' and against == 'amnesic' and measure == 'accuracy'").itertuples()
    effect = first.effects["vanilla"]
    assert (drop.value, (drop.low, drop.high), drop.verdict) == (
        effect.accuracy,
        effect.accuracy_interval,
        first.verdict.outcome,
    )


def test_what_the_caller_gives_wins_over_a_config(model, tmp_path):
    (tmp_path / "c.yaml").write_text("seed_everything: 7\ndata: {train: gone.csv, property: h, max_train_tokens: 900}")
    sentences = [replace(x, labels=[x.labels, None, None, None], positions={"a": [0], "b": [1]}) for x in texts(200, 0)]
    settings = {"method": "leace", "controls": [], "layers": [0], "recovery": False, "positions": ["a", "b"]}
    found = lightning_amnesic.layers(model, sentences, config=tmp_path / "c.yaml", seed=0, property="label", **settings)
    assert (found.seed, found.property, found.settings["data.max_train_tokens"]) == (0, "label", 900)
    assert list(found.to_frame().edit_at.unique()) == ["a", "b"]


@pytest.mark.parametrize("command", SETTINGS)
def test_every_flag_has_its_keyword(command):
    names = [name.lstrip("-") for name in flags_of(command)]
    names = [name for name in names if name not in ("each", "only", "config", "format_version") and "help" not in name]
    assert len(names) > 80
    flags = as_flags(dict.fromkeys(names), SETTINGS[command])
    assert set(flattened(flags)) == set(names)
    assert {field.name for field in fields(SETTINGS[command])} <= set(flags)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ([None], {}, "There is no data"),
        (["sample"], {"pth": "a"}, "Did you mean 'path'"),
        (["sample"], {"each": {}}, "call this in a loop"),
        (["sample", texts(5, 0)], {}, "both as sentences"),
        ([texts(5, 0)], {"text_column": "a"}, "describes a table or a file"),
        ([pd.DataFrame({"review": ["a b"], "cue": [1]})], {}, "<DataFrame in memory>, row 0: no column named"),
    ],
)
def test_refusals(model, data, settings, message):
    with pytest.raises(AmnesicError, match=message):
        ask(model, *data, **settings)
