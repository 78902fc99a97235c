"""The values in a mask's file, and the classes that they stand for.

A value is a grey level or a palette's index. A colour is its 24 bits with a 25th set.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from rung.core.errors import RungError, listing
from rung.core.records import Finding, Severity
from rung.data.images.medium import Picture
from rung.data.images.opening import header, too_large
from rung.data.scenes.upright import annotation_orientation
from rung.data.trees import File
from rung.settings import Reading

if TYPE_CHECKING:
    from PIL.Image import Image

VOID, COLOUR = 255, 1 << 24
MAX_CLASSES = 254
_GREYS, _MIDDLE, _SOFT_EDGE = 0x010101, 128, 0.1
_MAX_CRISP_VALUES, _OTHER_SHAPE = 16, 0.03


def format_mask_value(value: int) -> str:
    """A mask's value as ``--ignore`` takes it: 11 or #e0e0c0."""
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def value_of(text: str) -> int:
    """Parse a mask's value from 11, #e0e0c0 or 224,224,192."""
    parts = [int(part) for part in re.findall(r"\d+", text)]
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text.strip()):
        return int(_pack(np.frombuffer(bytes.fromhex(text.strip()[1:]), np.uint8)))
    if re.fullmatch(r"[\s\d,()\[\]]+", text) and len(parts) in (1, 3) and max(parts) < 1 << 16:
        return parts[0] if len(parts) == 1 else int(_pack(np.array(parts)))
    raise RungError(f"--ignore takes a mask's value or colour, as 11 or '#e0e0c0', not {text!r}.")


