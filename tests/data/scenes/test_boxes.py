"""Every layout, as tools export it, gives the boxes that were drawn."""

import json
import re
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rung.core.errors import RungError
from rung.data.images.decoding import decode_whole
from rung.data.images.saving import save_images
from rung.data.scenes import kind_of, read_boxes
from rung.data.scenes.upright import make_upright
from rung.settings import Settings
from tests import made_scenes as made
from tests.seeded import seeded

SCENES = list(made.scenes(6))
DRAWN = [[(made.NAMES[kind], *corners) for kind, *corners in boxes] for _, boxes in SCENES]


def read(source, **settings):
    found = read_boxes(source, Settings(**settings))
    sizes = decode_whole(found.listing, (8, 8), 3, Settings()).sizes
    marks, notes = make_upright(found.listing, found.marks, sizes)
    boxes = [[(box.label, *box.corners) for box in one.boxes] for one in marks]
    return (
        boxes,
        found.listing.part.tolist(),
        " ".join(n.message for n in (*found.listing.notes, *notes)),
    )


def table(folder, change=lambda frame: frame, **options):
    change(made.box_table(folder, SCENES)).to_csv(folder / "boxes.csv", index=False, **options)
    return folder


def saved(path, write, **options):
    write(made.box_table(path.parent, SCENES), path, **options)
    return path


def sized(f):
    return f.assign(x=f.xmin, y=f.ymin, w=f.xmax - f.xmin, h=f.ymax - f.ymin).iloc[
        :, [0, 1, 6, 7, 8, 9]
    ]


def relative(f):
    s = sized(f)
    shares = {"x_center": (s.x + s.w / 2) / 48, "y_center": (s.y + s.h / 2) / 32}
    return f.iloc[:, :2].assign(**shares, width=s.w / 48, height=s.h / 32)


