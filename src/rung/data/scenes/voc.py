"""Pascal VOC: an XML file for each image, with boxes in pixels."""

from xml.etree import ElementTree

from rung.core.errors import RungError
from rung.data.scenes.layout import FolderLayout
from rung.data.scenes.record import (
    Annotations,
    Box,
    Entry,
    Scenes,
    count_note,
    numbers,
    scenes_of,
    stated_size,
)
from rung.data.text.files import read_text
from rung.data.trees import File
from rung.settings import Reading

BACKGROUND = "images have no annotation file, and count as background"
IF_UNLABELLED = "If they hold objects that were never labelled, take them out."


def holds_voc(layout: FolderLayout) -> bool:
    """Whether the images have Pascal VOC's XML files."""
    paired = layout.partners(layout.photos, layout.ending(".xml"), sure=False)
    files = (layout.everything[name] for name in list(paired.values())[:5])
    return any("<annotation" in read_text(file, layout.reading) for file in files)


def read_voc(layout: FolderLayout) -> Scenes:
    """Read Pascal VOC boxes. An image with no XML file is background."""
    parts, notes = layout.parts(layout.photos, "main")
    files = layout.ending(".xml")
    paired = layout.partners(layout.photos, files)
    entries = [
        Entry(
            layout.id_of(name),
            layout.files[name],
            part,
            _read_xml(layout.everything[paired[name]], layout.reading)
            if name in paired
            else Annotations(),
        )
        for name, part in parts.items()
    ]
    bare = [name for name in parts if name not in paired]
    notes += count_note(layout.source, bare, BACKGROUND, "warning", IF_UNLABELLED)
    lone = sorted(set(files) - {*paired.values(), *layout.beside})
    notes += count_note(layout.source, lone, "XML files have no image of their name", "warning")
    return scenes_of(layout.source, entries, notes)


def _read_xml(file: File, reading: Reading) -> Annotations:
    if not (text := read_text(file, reading).strip()):
        return Annotations()
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise RungError(f"{file} is not well-formed XML: {error}.") from error
    boxes = []
    for number, element in enumerate(root.findall("object"), 1):
        place = f"The bndbox of object {number} in {file}"
        sides = (element.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
        left, top, right, bottom = numbers(sides, place)
        if not (label := (element.findtext("name") or "").strip()):
            raise RungError(f"Object {number} in {file} has no name.")
        difficult = (element.findtext("difficult") or "").strip().casefold() in ("1", "true")
        boxes.append(Box(label, (left, top, right, bottom), difficult=difficult))
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    return Annotations(tuple(boxes), stated=size)
