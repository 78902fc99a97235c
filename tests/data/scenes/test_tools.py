"""What was drawn in a labelling tool comes back from its export, to the pixel."""

import base64
import io
import json
import shutil
from functools import partial
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_masks

from rung.core.errors import RungError
from rung.data.images import list_images
from rung.data.scenes import infer_kind, kind_of, read_boxes, read_masks, read_points
from rung.data.scenes.masks import read_values
from rung.data.scenes.regions import Polygons
from rung.data.scenes.upright import make_upright
from rung.settings import Settings
from tests import made_exports as exports
from tests import made_scenes as made
from tests.seeded import seeded

SCENES = list(made.scenes(5))
SIZE = np.array([made.WIDTH, made.HEIGHT])
SETTINGS = Settings()


def outline(left, top, right, bottom):
    """An L within the box, so that neither the box nor a flip gives the same pixels."""
    x, y = (left + right + 1) // 2, (top + bottom + 1) // 2
    return [[left, top], [x, top], [x, y], [right, y], [right, bottom], [left, bottom]]


def pixels_of(left, top, right, bottom):
    inside = np.zeros(SIZE[::-1], bool)
    inside[top:bottom, left:right] = True
    inside[top : (top + bottom + 1) // 2, (left + right + 1) // 2 :] = False
    return inside


def runs_of(inside):
    runs = [len([*run]) for _, run in groupby(inside.ravel())]
    return [0] * int(inside.flat[0]) + runs


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def objects(scenes, folder, images="images"):
    """Each image's name and objects, once the image is saved."""
    for number, (pixels, boxes) in enumerate(scenes):
        name = made.picture(folder / images / f"{number:03}.png", pixels).name
        yield name, [(made.NAMES[kind], corners) for kind, *corners in boxes]


def labelme(folder, scenes, shape):
    for name, drawn in objects(scenes, folder, ""):
        shapes = []
        for group, (label, (a, b, c, d)) in enumerate(drawn):
            mask = base64.b64encode(png(pixels_of(a, b, c, d)[b:d, a:c].view(np.uint8))).decode()
            shapes += {
                "box": [{"shape_type": "rectangle", "points": [[c, b], [a, d]]}],
                "polygon": [{"shape_type": "polygon", "points": outline(a, b, c, d)}],
                "mask": [{"shape_type": "mask", "points": [[a, b], [c - 1, d - 1]], "mask": mask}],
                "points": [
                    {"shape_type": "point", "label": point, "points": [xy], "group_id": group}
                    for point, xy in (("head", [a, b]), ("tail", [c, d]))
                ],
            }[shape]
            shapes = [{"label": label, "group_id": None} | one for one in shapes]
        content = {
            "version": "5.4.1",
            "flags": {},
            "shapes": shapes,
            "imagePath": f"..\\old\\{name}",
        }
        content |= {"imageData": None, "imageHeight": made.HEIGHT, "imageWidth": made.WIDTH}
        made.text((folder / name).with_suffix(".json"), json.dumps(content, indent=2))
    return folder


def cvat_shape(shape, label, a, b, c, d):
    points = ";".join(f"{x:.2f},{y:.2f}" for x, y in outline(a, b, c, d))
    runs = ", ".join(map(str, runs_of(pixels_of(a, b, c, d)[b:d, a:c])))
    place = f'left="{a}" top="{b}" width="{c - a}" height="{d - b}"'
    return {
        "box": f'<box label="{label}" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}" z_order="0"/>',
        "polygon": f'<polygon label="{label}" points="{points}"/>',
        "mask": f'<mask label="{label}" rle="{runs}" {place}/>',
        "points": f'<skeleton label="{label}"><points label="head" outside="0" points="{a},{b}"/>'
        f'<points label="tail" outside="0" points="{c},{d}"/></skeleton>',
        "tag": f'<tag label="{label}"/>',
    }[shape]


def cvat(folder, scenes, shape):
    images = "\n".join(
        f'<image id="0" name="{name}" width="{made.WIDTH}" height="{made.HEIGHT}">'
        f"{''.join(cvat_shape(shape, label, *corners) for label, corners in drawn)}</image>"
        for name, drawn in objects(scenes, folder)
    )
    return made.text(folder / "annotations.xml", f"<annotations>\n{images}\n</annotations>")


def brush(inside):
    """As Label Studio packs a brush's RGBA: short stretches byte by byte, and long ones as runs."""
    rgba = (inside.repeat(4) * 255).tolist()
    bits = f"{len(rgba):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for value, run in groupby(rgba):
        count = len([*run])
        short = f"000{count - 1:03b}" + f"{value:08b}" * count
        bits += short if count <= 8 else f"111{count - 1:016b}{value:08b}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def region(kind, label, **value):
    sizes = {"original_width": made.WIDTH, "original_height": made.HEIGHT}
    return {"type": kind, "from_name": "label", "value": value | {kind: [label]}} | sizes


def label_studio(folder, scenes, shape, form="json", path="/data/upload/1/0a1b2c3d-{}"):
    tasks = []
    for number, (name, drawn) in enumerate(objects(scenes, folder), 1):
        results = []
        for label, corners in drawn:
            (x, y), (right, bottom) = (100 * np.reshape(corners, (2, 2)) / SIZE).tolist()
            points = (100 * np.array(outline(*corners)) / SIZE).tolist()
            results += {
                "box": [
                    region("rectanglelabels", label, x=x, y=y, width=right - x, height=bottom - y)
                ],
                "polygon": [region("polygonlabels", label, points=points)],
                "mask": [region("brushlabels", label, rle=brush(pixels_of(*corners)))],
                "points": [
                    region("keypointlabels", "head", x=x, y=y, width=0.3),
                    region("keypointlabels", "tail", x=right, y=bottom, width=0.3),
                ],
            }[shape]
        tasks.append(exports.label_studio_task(number, {"image": path.format(name)}, results))
    return exports.label_studio_export(folder, form, tasks)


def coco(folder, scenes, shape):
    document = json.loads((path := made.coco(folder, scenes)).read_text())
    for item in document["annotations"]:
        x, y, width, height = item["bbox"]
        inside = pixels_of(*(corners := (x, y, x + width, y + height)))
        packed = coco_masks.encode(np.asfortranarray(inside, np.uint8))["counts"].decode()
        item |= {
            "polygon": {"segmentation": [np.ravel(outline(*corners)).tolist()]},
            "mask": {"segmentation": {"size": inside.shape, "counts": packed}},
            "runs": {"segmentation": {"size": inside.shape, "counts": runs_of(inside.T)}},
        }[shape]
    return made.text(path, json.dumps(document))


def yolo(folder, scenes, shape):
    made.yolo(folder, scenes)
    for number, (_, boxes) in enumerate(scenes):
        rows = (folder / f"labels/{number:03}.txt").read_text().splitlines()
        for place, (kind, *corners) in enumerate(boxes):
            polygon = " ".join(map(str, (outline(*corners) / SIZE).ravel()))
            points = "".join(f" {x} {y} 2" for x, y in np.reshape(corners, (2, 2)) / SIZE)
            rows[place] = f"{kind} {polygon}" if shape == "polygon" else rows[place] + points
        made.text(folder / f"labels/{number:03}.txt", "\n".join(rows))
    pose = "kpt_shape: [2, 3]\nflip_idx: [1, 0]\nkpt_names:\n  0: [head, tail]\n"
    return made.text(folder / "data.yaml", pose * (shape == "points") + "names: [red, blue]")


def create_ml(folder, scenes, shape):
    def box(label, a, b, c, d):
        place = {"x": (a + c) / 2, "y": (b + d) / 2, "width": c - a, "height": d - b}
        return {"label": label, "coordinates": place}

    content = [
        {"image": name, "annotations": [box(label, *corners) for label, corners in drawn]}
        for name, drawn in objects(scenes, folder, "")
    ]
    return made.text(folder / "_annotations.createml.json", json.dumps(content))


def hub(folder, scenes, shape, embedded=True):
    def box(a, b, c, d):
        return [a, b, c, d] if shape == "corners" else [a, b, c - a, d - b]

    boxes = [[box(*corners) for _, *corners in drawn] for _, drawn in scenes]
    if not embedded:
        rows = [
            {"file_name": name, "objects": {"bbox": bbox, "categories": [n for n, _ in drawn]}}
            for (name, drawn), bbox in zip(objects(scenes, folder, ""), boxes, strict=True)
        ]
        return exports.json_lines(folder / "metadata.jsonl", rows)
    columns = {
        "image": [{"bytes": png(pixels), "path": None} for pixels, _ in scenes],
        "objects": [
            {"bbox": bbox, "category": [kind for kind, *_ in drawn]}
            for bbox, (_, drawn) in zip(boxes, scenes, strict=True)
        ],
    }
    category = {"category": exports.class_label(made.NAMES)}
    features = {"image": {"_type": "Image"}, "objects": {"feature": category, "_type": "Sequence"}}
    return exports.hub_parquet(folder / "train-00000-of-00001.parquet", columns, features)


STUDIO = {form: partial(label_studio, form=form) for form in exports.LABEL_STUDIO_FORMS}
TOOLS = {"labelme": labelme, "cvat": cvat, **STUDIO}
WRITERS = TOOLS | {"coco": coco, "yolo": yolo, "create ml": create_ml, "parquet": hub}
WRITERS["metadata.jsonl"] = partial(hub, embedded=False)
BOXES = [(tool, "box") for tool in (*TOOLS, "create ml", "parquet", "metadata.jsonl")]
REGIONS = [(tool, shape) for tool in (*TOOLS, "coco") for shape in ("polygon", "mask")]
REGIONS += [("coco", "runs"), ("yolo", "polygon")]


def upright(scenes):
    return make_upright(scenes.listing, scenes.marks, np.tile(SIZE, (len(scenes.marks), 1)))[0]


def boxes_in(source):
    images = upright(read_boxes(source, SETTINGS))
    return [[(box.label, *box.corners) for box in image.boxes] for image in images]


def boxes_drawn(scenes):
    return [[(made.NAMES[kind], *corners) for kind, *corners in boxes] for _, boxes in scenes]


def masks_in(source, known=None):
    """Each pixel's class name."""
    scenes = read_masks(source, SETTINGS, known)
    pairs = zip(scenes.marks, scenes.listing.items, strict=True)
    values = [read_values(image.mask, picture, SIZE, SETTINGS)[0] for image, picture in pairs]
    return np.vectorize(scenes.legend.get)(values)


def masks_drawn(scenes):
    names = np.full((len(scenes), *SIZE[::-1]), "background")
    for mask, (_, boxes) in zip(names, scenes, strict=True):
        for kind, *corners in boxes:
            mask[pixels_of(*corners)] = made.NAMES[kind]
    return names


def notes_of(scenes):
    return " ".join(f"{note.message} {note.advice}" for note in scenes.listing.notes)


@pytest.mark.parametrize(("tool", "shape"), [*BOXES, ("parquet", "corners")])
def test_boxes_are_read_from_the_file_its_folder_and_a_zip(tool, shape, tmp_path):
    source = WRITERS[tool](tmp_path / "set", SCENES, shape)
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "set")
    for given_source in (source, tmp_path / "set", archive):
        assert infer_kind(given_source, SETTINGS) == "boxes"
        assert boxes_in(given_source) == boxes_drawn(SCENES)


