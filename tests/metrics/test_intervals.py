"""Intervals against closed forms and a plain bootstrap, and their coverage in simulation."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.diagnosis.worlds import worlds
from rung.core.records import Estimate, Head
from rung.metrics import (
    Sums,
    difference,
    estimate,
    find_metric,
    metrics_for,
    paired_difference,
    scores,
    summed,
)
from rung.metrics.ranking import Ranking
from rung.metrics.sample import MAX_BLOCKS
from rung.metrics.translation import translation_metrics

pytestmark = pytest.mark.filterwarnings("error")

BINARY = [Head("y", "binary", (0, 1))]
THREE = [Head("y", "multiclass", (0, 1, 2))]
NUMBER = [Head("y", "regression")]
ACCURACY = find_metric("accuracy", BINARY)


def simulate(heads, rng, groups, size=1):
    """Each group has its own difficulty, so its errors go together."""
    group = np.arange(groups).repeat(size)
    effect = rng.normal(size=groups)[group, None]
    if heads is NUMBER:
        truth = rng.uniform(5, 10, (len(group), 1))
        return truth, truth + effect + rng.normal(size=truth.shape), group
    classes = len(heads[0].classes)
    labels = rng.integers(classes, size=len(group))
    odds = np.exp(rng.normal(size=(len(group), classes)) + (1.5 + effect) * np.eye(classes)[labels])
    return labels[:, None].astype(float), odds / odds.sum(axis=1, keepdims=True), group


def right_and_wrong(right, count):
    return np.ones((count, 1)), np.eye(2)[(np.arange(count) < right).astype(int)]


def width(found):
    return found.high - found.low


@pytest.mark.parametrize(("right", "count"), [(0, 10), (1, 1), (7, 20), (50, 50), (990, 1000)])
@pytest.mark.parametrize("name", ["accuracy", "recall"])
def test_a_proportion_gets_wilsons_interval(name, right, count):
    found = estimate(find_metric(name, BINARY), *right_and_wrong(right, count))
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize("heads", [BINARY, NUMBER])
def test_copies_within_a_group_and_the_scale_of_weights_add_no_certainty(heads):
    truth, predictions, groups = simulate(heads, np.random.default_rng(0), 400)
    once = scores(metrics_for(heads), truth, predictions)
    copies = scores(
        metrics_for(heads),
        truth.repeat(10, axis=0),
        predictions.repeat(10, axis=0),
        np.full(4000, 7.0),
        groups.repeat(10),
    )
    for name, found in copies.items():
        assert width(found) == pytest.approx(width(once[name]), rel=0.02)


def test_a_mask_gives_the_interval_of_the_slice():
    truth, predictions, groups = simulate(BINARY, np.random.default_rng(0), 100, 4)
    mask, metrics = groups >= 60, metrics_for(BINARY)
    sliced = scores(metrics, truth[mask], predictions[mask], None, groups[mask])
    for name, found in scores(metrics, truth, predictions, mask, groups).items():
        assert astuple(found) == pytest.approx(astuple(sliced[name]))


def test_a_perfect_score_is_only_as_certain_as_the_rarer_class():
    labels = (np.arange(1000) < 5).astype(int)
    found = scores(metrics_for(BINARY), labels[:, None], np.eye(2)[labels])
    low = stats.binomtest(5, 5).proportion_ci(method="wilson").low
    for name in ("recall", "f1", "auc", "average_precision", "balanced_accuracy"):
        assert astuple(found[name]) == pytest.approx((1, low, 1))


@pytest.mark.parametrize("heads", [BINARY, THREE, NUMBER])
@pytest.mark.parametrize(("groups", "size"), [(1, 1), (2, 1), (5, 1), (1, 20), (2, 10)])
def test_tiny_samples_give_ordered_intervals(heads, groups, size):
    for seed in range(5):
        truth, predictions, group = simulate(heads, np.random.default_rng(seed), groups, size)
        for found in scores(metrics_for(heads), truth, predictions, None, group).values():
            assert -np.inf < found.low <= found.value <= found.high < np.inf


def test_influence_is_the_derivative_by_an_examples_weight():
    rng = np.random.default_rng(0)
    ranking = Ranking.of(rng.random(40) < 0.4, rng.integers(12, size=40) / 12)
    weights = rng.uniform(0.5, 2, 40)
    slopes = [
        (ranking.tables(weights + step)[0] - ranking.tables(weights - step)[0]) / 2e-6
        for step in 1e-6 * np.eye(40)
    ]
    np.testing.assert_allclose(ranking.tables(weights)[1][ranking.cells], slopes, atol=1e-8)


@pytest.mark.parametrize(
    ("heads", "name"),
    [(THREE, "f1"), (THREE, "auc"), (BINARY, "average_precision"), (NUMBER, "r2")],
)
def test_fast_draws_agree_with_scoring_each_draw(heads, name):
    truth, predictions, groups = simulate(heads, np.random.default_rng(0), 150, 3)
    fast = find_metric(name, heads)
    found, expected = (
        estimate(metric, truth, predictions, None, groups)
        for metric in (fast, replace(fast, redraw=None))
    )
    assert width(found) == pytest.approx(width(expected), rel=0.03)


def test_blocks_keep_the_standard_error_of_a_summed_metric():
    mean = summed(
        "mean",
        lambda truth, predictions: Sums.of(np.column_stack([predictions, np.ones(len(truth))])),
        lambda totals: totals[..., 0] / totals[..., 1],
        perfect=0,
        higher_is_better=False,
    )
    values = np.sort(np.random.default_rng(0).exponential(size=20 * MAX_BLOCKS))
    found = estimate(mean, values, values)
    assert found.value == pytest.approx(values.mean())
    assert width(found) == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.1)
    assert found == estimate(mean, values, values) != estimate(mean, values, values, seed=1)


@pytest.mark.parametrize("heads", [BINARY, THREE, NUMBER], ids=["binary", "three", "number"])
@pytest.mark.parametrize(("groups", "size", "weighted"), [(150, 1, False), (50, 10, True)])
def test_intervals_cover_the_true_score(heads, groups, size, weighted):
    rng, metrics = np.random.default_rng(0), metrics_for(heads)
    population = simulate(heads, rng, 100_000)[:2]
    true = {name: metric.score(*population) for name, metric in metrics.items()}
    covered = []
    for seed in range(200):
        truth, predictions, group = simulate(heads, rng, groups, size)
        weights = rng.exponential(size=len(truth)) if weighted else None
        found = scores(metrics, truth, predictions, weights, group, seed)
        covered.append([found[name].low <= true[name] <= found[name].high for name in metrics])
    assert np.mean(covered, axis=0) == pytest.approx(0.94, abs=0.051)


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("miss", [0, 3])
def test_no_interval_has_zero_width(count, miss):
    values, labels = np.arange(1.0, count + 1)[:, None], np.arange(count) % 2
    texts = ["a b c d e"] * count
    for metrics, truth, predictions in [
        (metrics_for(NUMBER), values, values + miss),
        (metrics_for(BINARY), labels[:, None], np.eye(2)[(labels + miss) % 2]),
        (translation_metrics(), texts, [{"text": text[miss:]} for text in texts]),
    ]:
        for name, found in scores(metrics, truth, predictions).items():
            assert found.low < found.high, name
            gap = paired_difference(metrics[name], truth, predictions, predictions)
            assert gap.low < 0 < gap.high, name


@pytest.mark.parametrize(
    ("world", "name"),
    [("a rare class", "log_loss"), ("prices", "rmse"), ("detect", "map50"), ("detect", "map")],
)
def test_a_good_models_interval_covers_on_twenty_examples(world, name):
    (world,) = (one for one in worlds(0.8) if one.name == world)
    rng, metric = np.random.default_rng(0), world.metrics[name]
    truth, predictions = world.draw(rng, min(world.population // 2, 20_000))
    true, samples = metric.score(truth, predictions), np.arange(2000).reshape(100, 20)
    found = [estimate(metric, truth[rows], predictions[rows]) for rows in samples]
    assert np.mean([one.low <= true <= one.high for one in found]) >= 0.9


def test_an_interval_near_an_end_takes_poissons_bound():
    assert estimate(ACCURACY, *right_and_wrong(19, 20)).high == pytest.approx(1 + np.log(0.95) / 20)


def test_a_paired_difference_agrees_with_the_paired_t_test():
    truth, a, _ = simulate(NUMBER, np.random.default_rng(0), 500)
    b = truth + 0.98 * (a - truth)
    found = paired_difference(find_metric("mae", NUMBER), truth, a, b)
    expected = stats.ttest_rel(abs(a - truth)[:, 0], abs(b - truth)[:, 0]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, rel=0.02)


def test_a_few_disagreements_prove_nothing_and_more_do():
    truth, better = right_and_wrong(400, 500)
    few, more = (
        paired_difference(ACCURACY, truth, right_and_wrong(right, 500)[1], better)
        for right in (397, 388)
    )
    assert (few.value, more.value) == pytest.approx((3 / 500, 12 / 500))
    assert few.low < 0 < more.low


def test_a_paired_difference_of_undefined_scores_is_nan():
    truth, predictions = right_and_wrong(3, 5)
    found = paired_difference(find_metric("auc", BINARY), truth, predictions, predictions)
    assert np.isnan(astuple(found)).all()


def test_a_difference_adds_the_facing_arms_in_quadrature():
    assert difference(Estimate(20, 17, 25), Estimate(10, -2, 14)) == Estimate(10, 5, 23)
