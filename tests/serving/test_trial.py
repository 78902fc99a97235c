"""The A/B test."""

import numpy as np
import pytest

import rung
from rung.metrics.sequential import confidence_sequence
from rung.serving.ab_test import AbTest
from tests.serving.calling import served, shoppers

DRAWS = {
    "usual errors": lambda rng, count: rng.random(count) < 0.2,
    "rare errors": lambda rng, count: rng.random(count) < 0.01,
    "squared misses": lambda rng, count: rng.standard_t(4, count) ** 2,
}


def looks(rng, errors, split, every=100):
    second = rng.random(len(errors)) < split
    for end in range(every, len(errors) + 1, every):
        yield errors[:end][~second[:end]], errors[:end][second[:end]]


@pytest.mark.parametrize("split", [0.1, 0.5])
@pytest.mark.parametrize("name", DRAWS)
def test_equal_arms_seldom_get_a_winner_however_often_one_looks(name, split):
    rng, false = np.random.default_rng(0), 0
    for _ in range(100):
        each = (
            confidence_sequence(*sides)
            for sides in looks(rng, DRAWS[name](rng, 4_000).astype(float), split)
        )
        false += any(found and not found[2].low <= 0 <= found[2].high for found in each)
    assert false <= 5


def test_the_intervals_hold_a_true_gap_at_every_look_and_end_by_showing_it():
    rng, missed, shown = np.random.default_rng(0), 0, 0
    for _ in range(60):
        first, second = rng.normal(1, 1, 2_000), rng.normal(1.3, 2, 2_000)
        gaps = [confidence_sequence(first[:end], second[:end])[2] for end in range(50, 2_001, 50)]
        missed += any(not one.low <= 0.3 <= one.high for one in gaps)
        shown += gaps[-1].low > 0
    assert missed <= 3 and shown >= 57


def test_a_caller_keeps_an_arm_and_a_larger_split_only_adds_to_b(table, poor_table):
    def of_b(split):
        trial = AbTest([table._served({}), poor_table._served({})], split)
        return {key for key in range(5_000) if trial.arm(str(key))}

    tenth, half = of_b(0.1), of_b(0.5)
    assert tenth == of_b(0.1) and tenth < half
    assert len(tenth) == pytest.approx(500, abs=70) and len(half) == pytest.approx(2_500, abs=110)


def test_the_better_run_wins_and_each_caller_counts_once(table, poor_table, tmp_path):
    rows, labels = shoppers(1_000)
    own = {"A": poor_table.answer(rows), "B": table.answer(rows)}
    with served(poor_table, table, split=0.4, log=tmp_path / "log.db") as client:
        assert client.get("/comparison").json()["difference"] is None
        answers = [client.predict([row], key=place) for place, row in enumerate(rows)]
        predictions, wrong = [one["predictions"][0] for one in answers], {"A": [], "B": []}
        for place, (answer, one) in enumerate(zip(answers, predictions, strict=True)):
            assert one["probabilities"] == pytest.approx(own[answer["arm"]][place]["probabilities"])
            wrong[answer["arm"]].append(one["prediction"] != labels[place])
        client.label(predictions, labels)
        verdict = client.get("/comparison").json()
        client.label(client.predict(rows, key=0)["predictions"], ["No"] * len(rows))
        assert client.get("/comparison").json() == verdict
        for key in range(10):
            lacking = {"inputs": [{"colour": "red", "noise": 0}], "key": key}
            assert client.post("/predict", json=lacking).status_code == 422
    assert verdict["winner"] == "B" and verdict["difference"]["high"] < 0
    for arm in verdict["arms"]:
        assert arm["callers"] == len(wrong[arm["arm"]])
        assert arm["error"]["value"] == pytest.approx(np.mean(wrong[arm["arm"]]))
    assert rung.feedback(tmp_path / "log.db").comparison.message == verdict["message"]
    with served(poor_table, table, split=0.4) as client:
        for key in range(20):
            again = client.post(
                "/predict", json={"inputs": rows[:1]}, headers={"X-Rung-Key": str(key)}
            )
            assert again.json()["arm"] == answers[key]["arm"]
