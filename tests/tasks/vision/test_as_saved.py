"""Annotations as other tools save them, and folders that rung has written into."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import rung
from rung.data.images import list_images
from rung.data.scenes import kind_of, read_boxes
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.train.preparation import prepare
from tests import made_scenes as made

COLOURS = np.array([(0, 0, 0), (200, 0, 0), (0, 0, 250)], np.uint8)


def masks_read(folder):
    prepared = prepare(Sources(folder), Settings(**made.TINY))
    return prepared.task.target.classes, [one["mask"] for one in prepared.truth]


@pytest.mark.parametrize("every", [1, 2])
def test_masks_with_palettes_of_their_own_are_read_by_colour(tmp_path, every):
    folder = made.masks(tmp_path, made.scenes(), lambda mask: COLOURS[mask])
    expected = masks_read(folder)
    for path in sorted(folder.glob("masks/*"))[::every]:
        Image.open(path).convert("P", palette=Image.Palette.ADAPTIVE).save(path)
    assert masks_read(folder) == expected


def test_two_spellings_of_a_binary_mask_are_refused(tmp_path):
    tops = iter([1, 255] * 20)
    made.masks(tmp_path, made.scenes(), lambda mask: np.uint8(next(tops)) * (mask > 0))
    with pytest.raises(rung.RungError, match="0 and 1, and the others 0 and 255"):
        masks_read(tmp_path)


def test_predictions_left_in_the_data_are_not_its_labels(tmp_path):
    folder = made.yolo(tmp_path / "set", made.scenes())
    expected = read_boxes(folder, Settings()).marks
    run = rung.train(folder, **made.TINY | {"epochs": 1})
    run.predict(folder / "images", out=folder / "boxes.json")
    assert read_boxes(folder, Settings()).marks == expected


def test_a_yaml_may_lie_elsewhere_and_describe_poses(tmp_path):
    made.yolo(tmp_path / "set", made.scenes(1))
    made.text(tmp_path / "set/labels/000.txt", "0 .8 .8 .2 .2 .75 .75 .85 .85")
    lines = f"path: {tmp_path / 'set'}\ntrain: images\nkpt_shape: [2, 2]\nnames: [a]"
    (marks,) = read_boxes(made.text(tmp_path / "cfg/own.yaml", lines), Settings()).marks
    assert marks.boxes[0].corners == pytest.approx((0.7, 0.7, 0.9, 0.9))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("labels/x.txt", "0 .5 .5 .1 .1", "000.txt"),
        ("images/000.json", '{"shapes": []}', "LabelMe"),
    ],
)
def test_labels_that_cannot_be_used_are_named(tmp_path, name, content, words):
    made.picture(tmp_path / "images/000.png", np.zeros((8, 8), np.uint8))
    made.text(tmp_path / name, content)
    with pytest.raises(rung.RungError, match=words):
        rung.train(tmp_path)


def test_one_pair_of_sizes_beside_a_class_is_no_keypoint():
    frame = pd.DataFrame({"file": ["a.png", "b.png"], "size_x": 3, "size_y": 4})
    assert kind_of(frame, Settings()) == "points"
    assert kind_of(frame.assign(label="cat"), Settings()) is None


def test_one_colour_image_is_not_a_stack_of_rows():
    assert len(list_images(np.zeros((32, 40, 3), np.uint8), Settings(), labelled=False)) == 1


def test_an_image_with_more_objects_than_are_scored_gets_a_warning(tmp_path):
    made.yolo(tmp_path, made.scenes())
    rows = (f"0 {0.1 + n / 200} .5 .1 .1" for n in range(101))
    made.text(tmp_path / "labels/000.txt", "\n".join(rows))
    notes = prepare(Sources(tmp_path), Settings(**made.TINY)).examples.notes
    assert sum("over 100 objects" in one.message for one in notes) == 1


def test_people_are_named_by_their_table_or_their_one_folder(tmp_path):
    made.people(tmp_path / "people")
    known = rung.faces(rung.train(tmp_path / "people", task="faces", **made.TINY))
    paths = [str(path) for path in made.people(tmp_path / "new", [20], 2)]
    assert known.enroll(tmp_path / "new") == {"p20": 2}
    assert known.enroll(pd.DataFrame({"path": paths, "Name": "Ana"})) == {"p20": 2, "Ana": 2}


def test_boxes_in_later_files_take_the_spelling_of_training(tmp_path):
    main, dev = (made.voc(tmp_path / f"set{seed}", made.scenes(20, seed)) for seed in (0, 1))

    def labels():
        prepared = prepare(Sources(main, dev=dev), Settings(**made.TINY))
        later = prepared.task.examples(dev, labelled=True)
        return prepared.task.target.classes, str(list(prepared.truth)), str(list(later.truth))

    expected = labels()
    for path in dev.glob("Annotations/*"):
        path.write_text(path.read_text().replace(made.NAMES[0], made.NAMES[0].title() + "."))
    assert labels() == expected
