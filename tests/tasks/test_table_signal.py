"""A table's preprocessing keeps what tells the target, and nothing that tells who a person is."""

import json

import numpy as np
import pandas as pd
import pytest

import rung
from rung.settings import Settings
from rung.task import Sources
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import prepare
from tests.made import QUICK

ROWS = 900


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def roles(frame, **settings):
    settings = Settings(**{"target": "y", "split": "random"} | settings)
    return {
        r.name: f"{r.kind}: {r.detail}"
        for r in prepare(Sources(frame), settings).task.input.roles()
    }


def test_whole_numbers_are_also_categories_only_where_they_act_as_codes(rng):
    store, age, noise = rng.integers(1, 60, (3, ROWS))
    y = rng.normal(size=60)[store] + np.sin(age / 9) + rng.normal(0, 0.3, ROWS)
    frame = pd.DataFrame({"store": store, "age": age, "noise": noise, "y": y})
    assert roles(frame) == {"store": "number: 59 codes", "age": "number: ", "noise": "number: "}
    assert roles(frame, type={"store": "number"})["store"] == "number: "


def test_a_short_scale_is_no_code_however_rough_its_effect(rng):
    grade, store = rng.binomial(15, 0.5, ROWS), rng.integers(12, size=ROWS)
    y = rng.normal(size=16)[grade] + rng.normal(size=12)[store] + rng.normal(0, 0.3, ROWS)
    frame = pd.DataFrame({"grade": grade, "store": store, "y": y})
    assert roles(frame) == {"grade": "number: ", "store": "number: 12 codes"}


def test_neighbouring_codes_stay_near_in_the_embedding(rng):
    store = rng.integers(1, 60, ROWS)
    frame = pd.DataFrame({"store": store, "y": rng.normal(size=60)[store]})
    prepared = prepare(Sources(frame), Settings(target="y", split="random"))
    assert prepared.task.input.embed(prepared.examples, np.arange(5)).shape == (5, 1)


def test_a_quantity_that_is_constant_in_each_group_is_no_code(rng):
    person = rng.integers(150, size=ROWS)
    income, effect = rng.integers(20, 60, 150), rng.normal(size=150)
    frame = pd.DataFrame({"person": person, "income": income[person], "y": effect[person]})
    assert "codes" not in roles(frame, group="person", split="auto")["income"]


def test_one_value_and_letter_case_are_kept_only_where_they_tell(rng):
    ticked, idle = rng.random((2, ROWS)) < 0.3
    gene, answer = rng.choice(["AA", "Aa", "aa"], ROWS), rng.choice(["yes", "YES", "no"], ROWS)
    marks = {"ticked": np.where(ticked, "x", None), "idle": np.where(idle, 1, np.nan)}
    y = ticked + (gene == "aa") + rng.normal(0, 0.3, ROWS)
    found = roles(pd.DataFrame(marks | {"gene": gene, "answer": answer, "y": y}))
    assert found["ticked"].startswith("category") and found["idle"] == "constant: left out"
    assert (found["gene"], found["answer"]) == ("category: 3 values", "category: 2 values")


@pytest.mark.parametrize(("days", "yearly"), [(300, False), (800, True)])
def test_the_day_of_the_year_is_an_input_once_it_has_come_round_again(rng, days, yearly):
    frame = pd.DataFrame({"on": pd.date_range("2021-03-01", periods=days), "y": rng.random(days)})
    (field,) = prepare(
        Sources(frame), Settings(target="y", split="random")
    ).task.input.schema.fields
    parts = {scaler.part for scaler in field.scalers}
    assert "weekday" in parts and ("day of year" in parts) == yearly


def every_reading(rng):
    store, size = rng.integers(1, 130, ROWS), 10 ** rng.uniform(-14, 0, ROWS)
    gene, paid = rng.choice(["AA", "Aa", "aa"], ROWS), rng.random(ROWS) < 0.4
    level = np.where(rng.random(ROWS) < 0.1, -999, rng.normal(50, 5, ROWS).round(2))
    y = rng.normal(size=130)[store] + (gene == "aa") + paid + (size < 1e-12) * 3.0
    columns = {"store": store, "p": size, "gene": gene, "paid": np.where(paid, 1, np.nan)}
    return pd.DataFrame(columns | {"level": level, "y": y})


