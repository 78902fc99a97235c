"""Tables as users bring them, from the file to the predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch import nn

import rung
from rung import RungError
from tests.made import QUICK, messages, real, sales, saved, shop


def train(data, target="sold", **settings):
    return rung.train(data, target, **QUICK | settings)


def measured(run, split):
    return pd.read_parquet(run.path / "predictions.parquet").query("split == @split")


def accuracy(run):
    return run.scores["test"]["accuracy"].value


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(sales(), out=tmp_path_factory.mktemp("run"))


def test_scores_are_those_of_the_predictions(run):
    new = sales(300, seed=1)
    found, scores = run.predict(new), run.evaluate(new).scores
    assert list(found) == ["id", "prediction", "probability_No", "probability_Yes"]
    assert scores["accuracy"].value == pytest.approx((found.prediction == new.sold).mean())
    assert scores["auc"].value == pytest.approx(
        metrics.roc_auc_score(new.sold, found.probability_Yes)
    )
    assert scores["accuracy"].value > 0.95


def test_every_format_gives_the_same_run(run, tmp_path):
    frame = sales()
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    frame.to_csv(tmp_path / "b.tsv.gz", sep="\t", index=False)
    frame.to_excel(tmp_path / "c.xlsx", index=False)
    frame.to_parquet(tmp_path / "d.parquet")
    frame.to_json(tmp_path / "e.jsonl", orient="records", lines=True)
    for path in sorted(tmp_path.iterdir()):
        assert train(path, " SOLD").scores == run.scores, path


def test_arrays():
    frame = shop()
    inputs = np.c_[frame["size"], frame.colour == "red"]
    run = train(inputs, frame.price.to_numpy())
    assert run.evaluate((inputs, frame.price)).scores["rmse"].value < 2
    assert metrics.r2_score(frame.price, run.predict(inputs).prediction) > 0.99
    with pytest.raises(RungError, match="400 rows, and y has 3"):
        rung.train((inputs, [1, 2, 3]))


def test_a_linear_model_is_least_squares():
    frame = shop()[["size", "noise", "price"]]
    plain = {"model": "linear", "weight_decay": 0, "batch_size": 0, "epochs": 2000}
    run = rung.train(frame, "price", trials=1, folds=0, **plain)
    rows = frame.iloc[measured(run, "train").id]
    oracle = LinearRegression().fit(rows[["size", "noise"]], rows.price)
    expected = oracle.predict(frame[["size", "noise"]])
    np.testing.assert_allclose(run.predict(frame).prediction, expected, rtol=1e-3)


def test_weighted_logistic_regression_matches_scikit_learn():
    frame = sales()[["size", "sold"]].assign(w=np.random.default_rng(0).integers(1, 5, 400))
    plain = {"model": "linear", "weight_decay": 0, "batch_size": 0, "epochs": 2000}
    weights = {"weight": "w", "class_weight": {"yes": 3}}
    run = rung.train(frame, "sold", trials=1, folds=0, **plain, **weights)
    rows, test = (frame.iloc[measured(run, split).id] for split in ("train", "test"))
    oracle = LogisticRegression(class_weight={"Yes": 3}, tol=1e-8)
    oracle.fit(rows[["size"]], rows.sold, 1e9 * rows.w)
    expected = oracle.predict_proba(frame[["size"]])[:, 1]
    np.testing.assert_allclose(run.predict(frame).probability_Yes, expected, atol=0.01)
    chosen = run.predict(test).prediction
    assert accuracy(run) == pytest.approx(
        metrics.accuracy_score(test.sold, chosen, sample_weight=test.w)
    )


def test_mixed_targets_with_missing_labels():
    frame = shop(600)
    frame.loc[::3, "price"], frame.loc[1::3, "sold"] = np.nan, None
    run = train(frame, ["sold", "price"])
    assert run.scores["test"]["sold.accuracy"].value > 0.9
    assert run.scores["test"]["price.rmse"].value < 3
    assert {"sold.prediction", "sold.probability_Yes", "price.prediction"} < {*run.predict(frame)}


def test_a_column_that_lists_labels():
    frame = sales(600).drop(columns="sold")
    tags = zip(np.where(frame["size"] > 0, "big", ""), frame.colour, strict=True)
    frame["tags"] = [";".join(sorted(filter(None, pair))) for pair in tags]
    run = train(frame, "tags", type={"tags": "labels"})
    assert (run.predict(frame).prediction == frame.tags).mean() > 0.95


def test_spellings_of_a_label_are_one_class(run):
    frame = sales()
    frame.loc[::5, "sold"] = frame.sold[::5].str.upper() + " "
    respelled = train(frame)
    assert respelled.scores == run.scores
    assert set(respelled.predict(frame).prediction) == {"Yes", "No"}


def test_test_labels_with_a_full_stop_are_matched(run):
    new = sales(seed=1)
    evaluation = run.evaluate(new.assign(sold=new.sold + "."))
    assert evaluation.scores == run.evaluate(new).scores
    assert "'No.'" in messages(evaluation, "input")
    with pytest.raises(RungError, match="'ja'"):
        run.evaluate(new.assign(sold=new.sold.map({"Yes": "ja", "No": "nein"})))


def test_integer_classes_are_shown_with_the_flag_that_changes_them():
    frame = sales().assign(sold=lambda f: np.digitize(f["size"], [-1, 0, 1]))
    run = train(frame)
    assert "4 classes" in repr(run)
    assert "--type 'sold=number'" in " ".join(repr(run).split())
    assert run.evaluate(frame.astype({"sold": float})).scores == run.evaluate(frame).scores
    assert train(frame, type={"sold": "number"}).summary.metric == "rmse"


def test_rows_sorted_by_class_are_stratified():
    run = train(sales().sort_values("sold"))
    shares = [(measured(run, part).label == "Yes").mean() for part in ("train", "dev", "test")]
    assert np.ptp(shares) < 0.02


def test_rare_and_single_classes():
    frame = sales()
    frame.loc[7, "sold"] = "Maybe"
    assert "'Maybe'" in messages(train(frame), "imbalance")
    dev = sales(100, seed=1)
    dev.loc[0, "sold"] = "Perhaps"
    assert "'Perhaps'" in messages(train(sales(), dev=dev))
    with pytest.raises(RungError, match="one class only, 'Yes'"):
        train(frame.assign(sold="Yes"))


@pytest.mark.parametrize(
    ("target", "gaps"), [("price", ["", "inf", "n/a"]), ("sold", ["", "?", "N/A"])]
)
def test_rows_without_a_target_are_left_out_and_counted(target, gaps, tmp_path):
    frame = shop()[["size", "colour", target]].astype({target: object})
    frame.loc[[3, 50, 200], target] = gaps
    run = train(saved(frame, tmp_path / "gaps.csv"), target)
    assert "3 of 400" in messages(run, "input")
    ids = pd.read_parquet(run.path / "predictions.parquet").id
    assert set(ids) == set(range(400)) - {3, 50, 200}


def test_constants_and_ids_are_left_out(run):
    frame = sales().assign(one=1.0, gappy=[7, None] * 200, row=range(400))
    found = train(frame)
    assert found.scores == run.scores
    assert "'one', 'gappy'" in messages(found, "input")
    assert "'row'" in messages(found, "id-column")


def test_dates_and_gaps_carry_signal():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 800), "D")
    level = np.where(rng.random(800) < 0.3, np.nan, rng.normal(size=800))
    frame = pd.DataFrame({"day": days.strftime("%d %b %Y"), "level": level})
    assert accuracy(train(frame.assign(sold=(days.day_of_week >= 5) | np.isnan(level)))) > 0.95


def test_a_category_of_100000_values():
    rng = np.random.default_rng(0)
    codes = np.r_[np.arange(100_000), np.arange(100_000), rng.integers(0, 100_000, 200_000)]
    frame = pd.DataFrame({"user": [f"u{code}" for code in codes], "sold": codes % 2 == 0})
    run = rung.train(
        frame.assign(x=rng.normal(size=len(frame))), "sold", trials=1, epochs=1, split="random"
    )
    assert accuracy(run) > 0.98


def shops(rows, levels, classes):
    rng = np.random.default_rng(0)
    codes = rng.integers(levels, size=rows)
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes], "x": rng.normal(size=rows)})
    return frame, codes % classes, rng.integers(classes, size=rows)


@pytest.mark.parametrize("classes", [2, 5, 12])
def test_rare_levels_teach_their_mean_and_are_predicted_as_measured(classes):
    frame, labels, _ = shops(4000, 400, classes)
    run = train(frame.assign(sold=[f"c{one}" for one in labels]), split="random")
    assert accuracy(run) > 0.95
    tested = measured(run, "test")
    again = run.predict(frame.iloc[tested["id"].astype(int)])
    assert np.allclose(again["probability_c0"], tested["probability_c0"], atol=1e-5)


def test_rare_levels_are_not_learned_by_heart():
    frame, _, noise = shops(4000, 1000, 2)
    scores = train(frame.assign(sold=noise), epochs=30).scores
    assert scores["train"]["auc"].value < 0.6
    assert scores["dev"]["auc"].low < 0.5 < scores["dev"]["auc"].high


def test_a_rare_level_never_sees_the_labels_of_its_own_group():
    frame, labels, _ = shops(4000, 400, 2)
    run = train(frame.assign(sold=labels, town=frame["shop"]), group="town")
    assert run.scores["dev"]["auc"].value < 0.6


def test_prediction_goes_by_the_stored_schema(run, tmp_path):
    new = sales(6, seed=1)
    expected = run.predict(new)
    shuffled = new[["noise", "colour", "size"]].assign(extra="x")
    pd.testing.assert_frame_equal(run.predict(saved(shuffled, tmp_path / "a.csv")), expected)
    odd = new.assign(colour="mauve", noise=np.nan)
    assert np.isfinite(run.predict(odd).probability_Yes).sum() == 6
    assert len(run.predict(saved(new[:1], tmp_path / "one.csv"))) == 1
    none = run.predict(saved(new[:0], tmp_path / "none.csv"))
    assert (len(none), list(none)) == (0, list(expected))
    with pytest.raises(RungError, match="'colour'"):
        run.predict(new.drop(columns="colour"))


def test_kept_columns_are_copied_and_stay_text(run, tmp_path):
    new = sales(3).assign(code=["007", "=1+1", "<b>"], id=["a", "b", "c"])
    run.predict(saved(new, tmp_path / "new.csv"), keep=["code", "id"], out=tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert list(written.code) == ["007", "'=1+1", "<b>"]
    assert list(written["id.input"]) == ["a", "b", "c"]
    with pytest.raises(RungError, match="is the input"):
        run.predict(tmp_path / "new.csv", out=tmp_path / "new.csv")


def splits_of(run, values):
    table = pd.read_parquet(run.path / "predictions.parquet")
    return table.assign(value=np.asarray(values)[table.id])


def test_identical_rows_and_groups_stay_together():
    twice = pd.concat([sales(200)] * 2, ignore_index=True)
    assert splits_of(train(twice), twice.index % 200).groupby("value").split.nunique().max() == 1
    frame = sales().assign(shop=[f"s{i % 50}" for i in range(400)])
    run = train(frame, group="shop")
    assert splits_of(run, frame.shop).groupby("value").split.nunique().max() == 1
    assert "shop" not in [role.name for role in run.summary.inputs]


def test_a_split_by_time_trains_on_the_past():
    frame = (
        sales().assign(day=pd.date_range("2020-01-01", periods=400)).sample(frac=1, random_state=0)
    )
    days = splits_of(train(frame, time="day"), frame.day).groupby("split").value
    assert days.max()["train"] < days.min()["dev"] <= days.max()["dev"] < days.min()["test"]


def test_a_dev_set_of_its_own_gives_train_dev_and_mismatch():
    dev = sales(600, seed=1)
    run = train(sales(1000), dev=dev.assign(size=dev["size"] + 1), human_error=0.01)
    assert [one.rung for one in run.ladder] == ["human", "train", "train-dev", "dev", "test"]
    assert run.findings[0].kind == "mismatch"


def test_the_test_set_influences_nothing():
    test = sales(100, seed=1)
    other = test.assign(sold=test.sold[::-1].to_numpy(), size=test["size"] * 9, colour="new")
    a, b = (train(sales(), test=each, trials=3, folds=3) for each in (test, other))
    assert (a.path / "weights.safetensors").read_bytes() == (
        b.path / "weights.safetensors"
    ).read_bytes()
    assert a.summary.advice == b.summary.advice


def test_out_of_fold_predictions_cannot_know_random_labels():
    frame = sales().assign(sold=np.random.default_rng(0).random(400) < 0.5)
    run = train(frame, folds=5, hidden=[128, 128], epochs=150, bins=32, weight_decay=0, dropout=0)
    errors = {one.rung: one for one in run.ladder}
    assert errors["train"].error < 0.1
    assert errors["dev"].low < 0.5 < errors["dev"].high


def test_refit_trains_on_dev_too_and_keeps_its_parents_figures(run):
    refitted = train(sales(), refit=True)
    assert refitted.scores["dev"] == run.scores["dev"]
    assert refitted.scores["test"] != run.scores["test"]
    assert "parent" in messages(refitted)
    test = sales().iloc[measured(refitted, "test").id]
    own = refitted.evaluate(test).scores["log_loss"].value
    assert own == pytest.approx(refitted.scores["test"]["log_loss"].value)


def test_the_positive_class_is_the_rarer_unless_named(run):
    named = train(sales(), positive="no")
    for each, positive in ((run, "Yes"), (named, "No")):
        rows = measured(each, "dev")
        expected = metrics.recall_score(rows.label, rows.prediction, pos_label=positive)
        assert each.scores["dev"]["recall"].value == pytest.approx(expected)


def test_adversarial_training_is_scored_under_attack():
    scores = train(sales(), adversarial=0.2, epochs=10).scores["test"]
    assert 0.5 < scores["adversarial_accuracy"].value < scores["accuracy"].value


def test_a_module_of_the_users_own():
    module = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 2))
    before = module[0].weight.clone()
    run = rung.train(sales(), "sold", model=module, folds=0, epochs=15)
    assert accuracy(run) > 0.9
    assert module[0].weight.equal(before)
    assert rung.load(run.path).ladder == run.ladder
    with pytest.raises(RungError, match="model=your_module"):
        rung.load(run.path).predict(sales())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"target": "slod"}, "Did you mean 'sold'"),
        ({"target": None}, "--target"),
        ({"metric": "rmse"}, "cannot score"),
        ({"model": "resnet18"}, "model for tables"),
        ({"flip": 0.5}, "for images"),
        ({"human_error": 4}, "give 0.04"),
        ({"positive": "maybe"}, "no class 'maybe'"),
        ({"dropout": [0.1, 0.2]}, "one value for each"),
        ({"drop": ["size", "colour", "noise"]}, "no column to predict from"),
        ({"require": "recal>=0.9"}, "recall"),
    ],
)
def test_refusals(settings, words):
    with pytest.raises(RungError, match=words):
        train(sales(), **settings)


def test_the_official_adult_files():
    files = [real(f"tables/adult-{part}.csv.gz") for part in ("train", "test")]
    run = rung.train(files[0], "income", test=files[1], work=0.1)
    assert accuracy(run) > 0.85
    assert "'>50K.'" in messages(run, "input")


@pytest.mark.parametrize("side", ["dev", "test"])
def test_columns_of_one_value_are_left_out_beside_a_held_out_file(side):
    dull = {"zero": 0, "word": "same", "empty": None, "day": "2024-03-01"}
    later = sales(80, seed=1).assign(zero=1)
    run = rung.train(sales(200).assign(**dull), "sold", **{side: later}, **QUICK)
    plain = rung.train(sales(200), "sold", **{side: later}, **QUICK)
    assert run.ladder == plain.ladder
