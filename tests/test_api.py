"""The Python verbs, called as people do call them."""

import pickle
import re
from pathlib import Path

import pandas as pd
import pytest
from torch import nn

import rung
from rung import RungError
from rung.core.records import Finding, Gap, Rung
from rung.reporting.remarks import remarks
from tests.made import QUICK, messages, sales, saved, shop
from tests.made_images import TINY_CNN, class_folders


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return saved(sales(), tmp_path_factory.mktemp("data") / "sales.csv")


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return rung.train(data, "sold", out=tmp_path_factory.mktemp("run"), **QUICK)


def test_predictions_line_up_with_the_frame_that_was_given(run):
    frame = sales(100, seed=1).query("colour == 'red'")
    frame = frame.assign(guess=run.predict(frame).prediction)
    assert (frame.guess == frame.sold).mean() > 0.8


def test_scores_on_the_training_data_come_with_a_warning(run, data):
    for seen in (data, pd.read_csv(data)):
        assert "was trained on" in messages(run.evaluate(seen), "leakage")
    assert not messages(run.evaluate(sales(seed=1)), "leakage")


def test_one_example_gives_a_wide_interval(run):
    text = repr(run.evaluate(sales(1, seed=1)))
    assert "on 1 example," in text and "small-dev" in text
    low, high = re.search(r"log_loss .*\((\S+) to (\S+)\)", text).groups()
    assert float(high) - float(low) > 1


def test_a_run_that_has_answered_can_go_to_another_process(run):
    rows = sales(3).to_dict("records")
    expected = run.answer(rows)
    assert pickle.loads(pickle.dumps(run)).answer(rows) == expected


def test_a_tilde_is_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert run.report("~/page.html") == tmp_path / "page.html"
    assert not Path("~").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: rung.predict(sales(), run), "not a DataFrame"),
        (lambda run: run.predict(sales(), covarage=0.9), "'coverage'"),
        (lambda run: run.predict(sales(), out=3), "Give a path"),
        (lambda run: rung.check(sales(), "sold", model=nn.Linear), "an instance"),
        (lambda run: rung.check(sales(), "sold", human_error="4%"), "0.04 for 4%"),
    ],
)
def test_a_wrong_call_says_what_is_right(run, call, message):
    with pytest.raises(RungError, match=message):
        call(run)


def test_a_target_of_names_is_refused():
    frame = sales(100).assign(name=[f"person {n}" for n in range(100)])
    with pytest.raises(RungError, match="classes"):
        rung.check(pd.concat([frame, frame[:3].assign(name=["a", "b", "c"])]), "name")


def test_groups_on_both_sides_of_the_users_own_split_are_a_finding():
    frame = shop(300).assign(shop=[f"shop {n // 5}" for n in range(300)])
    across = rung.check(frame[:203], "sold", dev=frame[203:], group="shop", drop="price")
    assert "2 of 97 examples in --dev" in repr(across)
    apart = rung.check(frame[:200], "sold", dev=frame[200:], group="shop", drop="price")
    assert not messages(apart, "leakage")


def test_a_comparison_names_each_file_in_one_way():
    class_folders(shapes := Path("shapes"))
    good = rung.train(shapes.resolve(), **TINY_CNN | {"epochs": 5})
    poor = rung.train(shapes, **TINY_CNN | {"epochs": 1, "learning_rate": 1e-6})
    ids = [one.id for wins in rung.compare(good, poor).summary.wins for one in wins.examples]
    assert ids and all(one.startswith("shapes") for one in ids)


def test_the_ladder_marks_the_gap_that_the_findings_put_first():
    rungs = [Rung(name, 0.1, 0.1, 0.1, 100) for name in ("train", "train-dev", "dev")]
    variance = Gap("variance", "train", "train-dev", 0.14, 0.1, 0.2)
    mismatch = Gap("data mismatch", "train-dev", "dev", 0.1, 0.05, 0.15)
    found = [Finding(kind, "warning", "", "") for kind in ("mismatch", "variance")]
    assert remarks(rungs, [variance, mismatch], found) == {variance: "", mismatch: "close first"}
    assert remarks(rungs, [variance, mismatch], found[::-1]) == {variance: "largest", mismatch: ""}
    overfit = Gap("dev overfit", "dev", "test", 0.3, 0.2, 0.4)
    assert remarks(rungs, [variance, overfit], found) == {variance: "close first", overfit: ""}