def test_every_reading_is_learned_and_is_the_same_by_each_route(rng):
    frame = every_reading(rng)
    run = rung.train(frame, "y", split="random", **QUICK | {"bins": 16, "soft_clip": True})
    assert run.scores["test"]["rmse"].value < 0.45 * frame["y"].std()
    rows = json.loads(frame.drop(columns=["y", "p"]).head(60).to_json(orient="records"))
    rows = [row | {"p": float(p)} for row, p in zip(rows, frame["p"], strict=False)]
    rows += [rows[0] | change for change in ({"store": "007"}, {"store": 5000}, {"p": 0})]
    answers = [answer["prediction"] for answer in run.answer(rows)]
    np.testing.assert_allclose(answers, run.predict(rows)["prediction"], atol=1e-4)
    assert rung.diagnose(run.path, data=frame).scores == run.scores
    with pytest.raises(rung.RungError, match="not the data"):
        rung.diagnose(run.path, data=frame.assign(level=frame["level"] * 1000))


def tickets(rng, each, classes=30):
    """Each class has three words of its own, among words that all of them use."""
    words = np.array(["".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(200)])
    labels = rng.permutation(np.arange(classes).repeat(each))
    texts = [
        " ".join([*rng.choice(words[3 * label :][:3], 2), *rng.choice(words[100:], 6)])
        for label in labels
    ]
    return pd.DataFrame({"text": texts, "noise": rng.normal(size=len(labels)), "y": labels})


def test_a_text_beside_another_column_does_as_well_as_tf_idf_alone(rng):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    frame = tickets(rng, 20).astype({"y": str}).assign(y=lambda own: "c" + own["y"])
    train, test = frame[:240], frame[240:]
    run = rung.train(train, "y", test=test, trials=3)
    ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), binary=True)
    peer = make_pipeline(ngrams, LogisticRegression(C=20)).fit(train["text"], train["y"])
    assert run.scores["test"]["accuracy"].value >= peer.score(test["text"], test["y"]) - 0.03
    assert not [one for one in run.findings if "text score" in one.message]
    assert not [one for one in run.findings if one.kind == "leakage"]
    assert rung.diagnose(run.path, data=train, test=test).scores == run.scores


def test_label_studio_s_records_are_no_inputs(rng):
    frame = tickets(rng, 30, 3).drop(columns="noise")
    frame = frame.assign(annotation_id=range(90), annotator=rng.integers(1, 3, 90))
    found = rung.check(frame.assign(lead_time=rng.random(90)), "y")
    assert [role.name for role in found.inputs if role.detail != "left out"] == ["text"]


def test_a_column_that_is_filled_in_after_one_outcome_is_a_leak(rng):
    left, late = rng.random(ROWS) < 0.3, rng.random(ROWS) < 0.25
    days = pd.Series(pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=ROWS), "D"))
    frame = pd.DataFrame({"x": rng.normal(size=ROWS), "called_on": days.where(late), "y": left})

    def leaks(frame):
        found = rung.check(frame, "y", split="random").findings
        return [(one.subject, one.severity) for one in found if one.kind == "leakage"]

    assert leaks(frame) == []
    assert leaks(frame.assign(closed_on=days.where(left & ~late[::-1] & (frame["x"] > 0.4)))) == [
        ("closed_on", "problem")
    ]


PEOPLE = {
    "contact": "patient{:03}@example.org",
    "reach": "+44 20 7946 0{:03}",
    "call": "(555) 010-0{:03}",
    "Mobile": "7700900{:03}",
    "home": "{} Acacia Avenue, Springfield",
    "wohnort": "Lindenstraße {}",
    "client": "192.0.2.{}",
    "reach_me": "+447700900{:03}",
    "ligne": "06 12 34 56 {:02}",
    "Téléphone": "612 345 6{:02}",
    "LastName": "Mc{:x}son",
}
THINGS = {
    "phone": "Model {} Pro",
    "app_version": "10.2.0.{}",
    "product_name": "Thing {}",
    "remark": "I wrote to help{}@example.org twice and had no answer at all",
}


