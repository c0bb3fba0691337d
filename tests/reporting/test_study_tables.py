from lightning_amnesic.reporting import tables
from lightning_amnesic.reporting.study_tables import split_findings
from lightning_amnesic.stored.results import Condition, Confusion, Curve, LabelAccuracy
from tests.reporting import made_up


def test_keys_follow_what_the_result_holds():
    optional = ["effects", "audit", "curves", "by_label", "confusion", "examples", "notes"]
    assert list(tables(made_up.run())) == ["conditions", *optional, "settings"]
    assert list(tables(made_up.bare())) == ["conditions", "settings"]
    assert list(tables(made_up.labels())) == ["labels", "notes", "settings"]
    assert list(tables(made_up.layers())) == ["layers", "recovery", "notes", "settings"]


def test_every_table_is_rectangular_with_distinct_columns():
    for result in (made_up.run(made_up.AWKWARD), made_up.labels(), made_up.layers()):
        for table in tables(result).values():
            assert {len(row) for row in table.rows} == {len(set(table.columns))}


def test_conditions_and_effects():
    by_name = tables(made_up.run())
    assert by_name["conditions"].records()[1] == {
        "Condition": "Amnesic",
        "Accuracy": "64.90",
        "Accuracy CI": "[64.30, 65.60]",
        "KL": "2.820",
        "KL CI": "[2.735, 2.905]",
        "Log-likelihood": "-1.404",
        "Log-likelihood CI": "[-1.439, -1.369]",
        "Directions": "228",
        "Variance removed": "37.0",
    }
    assert by_name["effects"].rows[1] == ["Rand minus Amnesic", "25.60", "[24.80, 26.50]", "1.024", "[0.994, 1.054]"]


def test_zero_is_shown_and_an_unknown_condition_is_kept():
    table = tables(made_up.bare(conditions={"own": Condition(accuracy=0, kl=0, directions=0)}))["conditions"]
    assert table.records() == [{"Condition": "own", "Accuracy": "0.00", "KL": "0.000", "Directions": "0"}]


def test_audit_lists_each_probe():
    result = made_up.run(passed=False)
    result.audit.mlp, result.audit.other_properties = made_up.check(0.9), {"dep": made_up.check(0.6)}
    after = {row["Probe"]: row["Accuracy"] for row in tables(result)["audit"].records() if row["Stage"] == "after"}
    assert after == {"Linear": "43.20", "Fresh linear": "43.40", "MLP": "90.00", "Other property: dep": "60.00"}


def test_a_probe_stands_beside_the_round_it_was_trained_after():
    curve = Curve(directions=[0, 12, 24], accuracy=[0.9, 0.8, 0.7], probe=[0.6, 0.3], tokens=10)
    rows = tables(made_up.bare(curves={"amnesic": curve}))["curves"].rows
    assert [row[1:] for row in rows] == [
        ["0", "0", "90.00", "60.00"],
        ["1", "12", "80.00", "30.00"],
        ["2", "24", "70.00", ""],
    ]


def test_labels_come_in_order_of_drop():
    by_label = {
        "NOUN": LabelAccuracy(tokens=9, accuracy={"vanilla": 0.9, "amnesic": 0.95}),
        "DET": LabelAccuracy(tokens=4, accuracy={"vanilla": 1, "amnesic": 0.25}),
    }
    rows = tables(made_up.bare(by_label=by_label))["by_label"].rows
    assert rows == [["DET", "4", "100.00", "25.00", "75.00"], ["NOUN", "9", "90.00", "95.00", "-5.00"]]


def test_confusion_runs_from_before_to_after_and_says_how_words_were_tagged():
    confusion = Confusion(tags=["DET", "NOUN"], counts=[[0, 7], [1, 0]], tagged_by="a lexicon")
    table = tables(made_up.bare(confusion=confusion))["confusion"]
    assert table.rows == [["DET", "NOUN", "7"], ["NOUN", "DET", "1"]]
    assert "a lexicon" in table.caption


def test_a_row_for_each_label_and_splitting_loses_no_column():
    table = tables(made_up.labels())["labels"]
    row = table.records()[1]
    assert [
        row[name] for name in ("Label", "Amnesic", "Vanilla minus Amnesic", "Rand minus Amnesic CI", "Verdict")
    ] == [
        "VERB",
        "87.00",
        "6.00",
        "[2.70, 4.40]",
        "used",
    ]
    main, rest = split_findings(table)
    assert main.records()[1] | rest.records()[1] == row


def test_recovery_is_blank_before_the_layer_erased():
    result = made_up.layers(2)
    result.recovery.unerased, result.recovery.erased = [0.8, 0.9], [[0.3, 0.7], [None, 0.31]]
    assert tables(result)["recovery"].rows == [["none", "80.00", "90.00"], ["0", "30.00", "70.00"], ["1", "", "31.00"]]


def test_settings_are_flat():
    settings = dict(tables(made_up.run())["settings"].rows)
    assert (settings["eraser.probe"], settings["tokens.train"], settings["seconds.encoding"]) == (
        "svm",
        "100000",
        "61.3",
    )
