"""The torch probes against scikit-learn's, and the audit against cases whose truth is known."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.svm import LinearSVC

from lightning_amnesic import Eraser
from lightning_amnesic.edits import audit
from lightning_amnesic.edits.closed_form import leace
from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.edits.moments import MomentSums
from lightning_amnesic.edits.probes.linear import RidgeTrainer, SvmTrainer, discriminant, logistic
from lightning_amnesic.edits.probes.problems import problem_of
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.runtime.ranks import CPU, Ranks
from lightning_amnesic.stats.thresholds import LEAST_ENCODED
from tests.support import blobs


@pytest.mark.parametrize("removed", [0, 5])
@pytest.mark.parametrize("kind", [RidgeTrainer, SvmTrainer])
def test_a_probe_in_a_nullspace_is_scikit_learns_on_projected_vectors(kind, removed):
    x, y = blobs(0, spread=0.8)
    rows, basis = Rows.of(x, y), torch.linalg.qr(blobs(1)[0][:removed].double().T).Q
    probes = kind(rows)
    probes.remove(basis)
    ours, penalty = probes.fit(), probes.ridge * len(x)
    svm = LinearSVC(C=1 / (2 * penalty), tol=1e-9, intercept_scaling=1000, max_iter=10000)
    projected = x.double() - x.double() @ basis @ basis.T
    theirs = (RidgeClassifier(penalty) if kind is RidgeTrainer else svm).fit(projected, y).decision_function(projected)
    assert ours.converged
    assert np.linalg.norm(ours.scores(x).numpy() - theirs) < 0.03 * np.linalg.norm(theirs)


def test_the_logistic_probe_reaches_scikit_learns_loss():
    x, y = blobs(2, rows=8000, spread=0.8)
    theirs = log_loss(y, LogisticRegression(C=1e4, max_iter=2000).fit(x.double(), y).predict_proba(x.double()))
    assert log_loss(y, logistic(Rows.of(x, y)).scores(x).softmax(1)) == pytest.approx(theirs, rel=0.002)


@pytest.mark.parametrize("size", [0.01, 1, 100])
@pytest.mark.parametrize("seed", range(3))
def test_a_probe_of_one_repeated_vector_knows_only_how_common_each_class_is(seed, size):
    x, y = blobs(seed, rows=701, classes=2)
    rows, others = Rows.of(size * x[:1].repeat(len(x), 1), y), x[1:]
    shares = np.broadcast_to(np.bincount(y) / len(y), (len(others), 2))
    assert logistic(rows).scores(others).softmax(1).numpy() == pytest.approx(shares, abs=1e-4)
    assert SvmTrainer(rows).fit().scores(others).numpy() == pytest.approx(2 * shares - 1, abs=1e-4)


def test_the_discriminant_from_rough_moments_is_scikit_learns():
    x, y = blobs(3, spread=0.8)
    y[y == 3] = 0
    sums = MomentSums(24, Classes.numbered(4), CPU, rough=True)
    for rows in torch.arange(len(x)).split(500):
        sums.add(x[rows], y[rows])
    ours = discriminant(sums.over(Ranks())).scores(x).argmax(1)
    assert (ours.numpy() == LinearDiscriminantAnalysis().fit(x, y).predict(x)).mean() > 0.995


def audited(x, y, eraser=None):
    train = Rows.of(x[:-2000], y[:-2000])
    probes = audit.LinearProbes(eraser or leace(train.moments), train)
    return audit.audit_with(probes, audit.AuditRows(Rows.of(x[-2000:], y[-2000:]).gathered(), torch.arange(2000) // 10))


def test_the_audit_passes_a_full_erasure_and_flags_a_partial_one():
    x, y = blobs(4, rows=8000)
    assert audited(x, y).passed
    partial = audited(x, y, leace(Rows.of(x, y).moments).prefix(2))
    assert not partial.passed
    assert partial.linear.after.accuracy > 0.35


def test_the_audit_sees_what_accuracy_hides():
    x, y = blobs(5, rows=20000, classes=16, spread=0.5)
    report = audited(x, (y == 0).long(), Eraser.orthogonal(torch.zeros(24, 0)))
    assert report.linear.after.accuracy < report.linear.constant.accuracy + 0.01
    assert report.linear.after.balanced_accuracy > 0.6
    assert not report.passed


def test_the_fresh_probe_catches_a_closed_form_eraser_that_does_not_generalise():
    x, y = blobs(6, rows=8000)
    x[-2000:, 0] += 3 * y[-2000:]
    report = audited(x, y)
    assert report.linear.after.loss == pytest.approx(report.linear.constant.loss, abs=1e-3)
    assert not report.passed


def test_random_labels_are_not_encoded():
    assert audited(blobs(7, rows=8000)[0], blobs(8, rows=8000)[1]).encoded < LEAST_ENCODED


def test_the_mlp_reads_what_no_linear_eraser_removes():
    x = blobs(9, rows=5000, width=4, spread=0)[0] - 3
    y = (x[:, 0] * x[:, 1] > 0).long()
    train, heldout = Rows.of(x[:4000], y[:4000]), Rows.of(x[4000:], y[4000:])
    check = audit.mlp_check(problem_of(train.concept), leace(train.moments), train.gathered(), heldout.gathered(), 0)
    assert check.after.accuracy > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_a_held_value_that_the_probe_never_saw_gets_the_mean_of_the_others_scores(seed):
    random = torch.Generator().manual_seed(seed)
    held = torch.randint(3, (160,), generator=random)
    y = (torch.rand(160, generator=random) < torch.tensor([0.6, 0.8, 0.95])[held]).long()
    rows = Rows.of(torch.cat([torch.randn(160, 5, generator=random), torch.eye(4)[held]], 1), y)
    probes = audit.LinearProbes(Eraser.orthogonal(torch.zeros(5, 0)), rows)
    prediction = probes.before(torch.cat([torch.zeros(4, 5), torch.eye(4)], 1))
    for scores in (prediction.constant, prediction.constant + prediction.added):
        log_odds = scores[:, 1] - scores[:, 0]
        assert log_odds[3].item() == pytest.approx(log_odds[:3].mean().item(), abs=1e-3)
