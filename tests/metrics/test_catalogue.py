"""Scores against scikit-learn, and what happens where they are undefined."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from rung.core.errors import RungError
from rung.core.records import Head
from rung.metrics import (
    confusion_matrix,
    default_metric,
    find_metric,
    head_columns,
    metrics_for,
    scores,
)
from tests.seeded import seeded

pytestmark = pytest.mark.filterwarnings("error")

BINARY = Head("churn", "binary", ("no", "yes"))
COLOUR = Head("colour", "multiclass", ("red", "green", "blue", "grey"))
PRICE = Head("price.eur", "regression")
EACH_HEAD = pytest.mark.parametrize("head", [BINARY, COLOUR, PRICE], ids=lambda head: head.kind)


def examples(head, count=300, seed=0):
    """Predictions take few distinct values, so ranks tie."""
    rng = np.random.default_rng(seed)
    if head.kind == "regression":
        truth = rng.normal(5, 3, (count, 1))
        return truth, truth + rng.normal(size=(count, 1))
    classes = len(head.classes)
    labels = rng.choice(classes, count, p=rng.dirichlet(np.full(classes, 5)))
    votes = rng.integers(1, 5, (count, classes)) + np.eye(classes)[labels]
    return labels[:, None].astype(float), votes / votes.sum(axis=1, keepdims=True)


def reference(head, truth, predictions, weights):
    labels = truth[:, 0]
    if head.kind == "regression":
        oracles = {
            "rmse": sk.root_mean_squared_error,
            "mae": sk.mean_absolute_error,
            "mape": sk.mean_absolute_percentage_error,
            "r2": sk.r2_score,
        }
        return {name: f(labels, predictions, sample_weight=weights) for name, f in oracles.items()}
    chosen, binary = predictions.argmax(axis=1), head.kind == "binary"
    averaged = {"average": "binary" if binary else "macro", "zero_division": 0}
    oracles = {
        "accuracy": sk.accuracy_score,
        "balanced_accuracy": sk.balanced_accuracy_score,
        "precision": partial(sk.precision_score, **averaged),
        "recall": partial(sk.recall_score, **averaged),
        "f1": partial(sk.f1_score, **averaged),
        "f2": partial(sk.fbeta_score, beta=2, **averaged),
        "f0.5": partial(sk.fbeta_score, beta=0.5, **averaged),
    }
    found = {name: f(labels, chosen, sample_weight=weights) for name, f in oracles.items()}
    tables = sk.multilabel_confusion_matrix(labels, chosen, sample_weight=weights)[int(binary) :]
    fpr = np.mean(tables[:, 0, 1] / tables[:, 0].sum(axis=1))
    ranked = predictions[:, 1] if binary else predictions
    return found | {
        "fpr": fpr,
        "specificity": 1 - fpr,
        "auc": sk.roc_auc_score(labels, ranked, sample_weight=weights, multi_class="ovr"),
        "average_precision": sk.average_precision_score(labels, ranked, sample_weight=weights),
        "log_loss": sk.log_loss(labels, predictions, sample_weight=weights),
    }


def values(heads, truth, predictions, weights=None):
    return {name: m.score(truth, predictions, weights) for name, m in metrics_for(heads).items()}


@EACH_HEAD
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_equal_scikit_learn(head, weighted):
    truth, predictions = examples(head)
    weights = np.random.default_rng(1).exponential(size=len(truth)) if weighted else None
    expected = reference(head, truth, predictions, weights)
    assert set(metrics_for([head])) <= set(expected)
    found = {
        name: find_metric(name, [head]).score(truth, predictions, weights) for name in expected
    }
    assert found == pytest.approx(expected)


@EACH_HEAD
def test_whole_weights_equal_repeating_examples(head):
    truth, predictions = examples(head)
    counts = np.random.default_rng(1).integers(0, 4, len(truth))
    repeated = values([head], truth.repeat(counts, axis=0), predictions.repeat(counts, axis=0))
    assert values([head], truth, predictions, counts) == pytest.approx(repeated)


@EACH_HEAD
def test_missing_labels_are_masked(head):
    truth, predictions = examples(head)
    expected = values([head], truth[100:], predictions[100:])
    truth[:100], predictions[0] = np.nan, np.nan
    assert values([head], truth, predictions) == pytest.approx(expected)


@EACH_HEAD
def test_a_model_that_gives_nan_has_no_score(head):
    truth, predictions = examples(head)
    predictions[7] = np.nan
    assert scores(metrics_for([head]), truth, predictions) == {}


@EACH_HEAD
def test_no_examples_or_no_weight_give_no_score(head):
    truth, predictions = examples(head)
    assert scores(metrics_for([head]), truth[:0], predictions[:0]) == {}
    assert scores(metrics_for([head]), truth, predictions, np.zeros(len(truth))) == {}


@EACH_HEAD
def test_perfect_predictions_have_no_error(head):
    truth, _ = examples(head)
    exact = np.eye(len(head.classes))[truth[:, 0].astype(int)] if head.classes else truth
    for metric in metrics_for([head]).values():
        assert metric.error(metric.score(truth, exact)) == pytest.approx(0, abs=1e-12)
        assert metric.error(metric.score(*examples(head))) > 0


def test_macro_averages_take_the_classes_that_occur_or_are_predicted():
    labels, chosen = np.array([0, 0, 1, 1, 1]), np.array([0, 2, 0, 0, 2])
    found = values([COLOUR], labels[:, None], np.eye(4)[chosen])
    expected = sk.precision_recall_fscore_support(labels, chosen, average="macro", zero_division=0)
    assert (found["precision"], found["recall"], found["f1"]) == pytest.approx(expected[:3])
    assert found["balanced_accuracy"] == 0.25


def test_an_unknown_class_is_always_wrong():
    truth = np.array([[0.0], [1], [2], [2]])
    predictions = np.eye(2)[[0, 1, 0, 1]]
    found = values([BINARY], truth, predictions)
    assert (found["accuracy"], found["precision"], found["recall"]) == (0.5, 0.5, 1)
    assert found["balanced_accuracy"] == pytest.approx(2 / 3)
    assert 10 < found["log_loss"] < np.inf
    assert confusion_matrix(truth[:, 0], predictions).tolist() == [[1, 0], [0, 1], [1, 1]]


def test_undefined_scores_are_nan():
    one_class = values([BINARY], np.zeros((5, 1)), np.tile([0.8, 0.2], (5, 1)))
    undefined = {name for name, value in one_class.items() if np.isnan(value)}
    assert undefined == {"precision", "recall", "f1", "auc", "average_precision"}
    assert np.isnan(values([PRICE], np.array([[0.0], [1]]), np.ones((2, 1)))["mape"])
    assert np.isnan(values([PRICE], np.full((3, 1), 0.1), np.ones((3, 1)))["r2"])


def test_r2_is_exact_far_from_zero():
    truth, predictions = examples(PRICE)
    r2 = find_metric("r2", [PRICE])
    assert r2.score(truth + 1e9, predictions + 1e9) == pytest.approx(r2.score(truth, predictions))


def test_confusion_matrix_equals_scikit_learn():
    truth, predictions = examples(COLOUR)
    weights = np.linspace(0, 2, len(truth))
    expected = sk.confusion_matrix(truth, predictions.argmax(axis=1), sample_weight=weights)
    np.testing.assert_allclose(confusion_matrix(truth[:, 0], predictions, weights), expected)


def test_a_plain_name_is_the_mean_over_the_heads_that_it_fits():
    heads = [BINARY, PRICE, COLOUR]
    parts = [examples(head, seed=seed) for seed, head in enumerate(heads)]
    found = values(heads, *map(np.hstack, zip(*parts, strict=True)))
    assert head_columns(heads) == [slice(0, 2), slice(2, 3), slice(3, 7)]
    for head, part in zip(heads, parts, strict=True):
        for name, value in values([head], *part).items():
            assert found[f"{head.name}.{name}"] == pytest.approx(value)
    assert found["auc"] == pytest.approx((found["churn.auc"] + found["colour.auc"]) / 2)
    assert found["rmse"] == found["price.eur.rmse"]


def test_many_heads_list_only_the_means_but_each_can_be_found():
    heads = [Head(f"tag{index}", "binary", (False, True)) for index in range(50)]
    assert set(metrics_for(heads)) == set(metrics_for([BINARY]))
    assert find_metric("tag7.f0.5", heads).name == "tag7.f0.5"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acuracy", "Did you mean 'accuracy'"),
        ("f0", "no metric 'f0'"),
        ("chrun.auc", "'churn.auc'"),
        ("churn.rmse", "cannot score the classes in 'churn'"),
        ("price.eur.f2", "cannot score the numbers .* --metric one of 'rmse'"),
    ],
)
def test_unknown_and_unfitting_names_are_refused(name, message):
    with pytest.raises(RungError, match=message):
        find_metric(name, [BINARY, PRICE])


def test_predictions_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"\(3, 2\)"):
        find_metric("auc", [BINARY]).score(np.zeros((3, 1)), np.zeros((3, 1)))


def test_default_metric():
    rare, even = (np.arange(100)[:, None] < count for count in (14, 15))
    assert default_metric([BINARY], rare) == default_metric([BINARY], ~rare) == "auc"
    assert default_metric([BINARY], even) == default_metric([COLOUR], rare) == "accuracy"
    assert default_metric([PRICE, BINARY], np.hstack([even, rare])) == "rmse"
    assert default_metric([BINARY, PRICE], np.hstack([rare, even])) == "auc"


@seeded(40)
@given(st.sampled_from([BINARY, COLOUR]), st.data())
def test_any_few_examples_score_as_in_scikit_learn_and_within_their_intervals(head, data):
    classes = len(head.classes)
    labels = [*range(classes), *data.draw(st.lists(st.integers(0, classes - 1), max_size=8))]
    rows = st.tuples(*[st.integers(1, 4)] * (classes + 1))
    drawn = np.array([data.draw(rows) for _ in labels], float)
    weights, votes = drawn[:, 0], drawn[:, 1:]
    truth, predictions = np.array(labels, float)[:, None], votes / votes.sum(axis=1, keepdims=True)
    expected = reference(head, truth, predictions, weights)
    found = scores([find_metric(name, [head]) for name in expected], truth, predictions, weights)
    assert {name: one.value for name, one in found.items()} == pytest.approx(expected)
    assert all(one.low <= one.value + 1e-12 <= one.high + 2e-12 for one in found.values())
