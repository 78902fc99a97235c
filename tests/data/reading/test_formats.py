"""The files of statistics packages, data hubs and labelling tools give the table that they hold."""

import json
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from rung.core.errors import RungError
from rung.data.reading import hub, is_table, read_table
from rung.data.targets import fit_target
from rung.settings import Reading, Settings
from tests.made_exports import (
    LABEL_STUDIO_FORMS,
    class_label,
    hub_parquet,
    json_lines,
    label_studio_export,
    label_studio_task,
)

CODES = pd.DataFrame(
    {"spend": [1.5, np.nan, 3.25, 4], "plan": [1.0, 2, 1, np.nan], "mood": [1.0, 3, 5, 4]}
)
LABELS = {"plan": {1: "basic", 2: "plus"}, "mood": {1: "bad", 5: "good"}}
EXPECTED = {
    "spend": [1.5, None, 3.25, 4],
    "plan": ["basic", "plus", "basic", None],
    "mood": [1, 3, 5, 4],
}
ARFF = """% a comment
@RELATION members
@attribute 'monthly spend' REAL
@attribute grade {1, 2}
@attribute note string
@attribute joined DATE "yyyy-MM-dd"
@data
1.5,2,'it\\'s, fine',2024-01-02
?,1,?,2024-01-03
{1 2, 2 'x', 3 2024-01-04}
"""


def test_stata_has_value_labels_and_missing_values(tmp_path, read, plain):
    CODES.to_stata(path := tmp_path / "a.dta", write_index=False, value_labels=LABELS)
    assert plain(read(path)) == EXPECTED


@pytest.mark.parametrize("name", ["a.sav", "a.zsav"])
def test_spss_has_missing_values_of_its_own_and_a_later_file_is_read_alike(
    tmp_path, read, plain, name
):
    def saved(frame):
        options = {"variable_value_labels": LABELS, "missing_ranges": {"spend": [77], "plan": [77]}}
        pyreadstat.write_sav(frame, tmp_path / name, compress=name == "a.zsav", **options)
        return tmp_path / name

    training = read(saved(CODES.fillna(77)))
    assert plain(training) == EXPECTED
    later = plain(read(saved(CODES[:1]), like=training))  # All its moods have labels.
    assert later == {name: cells[:1] for name, cells in EXPECTED.items()}


def test_arff_has_nominal_numbers_quotes_dates_and_sparse_rows(read, plain):
    assert plain(read(ARFF, "a.arff")) == {
        "monthly spend": [1.5, None, 0],
        "grade": ["2", "1", "2"],
        "note": ["it's, fine", None, "x"],
        "joined": [pd.Timestamp(2024, 1, day).timestamp() for day in (2, 3, 4)],
    }


@pytest.mark.parametrize(("name", "module"), [("a.arff", "arff"), ("a.sav", "pyreadstat")])
def test_a_broken_file_or_a_missing_extra_is_named(read, monkeypatch, name, module):
    with pytest.raises(RungError, match=f"Cannot read .*{name} as "):
        read(ARFF.replace("1.5,2", "1.5,3"), name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(RungError, match=r"pip install .*rung\[stats\]"):
        read(ARFF, name)


def test_r_s_write_table(read, plain):
    text = '"name" "spend"\n"1" "New York" 1.5\n"2" "a \\"b\\" c" NA\n"3" "x,y" 3\n"4" "z" 2\n'
    table = plain(read(text, "a.txt"))
    assert plain(read(text.replace("\n", "  \n"), "a.txt")) == table
    assert table["name"] == ["New York", 'a "b" c', "x,y", "z"]
    assert table["spend"] == [1.5, None, 3, 2]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["records", "split", "table", "columns", "wrapped", "lines"])
def test_json_in_the_shapes_that_pandas_and_web_services_write(tmp_path, plain, orient, indent):
    frame, path = pd.DataFrame({"a": [1.5, 2.5], "y": ["é", "z"]}), tmp_path / "a.json"
    rows = frame.to_dict("records")
    if orient == "wrapped":
        path.write_text(json.dumps({"count": 2, "tags": ["x"], "results": rows}, indent=indent))
    elif orient == "lines":
        json_lines(path, rows)
    else:
        options = {"index": False} if orient == "table" else {}
        frame.to_json(path, orient=orient, indent=indent, force_ascii=False, **options)
    assert is_table(path) and plain(read_table(path, Reading())) == frame.to_dict("list")


def test_json_may_have_a_list_for_each_column(read, plain):
    assert plain(read('{"a": [1.5, 2], "y": ["x", "z"]}', "a.json")) == {
        "a": [1.5, 2],
        "y": ["x", "z"],
    }


def test_fasttext_has_labels_anywhere_in_a_line(read, plain):
    lines = (
        "__label__a one, two\n\n__label__a __label__b-c three\nfour __label__d\n__label__1 , x\n"
    )
    assert plain(read(lines, "cooking.train")) == {
        "label": ["a", "a|b-c", "d", "1"],
        "text": ["one, two", "three", "four", "x"],
    }


def test_class_names_come_from_parquet_s_metadata(tmp_path, read, plain):
    names = class_label(["cat", "dog"])
    columns = {"label": [1, 0, -1], "tags": [[0, 1], [1], []], "objects": [{"category": [1]}] * 3}
    features = {"label": names, "tags": {"feature": names, "_type": "Sequence"}}
    features["objects"] = {"feature": {"category": names}, "_type": "Sequence"}
    table = read(hub_parquet(tmp_path / "a.parquet", columns, features), cells=["objects.category"])
    assert plain(table)["label"] == ["dog", "cat", None]
    assert plain(table)["tags"] == ["cat|dog", "dog", None]
    assert table.cells["objects.category"][0] == ["dog"]


