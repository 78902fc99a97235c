"""Deciding by cost and by a given threshold, against sums in pandas and a brute-force choice."""

import numpy as np
import pandas as pd
import pytest

import rung
from rung import RungError
from rung.core.records import Head
from rung.metrics import Decision, Rule, covering, find_metric
from rung.metrics.classes import choose
from rung.metrics.decision import Conformal
from rung.settings import Settings
from rung.targets.costs import cost_matrices

QUICK = {"model": "mlp", "trials": 1, "folds": 0, "hidden": [16], "epochs": 15, "split": "random"}
TWO, THREE = Head("y", "binary", ("no", "yes")), Head("y", "multiclass", ("a", "b:c", 3))


def customers(count, seed=0, classes=("no", "yes")):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 2))
    score = 1.5 * x[:, 0] - 1 + rng.logistic(size=count)
    labels = np.array(classes)[np.digitize(score, [0, 1.5][: len(classes) - 1])]
    return pd.DataFrame({"age": x[:, 0], "noise": x[:, 1], "left": labels})


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    out = tmp_path_factory.mktemp("costs") / "run"
    return rung.train(customers(3000), "left", cost={"fn": 5, "fp": 1}, out=out, **QUICK)


def cost_of(truth, answers):
    return 5 * ((truth == "yes") & (answers == "no")) + ((truth == "no") & (answers == "yes"))


@pytest.mark.parametrize(
    ("given", "head", "expected"),
    [
        ({"fn": 5}, TWO, [[0, 1], [5, 0]]),
        ({"FP": 2, "yes:no": 7}, TWO, [[0, 2], [7, 0]]),
        ({"a:b:c": 4, "3:*": 9, "*:*": 2}, THREE, [[0, 4, 2], [2, 0, 2], [9, 9, 0]]),
        ({"3:a": 1, "*:a": 6}, THREE, [[0, 1, 1], [6, 0, 1], [1, 1, 0]]),
        ({"a": {"a": 0, 3: 8}}, THREE, [[0, 1, 8], [1, 0, 1], [1, 1, 0]]),
        (pd.DataFrame([[0, 2], [3, 0]], ["no", "yes"], ["no", "yes"]), TWO, [[0, 2], [3, 0]]),
    ],
)
def test_costs_fill_the_matrix_by_true_and_then_predicted_class(given, head, expected):
    assert np.array_equal(cost_matrices(Settings(cost=given).cost, [head])[0], expected)


@pytest.mark.parametrize(
    ("given", "head", "words"),
    [
        ({"fn": 5}, THREE, "TRUE:PREDICTED"),
        ({"maybe:no": 5}, TWO, "The classes are 'no', 'yes'"),
        ({"yes:yes": 5}, TWO, "right answer"),
        ({"fn": 0, "fp": 0}, TWO, "no mistake"),
        ({"fn": 5}, Head("y", "regression"), "for classes"),
    ],
)
def test_a_cost_that_has_no_place_is_refused(given, head, words):
    with pytest.raises(RungError, match=words):
        cost_matrices(given, [head])


def test_the_choice_has_the_least_expected_cost_and_the_metric_is_the_mean_cost():
    rng = np.random.default_rng(0)
    matrix = rng.uniform(0, 9, (4, 4)) * (1 - np.eye(4))
    chances, truth = rng.dirichlet(np.ones(4), 200), rng.integers(4, size=200)
    best = [min(range(4), key=lambda answer: row @ matrix[:, answer]) for row in chances]
    costs, weights = tuple(map(tuple, matrix)), rng.uniform(size=200)
    assert choose(chances, costs).tolist() == best
    metric = find_metric("cost", [Head("y", "multiclass", tuple("abcd"), costs)])
    expected = np.average(matrix[truth, best], weights=weights)
    assert metric.score(truth[:, None] * 1.0, chances, weights) == pytest.approx(expected)


def test_a_run_with_costs_is_scored_by_them_and_beats_the_likeliest_class(churn):
    new = customers(3000, seed=1)
    answers = churn.predict(new)
    assert churn.summary.metric == "cost"
    assert churn.summary.thresholds == {"left": pytest.approx(1 / 6)}
    spent = cost_of(new["left"], answers["prediction"]).mean()
    assert churn.evaluate(new).scores["cost"].value == pytest.approx(spent)
    likeliest = np.where(answers["probability_yes"] > 0.5, "yes", "no")
    assert spent < 0.75 * cost_of(new["left"], likeliest).mean()


