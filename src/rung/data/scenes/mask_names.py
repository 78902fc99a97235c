"""The files in which tools name the values of their masks."""

import re

import numpy as np

from rung.core.errors import RungError
from rung.data.media.paths import read_cells
from rung.data.reading.cells import format_cell
from rung.data.scenes import columns
from rung.data.scenes.layout import FolderLayout
from rung.data.scenes.masks import pack_colours
from rung.data.scenes.record import numbers
from rung.data.text.files import read_lines
from rung.data.trees import File
from rung.settings import Reading

_TABLES = ("_classes.csv", "class_dict.csv")
"""Roboflow's has a pixel value and a class. CamVid's has a name, r, g and b."""
_LISTS = ("labelmap.txt", "label_colors.txt", "class_names.txt")
_RGB = r"(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3})"
_LINES = (
    rf"(?P<name>.+?):\s*(?:{_RGB})?\s*:[^:]*:[^:]*",
    rf"{_RGB}\s+(?P<name>.+)",
    "(?P<name>.+)",
)
"""CVAT's name:r,g,b:parts:actions, CamVid's r g b name, and LabelMe's bare name."""


def read_legend(layout: FolderLayout) -> dict[int, str]:
    """The class of each value or colour, from the first such file in the source or above it."""
    for file in layout.nearby((*_TABLES, *_LISTS)):
        read = _read_table if str(file).lower().endswith(".csv") else _read_list
        if legend := read(file, layout.reading):
            return legend
    return {}


def _read_table(file: File, reading: Reading) -> dict[int, str]:
    header = read_cells(file, reading, (), ()).header
    name, value = (columns.named(header, kind) for kind in (columns.LABELS, "(pixel)?value|id"))
    channels = [columns.named(header, channel) for channel in ("r|red", "g|green", "b|blue")]
    if not name or not (keys := [value] if value else [*filter(None, channels)]):
        return {}
    cells, legend = read_cells(file, reading, [name, *keys], ()).cells, {}
    for label, *levels in zip(*cells.values(), strict=True):
        colour = np.resize(numbers(levels, f"The row of {label!r} in {file}"), 3)
        legend[int(pack_colours(colour))] = format_cell(label)
    return legend


def _read_list(file: File, reading: Reading) -> dict[int, str]:
    """A class is known by its colour and, in masks that have none, by its place in the list."""
    lines = [line.strip() for line in read_lines(file, reading)]
    lines = [line for line in lines if line and not line.startswith(("#", "```"))]
    form = next(form for form in _LINES if not lines or any(re.fullmatch(form, n) for n in lines))
    by_place, by_colour = list[str](), {}
    for line in lines:
        if not (match := re.fullmatch(form, line)):
            raise RungError(
                f"The line {line!r} in {file} is not a class and a colour, as others are."
            )
        fields = match.groupdict()
        by_place.append(fields["name"].strip())
        if fields.get("r"):
            if max(colour := [int(fields[channel]) for channel in "rgb"]) > 255:
                raise RungError(f"The colour of {by_place[-1]!r} in {file} goes beyond 255.")
            by_colour[int(pack_colours(np.array(colour)))] = by_place[-1]
    return dict(enumerate(by_place)) | by_colour
