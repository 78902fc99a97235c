"""The values in a mask's file, and the classes that they stand for.

A value is a grey level or a palette's index. A colour is its 24 bits with a 25th set.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Self

import numpy as np

from rung.core.errors import RungError, listing
from rung.core.records import Finding, Severity
from rung.data.images.medium import Picture
from rung.data.images.opening import header, too_large
from rung.data.scenes.record import OBJECT
from rung.data.scenes.regions import DrawnMask
from rung.data.scenes.upright import annotation_orientation
from rung.data.trees import File
from rung.settings import Reading, Settings

if TYPE_CHECKING:
    from PIL.Image import Image

VOID, COLOUR = 255, 1 << 24
MAX_CLASSES, BACKGROUND = 254, "background"
_GREYS, _MIDDLE, _SOFT_EDGE = 0x010101, 128, 0.1
_MAX_CRISP_VALUES, _OTHER_SHAPE = 16, 0.03
_BLOCK, _MIN_FLAT_BLOCKS = 8, 3
_ROUNDING, _RINGING, _APART = 3, 12, 40
"""How far JPEG moves a value in a flat block, and mostly near an edge; what it never bridges."""
_MIN_INSTANCES, _MIN_OBJECT_PIXELS, _VALUES_LOOKED_AT, _SIDE_LOOKED_AT = 5, 8, 6, 192


def format_mask_value(value: int) -> str:
    """A mask's value as ``--ignore`` takes it: 11 or #e0e0c0."""
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def value_of(text: str) -> int:
    """Parse a mask's value from 11, #e0e0c0 or 224,224,192."""
    parts = [int(part) for part in re.findall(r"\d+", text)]
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text.strip()):
        return int(pack_colours(np.frombuffer(bytes.fromhex(text.strip()[1:]), np.uint8)))
    if re.fullmatch(r"[\s\d,()\[\]]+", text) and len(parts) in (1, 3) and max(parts) < 1 << 16:
        return parts[0] if len(parts) == 1 else int(pack_colours(np.array(parts)))
    raise RungError(f"--ignore takes a mask's value or colour, as 11 or '#e0e0c0', not {text!r}.")


