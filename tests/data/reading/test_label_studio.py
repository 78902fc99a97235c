"""Label Studio's three forms of one project give the same examples."""

import zipfile

import pandas as pd
import pytest

from rung.data.reading.label_studio import flat_rows, read_export
from rung.data.trees import open_archive
from rung.settings import Reading
from tests.made_exports import LABEL_STUDIO_FORMS, label_studio_export, label_studio_task

SIZE = {"original_width": 640, "original_height": 480}
BOX = {"x": 10.5, "y": 20.0, "width": 30.0, "height": 5.0, "rotation": 0}


def box(label, **more):
    value = BOX | {"rectanglelabels": [label]}
    return {"from_name": "label", "type": "rectanglelabels", "value": value, **SIZE, **more}


@pytest.mark.parametrize("form", LABEL_STUDIO_FORMS)
def test_regions_come_from_the_latest_annotation(tmp_path, form):
    tasks = [
        label_studio_task(1, {"image": "a.jpg"}, [box("old")], [box("cat"), box("dog")]),
        label_studio_task(2, {"image": "b.jpg"}, []),
        label_studio_task(3, {"image": "c.jpg"}),
    ]
    path = label_studio_export(tmp_path, form, tasks)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(path, path.name)
    for file in (path, open_archive(tmp_path / "all.zip", Reading()).members[path.name]):
        first, empty, unlabelled = read_export(file, Reading())
        assert first.data == {"image": "a.jpg"}
        assert [(r.kind, r.labels) for r in first.results] == [
            ("rectanglelabels", ["cat"]),
            ("rectanglelabels", ["dog"]),
        ]
        assert first.results[0].value.items() >= (BOX | SIZE).items()
        assert (empty.results, unlabelled.results) == ([], None)


def test_a_shape_takes_the_label_that_shares_its_id_and_a_skip_is_no_annotation(tmp_path):
    shape = {"id": "r1", "from_name": "box", "type": "rectangle", "value": BOX, **SIZE}
    label = shape | {"from_name": "kind", "type": "labels", "value": BOX | {"labels": ["cat"]}}
    relation = {"from_id": "r1", "to_id": "r2", "type": "relation"}
    task = label_studio_task(1, {"image": "a.jpg"}, [shape, label, relation], [box("skipped")])
    task["annotations"][1]["was_cancelled"] = True
    (item,) = read_export(label_studio_export(tmp_path, "json", [task]), Reading())
    assert [(r.kind, r.labels) for r in item.results] == [("rectanglelabels", ["cat"])]


@pytest.mark.parametrize("form", LABEL_STUDIO_FORMS)
@pytest.mark.parametrize(
    ("kind", "place"),
    [("rectangle", BOX), ("ellipse", {"x": 9, "y": 9, "radiusX": 2, "radiusY": 3})],
)
def test_separate_labels_find_their_shapes_in_every_form(tmp_path, form, kind, place):
    results = []
    for number, (x, name) in enumerate([(1, None), (2, "cat"), (3, "dog"), (3, "cub")]):
        region, value = {"id": f"r{number}", **SIZE}, place | {"x": x}
        results.append(region | {"from_name": "shape", "type": kind, "value": value})
        if name:
            label = {"from_name": "label", "type": "labels", "value": value | {"labels": [name]}}
            results.append(region | label)
    task = label_studio_task(1, {"image": "a.jpg"}, results)
    (item,) = read_export(label_studio_export(tmp_path, form, [task]), Reading())
    assert sorted(
        (r.value["x"], r.kind.removesuffix("labels"), r.labels) for r in item.results
    ) == [
        (1, kind, []),
        (2, kind, ["cat"]),
        (3, kind, ["cub"]),
        (3, kind, ["dog"]),
    ]


def test_ground_truth_outranks_other_annotations_in_rows_and_in_regions(tmp_path):
    task = label_studio_task(1, {"image": "a.jpg"}, [box("true")], [box("later")])
    assert len([*flat_rows(task)]) == 2
    task["annotations"][0]["ground_truth"] = True
    (row,) = flat_rows(task)
    (item,) = read_export(label_studio_export(tmp_path, "json", [task]), Reading())
    assert row["label"][0]["rectanglelabels"] == item.results[0].labels == ["true"]


@pytest.mark.parametrize("text", ['{"images": [], "annotations": []}', '[{"annotations": ', "[1]"])
def test_other_files_are_no_export(tmp_path, text):
    (path := tmp_path / "a.json").write_text(text)
    assert read_export(path, Reading()) is None


def test_a_csv_export_may_have_been_saved_again_by_a_spreadsheet(tmp_path):
    tasks = [label_studio_task(n, {"image": f"{n}.jpg"}, [box("cat")]) for n in range(1, 6)]
    path = label_studio_export(tmp_path, "csv", tasks)
    expected = read_export(path, Reading())
    again = pd.read_csv(path).to_csv(sep=";", index=False)
    path.write_text(f"My project\n\n{again}\n;;;;;;;\n", "utf-8-sig")
    assert len(expected) == 5 and read_export(path, Reading()) == expected