def test_the_curves_for_acting_agree_with_sorting_the_predictions(churn):
    (curve,) = churn._document.analysis.views.tradeoffs
    at = curve.thresholds.index(curve.operating.threshold)
    on = churn._document.analysis.views.rung
    assert curve.costs[at] == pytest.approx(churn.scores[on]["cost"].value)
    assert curve.costs[0] == pytest.approx(1 - curve.prevalence)
    assert curve.costs[-1] == pytest.approx(5 * curve.prevalence)
    for top in curve.tops:
        assert top.recall == pytest.approx(top.lift * top.share)
        assert top.recall == pytest.approx(
            np.interp(top.share, curve.flagged, curve.recall), abs=0.02
        )
    page = churn.report().read_text(encoding="utf-8")
    assert all(title in page for title in ("Cost on", "Gain on", "Lift on", "Probability from"))


def test_several_classes_are_chosen_by_cost_in_every_route():
    data = customers(1500, classes=("low", "mid", "top"))
    run = rung.train(data, "left", cost={"top:*": 12}, **QUICK)
    answers = run.predict(data)
    chances = answers[["probability_low", "probability_mid", "probability_top"]].to_numpy()
    expected = (chances @ np.array([[0, 1, 1], [1, 0, 1], [12, 12, 0]])).argmin(axis=1)
    assert answers["prediction"].tolist() == [["low", "mid", "top"][i] for i in expected]
    assert (expected != chances.argmax(axis=1)).mean() > 0.2
    served = run.answer(data.drop(columns="left").head(50).to_dict("records"))
    assert [answer["prediction"] for answer in served] == answers["prediction"].head(50).tolist()
    plain = rung.train(data, "left", **QUICK)
    first, second = (one.scores["cost"].value for one in rung.compare(run, plain).runs)
    assert first == pytest.approx(run.scores["dev"]["cost"].value) and first < second
    with pytest.raises(RungError, match="two classes"):
        run.predict(data, threshold=0.3)


def test_a_threshold_stands_as_given_in_training_and_in_predicting(churn, call):
    new = customers(200, seed=2)
    run = rung.train(customers(600), "left", threshold=0.8, metric="f1", **QUICK)
    assert run.summary.thresholds == {"left": 0.8}
    for answers, threshold in (run.predict(new), 0.8), (churn.predict(new, threshold=0.6), 0.6):
        assert ((answers["prediction"] == "yes") == (answers["probability_yes"] > threshold)).all()
    new.to_csv("new.csv", index=False)
    status, printed, _ = call("predict", churn.path, "new.csv", "--threshold", "0.999")
    assert status == 0 and ",no," in printed and ",yes," not in printed
    assert churn.evaluate(new, threshold=0.999).scores["recall"].value == 0


def test_another_threshold_takes_no_class_out_of_a_set():
    chances = np.linspace(0, 1, 21)[:, None] * [-1, 1] + [1, 0]
    rule = Rule(threshold=0.2, conformal=Conformal((0.9,), (0.3,)))
    before, after = (covering(Decision((r,)), [TWO], chances, 0.9)[0] for r in (rule, rule.at(0.8)))
    assert (after >= before).all() and after[np.arange(21), choose(chances, 0.8)].all()


def test_the_flags_reach_the_settings(call):
    customers(400).to_csv("churn.csv", index=False)
    quick = [f"--set={key}={value}" for key, value in QUICK.items()]
    flags = ["--target", "left", "--cost", "fn=3", "--cost", "fp=2", "--out", "run"]
    assert call("train", "churn.csv", *flags, *quick)[0] == 0
    assert rung.load("run").summary.thresholds == {"left": pytest.approx(0.4)}


def test_a_threshold_that_misses_a_requirement_is_named_as_the_cause(tmp_path):
    run = rung.train(
        customers(1500), "left", threshold=0.9, require=["recall>=0.8"], out=tmp_path / "r", **QUICK
    )
    (missed,) = (finding for finding in run.findings if finding.kind == "constraint")
    assert missed.advice == "Move the threshold."


def test_another_threshold_is_not_taken_for_worse_data(churn):
    evaluation = churn.evaluate(customers(2000, seed=1), threshold=0.95)
    assert "production-gap" not in {finding.kind for finding in evaluation.findings}


def test_runs_are_compared_by_the_costs_that_one_of_them_has(churn, tmp_path):
    plain = rung.train(customers(3000), "left", out=tmp_path / "plain", **QUICK)
    comparison = rung.compare(plain, churn, data=customers(3000, seed=1), metric="cost")
    assert comparison.verdict.best == comparison.runs[1].name
    assert any("not given the same --cost" in note.message for note in comparison.findings)


@pytest.mark.parametrize("setting", [{"cost": {"fn": 5}}, {"threshold": 0.2}, {"quantile": [0.9]}])
def test_an_estimator_refuses_what_it_would_not_apply(setting):
    table = customers(100)
    with pytest.raises(RungError, match="cannot hold"):
        rung.Classifier(settings=setting).fit(table[["age"]], table["left"])