@pytest.mark.parametrize(("tool", "shape"), REGIONS)
def test_regions_give_named_masks_and_the_boxes_around_them(tool, shape, tmp_path):
    source = WRITERS[tool](tmp_path, SCENES, shape)
    assert infer_kind(source, SETTINGS) == ("boxes" if tool == "coco" else "masks")
    np.testing.assert_array_equal(masks_in(source), masks_drawn(SCENES))
    assert boxes_in(source) == boxes_drawn(SCENES)
    assert "--task segment" in notes_of(read_boxes(source, SETTINGS))


@pytest.mark.parametrize("tool", [*TOOLS, "yolo"])
def test_points_keep_their_names_and_places(tool, tmp_path):
    scenes = list(made.scenes(4, most=1))
    source = WRITERS[tool](tmp_path, scenes, "points")
    assert infer_kind(source, SETTINGS) == "points"
    read = read_points(source, SETTINGS)
    assert (read.names, read.mirror) == (("head", "tail"), (1, 0) if tool == "yolo" else None)
    expected = [((a, b), (c, d)) for _, ((_, a, b, c, d),) in scenes]
    assert [image.points for image in upright(read)] == expected


@seeded(25)
@given(st.integers(0, 1000), st.sampled_from(BOXES + REGIONS))
def test_any_objects_come_back(tmp_path_factory, seed, form):
    (tool, shape), scenes = form, [*made.scenes(2, seed), (SCENES[0][0], [])]
    source = WRITERS[tool](tmp_path_factory.mktemp("export"), scenes, shape)
    assert boxes_in(source) == boxes_drawn(scenes)
    if shape != "box":
        np.testing.assert_array_equal(masks_in(source), masks_drawn(scenes))


