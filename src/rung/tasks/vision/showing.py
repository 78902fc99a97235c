"""How the report shows whole images, with the predictions drawn on them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from rung.core.exhibits import Album, TaskFigures
from rung.data.images import open_image
from rung.data.images.saving import SHOWN_SIDE, as_jpeg
from rung.settings import Reading
from rung.task import Examples
from rung.tasks.vision.drawing import Colour, Pen, name_of
from rung.tasks.vision.frames import Frames

if TYPE_CHECKING:
    from PIL.Image import Image

_TYPICAL = 6


class HasAnalysis(Protocol):
    """A target that can rank images by their errors, and make figures of its own."""

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]: ...

    def analysis(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
    ) -> TaskFigures: ...


def picture(
    examples: Examples, row: int, side: int | None, reading: Reading
) -> tuple["Image", float]:
    """An image in colour to draw on, and how many of its pixels one of the original's takes."""
    frames: Frames = examples.inputs
    width, height = frames.size(row)
    zoom = side / max(width, height) if side else 1.0
    tones = frames.decoded.tones
    image = open_image(frames.listing.items[row], reading, side=side, tones=tones).convert("RGB")
    return image.resize((max(round(zoom * width), 1), max(round(zoom * height), 1))), zoom


def draw_annotations(
    draw: Callable[[Pen, Any, Any], None],
    examples: Examples,
    row: int,
    prediction: Any,
    side: int | None,
    reading: Reading,
) -> "Image":
    """An image with its prediction, and any truth, drawn on it.

    ``draw`` takes a pen, the prediction and any truth.
    """
    image, zoom = picture(examples, row, side, reading)
    draw(Pen(image, zoom), prediction, None if examples.truth is None else examples.truth[row])
    return image


def task_figures(
    task: Any,
    answers: HasAnalysis,
    examples: Examples,
    rows: np.ndarray,
    predictions: np.ndarray,
    hint: str,
    keys: tuple[tuple[str, Colour], ...] = (),
) -> TaskFigures:
    """The target's own figures, and a gallery of dev images.

    The images are evenly spread from the best to the worst, so that they neither flatter nor alarm.
    """
    assert examples.truth is not None
    truth, groups = examples.truth[rows], None if examples.groups is None else examples.groups[rows]
    order = np.argsort(answers.errors(truth, predictions)[0], kind="stable")
    typical = order[(2 * np.arange(_TYPICAL) + 1) * len(order) // (2 * _TYPICAL)]
    pictures = tuple(
        (name_of(examples.ids[row]), as_jpeg(task.drawn(examples, row, prediction, SHOWN_SIDE)))
        for row, prediction in ((rows[n], predictions[n]) for n in dict.fromkeys(typical))
    )
    album = Album("Typical dev images, from the better to the worse", pictures, hint, keys)
    figures = answers.analysis(truth, predictions, groups)
    return replace(figures, exhibits=(*figures.exhibits, album))