LAYOUTS = {
    "voc": lambda folder: made.voc(folder, SCENES),
    "yolo": lambda folder: made.yolo(folder, SCENES),
    "yolo's yaml": lambda folder: made.yolo(folder, SCENES) / "data.yaml",
    "yolo side by side": lambda folder: made.yolo(folder, SCENES, "obj", "obj"),
    "coco's file": lambda folder: made.coco(folder, SCENES),
    "coco's folder": lambda folder: made.coco(folder, SCENES).parent,
    "coco apart": lambda f: made.coco(
        f, SCENES, "annotations/instances_train2017.json", "train2017"
    ),
    "table": table,
    "table's file": lambda folder: table(folder, sep=";") / "boxes.csv",
    "table with sizes": lambda folder: table(folder, lambda f: f.assign(width=48, height=32)),
    "table of sized boxes": lambda folder: table(folder, sized),
    "table of shares": lambda folder: table(folder, relative),
    "table of lists": lambda folder: table(
        folder, lambda f: f.iloc[:, :2].assign(bbox=sized(f).iloc[:, 2:].values.tolist())
    ),
    "parquet": lambda folder: saved(folder / "boxes.parquet", pd.DataFrame.to_parquet),
    "json records": lambda f: saved(f / "boxes.json", pd.DataFrame.to_json, orient="records"),
    "zip": lambda folder: shutil.make_archive(
        folder / "all", "zip", made.voc(folder / "a", SCENES)
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_recognised_and_read(layout, tmp_path):
    source = LAYOUTS[layout](tmp_path)
    assert kind_of(source, Settings()) == "boxes"
    assert read(source)[0] == DRAWN


def test_a_data_frame_is_read(tmp_path):
    frame = made.box_table(tmp_path, SCENES)
    frame["filename"] = [str(tmp_path / "images" / name) for name in frame["filename"]]
    assert kind_of(frame, Settings()) == "boxes" and read(frame)[0] == DRAWN


def test_voc_lists_give_the_splits_and_each_can_be_read_alone(tmp_path):
    made.voc(tmp_path, SCENES)
    lists = {"trainval": "000 001 002", "val": "002", "test": "003 004", "red_train": "005"}
    for name, stems in lists.items():
        made.text(tmp_path / f"ImageSets/Main/{name}.txt", "\r\n".join(stems.split()))
    boxes, parts, notes = read(tmp_path)
    assert (boxes, parts) == (DRAWN[:5], [0, 0, 1, 2, 2]) and "Left out the 1 images" in notes
    assert read(tmp_path / "ImageSets/Main/test.txt")[0] == DRAWN[3:5]


@pytest.mark.parametrize("form", ["{part}/{kind}", "{kind}/{part}"])
@pytest.mark.parametrize("start", ["../", "", "C:\\Users\\me\\data\\", "/content/export-1/"])
def test_yaml_paths_need_not_resolve(form, start, tmp_path):
    def place(part, kind="images"):
        return form.format(part=part, kind=kind)

    for part, own in (("train", SCENES[:4]), ("valid", SCENES[4:])):
        made.yolo(tmp_path, own, place(part), place(part, "labels"))
    names = "names:\n  1: blue\n  0: red"
    made.text(
        tmp_path / "data.yaml",
        f"train: {start}{place('train')}\nval: {start}{place('valid')}\ntest:\n{names}",
    )
    assert read(tmp_path) == (DRAWN, [0, 0, 0, 0, 1, 1], "")
    assert read(tmp_path / place("valid"))[0] == DRAWN[4:]


def test_an_empty_label_file_is_background_and_a_missing_one_is_counted(tmp_path):
    made.yolo(tmp_path, SCENES)
    (tmp_path / "labels/000.txt").write_text("")
    assert read(tmp_path)[::2] == ([[], *DRAWN[1:]], "")
    (tmp_path / "labels/001.txt").unlink()
    boxes, _, notes = read(tmp_path)
    assert boxes == [[], [], *DRAWN[2:]] and notes.startswith("1 images have no annotation file")


def test_a_polygon_is_its_hull_and_a_class_called_no_stays_a_word(tmp_path):
    made.yolo(tmp_path, SCENES[:1])
    made.text(tmp_path / "labels/000.txt", "1 0.25 0.5 0.5 0.25 0.75 0.75\n")
    made.text(tmp_path / "data.yaml", "names: [yes, no]")
    assert read(tmp_path)[0] == [[("no", 12, 8, 36, 24)]]


def test_boxes_are_clipped_dropped_and_counted(tmp_path):
    drawn = [
        (0, -3, 2, 10, 40),
        (0, 5, 5, 5, 9),
        (1, 60, 1, 70, 9),
        (1, 8, 8, 3, 3),
        (1, 2, 2, 9, 9),
    ]
    boxes, _, notes = read(made.voc(tmp_path, [(SCENES[0][0], drawn)]))
    assert boxes == [[("red", 0, 2, 10, 32), ("blue", 2, 2, 9, 9)]]
    assert all(
        words in notes for words in ("1 boxes reach", "2 boxes have no area", "1 boxes repeat")
    )


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("annotated_upright", [True, False])
def test_boxes_line_up_under_exif_rotation(orientation, annotated_upright, tmp_path):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[4:10, 8:28] = 255
    (exif := Image.Exif())[274] = orientation
    made.picture(tmp_path / "1.png", stored, exif=exif)
    made.text(tmp_path / "1.xml", made.voc_xml([(0, 8, 4, 28, 10)]))
    pixels = decode_whole(read_boxes(tmp_path, Settings()).listing, (48, 32), 1, Settings()).pixels
    bright = Image.fromarray(pixels[0, 0]).getbbox()
    if annotated_upright:
        made.text(tmp_path / "1.xml", made.voc_xml([(0, *bright)], (32, 48)))
    assert read(tmp_path)[0] == [[("red", *bright)]]


def test_boxes_follow_an_image_that_was_resized_after_labelling(tmp_path):
    made.picture(tmp_path / "1.png", SCENES[0][0])
    made.text(tmp_path / "1.xml", made.voc_xml([(0, 20, 10, 40, 30)], (96, 64)))
    boxes, _, notes = read(tmp_path)
    assert boxes == [[("red", 10, 5, 20, 15)]] and "scaled to fit" in notes


def test_a_row_without_a_box_is_a_background_image(tmp_path):
    made.picture(tmp_path / "images/bare.png", SCENES[0][0])
    table(tmp_path, lambda f: pd.concat([f, pd.DataFrame({"filename": ["bare.png"]})]))
    assert read(tmp_path)[0] == [*DRAWN, []]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("labels/001.txt", "0 24 16 10 10", r"Line 1 of .*001.txt seems to be in pixels"),
        ("labels/001.txt", "\n2 0.5 0.5 0.1 0.1", "Line 2 .* has the class 2"),
        ("labels/001.txt", "0 0.5 0.5 0.1", "should be a class's number"),
        ("labels/001.txt", "cat 0.5 0.5 0.1 0.1", "should hold numbers, and holds 'cat'"),
        ("data.yaml", "names: [a", "not valid YAML"),
        ("Annotations/001.xml", "<annotation><object>", "001.xml is not well-formed"),
        ("Annotations/001.xml", "<annotation><object/></annotation>", "bndbox of object 1"),
    ],
)
def test_a_faulty_file_is_named(name, content, words, tmp_path):
    (made.voc if name.endswith("xml") else made.yolo)(tmp_path, SCENES)
    made.text(tmp_path / name, content)
    with pytest.raises(RungError, match=words):
        read(tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d["annotations"][0].pop("bbox"), "lacks the key 'bbox'"),
        (lambda d: d["annotations"][0].update(category_id=4), "has the category 4"),
        (lambda d: d["images"][1].update(id=0), "one id to several images"),
        (lambda d: d["categories"][0].update(name=None), "category 3, which has no name"),
        (lambda d: d.pop("categories"), "is not COCO JSON"),
    ],
)
def test_faulty_coco_is_named(change, words, tmp_path):
    path = made.coco(tmp_path, SCENES)
    change(document := json.loads(path.read_text()))
    with pytest.raises(RungError, match=words):
        read(made.text(path, json.dumps(document)))


