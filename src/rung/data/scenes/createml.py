"""Create ML's JSON, which Roboflow and labelImg write: boxes by their centres, in pixels."""

from typing import Any

from rung.data.reading.cells import format_cell
from rung.data.scenes.documents import Document, ListedImage, expecting, parse_json
from rung.data.scenes.record import Annotations, Shape, numbers
from rung.data.text.files import read_text
from rung.data.trees import File, start_of
from rung.settings import Reading


def read_createml(file: File, reading: Reading, named: bool) -> Document | None:
    """Read a Create ML file, or give ``None`` for other JSON."""
    start = start_of(file)
    if not all(key in start for key in (b'"image', b'"annotation', b'"coordinates"')):
        return None
    if not isinstance(content := parse_json(read_text(file, reading), file), list):
        return None
    with expecting("Create ML's JSON", file):
        return Document([_image(item, file) for item in content])


def _image(item: Any, file: File) -> ListedImage:
    name, shapes = str(item.get("imagefilename") or item["image"]), []
    for entry in item["annotation" if "annotation" in item else "annotations"]:
        sides = (entry["coordinates"][key] for key in ("x", "y", "width", "height"))
        x, y, width, height = numbers(sides, f"A box of {name} in {file}")
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        shapes.append(Shape(format_cell(entry["label"]), corners))
    return ListedImage(name, Annotations(shapes=shapes))
