"""The erasers' guarantees, against scikit-learn and concept-erasure."""

from functools import cache

import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from lightning_amnesic import AmnesicError, Eraser
from lightning_amnesic.edits import controls
from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.edits.fitters import fitter_of
from lightning_amnesic.edits.fitting import Method, fit_with
from lightning_amnesic.edits.rows import Rows
from tests.support import SAMPLE, blobs, cached_rows

METHODS = {
    "svm": {},
    "ridge": {"probe": "ridge"},
    "sgd": {"probe": "sgd", "probe_options": {"alpha": 0.01, "average": True}},
    "class path": {"probe": "sklearn.svm.LinearSVC", "probe_options": {"C": 0.1}},
    "leace": {"method": "leace"},
    "mean": {"method": "mean"},
}


def fit(x, y, **method):
    rows = Rows.of(x, y, chunk=700)
    return fit_with(fitter_of(Method(**method)), rows, rows, seed=0)


def oracle(x, y):
    one_hot = torch.nn.functional.one_hot(y).double()
    return LeaceEraser.fit(x.double(), one_hot, shrinkage=False, constrain_cov_trace=False, svd_tol=1e-9)


def spread_of_class_means(x, y):
    return float(torch.stack([x[y == label].mean(0) for label in y.unique()]).std(0).max())


def heldout_accuracy(x, y):
    return LogisticRegression(max_iter=500).fit(x[:4000], y[:4000]).score(x[4000:], y[4000:])


@cache
def separable_blobs(classes):
    x, y = blobs(0, rows=6000, width=64, classes=classes)
    assert heldout_accuracy(x, y) > 0.9
    return x, y


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("method", METHODS)
def test_an_independent_probe_learns_before_erasure_and_fails_after(method, classes):
    x, y = separable_blobs(classes)
    # SGD's probe is too rough to say when to stop, so it is given 32 directions.
    rounds = {"rounds": 32 if classes == 2 else 8} if method == "sgd" else {}
    eraser, record = fit(x[:4000], y[:4000], **METHODS[method], **rounds)
    assert heldout_accuracy(eraser(x), y) < 1 / classes + 0.05
    assert eraser.rank == torch.linalg.matrix_rank(eraser.read @ eraser.write) < eraser.width
    assert record.majority == pytest.approx(float(torch.bincount(y[:4000]).max() / 4000))
    torch.testing.assert_close(eraser(eraser(x.double())), eraser(x.double()))


@given(seed=st.integers(0, 10**6), classes=st.integers(2, 6), flat=st.booleans(), rare=st.booleans())
def test_closed_forms_equalise_class_means_and_leace_matches_the_oracle(seed, classes, flat, rare):
    x, y = blobs(seed, rows=500, width=12, classes=classes)
    if flat:  # as after a layer norm, with scales that span many orders
        x = torch.nn.functional.layer_norm(x, [12]) * torch.logspace(-2, 1, 12)
    if rare:
        y[0] = classes
    for method in ("leace", "mean"):
        eraser, _ = fit(x, y, method=method)
        assert eraser.rank == len(y.unique()) - 1
        assert spread_of_class_means(eraser(x.double()), y) < 1e-5
        if method == "leace":
            torch.testing.assert_close(eraser(x.double()), oracle(x, y)(x.double()), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        (None, "float32"),
        (None, "bfloat16"),
        pytest.param("google-bert/bert-base-uncased", "auto", marks=pytest.mark.large),
    ],
)
def test_leace_on_real_bert_vectors(study_data, small_bert, name, precision):
    smaller_file = str(SAMPLE / "dev.conllu")
    data = study_data(name or small_bert, {"precision": precision}, train=smaller_file)
    x, y, _ = cached_rows(data, data.drawn.train)
    eraser, _ = fit(x, y, method="leace")
    assert spread_of_class_means(x, y) > 0.1
    assert spread_of_class_means(eraser(x), y) < 1e-4
    # Along the direction that the layer norm flattens, the oracle would fit float32's rounding error.
    variances, axes = torch.linalg.eigh(x.double().T.cov())
    flat = axes[:, variances < 1e-8]
    clean = x.double() - (x.double() - x.double().mean(0)) @ flat @ flat.T
    assert flat.shape[1] <= 1
    torch.testing.assert_close(eraser(clean), oracle(clean, y)(clean), atol=1e-4, rtol=0)


@given(seed=st.integers(0, 10**6), chunk=st.integers(1, 300))
def test_streamed_moments_are_numpys(seed, chunk):
    x, y = blobs(seed, rows=200, width=200)
    moments = Rows.of(x, y, Classes.numbered(4), chunk).moments
    joint = np.cov(np.hstack([x.double(), np.eye(4)[y]]).T, bias=True)
    np.testing.assert_allclose(moments.covariance, joint[:200, :200], atol=1e-9)
    np.testing.assert_allclose(moments.cross, joint[:200, 200:], atol=1e-9)