@seeded(30)
@given(st.integers(0, 10_000))
def test_polygons_are_filled_as_pycocotools_fills_them(seed):
    rng = np.random.default_rng(seed)
    angles, radii = np.sort(rng.uniform(0, 2 * np.pi, 9)), rng.uniform(20, 130, (9, 1))
    ring = (100 + radii * np.column_stack([np.cos(angles), np.sin(angles)])).ravel().tolist()
    Polygons([ring], "").paint(mask := np.zeros((180, 200), np.uint8), 1, (1, 1))
    expected = coco_masks.decode(coco_masks.frPyObjects([ring], 180, 200))[..., 0]
    assert np.sum(mask != expected) < 100


def edit(path, change):
    change(content := json.loads(path.read_text()))
    return made.text(path, json.dumps(content))


def test_each_tool_turns_a_box_about_its_own_pivot(tmp_path):
    scene = [(SCENES[0][0], [(0, 20, 8, 30, 12)])]
    xml = cvat(tmp_path / "cvat", scene, "box")
    made.text(xml, xml.read_text().replace("<box ", '<box rotation="90" '))
    assert boxes_in(xml) == [[("red", 23, 5, 27, 15)]]
    export = label_studio(tmp_path / "studio", scene, "box")
    edit(export, lambda tasks: tasks[0]["annotations"][0]["result"][0]["value"].update(rotation=90))
    assert boxes_in(export) == [[("red", 16, 8, 20, 18)]]