def pack_colours(colours: np.ndarray) -> np.ndarray:
    """A grey is its level, so that a mask saved in colour reads as it did in grey."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def _channels(values: Sequence[int] | np.ndarray) -> np.ndarray:
    """[values, 3]: the red, green and blue of greys and colours."""
    values = np.asarray(values, int)[:, None]
    return np.where(values >= COLOUR, values >> np.array([16, 8, 0]) & 255, values)


def _distances(values: Sequence[int] | np.ndarray, others: Sequence[int]) -> np.ndarray:
    """[values, others]: the largest difference in any channel."""
    return np.abs(_channels(values)[:, None] - _channels(others)).max(axis=2)


def read_values(
    file: File | bytes | DrawnMask, picture: Picture, size: Sequence[float], reading: Reading
) -> tuple[np.ndarray, dict[int, int]]:
    """Read a mask's values.

    [height, width] as the upright image of ``size`` lies, and a palette's colours.
    """
    from PIL import Image, ImageOps

    if (
        isinstance(file, DrawnMask)
        and np.prod(file.size_for(size), dtype=float) > reading.max_pixels
    ):
        raise too_large(str(file), reading.max_pixels)
    content = file.draw(file.size_for(size)) if isinstance(file, DrawnMask) else file
    source = Image.fromarray(content) if isinstance(content, np.ndarray) else content
    with header(source, str(file), reading.max_pixels) as opened:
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
                f"{file!s} is {mask.width} × {mask.height}, and its image is "
                f"{size[0]:g} × {size[1]:g}."
            )
        mask = mask.resize((int(size[0]), int(size[1])), Image.Resampling.NEAREST)
        return _values(mask), _palette(mask)


def _values(mask: "Image") -> np.ndarray:
    if mask.mode in ("P", "L", "F") or mask.mode.startswith("I"):
        return np.asarray(mask).astype(np.int32)
    colours = np.asarray(mask.convert("RGBA"))
    values = pack_colours(colours[..., :3])
    if np.ptp(values) == 0 and np.ptp(colours[..., 3]):  # It was drawn in the alpha channel.
        return colours[..., 3].astype(np.int32)
    return np.where(colours[..., 3] == 0, 0, values)


def _palette(mask: "Image") -> dict[int, int]:
    colours = np.reshape(mask.getpalette() or [], (-1, 3)) if mask.mode == "P" else np.zeros((0, 3))
    return dict(enumerate(pack_colours(colours).tolist()))


def count_mask_values(values: np.ndarray) -> Counter[int]:
    """The number of pixels with each value, counted by runs, which are far fewer than pixels."""
    flat = values.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    distinct, places = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(places, np.diff(starts, append=len(flat))).astype(int)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


@dataclass(frozen=True)
class MaskStats:
    """What one mask holds: the ``counts`` of its values, and their colours in its ``palette``.

    A JPEG has ``flat`` counts too, of the blocks in which all pixels have one value, and ``pure``
    ones, of the greys that lie on no edge between a darker and a lighter one. ``solid`` says of a
    few values whether their pixels hang together.
    With ``by_colour``, indices were dropped.
    """

    counts: Counter[int] = field(default_factory=Counter)
    palette: Mapping[int, int] = field(default_factory=dict)
    flat: Counter[int] | None = None
    pure: np.ndarray | int = 0
    solid: Sequence[bool] = ()
    by_colour: bool = False

    @classmethod
    def of(
        cls, file: File | bytes | DrawnMask | None, values: np.ndarray, palette: dict[int, int]
    ) -> Self:
        counts = count_mask_values(values)
        used = {index: palette[index] for index in counts if index in palette}
        if file is None or isinstance(file, DrawnMask):
            return cls(counts)
        with header(file, str(file), 1) as image:
            if image.format == "JPEG":
                return cls(counts, flat=_flat_blocks(values), pure=_pure_greys(values))
        return cls(counts, used, solid=_solid(values, sorted(counts)[1:]))


def _flat_blocks(values: np.ndarray) -> Counter[int]:
    rows, columns = (side // _BLOCK for side in values.shape)
    blocks = values[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK)
    lowest = blocks.min(axis=(1, 3))
    return Counter(lowest[lowest == blocks.max(axis=(1, 3))].tolist())


def _pure_greys(values: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    lowest, highest = ndimage.minimum_filter(values, 5), ndimage.maximum_filter(values, 5)
    is_pure = np.minimum(values - lowest, highest - values) < 2 * _RINGING
    return np.bincount(values[is_pure & (values < 256)], minlength=256)


def _solid(values: np.ndarray, objects: Sequence[int]) -> list[bool]:
    from scipy import ndimage

    step = max(values.shape) // _SIDE_LOOKED_AT + 1
    small, solid = values[::step, ::step], []
    for value in objects[:: len(objects) // _VALUES_LOOKED_AT + 1]:
        pieces = np.bincount(ndimage.label(small == value, np.ones((3, 3)))[0].ravel())[1:]
        solid += [bool(pieces.max() >= 0.9 * pieces.sum())] if pieces.size else []
    return solid


def reconcile_masks(masks: Sequence[MaskStats], settings: Settings, source: str) -> list[MaskStats]:
    """The masks in values that they share. A mix of 0 and 1 with 0 and 255 is refused."""
    masks = _unify_palettes(masks)
    kinds = {frozenset(mask.counts.keys() - {0}) for mask in masks} - {frozenset()}
    if kinds == {frozenset({1}), frozenset({VOID})} and not settings.ignore:
        raise RungError(
            f"Some masks of {source} hold 0 and 1, and the others 0 and 255. Save them all in one "
            "way or, if 255 is void, give --ignore 255."
        )
    return masks


def _unify_palettes(masks: Sequence[MaskStats]) -> list[MaskStats]:
    """The masks, counted by colour if their palettes' indices mean nothing.

    That is so where an index has several colours, as after a PNG optimiser, or where other masks
    have colours and no palette.
    """
    used = {entry for mask in masks for entry in mask.palette.items()}
    coloured = any(max(mask.counts, default=0) >= COLOUR for mask in masks)
    if not used or (len(dict(used)) == len(used) and not coloured):
        return list(masks)
    by_colour = [Counter[int]() for _ in masks]
    for total, mask in zip(by_colour, masks, strict=True):
        for value, pixels in mask.counts.items():
            total[mask.palette.get(value, value)] += pixels
    return [
        replace(mask, counts=counts, palette={}, by_colour=True)
        for mask, counts in zip(masks, by_colour, strict=True)
    ]


def _are_instances(masks: Sequence[MaskStats], void: set[int]) -> bool:
    """Whether the values number objects: each is one piece, and says nothing of what it is.

    Tools count the objects of each mask from 1, or give every object of the set its own value.
    """
    objects = [values for mask in masks if (values := mask.counts.keys() - void - {0})]
    solid = [is_solid for mask in masks for is_solid in mask.solid]
    sizes, uses = Counter(map(len, objects)), Counter(chain(*objects))
    if max(sizes, default=0) < _MIN_INSTANCES or sum(solid) <= 0.75 * len(solid):
        return False
    if sum(mask.counts.total() for mask in masks) < _MIN_OBJECT_PIXELS * uses.total():
        return False
    ranks = {value: rank for rank, value in enumerate(sorted(uses), 1)}
    counted = np.mean([len(values) / ranks[max(values)] for values in objects]) >= 0.9
    varied = 2 * max(sizes.values()) <= len(objects)
    return bool((counted and varied) or (len(objects) > 2 and uses.total() < 1.5 * len(uses)))


def _jpeg_levels(
    masks: Sequence[MaskStats], counts: Counter[int], preferred: Sequence[int], source: str
) -> list[int]:
    """The values that the masks held before JPEG, which keeps flat blocks and blurs the edges.

    A level that JPEG has rounded becomes the ``preferred`` value, black or white next to it.
    """
    flat, spoiled = Counter[int](), False
    for mask in masks:
        blocks = mask.counts if mask.flat is None else mask.flat
        flat.update(blocks)
        sure = [v for v, n in blocks.items() if n >= max(_MIN_FLAT_BLOCKS, blocks.total() / 100)]
        spoiled |= len(sure) > 1 and (_distances(sure, sure) < 2 * _RINGING).sum() > len(sure)
    levels = list[int]()
    for value, blocks_of_value in flat.most_common(MAX_CLASSES * 10):
        if blocks_of_value > 1 and not (
            levels and _distances([value], levels).min() < 2 * _RINGING
        ):
            levels.append(value)
    greys = np.zeros(256, int) + sum(mask.pure for mask in masks)
    while levels and max(levels) < COLOUR:  # Thin things fill no block, but still make a peak.
        far = greys * (_distances(range(256), levels).min(axis=1) > _APART)
        peak = int(far.argmax())
        if far[max(peak - _RINGING, 0) : peak + _RINGING].sum() <= max(
            far.sum() / 2, 1e-4 * greys.sum()
        ):
            break
        levels.append(peak)
    if spoiled or (len(levels) < 2 < len(counts)):
        raise RungError(
            f"The masks of {source} are JPEG, which has spoiled them: their classes have values so "
            "close together that its noise turns one into another. Export them again as PNG."
        )
    known = [*preferred, 0, 255]
    near = _distances(levels, known) <= _ROUNDING
    return sorted(
        known[hit.argmax()] if hit.any() else v for v, hit in zip(levels, near, strict=True)
    )


def _are_soft(counts: Counter[int], values: Sequence[int]) -> bool:
    """Whether these are black and white masks whose edges were smoothed."""
    edges = sum(count for value, count in counts.items() if 32 <= value < 224)
    grey = len(values) > _MAX_CRISP_VALUES and values[-1] < 256
    return grey and edges < _SOFT_EDGE * counts.total() and sum(v >= 224 for v in values) > 2


def _ends_in_void(values: Sequence[int], named: Mapping[int, str], has_void: bool) -> bool:
    """Whether 255 stands apart from the classes: it alone has no name, or the others are small."""
    if len(values) < 3 or values[-1] != VOID or VOID in named:
        return False
    return {*values[:-1]} <= named.keys() or (not has_void and values[-2] < 2 * len(values))


def _look_up(values: np.ndarray, table: dict[int, int]) -> np.ndarray:
    keys = np.array(sorted(count_mask_values(values)))
    return np.array([table.get(key, key) for key in keys.tolist()])[np.searchsorted(keys, values)]


@dataclass(frozen=True)
class Legend:
    """The mapping between a mask's values and class numbers.

    Class i has the value ``values[i]``. ``soft`` masks are cut at mid-grey first. With
    ``by_colour``, a palette's indices mean nothing. In ``lossy`` masks a pixel is of the nearest
    value. In masks of ``instances``, all values but 0 are one class.
    """

    values: tuple[int, ...]
    void: tuple[int, ...]
    soft: bool = False
    palette: tuple[int, ...] = ()
    by_colour: bool = False
    lossy: bool = False
    instances: bool = False

    @classmethod
    def fit(
        cls, masks: Sequence[MaskStats], named: Mapping[int, str], settings: Settings, source: str
    ) -> tuple[Self, list[Finding]]:
        """From the training masks, and the names that the source gives to values."""
        counts, palette, ignore = Counter[int](), dict[int, int](), settings.ignore
        for mask in masks:
            counts.update(mask.counts)
            palette |= mask.palette
        void, notes = {value_of(text) for text in ignore}, list[tuple[Severity, str]]()
        void |= {index for index, colour in palette.items() if colour in void and colour >= COLOUR}
        if void and not void & counts.keys():
            message = f"No training mask holds {listing(ignore)}, which --ignore names."
            notes.append(("warning", message))
        values, soft, instances = sorted(counts.keys() - void), False, False
        if lossy := any(mask.flat is not None for mask in masks):
            values = [
                v for v in _jpeg_levels(masks, counts, [*void, *named], source) if v not in void
            ]
            message = (
                "The masks are JPEG, which blurs their edges, so each pixel goes to the nearest of "
                f"{listing(map(format_mask_value, values), most=12)}. PNG would keep them exact."
            )
            notes.append(("note", message))
        elif instances := not (named or settings.class_names[2:]) and _are_instances(masks, void):
            message = (
                "The masks number their objects one by one, so all objects are one class against "
                "the background. If the values are classes, name them with --set class_names=[...]."
            )
            values, palette, notes = [0, 255], {}, [*notes, ("note", message)]
        elif soft := not palette and _are_soft(counts, values):
            message = "The masks are black and white with soft edges, so they are cut at mid-grey."
            values, notes = [0, 255], [*notes, ("note", message)]
        elif _ends_in_void(values, named, bool(ignore)):
            message = "The value 255 in the masks is read as void, as Pascal VOC has it."
            values, void, notes = values[:-1], {*void, VOID}, [*notes, ("note", message)]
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
        by_colour = any(mask.by_colour for mask in masks)
        legend = cls(tuple(values), tuple(sorted(void)), soft, colours, by_colour, lossy, instances)
        return legend, [Finding("input", s, source, message) for s, message in notes]

    def names(self, named: Mapping[int, str]) -> tuple[str, ...]:
        """Each class's name: the source's for its colour or its value, or else the value."""
        if self.instances:
            return BACKGROUND, OBJECT
        colours = [self.palette[value] if self.palette else value for value in self.values]
        names = [
            named.get(colour if colour >= COLOUR and colour in named else value)
            for value, colour in zip(self.values, colours, strict=True)
        ]
        return tuple(
            name if name and names.count(name) == 1 else f"{name or ''} {text}".lstrip()
            for name, text in zip(names, map(format_mask_value, self.values), strict=True)
        )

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
        if self.soft or self.instances:
            objects = values >= (_MIDDLE if self.soft else 1)
            values = np.where(np.isin(values, self.void), values, objects * 255)
        elif self.lossy:
            levels, held = [*self.values, *self.void], [*count_mask_values(values)]
            nearest = np.take(levels, _distances(held, levels).argmin(axis=1))
            values = _look_up(values, dict(zip(held, nearest.tolist(), strict=True)))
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