def test_inlp_stops_after_the_first_round_within_a_point_of_the_majority():
    x, y = blobs(1, classes=2)
    eraser, record = fit(x, y, stop="majority")
    near = [each.accuracy <= record.majority + 0.01 for each in record.rounds]
    assert near == [False] * (len(near) - 1) + [True]
    assert [each.directions for each in record.rounds] == list(range(1, len(near) + 1))
    assert (record.erasure.stopped, record.erasure.complete) == ("majority", True)
    torch.testing.assert_close(eraser.read.T @ eraser.read, torch.eye(eraser.rank, dtype=torch.float64))
    torch.testing.assert_close(fit(x, y, rounds=2)[0].read, eraser.prefix(2).read)


@pytest.mark.parametrize(("width", "method", "why"), [(24, {"max_rounds": 1}, "cap"), (3, {}, "no rank left")])
def test_inlp_says_when_it_gave_up(width, method, why):
    erasure = fit(*blobs(2, width=width), **method)[1].erasure
    assert (erasure.stopped, erasure.complete) == (why, False)


def test_inlp_stalls_when_a_probe_finds_nothing_new():
    x, y = blobs(3, classes=2)
    options = {"loss": "hinge", "penalty": "l1", "alpha": 1000.0}  # every weight is pushed to zero
    _, record = fit(x, y, probe="sklearn.linear_model.SGDClassifier", probe_options=options, rounds=9)
    assert (record.erasure.stopped, len(record.rounds), record.rounds[0].directions) == ("stall", 1, 0)


@pytest.mark.parametrize("method", METHODS)
def test_a_label_seen_once_or_only_in_dev_is_no_crash(method):
    x, y = blobs(4)
    train, dev = y.clone(), y.clone()
    train[0], dev[0] = 4, 5
    rows = (Rows.of(x, labels, Classes.numbered(6)) for labels in (train, dev))
    eraser, record = fit_with(fitter_of(Method(**METHODS[method])), *rows, 0)
    assert eraser.rank >= 3
    assert eraser(x).isfinite().all()
    assert not record.rounds or record.rounds[0].accuracy > 0.8


@pytest.mark.parametrize("probe", ["sklearn.svm.SVC", "sklearn.tree.DecisionTreeClassifier", "os.system", "smv"])
def test_a_probe_that_is_not_linear_is_refused(probe):
    with pytest.raises(AmnesicError, match="LinearSVC"):
        fit(*blobs(0, rows=100), probe=probe)


@pytest.mark.parametrize("method", ["inlp", "mean", "leace"])
@pytest.mark.parametrize("keep_mean", [False, True])
def test_controls_share_the_erasers_rank_and_its_treatment_of_the_mean(method, keep_mean):
    x, y = blobs(5, width=40)
    eraser, record = fit(x, y, method=method, keep_mean=keep_mean)
    x, covariance = x.double(), Rows.of(x, y).moments.covariance

    def removed(by):
        return float((x - by(x)).var(0).sum() / x.var(0).sum())

    matched = controls.matched(eraser, covariance, 0)
    assert removed(matched) == pytest.approx(removed(eraser), rel=1e-3)
    assert removed(eraser) == pytest.approx(record.erasure.variance_removed)
    for each in (eraser, matched, controls.rand(eraser, 0), controls.dropout(eraser, 0)):
        assert torch.linalg.matrix_rank(each.read @ each.write) == eraser.rank
        assert torch.allclose(each(x).mean(0), x.mean(0)) == (keep_mean or method == "leace")
    assert not torch.allclose(controls.rand(eraser, 0)(x), controls.rand(eraser, 1)(x))
    assert (controls.dropout(eraser, 0)(x).std(0) < 1e-9).sum() == eraser.rank


@pytest.mark.parametrize("method", ["mean", "leace"])
def test_the_complement_keeps_exactly_what_is_erased(method):
    x, y = blobs(6)
    eraser, _ = fit(x, y, method=method)
    x = x.double()
    torch.testing.assert_close(eraser.complement()(x) - eraser.centre, x - eraser(x))


def test_mixed_precision_does_not_reach_an_eraser():
    x, y = blobs(7)
    eraser, _ = fit(x, y, method="leace")
    with torch.autocast("cpu", torch.bfloat16):
        inside = eraser(x)
    assert torch.equal(inside, eraser(x))


def test_a_file_that_is_no_eraser_is_refused(tmp_path):
    (tmp_path / "x.safetensors").write_bytes(b"not one")
    for name in ("x.safetensors", "absent"):
        with pytest.raises(AmnesicError, match=r"eraser\.safetensors"):
            Eraser.load(tmp_path / name)
