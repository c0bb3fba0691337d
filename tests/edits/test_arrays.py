"""`fit_eraser` and `audit` on plain arrays, against concept-erasure and scikit-learn."""

import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression

from lightning_amnesic import AmnesicError, Eraser, audit, fit_eraser
from tests.extensions.own_eraser import ClassMeans, class_means
from tests.support import blobs


def scored(seed, rows=6000, noise=1.0):
    x = blobs(seed, rows)[0].numpy()
    random = np.random.default_rng(seed)
    signal = x @ random.standard_normal(x.shape[1])
    return x, signal / signal.std() + noise * random.standard_normal(rows)


def heldout_accuracy(x, y):
    return LogisticRegression(max_iter=500).fit(x[:6000], y[:6000]).score(x[6000:], y[6000:])


@pytest.fixture(scope="module")
def named_classes():
    """Vectors, their labels as strings, and scikit-learn's accuracy on them."""
    x, y = (tensor.numpy() for tensor in blobs(0, rows=9000, width=64))
    names = np.array(list("abcd"))[y]
    return x, names, heldout_accuracy(x, names)


@pytest.mark.parametrize("method", ["leace", "mean", "inlp", class_means, ClassMeans])
def test_classes_are_erased_and_the_audit_agrees_with_scikit_learn(named_classes, method):
    x, names, before = named_classes
    eraser = fit_eraser(x[:6000], names[:6000], method)
    report = audit(eraser, x[6000:], names[6000:])
    assert report.linear.before.accuracy == pytest.approx(before, abs=0.03)
    assert (before > 0.9, heldout_accuracy(eraser(x), names) < 0.3, report.passed) == (True, True, True)
    assert not audit(eraser.prefix(1), x[6000:], names[6000:]).passed


def test_a_fitter_may_be_given_as_a_class_or_as_an_instance():
    x, y = blobs(0, rows=300)
    assert fit_eraser(x, y, ClassMeans()).to_bytes() == fit_eraser(x, y, ClassMeans).to_bytes()


@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1e-9, 1.0, 1e9]), offset=st.sampled_from([0.0, 1e6]))
def test_a_number_is_erased_as_concept_erasure_does_whatever_its_unit(seed, scale, offset):
    x, z = scored(seed, rows=300)
    eraser, vectors = fit_eraser(x, scale * (z + offset), numeric=True), torch.from_numpy(x).double()
    oracle = LeaceEraser.fit(vectors, torch.from_numpy(z), shrinkage=False, constrain_cov_trace=False, svd_tol=1e-9)
    assert eraser.rank == 1
    torch.testing.assert_close(eraser(vectors), oracle(vectors), atol=1e-4, rtol=0)


def test_a_number_is_audited_by_scikit_learns_explained_variance():
    x, z = scored(1, rows=12000)
    eraser, nothing = fit_eraser(x[:6000], z[:6000]), Eraser.orthogonal(torch.zeros(24, 0))
    report = audit(eraser, x[6000:], z[6000:])
    theirs = LinearRegression().fit(x[:6000], z[:6000]).score(x[6000:], z[6000:])
    assert report.linear.before.explained_variance == pytest.approx(theirs, abs=0.04)
    assert (report.linear.after.explained_variance < 0.01, report.passed) == (True, True)
    assert not audit(nothing, x[6000:], z[6000:]).passed
    assert audit(eraser, x[6000:], z[:6000]).encoded < 0.02


def test_rows_with_no_label_are_left_out():
    x, y = blobs(2, rows=500)
    whole = fit_eraser(x[100:], y[100:])
    for missing in (None, float("nan")):
        torch.testing.assert_close(fit_eraser(x, [missing] * 100 + y[100:].tolist())(x), whole(x))
    assert fit_eraser(x, np.array(["nan", "None", "cmn", "yue"])[y]).rank == 3  # Min Nan is a language


def test_groups_keep_a_probe_from_remembering_their_rows():
    random = np.random.default_rng(0)
    x, y, groups = (np.repeat(v, 20, 0) for v in (random.standard_normal((60, 80)), np.arange(60) % 2, np.arange(60)))
    nothing = Eraser.orthogonal(torch.zeros(80, 0))
    assert audit(nothing, x, y).encoded < 0.3  # equal rows stay together unasked
    x += 0.01 * random.standard_normal(x.shape)
    assert audit(nothing, x, y).encoded > 0.8
    assert audit(nothing, x, y, groups=groups).encoded < 0.3


X, Y = blobs(3, rows=100)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: fit_eraser(X[0], Y), "a row for each token"),
        (lambda: fit_eraser(X, Y[:5]), "one for each row"),
        (lambda: fit_eraser(X / 0, Y), "NaN or infinity"),
        (lambda: fit_eraser(X, Y * 0), "two different"),
        (lambda: fit_eraser(X, Y.float()), "numeric=True"),
        (lambda: fit_eraser(X, range(100)), "numeric=True"),
        (lambda: fit_eraser(X, ["a", "b"] * 50, numeric=True), "Give numbers"),
        (lambda: fit_eraser(X, X[:, 0], "inlp"), "leace"),
        (lambda: fit_eraser(X, Y, "laece"), "Did you mean 'leace'"),
        (lambda: fit_eraser(X, Y, round=2), "Did you mean 'rounds'"),
        (lambda: audit(X, Y, Y), "Give an Eraser"),
        (lambda: audit(fit_eraser(X, Y), X[:, :5], Y), "24 wide"),
        (lambda: audit(fit_eraser(X, Y), X[:20], Y[:20]), "Give more"),
    ],
)
def test_bad_arrays_get_the_remedy(call, remedy):
    with pytest.raises(AmnesicError, match=remedy):
        call()
