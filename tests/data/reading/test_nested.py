"""Objects, vectors and lists give the same columns, whichever format holds them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rung.core.errors import RungError
from rung.data.reading import read_table
from rung.data.reading.nested import flat_row, parse_cell
from rung.data.reading.sources import first_rows
from rung.data.targets import fit_target
from rung.settings import Reading, Settings
from tests.seeded import seeded

RANDOM = np.random.default_rng(0)
GENRES = ["rock", "hip hop", "jazz", "soul, funk"]
ROWS = [
    {
        "user": {"age": int(RANDOM.integers(18, 80)), "home": {"town": "ab"[n % 2]}},
        "vector": RANDOM.normal(size=3).round(2).tolist(),
        "genres": RANDOM.permutation(GENRES)[: n % 3].tolist(),
        "y": n % 2,
    }
    for n in range(30)
]
EXPECTED = {
    "user.age": [row["user"]["age"] for row in ROWS],
    "user.home.town": [row["user"]["home"]["town"] for row in ROWS],
    **{f"vector[{at}]": [row["vector"][at] for row in ROWS] for at in range(3)},
    "genres": ["|".join(row["genres"]) or None for row in ROWS],
    "y": [row["y"] for row in ROWS],
}
FRAME = pd.DataFrame(ROWS)
ARRAYS = FRAME.assign(vector=FRAME.vector.map(np.array), genres=FRAME.genres.map(np.array))
FORMS = {
    "records": ROWS,
    "frame": FRAME,
    "arrays": ARRAYS,
    "a.jsonl": FRAME.to_json(orient="records", lines=True),
    "a.parquet": FRAME.to_parquet(),
    "python.csv": FRAME.to_csv(index=False),
    "numpy.csv": ARRAYS.to_csv(index=False),
    "json.tsv": FRAME.map(json.dumps).to_csv(index=False, sep="\t"),
}


def target(table, name):
    fitted, _ = fit_target(table, name, np.arange(table.rows), Settings(target=[name]))
    return fitted, fitted.truth(table)[0]


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_columns_in_training_and_later(read, plain, name):
    table = read(FORMS[name], name)
    assert plain(table) == EXPECTED and table.columns["genres"].type.kind == "labels"
    assert plain(read(FORMS[name], name, like=read(ROWS))) == EXPECTED


@pytest.mark.parametrize("name", FORMS)
def test_a_list_is_a_target_of_several_labels(read, name):
    fitted, truth = target(read(FORMS[name], name, cells=["genres"]), "genres")
    assert fitted.classes == tuple(sorted(GENRES))
    assert truth.tolist() == [[label in row["genres"] for label in fitted.classes] for row in ROWS]


def test_one_later_row_has_training_s_columns(read, plain):
    training, row = read(ROWS), {"user": None, "vector": None, "genres": ["jazz"], "y": 1}
    assert plain(read([row], like=training)) == {name: [None] for name in EXPECTED} | {
        "genres": ["jazz"],
        "y": [1],
    }
    with pytest.raises(RungError, match="vectors of 4 numbers, and the training file's had 3"):
        read([ROWS[0] | {"vector": [1.0, 2, 3, 4]}], like=training)
    for given_row, expected in ((ROWS[0], EXPECTED["vector[2]"][0]), (row, None)):
        assert flat_row(given_row, EXPECTED)["vector[2]"] == expected
    assert flat_row(ROWS[1], EXPECTED)["user.home.town"] == "b"


def test_a_column_takes_its_parts_with_it(read):
    assert list(read(ROWS, skip=["user", "vector"]).columns) == ["genres", "y"]
    assert "user.age" not in read(ROWS, settings={"type": {"user": "text"}}).columns
    table = read(ROWS, cells=["vector"])
    assert table.cells["vector"][0] == ROWS[0]["vector"] and "vector[0]" not in table.columns
    with pytest.raises(RungError, match=r"--target for each part: 'vector\[0\]'"):
        target(table, "vector")


def test_a_censored_number_may_lie_within_an_object(read, plain):
    rows = [{"lab": {"crp": cell}} for cell in [*range(5, 40, 2), "<5", None]] + [{"lab": None}]
    training = read(rows)
    assert plain(training)["lab.crp.censored"][-4:] == [0, -1, 0, 0]
    for row, crp, flag in zip(rows[-3:], (5, None, None), (-1, 0, 0), strict=True):
        assert plain(read([row], like=training)) == {"lab.crp": [crp], "lab.crp.censored": [flag]}
        assert flat_row(row, training.columns)["lab.crp.censored"] == flag


def test_a_multi_hot_target_is_labels_by_position(read):
    hot = RANDOM.integers(0, 2, (30, 4)).tolist()
    rows = [{"x": n / 2, "y": row} for n, row in enumerate(hot)]
    table = read(rows, cells=["y"])
    assert list(table.columns) == ["x", "y"] and target(table, "y")[1].tolist() == hot
    assert target(table, "y")[0].truth(read(rows, like=table, cells=["y"]))[0].tolist() == hot


def test_lists_of_one_label_are_classes(read):
    rows = [{"y": [label] if label else []} for label in ("New York", "Oslo", None) * 3]
    fitted, truth = target(read(rows, cells=["y"]), "y")
    assert fitted.classes == ("New York", "Oslo")
    np.testing.assert_array_equal(truth[:3, 0], [0, 1, np.nan])


@pytest.mark.parametrize("cell", [[{"a": 1}], [[0, 4, "PER"]], b"\x89PNG\0", [0.5] * 4])
def test_other_structure_is_no_input(read, cell):
    frame = pd.DataFrame({"odd": [cell, cell * 2] * 5, "y": [0, 1] * 5})
    kind = read(frame).columns["odd"].type
    assert kind.kind == "id" and "lists or files" in kind.withheld


def test_odd_values_within_structure(read, plain, notes):
    table = read([{"a": {"b": 1}, "v": [1, 10**400]}, {"a": "text", "v": [2, 3]}])
    assert plain(table) == {"a.b": [1, None], "v[0]": [1, 2], "v[1]": [None, 3]}
    assert "1 cell held no object" in notes(table)
    maps = pa.array([[("a", 1)], [("b", 2)]], pa.map_(pa.string(), pa.int64()))
    pq.write_table(pa.table({"m": maps, "hashes": [[2**62, 1], [1, 2]]}), "a.parquet")
    columns = read(Path("a.parquet")).columns
    assert columns["m"].type.withheld and columns["hashes[0]"].values.tolist() == [2**62, 1]


def test_an_embedded_file_is_given_whole_and_spelled_by_its_path(read, plain):
    images = [{"bytes": b"\x89PNG\0" + bytes([n]), "path": f"{n}.png"} for n in range(3)]
    content = pd.DataFrame({"image": images, "y": [0, 1, 0]}).to_parquet()
    table = read(content, "a.parquet", cells=["image"])
    assert table.cells["image"].tolist() == images
    assert plain(table)["image"] == ["0.png", "1.png", "2.png"]


@pytest.mark.parametrize("mark", ["|", ";", "; ", ",", ", ", "#", " "])
def test_labels_with_any_usual_separator(read, mark):
    names = ["blue", "green", "red", "white"]
    hot = RANDOM.integers(0, 2, (60, 4))
    cells = [mark.join(np.compress(row, names)) for row in hot]
    fitted, truth = target(read(pd.DataFrame({"y": cells}), cells=["y"]), "y")
    assert fitted.classes == tuple(names) and truth.tolist() == hot.tolist()


@pytest.mark.parametrize(
    "classes",
    [
        ["Paris, France", "Lyon, France", "Oslo, Norway", "Monaco"],
        ["agree", "disagree", "strongly agree", "strongly disagree", "neutral"],
        ["Toys", "Toys|Cars", "Toys|Dolls", "Books", "Books|Crime"],
        ["C#", "F#", "C", "Go"],
        ["[none]", "[1]", "other"],
    ],
)
def test_names_that_hold_a_separator_stay_classes(read, classes):
    assert read(pd.DataFrame({"y": classes * 9}), cells=["y"]).columns["y"].type.kind == "category"


def test_a_run_that_took_printed_lists_for_categories_still_does(read, plain):
    text = "tags,y\n\"['a', 'b']\",1\n['c'],0\n"
    training = read(text, settings={"type": {"tags": "text"}})
    assert plain(read(text, like=training))["tags"] == ["['a', 'b']", "['c']"]


def test_a_quick_look_has_the_names_of_the_table(tmp_path):
    for name in ("a.jsonl", "python.csv"):
        (tmp_path / name).write_text(FORMS[name])
        cells = first_rows(tmp_path / name, Reading())
        assert tuple(cells) == read_table(tmp_path / name, Reading()).header
        assert cells["user.age"] == EXPECTED["user.age"]


SCALAR = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=4)


@seeded(100)
@given(st.lists(SCALAR) | st.dictionaries(st.text(max_size=3), SCALAR | st.lists(SCALAR)))
def test_any_value_comes_back_from_json_and_from_python(value):
    assert parse_cell(json.dumps(value)) == parse_cell(repr(value)) == value


def test_numpy_s_own_spellings():
    assert parse_cell(repr([np.float32(0.5), np.int64(2)])) == [0.5, 2]
    np.testing.assert_array_equal(parse_cell("[1.e-05 nan\n -2.]"), [1e-5, np.nan, -2])


def test_a_label_in_a_list_may_hold_a_bar(read):
    lists = [["a|b", "c"], ["a|b"], ["c"], ["x, y", "c"]]
    table = read([{"y": labels} for labels in lists], cells=["y"])
    fitted, truth = target(table, "y")
    assert fitted.classes == ("a|b", "c", "x, y")
    assert truth.tolist() == [[label in row for label in fitted.classes] for row in lists]
    for cell in (["a|b", "c"], "a|b|c"):
        later = read([{"y": cell}], like=table, cells=["y"])
        assert fitted.truth(later)[0].tolist() == [[1, 1, 0]]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_type_makes_classes_or_labels_of_what_look_like_vectors(read, name):
    def saved(lists):
        frame = pd.DataFrame({"x": 1.5, "y": lists})
        is_csv = name.endswith("csv")
        return frame.to_csv(index=False) if is_csv else frame.to_json(orient="records", lines=True)

    text = saved([[3, 5], [5, 7], [3, 5]])
    with pytest.raises(RungError, match=r"--type .y=category.*--type .y=labels"):
        target(read(text, name, cells=["y"]), "y")
    classes = read(text, name, cells=["y"], settings={"type": {"y": "category"}})
    assert target(classes, "y")[1][:, 0].tolist() in ([0, 1, 0], [1, 0, 1])
    labels = read(text, name, cells=["y"], settings={"type": {"y": "labels"}})
    fitted, truth = target(labels, "y")
    assert truth.tolist() == [[1, 1, 0], [0, 1, 1], [1, 1, 0]]
    later = read(saved([[3, 5, 7]]), name, like=labels, cells=["y"])
    assert fitted.truth(later)[0].tolist() == [[1, 1, 1]]