@pytest.mark.parametrize(
    "path",
    [
        "/data/local-files/?d=my%20photos/{}",
        "s3://bucket/2024/batch/{}?Signature=a/b",
        "http://localhost:8080/data/upload/3/0a1b2c3d-{}",
        "../../label-studio/media/upload/1/{}",
    ],
)
def test_label_studio_s_addresses_are_matched_by_their_endings(path, tmp_path):
    assert boxes_in(label_studio(tmp_path, SCENES, "box", path=path)) == boxes_drawn(SCENES)


def test_a_task_that_nobody_annotated_is_no_background(tmp_path):
    export = edit(label_studio(tmp_path, SCENES, "box"), lambda t: t[0].update(annotations=[]))
    assert boxes_in(export) == boxes_drawn(SCENES[1:])
    assert "1 images were skipped or never annotated" in notes_of(
        scenes := read_boxes(export, SETTINGS)
    )
    assert sorted(scenes.to_predict().listing.items) == sorted(tmp_path.glob("images/*"))


def test_labelme_s_own_copy_of_an_image_serves_where_the_file_is_gone(tmp_path):
    content = (labelme(tmp_path, SCENES, "box") / "000.png").read_bytes()
    edit(tmp_path / "000.json", lambda c: c.update(imageData=base64.b64encode(content).decode()))
    (tmp_path / "000.png").unlink()
    assert read_boxes(tmp_path, SETTINGS).listing.items[0] == content