def test_a_hub_s_folder_has_a_table_for_each_split(tmp_path, read, plain):
    shards = {"train-00000-of-00002": [1], "train-00001-of-00002": [2, 3], "validation-0": [4]}
    for name, values in shards.items():
        hub_parquet(tmp_path / "data" / f"{name}.parquet", {"x": values}, {})
    (tmp_path / "README.md").write_text("---")
    splits = hub.split_files(tmp_path)
    assert {part: plain(read(splits[part]))["x"] for part in splits} == {0: [1, 2, 3], 1: [4]}
    hub_parquet(tmp_path / "other" / "train-0.parquet", {"x": [1]}, {})
    with pytest.raises(RungError, match="several tables for one split"):
        hub.split_files(tmp_path)
    (tmp_path / "photo.jpg").touch()
    assert hub.split_files(tmp_path) == {}


def answers(name, kind, value):
    return {"from_name": name, "to_name": "text", "type": kind, "value": {kind: value}}


@pytest.mark.parametrize("form", LABEL_STUDIO_FORMS)
def test_label_studio_gives_classes_labels_and_numbers_and_no_other_input(tmp_path, form):
    rng, topics = np.random.default_rng(0), ["bills", "log in", "post"]
    hot, stars = rng.integers(0, 2, (30, 3)), rng.uniform(1, 5, 30).round(1)
    tasks = []
    for n, row in enumerate(hot):
        chosen = (
            [answers("topics", "choices", np.compress(row, topics).tolist())] if any(row) else []
        )
        results = [*chosen, answers("stars", "number", stars[n])]
        tasks.append(label_studio_task(n + 1, {"text": f"[{n}] the text {n} of us all"}, results))
    tasks.append(label_studio_task(99, {"text": "a text that nobody has labelled yet"}))
    path = label_studio_export(tmp_path, form, tasks)
    for name, expected in (("topics", hot), ("stars", stars[:, None])):
        table = read_table(path, Reading(), cells=[name])
        kinds = {name: column.type.kind for name, column in table.columns.items()}
        assert [other for other in kinds if kinds[other] != "id" and other != name] == ["text"]
        target, _ = fit_target(table, name, np.arange(30), Settings(target=[name]))
        stored = [table.columns[name].type]
        for source in (table, read_table(path, Reading(), stored=stored, cells=[name])):
            truth = target.truth(source)[0]
            assert truth[:30].tolist() == expected.tolist() and np.isnan(truth[30]).all()


def test_doccano_s_comments_are_no_input(read):
    rows = [
        {"id": 1 + n % 9, "text": "a", "label": ["x"], "Comments": [f"c{n % 2}"]} for n in range(30)
    ]
    assert {name for name, c in read(rows).columns.items() if c.type.withheld} == {"id", "Comments"}


def test_value_labels_make_categories_only_where_most_answers_have_one(
    tmp_path, read, plain, notes
):
    frame = pd.DataFrame(
        {
            "age": [20.0, 31, 47, 52, 89, 66],
            "kids": [0.0, 1, 2, 8, 9, 3],
            "party": [1.0, 2, 3, 4, 8, 1],
            "scale": [1.0, 2, 3, 4, 5, 3],
        }
    )
    labels = {
        "age": {89: "89 or older"},
        "kids": {8: "Don't know", 9: "Refused"},
        "party": {1: "Red", 2: "Blue", 3: "Green", 8: "Don't know"},
        "scale": {1: "bad", 3: "fair", 5: "good"},
    }
    nominal = dict.fromkeys(("age", "kids"), "nominal")
    pyreadstat.write_sav(
        frame, path := tmp_path / "a.sav", variable_value_labels=labels, variable_measure=nominal
    )
    table = read(path)
    assert plain(table) == {
        "age": frame.age.tolist(),
        "kids": [0, 1, 2, None, None, 3],
        "party": ["Red", "Blue", "Green", "4", "Don't know", "Red"],
        "scale": frame.scale.tolist(),
    }
    assert "2 cells of 8 or 9 counted as missing" in notes(table) and "'age'" in notes(table)
    assert plain(read(frame, like=table))["kids"] == plain(table)["kids"]
    assert plain(read(path, settings={"na_values": []}))["kids"] == frame.kids.tolist()


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_prodigy_s_labels_count_only_if_they_were_accepted(read, plain, notes, name):
    frame = pd.DataFrame({"answer": ["accept", "reject", "ignore", "accept"], "label": [*"abab"]})
    frame = frame.assign(text="some words", _task_hash=[5, -7, 90, 2], _annotator_id=[*"xyxy"])
    is_csv = name.endswith("csv")
    text = frame.to_csv(index=False) if is_csv else frame.to_json(orient="records", lines=True)

    def truth(table, target):
        fitted, _ = fit_target(table, target, np.arange(4), Settings(target=[target]))
        return fitted.truth(table)[0][:, 0]

    table = read(text, name, cells=["label"])
    np.testing.assert_array_equal(np.isnan(truth(table, "label")), [0, 1, 1, 0])
    assert "2 rows that the annotator did not accept" in notes(table)
    assert all(table.columns[n].type.withheld for n in ("answer", "_task_hash", "_annotator_id"))
    table = read(text, name, cells=["answer"])
    np.testing.assert_array_equal(np.isnan(truth(table, "answer")), [0, 0, 1, 0])
    assert plain(table)["label"] == [*"abab"]


def test_older_doccano_s_records_are_no_inputs(read):
    rows = "".join(f"{n},text {n},{n % 2},{n % 3},{'ab'[n % 2]}\n" for n in range(9))
    columns = read("id,text,label,user,annotation_approver\n" + rows, cells=["label"]).columns
    assert [n for n in columns if columns[n].type.withheld] == ["id", "user", "annotation_approver"]
