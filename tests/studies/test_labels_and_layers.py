import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from lightning_amnesic import Eraser, load_result
from lightning_amnesic.models.cache import encode
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.studies.conditions.controls import random_labels
from tests.support import large_but


def test_labels_erases_each_against_a_balanced_rest(amnesic, tmp_path):
    amnesic(
        "labels",
        {"labels": ["DT", "PRP$", "NN", "UH"], "data.property": "f-pos", "data.max_train_tokens": 6000, "out": "out"},
    )
    result = load_result("out")
    assert list(result.labels) == ["DT", "PRP$", "NN"]
    assert any(note.code == "label-skipped" and "UH" in note.message for note in result.notes)
    for finding in result.labels.values():
        assert (finding.classes, finding.probe.majority, finding.erasure.rounds) == (2, 0.5, 60)
        assert finding.probe.before > 0.75
    assert not any("$" in path.name for path in (tmp_path / "out").rglob("*"))
    assert "Did you mean 'NOUN'?" in amnesic("labels", {"labels": ["NOUNS"]}, code=2).error
    assert "Unknown control 'selectivity'" in amnesic("labels", {"controls": ["selectivity"]}, code=2).error


@pytest.mark.parametrize("masked", large_but([False, True], True))
def test_layers_agrees_with_single_runs_and_with_scikit_learn(amnesic, study_data, masked):
    settings = {"eraser.method": "mean", "data.masked": masked, "controls": ["rand"], "audit": False}
    sizes = {"max_train_tokens": 1000, "max_eval_tokens": 300} if masked else {"max_eval_tokens": 500}
    settings |= {f"data.{name}": size for name, size in sizes.items()}
    amnesic("layers", {**settings, "out": "layers"})
    amnesic("run", {**settings, "model.layer": 1, "out": "one"})
    layers, one = load_result("layers"), load_result("one")
    assert [finding.layer for finding in layers.layers] == [0, 1, 2]
    for name, condition in one.conditions.items():
        assert layers.layers[1].conditions[name].accuracy == pytest.approx(condition.accuracy)

    data = study_data(masked=masked, **sizes)
    eraser, sample = Eraser.load("layers/erasers/layer-1.safetensors"), data.sample(Site(1))

    def probed(edits):
        train, dev = (
            np.concatenate(
                [encode(data.backbone, [p.shard], [Site(2)], 2048, edits)[Site(2)][p.rows] for p in split.parts]
            )
            for split in (sample.train, sample.dev)
        )
        probe = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1e-4).fit(train, sample.train.tokens.labels)
        return probe.score(dev, sample.dev.tokens.labels)

    recovery = layers.recovery
    assert recovery.unerased[2] == pytest.approx(probed({}), abs=0.01)
    assert recovery.erased[1][2] == pytest.approx(probed({Site(1): lambda x, _: eraser(x)}), abs=0.01)
    assert recovery.erased[1][0] is None
    assert recovery.erased[1][1] <= recovery.majority


def test_the_control_task_gives_each_word_type_one_label_at_the_propertys_rates(study_data):
    sample, seen = study_data().sample(HEAD), {}
    for split in sample.splits:
        labels = random_labels(split, np.array([0, 0, 0, 0, 1]), seed=0)
        for label, number, at in zip(labels, split.tokens.sentences, split.tokens.words, strict=True):
            assert seen.setdefault(split.sentences[number].words[at].lower(), label) == label
    assert np.mean(list(seen.values())) == pytest.approx(0.2, abs=0.04)


def test_a_rare_label_is_never_not_encoded_and_a_closed_form_probe_has_its_own_majority(amnesic):
    amnesic("labels", {"labels": ["CCONJ"], "eraser.method": "leace", "out": "out"})
    finding = load_result("out").labels["CCONJ"]
    assert (finding.sizes.audited < 50, finding.verdict.outcome != "not encoded") == (True, True)
    assert finding.probe.majority > 0.9