def test_a_cvat_project_gives_its_splits_and_a_track_its_frames(tmp_path):
    shape = cvat_shape("box", "red", 1, 2, 9, 8)
    images = [f'<image name="1.png" subset="{name}">{shape}</image>' for name in ("Train", "Test")]
    for name in (
        "a/images/Train/1.png",
        "a/images/Test/1.png",
        "b/frame_000003.PNG",
        "b/frame_000004.PNG",
    ):
        made.picture(tmp_path / name, SCENES[0][0])
    xml = f"<annotations><meta><project/></meta>{''.join(images)}</annotations>"
    project = read_boxes(made.text(tmp_path / "a/annotations.xml", xml), SETTINGS).listing
    assert project.part.tolist() == [0, 2] and "Test" in project.ids[1]
    boxes = (shape.replace('label="red"', f'frame="{3 + n}" outside="{n}"') for n in (0, 1))
    xml = f'<annotations><track label="red">{"".join(boxes)}</track></annotations>'
    assert boxes_in(made.text(tmp_path / "b/annotations.xml", xml)) == [[("red", 1, 2, 9, 8)], []]


def test_later_polygons_are_drawn_in_the_training_masks_values(tmp_path):
    blue = [(SCENES[0][0], [(1, 2, 2, 12, 12)])]
    scenes = read_masks(labelme(tmp_path, blue, "polygon"), SETTINGS, {0: "0", 4: "red", 7: "Blue"})
    assert np.unique(scenes.marks[0].mask.draw(tuple(SIZE))).tolist() == [0, 7]


def test_coco_s_areas_and_ids_are_kept_past_roboflow_s_parent_category(tmp_path):
    def change(document):
        document["categories"].append({"id": 0, "name": "red", "supercategory": "none"})
        document["annotations"][0]["area"] = 40
        document["images"][0].update(width=2 * made.WIDTH, height=2 * made.HEIGHT)

    scenes = read_boxes(edit(made.coco(tmp_path, SCENES), change), SETTINGS)
    assert scenes.legend == {3: "red", 10: "blue"} and upright(scenes)[0].boxes[0].area == 10
    assert scenes.listing.table.cells["image_id"].tolist() == [0, 5, 10, 15, 20]


def test_tags_and_flags_are_classes_or_several_labels(tmp_path):
    single = list(made.scenes(6, most=1))
    xml = cvat(tmp_path / "cvat", single, "tag")
    for source in (xml, xml.parent):
        assert infer_kind(source, SETTINGS) == "tags"
        labels = list_images(source, SETTINGS).table.cells["label"].tolist()
        assert labels == [made.NAMES[boxes[0][0]] for _, boxes in single]
    labelme(tmp_path / "me", [(pixels, []) for pixels, _ in single[:3]], "box")
    for number in range(3):
        flags = {"wet": number > 0, "dark": number > 1}
        edit(tmp_path / f"me/{number:03}.json", lambda c, flags=flags: c.update(flags=flags))
    column = list_images(tmp_path / "me", SETTINGS).table.columns["label"]
    assert column.type.kind == "labels"
    assert column.cells(np.arange(3)).tolist() == ["", "wet", "wet|dark"]


def add_shape(kind):
    shape = {"label": "red", "shape_type": kind, "points": [[1, 1], [5, 1], [5, 5]]}
    return lambda content: content["shapes"].append(shape)


