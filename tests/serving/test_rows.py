"""A table's quick path, with the reader of tables and `predict` as its oracle."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import rung
from rung.serving.model import Reply
from tests import made_texts
from tests.serving.calling import assert_same, records, served

ODD = {
    "amount": [None, 0, -3, 1e14, "12.5", "007", "-0.123456", 2.0, 1e-300],
    "share": [None, 0.5, "0.25", 1],
    "plan": [
        None,
        "",
        " GOLD ",
        "never seen",
        3,
        2.5,
        True,
        "Ｇｏｌｄ",
        ["gold"],
        "NA",
        "cafe\u0301",
    ],
    "code": ["007", 7, "7", 7.0, "12", 99],
    "active": [True, False, 1, "0", "TRUE", None],
    "town": ["t1", "T150", "t179", "nowhere", None],
    "day": [None, "2021-03-04", "2024-02-29T23:59:59Z", "1969-12-31 06:30", "9999-01-01"],
    "extras": [None, "", "a;b", "B", ["a", "c"], "z", "a|c"],
    "comment": [None, "", "  a great film ", "unheard words", 5],
}
NOT_PLAIN = {
    "amount": [
        "1,234",
        "1.234",
        "1,5",
        "$12",
        "n/a",
        "words",
        True,
        1e300,
        10**400,
        "",
        [1],
        "1e3",
    ],
    "share": [45, "45%"],
    "day": ["04/03/2021", "3 March 2021", "2021-02-30", 20210304, "2021-03-04T10:00:00+02:00"],
}


def customers(rows=900):
    rng = np.random.default_rng(0)
    amount = rng.normal(50, 20, rows).round(2)
    return pd.DataFrame(
        {
            "amount": np.where(rng.random(rows) < 0.1, np.nan, amount),
            "share": [f"{one}%" for one in rng.integers(100, size=rows)],
            "plan": rng.choice(["Gold", "basic", "NA", "café", ""], rows),
            "code": rng.choice(["007", "012", "100"], rows),
            "active": rng.random(rows) < 0.5,
            "town": [f"t{one}" for one in rng.integers(180, size=rows) * (rng.random(rows) < 0.8)],
            "day": (
                pd.Timestamp("2020") + pd.to_timedelta(rng.integers(9e7, size=rows), "s")
            ).astype(str),
            "extras": rng.choice(["a", "a;b", "b;c", "c"], rows),
            "comment": made_texts.reviews(rows)["review"],
            "spend": amount + rng.normal(size=rows),
            "size": np.digitize(amount, [40, 60]) * 10,
            "wants": np.where(amount > 50, "x;y", rng.choice(["y", "z"], rows)),
        }
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    kinds = {"extras": "labels", "wants": "labels", "comment": "text", "size": "category"}
    settings = {"type": kinds, "trials": 2, "epochs": 4, "hidden": [16], "folds": 2, "bins": 8}
    targets = ["spend", "size", "wants"]
    return rung.train(customers(), targets, out=tmp_path_factory.mktemp("run"), **settings)


@pytest.fixture(scope="module")
def usual():
    return records(customers().head(3).assign(share=0.3))[1]


def varied(usual, cells):
    return [usual | {name: cell} for name, own in cells.items() for cell in own]


def test_the_run_has_every_kind_of_column_and_several_networks(run):
    shipped = run._at_hand.predictor
    fields = {field.type.name: field for field in shipped.task.input.schema.fields}
    assert {field.type.kind for field in fields.values()} == {
        "number",
        "category",
        "date",
        "labels",
    }
    assert fields["town"].rare.keys and shipped.task.input.scorers and len(shipped.model) > 1


def test_plain_rows_are_answered_as_predict_does_and_with_no_frame(run, usual, monkeypatch):
    rows = varied(usual, ODD) + records(customers().head(300).assign(share=0.1))
    expected = run.predict(rows)
    for name in ("DataFrame", "Series", "Categorical"):
        monkeypatch.delattr(pd, name)
    together, alone = run.answer(rows), [run.answer([row])[0] for row in rows[:70]]
    monkeypatch.undo()
    assert_same(together, expected)
    assert_same(alone, expected.head(70))


def test_other_cells_go_through_the_reader_each_request_on_its_own(run, usual):
    """Read together, the cell 1,5 would turn 1.234 into a thousand and more."""
    model, rows = run._at_hand, [usual, *varied(usual, NOT_PLAIN)]
    asks = [model.ask(model.kind.parsed([row])) for row in rows]
    assert [ask.plain for ask in asks] == [True] + [False] * (len(rows) - 1)
    answered = 0
    for row, reply in zip(rows, model.replies(asks), strict=True):
        if isinstance(reply, Reply):
            assert_same(reply.outputs, run.predict([row]))
            answered += 1
        else:
            with pytest.raises(rung.RungError) as caught:
                run.predict([row])
            assert str(reply) == str(caught.value)
    assert 15 < answered < len(rows)


def test_notes_go_to_the_request_that_they_are_about(run, usual):
    model = run._at_hand
    rows = [usual, usual | {"plan": "secret"}, usual | {"share": None}, usual | {"amount": "lots"}]
    notes = [" ".join(one.notes) for one in model.replies([model.ask([row]) for row in rows])]
    assert notes[0] == ""
    assert ["secret" in one for one in notes] == [False, True, False, False]
    assert "'share' is empty" in notes[2] and "held no number" in notes[3]


def test_keys_are_matched_as_in_a_file(run, usual):
    shouted = {f" {name.upper()}": cell for name, cell in usual.items()} | {"other": {"a": 1}}
    lacking = {name: cell for name, cell in usual.items() if name != "amount"}
    rows = [shouted, lacking, usual | {"amount": float("nan")}, usual | {"amount": np.float32(2)}]
    cells = [usual["amount"], None, None, 2]
    assert_same(run.answer(rows), run.predict(varied(usual, {"amount": cells})))
    with pytest.raises(rung.RungError, match="lack 'amount'"):
        run.answer([lacking])


def test_threads_do_not_mix_their_rows(run):
    rows = records(customers().head(200).assign(share=0.1))
    with ThreadPoolExecutor(4) as pool:
        found = [one for (one,) in pool.map(run.answer, ([row] for row in rows))]
    assert_same(found, run.predict(rows))


def test_feedback_may_name_some_of_several_targets(run, usual, tmp_path):
    labels = [{"spend": 50, "size": "10", "wants": ["Y", "x"]}, {"size": 20}, {"wants": ""}]
    with served(run, log=tmp_path / "log.db") as client:
        predictions = client.predict([usual] * 3)["predictions"]
        for bad in ({}, {"sise": 10}, {"spend": "much"}, {"wants": ["w"]}, 50):
            assert client.label(predictions[:1], [bad]).status_code == 422
        assert client.label(predictions, labels).status_code == 200
    (found,) = rung.feedback(tmp_path / "log.db", out=tmp_path / "new.csv").runs
    written = pd.read_csv(tmp_path / "new.csv", keep_default_na=False, dtype=str)
    assert written[["spend", "size", "wants"]].to_numpy().tolist() == [
        ["50.0", "10", "y;x"],
        ["", "20", "n/a"],
        ["", "", ""],
    ]
    expected = run.evaluate(tmp_path / "new.csv").scores
    assert found.scores.keys() == expected.keys()
    assert all(
        found.scores[name].value == pytest.approx(one.value, abs=1e-4)
        for name, one in expected.items()
    )
