import numpy as np
import pandas as pd
import pytest

import rung
from rung.run import folder
from rung.settings import Settings
from rung.task import Sources, predict_ensemble
from rung.workflows.predict.inference import Predictor
from rung.workflows.train.preparation import prepare
from tests.exporting.alike import assert_alike_on_onnx
from tests.made import messages

TARGETS = ["amount", "flag", "grade"]


def samples(agree, rows=600):
    """Rows drawn from 300 samples, whose labels are noise: each sample's own, or each row's."""
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame({"x": rng.normal(size=300), "kind": rng.choice([*"abc"], 300)})
    drawn = rng.integers(300, size=rows)
    noise = rng.normal(size=(rows, 3))[drawn if agree else slice(None)]
    labels = 50 + noise[:, 0], noise[:, 1] > 0, np.array([*"ABC"])[np.digitize(noise[:, 2], [0, 1])]
    return (
        inputs.iloc[drawn].reset_index(drop=True).assign(**dict(zip(TARGETS, labels, strict=True)))
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"trials": 2, "folds": 3, "test_share": 0, "split": "random"}
    return rung.train(samples(True), TARGETS, out=tmp_path_factory.mktemp("run"), **settings)


@pytest.mark.parametrize(
    ("agree", "model", "kept"), [(True, None, True), (False, None, False), (True, "mlp", False)]
)
def test_rows_are_kept_only_where_repeats_agree(agree, model, kept):
    settings = Settings(target=TARGETS, model=model, split="random")
    assert (prepare(Sources(samples(agree)), settings).task.model.repeats is not None) == kept


@pytest.mark.parametrize(
    "given", [{"examples": False}, {"class_weight": "balanced"}, {"weight": "w"}]
)
def test_no_rows_are_kept_without_examples_or_with_weights(given):
    table = samples(True).assign(**{"w": 1 + np.arange(600) % 3} if "weight" in given else {})
    settings = Settings(target=TARGETS, split="random", **given)
    assert prepare(Sources(table), settings).task.model.repeats is None


def test_a_known_row_gets_its_labels_and_no_score_counts_on_that(run):
    known = samples(True)
    predicted, moved = (run.predict(known.assign(x=known["x"] + step)) for step in (0, 0.05))
    assert np.mean(predicted["grade.prediction"] == known["grade"]) == 1
    assert np.abs(predicted["amount.prediction"] - known["amount"]).mean() < 0.1
    assert np.abs(moved["amount.prediction"] - known["amount"]).mean() > 0.6
    assert run.scores["dev"]["amount.rmse"].value > 0.9 * known["amount"].std()
    assert run.scores["train"]["amount.rmse"].value > 0.6
    assert "drawn towards their labels" in messages(run)


def test_swapping_a_column_of_a_training_row_recalls_nothing():
    prepared = prepare(Sources(samples(True)), Settings(target=TARGETS, split="random"))
    rows, task = prepared.split.train, prepared.task
    same = task.input.mixed(prepared.examples, rows, rows, np.zeros((len(rows), 2), bool))
    assert not task.model.repeats.recall(same.inputs, same.ids).any()


def test_plain_rows_recall_as_a_table_does(run):
    predictor, known = Predictor.of(folder.read(run.path), None, {}), samples(True)[:9]
    fast, examples = predictor.task.extras.fast, predictor.task.examples(known, labelled=False)
    plain, _ = fast.row_reader()(known.to_dict("records"))
    expected = predict_ensemble(predictor.task, predictor.model, examples, np.arange(9), "cpu")
    np.testing.assert_allclose(fast.resident(predictor.model)(plain), expected, atol=1e-6)


@pytest.mark.slow
def test_the_export_recalls_too(run):
    known = samples(True)
    run.export()
    predictor = Predictor.of(folder.read(run.path), None, {})
    assert_alike_on_onnx(predictor, known, known.assign(x=known["x"] + 0.05))