def test_shapes_for_two_tasks_ask_which_to_learn(tmp_path):
    edit(labelme(tmp_path, SCENES, "box") / "000.json", add_shape("polygon"))
    with pytest.raises(RungError, match="--task detect or --task segment"):
        infer_kind(tmp_path, SETTINGS)
    assert boxes_in(tmp_path)[0][-1] == ("red", 1, 1, 5, 5)
    assert "have only a box, which is filled" in notes_of(read_masks(tmp_path, SETTINGS))


def test_shapes_that_no_task_learns_are_named(tmp_path):
    edit(labelme(tmp_path / "a", SCENES, "box") / "000.json", add_shape("linestrip"))
    assert "1 shapes of the kind 'linestrip'" in notes_of(read_boxes(tmp_path / "a", SETTINGS))
    edit(labelme(tmp_path / "b", [(SCENES[0][0], [])], "box") / "000.json", add_shape("linestrip"))
    with pytest.raises(RungError, match="only shapes that no task learns: 'linestrip'"):
        infer_kind(tmp_path / "b", SETTINGS)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a/1.json": "{}", "b/2.json": "{}"}, r"1\.json in .* seems to annotate"),
        ({"annotations.xml": ""}, "annotations.xml in .* is empty"),
        ({"t.csv": 'file,a\na/1.png,"[{""x"": 1, ""original_width"": 9}]"'}, "column of shapes"),
        ({"via.json": '{"1.png9": {"regions": []}}'}, "via.json in .* --task image"),
        ({"t.csv": "file,EncodedPixels\na/1.png,1 3\nb/2.png,4 2\n"}, "column of shapes"),
    ],
)
def test_annotations_in_an_unknown_format_stop_the_guess(files, words, tmp_path):
    for name in ("a/1.png", "b/2.png"):
        made.picture(tmp_path / name, SCENES[0][0])
    made.text(tmp_path / "info.json", '{"licence": "CC0"}')
    made.text(tmp_path / "sites.csv", "site,x,y,width,height,points\nnorth,1,2,3,4,5\n")
    assert infer_kind(tmp_path, SETTINGS) is None
    for name, content in files.items():
        made.text(tmp_path / name, content)
    assert kind_of(tmp_path, SETTINGS) is None
    with pytest.raises(RungError, match=words):
        infer_kind(tmp_path, SETTINGS)


def test_dots_that_count_things_are_no_keypoints(tmp_path):
    label_studio(
        tmp_path, [(SCENES[0][0], [(0, 1, 1, 5, 5)] * count) for count in (1, 2)], "points"
    )
    with pytest.raises(RungError, match="has 2 points called 'head'"):
        read_points(tmp_path, SETTINGS)


@pytest.mark.parametrize(
    ("tool", "shape", "old", "new", "words"),
    [
        ("cvat", "box", "xtl", "left", "lacks the key 'xtl', so it is not CVAT's XML"),
        ("cvat", "mask", 'rle="', 'rle="9999999999, ', "A mask of 000.png .* damaged"),
        ("json", "box", '"width"', '"w"', "lacks the key 'width'"),
        ("csv", "box", '"[{', '"[[{', "The 'label' of .*000.png .* is not a list of regions"),
        ("cvat", "box", 'label="red"', 'label=" "', "An object of .* has no label"),
        ("json", "mask", '"rle": [', '"rle": [255,', "damaged"),
        ("labelme", "polygon", '"points": [', '"points": [[1, "x"],', "Shape 1 in .*000.json"),
        ("yolo", "points", "[2, 3]", "[3, 3]", "Line 1 of .* 3 points of 3 numbers"),
    ],
)
def test_a_faulty_export_is_named(tool, shape, old, new, words, tmp_path):
    source = WRITERS[tool](tmp_path, SCENES, shape)
    file = source / "000.json" if source.is_dir() else source
    made.text(file, file.read_text().replace(old, new, 1))
    with pytest.raises(RungError, match=words):
        boxes_in(source)
