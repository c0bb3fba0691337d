import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from lightning_amnesic.edits import controls
from lightning_amnesic.edits.closed_form import leace
from lightning_amnesic.edits.concepts import Classes, Number
from lightning_amnesic.edits.projection import Shift
from lightning_amnesic.edits.regression import Covariates, Regression
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.edits.swap import MOST_SWAPS, presence, swaps
from lightning_amnesic.models.hooks import Context
from tests.support import blobs


def tables_of(rows, seed=0):
    regression = Regression.of(rows, Covariates(), torch.zeros(len(rows.labels), dtype=torch.long))
    return swaps(rows.moments.priors if rows.concept.names else None, regression.directions.own, seed)


def shifted(table, concept, vectors, labels):
    return Shift(table, concept)(vectors, Context(torch.ones(len(labels), dtype=torch.bool), labels))


def landings(vectors, labels, concept):
    """For each table, the class on whose mean each class's mean lands."""
    classes = int(labels.max()) + 1
    means = torch.stack([vectors[labels == each].mean(0) for each in range(classes)])
    tables, exhaustive = tables_of(Rows.of(vectors, labels, concept))
    distances = [
        (shifted(table, concept, means, torch.arange(classes))[:, None] - means).norm(dim=2) for table in tables
    ]
    assert all(each.amin(1).max() < 1e-4 for each in distances)
    return torch.stack([each.argmin(1) for each in distances]).T.tolist(), exhaustive


@pytest.mark.parametrize("classes", [2, 3, 5, 20])
def test_each_class_is_moved_to_every_other_once(classes):
    found, exhaustive = landings(*blobs(0, classes=classes), Classes.numbered(classes))
    assert exhaustive == (classes < 20)
    for own, visited in enumerate(found):
        assert len(set(visited) - {own}) == len(visited) == min(classes - 1, MOST_SWAPS)


def test_a_rare_class_is_no_destination_and_an_unseen_one_stays_put():
    vectors, _ = blobs(0)
    labels = torch.tensor([0] * 900 + [1] * 10 + [2] * 2090)
    assert landings(vectors, labels, Classes.numbered(4)) == ([[2], [0], [0]], True)
    assert landings(vectors[890:], labels[890:] // 2, Classes.numbered(2)) == ([[1], [0]], True)
    (table,), _ = tables_of(Rows.of(vectors, labels, Classes.numbered(4)))
    assert torch.equal(shifted(table, Classes.numbered(4), vectors[:2], torch.tensor([3, -1])), vectors[:2])


def test_a_number_is_mirrored_about_its_mean():
    vectors, _ = blobs(0)
    values = 3 * vectors[:, 0].double() + 5
    concept, probe = Number.of(values.tolist()), LinearRegression().fit(vectors, values)
    (table,), _ = tables_of(Rows.of(vectors, values, concept))
    mirrored = probe.predict(shifted(table, concept, vectors, values))
    assert mirrored == pytest.approx((2 * values.mean() - values).numpy(), abs=1e-2)


@given(st.integers(0, 1000), st.integers(2, 5), st.floats(-1, 2))
def test_presence_is_the_share_of_the_class_differences_that_other_vectors_keep(seed, classes, share):
    vectors, labels = blobs(seed, rows=600, classes=classes)
    rows = Rows.of(vectors, labels)
    offsets = Regression.of(rows, Covariates(), torch.zeros_like(labels)).directions.own
    means = torch.stack([vectors[labels == each].mean(0) for each in range(classes)])
    others = vectors + (share - 1) * means[labels] + 7
    assert presence(rows.moments.concept, offsets, others, labels) == pytest.approx(share, abs=1e-3)


@given(st.integers(0, 1000), st.integers(2, 30))
def test_the_random_moves_are_as_long_as_the_real_ones_and_go_elsewhere(seed, classes):
    vectors, labels = blobs(seed, rows=600, classes=classes)
    rows = Rows.of(vectors, labels)
    table, eraser = tables_of(rows, seed)[0][0], leace(rows.moments)
    strays = 5 * vectors[:50].double().flip(1)
    real, random = (each(strays) - strays for each in (eraser, controls.matched_move(eraser, seed)))
    for ours, theirs in ((table, controls.rotated(table, seed)), (real, random)):
        torch.testing.assert_close(ours.norm(dim=1), theirs.norm(dim=1))
        assert torch.cosine_similarity(ours, theirs).mean().abs() < 0.8
