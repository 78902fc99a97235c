"""The user's masks, read one at a time."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from rung.core import progress
from rung.core.errors import RungError
from rung.data.scenes.masks import count_mask_values, read_values
from rung.settings import Settings
from rung.tasks.vision import reading


def each_mask(
    opened: reading.DecodedScenes, settings: Settings, faults: dict[int, str]
) -> Iterator[tuple[int, np.ndarray, dict[int, int]]]:
    """The row, values and palette of each mask that can be read. ``faults`` gains the others."""
    frames = opened.frames
    for row, annotations in enumerate(opened.marks):
        if annotations.mask is not None:
            try:
                yield (
                    row,
                    *read_values(
                        annotations.mask, frames.listing.items[row], frames.size(row), settings
                    ),
                )
            except RungError as error:
                faults[row] = str(error)
        progress.advance("Reading masks", row + 1, len(opened.marks))


def count_masks(
    opened: reading.DecodedScenes, settings: Settings
) -> tuple[list[Counter[int]], list[dict[int, int]], dict[int, str]]:
    """Each mask's pixels by value and its palette, and what is wrong with any mask."""
    counts, faults = [Counter[int]() for _ in opened.marks], dict[int, str]()
    palettes = [dict[int, int]() for _ in opened.marks]
    for row, values, palette in each_mask(opened, settings, faults):
        counts[row] = count_mask_values(values)
        palettes[row] = {index: palette[index] for index in counts[row] if index in palette}
    return counts, palettes, faults