def _pack(colours: np.ndarray) -> np.ndarray:
    """A grey is its level, so that a mask saved in colour reads as it did in grey."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def read_values(
    file: File, picture: Picture, size: Sequence[float], reading: Reading
) -> tuple[np.ndarray, dict[int, int]]:
    """Read a mask's values.

    [height, width] as the upright image of ``size`` lies, and a palette's colours.
    """
    from PIL import Image, ImageOps

    with header(file, str(file), reading.max_pixels) as opened:
        if opened.width * opened.height > reading.max_pixels:
            raise too_large(str(file), reading.max_pixels)
        mask = ImageOps.exif_transpose(opened)
        if (turn := annotation_orientation(picture, mask.size, size)) > 1:
            ways = Image.Transpose
            mask = mask.transpose(
                (ways.TRANSPOSE, ways.ROTATE_270, ways.TRANSVERSE, ways.ROTATE_90)[turn - 5]
            )
        if abs(mask.width / mask.height * size[1] / size[0] - 1) > _OTHER_SHAPE:
            raise RungError(
                f"{file} is {mask.width} × {mask.height}, and its image is "
                f"{size[0]:g} × {size[1]:g}."
            )
        mask = mask.resize((int(size[0]), int(size[1])), Image.Resampling.NEAREST)
        return _values(mask), _palette(mask)


def _values(mask: "Image") -> np.ndarray:
    if mask.mode in ("P", "L", "F") or mask.mode.startswith("I"):
        return np.asarray(mask).astype(np.int32)
    colours = np.asarray(mask.convert("RGBA"))
    values = _pack(colours[..., :3])
    if np.ptp(values) == 0 and np.ptp(colours[..., 3]):  # It was drawn in the alpha channel.
        return colours[..., 3].astype(np.int32)
    return np.where(colours[..., 3] == 0, 0, values)


def _palette(mask: "Image") -> dict[int, int]:
    colours = np.reshape(mask.getpalette() or [], (-1, 3)) if mask.mode == "P" else np.zeros((0, 3))
    return dict(enumerate(_pack(colours).tolist()))


def count_mask_values(values: np.ndarray) -> Counter[int]:
    """The number of pixels with each value, counted by runs, which are far fewer than pixels."""
    flat = values.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    distinct, places = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(places, np.diff(starts, append=len(flat))).astype(int)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def unify_palettes(
    counts: Sequence[Counter[int]], palettes: Sequence[dict[int, int]]
) -> tuple[list[Counter[int]], dict[int, int], bool]:
    """Each mask's counts, the palette that they share, and whether they are counted by colour.

    That they are where an index has several colours, as after a PNG optimiser, or where other masks
    have colours and no palette.
    """
    both = list(zip(counts, palettes, strict=True))
    used = {(index, palette.get(index, 0)) for count, palette in both if palette for index in count}
    coloured = any(max(count, default=0) >= COLOUR for count in counts)
    if not used or (len(dict(used)) == len(used) and not coloured):
        return list(counts), dict(sorted(used)), False
    by_colour = [Counter[int]() for _ in both]
    for total, (count, palette) in zip(by_colour, both, strict=True):
        for value, pixels in count.items():
            total[palette.get(value, value)] += pixels
    return by_colour, {}, True


def check_binary(counts: Sequence[Counter[int]], source: str) -> None:
    """Refuse binary masks of which some use 1 for the foreground and others 255."""
    kinds = {frozenset(count.keys() - {0}) for count in counts} - {frozenset()}
    if kinds == {frozenset({1}), frozenset({VOID})}:
        raise RungError(
            f"Some masks of {source} hold 0 and 1, and the others 0 and 255. Save them all in one "
            "way or, if 255 is void, give --ignore 255."
        )


def _look_up(values: np.ndarray, table: dict[int, int]) -> np.ndarray:
    keys = np.array(sorted(count_mask_values(values)))
    return np.array([table.get(key, key) for key in keys.tolist()])[np.searchsorted(keys, values)]


@dataclass(frozen=True)
class Legend:
    """The mapping between a mask's values and class numbers.

    Class i has the value ``values[i]``. ``soft`` masks are cut at mid-grey first. With
    ``by_colour``, a palette's indices mean nothing.
    """

    values: tuple[int, ...]
    void: tuple[int, ...]
    soft: bool = False
    palette: tuple[int, ...] = ()
    by_colour: bool = False

    @classmethod
    def fitted(
        cls, counts: Counter[int], palette: dict[int, int], ignore: Sequence[str], source: str
    ) -> tuple[Self, list[Finding]]:
        """From the pixels of each value in the training masks."""
        void, notes = {value_of(text) for text in ignore}, list[tuple[Severity, str]]()
        void |= {index for index, colour in palette.items() if colour in void and colour >= COLOUR}
        if void and not void & counts.keys():
            message = f"No training mask holds {listing(ignore)}, which --ignore names."
            notes.append(("warning", message))
        values = sorted(counts.keys() - void)
        edges = sum(count for value, count in counts.items() if 32 <= value < 224)
        grey = max(values, default=COLOUR) < 256 and not palette
        soft = grey and len(values) > _MAX_CRISP_VALUES and edges < _SOFT_EDGE * counts.total()
        if soft := soft and sum(value >= 224 for value in values) > 2:
            message = "The masks are black and white with soft edges, so they are cut at mid-grey."
            values, notes = [0, 255], [*notes, ("note", message)]
        elif not ignore and VOID in values and len(values) > 2 and values[-2] < 2 * len(values):
            message = "The value 255 in the masks is read as void, as Pascal VOC has it."
            values, void, notes = values[:-1], {VOID}, [*notes, ("note", message)]
        if len(values) < 2:
            raise RungError(
                f"The training masks of {source} hold only "
                f"{listing(map(format_mask_value, values)) or 'void'}, so there is nothing to "
                "tell apart."
            )
        if len(values) > MAX_CLASSES:
            raise RungError(
                f"The masks of {source} hold {len(values):,} distinct values, and the most classes "
                f"are {MAX_CLASSES}. JPEG and smooth resizing add values: export them as PNG."
            )
        colours = tuple(palette.get(index, 0) for index in range(values[-1] + 1)) if palette else ()
        legend = cls(tuple(values), tuple(sorted(void)), soft, colours)
        return legend, [Finding("input", s, source, message) for s, message in notes]

    def respelled(self, values: np.ndarray, palette: dict[int, int]) -> np.ndarray:
        """A mask with its own ``palette``, or none, in the values of the training masks."""
        if self.by_colour or self.values[-1] >= COLOUR:
            return _look_up(values, palette) if palette else values
        if not self.palette:
            return values
        indices = {self.palette[value]: value for value in self.values}
        if not palette:
            return _look_up(values, indices) if values.max() >= COLOUR else values
        if len(indices) < len(self.values):
            return values
        return _look_up(values, {i: indices[c] for i, c in palette.items() if c in indices})

    def classes(self, values: np.ndarray) -> tuple[np.ndarray, set[int]]:
        """uint8 class numbers with ``VOID``, and the unknown values, which became void too."""
        if self.soft:
            values = np.where(np.isin(values, self.void), values, (values >= _MIDDLE) * 255)
        known = np.array(self.values)
        places = np.searchsorted(known, values).clip(max=len(known) - 1)
        other = known[places] != values
        return np.where(other, VOID, places).astype(np.uint8), {
            *np.unique(values[other]).tolist()
        } - {*self.void}

    def colour(self, place: int) -> tuple[int, int, int] | None:
        """That of a class in the user's masks, if they have colours."""
        if not (self.palette or self.values[-1] >= COLOUR):
            return None
        value = self.palette[self.values[place]] if self.palette else self.values[place]
        red, green, blue = ((value if value >= COLOUR else value * _GREYS) % COLOUR).to_bytes(3)
        return red, green, blue

    def image(self, classes: np.ndarray) -> "Image":
        """Class numbers as the user's own masks spell them."""
        from PIL import Image

        if self.values[-1] >= COLOUR:
            colours = [self.colour(place) for place in range(len(self.values))]
            return Image.fromarray(np.array(colours, np.uint8)[classes])
        depth = np.uint8 if self.values[-1] < 256 else np.uint16
        mask = Image.fromarray(np.array(self.values, depth)[classes])
        if self.palette:
            bits = ((v if v >= COLOUR else v * _GREYS) % COLOUR for v in self.palette)
            mask.putpalette(b"".join(rgb.to_bytes(3) for rgb in bits))
        return mask