def test_columns_that_identify_people_are_no_inputs_and_others_are(rng):
    who = rng.integers(100, size=300)
    columns = {name: [form.format(n) for n in who] for name, form in (PEOPLE | THINGS).items()}
    columns["branch"] = [f"{n % 7 + 1} High Street" for n in who]
    columns["item"] = [f"{n} TB Hard Drive" if n % 2 else f"Cable {n}" for n in who]
    columns["address"] = rng.choice(["urban", "rural"], 300)
    found = roles(pd.DataFrame(columns | {"y": rng.normal(size=300)}))
    assert {name for name, role in found.items() if role == "id: left out"} == set(PEOPLE)


def test_names_and_a_few_addresses_among_other_cells_identify_people_too(rng):
    names = [f"{a} {b}son" for a in ("Al", "Bea", "Cy", "Di") for b in "ABCDEFGH"]
    mail = [f"p{n % 40}@example.org" if n % 5 == 0 else "none given" for n in range(300)]
    columns = {"name": rng.choice(names, 300), "contact": mail}
    found = roles(pd.DataFrame(columns | {"x": rng.random(300), "y": rng.random(300)}))
    assert found["name"] == found["contact"] == "id: left out"


def test_another_name_of_the_group_is_no_input_and_a_shared_category_is(rng):
    who = rng.integers(100, size=400)
    columns = {"who": who, "login": [f"u{n}w" for n in who], "town": [f"t{n % 12}" for n in who]}
    found = roles(pd.DataFrame(columns | {"y": rng.random(400)}), group="who", split="auto")
    assert found == {"town": "category: 12 values", "login": "group id: left out"}


def files_of(run):
    import pyarrow.parquet

    def content(path):
        parquet = path.suffix == ".parquet"
        return (
            str(pyarrow.parquet.read_table(path).to_pydict()).encode()
            if parquet
            else path.read_bytes()
        )

    return b"".join(content(path) for path in run.path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("form", "settings"), [("patient{:03}@example.org", {}), ("patient{:03}", {"group": "who"})]
)
def test_no_identifier_reaches_a_run_or_an_export_unless_asked_for(rng, caplog, form, settings):
    who = rng.integers(150, size=400)
    frame = pd.DataFrame({"who": map(form.format, who), "x": rng.normal(size=400), "y": who % 2})
    run = rung.train(frame, "y", examples=False, **QUICK | settings)
    rung.export(run)
    assert b"patient" not in files_of(run)
    run = rung.train(frame, "y", type={"who": "category"}, **QUICK | settings)
    assert rung.export(run).facts["personal"] == ["who"]
    assert b"patient" in files_of(run) and "identify people" in caplog.text


def test_capitals_in_a_text_are_read(rng):
    frame = tickets(rng, 300, 2).assign(y=rng.random(600) < 0.5)
    frame["text"] = frame["text"].where(~frame["y"], frame["text"].str.upper())
    assert rung.train(frame, "y", **QUICK).scores["test"]["accuracy"].value > 0.9


def test_the_answers_for_many_classes_are_few_enough_for_the_memory(rng):
    def planned(**settings):
        prepared = prepare(Sources(frame), Settings(target="y", split="random", **settings))
        return prepared.split, prepared.task.model.plan(
            prepared.examples, prepared.split, None, TrainContext()
        )

    frame = pd.DataFrame(
        {"x": rng.normal(size=15_000), "y": [f"k{n % 1500}" for n in range(15_000)]}
    )
    split, plan = planned(memory="2GiB")
    assert not split.folds and plan.train_sample * 1500 <= 3_000_000
    with pytest.raises(rung.RungError, match=r"1,500 outputs each.*dev_share.*memory=2GB"):
        planned(memory="1GB")
