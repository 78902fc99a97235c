import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import rung
from rung.core.errors import RungError
from rung.data.targets import TargetColumn
from rung.models import forest_recipes
from rung.models.ensemble_export import EnsembleModule
from rung.run import folder
from rung.run.journal import Journal
from rung.settings import Recipe, Settings
from rung.targets.labels import Targets
from rung.task import Member, Sources, predict_ensemble
from rung.training.jobs import TrainContext
from rung.workflows.predict.inference import Predictor
from rung.workflows.train.preparation import prepare
from tests.exporting.alike import assert_alike_on_onnx
from tests.made import messages, sales, saved, shop

FEW = {"folds": 0, "split": "random"}


def recipes(frame, target, **settings):
    prepared = prepare(Sources(frame), Settings(target=target, **FEW, **settings))
    parts = prepared.examples, prepared.split, None, TrainContext()
    return prepared.task.model.plan(*parts).candidates


@pytest.mark.parametrize(
    ("settings", "families"),
    [
        ({}, {True, False}),
        ({"model": "mlp"}, {False}),
        ({"dropout": 0.1}, {False}),
        ({"dropout": 0.1, "model": "auto"}, {True, False}),
        ({"leaves": 4}, {True, False}),
        ({"model": "trees"}, {True}),
        ({"increasing": "size"}, {True}),
    ],
)
def test_the_settings_decide_whether_trees_take_part(settings, families):
    assert {one.model == "trees" for one in recipes(sales(), "sold", **settings)} == families


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "mlp", "leaves": 4}, "leaves is for boosted trees"),
        ({"increasing": "size", "hidden": [8]}, "hidden is for networks"),
        ({"increasing": "colour"}, "has no order"),
        ({"increasing": "sise"}, "size"),
        ({"increasing": "size", "decreasing": "size"}, "both"),
        ({"tree_loss": "poisson"}, "numbers of 0 or more"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, message):
    with pytest.raises(RungError, match=message):
        recipes(sales(), "sold", **settings)


def test_without_lightgbm_networks_train_alone_unless_trees_were_asked_for(monkeypatch):
    monkeypatch.setattr(forest_recipes, "why_unavailable", lambda: "no libomp")
    assert all(one.model != "trees" for one in recipes(sales(), "sold"))
    with pytest.raises(RungError, match="brew install libomp"):
        recipes(sales(), "sold", model="trees")


def test_only_a_skewed_target_gets_other_losses():
    frame, rng = shop().drop(columns="sold"), np.random.default_rng(0)

    def losses(price):
        return {one.tree_loss for one in recipes(frame.assign(price=price), "price")}

    skewed = rng.lognormal(frame["size"], 0.5)
    assert losses(frame["price"]) == losses(skewed - 1) == {"auto"}
    assert losses(skewed) == {"auto", "tweedie", "gamma", "log"}
    assert losses(rng.poisson(3 * skewed)) == {"auto", "tweedie", "poisson", "log"}


@pytest.mark.parametrize("options", [{"target": "sold"}, {"target": "price", "metric": "mae"}])
def test_a_monotone_constraint_holds_exactly_against_the_data(tmp_path, options):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.integers(40, size=900), "age": rng.normal(size=900)})
    price = frame["dose"] / 10 + 2 * (frame["dose"] % 2) - frame["age"] + np.sin(5 * frame["age"])
    frame[options["target"]] = price if "metric" in options else price > price.quantile(0.6)
    constraints = {"increasing": "dose", "decreasing": "age", "trials": 2}
    run = rung.train(frame, out=tmp_path, **options, **constraints, **FEW)
    doses, ages = np.meshgrid(np.arange(-2, 43, 0.5), np.linspace(-4, 4, 40))
    predicted = run.predict(pd.DataFrame({"dose": doses.ravel(), "age": ages.ravel()}))
    values = predicted.iloc[:, -1].to_numpy().reshape(doses.shape)
    assert (np.diff(values, axis=1) >= 0).all()
    assert (np.diff(values, axis=0) <= 0).all()
    assert values[0, -1] - values[-1, 0] > 0.5


def requests(rows, seed):
    """Whether a request is granted depends on the pair of its manager and its resource."""
    rng, allowed = np.random.default_rng(seed), np.random.default_rng(0).random((150, 4)) < 0.5
    manager, resource = rng.integers(150, size=rows), rng.integers(4, size=rows)
    columns = {"manager": [f"m{i}" for i in manager], "resource": [f"r{i}" for i in resource]}
    return pd.DataFrame(columns | {"day": rng.normal(size=rows), "ok": allowed[manager, resource]})


@pytest.fixture(scope="module")
def paired(tmp_path_factory):
    out = tmp_path_factory.mktemp("paired")
    return rung.train(requests(4000, 1), target="ok", trials=4, out=out, **FEW)


def test_trees_learn_pairs_of_rare_levels(paired):
    new = requests(500, 2)
    assert "boosted forest" in paired.summary.model
    assert np.mean(rung.load(paired.path).predict(new)["prediction"] == new["ok"]) > 0.93


def test_explanations_of_forests_credit_the_columns_that_tell(paired):
    explained = paired.predict(requests(20, 2), effects=True)
    sizes = explained.filter(like="effect_of_").abs().mean()
    assert sizes["effect_of_day"] < sizes.drop("effect_of_day").min() / 5


