"""Explanations, intervals and marks of values out of range, by each route to a prediction."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rung
from tests.made import QUICK, saved, shop
from tests.serving.calling import records, refused, served

INPUTS = ["size", "colour", "area"]


def houses(rows, seed=0):
    area = np.random.default_rng(seed + 9).uniform(50, 250, rows).round()
    return shop(rows, seed).drop(columns="noise").assign(area=area)


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    return rung.train(houses(600), "price", drop="sold", out=tmp_path_factory.mktemp("a"), **QUICK)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return rung.train(houses(600), ["price", "sold"], out=tmp_path_factory.mktemp("b"), **QUICK)


def test_an_explanation_does_not_depend_on_the_length_of_the_file(prices):
    new = houses(7000, 1)
    long, short = (prices.predict(part, effects=True) for part in (new, new.iloc[-5:]))
    pd.testing.assert_frame_equal(long.iloc[-5:, 1:], short.iloc[:, 1:], atol=1e-4)
    is_red = new["colour"] == "red"
    assert (long["effect_of_colour"][is_red] > 0).all()
    assert (long["effect_of_colour"][~is_red] < 0).mean() > 0.99
    total = long["baseline"] + long.filter(like="effect_of_").sum(axis=1)
    assert total.to_numpy() == pytest.approx(long["prediction"], abs=1e-3)


def test_each_reason_has_the_inputs_own_value(prices):
    Path("new.csv").write_text("size,Colour,area,note\n0.01,red,99,a\n2.50,blue,,b\n")
    found = prices.predict("new.csv", explain=True, keep=["note", "size"])
    assert list(found.columns[:5]) == ["id", "note", "size", "prediction", "baseline"]
    assert list(found["reason_1"]) == ["colour", "size"]
    assert list(found["value_1"]) == ["red", "2.50"]
    assert not found.filter(like="effect_of_").size
    assert prices.predict(houses(0), effects=True).empty


def test_the_server_gives_the_explanations_and_intervals_of_predict(prices):
    new = houses(4, 1)[INPUTS]
    expected = prices.predict(new, effects=True, coverage=0.9)
    with served(prices, max_explained=4) as client:
        found = client.predict(records(new), effects=True, coverage=0.9)["predictions"]
        (bare,) = client.predict(records(new[:1]), explain=False)["predictions"]
        for more, status, words in [
            ({"explain": True}, 413, "--max-explained"),
            ({"coverage": 90}, 422, "coverage"),
            ({"coverage": 0.99999}, 422, "vouch"),
            ({"explain": "perhaps"}, 422, "explain"),
        ]:
            body = {"inputs": records(houses(5)), **more}
            refused(client.post("/predict", json=body), status, words)
    assert bare.keys() == {"id", "prediction"}
    for one, row, cells in zip(found, records(expected), records(new), strict=True):
        for key in ("low", "high", "baseline"):
            assert one[key] == pytest.approx(row[key])
        assert one["effects"] == pytest.approx({k: row[f"effect_of_{k}"] for k in INPUTS})
        name = row["reason_1"]
        first = {"column": name, "value": cells[name], "effect": pytest.approx(row["effect_1"])}
        assert one["reasons"][0] == first


def test_several_targets_each_get_their_own(both):
    new = houses(1, 1)[INPUTS]
    (found,) = both.answer(records(new), explain=True, coverage=0.9)
    (row,) = records(both.predict(new, explain=True, coverage=0.9))
    assert found["low"] == {"price": pytest.approx(row["price.low"])}
    assert "|".join(found["set"]["sold"]) == row["sold.set"]
    assert found["explained"] == {"sold": row["sold.explained"]} and "price.explained" not in row
    total = row["sold.baseline"] + sum(one["effect"] for one in found["reasons"]["sold"])
    assert total == pytest.approx(row[f"sold.probability_{row['sold.explained']}"])
    for target in ("price", "sold"):
        assert found["reasons"][target][0]["column"] == row[f"{target}.reason_1"]


def test_a_stored_run_still_explains():
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1/table.tar.xz")
    inputs = pd.read_json("expected.json", typ="series")["inputs"]
    found = rung.predict("run", inputs, effects=True).filter(regex="reason_1|value_1")
    assert found.size and found.filter(like="reason").isin(list(inputs[0])).all(axis=None)


def test_a_text_is_one_reason_and_a_missing_code_is_not_out_of_range():
    frame = houses(400).drop(columns="price")
    words = np.where(frame["sold"] == "Yes", "a lovely bright home", "a damp and dark flat")
    frame["remark"] = [f"{text} seen on visit {n} by us" for n, text in enumerate(words)]
    run = rung.train(frame, "sold", na_values=["-999"], drop="size", **QUICK)
    new = frame[:20].assign(area=-999)
    found = run.predict(new, explain=True)
    assert set(found["reason_1"]) == {"remark"} and found["value_1"].tolist() == list(new["remark"])
    assert "out_of_range" not in found and "out_of_range" not in run.answer(records(new))[0]


def test_values_in_another_unit_are_marked(prices, caplog):
    new = houses(300, 1)[INPUTS]
    assert "out_of_range" not in prices.predict(new)
    assert "far outside" not in caplog.text
    new.loc[:2, "area"] = [120 * 10.76, 120 / 10.76, 270]
    new.loc[0, "size"] = -40
    found = prices.predict(saved(new, "new.csv"))
    assert found["out_of_range"].dropna().to_dict() == {0: "size|area", 1: "area"}
    assert "'area' is far outside training's range of 5" in caplog.text
    with served(prices) as client:
        reply = client.predict(records(new[:4]))
    marks = [one.get("out_of_range") for one in reply["predictions"]]
    assert marks == [["size", "area"], ["area"], None, None]
    assert "far outside" in reply["notes"][0]
