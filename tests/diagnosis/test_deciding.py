"""Calibration, thresholds and conformal sets, in worlds whose true chances are known."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from rung.core.records import Head
from rung.diagnosis.calibration import calibrate
from rung.diagnosis.conformal import fit_conformal
from rung.diagnosis.decisions import fit_decision, fit_score_threshold
from rung.diagnosis.ladder import Measured
from rung.diagnosis.requirements import parse_requirements
from rung.diagnosis.thresholds import tune_thresholds
from rung.metrics import Decision, apply_calibration, chosen, covering, find_metric
from rung.tasks.sound.trigger.answers import Alarms

pytestmark = pytest.mark.filterwarnings("error")

BINARY = [Head("y", "binary", ("no", "yes"))]
FIVE = [Head("y", "multiclass", tuple("abcde"))]
NUMBER = [Head("y", "regression")]


def world(seed, count, heads=BINARY, prior=0.0, sharpen=1.0, tilt=0.0):
    """With no ``sharpen`` or ``tilt``, the predictions are the true chances."""
    rng, classes = np.random.default_rng(seed), len(heads[0].classes)
    if not classes:
        values = rng.uniform(1, 10, (count, 1))
        return Measured("dev", values + values * rng.standard_t(4, values.shape), values)
    second = np.eye(classes)[1]
    logits = 1.5 * rng.normal(size=(count, classes)) + prior * second
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    stated = softmax(sharpen * logits + tilt * second, axis=1)
    return Measured("dev", labels[:, None].astype(float), stated)


def tuned(dev, *required, metric="auc", given=False, heads=BINARY):
    requirements = parse_requirements(required)
    return tune_thresholds(
        Decision(), heads, dev, metric, requirements, metric_was_given=given, seed=0
    )


def score(name, on, found, heads=BINARY):
    metric = find_metric(name, heads, found.decision.thresholds)
    return metric.score(on.truth, on.predictions, on.weights)


@pytest.mark.parametrize("heads", [BINARY, FIVE])
@pytest.mark.parametrize("sharpen", [0.4, 2.5])
def test_a_planted_temperature_is_found_and_undone(heads, sharpen):
    found = calibrate(heads, world(0, 4000, heads, sharpen=sharpen))
    (head,), (finding,) = found.heads, found.findings
    assert (head.temperature, head.shift) == pytest.approx((sharpen, 0), rel=0.08)
    assert head.after.error < 0.025 < 0.05 < head.before.error
    assert (finding.kind, finding.severity) == ("miscalibration", "note")


def test_shifted_odds_are_mended_as_by_logistic_regression_and_no_choice_changes():
    dev = world(0, 4000, prior=-3, tilt=2.5)
    found = calibrate(BINARY, dev, class_weighted=True)
    logit = np.diff(np.log(dev.predictions))
    oracle = LogisticRegression(tol=1e-8).fit(logit, dev.truth[:, 0], np.full(len(logit), 1e9))
    shipped = apply_calibration(found.decision, BINARY, dev.predictions)
    np.testing.assert_allclose(shipped, oracle.predict_proba(logit), atol=2e-3)
    assert np.array_equal(
        chosen(found.decision, BINARY, shipped), chosen(Decision(), BINARY, dev.predictions)
    )
    assert "Class weights" in found.findings[0].message


def test_a_rare_class_that_is_off_by_a_factor_is_found():
    found = calibrate(BINARY, world(0, 8000, prior=-6.5, tilt=1), applied=False)
    assert found.heads[0].before.error < 0.05
    assert found.findings[0].severity == "warning"


@pytest.mark.parametrize("heads", [BINARY, FIVE])
@pytest.mark.parametrize("count", [40, 300])
def test_a_calibrated_model_is_left_alone(heads, count):
    found = [calibrate(heads, world(seed, count, heads)) for seed in range(150)]
    assert sum(bool(one.findings) for one in found) <= 1
    assert sum(one.heads[0].after is not None for one in found) <= 3
    assert np.median([one.heads[0].before.error for one in found]) < 0.01


def test_copies_within_a_group_raise_no_alarm():
    alarms = 0
    for seed in range(40):
        one, groups = world(seed, 100), np.arange(100).repeat(20)
        found = calibrate(
            BINARY, Measured("dev", one.truth[groups], one.predictions[groups], None, groups)
        )
        alarms += bool(found.findings) + (found.heads[0].after is not None)
    assert alarms <= 1


def test_a_requirement_tends_to_hold_on_new_data_and_costs_little_more():
    new = world(999, 50_000, prior=-2)
    found = [tuned(world(seed, 1500, prior=-2), "recall>=0.9") for seed in range(60)]
    recalls = np.array([score("recall", new, one) for one in found])
    assert np.mean(recalls >= 0.9) >= 0.88
    assert recalls.mean() < 0.935


def test_a_requirement_that_holds_already_moves_nothing():
    found = tuned(world(0, 2000), "recall>=0.5", "latency_ms<3", "auc>0.6")
    assert (found.decision.thresholds, found.message) == ((0.5,), "")


def test_a_given_metric_is_optimised_as_by_brute_force():
    dev = world(0, 3000, prior=-4)
    dev = replace(dev, weights=np.random.default_rng(0).uniform(0.5, 2, 3000))
    best = max(
        f1_score(dev.truth, dev.predictions[:, 1] > cut, sample_weight=dev.weights)
        for cut in np.arange(0.1, 0.6, 0.01)
    )
    assert score("f1", dev, tuned(dev, metric="f1", given=True)) >= best - 0.002
    assert tuned(dev, metric="f1").message == ""


def test_noise_seldom_moves_the_threshold():
    found = [tuned(world(seed, 300), metric="accuracy", given=True) for seed in range(60)]
    assert sum(bool(one.message) for one in found) <= 9


def test_a_one_sided_metric_is_optimised_only_against_a_requirement():
    dev = world(0, 4000)
    assert tuned(dev, metric="recall", given=True).message == ""
    assert score("recall", dev, tuned(dev, "recall>=0.9", metric="recall", given=True)) < 0.92
    assert 0.7 < score("precision", dev, tuned(dev, "precision>=0.7", metric="recall")) < 0.725


def test_clashing_requirements_give_the_nearest_that_can_be_had():
    dev = world(0, 400)
    labels, chances = dev.truth[:, 0], dev.predictions[:, 1]
    fine = [cut for cut in chances if (chances[labels == 1] >= cut).mean() >= 0.95]
    found = tuned(dev, "recall>=0.95", "precision>=0.95")
    expected = max(labels[chances >= cut].mean() for cut in fine)
    assert found.nearest["precision>=0.95"] == pytest.approx(expected)


def test_a_named_head_gets_its_own_threshold_and_a_mean_a_shared_one():
    heads = [replace(BINARY[0], name=name) for name in "abc"]
    parts = [world(seed, 2000, prior=-2) for seed in range(3)]
    dev = Measured(
        "dev", *(np.hstack([getattr(p, k) for p in parts]) for k in ("truth", "predictions"))
    )
    found = tuned(dev, "recall>=0.8", "b.recall>=0.95", heads=heads)
    a, b, c = found.decision.thresholds
    assert b < a == c < 0.5
    assert score("recall", dev, found, heads) >= 0.8
    assert score("b.recall", dev, found, heads) >= 0.95


def held(decision, heads, on, coverage):
    (found,) = covering(decision, heads, on.predictions, coverage)
    if heads is NUMBER:
        return (found[:, 0] <= on.truth[:, 0]) & (on.truth[:, 0] <= found[:, 1])
    assert found.any(axis=1).all()
    return found[np.arange(len(found)), on.truth[:, 0].astype(int)]


@pytest.mark.parametrize("heads", [BINARY, FIVE, NUMBER], ids=["two", "five", "number"])
@pytest.mark.parametrize(("count", "repeats"), [(19, 600), (1000, 40)])
def test_conformal_coverage_is_as_asked_even_for_a_miscalibrated_model(heads, count, repeats):
    new = world(9999, 5000, heads, sharpen=3)
    decisions = [
        fit_conformal(Decision(), heads, world(seed, count, heads, sharpen=3), seed)
        for seed in range(repeats)
    ]
    covered = np.mean([held(decision, heads, new, 0.9).mean() for decision in decisions])
    assert covered == pytest.approx(0.903, abs=0.014)


def test_intervals_widen_where_the_misses_do():
    new = world(1, 20_000, NUMBER)
    covered = held(fit_conformal(Decision(), NUMBER, world(0, 5000, NUMBER), 0), NUMBER, new, 0.9)
    for part in (new.predictions[:, 0] < 4, new.predictions[:, 0] > 7):
        assert covered[part].mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("count", [0, 1, 3, 60])
@pytest.mark.parametrize("labels", ["missing", "one class", "unknown", "perfect"])
def test_odd_dev_sets_give_plain_json(count, labels):
    predictions = np.eye(2)[np.arange(count) % 2]
    fill = {"missing": np.nan, "one class": 0, "unknown": 2, "perfect": predictions[:, 1:]}[labels]
    dev = Measured("dev", np.zeros((count, 1)) + fill, predictions)
    required = parse_requirements(["recall>=0.9", "fpr<0.1"])
    found = fit_decision(BINARY, dev, "f1", required, metric_was_given=True)
    json.dumps(asdict(found), allow_nan=False)
    assert 0 < found.decision.thresholds[0] < 1


@pytest.mark.parametrize("heads", [BINARY, FIVE])
@pytest.mark.parametrize("count", [60, 600])
def test_a_dev_set_with_no_error_leaves_the_doubt_of_the_rule_of_succession(heads, count):
    classes = len(heads[0].classes)
    labels = np.arange(count) % classes
    stated = softmax(2.0 * np.eye(classes)[labels], axis=1)
    decision = calibrate(heads, Measured("dev", labels[:, None].astype(float), stated)).decision
    doubt = 1 - apply_calibration(decision, heads, stated).max(axis=1)
    assert doubt == pytest.approx(1 / (count + 2), rel=0.1)


@pytest.mark.parametrize(("false_score", "recall"), [(0.3, 1), (0.9, 0)])
def test_a_cap_on_false_alarms_that_silences_the_model_is_a_problem(false_score, recall):
    truth = np.array([{"times": [10], "seconds": 60}])
    heard = np.array([{"times": [10.1, 40], "scores": [0.6, false_score]}])
    cap, alarms = parse_requirements(["false_alarms_per_hour<=1"]), Alarms("up")
    decided = fit_score_threshold(alarms, Measured("dev", truth, heard), cap)
    metrics = alarms.decided(decided.decision).metrics()
    scores = {name: one.score(truth, heard) for name, one in metrics.items()}
    assert (scores["false_alarms_per_hour"], scores["recall"]) == (0, recall)
    found = [(one.kind, one.severity) for one in decided.findings]
    assert found == [("constraint", "problem")] * (recall == 0)