def test_forests_answer_one_plain_row_as_they_do_a_table(paired):
    predictor, new = Predictor.of(folder.read(paired.path), None, {}), requests(20, 2)
    fast, examples = predictor.task.extras.fast, predictor.task.examples(new, labelled=False)
    plain, _ = fast.row_reader()(new.to_dict("records"))
    expected = predict_ensemble(predictor.task, predictor.model, examples, np.arange(20), "cpu")
    np.testing.assert_allclose(fast.resident(predictor.model)(plain), expected, atol=1e-6)


@pytest.mark.slow
def test_an_export_of_forests_predicts_the_same(paired):
    new = requests(300, 2)
    new.loc[:5, "manager"] = "unknown"
    paired.export()
    assert_alike_on_onnx(Predictor.of(folder.read(paired.path), None, {}), new)


def steps(rows=1200):
    """Sharp thresholds, at which trees are far ahead of networks."""
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(rows, 4)), columns=[*"abcd"])
    return frame.assign(y=(frame["a"] > 1) & (frame["b"] < 1.5) | (frame["c"] > 3))


def test_tune_searches_the_trees_where_they_are_far_ahead(tmp_path):
    run = rung.tune(steps(), target="y", trials=6, out=tmp_path, **FEW)
    assert run.summary.model == "one boosted forest"
    assert len({trial.values["leaves"] for trial in run.tuning.trials}) > 1


def test_a_run_with_forests_repeats_and_its_advice_is_for_trees(tmp_path):
    frame = steps(600).assign(y=lambda rows: rows["y"] ^ (np.arange(600) % 9 == 0))
    first, second = (
        rung.train(frame, target="y", model="trees", trials=3, out=tmp_path / name, **FEW)
        for name in "ab"
    )
    pd.testing.assert_frame_equal(first.predict(frame), second.predict(frame), check_exact=True)
    assert not re.search("dropout|weight_decay|hidden|epochs", messages(first))


def test_an_export_stops_at_a_floor_that_has_no_cap():
    target = TargetColumn("price", "number", mean=10.0, scale=5.0, low=0.0)
    member = Member("one", Recipe(), 1.0, torch.nn.Identity())
    _, predictions = EnsembleModule((member,), Targets((target,)), None)(
        torch.tensor([[-4.0], [9]])
    )
    assert predictions.flatten().tolist() == [0, 55]


def test_a_killed_search_of_both_families_resumes_to_the_same_weights(tmp_path, monkeypatch):
    data, write, written = saved(sales(200), tmp_path / "sales.csv"), Journal._write, []

    def copying(journal, asked, trained):
        write(journal, asked, trained)
        written.append(trained.job.name)
        if len(written) == 8:
            shutil.copytree(tmp_path / "whole", tmp_path / "killed")

    monkeypatch.setattr(Journal, "_write", copying)
    whole = rung.train(data, "sold", folds=2, work=0.03, split="random", out=tmp_path / "whole")
    jobs = len(written)
    resumed = rung.train(data, out=tmp_path / "killed", resume=True)
    assert "forest" in resumed.summary.model
    assert len(written) == 2 * jobs - 8
    first, second = ((run.path / "weights.safetensors").read_bytes() for run in (whole, resumed))
    assert first == second


def test_a_tiny_budget_still_buys_a_forest_of_many_rounds():
    prepared = prepare(Sources(steps(4000)), Settings(target="y", split="random"))
    plan = prepared.task.model.plan(prepared.examples, prepared.split, 0.05, TrainContext())
    assert max(one.trees for one in plan.candidates if one.model == "trees") >= 150


@pytest.mark.parametrize("shift", [1, -1])
def test_a_constraint_is_on_the_class_1_whether_or_not_it_is_the_commoner(shift):
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame({"x": rng.normal(size=400)})
    labels = (2 * inputs["x"] + shift + rng.logistic(size=400) > 0).astype(int)
    model = rung.Classifier(trials=1, settings={"increasing": "x"}).fit(inputs, labels)
    low, high = model.predict_proba(pd.DataFrame({"x": [-2.0, 2.0]}))[:, 1]
    assert low < 0.3 < 0.7 < high


def test_a_new_category_is_not_taken_for_the_rarest():
    rng = np.random.default_rng(0)
    kinds = rng.choice(["a", "b", "c", "vip"], 500, p=[0.35, 0.3, 0.25, 0.1])
    amounts = 10 + 100 * (kinds == "vip") + rng.normal(size=500)
    model = rung.Regressor(trials=1, settings={"model": "trees"})
    model.fit(pd.DataFrame({"kind": kinds, "x": rng.normal(size=500)}), amounts)
    assert model.predict(pd.DataFrame({"kind": ["new"], "x": 0.0}))[0] < amounts.mean() + 5


def test_a_fold_whose_amounts_are_all_zero_still_trains():
    inputs = pd.DataFrame({"x": np.sin(np.arange(200.0)), "shop": np.arange(200) // 10})
    amounts = np.append([1.5, 2.5, 7, 3, 11, 4.2], np.zeros(194))
    settings = {"model": "trees", "group": "shop", "tree_loss": "tweedie"}
    predictions = rung.Regressor(trials=1, settings=settings).fit(inputs, amounts).predict(inputs)
    assert 0 <= predictions.min() <= predictions.max() < 11