def test_class_folders_with_captions_and_other_tables_are_not_scenes(tmp_path):
    for number, (pixels, _) in enumerate(SCENES):
        for name in ("mask", "no_mask", "plain"):
            made.picture(tmp_path / f"a/{name}/{number}.png", pixels)
            made.text(tmp_path / f"a/{name}/{number}.txt", "2 people by a wall")
    made.text(tmp_path / "plots.csv", "x,y,width,height,price\n1,2,3,4,5\n2,3,4,5,6\n")
    assert (
        kind_of(tmp_path / "a", Settings()) is kind_of(tmp_path / "plots.csv", Settings()) is None
    )


def spans(side):
    return st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted)


BOXES = st.builds(
    lambda kind, x, y: (kind, x[0], y[0], x[1], y[1]),
    st.integers(0, 1),
    spans(made.WIDTH),
    spans(made.HEIGHT),
)


@seeded(40)
@given(
    st.lists(st.lists(BOXES, min_size=1, max_size=4, unique=True), min_size=1, max_size=3),
    st.sampled_from(["voc", "yolo", "coco", "table"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_boxes_come_back_from_any_layout(tmp_path_factory, drawn, layout, encoding, end):
    folder, scenes = tmp_path_factory.mktemp("boxes"), [(SCENES[0][0], own) for own in drawn]
    if layout == "table":
        made.box_table(folder, scenes).to_csv(folder / "boxes.csv", index=False)
    else:
        getattr(made, layout)(folder, scenes)
    for file in (one for one in folder.rglob("*.*") if one.suffix != ".png"):
        file.write_text(file.read_text(), encoding, newline=end)
    assert kind_of(folder, Settings()) == "boxes"
    assert read(folder)[0] == [[(made.NAMES[k], *sides) for k, *sides in own] for own in drawn]


def test_a_decimal_comma_is_read(tmp_path):
    made.text(made.yolo(tmp_path, SCENES) / "labels/000.txt", "1 0,5 0,5 0,25 0,5")
    assert read(tmp_path)[0][0] == [("blue", 18, 8, 30, 24)]


def test_coco_ids_that_became_floats_still_match(tmp_path):
    document = json.loads((path := made.coco(tmp_path, SCENES)).read_text())
    for one in document["annotations"]:
        one.update(image_id=float(one["image_id"]), category_id=float(one["category_id"]))
    assert read(made.text(path, json.dumps(document))) == (DRAWN, [0] * 6, "")


def test_spellings_of_one_label_are_one_class(tmp_path):
    def labels(cells, **known):
        table(tmp_path, lambda f: f[: len(cells)].assign(**{"class": cells}))
        found = read_boxes(tmp_path, Settings(), **known)
        return [box.label for one in found.marks for box in one.boxes], found.listing.notes

    found, (note,) = labels(["CAFÉ", "café", "café", "cafe\u0301", "a", "A"])
    assert found == ["café"] * 4 + ["a", "A"] and "2 labels spelled 'CAFÉ'" in note.message
    assert labels(["Red.", "blue"], classes=("red", "Blue"))[0] == ["red", "Blue"]
    made.text(made.yolo(tmp_path / "declared", SCENES) / "data.yaml", "names: [Go, GO]")
    assert {box[0] for own in read(tmp_path / "declared")[0] for box in own} == {"Go", "GO"}


@pytest.mark.parametrize("layout", [made.voc, partial(made.yolo, labels="boxes")])
def test_what_rung_has_drawn_is_no_background_image(layout, tmp_path):
    layout(tmp_path, SCENES)
    drawings = [tmp_path / f"drawn/{number:03}.jpg" for number in range(6)]
    save_images((Image.fromarray(pixels) for pixels, _ in SCENES), drawings)
    assert read(tmp_path) == (DRAWN, [0] * 6, "")


def test_a_set_of_backgrounds_alone_is_read(tmp_path):
    made.yolo(tmp_path, [(pixels, []) for pixels, _ in SCENES])
    assert read(tmp_path) == read(tmp_path / "images") == ([[]] * 6, [0] * 6, "")


def test_voc_counts_from_one_and_includes_both_ends(tmp_path):
    made.picture(tmp_path / "1.png", SCENES[0][0])
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format
    boxes = (sides(1, 1, 48, 32), sides(0, 5, 10, 5), sides(9, 9, 3, 3), sides(7, 7, 7, 7))
    objects = (f"<object><name>a</name><bndbox>{box}</bndbox></object>" for box in boxes)
    made.text(tmp_path / "1.xml", f"<annotation>{''.join(objects)}</annotation>")
    boxes, _, notes = read(tmp_path)
    assert boxes == [[("a", 0, 0, 48, 32), ("a", 0, 4, 10, 5), ("a", 2, 2, 9, 9)]]
    assert notes.startswith("1 boxes have no area")
    assert read(tmp_path, voc_origin=0)[0] == [[("a", 1, 1, 48, 32), ("a", 3, 3, 9, 9)]]


@pytest.mark.parametrize(
    ("name", "sets", "parts", "words"),
    [
        ("data.yaml", "train: a.txt\nval: b.txt\ntest: c.txt", [0, 0, 0, 1, 1, 2], "^$"),
        ("data.yaml", "train: [images/a, images/gone]\nval: images/b", [0, 0, 0, 1, 1], "/gone'"),
        ("data.yaml", "train: lost.txt\nval: images/b", [0, 0, 0, 1, 1], "1 images that lost.txt"),
        (
            "cfg/x.yaml",
            "path: ..\ntrain: [images/a, images/c]\nval: [images/b]",
            [0, 0, 0, 1, 1, 0],
            "^$",
        ),
        (
            "cfg/x.yaml",
            "train: ../images/a\nval: ../images/b\ntest: ../c.txt",
            [0, 0, 0, 1, 1, 2],
            "^$",
        ),
    ],
)
def test_a_yaml_s_sets_are_folders_lists_of_them_or_text_files(name, sets, parts, words, tmp_path):
    """The images of all sets have the same names."""
    for folder, own in (("a", SCENES[:3]), ("b", SCENES[3:5]), ("c", SCENES[5:])):
        made.yolo(tmp_path, own, f"images/{folder}", f"labels/{folder}")
        lines = (f"./images/{folder}/{number:03}.png\n" for number in range(len(own)))
        made.text(tmp_path / f"{folder}.txt", "".join(lines))
    made.text(tmp_path / "lost.txt", (tmp_path / "a.txt").read_text() + "./images/a/009.png")
    boxes, given_parts, notes = read(made.text(tmp_path / name, f"{sets}\nnames: [red, blue]"))
    assert (boxes, given_parts) == (DRAWN[: len(parts)], parts) and re.search(words, notes)


def pictures(folder):
    """Saves the scenes' images and one with no object. Gives each name with its boxes."""
    pixels = [pixels for pixels, _ in SCENES] + [SCENES[0][0]]
    names = [made.picture(folder / f"a {n}.png", one).name for n, one in enumerate(pixels)]
    return list(zip(names, [*DRAWN, []], strict=True))


def via(folder, name="rect"):
    rows = []
    for image, boxes in pictures(folder):
        for label, left, top, right, bottom in boxes:
            shape = {
                "name": name,
                "x": left,
                "y": top,
                "width": right - left,
                "height": bottom - top,
            }
            rows.append((image, json.dumps(shape, default=int), json.dumps({"animal": label})))
        rows += [] if boxes else [(image, "{}", "{}")]
    header = ["filename", "region_shape_attributes", "region_attributes"]
    pd.DataFrame(rows, columns=header).to_csv(folder / "via.csv", index=False)
    return folder / "via.csv"


def retinanet(folder):
    lines = [
        ",".join(map(str, [image, *sides, label]))
        for image, boxes in pictures(folder)
        for label, *sides in boxes or [[""] * 5]
    ]
    return made.text(folder / "_annotations.csv", "\r\n".join(lines))


def keras_yolo(folder):
    lines = [
        image + "".join(f" {a},{b},{c},{d},{made.NAMES.index(name)}" for name, a, b, c, d in boxes)
        for image, boxes in pictures(folder)
    ]
    made.text(folder / "_classes.txt", "\n".join(made.NAMES))
    return made.text(folder / "_annotations.txt", "\n".join(lines))


def list_of_objects(folder):
    rows = [
        {
            "file_name": image,
            "objects": [{"bbox": [a, b, c - a, d - b], "category": n} for n, a, b, c, d in boxes],
        }
        for image, boxes in pictures(folder)
    ]
    lines = (json.dumps(row, default=int) for row in rows)
    return made.text(folder / "metadata.jsonl", "\n".join(lines))


@pytest.mark.parametrize("write", [via, retinanet, keras_yolo, list_of_objects])
def test_lists_of_boxes_as_other_tools_write_them(tmp_path, write):
    path = write(tmp_path / "set")
    for source in (path, path.parent, shutil.make_archive(tmp_path / "all", "zip", path.parent)):
        assert kind_of(source, Settings()) == "boxes"
        assert read(source)[0] == [*DRAWN, []]


def test_via_s_other_shapes_are_refused(tmp_path):
    path = via(tmp_path)
    path.write_text(path.read_text().replace('""rect""', '""polygon""', 1))
    with pytest.raises(RungError, match=r"'polygon'.* only rectangles"):
        read(path)


def test_a_table_of_paths_and_five_numbers_is_no_list_of_boxes(tmp_path):
    lines = (f"{image},1,2,3,4,0.5" for image, _ in pictures(tmp_path))
    assert kind_of(made.text(tmp_path / "sizes.csv", "\n".join(lines)), Settings()) != "boxes"


@pytest.mark.parametrize(("start", "step", "named"), [(0, 1, 1), (10, 5, 5), (10, 5, 1)])
def test_a_video_s_frames_outside_every_track_are_background(tmp_path, start, step, named):
    frames = [start * (named == step) + named * n for n in range(5)]
    for frame in frames[:4]:  # The last one has been deleted.
        made.picture(tmp_path / f"images/frame_{frame:06}.PNG", SCENES[0][0])
    made.text(
        tmp_path / "annotations.xml",
        f"<annotations><meta><task><size>5</size><start_frame>{start}</start_frame>"
        f"<stop_frame>{start + 4 * step}</stop_frame><frame_filter>step={step}</frame_filter>"
        f'</task></meta><track label="car"><box frame="{frames[1]}" xtl="1" ytl="2" xbr="9" '
        'ybr="8"/></track></annotations>',
    )
    boxes, _, notes = read(tmp_path)
    assert boxes == [[], [("car", 1, 2, 9, 8)], [], []] and "3 frames have no annotation" in notes
