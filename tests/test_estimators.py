import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.class_weight import compute_sample_weight

import rung
from rung.models.table import TableModel

QUICK = {"trials": 1, "epochs": 30, "hidden": 32, "learning_rate": 0.01, "batch_size": 16}


def classifier(**changes):
    return rung.Classifier(**(QUICK | changes))


def regressor(**changes):
    return rung.Regressor(**(QUICK | changes))


def mixed_frame(rows, seed):
    """Each column adds a known amount to the target."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Lima", "Pune"], rows),
            "grade": pd.Categorical(rng.choice([10, 30, 20], rows)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D"),
            "size": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
            "member": pd.array(rng.choice([True, False, None], rows), "boolean"),
        }
    )
    effects = [frame.town == "Lima", frame.grade == 20, frame.day.dt.day_of_year / 100]
    effects += [frame["size"].isna(), frame.member.fillna(False)]
    return frame, sum(effect.to_numpy(float) for effect in effects)


def kinds(estimator):
    return [role.kind for role in estimator.columns_]


@estimator_checks.parametrize_with_checks([classifier(), regressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [rung.Classifier, rung.Regressor])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_sample_weight_equivalence_on_dense_data,
        estimator_checks.check_methods_subset_invariance,
        estimator_checks.check_methods_sample_order_invariance,
    ],
)
def test_the_strictest_checks_hold_for_a_search(kind, check):
    check(kind.__name__, kind(trials=3, work=0.005))


def test_column_names_are_checked():
    estimator_checks.check_dataframe_column_names_consistency("Regressor", regressor())


def test_every_kind_of_column_is_learned_from_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame, y), (new, truth) = mixed_frame(500, 0), mixed_frame(200, 1)
    before = frame.copy()
    model = regressor().fit(frame, y)
    assert kinds(model) == ["category", "category", "date", "number", "category"]
    assert model.score(new, truth) > 0.95
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), model.predict(new))
    assert np.isfinite(model.predict(new.assign(town="Rome", size=np.nan, day=pd.NaT))).all()
    assert frame.equals(before)
    assert not list(tmp_path.iterdir())


def test_weights_are_copies_in_any_order_for_frames_too():
    frame, y = mixed_frame(80, 0)
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.arange(len(y)).repeat(weights))
    weighted = regressor().fit(frame, y, sample_weight=weights)
    repeated = regressor().fit(frame.iloc[rows], y[rows])
    assert_array_equal(weighted.predict(frame), repeated.predict(frame))


def test_a_coarse_table_keeps_every_pattern_in_every_fold():
    patterns = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    shares = np.array([0.1, 0.8, 0.9, 0.3])
    X, y = np.vstack([patterns, patterns]), np.repeat([1, 0], 4)
    model = classifier().fit(X, y, sample_weight=1000 * np.append(shares, 1 - shares))
    assert_allclose(model.predict_proba(patterns)[:, 1], shares, atol=0.06)


def test_a_weighted_linear_model_is_weighted_least_squares():
    rng = np.random.default_rng(0)
    X, heavy = rng.normal(size=(400, 3)), np.arange(400) % 2
    y, weights = X[:, 0] * np.where(heavy, 1, -1) + X[:, 1], np.where(heavy, 0.9, 0.1)
    model = regressor(hidden=[], weight_decay=0).fit(X, y, sample_weight=weights)
    assert_allclose(model.predict(X), LinearRegression().fit(X, y, weights).predict(X), atol=0.1)


@pytest.mark.parametrize("folds", [None, 0])
def test_every_row_is_trained_on(folds, monkeypatch):
    jobs, train = {}, TableModel.train

    def recorded(task, examples, train_context, given):
        jobs.update((job.name, job.rows) for job in given)
        return train(task, examples, train_context, given)

    monkeypatch.setattr(TableModel, "train", recorded)
    regressor(settings={"folds": folds}).fit(*mixed_frame(100, 0))
    assert_array_equal(np.unique(np.concatenate([*jobs.values()])), np.arange(100))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "A", " a"]),
        np.array(["", "n/a", "nan"], object),
        np.array(["1", "1.0", "01"]),
        np.array([2**60, 2**60 + 1, -3]),
        np.array([7, 3, 5], np.uint8),
        np.array([True, False, False]),
    ],
)
def test_labels_come_back_as_they_were_given(labels):
    index = np.arange(60) % 3
    X, y = (index + np.linspace(0, 0.1, 60))[:, None], labels[index]
    model = classifier().fit(X, y)
    assert_array_equal(model.classes_, np.unique(labels), strict=True)
    assert_array_equal(model.predict(X), y, strict=True)


def test_outputs_of_different_types_and_one_that_never_varies():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = pd.DataFrame({"side": np.where(X[:, 0] > 0, "r", "l"), "same": 4})
    y["band"] = np.digitize(X[:, 1], [-0.5, 1])
    model = classifier(class_weight="balanced").fit(X, y)
    assert [one.shape[1] for one in model.predict_proba(X)] == [2, 1, 3]
    assert (model.predict(X) == y.to_numpy()).mean(axis=0).min() > 0.9


def test_a_class_without_weight_is_listed_and_never_predicted():
    X, y = load_iris(return_X_y=True)
    model = classifier().fit(X, y, sample_weight=y != 1)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert not model.predict_proba(X)[:, 1].any()
    assert model.score(X[y != 1], y[y != 1]) == 1


def test_without_a_varying_input_the_answer_is_the_prior():
    X, y, weights = np.ones((4, 2)), [0, 0, 1, 2], [1, 2, 4, 1]
    assert_allclose(classifier().fit(X, y, weights).predict_proba(X[:1]), [[3 / 8, 4 / 8, 1 / 8]])
    assert_allclose(regressor().fit(X, y, weights).predict(X[:1]), [6 / 8])
    assert_array_equal(regressor().fit([[1, 2]], [0.1]).predict(X[:1]), [0.1])


@pytest.mark.parametrize("class_weight", ["balanced", {"b": 5}, {"a": 2, "b": 1, "absent": 3}])
def test_class_weights_are_scikit_learns(class_weight):
    X, y = np.ones((10, 1)), np.array(["a"] * 8 + ["b"] * 2)
    totals = np.bincount(y == "b", compute_sample_weight(class_weight, y))
    model = classifier(class_weight=class_weight).fit(X, y)
    assert_allclose(model.predict_proba(X)[0], totals / totals.sum())


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, lambda a: a.astype(object)])
def test_numbers_are_never_taken_for_ids_or_dates(wrap):
    X = np.column_stack([np.arange(28), 20240101 + np.arange(28)])
    assert kinds(regressor().fit(wrap(X), X[:, 0])) == ["number", "number"]
    typed = regressor(settings={"type": {1: "category"}}).fit(wrap(X), X[:, 0])
    assert kinds(typed) == ["number", "category"]


def test_column_names_may_be_anything():
    X = np.random.default_rng(0).normal(size=(100, 5))
    frame = pd.DataFrame(X, columns=["y[0]", "Sample_Weight", "a", "A", ""])
    assert_array_equal(
        regressor().fit(frame, X.sum(axis=1)).predict(frame),
        regressor().fit(X, X.sum(axis=1)).predict(X),
    )


def test_what_reading_drops_is_a_warning():
    frame, y = mixed_frame(60, 0)
    frame["ticket"] = [f"T{row}" for row in range(60)]
    with pytest.warns(UserWarning, match="Left out 'ticket'"):
        model = regressor().fit(frame, y)
    with pytest.warns(UserWarning, match="'size'.*held no number"):
        model.predict(frame.assign(size="large"))


def test_the_seed_decides_the_result():
    frame, y = mixed_frame(60, 0)
    states = [1, 1, 2, np.random.RandomState(0), None]
    results = {regressor(random_state=one).fit(frame, y).predict(frame)[0] for one in states}
    assert len(results) == 4


def test_pipelines_and_parameter_searches():
    X, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), classifier())
    assert cross_val_score(pipeline, X, y, cv=2).mean() > 0.9
    grid = {"classifier__epochs": np.array([0.01, 30]), "classifier__hidden": np.array([24])}
    best = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(X, y).best_estimator_
    recipes = {(member.recipe.epochs, member.recipe.hidden) for member in best[-1].members_}
    assert recipes == {(30, (24,))}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"dropout": 2}, "dropout cannot be 2"),
        ({"settings": {"binz": 4}}, "Did you mean 'bins'"),
        ({"settings": {"epochs": 4}}, "given twice"),
        ({"settings": {"seed": 4}}, "random_state"),
        ({"settings": "bins=4"}, "takes a dict"),
        ({"class_weight": {"0": 2}}, "names '0', which y lacks"),
        ({"class_weight": {0: -1}}, "zero or more"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "weight of zero"),
        ({"class_weight": "even"}, "'balanced' or a dict"),
        ({"class_weight": [{}, {}]}, "class_weight takes"),
    ],
)
def test_bad_parameters_are_refused_and_leave_no_stale_model(parameters, message):
    X, y = np.ones((3, 1)), [0, 1, 2]
    model = classifier().fit(X, y).set_params(**parameters)
    with pytest.raises(rung.RungError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_bad_data_is_refused():
    with pytest.raises(rung.RungError, match="NaN, first in row 1"):
        classifier().fit([[1], [2]], pd.Series(["a", None]))
    with pytest.raises(rung.RungError, match="negative in row 0"):
        regressor().fit([[1], [2]], [1, 2], sample_weight=[-1, 2])
    notes = pd.DataFrame({"note": [f"note-{row:04}" for row in range(30)]})
    with pytest.raises(rung.RungError, match="no column to predict from"):
        regressor().fit(notes, np.arange(30))


@pytest.mark.skipif("RUNG_DATA" not in os.environ, reason="needs RUNG_DATA")
@pytest.mark.filterwarnings("ignore:Left out")
def test_titanic_as_pandas_reads_it():
    frame = pd.read_csv(Path(os.environ["RUNG_DATA"]) / "tables" / "titanic.csv")
    y = frame.pop("Survived")
    train, test, y_train, y_test = train_test_split(frame, y, random_state=0)
    assert rung.Classifier(work=0.02).fit(train, y_train).score(test, y_test) > 0.75
