"""Held erasure, against scikit-learn's regression and the formula written out."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from lightning_amnesic import AmnesicError, audit, fit_eraser
from lightning_amnesic.edits import controls
from lightning_amnesic.edits.closed_form import leace
from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.edits.eraser import orthonormal
from lightning_amnesic.edits.regression import FOLDS, Covariates, Regression, held_erasers
from lightning_amnesic.edits.rows import Rows
from tests.support import blobs


def tied(seed, classes=3, rows=3000):
    """Vectors, a property, a class that goes with it, and a number that does too."""
    x, y = blobs(seed, rows=rows, classes=classes)
    random = np.random.default_rng(seed)
    other = np.where(random.random(rows) < 0.7, y % 2, random.integers(2, size=rows))
    number = y.numpy() + random.normal(size=rows)
    return x.numpy() + np.c_[other, number] @ random.normal(size=(2, 24)), y.numpy(), other, number


@given(st.integers(0, 1000), st.integers(2, 5))
def test_it_removes_the_propertys_coefficients_and_keeps_the_held_ones(seed, classes):
    x, y, other, number = tied(seed, classes, rows=600)
    design, eraser = np.c_[np.eye(classes)[y][:, 1:], other, number], fit_eraser(x, y, hold={"a": other, "b": number})
    before, after = (LinearRegression().fit(design, each).coef_ for each in (x, eraser(x)))
    assert after == pytest.approx(np.c_[np.zeros((24, classes - 1)), before[:, -2:]], abs=1e-4)
    variances, axes = np.linalg.eigh(np.cov(x.T))
    whiten = (axes / variances**0.5).T
    read = (np.linalg.pinv(whiten @ before) @ whiten)[:-2]
    assert eraser(x) == pytest.approx(x - (x - x.mean(0)) @ read.T @ before[:, :-2].T, abs=1e-3)
    assert (eraser.rank, eraser.is_projection) == (classes - 1, True)


def test_with_nothing_held_it_is_leace():
    x, y = blobs(0)
    rows = Rows.of(x, y, chunk=700)
    directions = Regression.of(rows, Covariates(), torch.arange(len(y)) % FOLDS).directions
    torch.testing.assert_close(held_erasers(rows.moments, [directions])[0](x), leace(rows.moments)(x))


def test_refits_scatter_as_fits_on_fresh_samples_do():
    random, fits, scatters = torch.Generator().manual_seed(0), [], []
    for _ in range(60):
        other = torch.randint(2, (400,), generator=random)
        y = other ^ (torch.rand(400, generator=random) < 0.15)
        rows = Rows.of(torch.randn(400, 5, generator=random) + y[:, None], y)
        regression = Regression.of(rows, Covariates([Classes.numbered(2)], [other]), torch.arange(400) % FOLDS)
        fits.append(regression.directions.own)
        scatters.append(torch.stack(regression.refits()).var(0).mean())
    assert float(np.mean(scatters)) == pytest.approx(float(torch.stack(fits).var(0).mean()), rel=0.2)


def test_its_audit_holds_the_same_things():
    x, y, other, _ = tied(1, classes=2, rows=8000)
    eraser, fresh = fit_eraser(x[:4000], y[:4000], hold=other[:4000]), (x[4000:], y[4000:])
    assert audit(eraser, *fresh, hold=other[4000:]).passed
    assert not audit(eraser, *fresh).passed
    assert not audit(eraser.prefix(0), *fresh, hold=other[4000:]).passed


def test_its_controls_leave_the_held_directions_alone():
    x, y = blobs(2)
    eraser, spared = leace(Rows.of(x, y).moments), orthonormal(x[:2].double().T)
    control = controls.sparing(controls.rand(eraser, 0), spared)
    torch.testing.assert_close(control(x + spared[:, 0]) - control(x.double()), spared[:, 0].expand_as(x))
    assert (controls.rotated(eraser.write, 0, spared) @ spared).abs().max() < 1e-9


def test_what_cannot_be_held_is_refused():
    x, y, other, _ = tied(3)
    with pytest.raises(AmnesicError, match="cannot be separated"):
        fit_eraser(x, y, hold=2 - y)
    with pytest.raises(AmnesicError, match="Only LEACE"):
        fit_eraser(x, y, "mean", hold=other)
