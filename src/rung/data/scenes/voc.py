"""Pascal VOC: an XML file for each image, with boxes in pixels.

VOC counts pixels from 1 and includes both ends, so its box from 1 to 10 is rung's from 0 to 10.
Roboflow adds polygons to these files, and MIT's LabelMe writes polygons in place of the boxes.
"""

from xml.etree import ElementTree

from rung.core.errors import RungError
from rung.data.scenes.layout import FolderLayout
from rung.data.scenes.record import (
    IF_UNLABELLED,
    Annotations,
    Entry,
    Scenes,
    Shape,
    count_note,
    numbers,
    scenes_of,
    stated_size,
)
from rung.data.scenes.regions import Corners, Polygons
from rung.data.text.files import read_text
from rung.data.trees import File
from rung.settings import Reading

BACKGROUND = "images have no annotation file, and count as background"


def holds_voc(layout: FolderLayout) -> bool:
    """Whether the images have Pascal VOC's XML files."""
    paired = layout.partners(layout.photos, layout.ending(".xml"), sure=False)
    files = (layout.everything[name] for name in list(paired.values())[:5])
    return any("<annotation" in read_text(file, layout.reading) for file in files)


def read_voc(layout: FolderLayout, most: int | None = None) -> Scenes:
    """Read Pascal VOC's objects. An image with no XML file is background.

    With ``most``, only about so many images are read, from all over the set.
    """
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
        for name, part in list(parts.items())[:: len(parts) // most + 1 if most else 1]
    ]
    bare = [name for name in parts if name not in paired]
    notes += count_note(layout.source, bare, BACKGROUND, "warning", IF_UNLABELLED)
    lone = sorted(set(files) - {*paired.values(), *layout.beside})
    notes += count_note(layout.source, lone, "XML files have no image of their name", "warning")
    return scenes_of(layout.source, entries, notes)


def parse_xml(text: str, file: File) -> ElementTree.Element:
    """The root of an XML file's text."""
    try:
        return ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise RungError(f"{file} is not well-formed XML: {error}.") from error


def _read_xml(file: File, reading: Reading) -> Annotations:
    if not (text := read_text(file, reading).strip()):
        return Annotations()
    root, shapes = parse_xml(text, file), []
    for number, element in enumerate(root.findall("object"), 1):
        if (element.findtext("deleted") or "").strip() == "1":
            continue
        place = f"Object {number} in {file}"
        vertices = [
            part.text
            for part in element.iterfind("polygon//*")
            if part.tag.rstrip("0123456789") in ("x", "y")
        ]
        region = Polygons([numbers(vertices, place)], place) if vertices else None
        if region is None or element.find("bndbox") is not None:
            box: Corners | None = _corners(element, f"The bndbox of o{place[1:]}", reading)
        else:
            box = region.bounds() if element.findtext("type") == "bounding_box" else None
        if not (label := (element.findtext("name") or "").strip()):
            raise RungError(f"{place} has no name.")
        difficult = (element.findtext("difficult") or "").strip().casefold() in ("1", "true")
        shapes.append(Shape(label, box, region, difficult=difficult))
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    return Annotations(shapes=shapes, stated=size)


def _corners(element: ElementTree.Element, place: str, reading: Reading) -> Corners:
    sides = (element.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
    xmin, ymin, xmax, ymax = numbers(sides, place)
    is_click = (xmin, ymin) == (xmax, ymax)  # A slip in the labelling tool, and no object.
    if is_click or reading.voc_origin == 0:
        return xmin, ymin, xmax, ymax
    (left, right), (top, bottom) = _span(xmin, xmax), _span(ymin, ymax)
    return left, top, right, bottom


def _span(first: float, last: float) -> tuple[float, float]:
    """Some tools swap the ends, and some write 0 for the image's edge."""
    if last < first - 1:
        first, last = last, first
    return (0 if 0 <= first < 1 else first - 1), last
