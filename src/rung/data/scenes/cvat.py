"""CVAT's ``annotations.xml``, version 1.1: for images, or with tracks for a video's frames."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from xml.etree.ElementTree import Element

from rung.data.class_folders import part_named
from rung.data.scenes.documents import Document, ListedImage, expecting
from rung.data.scenes.record import Annotations, Point, Shape, numbers, stated_size
from rung.data.scenes.regions import Bitmap, Polygons, expand_runs
from rung.data.scenes.shapes import group_points
from rung.data.scenes.voc import parse_xml
from rung.data.text.files import read_text
from rung.data.trees import File
from rung.settings import Reading

_MAX_FRAMES = 1_000_000


def read_cvat(file: File, reading: Reading, named: bool) -> Document | None:
    """Read a CVAT file, or give ``None`` for other XML."""
    if not re.search(r"<annotations[\s>]", text := read_text(file, reading)):
        return None
    root = parse_xml(text, file)
    with expecting("CVAT's XML", file):
        images = [*_images(root, file, reading), *_frames(root, file, reading)]
    labels = (
        (label.findtext("name") or "").strip()
        for label in root.iterfind("meta/*/labels/label")
        if not label.findtext("parent")
    )
    classes = {name: number for number, name in enumerate(dict.fromkeys(labels), 1)}
    return Document(images, classes) if images else None


def _images(root: Element, file: File, reading: Reading) -> Iterator[ListedImage]:
    """A project keeps the images of each subset in a folder of its name."""
    for image in root.iterfind("image"):
        name, subset = image.attrib["name"], image.get("subset", "")
        size = stated_size(image.get("width"), image.get("height"))
        marks = _annotations(list(image), size, f"{name} in {file}", reading)
        in_folder = subset and root.find("meta/project") is not None
        yield ListedImage(f"{subset}/{name}" if in_folder else name, marks, part_named(subset))


def _frames(root: Element, file: File, reading: Reading) -> Iterator[ListedImage]:
    """A video's frames, by the names that CVAT saves them under."""
    frames = defaultdict(list)
    for track in root.iterfind("track"):
        for element in track:
            element.set("label", track.attrib["label"])
            frames[int(element.attrib["frame"])].append(element)
    for tag in root.iterfind("tag"):
        frames[int(tag.attrib["frame"])].append(tag)
    size = stated_size(*(root.findtext(f"meta//original_size/{s}") for s in ("width", "height")))
    tracked = root.find("track") is not None and frames
    for frame in sorted({*frames, *(_all_frames(root, frames) if tracked else ())}):
        marks = _annotations(frames.get(frame, ()), size, f"frame {frame} in {file}", reading)
        yield ListedImage(f"frame_{frame:06}", marks, implied=frame not in frames)


def _all_frames(root: Element, annotated: Collection[int]) -> range:
    """The numbers of a task's or a job's frames: as in the video or, in some exports, from 0."""
    start, stop, size = (
        int(root.findtext(f"meta/*/{key}") or 0) for key in ("start_frame", "stop_frame", "size")
    )
    step = re.search(r"step=([1-9]\d*)", root.findtext("meta/*/frame_filter") or "")
    in_video = range(start, stop + 1 if stop else 0, int(step[1]) if step else 1)
    return (in_video if all(n in in_video for n in annotated) else range(size))[:_MAX_FRAMES]


def _annotations(
    elements: Sequence[Element], size: tuple[float, float] | None, image: str, reading: Reading
) -> Annotations:
    shapes, tags, points = [], [], list[tuple[str | None, str, Point]]()
    for element in sorted(elements, key=lambda element: int(element.get("z_order", 0))):
        label, place = element.attrib["label"].strip(), f"A {element.tag} of {image}"
        if element.get("outside") == "1":
            continue
        if element.tag == "tag":
            tags.append(label)
        elif element.tag == "points":
            points += [(element.get("group_id"), label, xy) for xy in _pairs(element, place)]
        else:
            shapes.append(_shape(element, label, place, reading))
    return Annotations(shapes=[*shapes, *group_points(points)], tags=tags, stated=size)


def _pairs(element: Element, place: str) -> list[tuple[float, float]]:
    values = numbers(re.split("[;,]", element.attrib["points"].strip("; ")), place)
    return list(zip(values[::2], values[1::2], strict=True))


def _shape(element: Element, label: str, place: str, reading: Reading) -> Shape:
    def values(*names: str) -> tuple[float, ...]:
        return numbers((element.attrib[name] for name in names), place)

    (degrees,) = numbers([element.get("rotation", 0)], place)
    if element.tag == "box":
        left, top, right, bottom = values("xtl", "ytl", "xbr", "ybr")
        if not degrees:
            return Shape(label, (left, top, right, bottom))
        centre = (left + right) / 2, (top + bottom) / 2
        turned = Polygons.rectangle((left, top, right, bottom), place).rotate(degrees, centre)
        return Shape(label, turned.bounds(), turned)
    if element.tag == "polygon":
        return Shape(label, region=Polygons([_pairs(element, place)], place))
    if element.tag == "ellipse":
        x, y, *radii = values("cx", "cy", "rx", "ry")
        return Shape(label, region=Polygons.ellipse(x, y, radii, place).rotate(degrees, (x, y)))
    if element.tag == "mask":
        x, y, width, height = map(int, values("left", "top", "width", "height"))
        runs = element.attrib["rle"].split(",")
        unpack = partial(expand_runs, runs, (height, width), reading.max_pixels)
        return Shape(label, region=Bitmap(unpack, place, x, y))
    if element.tag == "skeleton":
        joints = [
            (
                joint.attrib["label"],
                None if joint.get("outside") == "1" else _pairs(joint, place)[0],
            )
            for joint in element.iterfind("points")
        ]
        return Shape(label, points=joints)
    return Shape(label, other=element.tag)
