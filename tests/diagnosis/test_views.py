"""The thinned curves lie on scikit-learn's."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference

from rung.core.records import Head
from rung.diagnosis.ladder import Measured
from rung.diagnosis.views import views

pytestmark = pytest.mark.filterwarnings("error")

BINARY, NUMBER = [Head("y", "binary", (0, 1))], [Head("y", "regression")]


def test_thinned_curves_keep_their_area_and_the_operating_point():
    rng = np.random.default_rng(0)
    labels, weights = rng.random(5000) < 0.2, rng.uniform(0.5, 2, 5000)
    chances = expit(rng.normal(size=5000) + 2 * labels).round(3)
    on = Measured("dev", labels[:, None] * 1.0, np.column_stack([1 - chances, chances]), weights)
    (found,) = views(BINARY, on, [0.7]).tradeoffs
    area = reference.roc_auc_score(labels, chances, sample_weight=weights)
    assert len(found.fpr) <= 121
    assert (found.auc, np.trapezoid(found.recall, found.fpr)) == pytest.approx([area] * 2, abs=1e-3)
    precision, recall, _ = reference.precision_recall_curve(labels, chances, sample_weight=weights)
    for own, other in zip(found.precision[1:], found.recall[1:], strict=True):
        assert np.hypot(precision - own, recall - other).min() < 1e-4
    expected = reference.precision_recall_fscore_support(
        labels, chances > 0.7, sample_weight=weights, average="binary"
    )
    assert (found.operating.precision, found.operating.recall) == pytest.approx(expected[:2])


def test_of_many_classes_the_hardest_come_first():
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=2000)
    logits = rng.normal(size=(2000, 10)) + 3 * np.eye(10)[labels] * (labels != 7)[:, None]
    on = Measured("dev", labels[:, None] * 1.0, softmax(logits, axis=1))
    found = views([Head("y", "multiclass", tuple(range(10)))], on).tradeoffs
    assert (len(found), found[0].positive) == (6, "7")


def test_residuals_keep_the_worst_miss_without_stretching_the_histogram():
    truth = np.random.default_rng(0).normal(size=(5000, 1))
    truth[:2] = [[1000], [np.nan]]
    (found,) = views(NUMBER, Measured("dev", truth, np.zeros((5000, 1)))).residuals
    assert (max(found.residuals), found.examples) == (1000, 4999)
    assert len(found.residuals) <= 600
    assert found.edges[-1] < 4
    assert sum(found.shares) + found.beyond == pytest.approx(1)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_constant_and_empty_sets_give_plain_json(count):
    on = Measured("dev", np.ones((count, 2)), np.full((count, 3), 0.5))
    found = views(BINARY + NUMBER, on)
    json.dumps(asdict(found), allow_nan=False)
    assert (len(found.tradeoffs), len(found.residuals)) == (0, min(count, 1))
