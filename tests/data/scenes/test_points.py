import json

import pytest

from rung.data.scenes import kind_of, read_points
from rung.settings import Settings
from tests import made_scenes as made

SCENES = list(made.scenes(8, most=1))


def drawn(frame):
    return [
        tuple(zip(row[::2], row[1::2], strict=True)) for row in frame.iloc[:, 1:7].values.tolist()
    ]


@pytest.mark.parametrize(
    "header",
    [
        "image,a_x,a_y,b_x,b_y,c_x,c_y",
        "file,x0,y0,x1,y1,x2,y2",
        "file,x1,y1,x2,y2,x3,y3",
        "path,X eye,Y eye,X ear,Y ear,X tip,Y tip",
        ",0,1,2,3,4,5",
    ],
)
def test_headers(header, tmp_path):
    frame = made.point_table(tmp_path, SCENES)
    frame.to_csv(tmp_path / "points.csv", header=header.split(","), index=False)
    for source in (tmp_path, tmp_path / "points.csv"):
        assert kind_of(source, Settings()) == "points"
        assert [one.points for one in read_points(source, Settings()).marks] == drawn(frame)


def test_a_target_makes_a_table_of_points_one_of_images(tmp_path):
    made.point_table(tmp_path, SCENES).to_csv(tmp_path / "points.csv", index=False)
    assert kind_of(tmp_path / "points.csv", Settings(target="foot_x")) is None


def test_hidden_points(tmp_path):
    frame = made.point_table(tmp_path, SCENES).astype({"foot_x": float}).assign(foot_visible=1)
    frame.loc[0, "foot_x"], frame.loc[2, "foot_visible"] = None, 0
    frame.loc[1, ["foot_x", "foot_y"]] = -1
    frame.to_csv(tmp_path / "points.csv", index=False)
    hidden = [one.points[2] is None for one in read_points(tmp_path, Settings()).marks]
    assert hidden == [True] * 3 + [False] * 5


def test_a_table_for_each_split_finds_the_folder_of_that_split(tmp_path):
    for part, own in (("test", SCENES[:3]), ("training", SCENES[3:])):
        made.point_table(tmp_path, own).to_csv(tmp_path / f"{part}_frames.csv", index=False)
        (tmp_path / "images").rename(tmp_path / part)
    found = read_points(tmp_path, Settings()).listing
    assert found.part.tolist() == [2] * 3 + [0] * 5
    assert [path.parent.name for path in found.items] == ["test"] * 3 + ["training"] * 5


def test_coco_gives_the_largest_object_and_says_so(tmp_path):
    document = json.loads((path := made.coco(tmp_path, SCENES[:1])).read_text())
    document["categories"][0]["keypoints"] = ["a", "b", "c"]
    objects = ([1, 1, 2, 2, 2, 2, 3, 3, 2], [5, 5, 2, 0, 0, 0, 30, 20, 1])
    document["annotations"] = [document["annotations"][0] | {"keypoints": one} for one in objects]
    made.text(path, json.dumps(document))
    assert kind_of(path, Settings()) == kind_of(tmp_path, Settings()) == "points"
    found = read_points(path, Settings())
    assert (found.names, found.marks[0].points) == (("a", "b", "c"), ((5, 5), None, (30, 20)))
    assert "several objects" in found.listing.notes[0].message
