"""Small scenes whose boxes, masks, points and people are known, laid out as tools export them."""

import json

import numpy as np
import pandas as pd
from PIL import Image

NAMES = ("red", "blue")
WIDTH, HEIGHT = 48, 32
TINY = {"channels": [16, 16, 32], "epochs": 3}
STILL = dict.fromkeys(("flip", "scale", "shift", "rotate", "brightness", "contrast", "color"), 0)


def scenes(count=40, seed=0, most=2):
    """Each is pixels [32, 48, 3] and its (class, left, top, right, bottom), one in each half."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        pixels, boxes = rng.integers(0, 50, (HEIGHT, WIDTH, 3), dtype=np.uint8), []
        for half in rng.permutation(2)[: rng.integers(1, most + 1)]:
            kind, width, height = int(rng.integers(2)), *map(int, rng.integers(10, 17, 2))
            left, top = int(24 * half + rng.integers(24 - width)), int(rng.integers(32 - height))
            pixels[top : top + height, left : left + width, 2 * kind] = 240
            boxes.append((kind, left, top, left + width, top + height))
        yield pixels, boxes


def picture(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def voc_xml(boxes, size=(WIDTH, HEIGHT), origin=1):
    """VOC counts pixels from 1, and includes both ends."""
    objects = "".join(
        f"<object><name>{NAMES[kind]}</name><bndbox>"
        f"<xmin>{a + origin}</xmin><ymin>{b + origin}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for kind, a, b, c, d in boxes
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{stated}{objects}</annotation>"


def voc(folder, made, origin=1):
    for number, (pixels, boxes) in enumerate(made):
        picture(folder / f"JPEGImages/{number:03}.png", pixels)
        text(folder / f"Annotations/{number:03}.xml", voc_xml(boxes, origin=origin))
    return folder


def voc_from_zero(folder, made):
    """With the boxes' sides as they stand, which the stored runs were trained on."""
    return voc(folder, made, origin=0)


def yolo(folder, made, images="images", labels="labels"):
    for number, (pixels, boxes) in enumerate(made):
        picture(folder / images / f"{number:03}.png", pixels)
        rows = (
            f"{k} {(a + c) / 2 / WIDTH} {(b + d) / 2 / HEIGHT} {(c - a) / WIDTH} {(d - b) / HEIGHT}"
            for k, a, b, c, d in boxes
        )
        text(folder / labels / f"{number:03}.txt", "\n".join(rows))
    text(folder / "data.yaml", f"names: {list(NAMES)}")
    return folder


def coco(folder, made, name="_annotations.coco.json", images=""):
    """Ids have gaps."""
    document = {"images": [], "annotations": []}
    document["categories"] = [{"id": 7 * k + 3, "name": one} for k, one in enumerate(NAMES)]
    for number, (pixels, boxes) in enumerate(made):
        file = picture(folder / images / f"{number:03}.png", pixels).name
        document["images"].append(
            {"id": 5 * number, "file_name": file, "width": WIDTH, "height": HEIGHT}
        )
        for kind, a, b, c, d in boxes:
            entry = {"id": len(document["annotations"]) + 1, "image_id": 5 * number, "iscrowd": 0}
            entry |= {"category_id": 7 * kind + 3, "bbox": [a, b, c - a, d - b]}
            document["annotations"].append(entry | {"area": (c - a) * (d - b)})
    return text(folder / name, json.dumps(document))


def box_table(folder, made):
    rows = [
        (picture(folder / f"images/{number:03}.png", pixels).name, NAMES[kind], *corners)
        for number, (pixels, boxes) in enumerate(made)
        for kind, *corners in boxes
    ]
    return pd.DataFrame(rows, columns=["filename", "class", "xmin", "ymin", "xmax", "ymax"])


def mask_of(boxes):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for kind, left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = kind + 1
    return mask


def masks(folder, made, spell=lambda mask: mask, images="images/{}.png", to="masks/{}.png"):
    for number, (pixels, boxes) in enumerate(made):
        picture(folder / images.format(f"{number:03}"), pixels)
        picture(folder / to.format(f"{number:03}"), spell(mask_of(boxes)))
    return folder


def point_table(folder, made):
    """The top corners of each scene's first box, and the middle of its foot."""
    rows = [
        (picture(folder / f"images/{n:03}.png", pixels).name, a, b, c, b, (a + c) / 2, d)
        for n, (pixels, ((_, a, b, c, d), *_)) in enumerate(made)
    ]
    names = [f"{point}_{axis}" for point in ("left_top", "right_top", "foot") for axis in "xy"]
    return pd.DataFrame(rows, columns=["image", *names])


def portrait(person, photo):
    """Coloured bands that are the person's own, under the photo's own noise."""
    bands = np.random.default_rng(person).integers(30, 226, (4, 1, 3)).repeat(6, 0).repeat(20, 1)
    return (bands + np.random.default_rng([person, photo]).integers(-25, 26, bands.shape)).astype(
        np.uint8
    )


def people(folder, persons=range(15), photos=4):
    return [
        picture(folder / f"p{person:02}/{photo}.png", portrait(person, photo))
        for person in persons
        for photo in range(photos)
    ]


def video(path, frames, rate=10, turn=0, codec="libx264"):
    """A video that shows ``frames`` upright, though it stores them turned back by ``turn``."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    stored = [np.ascontiguousarray(np.rot90(pixels, -turn // 90)) for pixels in frames]
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate, options={"crf": "4", "qmax": "2"})
        stream.height, stream.width = stored[0].shape[:2]
        if turn:
            stream.set_display_rotation(turn)
        for pixels in stored:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode(None))
    return path
