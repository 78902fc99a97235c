"""A stored decision against closed forms, and scores at a threshold against scikit-learn."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy.special import expit, softmax
from sklearn import metrics as reference

from rung.core.errors import RungError
from rung.core.records import Head
from rung.metrics import (
    Decision,
    Rule,
    apply_calibration,
    chosen,
    confusion_matrix,
    covering,
    metrics_for,
    scores,
)
from rung.metrics.decision import Conformal

pytestmark = pytest.mark.filterwarnings("error")

HEADS = [Head("a", "binary", (0, 1)), Head("b", "regression"), Head("c", "multiclass", (0, 1, 2))]
LOGITS = np.random.default_rng(0).normal(size=(300, 5))
PREDICTIONS = np.hstack(
    [expit(LOGITS[:, :1] * [-1, 1]), LOGITS[:, 1:2], softmax(LOGITS[:, 2:], axis=1)]
)


def test_the_neutral_decision_changes_nothing():
    assert np.array_equal(apply_calibration(Decision(), HEADS, PREDICTIONS), PREDICTIONS)
    expected = np.column_stack([LOGITS[:, 0] > 0, LOGITS[:, 1], LOGITS[:, 2:].argmax(axis=1)])
    assert np.array_equal(chosen(Decision(), HEADS, PREDICTIONS), expected)


def test_a_temperature_divides_the_logits_and_a_shift_moves_them():
    found = apply_calibration(Decision((Rule(2, -1), Rule(), Rule(0.5))), HEADS, PREDICTIONS)
    np.testing.assert_allclose(found[:, 1], expit(LOGITS[:, 0] / 2 - 1))
    np.testing.assert_allclose(found[:, 3:], softmax(2 * LOGITS[:, 2:], axis=1))
    assert np.isfinite(Rule(0.2).calibrated(np.eye(2, dtype=np.float32))).all()


def test_a_threshold_moves_the_scores_of_choices_alone():
    own, truth = PREDICTIONS[:, :2], (LOGITS[:, :1] + LOGITS[:, 1:2] > 0).astype(float)
    decision = Decision((Rule(threshold=0.3),))
    answers = chosen(decision, HEADS[:1], own)
    assert np.array_equal(answers[:, 0], own[:, 1] > 0.3)
    plain, moved = (scores(metrics_for(HEADS[:1], t), truth, own) for t in ((), (0.3,)))
    for name in ("accuracy", "balanced_accuracy", "precision", "recall", "f1"):
        expected = getattr(reference, f"{name}_score")(truth, answers)
        assert moved[name].low < moved[name].value == pytest.approx(expected) != plain[name].value
    assert moved["recall"] == scores(metrics_for(HEADS[:1]), truth, answers * [-1, 1])["recall"]
    assert all(moved[name] == plain[name] for name in ("auc", "average_precision", "log_loss"))
    matrix = confusion_matrix(truth[:, 0], own, threshold=0.3)
    assert np.array_equal(matrix, reference.confusion_matrix(truth, answers))


def test_a_decision_survives_json():
    decision = Decision((Rule(2, -1, 0.3, Conformal((0.5, 0.9), (0.1, 0.7))), Rule()))
    assert TypeAdapter(Decision).validate_json(json.dumps(asdict(decision))) == decision


@pytest.mark.parametrize(
    ("levels", "coverage", "words"),
    [((0.9,), 90, "give 0.9"), ((0.9,), 0.95, "0.9 at most"), ((), 0.5, "has none")],
)
def test_a_coverage_that_cannot_be_had_is_refused(levels, coverage, words):
    decision = Decision((Rule(conformal=Conformal(levels, levels)),))
    with pytest.raises(RungError, match=words):
        covering(decision, HEADS[:1], PREDICTIONS[:, :2], coverage)
